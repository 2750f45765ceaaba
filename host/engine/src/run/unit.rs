use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lakewarden_audit::Lineage;
use lakewarden_metastore::Transaction;
use lakewarden_policies::Result;

use super::inheritance::Inheritance;
use crate::storage::{Confined, Folder, Journal, NewFolder};

/// What lands or is undone together: a transaction, and the folders of the tables that it creates.
pub(crate) struct Unit {
    pub(crate) store: Arc<Transaction>,
    new_folders: Mutex<Vec<NewFolder>>,
    journals: Mutex<Vec<Journal>>,
    lineage: Mutex<Vec<Lineage>>,
    inheritance: Mutex<Option<Inheritance>>,
    has_opened_data: AtomicBool,
}

impl Unit {
    pub(crate) fn new(store: Transaction) -> Self {
        Self {
            store: Arc::new(store),
            new_folders: Mutex::default(),
            journals: Mutex::default(),
            lineage: Mutex::default(),
            inheritance: Mutex::default(),
            has_opened_data: AtomicBool::default(),
        }
    }

    /// What the table that is being written to gets at the commit.
    pub(super) fn inheritance(&self) -> MutexGuard<'_, Option<Inheritance>> {
        self.inheritance.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a look at a log or at files, which can be newer than this version of the metastore.
    pub(super) fn opens_data(&self) {
        self.has_opened_data.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_opened_data(&self) -> bool {
        self.has_opened_data.load(Ordering::Relaxed)
    }

    /// That of an atomic script, until it lands.
    pub(crate) fn lineage(&self) -> MutexGuard<'_, Vec<Lineage>> {
        self.lineage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn folders(&self) -> MutexGuard<'_, Vec<NewFolder>> {
        self.new_folders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn claim(&self, folder: NewFolder) {
        self.folders().push(folder);
    }

    /// If the store is that of a claimed folder, what is written through it is undone with the unit.
    pub(super) fn follow(&self, store: &Confined) {
        self.folders().iter().for_each(|claimed| claimed.follow(store));
    }

    /// Those of the tables that it creates. While it holds one, that table's files are not cleared away.
    pub(super) fn journals(&self) -> MutexGuard<'_, Vec<Journal>> {
        self.journals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn has_claimed(&self, folder: &Folder) -> bool {
        self.folders().iter().any(|claimed| *claimed.store.folder == *folder)
    }

    /// Keeps the claimed folders, whatever happens next.
    pub(super) fn release(&self) {
        self.folders().clear();
    }

    pub(crate) fn commit(&self) -> Result<()> {
        // A commit that reports a failure may still have landed.
        self.release();
        self.store.commit().map(|()| self.journals().drain(..).for_each(Journal::end))
    }

    /// Removes the new tables. What cannot be removed is harmless: the metastore does not name it.
    pub(super) async fn discard(&self) {
        let folders = std::mem::take(&mut *self.folders());
        for folder in folders {
            let _ = folder.undo().await;
        }
        let journals = std::mem::take(&mut *self.journals());
        for journal in journals {
            journal.end_if_clean().await;
        }
    }

    /// It cannot wait for a cloud, and so leaves the folders there.
    pub(crate) fn abandon(&self) {
        let folders = std::mem::take(&mut *self.folders());
        for gone in folders.into_iter().filter(NewFolder::undo_on_disk) {
            self.journals().extract_if(.., |journal| *journal.folder() == *gone.store.folder).for_each(Journal::end);
        }
        self.store.end();
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        self.abandon();
    }
}
