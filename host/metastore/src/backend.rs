//! What a database must do to hold a metastore.

use std::collections::BTreeSet;
use std::path::Path;

use lakewarden_policies::{Error, ErrorClass, Result};

use crate::lookup::Lookup;
use crate::record::{Change, Key, Record};

/// A larger change is left out of the log, since following it would cost as much as loading anew.
const MAX_LOGGED_KEYS: usize = 100_000;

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

    /// No id that this version holds is higher.
    fn last_id(&self) -> Result<i64>;

    /// Makes an empty metastore count on from another one's version and last id.
    fn continue_from(&mut self, version: i64, last_id: i64) -> Result<()>;

    fn apply(&mut self, change: &Change) -> Result<()>;

    /// About how much room the applied changes take, even after later ones have replaced them.
    fn history_bytes(&self) -> usize;

    /// Keeps what was applied, as the next version.
    fn commit(self: Box<Self>) -> Result<()>;

    /// Writes this version into a new SQLite file, for a backup.
    fn copy_to(&self, file: &Path) -> Result<()>;
}

pub(crate) fn bad_record(error: serde_json::Error) -> Error {
    ErrorClass::MetastoreError
        .error(format_args!("The metastore holds a record that cannot be read ({error})."))
        .caused_by(error)
}

/// One version's entry in the change log. It is `None` until the first change.
#[derive(Default)]
pub(crate) struct ChangeLog(Option<BTreeSet<Key>>);

impl ChangeLog {
    pub(crate) fn note(&mut self, key: Key) {
        let keys = self.0.get_or_insert_default();
        if keys.len() <= MAX_LOGGED_KEYS && crate::index::holds(&key) {
            keys.insert(key);
        }
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.0.is_some()
    }

    /// Its JSON, unless the change is too large.
    pub(crate) fn entry(&self) -> Result<Option<String>> {
        let keys = self.0.as_ref().filter(|keys| keys.len() <= MAX_LOGGED_KEYS);
        keys.map(serde_json::to_string).transpose().map_err(bad_record)
    }

    /// The keys in these entries, if there is one for each of the versions.
    pub(crate) fn read(entries: &[String], versions: i64) -> Result<Option<Vec<Key>>> {
        if entries.len() as i64 != versions {
            return Ok(None);
        }
        let keys = entries.iter().map(|keys| serde_json::from_str::<Vec<Key>>(keys)).collect::<Result<Vec<_>, _>>();
        Ok(Some(keys.map_err(bad_record)?.concat()))
    }
}
