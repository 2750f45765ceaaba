//! Connections to the file, and the words for their failures.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lakewarden_policies::{Error, ErrorClass, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Params, Row};

use crate::backend::Access;

const LOCK_WAIT: Duration = Duration::from_secs(10);

pub(super) fn failure(error: rusqlite::Error) -> Error {
    let advice = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "is locked by another process. Try again when it ends"
        }
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            "is read-only or cannot be opened. Check the permissions of the home"
        }
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => "is damaged. Restore it from a backup",
        _ => "could not be used",
    };
    ErrorClass::MetastoreError.error(format_args!("The metastore {advice} ({error}).")).caused_by(error)
}

pub(super) struct Pool {
    /// `None` for a database in memory.
    path: Option<PathBuf>,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    pub(super) fn new(path: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self { path, idle: Mutex::default() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin(self: &Arc<Self>, access: Access) -> Result<Pooled> {
        let idle = self.idle().pop();
        let pooled =
            Pooled { connection: Some(idle.map_or_else(|| self.connect(), Ok).map_err(failure)?), pool: self.clone() };
        pooled.execute(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" }, []).map(|()| pooled)
    }

    pub(super) fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = self.path.as_ref().map_or_else(Connection::open_in_memory, Connection::open)?;
        connection.busy_timeout(LOCK_WAIT)?;
        connection.set_prepared_statement_cache_capacity(128);
        // Otherwise a statement with `LIMIT ?` is prepared again at each use.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // Switching a new file to WAL does not wait for other processes by itself.
        let started = Instant::now();
        while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > LOCK_WAIT {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")?;
        Ok(connection)
    }
}

/// A connection inside a transaction. Dropping it rolls that back, and hands the connection back to its pool.
pub(super) struct Pooled {
    connection: Option<Connection>,
    pool: Arc<Pool>,
}

impl Pooled {
    pub(super) fn raw(&self) -> Result<&Connection> {
        self.connection.as_ref().ok_or_else(|| ErrorClass::InternalError.error("The connection is closed."))
    }

    pub(super) fn is_in_memory(&self) -> bool {
        self.pool.path.is_none()
    }

    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.raw()?.prepare_cached(sql).and_then(|mut statement| statement.execute(params)).map(drop).map_err(failure)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.raw()?.prepare_cached(sql).map_err(failure)?;
        statement.query_map(params, read).and_then(Iterator::collect).map_err(failure)
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if self.raw().is_ok_and(Connection::is_autocommit) || self.execute("ROLLBACK", []).is_ok() {
            self.pool.idle().extend(self.connection.take());
        }
    }
}
