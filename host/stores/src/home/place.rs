//! Where a process keeps its own files, and where it meets the others that have the same metastore.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lakewarden_policies::{Result, bail};
use lakewarden_postgres::Database;

/// The note that a server leaves while it does not see the shared home.
const UNSEEN: &str = "shared-home-unseen";
/// Long enough for that server to restart.
const UNSEEN_FOR: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Home {
    /// For what no other process needs: spilled rows and compiled functions.
    pub own: PathBuf,
    /// For the key, the managed tables without a location, and the rows of filtered shares. Without a database it is `own`.
    pub shared: PathBuf,
    /// Whether `shared` is really there. On another machine, that path can lead to nothing or to something else.
    pub sees_shared: bool,
    /// It holds the metastore, the audit, the locks and the journals.
    pub database: Option<Database>,
}

impl Home {
    /// One that holds everything itself.
    pub fn at(folder: PathBuf) -> Self {
        Self { own: folder.clone(), shared: folder, sees_shared: true, database: None }
    }

    /// The shared home, to read or change what is there.
    pub fn seen_shared(&self) -> Result<&Path> {
        if !self.sees_shared {
            bail!(
                IoError,
                "This needs the shared home, and this machine does not have it at {}.",
                self.shared.display()
            );
        }
        Ok(&self.shared)
    }

    /// Fails if something new in the shared home would be out of some server's reach. `advice` says what else to do.
    pub fn require_shared_by_all(&self, advice: &str) -> Result<()> {
        let Some(database) = &self.database else { return Ok(()) };
        if !self.sees_shared || database.notes().get(UNSEEN)?.is_some() {
            bail!(
                InvalidArgument,
                "This would be stored in the shared home, and not every server has that at {}. {advice}",
                self.shared.display()
            );
        }
        Ok(())
    }

    /// A server calls it from time to time, so that others learn whether it sees the shared home.
    pub fn report_reach(&self) -> Result<()> {
        let database = self.database.as_ref().filter(|_| !self.sees_shared);
        database.map_or(Ok(()), |database| database.notes().put(UNSEEN, "", Some(UNSEEN_FOR)))
    }
}
