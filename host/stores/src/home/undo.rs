//! Takes a new table back out of its folder.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use lakewarden_policies::Result;
use object_store::path::Path;

use crate::stores::scoped::{ScopedStore, is_in_log};

/// The files that were written through a store.
pub type Written = Arc<Mutex<BTreeSet<Path>>>;

/// The folder of a table that is not registered yet.
pub struct NewFolder {
    pub store: ScopedStore,
    /// `None` for a managed folder, whose name is random. Others can write to an external one at any time.
    written: Option<Written>,
}

impl NewFolder {
    /// Nothing has been written through `store`.
    pub fn new(store: ScopedStore, managed: bool) -> Self {
        Self { written: (!managed).then(|| store.written.get_or_init(Written::default).clone()), store }
    }

    /// What a later statement writes through its own store for this folder is undone too.
    pub fn follow(&self, store: &ScopedStore) {
        if let Some(written) = self.written.as_ref().filter(|_| store.folder == self.store.folder) {
            store.written.get_or_init(|| written.clone());
        }
    }

    pub async fn undo(&self) -> Result<()> {
        let Some(written) = &self.written else { return self.store.remove_all().await };
        if self.store.folder.local().is_some() {
            self.undo_on_disk();
            return Ok(());
        }
        let log = self.store.some_files("_delta_log", usize::MAX).await?;
        self.store.remove(removable(written, log.into_iter().map(|file| file.location).collect())).await
    }

    /// Says whether the folder is gone. It cannot wait for a cloud, and so leaves the files there.
    pub fn undo_on_disk(&self) -> bool {
        let Some(root) = self.store.folder.local() else { return false };
        let Some(written) = &self.written else { return std::fs::remove_dir_all(root).is_ok() };
        let log = root.join("_delta_log").read_dir().into_iter().flatten().flatten();
        let log = log.map(|entry| Path::from(format!("_delta_log/{}", entry.file_name().display())));
        for file in removable(written, log.collect()).iter().filter(|file| self.store.check(file).is_ok()) {
            let path = root.join(file.as_ref());
            let _ = std::fs::remove_file(&path);
            // Only an empty folder can be removed in this way.
            for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(&root)) {
                let _ = std::fs::remove_dir(folder);
            }
        }
        !root.exists()
    }
}

/// The log comes first, from its end. There are none if another writer has committed, since that may rest on them.
fn removable(written: &Written, log: Vec<Path>) -> Vec<Path> {
    let written = written.lock().unwrap_or_else(PoisonError::into_inner);
    if !log.iter().all(|file| written.contains(file)) {
        return Vec::new();
    }
    let mut files: Vec<_> = written.iter().rev().cloned().collect();
    files.sort_by_key(|file| !is_in_log(file));
    files
}
