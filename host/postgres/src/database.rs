//! One database, its pools, and the formats of what it holds.

use std::sync::Arc;

use lakewarden_policies::{Result, bail};

use crate::address::Address;
use crate::connection::{Connection, cell};
use crate::locks::{Lock, Locks, Sharing};
use crate::notes::Notes;
use crate::pool::Pool;
use crate::{locked, unusable, values};

/// No statement keeps one of them while it runs, so a few serve any number of clients.
const CONNECTIONS: usize = 8;
const MIGRATIONS: &[&str] = &[include_str!("../migrations/1.sql")];

/// `CREATE SCHEMA` needs a privilege on the database even if the schema is there.
const PREPARE: &str = "
    SELECT pg_advisory_xact_lock(hashtextextended('lakewarden migration', 0));
    DO $$ BEGIN IF to_regnamespace('lakewarden') IS NULL THEN CREATE SCHEMA lakewarden; END IF; END $$;
    CREATE TABLE IF NOT EXISTS formats (part text PRIMARY KEY, format bigint NOT NULL)";

/// It connects at its first use, and again whenever it must. Clones share their connections.
#[derive(Clone)]
pub struct Database {
    pool: Arc<Pool>,
    for_writer: Arc<Pool>,
    locks: Arc<Locks>,
}

impl Database {
    /// Takes a `postgres://` URL. Beyond this machine it demands verified TLS, unless the URL has `sslmode=disable`.
    pub fn at(url: &str) -> Result<Self> {
        let (address, busy) = (Arc::new(Address::parse(url)?), || unusable("all connections to it are busy"));
        Ok(Self {
            pool: Pool::new(address.clone(), CONNECTIONS, busy),
            for_writer: Pool::new(address.clone(), 1, locked),
            locks: Arc::new(Locks::new(Pool::new(address, CONNECTIONS, busy))),
        })
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::take(&self.pool)
    }

    /// The one connection for the metastore's write lock. Those who wait for it keep no connection from its holder.
    pub fn connect_as_writer(&self) -> Result<Connection> {
        Connection::take(&self.for_writer)
    }

    /// Gives `None` if someone's hold on that name is in the way, in this process or another.
    pub fn try_lock(&self, name: &str, sharing: Sharing) -> Result<Option<Lock>> {
        self.locks.try_lock(name, sharing)
    }

    /// [`Database::prepare`] creates their table.
    pub fn notes(&self) -> Notes<'_> {
        Notes(self)
    }

    /// Whether any process has prepared it.
    pub fn is_prepared(&self) -> Result<bool> {
        Ok(format_of(&mut self.connect()?, "notes")? > 0)
    }

    /// Creates or upgrades the tables of this crate.
    pub fn prepare(&self) -> Result<()> {
        self.migrate("notes", MIGRATIONS)
    }

    /// Runs the migrations of one part that have not run yet. Each raises that part's format by one.
    pub fn migrate(&self, part: &str, migrations: &[&str]) -> Result<()> {
        let mut connection = self.connect()?;
        let missing = |connection: &mut Connection| {
            let (found, known) = (format_of(connection, part)?, migrations.len());
            match migrations.get(found..) {
                Some(missing) => Ok::<_, lakewarden_policies::Error>(missing),
                None => bail!(
                    MetastoreError,
                    "The database's {part} has format {found}, and this build reads up to {known}. Upgrade Lakewarden."
                ),
            }
        };
        if missing(&mut connection)?.is_empty() {
            return Ok(());
        }
        connection.begin("BEGIN")?;
        connection.script(PREPARE)?;
        missing(&mut connection)?.iter().try_for_each(|migration| connection.script(migration))?;
        let sql = "INSERT INTO formats VALUES ($1, $2) ON CONFLICT (part) DO UPDATE SET format = $2";
        connection.queue(sql, values![part.to_owned(), migrations.len() as i64])?;
        connection.commit()
    }
}

fn format_of(connection: &mut Connection, part: &str) -> Result<usize> {
    // `to_regclass` would take a schema that this user may not use for a missing one.
    let exists = "SELECT FROM pg_tables WHERE schemaname = 'lakewarden' AND tablename = 'formats'";
    if connection.rows(exists, values![])?.is_empty() {
        return Ok(0);
    }
    let found = connection.rows("SELECT format FROM lakewarden.formats WHERE part = $1", values![part.to_owned()])?;
    found.first().map_or(Ok(0), |row| Ok(cell::<i64>(row, 0)? as usize))
}
