//! A metastore that was restored from a backup, while the one that was copied may still be in use.

use std::path::Path;

use lakewarden_policies::Result;

use crate::{Metastore, Transaction, failure};

impl Metastore {
    /// Migrates a backup's copy and marks it as restored. Afterwards the one file holds all of it, and can be renamed.
    pub fn mark_restored(path: &Path) -> Result<()> {
        let store = Self::open(path)?;
        let transaction = store.write()?;
        transaction.execute("DELETE FROM restored", [])?;
        transaction.execute("INSERT INTO restored SELECT last_id FROM counters", [])?;
        transaction.commit()?;
        let connection = store.connect().map_err(failure)?;
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())).map_err(failure)
    }
}

impl Transaction {
    /// Whether the home was restored, and has not taken over.
    pub fn is_restored(&self) -> Result<bool> {
        Ok(self.last_restored_id()?.is_some())
    }

    /// Whether the token or object with this id came from the backup, in a home that has not taken over.
    pub fn awaits_take_over(&self, id: i64) -> Result<bool> {
        Ok(self.last_restored_id()?.is_some_and(|last| id <= last))
    }

    fn last_restored_id(&self) -> Result<Option<i64>> {
        Ok(self.rows("SELECT last_id FROM restored", [], |row| row.get(0))?.pop())
    }

    /// Makes a restored home an ordinary one. Tokens that were made after the restore stay in any case.
    pub fn take_over(&self, with_tokens: bool) -> Result<()> {
        if !with_tokens {
            self.execute("DELETE FROM tokens WHERE id <= (SELECT last_id FROM restored)", [])?;
            self.execute("DELETE FROM recipient_tokens WHERE id <= (SELECT last_id FROM restored)", [])?;
        }
        self.execute("DELETE FROM restored", []).map(drop)
    }
}
