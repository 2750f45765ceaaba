//! The tables that a statement or an atomic script creates, until the metastore names them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::journal::Journal;
use crate::home::undo::NewFolder;
use crate::stores::scoped::ScopedStore;

#[derive(Default)]
pub struct NewTables {
    folders: Mutex<Vec<NewFolder>>,
    journals: Mutex<Vec<Journal>>,
}

impl NewTables {
    fn folders(&self) -> MutexGuard<'_, Vec<NewFolder>> {
        self.folders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn claim(&self, folder: NewFolder) {
        self.folders().push(folder);
    }

    /// If the store is that of a claimed folder, what is written through it is undone with the tables.
    pub fn follow(&self, store: &ScopedStore) {
        self.folders().iter().for_each(|claimed| claimed.follow(store));
    }

    /// Those of the tables that it creates. While it holds one, that table's files are not cleared away.
    pub fn journals(&self) -> MutexGuard<'_, Vec<Journal>> {
        self.journals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the claimed folders, whatever happens next.
    pub fn release(&self) {
        self.folders().clear();
    }

    /// How many folders and journals it has.
    pub fn count(&self) -> [usize; 2] {
        [self.folders().len(), self.journals().len()]
    }

    /// Removes the new tables. What cannot be removed is harmless: the metastore does not name it.
    pub async fn discard(&self) {
        self.discard_after([0, 0]).await;
    }

    /// Removes those that came after an earlier [`NewTables::count`].
    pub async fn discard_after(&self, [folders, journals]: [usize; 2]) {
        for folder in split_off(self.folders(), folders) {
            let _ = folder.undo().await;
        }
        for journal in split_off(self.journals(), journals) {
            journal.end_if_clean().await;
        }
    }

    /// It cannot wait for a cloud, and so leaves the folders there.
    pub fn abandon(&self) {
        let folders = std::mem::take(&mut *self.folders());
        for gone in folders.into_iter().filter(NewFolder::undo_on_disk) {
            self.journals().extract_if(.., |journal| *journal.folder() == *gone.store.folder).for_each(Journal::end);
        }
    }
}

fn split_off<T>(mut all: MutexGuard<'_, Vec<T>>, count: usize) -> Vec<T> {
    let count = count.min(all.len());
    all.split_off(count)
}
