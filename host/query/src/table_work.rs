//! What one statement, or one transaction, does to tables before it lands.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lakewarden_audit::Lineage;
use lakewarden_policies::ObjectId;
use lakewarden_storage::{NewTables, StagedTables};

#[derive(Default)]
pub struct TableWork {
    pub new_tables: NewTables,
    /// Set in a transaction.
    pub staged: Option<StagedTables>,
    /// Whether each table that is read stays at that version.
    pub repeats_reads: bool,
    opened: Mutex<BTreeSet<ObjectId>>,
    lineage: Mutex<Vec<Lineage>>,
}

impl TableWork {
    pub fn of_transaction(repeats_reads: bool) -> Self {
        Self { staged: Some(StagedTables::default()), repeats_reads, ..Self::default() }
    }

    /// That of a transaction's earlier statements, which the audit gets only at the commit.
    pub fn lineage(&self) -> MutexGuard<'_, Vec<Lineage>> {
        self.lineage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The tables that the current statement has opened at their newest version.
    pub fn opened(&self) -> MutexGuard<'_, BTreeSet<ObjectId>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
