//! Opens a metastore, and begins its transactions.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use lakewarden_policies::{ErrorClass, Result};
use lakewarden_postgres::Database;

use crate::backend::{Access, Backend};
use crate::copy::copy;
use crate::index::Index;
use crate::postgres::Postgres;
use crate::record::{Record, Restored};
use crate::seed;
use crate::snapshot::Snapshot;
use crate::sqlite::Sqlite;
use crate::transaction::{Locker, Mode, Transaction};

/// Clones share their connections, and what is held in memory.
#[derive(Clone)]
pub struct Metastore {
    backend: Arc<dyn Backend>,
    locker: Locker,
    /// That of the newest version which any transaction has seen.
    index: Option<Arc<Mutex<Arc<Index>>>>,
}

impl Metastore {
    /// Creates the file on first use, with `admin`, `admins`, `account users` and `main.default`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::over(Sqlite::at(path))
    }

    /// A new metastore that lives in memory, and can have one transaction at a time.
    pub fn in_memory() -> Result<Self> {
        Self::over(Sqlite::in_memory())
    }

    fn over(sqlite: Sqlite) -> Result<Self> {
        if let Some((format, view)) = sqlite.migration()? {
            let transaction = Transaction::locked(view);
            seed::complete(&transaction, format)?;
            transaction.commit()?;
        }
        Ok(Self::on(Arc::new(sqlite)))
    }

    fn on(backend: Arc<dyn Backend>) -> Self {
        Self { backend: backend.clone(), locker: Arc::new(move || backend.begin(Access::Write)), index: None }
    }

    /// The one that [`Metastore::copy_into`] has put in a database.
    pub fn in_database(database: &Database) -> Result<Self> {
        Ok(Self::on(Arc::new(Postgres::open(database)?)))
    }

    /// Copies the newest version into a database, in the place of any metastore that is there.
    pub fn copy_into(&self, database: &Database) -> Result<()> {
        copy(&*self.backend.begin(Access::Read)?, Postgres::open(database)?.emptied()?)
    }

    /// Loads all that decisions read into memory. Each later transaction catches up by the change log.
    pub fn with_index(self) -> Result<Self> {
        let index = Index::load(&*self.backend.begin(Access::Read)?)?;
        Ok(Self { index: Some(Arc::new(Mutex::new(index.into()))), ..self })
    }

    /// Each wait for the write lock then runs inside `around`, so that an async runtime can free its thread.
    #[must_use]
    pub fn waiting_inside(self, around: fn(&mut dyn FnMut())) -> Self {
        let wait = self.locker.clone();
        let locker = move || {
            let mut view = None;
            around(&mut || view = Some(wait()));
            view.unwrap_or_else(|| Err(ErrorClass::InternalError.error("The lock was never asked for.")))
        };
        Self { locker: Arc::new(locker), ..self }
    }

    /// Migrates a backup's copy and marks it as restored. Afterwards the one file holds all of it, and can be renamed.
    pub fn mark_restored(path: &Path) -> Result<()> {
        let store = Self::open(path)?;
        let transaction = store.write()?;
        transaction.put(Record::Restored(Restored { last_id: transaction.new_id()? }))?;
        transaction.commit()?;
        Sqlite::at(path).empty_the_wal()
    }

    /// The newest version, for reading only. It blocks nobody.
    pub fn read(&self) -> Result<Transaction> {
        Ok(Transaction::new(self.snapshot()?, Mode::Reading))
    }

    /// The newest version, with changes that block nobody until [`Transaction::lock`] or the commit.
    pub fn stage(&self) -> Result<Transaction> {
        Ok(Transaction::new(self.snapshot()?, Mode::Staging(self.locker.clone(), Vec::new())))
    }

    /// Moves a staged transaction onto the newest version. It fails if anything that it has read has changed.
    pub fn advance(&self, staged: &Transaction) -> Result<()> {
        staged.advance(self.snapshot()?)
    }

    /// The newest version, with the one write lock.
    pub fn write(&self) -> Result<Transaction> {
        (self.locker)().map(Transaction::locked)
    }

    fn snapshot(&self) -> Result<Snapshot> {
        let mut view = self.backend.begin(Access::Read)?;
        let Some(shared) = &self.index else { return Ok(Snapshot::new(view, None)) };
        let mut index = shared.lock().unwrap_or_else(PoisonError::into_inner);
        if index.version > view.version() {
            // Another thread began later, and was quicker.
            view = self.backend.begin(Access::Read)?;
        }
        if index.version != view.version() {
            *index = index.caught_up(&*view)?.into();
        }
        Ok(Snapshot::new(view, Some(index.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m.db");
        rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        assert!(Metastore::open(&path).err().unwrap().message.contains("format 99"));
    }
}
