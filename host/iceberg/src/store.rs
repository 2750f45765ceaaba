//! The folders of the snapshots that have been written, and their quota. Replicas share them, so the disk is the record.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lakewarden_policies::{Result, bail};
use tempfile::TempDir;

use crate::snapshot::reader_of;
use crate::unwritten;

/// Short, since a copy can hold rows that have since been erased.
const KEPT_UNUSED: Duration = Duration::from_secs(3_600);
/// A client may still be reading a snapshot that was used so lately.
const IN_USE: Duration = Duration::from_secs(300);
/// Each folder counts as at least this part of the limit, which keeps them few enough to list.
const MAX_FOLDERS: u64 = 4_000;
const UNFINISHED: &str = "-unfinished-";

#[derive(Clone)]
pub(crate) struct SnapshotStore {
    pub(crate) root: PathBuf,
    pub(crate) limit: u64,
}

struct Held {
    path: PathBuf,
    name: String,
    unused: Duration,
}

impl SnapshotStore {
    /// Marks it as used, and tells whether it is there.
    pub(crate) fn touch(&self, folder: &str) -> bool {
        File::open(self.root.join(folder)).and_then(|folder| folder.set_modified(SystemTime::now())).is_ok()
    }

    /// A folder that will become `folder`. It is removed if it is dropped.
    pub(crate) fn begin(&self, folder: &str) -> Result<TempDir> {
        std::fs::create_dir_all(&self.root).map_err(unwritten)?;
        tempfile::Builder::new()
            .prefix(&format!("{}{UNFINISHED}", reader_of(folder)))
            .tempdir_in(&self.root)
            .map_err(unwritten)
    }

    pub(crate) fn finish(&self, written: &TempDir, folder: &str) -> Result<()> {
        // A crash must not leave a snapshot that lacks a part.
        for file in written.path().read_dir().map_err(unwritten)? {
            file.and_then(|file| File::open(file.path())?.sync_all()).map_err(unwritten)?;
        }
        let renamed = std::fs::rename(written.path(), self.root.join(folder));
        // Another request may have been quicker.
        if self.touch(folder) { Ok(()) } else { renamed.map_err(unwritten) }
    }

    /// Those that were used least lately come first.
    fn held(&self) -> Vec<Held> {
        let held = self.root.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
            let unused = entry.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
            Some(Held { path: entry.path(), name: entry.file_name().into_string().ok()?, unused })
        });
        let mut held: Vec<_> = held.collect();
        held.sort_by_key(|held| std::cmp::Reverse(held.unused));
        held
    }

    fn size(&self, folder: &Path) -> u64 {
        let sizes = folder.read_dir().into_iter().flatten().filter_map(|file| Some(file.ok()?.metadata().ok()?.len()));
        sizes.sum::<u64>().max(self.limit / MAX_FOLDERS)
    }

    /// What cannot be removed now is tried again the next time.
    pub(crate) fn remove_unused(&self) {
        for held in self.held().iter().take_while(|held| held.unused > KEPT_UNUSED) {
            let _ = std::fs::remove_dir_all(&held.path);
        }
    }

    /// Removes other snapshots until the one that is being written fits. A principal gets half of the limit, and can
    /// push out their own snapshots, but none that someone else is reading.
    pub(crate) fn make_room(&self, written: &TempDir) -> Result<()> {
        let name = written.path().file_name().unwrap_or_default().to_string_lossy();
        self.touch(&name);
        let is_own = |held: &Held| reader_of(&held.name) == reader_of(&name);
        let held: Vec<_> = self.held().into_iter().map(|held| (self.size(&held.path), held)).collect();
        let mut all: u64 = held.iter().map(|(size, _)| size).sum();
        let mut own: u64 = held.iter().filter(|(_, held)| is_own(held)).map(|(size, _)| size).sum();
        let share = self.limit / 2;
        for (size, held) in held.iter().filter(|_| self.size(written.path()) <= share) {
            let is_wanted = all > self.limit || own > share && is_own(held);
            let may_go = held.unused > IN_USE || is_own(held) && !held.name.contains(UNFINISHED);
            if is_wanted && may_go && std::fs::remove_dir_all(&held.path).is_ok() {
                all -= size;
                own -= if is_own(held) { *size } else { 0 };
            }
        }
        if all > self.limit || own > share {
            bail!(
                LimitExceeded,
                "There is no room for this snapshot. A principal's snapshots may take {share} bytes, which is half of the server's iceberg_limit. Scan with a filter, or try again later."
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(store: &SnapshotStore, folder: &str, bytes: usize) -> Result<()> {
        let written = store.begin(folder)?;
        std::fs::write(written.path().join("rows"), vec![0; bytes]).unwrap();
        store.make_room(&written).and_then(|()| store.finish(&written, folder))
    }

    fn age(store: &SnapshotStore, folder: &str, seconds: u64) {
        let time = SystemTime::now() - Duration::from_secs(seconds);
        File::open(store.root.join(folder)).unwrap().set_modified(time).unwrap();
    }

    fn names(store: &SnapshotStore) -> String {
        let mut names: Vec<_> = store.held().into_iter().map(|held| held.name).collect();
        names.sort();
        names.join(" ")
    }

    #[test]
    fn a_principal_pushes_out_their_own_snapshots_and_idle_ones() {
        let root = tempfile::tempdir().unwrap();
        let store = SnapshotStore { root: root.path().to_owned(), limit: 100 };
        for folder in ["ann-1", "bob-1", "ann-2"] {
            put(&store, folder, 40).unwrap();
        }
        assert!(put(&store, "ann-3", 51).is_err() && put(&store, "cy-1", 40).is_err());
        assert_eq!(names(&store), "ann-2 bob-1");
        age(&store, "bob-1", 400);
        put(&store, "cy-1", 40).unwrap();
        assert_eq!(names(&store), "ann-2 cy-1");
        age(&store, "ann-2", 4_000);
        store.remove_unused();
        assert_eq!(names(&store), "cy-1");
    }
}
