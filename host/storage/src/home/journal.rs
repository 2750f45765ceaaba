//! Notes in the home of the tables that are being created, by which the files of a killed statement are found.
//!
//! A journal holds its [`JournalHeader`], and then the name of each file that its statement writes. That statement keeps it locked,
//! and the system lets go however the process ends. So no clock decides whether a statement is still running.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deltalake::kernel::Action;
use lakewarden_policies::{Result, bail};
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};

use crate::delta::snapshot::DeltaFolder;
use crate::stores::failures::io_error;
use crate::stores::paths::Folder;
use crate::stores::scoped::{ScopedStore, is_in_log};

const FOLDER: &str = "creating";
const MAX_DRAFTS: usize = 100;
/// So that a store which is down does not slow every statement.
const RETRY_AFTER: Duration = Duration::from_secs(3_600);

#[derive(Serialize, Deserialize)]
pub struct JournalHeader {
    pub name: String,
    /// As the table's record will have it.
    pub location: String,
    pub managed: bool,
    /// A copy of the home has this journal too, without its lock.
    home: String,
}

/// That of a running statement. Once it is dropped, it counts as [`Abandoned`].
pub struct Journal {
    path: PathBuf,
    store: ScopedStore,
    _locked: Arc<File>,
}

/// An upload to a disk has `#` and a number after its name until it is whole.
fn is_among(written: &HashSet<String>, path: &str) -> bool {
    written.contains(path) || path.rsplit_once('#').is_some_and(|(whole, _)| written.contains(whole))
}

fn written_by(journal: &Path) -> std::io::Result<HashSet<String>> {
    Ok(std::fs::read_to_string(journal)?.lines().skip(1).map(str::to_owned).collect())
}

/// The names of partitions are values too.
fn remove_empty_folders(store: &ScopedStore, written: &HashSet<String>) {
    let Some(root) = store.folder.local() else { return };
    let above = written.iter().flat_map(|file| Path::new(file).ancestors().skip(1));
    for inside in above.filter(|inside| !inside.as_os_str().is_empty()) {
        let _ = std::fs::remove_dir(root.join(inside));
    }
}

/// Each journal of an external table, with its location.
fn external(home: &Path) -> Vec<(PathBuf, String)> {
    let described = |path: PathBuf| {
        let line = BufReader::new(File::open(&path).ok()?).lines().next()?.ok()?;
        Some((path, serde_json::from_str::<JournalHeader>(&line).ok().filter(|plan| !plan.managed)?.location))
    };
    home.join(FOLDER).read_dir().into_iter().flatten().flatten().filter_map(|entry| described(entry.path())).collect()
}

impl Journal {
    /// `store` is the new table's, and nothing has been written to it.
    pub fn begin(home: &Path, name: String, location: String, managed: bool, store: &ScopedStore) -> Result<Self> {
        let (folder, plan) =
            (home.join(FOLDER), JournalHeader { name, location, managed, home: home.display().to_string() });
        let path = folder.join(uuid::Uuid::new_v4().to_string());
        let create = || -> std::io::Result<File> {
            std::fs::create_dir_all(&folder)?;
            // It gets its name only once it is locked.
            let mut draft = tempfile::Builder::new().prefix(".").append(true).tempfile_in(&folder)?;
            draft.as_file().lock()?;
            draft.write_all(format!("{}\n", serde_json::json!(plan)).as_bytes())?;
            Ok(draft.persist(&path)?)
        };
        let file = Arc::new(create().map_err(|error| io_error(folder.display(), error))?);
        store.journal.get_or_init(|| Arc::downgrade(&file));
        Ok(Self { path, store: store.clone(), _locked: file })
    }

    /// The folders of the tables that are being created, or whose statements have left files.
    pub fn locations(home: &Path) -> Vec<String> {
        external(home).into_iter().map(|(_, location)| location).collect()
    }

