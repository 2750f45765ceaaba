//! A caller with the means to reach folders and providers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lakewarden_catalog::Caller;
use lakewarden_metastore::Transaction;
use lakewarden_storage::{CommitCheck, NewTables};

use crate::resources::Resources;
use crate::table_work::TableWork;

/// It can make scoped stores and unseal secrets, and it plans nothing.
#[derive(Clone)]
pub struct Stores {
    caller: Arc<Caller>,
    resources: Arc<Resources>,
    tables: Arc<TableWork>,
    commit_check: Option<CommitCheck>,
    has_opened_data: Arc<AtomicBool>,
}

impl Stores {
    /// `commit_check` runs before each commit to a table's log.
    pub fn new(
        caller: Caller,
        resources: Arc<Resources>,
        tables: Arc<TableWork>,
        commit_check: Option<CommitCheck>,
    ) -> Self {
        Self { caller: caller.into(), resources, tables, commit_check, has_opened_data: Arc::default() }
    }

    /// For another principal within the same statement.
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self { caller: caller.into(), ..self.clone() }
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn store(&self) -> &Transaction {
        self.caller.store()
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn new_tables(&self) -> &NewTables {
        &self.tables.new_tables
    }

    pub fn tables(&self) -> &TableWork {
        &self.tables
    }

    pub fn commit_check(&self) -> Option<CommitCheck> {
        self.commit_check.clone()
    }

    /// Notes a look at a log or at files, which can be newer than this version of the metastore.
    pub(crate) fn opens_data(&self) {
        self.has_opened_data.store(true, Ordering::Relaxed);
    }

    pub fn has_opened_data(&self) -> bool {
        self.has_opened_data.load(Ordering::Relaxed)
    }
}
