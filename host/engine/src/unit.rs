//! What lands or is undone together: a transaction, and the folders of the tables that it creates.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lakewarden_audit::{Audited, Lineage};
use lakewarden_metastore::Transaction;
use lakewarden_policies::{Facts, Object, Result};
use lakewarden_storage::{Journal, NewTables};

pub(crate) struct UnitOfWork {
    pub(crate) store: Arc<Transaction>,
    pub(crate) new_tables: Arc<NewTables>,
    /// Whether it spans a whole script, and so is not one statement's to commit.
    pub(crate) is_atomic: bool,
    lineage: Mutex<Vec<Lineage>>,
    inheritance: Mutex<Option<Inheritance>>,
}

impl UnitOfWork {
    pub(crate) fn new(store: Transaction) -> Arc<Self> {
        Self::spanning(store, false)
    }

    pub(crate) fn atomic(store: Transaction) -> Arc<Self> {
        Self::spanning(store, true)
    }

    fn spanning(store: Transaction, is_atomic: bool) -> Arc<Self> {
        Arc::new(Self {
            store: store.into(),
            new_tables: Arc::default(),
            is_atomic,
            lineage: Mutex::default(),
            inheritance: Mutex::default(),
        })
    }

    /// What the table that is being written to gets at the commit.
    pub(crate) fn inheritance(&self) -> MutexGuard<'_, Option<Inheritance>> {
        self.inheritance.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// That of an atomic script, until it lands.
    pub(crate) fn lineage(&self) -> MutexGuard<'_, Vec<Lineage>> {
        self.lineage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn commit(&self, _: Audited) -> Result<()> {
        self.store.lock()?;
        // A commit that reports a failure may still have landed.
        self.new_tables.release();
        self.store.commit().map(|()| self.new_tables.journals().drain(..).for_each(Journal::end))
    }

    /// Undoes everything that can be undone without waiting for a cloud.
    pub(crate) fn abandon(&self) {
        self.new_tables.abandon();
        self.store.end();
    }
}

impl Drop for UnitOfWork {
    fn drop(&mut self) {
        self.new_tables.abandon();
        // The rows of a system table are made after their statement has returned, and still read its version.
        if self.store.may_write() {
            self.store.end();
        }
    }
}

/// What an existing table gets just before a write commits, so that one which fails leaves nothing behind.
pub(crate) struct Inheritance(pub(crate) Object);

impl Inheritance {
    /// Gives the table's new record. Only its comments and properties can have changed since the statement read it.
    pub(crate) fn store_in(self, store: &Transaction) -> Result<Object> {
        let (newest, mut record) = (store.object(self.0.id)?, self.0);
        (record.comment, record.properties) = (newest.comment.clone(), newest.properties.clone());
        for (column, now) in record
            .columns
            .iter_mut()
            .filter_map(|column| newest.columns.iter().find(|now| now.name == column.name).map(|now| (column, now)))
        {
            column.comment.clone_from(&now.comment);
        }
        store.put_object(&record).map(|()| record)
    }
}
