//! The backend for replicas. Each record says which versions see it, so a reader holds no connection between lookups.

mod find;
mod terms;
#[cfg(test)]
mod tests;
mod view;

use std::sync::{Mutex, MutexGuard, PoisonError};

use lakewarden_policies::{Result, bail};
use lakewarden_postgres::{Connection, Database, cell, values};
use view::{Pinned, Version};

use crate::backend::{Access, Backend, View};

/// Each entry raises the format of the database's metastore by one. Released entries never change.
const MIGRATIONS: &[&str] = &[include_str!("../../migrations/postgres/1.sql")];
/// More ids than a database can have lost.
const ID_LEAP: i64 = 1 << 24;

pub(crate) struct Postgres {
    database: Database,
    /// The newest version that this process has seen.
    seen: Mutex<Option<Version>>,
}

impl Postgres {
    pub(crate) fn open(database: &Database) -> Result<Self> {
        database.migrate("metastore", MIGRATIONS)?;
        Ok(Self { database: database.clone(), seen: Mutex::default() })
    }

    /// A locked view of an empty metastore. Its commit replaces all that the database held.
    pub(crate) fn emptied(&self) -> Result<Box<dyn View>> {
        let (mut connection, last_id) = self.lock()?;
        connection.queue("TRUNCATE metastore_records, metastore_terms", values![])?;
        let (version, _) = self.newest(&mut connection)?;
        Ok(Box::new(Pinned::locked(connection, version, last_id)))
    }

    fn seen(&self) -> MutexGuard<'_, Option<Version>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> Result<(Connection, i64)> {
        let mut connection = self.database.connect_as_writer()?;
        connection.begin("BEGIN")?;
        let last_id = cell(&connection.row("SELECT last_id FROM metastore_counters FOR UPDATE", values![])?, 0)?;
        Ok((connection, last_id))
    }

    /// It also gives the number of a version that this process has seen and the database has lost, if there is one.
    fn newest(&self, connection: &mut Connection) -> Result<(Version, Option<i64>)> {
        let sql = "SELECT version, stamp::text, (SELECT format FROM formats WHERE part = 'metastore'),
                $1 >= (SELECT min(version) FROM metastore_versions)
                AND NOT EXISTS (SELECT FROM metastore_versions WHERE version = $1 AND stamp::text = $2)
            FROM metastore_versions ORDER BY version DESC LIMIT 1";
        let (number, stamp) = self.seen().clone().map(|seen| (seen.number, seen.stamp)).unzip();
        let row = connection.row(sql, values![number, stamp])?;
        if cell::<i64>(&row, 2)? != MIGRATIONS.len() as i64 {
            bail!(MetastoreError, "A newer build has upgraded the metastore. Upgrade this process too.");
        }
        let newest = Version { number: cell(&row, 0)?, stamp: cell(&row, 1)? };
        let lost = number.filter(|_| cell(&row, 3).ok().flatten() == Some(true));
        let mut seen = self.seen();
        if lost.is_none() && seen.as_ref().is_none_or(|seen| seen.number < newest.number) {
            *seen = Some(newest.clone());
        }
        Ok((newest, lost))
    }

    /// The database was restored, or a standby that lagged took over. Caches are keyed by versions and ids, so the
    /// numbers that were lost must not come again. The gap in the change log makes every process load anew.
    fn leap_over_lost_versions(&self) -> Result<()> {
        let (mut connection, _) = self.lock()?;
        let (newest, Some(lost)) = self.newest(&mut connection)? else { return Ok(()) };
        let number = newest.number.max(lost) + 2;
        connection.queue("UPDATE metastore_counters SET last_id = last_id + $1", values![ID_LEAP])?;
        let row =
            connection.row("INSERT INTO metastore_versions VALUES ($1) RETURNING stamp::text", values![number])?;
        let stamp = cell(&row, 0)?;
        connection.commit()?;
        *self.seen() = Some(Version { number, stamp });
        tracing::error!(target: "lakewarden_server", lost, "the database has lost changes to the metastore");
        Ok(())
    }
}

impl Backend for Postgres {
    fn begin(&self, access: Access) -> Result<Box<dyn View>> {
        let pin = || match access {
            Access::Read => {
                let (version, lost) = self.newest(&mut self.database.connect()?)?;
                Ok(lost.is_none().then(|| Pinned::reading(self.database.clone(), version)))
            }
            Access::Write => {
                let (mut connection, last_id) = self.lock()?;
                let (version, lost) = self.newest(&mut connection)?;
                Ok::<_, lakewarden_policies::Error>(
                    lost.is_none().then(|| Pinned::locked(connection, version, last_id)),
                )
            }
        };
        loop {
            match pin()? {
                Some(view) => return Ok(Box::new(view)),
                None => self.leap_over_lost_versions()?,
            }
        }
    }
}
