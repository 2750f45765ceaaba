use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use lakewarden_policies::Result;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use crate::{FORMAT_VERSION, Transaction, failure, format};

const IN_MEMORY: &str = ":memory:";
const LOCK_WAIT: Duration = Duration::from_secs(10);

/// A metastore file. Clones share their connections.
#[derive(Clone)]
pub struct Metastore {
    path: PathBuf,
    idle: Arc<Mutex<Vec<Connection>>>,
}

impl Metastore {
    /// Creates the file on first use, with `admin`, `admins`, `account users` and `main.default`.
    pub fn open(path: &Path) -> Result<Self> {
        let store = Self { path: path.to_owned(), idle: Arc::default() };
        if format::version(&store.read()?)? < FORMAT_VERSION {
            let transaction = store.write()?;
            format::migrate(&transaction)?;
            transaction.commit()?;
        }
        Ok(store)
    }

    /// A new metastore that lives in memory, and can have one transaction at a time.
    pub fn in_memory() -> Result<Self> {
        Self::open(Path::new(IN_MEMORY))
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.path == Path::new(IN_MEMORY)
    }

    /// A snapshot of the newest version. It blocks nobody.
    pub fn read(&self) -> Result<Transaction> {
        // A deferred transaction takes its snapshot at its first read.
        self.begin(true, &["BEGIN", "SELECT 1 FROM sqlite_schema LIMIT 1"])
    }

    /// The newest version, with the one write lock. Dropping it without a commit undoes its changes.
    pub fn write(&self) -> Result<Transaction> {
        self.begin(false, &["BEGIN IMMEDIATE"])
    }

    fn begin(&self, only_reads: bool, statements: &[&str]) -> Result<Transaction> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let connection = idle.map_or_else(|| self.connect(), Ok).map_err(failure)?;
        // Setting it discards every prepared statement.
        if connection.pragma_query_value(None, "query_only", |row| row.get::<_, bool>(0)).map_err(failure)?
            != only_reads
        {
            connection.pragma_update(None, "query_only", only_reads).map_err(failure)?;
        }
        for statement in statements {
            connection.prepare_cached(statement).and_then(|mut statement| statement.exists([])).map_err(failure)?;
        }
        Ok(Transaction::new(self.clone(), connection))
    }

    pub(crate) fn release(&self, connection: Connection) {
        if connection.is_autocommit() || connection.execute_batch("ROLLBACK").is_ok() {
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(connection);
        }
    }

    pub(crate) fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = Connection::open(&self.path)?;
        connection.busy_timeout(LOCK_WAIT)?;
        connection.set_prepared_statement_cache_capacity(64);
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

#[cfg(test)]
mod tests {
    use lakewarden_policies::*;

    use super::*;

    fn name(text: &str) -> Name {
        Name::new(text).unwrap()
    }

    #[test]
    fn a_snapshot_keeps_its_version_while_another_handle_writes() {
        let folder = tempfile::tempdir().unwrap();
        let [reader, writer] = [(); 2].map(|()| Metastore::open(&folder.path().join("m.db")).unwrap());
        let before = reader.read().unwrap();
        let change = writer.write().unwrap();
        change.create_principal(name("ann"), PrincipalKind::User).unwrap();
        change.commit().unwrap();

        assert!(before.principal_named(&name("ann")).unwrap().is_none());
        let after = reader.read().unwrap();
        assert!(after.principal_named(&name("ann")).unwrap().is_some());
        assert_eq!(after.version().unwrap(), before.version().unwrap() + 1);
    }

    #[test]
    fn a_dropped_transaction_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Metastore::open(&folder.path().join("m.db")).unwrap();
        store.write().unwrap().create_principal(name("ann"), PrincipalKind::User).unwrap();
        assert!(store.read().unwrap().principal_named(&name("ann")).unwrap().is_none());
    }

    #[test]
    fn a_reader_cannot_write_on_a_connection_that_a_writer_used() {
        let store = Metastore::in_memory().unwrap();
        for user in ["ann", "bob"] {
            assert!(store.read().unwrap().create_principal(name(user), PrincipalKind::User).is_err());
            store.write().unwrap().create_principal(name(user), PrincipalKind::User).unwrap();
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m.db");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        assert!(Metastore::open(&path).err().unwrap().message.contains("format 99"));
    }
}
