use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lakewarden_metastore::Transaction;
use lakewarden_policies::Result;

/// What lands or is undone together: a transaction, and the folders of the tables that it creates.
pub(crate) struct Unit {
    pub(crate) store: Arc<Transaction>,
    new_folders: Mutex<Vec<PathBuf>>,
}

impl Unit {
    pub(crate) fn new(store: Transaction) -> Self {
        Self { store: Arc::new(store), new_folders: Mutex::default() }
    }

    fn folders(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.new_folders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The folder must have been empty, and no other process may be able to claim it.
    pub(super) fn claim(&self, folder: PathBuf) {
        self.folders().push(folder);
    }

    pub(super) fn has_claimed(&self, folder: &Path) -> bool {
        self.folders().iter().any(|claimed| claimed == folder)
    }

    /// Keeps the claimed folders, whatever happens next.
    pub(super) fn release(&self) {
        self.folders().clear();
    }

    pub(crate) fn commit(&self) -> Result<()> {
        // A commit that reports a failure may still have landed.
        self.release();
        self.store.commit()
    }

    pub(crate) fn abandon(&self) {
        for folder in self.folders().drain(..) {
            // What cannot be removed is harmless: the metastore does not name it.
            let _ = std::fs::remove_dir_all(folder);
        }
        self.store.end();
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        self.abandon();
    }
}
