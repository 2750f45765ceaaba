//! Opens a log, and hands records to the thread that writes them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use chrono::{DateTime, Utc};
use lakewarden_policies::Result;
use lakewarden_postgres::Database;

use crate::connection::{Connection, values};
use crate::copy::copy;
use crate::failure;
use crate::place::{Place, open_file};
use crate::record::Event;
use crate::writer::Writer;

/// An audit log. Its file is created at the first use.
pub struct Audit {
    pub(crate) place: Place,
    writer: OnceLock<Result<Writer>>,
}

impl Audit {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { place: Place::File(path.into()), writer: OnceLock::new() }
    }

    /// The one in a database. It creates the tables there, if they are missing.
    pub fn in_database(database: &Database) -> Result<Self> {
        Ok(Self { place: Place::in_database(database)?, writer: OnceLock::new() })
    }

    fn writer(&self) -> Result<&Writer> {
        self.writer.get_or_init(|| Writer::start(self.place.clone())).as_ref().map_err(Clone::clone)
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
        let mut connection = self.connect()?;
        connection.begin_writing().and_then(|()| connection.commit())
    }

    /// Writes the log as it is now into a new file.
    pub fn copy_to(&self, file: &Path) -> Result<()> {
        self.flush()?;
        let Place::File(path) = &self.place else { return copy(self.connect()?, Place::File(file.into()).connect()?) };
        let (log, mut copy) = (open_file(path)?, rusqlite::Connection::open(file).map_err(failure)?);
        let backup = rusqlite::backup::Backup::new(&log, &mut copy).map_err(failure)?;
        backup.run_to_completion(i32::MAX, Duration::from_millis(10), None).map_err(failure)
    }

    /// Copies the log into a database, in the place of any log that is there.
    pub fn copy_into(&self, database: &Database) -> Result<()> {
        self.flush()?;
        let mut target = Place::in_database(database)?.connect()?;
        target.rows("TRUNCATE records, flows, cursors", values![], |_| Ok(()))?;
        copy(self.connect()?, target)
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        self.place.connect()
    }
}
