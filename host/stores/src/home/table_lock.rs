//! Keeps other processes from committing to a table while a transaction lands in it.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use lakewarden_policies::{ObjectId, Result};
use lakewarden_postgres::{Database, Lock, Sharing, is_landing};

use super::place::Home;
use crate::stores::failures::conflict;
use crate::stores::failures::io_error;

const FOLDER: &str = "locks";
/// Tables share the files, so that the folder does not grow.
const FILES: i64 = 256;
const PATIENCE: Duration = Duration::from_secs(30);

/// Locks are taken in the order of their numbers, and before the metastore's.
#[derive(Clone)]
pub struct TableLock {
    number: i64,
    folder: PathBuf,
    database: Option<Database>,
}

/// It lasts until it is dropped, or the process ends.
pub enum HeldLock {
    File(File),
    Database(Lock),
}

impl HeldLock {
    /// Fails if it was lost with a connection to the database.
    pub fn require_held(&self) -> Result<()> {
        if let Self::Database(lock) = self { lock.require_held() } else { Ok(()) }
    }
}

impl TableLock {
    pub fn of(home: &Home, table: ObjectId) -> Self {
        let number = if home.database.is_some() { table.0 } else { table.0.rem_euclid(FILES) };
        Self { number, folder: home.own.join(FOLDER), database: home.database.clone() }
    }

    pub async fn hold_all(home: &Home, tables: Vec<ObjectId>) -> Result<Vec<HeldLock>> {
        let (mut locks, mut held) = (Vec::from_iter(tables.into_iter().map(|table| Self::of(home, table))), Vec::new());
        locks.sort_by_key(|lock| lock.number);
        locks.dedup_by_key(|lock| lock.number);
        for lock in locks {
            held.push(lock.hold().await?);
        }
        Ok(held)
    }

    pub async fn hold(&self) -> Result<HeldLock> {
        self.wait_for(Sharing::Exclusive).await
    }

    /// For a single statement's commit. Those settle their order in the log, so a stalled one keeps no other waiting.
    pub(crate) async fn share(&self) -> Result<HeldLock> {
        self.wait_for(Sharing::Shared).await
    }

    async fn wait_for(&self, sharing: Sharing) -> Result<HeldLock> {
        let started = Instant::now();
        loop {
            match self.try_lock(sharing)? {
                Some(held) => return Ok(held),
                None if started.elapsed() > PATIENCE => return Err(conflict()),
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    }

    fn try_lock(&self, sharing: Sharing) -> Result<Option<HeldLock>> {
        if let Some(database) = &self.database {
            let lock = database.try_lock(&format!("table {}", self.number), sharing)?;
            // The last holder may have been killed while the database was still committing its transaction.
            let is_free = lock.is_some() && !is_landing(&mut database.connect()?, ObjectId(self.number))?;
            return Ok(lock.filter(|_| is_free).map(HeldLock::Database));
        }
        let (path, failed) = (self.folder.join(self.number.to_string()), |error| io_error("The home", error));
        std::fs::create_dir_all(&self.folder).map_err(failed)?;
        let file = File::options().create(true).read(true).append(true).open(path).map_err(failed)?;
        match if sharing == Sharing::Shared { file.try_lock_shared() } else { file.try_lock() } {
            Ok(()) => Ok(Some(HeldLock::File(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }
}
