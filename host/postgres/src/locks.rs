//! Named locks that every process sees. They are PostgreSQL's advisory locks, which end with their connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lakewarden_policies::{ObjectId, Result};
use sha2::{Digest, Sha256};

use crate::connection::{Connection, cell};
use crate::pool::Pool;
use crate::values;

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Shared,
    Exclusive,
}

/// One connection holds all locks of a process. PostgreSQL lets it take each again, so it also counts the holders.
struct Holder {
    connection: Connection,
    held: HashMap<i64, (Sharing, usize)>,
}

pub(crate) struct Locks {
    pool: Arc<Pool>,
    holder: Mutex<Option<Arc<Mutex<Holder>>>>,
}

/// It lasts until it is dropped, or its connection is lost.
pub struct Lock {
    holder: Arc<Mutex<Holder>>,
    key: i64,
}

fn key_of(name: &str) -> i64 {
    Sha256::digest(name).first_chunk().copied().map_or(0, i64::from_be_bytes)
}

fn landing_key(table: ObjectId) -> i64 {
    key_of(&format!("landing {}", table.0))
}

/// Says that this transaction decides a commit to the table. That stands until PostgreSQL has ended the transaction,
/// which can be after its process has died and lost its other locks.
pub fn begin_landing(transaction: &mut Connection, table: ObjectId) -> Result<()> {
    transaction.rows("SELECT pg_advisory_xact_lock($1)", values![landing_key(table)]).map(drop)
}

/// Whether a transaction that has called [`begin_landing`] has yet to end.
pub fn is_landing(connection: &mut Connection, table: ObjectId) -> Result<bool> {
    cell(&connection.row("SELECT NOT pg_try_advisory_xact_lock_shared($1)", values![landing_key(table)])?, 0)
}

fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Holder {
    fn call(&mut self, function: &str, sharing: Sharing, key: i64) -> Result<bool> {
        let ending = if sharing == Sharing::Shared { "_shared" } else { "" };
        cell(&self.connection.row(&format!("SELECT {function}{ending}($1)"), values![key])?, 0)
    }
}

impl Locks {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        Self { pool, holder: Mutex::default() }
    }

    fn holder(&self) -> Result<Arc<Mutex<Holder>>> {
        let mut current = guard(&self.holder);
        if let Some(open) = current.as_ref().filter(|holder| guard(holder).connection.is_open()) {
            return Ok(open.clone());
        }
        let connection = Connection::take(&self.pool)?;
        Ok(current.insert(Arc::new(Mutex::new(Holder { connection, held: HashMap::new() }))).clone())
    }

    pub(crate) fn try_lock(&self, name: &str, sharing: Sharing) -> Result<Option<Lock>> {
        let (key, shared) = (key_of(name), self.holder()?);
        let mut holder = guard(&shared);
        let is_free = match holder.held.get(&key) {
            Some((held, _)) => [*held, sharing] == [Sharing::Shared; 2],
            None => holder.call("pg_try_advisory_lock", sharing, key)?,
        };
        Ok(is_free.then(|| {
            holder.held.entry(key).or_insert((sharing, 0)).1 += 1;
            Lock { holder: shared.clone(), key }
        }))
    }
}

impl Lock {
    /// Fails if the lock was lost with its connection, so that another process may have taken it.
    pub fn require_held(&self) -> Result<()> {
        guard(&self.holder).connection.rows("SELECT", values![]).map(drop)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut holder = guard(&self.holder);
        match holder.held.remove(&self.key) {
            // A failure closes the connection, which frees the lock too.
            Some((sharing, 1)) => drop(holder.call("pg_advisory_unlock", sharing, self.key)),
            Some((sharing, count)) => drop(holder.held.insert(self.key, (sharing, count - 1))),
            None => {}
        }
    }
}
