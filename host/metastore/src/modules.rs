//! The modules of Wasm functions, each stored once.

use lakewarden_policies::{ErrorClass, Result};
use rusqlite::params;
use sha2::{Digest, Sha256};

use crate::Transaction;

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Transaction {
    /// Gives its hash. It is kept for as long as a function uses it.
    pub fn put_module(&self, bytes: &[u8]) -> Result<String> {
        let hash = digest(bytes);
        self.execute("INSERT OR IGNORE INTO modules VALUES (?, ?)", params![hash, bytes]).map(|_| hash)
    }

    pub fn module(&self, hash: &str) -> Result<Vec<u8>> {
        let found = self.rows("SELECT bytes FROM modules WHERE hash = ?", [hash], |row| row.get(0))?.pop();
        found.ok_or_else(|| ErrorClass::MetastoreError.error(format_args!("The metastore lacks the module {hash}.")))
    }

    pub(crate) fn forget_unused_modules(&self) -> Result<()> {
        self.execute("DELETE FROM modules WHERE NOT EXISTS (SELECT 1 FROM uses WHERE target = 'module ' || hash)", [])
            .map(drop)
    }
}
