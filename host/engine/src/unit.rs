//! What lands or is undone together: a transaction, and the folders of the tables that it creates.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lakewarden_audit::Audited;
use lakewarden_metastore::Transaction;
use lakewarden_policies::{Facts, Object, Result};
use lakewarden_query::TableWork;
use lakewarden_storage::{Journal, StagedState};

pub(crate) struct UnitOfWork {
    pub(crate) store: Arc<Transaction>,
    pub(crate) tables: Arc<TableWork>,

    inheritance: Mutex<Option<Inheritance>>,
}

impl UnitOfWork {
    pub(crate) fn new(store: Transaction) -> Arc<Self> {
        Self::with(store, TableWork::default())
    }

    /// One that spans several statements.
    pub(crate) fn of_transaction(store: Transaction, repeats_reads: bool) -> Arc<Self> {
        Self::with(store, TableWork::of_transaction(repeats_reads))
    }

    fn with(store: Transaction, tables: TableWork) -> Arc<Self> {
        Arc::new(Self { store: store.into(), tables: tables.into(), inheritance: Mutex::default() })
    }

    /// Whether it spans several statements, and so is not one statement's to commit.
    pub(crate) fn is_transaction(&self) -> bool {
        self.tables.staged.is_some()
    }

    /// What the table that is being written to gets at the commit.
    pub(crate) fn inheritance(&self) -> MutexGuard<'_, Option<Inheritance>> {
        self.inheritance.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn commit(&self, _: Audited) -> Result<()> {
        self.store.lock()?;
        self.tables.new_tables.journals().iter().try_for_each(Journal::require_held)?;
        // A commit that reports a failure may still have landed.
        self.tables.new_tables.release();
        self.store.commit().map(|()| self.tables.new_tables.journals().drain(..).for_each(Journal::end))
    }

    /// Undoes everything that can be undone without waiting for a cloud.
    pub(crate) fn abandon(&self) {
        self.tables.staged.iter().for_each(|staged| staged.restore(StagedState::default(), false));
        self.tables.new_tables.abandon();
        // The rows of a system table are made after their statement has returned, and still read its version.
        if self.store.may_write() {
            self.store.end();
        }
    }
}

impl Drop for UnitOfWork {
    fn drop(&mut self) {
        self.abandon();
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
