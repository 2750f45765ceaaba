//! Small texts under keys, which every process sees. The database's clock decides when one has ended.

use std::time::Duration;

use lakewarden_policies::Result;
use tokio_postgres::Row;

use crate::connection::{Value, cell};
use crate::database::Database;
use crate::{end_of_prefix, values};

const PUT: &str = "INSERT INTO notes VALUES ($1, $2, now() + make_interval(secs => $3))
    ON CONFLICT (key) DO UPDATE SET value = $2, ends_at = excluded.ends_at";

/// A key may have up to 2,000 bytes.
pub struct Notes<'a>(pub(crate) &'a Database);

fn note(key: &str, value: &str, lifetime: Option<Duration>) -> Vec<Value> {
    values![key.as_bytes().to_vec(), value.to_owned(), lifetime.map(|time| time.as_secs_f64())]
}

fn range(prefix: &str) -> Vec<Value> {
    values![prefix.as_bytes().to_vec(), end_of_prefix(prefix.as_bytes())]
}

impl Notes<'_> {
    fn run(&self, sql: &str, values: Vec<Value>) -> Result<Vec<Row>> {
        self.0.connect()?.rows(sql, values)
    }

    pub fn put(&self, key: &str, value: &str, lifetime: Option<Duration>) -> Result<()> {
        self.run(PUT, note(key, value, lifetime)).map(drop)
    }

    /// Says whether the key was free. Of several processes that try at once, it is free for one.
    pub fn put_if_new(&self, key: &str, value: &str, lifetime: Duration) -> Result<bool> {
        let sql = format!("{PUT} WHERE notes.ends_at <= now() RETURNING true");
        Ok(!self.run(&sql, note(key, value, Some(lifetime)))?.is_empty())
    }

    pub fn prolong(&self, key: &str, lifetime: Duration) -> Result<()> {
        let sql = "UPDATE notes SET ends_at = now() + make_interval(secs => $2) WHERE key = $1";
        self.run(sql, values![key.as_bytes().to_vec(), lifetime.as_secs_f64()]).map(drop)
    }

    pub fn get(&self, key: &str) -> Result<Option<String>> {
        let sql = "SELECT value FROM notes WHERE key = $1 AND (ends_at <= now()) IS NOT TRUE";
        self.run(sql, values![key.as_bytes().to_vec()])?.first().map(|row| cell(row, 0)).transpose()
    }

    /// The notes whose keys start with `prefix`, each with the rest of its key.
    pub fn list(&self, prefix: &str) -> Result<Vec<(String, String)>> {
        let sql = "SELECT convert_from(substr(key, length($1::bytea) + 1), 'UTF8'), value FROM notes
            WHERE key >= $1 AND key < $2 AND (ends_at <= now()) IS NOT TRUE";
        self.run(sql, range(prefix))?.iter().map(|row| Ok((cell(row, 0)?, cell(row, 1)?))).collect()
    }

    /// Removes the notes whose keys start with `prefix`.
    pub fn remove(&self, prefix: &str) -> Result<()> {
        self.run("DELETE FROM notes WHERE key >= $1 AND key < $2", range(prefix)).map(drop)
    }

    /// Frees the room of some notes that have ended.
    pub fn sweep(&self) -> Result<()> {
        let sql = "DELETE FROM notes WHERE key = ANY (ARRAY (
            SELECT key FROM notes WHERE ends_at <= now() LIMIT 10000 FOR UPDATE SKIP LOCKED))";
        self.run(sql, values![]).map(drop)
    }
}
