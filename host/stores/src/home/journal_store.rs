//! Keeps journals where every process sees them: as files in the home, or as notes in the database.
//!
//! A journal's statement keeps it locked, and the lock ends with the process. So no clock decides whether one still runs.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lakewarden_policies::{Error, Result};
use lakewarden_postgres::{Database, Lock, Sharing};

use super::place::Home;
use crate::stores::failures::io_error;

/// So that a store which is down does not slow every statement.
const RETRY_AFTER: Duration = Duration::from_secs(3_600);

pub trait JournalStore: Send + Sync {
    fn create(&self, id: &str, header: &str) -> Result<Arc<dyn HeldJournal>>;
    /// Each journal's id and header.
    fn headers(&self) -> Result<Vec<(String, String)>>;
    /// It is empty for a journal that is gone.
    fn written(&self, id: &str) -> Result<HashSet<String>>;
    /// Locks a journal whose statement has ended. With `due_only`, it passes over one that was put off.
    fn claim(&self, id: &str, due_only: bool) -> Result<Option<Arc<dyn HeldJournal>>>;
}

/// A journal, for as long as this process has its lock.
pub trait HeldJournal: Send + Sync {
    fn add(&self, file: &str) -> Result<()>;
    fn require_held(&self) -> Result<()>;
    fn put_off(&self) -> Result<()>;
    fn remove(&self) -> Result<()>;
}

pub fn journals_of(home: &Home) -> Arc<dyn JournalStore> {
    match &home.database {
        Some(database) => Arc::new(InDatabase(database.clone())),
        None => Arc::new(InFolder(home.own.join("creating"))),
    }
}

/// Each file has the header on its first line, and a name on each of the others.
struct InFolder(PathBuf);

struct LockedFile(File, PathBuf);

fn failed(error: std::io::Error) -> Error {
    io_error("The home", error)
}

impl JournalStore for InFolder {
    fn create(&self, id: &str, header: &str) -> Result<Arc<dyn HeldJournal>> {
        let create = || {
            std::fs::create_dir_all(&self.0)?;
            // It gets its name only once it is locked.
            let mut draft = tempfile::Builder::new().prefix(".").append(true).tempfile_in(&self.0)?;
            draft.as_file().lock()?;
            draft.write_all(format!("{header}\n").as_bytes())?;
            std::io::Result::Ok(draft.persist(self.0.join(id))?)
        };
        Ok(Arc::new(LockedFile(create().map_err(failed)?, self.0.join(id))))
    }

    fn headers(&self) -> Result<Vec<(String, String)>> {
        let described = |entry: std::fs::DirEntry| {
            let id = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
            Some((id, BufReader::new(File::open(entry.path()).ok()?).lines().next()?.ok()?))
        };
        Ok(self.0.read_dir().into_iter().flatten().flatten().filter_map(described).collect())
    }

    fn written(&self, id: &str) -> Result<HashSet<String>> {
        match std::fs::read_to_string(self.0.join(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(HashSet::new()),
            text => Ok(text.map_err(failed)?.lines().skip(1).map(str::to_owned).collect()),
        }
    }

    fn claim(&self, id: &str, due_only: bool) -> Result<Option<Arc<dyn HeldJournal>>> {
        let path = self.0.join(id);
        let is_put_off = |file: &File| {
            file.metadata().and_then(|file| file.modified()).is_ok_and(|time| time > SystemTime::now() + RETRY_AFTER)
        };
        let file = File::options().read(true).write(true).open(&path).ok();
        let file = file.filter(|file| file.try_lock().is_ok() && !(due_only && is_put_off(file)));
        Ok(file.map(|file| Arc::new(LockedFile(file, path)) as _))
    }
}

impl HeldJournal for LockedFile {
    fn add(&self, file: &str) -> Result<()> {
        (&self.0).write_all(format!("{file}\n").as_bytes()).map_err(failed)
    }

    fn require_held(&self) -> Result<()> {
        Ok(())
    }

    /// Its time then lies so far ahead that no journal which was merely written can be taken for it.
    fn put_off(&self) -> Result<()> {
        self.0.set_modified(SystemTime::now() + 2 * RETRY_AFTER).map_err(failed)
    }

    fn remove(&self) -> Result<()> {
        std::fs::remove_file(&self.1).map_err(failed)
    }
}

struct InDatabase(Database);

struct LockedNotes {
    database: Database,
    id: String,
    lock: Lock,
}

impl InDatabase {
    fn lock(&self, id: &str) -> Result<Option<Arc<dyn HeldJournal>>> {
        let lock = self.0.try_lock(&format!("journal {id}"), Sharing::Exclusive)?;
        Ok(lock.map(|lock| Arc::new(LockedNotes { database: self.0.clone(), id: id.to_owned(), lock }) as _))
    }
}

impl JournalStore for InDatabase {
    fn create(&self, id: &str, header: &str) -> Result<Arc<dyn HeldJournal>> {
        let held = self.lock(id)?.ok_or_else(|| io_error("The database", "a new journal is locked already."))?;
        self.0.notes().put(&format!("journal/{id}"), header, None).map(|()| held)
    }

    fn headers(&self) -> Result<Vec<(String, String)>> {
        self.0.notes().list("journal/")
    }

    fn written(&self, id: &str) -> Result<HashSet<String>> {
        Ok(self.0.notes().list(&format!("journal-file/{id}/"))?.into_iter().map(|(_, file)| file).collect())
    }

    fn claim(&self, id: &str, due_only: bool) -> Result<Option<Arc<dyn HeldJournal>>> {
        if due_only && self.0.notes().get(&format!("journal-put-off/{id}"))?.is_some() {
            Ok(None)
        } else {
            self.lock(id)
        }
    }
}

impl HeldJournal for LockedNotes {
    fn add(&self, file: &str) -> Result<()> {
        self.database.notes().put(&format!("journal-file/{}/{}", self.id, uuid::Uuid::new_v4()), file, None)?;
        // Otherwise another process may have cleared the journal away, and nothing would keep this file closed.
        self.require_held()
    }

    fn require_held(&self) -> Result<()> {
        self.lock.require_held()
    }

    fn put_off(&self) -> Result<()> {
        self.database.notes().put(&format!("journal-put-off/{}", self.id), "", Some(RETRY_AFTER))
    }

    fn remove(&self) -> Result<()> {
        self.database.notes().remove(&format!("journal/{}", self.id))?;
        self.database.notes().remove(&format!("journal-file/{}/", self.id))
    }
}