    /// Whether a folder is empty, but for what other tries to create a table there have written.
    pub async fn is_free(home: &Path, store: &ScopedStore) -> Result<bool> {
        let tries: Vec<_> = external(home).into_iter().filter(|(_, location)| *location == store.folder.url).collect();
        if tries.is_empty() {
            // A statement that was killed in its commit leaves the draft of that, which no reader looks at.
            let is_draft = |file: &Key| is_in_log(file) && file.filename().is_some_and(|name| name.starts_with(".tmp"));
            let found = store.some_files("", MAX_DRAFTS + 1).await?;
            return Ok(found.len() <= MAX_DRAFTS && found.iter().all(|file| is_draft(&file.location)));
        }
        // In this order, since a file is in its journal before it is in the folder.
        let found = store.some_files("", usize::MAX).await?;
        let written: HashSet<_> = tries.iter().flat_map(|(path, _)| written_by(path).unwrap_or_default()).collect();
        // If one of them has committed meanwhile, the next commit conflicts.
        Ok(found.iter().all(|file| is_in_log(&file.location) || is_among(&written, file.location.as_ref())))
    }

    pub fn folder(&self) -> &Folder {
        &self.store.folder
    }

    /// Its statement has failed. If that has left nothing, the folder is an ordinary one again.
    pub(crate) async fn end_if_clean(self) {
        let (Ok(found), Ok(written)) = (self.store.inventory().await, written_by(&self.path)) else { return };
        if !found.iter().any(|file| is_in_log(&file.location) || is_among(&written, file.location.as_ref())) {
            remove_empty_folders(&self.store, &written);
            self.end();
        }
    }

    /// The table is registered. A journal that stays is harmless, since a registered table's files are never cleared away.
    pub fn end(self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// The journal of a statement that has ended, and may have left files. No other process clears it meanwhile.
pub struct Abandoned {
    pub plan: JournalHeader,
    written: HashSet<String>,
    path: PathBuf,
    locked: File,
}

impl Abandoned {
    /// With `due_only`, those that a failure has put off are left out.
    pub fn find(home: &Path, due_only: bool) -> Vec<Self> {
        let open = |path: PathBuf| {
            path.file_name()?.to_str().filter(|name| !name.starts_with('.'))?;
            let (mut locked, mut text) = (File::options().read(true).write(true).open(&path).ok()?, String::new());
            locked.try_lock().ok()?;
            if due_only && locked.metadata().ok()?.modified().ok()? > SystemTime::now() + RETRY_AFTER {
                return None;
            }
            locked.read_to_string(&mut text).ok()?;
            let mut lines = text.lines();
            let plan: JournalHeader = serde_json::from_str(lines.next()?).ok()?;
            let is_ours = plan.home == home.display().to_string() || !plan.location.contains("://");
            is_ours.then(|| Self { plan, written: lines.map(str::to_owned).collect(), path, locked })
        };
        home.join(FOLDER).read_dir().into_iter().flatten().flatten().filter_map(|entry| open(entry.path())).collect()
    }

    pub fn forget(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// Its time then lies so far ahead that no journal which was merely written can be taken for it.
    pub fn put_off(&self) {
        let _ = self.locked.set_modified(SystemTime::now() + 2 * RETRY_AFTER);
    }

    /// Removes its files, and says whether there were any. A managed table must be known not to be registered.
    pub async fn clear(&self, store: ScopedStore, is_registered: bool, dry_run: bool) -> Result<bool> {
        if !self.plan.managed && self.written.is_empty() {
            return Ok(false);
        }
        let found = store.inventory().await?;
        if self.plan.managed {
            // Its folder has a random name, which no other statement or home has.
            if !dry_run {
                store.remove_all().await?;
            }
            return Ok(!found.is_empty());
        }
        let is_ours = |path: &str| is_among(&self.written, path);
        let ours: Vec<_> = found.into_iter().map(|file| file.location).filter(|file| is_ours(file.as_ref())).collect();
        let folder = DeltaFolder::new(store.clone())?;
        if folder.has_log().await? {
            // Once its commit has landed it is an external table, which anyone may have adopted.
            let has_landed = folder.commit_at(0).await?.is_none_or(|actions| {
                actions.iter().any(|action| matches!(action, Action::Add(file) if is_ours(&file.path)))
            });
            if has_landed && (is_registered || ours.is_empty()) {
                return Ok(false);
            } else if has_landed {
                // The journal then stays, and keeps the folder closed: its rows never got their filter and masks.
                bail!(
                    LocationOverlap,
                    "It is a whole Delta table that was never registered. A manager of its location can adopt it, or remove its files."
                );
            }
        }
        if !dry_run {
            store.remove(ours.clone()).await?;
            remove_empty_folders(&store, &self.written);
        }
        Ok(!ours.is_empty())
    }
}
