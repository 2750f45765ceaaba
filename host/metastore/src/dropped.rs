//! Dropped tables: 7 days in which they can come back, and then the removal of what is left.

use std::sync::Arc;

use lakewarden_policies::*;
use rusqlite::{Params, params};

use crate::{Transaction, bad_record};

pub(crate) const UNDROP_SECONDS: i64 = 7 * 86_400;
/// How long a purge that has failed waits, so that a store which is down does not slow every statement.
const PURGE_RETRY_SECONDS: i64 = 3_600;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dropped {
    pub table: Object,
    /// In Unix seconds.
    pub dropped_at: i64,
    pub grants: Vec<(PrincipalId, Grant)>,
}

impl Transaction {
    pub(crate) fn remember_dropped(&self, id: ObjectId) -> Result<()> {
        let grants = serde_json::to_string(&self.grants_on(id)?).map_err(bad_record)?;
        let sql =
            "INSERT INTO dropped SELECT id, url, unixepoch(), record, ?, unixepoch() + ? FROM objects WHERE id = ?";
        self.execute(sql, params![grants, UNDROP_SECONDS, id.0]).map(drop)
    }

    /// The tables of a schema that can still come back, the last dropped first.
    pub fn dropped_in(&self, schema: ObjectId) -> Result<Vec<Dropped>> {
        self.dropped_where("record ->> 'parent' = ? AND dropped_at > unixepoch() - ?", [schema.0, UNDROP_SECONDS])
    }

    /// The schema of a table that can still come back.
    pub fn schema_of_dropped(&self, id: ObjectId) -> Result<Option<ObjectId>> {
        let sql = "SELECT objects.id FROM dropped JOIN objects ON objects.id = dropped.record ->> 'parent' WHERE dropped.id = ?";
        Ok(self.rows(sql, [id.0], |row| row.get(0).map(ObjectId))?.pop())
    }

    /// As [`Transaction::overlapping`], for tables dropped in the last 7 days, and managed ones whose files are left.
    pub fn overlapping_dropped(&self, url: &str) -> Result<Vec<Arc<Object>>> {
        let is_closed = format!("dropped_at > unixepoch() - {UNDROP_SECONDS} OR record ->> '$.details.table.managed'");
        self.overlapping_in(&format!("dropped WHERE ({is_closed})"), url)
    }

    /// Whether a table, dropped or not, has exactly this [`Table::location`]. It reads every record.
    pub fn holds_table_at(&self, location: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM (SELECT record FROM objects UNION ALL SELECT record FROM dropped)
                   WHERE record ->> '$.details.table.location' = ? LIMIT 1";
        Ok(!self.rows(sql, [location], |_| Ok(()))?.is_empty())
    }

    /// Tables past their 7 days. With `due_only`, those that a failed purge has put off are left out.
    pub fn expired(&self, due_only: bool) -> Result<Vec<Dropped>> {
        let due = if due_only { "purge_at <= unixepoch()" } else { "true" };
        self.dropped_where(&format!("{due} AND dropped_at <= unixepoch() - ?"), [UNDROP_SECONDS])
    }

    /// Gives the dropped tables in managed locations another 7 days, and says how many there are.
    pub fn restart_undrop_period(&self) -> Result<usize> {
        let sql = "UPDATE dropped SET dropped_at = unixepoch(), purge_at = unixepoch() + ?
            WHERE url IS NOT NULL AND record ->> '$.details.table.managed'";
        self.execute(sql, [UNDROP_SECONDS])
    }

    pub fn put_off_purge(&self, id: ObjectId) -> Result<()> {
        self.execute("UPDATE dropped SET purge_at = unixepoch() + ? WHERE id = ?", [PURGE_RETRY_SECONDS, id.0])
            .map(drop)
    }

    pub fn forget_dropped(&self, id: ObjectId) -> Result<()> {
        self.execute("DELETE FROM dropped WHERE id = ?", [id.0]).map(drop)
    }

    fn dropped_where(&self, test: &str, params: impl Params) -> Result<Vec<Dropped>> {
        let sql =
            format!("SELECT record, dropped_at, grants FROM dropped WHERE {test} ORDER BY dropped_at DESC, id DESC");
        let read = |(record, dropped_at, grants): (String, i64, String)| {
            Ok(Dropped { table: serde_json::from_str(&record)?, dropped_at, grants: serde_json::from_str(&grants)? })
        };
        let rows = self.rows(&sql, params, |row| row.try_into())?;
        rows.into_iter().map(read).collect::<Result<_, _>>().map_err(bad_record)
    }
}
