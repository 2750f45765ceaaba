//! Reads one version, and writes the next.

use std::cell::RefCell;
use std::path::Path;

use lakewarden_policies::{Result, bail};
use lakewarden_postgres::{Connection, Database, Row, Value, begin_landing, cell, values};

use super::find::{Query, query_for, tokens_made_with};
use super::terms::{key_text, needs_of, terms_of, whole};
use crate::backend::{ChangeLog, View, bad_record};
use crate::copy::copy;
use crate::lookup::Lookup;
use crate::record::{Change, Key, Record, TableCommit};
use crate::sqlite::Sqlite;

/// A new term takes some 250 bytes with its indexes, but most are there already.
const TERM_BYTES: usize = 32;

#[derive(Clone)]
pub(super) struct Version {
    pub(super) number: i64,
    /// Random, so that it differs for a version that got the number of a lost one.
    pub(super) stamp: String,
}

enum Source {
    Pool(Database),
    /// The transaction that holds the write lock.
    Locked {
        connection: Box<RefCell<Connection>>,
        last_id: i64,
    },
}

pub(super) struct Pinned {
    source: Source,
    version: Version,
    log: ChangeLog,
    written_bytes: usize,
}

impl Pinned {
    pub(super) fn reading(database: Database, version: Version) -> Self {
        Self { source: Source::Pool(database), version, log: ChangeLog::default(), written_bytes: 0 }
    }

    pub(super) fn locked(connection: Connection, version: Version, last_id: i64) -> Self {
        Self {
            source: Source::Locked { connection: Box::new(connection.into()), last_id },
            version,
            log: ChangeLog::default(),
            written_bytes: 0,
        }
    }

    fn rows(&self, sql: &str, values: Vec<Value>) -> Result<Vec<Row>> {
        match &self.source {
            Source::Pool(database) => database.connect()?.rows(sql, values),
            Source::Locked { connection, .. } => connection.borrow_mut().rows(sql, values),
        }
    }

    fn writing(&mut self) -> Result<(&mut Connection, &mut i64)> {
        match &mut self.source {
            Source::Pool(_) => bail!(InternalError, "A view without the write lock was asked to write."),
            Source::Locked { connection, last_id } => Ok((connection.get_mut(), last_id)),
        }
    }

    fn run(&self, Query { sql, values, read }: Query) -> Result<Vec<Record>> {
        let Version { number, stamp } = self.version.clone();
        let mut all = values![number, stamp, number + i64::from(matches!(self.source, Source::Locked { .. }))];
        all.extend(values);
        self.rows(&sql, all)?.iter().map(read).collect()
    }

    fn put(&mut self, record: &Record) -> Result<()> {
        let (id, parent) = match record {
            Record::Object(object) => (Some(object.id.0), object.parent.map(|parent| parent.0)),
            Record::Link(_) => bail!(InternalError, "A link is not stored by itself."),
            _ => (None, None),
        };
        if let Record::TableCommit(TableCommit { table, pending: Some(_), .. }) = record {
            begin_landing(self.writing()?.0, *table)?;
        }
        let (key, json) = (whole(&key_text(&record.key())), serde_json::to_string(record).map_err(bad_record)?);
        let needs: Vec<_> = needs_of(record).iter().map(|key| whole(&key_text(key))).collect();
        let terms = Vec::from_iter(terms_of(record));
        self.written_bytes += json.len() + terms.len() * TERM_BYTES;
        let values = values![key, self.version.number + 1, id, parent, json, terms, needs];
        self.writing()?.0.queue("SELECT metastore_put($1, $2, $3, $4, $5, $6, $7)", values)
    }

