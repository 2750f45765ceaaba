//! What a database must do to hold a metastore.

use std::path::Path;

use lakewarden_policies::Result;

use crate::lookup::Lookup;
use crate::record::{Change, Key, Record};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// It blocks nobody.
    Read,
    /// It waits for the one write lock, and holds that until it ends.
    Write,
}

pub(crate) trait Backend: Send + Sync {
    /// Pins the newest version.
    fn begin(&self, access: Access) -> Result<Box<dyn View>>;
}

/// One version, with the changes that were applied to it. Dropping it undoes those.
pub(crate) trait View: Send {
    fn version(&self) -> i64;

    fn find(&self, lookup: &Lookup) -> Result<Vec<Record>>;

    /// The change log: the keys of the records that decisions read, and that have changed since an earlier version.
    ///
    /// It gives `None` if the log does not reach back that far.
    fn changed_since(&self, version: i64) -> Result<Option<Vec<Key>>>;

    /// An id that no object, principal or token has had.
    fn new_id(&mut self) -> Result<i64>;

    fn apply(&mut self, change: &Change) -> Result<()>;

    /// Keeps what was applied, as the next version.
    fn commit(self: Box<Self>) -> Result<()>;

    /// Writes this version into a new SQLite file, for a backup.
    fn copy_to(&self, file: &Path) -> Result<()>;
}
