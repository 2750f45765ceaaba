//! Where a log is kept, and how its tables are created there.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lakewarden_policies::Result;
use lakewarden_postgres::Database;
use rusqlite::{ErrorCode, TransactionBehavior};

use crate::connection::{Connection, postgres_failure};
use crate::failure;

/// Each entry raises the format version by one. Released entries never change.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/1.sql")];
const POSTGRES_MIGRATIONS: &[&str] = &[include_str!("../migrations/postgres/1.sql")];
/// The format that this build writes, kept in SQLite's `user_version`.
pub const FORMAT_VERSION: usize = MIGRATIONS.len();
const LOCK_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) enum Place {
    File(PathBuf),
    Database(Database),
}

impl Place {
    pub(crate) fn in_database(database: &Database) -> Result<Self> {
        database.migrate("audit", POSTGRES_MIGRATIONS).map(|()| Self::Database(database.clone()))
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        match self {
            Self::File(path) => open_file(path).map(Connection::Sqlite),
            Self::Database(database) => database.connect().map(Connection::Postgres).map_err(postgres_failure),
        }
    }
}

pub(crate) fn open_file(path: &Path) -> Result<rusqlite::Connection> {
    // Closing any handle to the file would drop the locks that SQLite holds on it in this process.
    if !path.exists() {
        let mut file = std::fs::OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
        file.create(true).append(true).open(path).map_err(failure)?;
    }
    let mut connection = rusqlite::Connection::open(path).map_err(failure)?;
    connection.busy_timeout(LOCK_WAIT).map_err(failure)?;
    // Switching a new file to WAL does not wait for other processes by itself.
    let started = Instant::now();
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > LOCK_WAIT {
            return Err(failure(error));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    connection.pragma_update(None, "synchronous", "FULL").map_err(failure)?;
    // Every statement waits while a checkpoint syncs. With SQLite's 1,000 pages, that is the slowest percent of them.
    connection.pragma_update(None, "wal_autocheckpoint", 250).map_err(failure)?;
    if format(&connection)? < FORMAT_VERSION {
        let change = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
        MIGRATIONS.iter().skip(format(&change)?).try_for_each(|step| change.execute_batch(step)).map_err(failure)?;
        change.execute_batch(&format!("PRAGMA user_version = {FORMAT_VERSION}")).map_err(failure)?;
        change.commit().map_err(failure)?;
    }
    Ok(connection)
}

fn format(connection: &rusqlite::Connection) -> Result<usize> {
    match connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map_err(failure)? as usize {
        found if found > FORMAT_VERSION => Err(failure(format_args!(
            "it has format {found}, and this build reads up to {FORMAT_VERSION}. Upgrade Lakewarden"
        ))),
        found => Ok(found),
    }
}