    /// What goes with a record, as it does by SQLite's foreign keys.
    fn belonging_to(&self, key: &Key) -> Result<Vec<Record>> {
        let (in_the_way, own) = match *key {
            Key::Principal(id) => (
                Lookup::OwnedBy(id),
                vec![
                    Lookup::Profile(id),
                    Lookup::GroupsOf(id),
                    Lookup::MembersOf(id),
                    Lookup::GrantsTo(id),
                    Lookup::Tokens(Some(id)),
                ],
            ),
            Key::Object(id) => (
                Lookup::Children(id),
                vec![Lookup::GrantsOn(id), Lookup::Secret(id), Lookup::RecipientTokens(Some(id))],
            ),
            Key::Token(id) => return self.run(tokens_made_with(id)),
            _ => return Ok(Vec::new()),
        };
        if !self.find(&in_the_way)?.is_empty() {
            bail!(MetastoreError, "The metastore cannot remove a record that objects still refer to.");
        }
        Ok(own.iter().map(|lookup| self.find(lookup)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn delete(&mut self, key: &Key) -> Result<()> {
        let mut gone = vec![key.clone()];
        while let Some(key) = gone.pop() {
            gone.extend(self.belonging_to(&key)?.iter().map(Record::key));
            let values = values![whole(&key_text(&key)), self.version.number + 1];
            self.writing()?.0.queue("SELECT metastore_end($1, $2)", values)?;
        }
        Ok(())
    }
}

impl View for Pinned {
    fn version(&self) -> i64 {
        self.version.number
    }

    fn find(&self, lookup: &Lookup) -> Result<Vec<Record>> {
        let mut found = self.run(query_for(lookup))?;
        if matches!(lookup, Lookup::ObjectsBelow(_) | Lookup::DroppedBelow(_)) {
            found.retain(|record| lookup.select(record).is_some());
        }
        Ok(found)
    }

    fn changed_since(&self, version: i64) -> Result<Option<Vec<Key>>> {
        let sql = "SELECT keys FROM metastore_versions
            WHERE metastore_holds($1, $2) AND version > $3 AND version <= $1 AND keys IS NOT NULL";
        let rows = self.rows(sql, values![self.version.number, self.version.stamp.clone(), version])?;
        ChangeLog::read(
            &rows.iter().map(|row| cell(row, 0)).collect::<Result<Vec<_>>>()?,
            self.version.number - version,
        )
    }

    fn last_id(&self) -> Result<i64> {
        match &self.source {
            Source::Pool(database) => {
                cell(&database.connect()?.row("SELECT last_id FROM metastore_counters", values![])?, 0)
            }
            Source::Locked { last_id, .. } => Ok(*last_id),
        }
    }

    fn new_id(&mut self) -> Result<i64> {
        let (_, last_id) = self.writing()?;
        *last_id += 1;
        Ok(*last_id)
    }

    fn continue_from(&mut self, version: i64, last_id: i64) -> Result<()> {
        let (connection, own_last_id) = self.writing()?;
        *own_last_id = last_id;
        connection.queue("DELETE FROM metastore_versions", values![])?;
        let row =
            connection.row("INSERT INTO metastore_versions VALUES ($1) RETURNING stamp::text", values![version])?;
        self.version = Version { number: version, stamp: cell(&row, 0)? };
        Ok(())
    }

    fn apply(&mut self, change: &Change) -> Result<()> {
        self.log.note(change.key());
        match change {
            Change::Put(record) => self.put(record),
            Change::Delete(key) => self.delete(key),
        }
    }

    fn history_bytes(&self) -> usize {
        self.written_bytes
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        let (version, has_changes, keys) = (self.version.number + 1, self.log.has_changes(), self.log.entry()?);
        let Source::Locked { connection, last_id } = &mut self.source else { return Ok(()) };
        let connection = connection.get_mut();
        connection.queue("UPDATE metastore_counters SET last_id = $1 WHERE last_id <> $1", values![*last_id])?;
        if has_changes {
            connection.queue("INSERT INTO metastore_versions VALUES ($1, $2)", values![version, keys])?;
            connection.queue("SELECT metastore_tidy($1)", values![version])?;
        }
        connection.commit().map_err(|error| {
            error.class.error(format_args!("{} The change may have landed all the same.", error.message))
        })
    }

    fn copy_to(&self, file: &Path) -> Result<()> {
        let sqlite = Sqlite::at(file);
        let Some((0, empty)) = sqlite.migration()? else { bail!(InternalError, "A copy needs a new file.") };
        copy(self, empty)?;
        sqlite.empty_the_wal()
    }
}
