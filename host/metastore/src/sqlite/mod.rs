//! The backend for one machine: a SQLite file in WAL mode, in which readers never wait and writers take turns.

mod apply;
mod connection;
mod find;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use connection::{Pool, Pooled, failure};
use lakewarden_policies::{ErrorClass, Result, bail};
use rusqlite::{Connection, params};

use crate::backend::{Access, Backend, ChangeLog, View};
use crate::lookup::Lookup;
use crate::record::{Change, Key, Record};

/// Each entry raises the format version by one. Released entries never change.
const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/1.sql"),
    include_str!("../../migrations/2.sql"),
    include_str!("../../migrations/3.sql"),
    include_str!("../../migrations/4.sql"),
    include_str!("../../migrations/5.sql"),
];

/// The format that this build writes, kept in SQLite's `user_version`.
pub const FORMAT_VERSION: usize = MIGRATIONS.len();

/// A process that has missed more versions than this loads the metastore anew.
const LOGGED_VERSIONS: i64 = 10_000;

pub(crate) struct Sqlite(Arc<Pool>);

impl Sqlite {
    pub(crate) fn at(path: &Path) -> Self {
        Self(Pool::new(Some(path.to_owned())))
    }

    /// It can have one view at a time.
    pub(crate) fn in_memory() -> Self {
        Self(Pool::new(None))
    }

    /// For an older format: its number, and a locked view in which the tables are up to date. A new file has format 0.
    pub(crate) fn migration(&self) -> Result<Option<(usize, Box<dyn View>)>> {
        if format_of(&self.0.begin(Access::Read)?)? == FORMAT_VERSION {
            return Ok(None);
        }
        let connection = self.0.begin(Access::Write)?;
        let found = migrate(&connection)?;
        Ok(Some((found, Box::new(Pinned::new(connection)?))))
    }

    /// A locked view of an empty metastore in memory, whose new ids come after `last_id`.
    pub(crate) fn blank(last_id: i64) -> Result<Box<dyn View>> {
        let connection = Pool::new(None).begin(Access::Write)?;
        migrate(&connection)?;
        connection.execute("UPDATE counters SET last_id = ?", [last_id])?;
        Ok(Box::new(Pinned::new(connection)?))
    }

    /// Afterwards the one file holds everything, and can be renamed.
    pub(crate) fn empty_the_wal(&self) -> Result<()> {
        self.0
            .connect()
            .and_then(|connection| connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())))
            .map_err(failure)
    }
}

fn format_of(connection: &Pooled) -> Result<usize> {
    let found =
        connection.rows("PRAGMA user_version", [], |row| row.get::<_, u32>(0))?.pop().unwrap_or_default() as usize;
    if found > FORMAT_VERSION {
        bail!(
            MetastoreError,
            "The metastore has format {found}, and this build reads up to {FORMAT_VERSION}. Upgrade Lakewarden."
        );
    }
    Ok(found)
}

/// Gives the format that it found.
fn migrate(connection: &Pooled) -> Result<usize> {
    let found = format_of(connection)?;
    MIGRATIONS
        .iter()
        .skip(found)
        .try_for_each(|migration| connection.raw()?.execute_batch(migration).map_err(failure))?;
    connection.execute(&format!("PRAGMA user_version = {FORMAT_VERSION}"), []).map(|()| found)
}

impl Backend for Sqlite {
    fn begin(&self, access: Access) -> Result<Box<dyn View>> {
        Ok(Box::new(Pinned::new(self.0.begin(access)?)?))
    }
}

struct Pinned {
    connection: Pooled,
    version: i64,
    log: ChangeLog,
}

impl Pinned {
    fn new(connection: Pooled) -> Result<Self> {
        // A deferred transaction pins its version at this first read.
        let version = connection.rows("SELECT version FROM counters", [], |row| row.get(0))?.pop().unwrap_or_default();
        Ok(Self { connection, version, log: ChangeLog::default() })
    }
}

impl View for Pinned {
    fn version(&self) -> i64 {
        self.version
    }

    fn find(&self, lookup: &Lookup) -> Result<Vec<Record>> {
        find::find(&self.connection, lookup)
    }

    fn changed_since(&self, version: i64) -> Result<Option<Vec<Key>>> {
        let entries = self
            .connection
            .rows("SELECT keys FROM changes WHERE version > ?", [version], |row| row.get::<_, String>(0))?;
        ChangeLog::read(&entries, self.version - version)
    }

    fn last_id(&self) -> Result<i64> {
        Ok(self.connection.rows("SELECT last_id FROM counters", [], |row| row.get(0))?.pop().unwrap_or_default())
    }

    fn continue_from(&mut self, version: i64, last_id: i64) -> Result<()> {
        self.version = version;
        self.connection.execute("UPDATE counters SET version = ?, last_id = ?", [version, last_id])
    }

    fn new_id(&mut self) -> Result<i64> {
        let mut ids =
            self.connection
                .rows("UPDATE counters SET last_id = last_id + 1 RETURNING last_id", [], |row| row.get(0))?;
        ids.pop().ok_or_else(|| ErrorClass::MetastoreError.error("The metastore has lost its counters."))
    }

    fn apply(&mut self, change: &Change) -> Result<()> {
        self.log.note(change.key());
        match change {
            Change::Put(record) => apply::put(&self.connection, record),
            Change::Delete(key) => apply::delete(&self.connection, key),
        }
    }

    fn history_bytes(&self) -> usize {
        0
    }

    fn commit(self: Box<Self>) -> Result<()> {
        let (connection, version) = (&self.connection, self.version + 1);
        if self.log.has_changes() {
            connection.execute(
                "DELETE FROM modules WHERE NOT EXISTS (SELECT 1 FROM uses WHERE target = 'module ' || hash)",
                [],
            )?;
            connection.execute("UPDATE counters SET version = ?", [version])?;
            connection.execute("DELETE FROM changes WHERE version <= ?", [version - LOGGED_VERSIONS])?;
            if let Some(keys) = self.log.entry()? {
                connection.execute("INSERT OR REPLACE INTO changes VALUES (?, ?)", params![version, keys])?;
            }
        }
        connection.execute("COMMIT", [])
    }

    fn copy_to(&self, file: &Path) -> Result<()> {
        let mut copy = Connection::open(file).map_err(failure)?;
        let backup = rusqlite::backup::Backup::new(self.connection.raw()?, &mut copy).map_err(failure)?;
        backup.run_to_completion(i32::MAX, Duration::from_millis(10), None).map_err(failure)
    }
}
