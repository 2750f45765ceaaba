//! Keeps the home's other processes from committing to a table while a transaction lands in it.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lakewarden_policies::{ObjectId, Result};

use crate::delta::commit::conflict;
use crate::stores::failures::io_error;

const FOLDER: &str = "locks";
/// Tables share the files, so that the folder does not grow.
const FILES: i64 = 256;
const PATIENCE: Duration = Duration::from_secs(30);

/// Locks are taken in their order, and before the metastore's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableLock(PathBuf);

impl TableLock {
    pub fn of(home: &Path, table: ObjectId) -> Self {
        Self(home.join(FOLDER).join(table.0.rem_euclid(FILES).to_string()))
    }

    /// It lasts until the file is dropped, or the process ends.
    pub async fn hold(&self) -> Result<File> {
        self.wait_for(File::try_lock).await
    }

    /// For a single statement's commit. Those settle their order in the log, so a stalled one keeps no other waiting.
    pub(crate) async fn share(&self) -> Result<File> {
        self.wait_for(File::try_lock_shared).await
    }

    async fn wait_for(&self, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<File> {
        let (started, failed) = (Instant::now(), |error| io_error("The home", error));
        self.0.parent().into_iter().try_for_each(std::fs::create_dir_all).map_err(failed)?;
        let file = File::options().create(true).read(true).append(true).open(&self.0).map_err(failed)?;
        loop {
            match try_lock(&file) {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                Err(TryLockError::WouldBlock) if started.elapsed() > PATIENCE => return Err(conflict()),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    }
}
