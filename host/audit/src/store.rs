//! Opens the file, and hands records to the thread that writes them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use lakewarden_policies::Result;
use rusqlite::{Connection, ErrorCode, Params, Row, TransactionBehavior};

use crate::failure;
use crate::record::Event;
use crate::writer::Writer;

/// Each entry raises the format version by one. Released entries never change.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/1.sql")];
/// The format that this build writes, kept in SQLite's `user_version`.
pub const FORMAT_VERSION: usize = MIGRATIONS.len();
const LOCK_WAIT: Duration = Duration::from_secs(10);

/// An audit log. Its file is created at the first use.
pub struct Audit {
    path: PathBuf,
    writer: OnceLock<Result<Writer>>,
}

impl Audit {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), writer: OnceLock::new() }
    }

    fn writer(&self) -> Result<&Writer> {
        self.writer.get_or_init(|| Writer::start(self.path.clone())).as_ref().map_err(Clone::clone)
    }

    /// Returns once the record is on disk, with its sequence. Records that arrive together share one sync.
    pub fn append(&self, time: DateTime<Utc>, event: Event) -> Result<i64> {
        self.writer()?.write_and_wait(Some((time, event)))
    }

    /// It is written within a tenth of a second, so a crash or a full disk can lose it.
    pub fn append_soon(&self, time: DateTime<Utc>, event: Event) {
        self.writer().into_iter().for_each(|writer| writer.write(time, event.clone()));
    }

    /// Waits for what [`Audit::append_soon`] has taken.
    pub fn flush(&self) -> Result<()> {
        self.writer.get().into_iter().flatten().try_for_each(|writer| writer.write_and_wait(None).map(drop))
    }

    /// Fails if a record could not be written now. It writes none.
    pub fn require_writable(&self) -> Result<()> {
        self.flush()?;
        self.connect()?.execute_batch("BEGIN IMMEDIATE; ROLLBACK").map_err(failure)
    }

    /// Writes the log as it is now into a new file.
    pub fn copy_to(&self, file: &Path) -> Result<()> {
        self.flush()?;
        let (log, mut copy) = (self.connect()?, Connection::open(file).map_err(failure)?);
        let backup = rusqlite::backup::Backup::new(&log, &mut copy).map_err(failure)?;
        backup.run_to_completion(i32::MAX, Duration::from_millis(10), None).map_err(failure)
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        connect(&self.path)
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let connection = self.connect()?;
        let mut statement = connection.prepare(sql).map_err(failure)?;
        statement.query_map(params, read).and_then(Iterator::collect).map_err(failure)
    }
}

pub(crate) fn connect(path: &Path) -> Result<Connection> {
    // Closing any handle to the file would drop the locks that SQLite holds on it in this process.
    if !path.exists() {
        let mut file = std::fs::OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
        file.create(true).append(true).open(path).map_err(failure)?;
    }
    let mut connection = Connection::open(path).map_err(failure)?;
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
    if format(&connection)? < FORMAT_VERSION {
        let change = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
        MIGRATIONS.iter().skip(format(&change)?).try_for_each(|step| change.execute_batch(step)).map_err(failure)?;
        change.execute_batch(&format!("PRAGMA user_version = {FORMAT_VERSION}")).map_err(failure)?;
        change.commit().map_err(failure)?;
    }
    Ok(connection)
}

fn format(connection: &Connection) -> Result<usize> {
    match connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map_err(failure)? as usize {
        found if found > FORMAT_VERSION => Err(failure(format_args!(
            "it has format {found}, and this build reads up to {FORMAT_VERSION}. Upgrade Lakewarden"
        ))),
        found => Ok(found),
    }
}
