//! What one statement, or one transaction, does to tables before it lands.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lakewarden_policies::ObjectId;
use lakewarden_storage::{NewTables, StagedTables};

#[derive(Default)]
pub struct TableWork {
    pub new_tables: NewTables,
    /// Set in a transaction.
    pub staged: Option<StagedTables>,
    /// Whether each table that is read stays at that version.
    pub repeats_reads: bool,
    pub opened: Mutex<BTreeSet<ObjectId>>,
}

impl TableWork {
    /// The tables that the current statement has opened at their newest version.
    pub fn opened(&self) -> MutexGuard<'_, BTreeSet<ObjectId>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
