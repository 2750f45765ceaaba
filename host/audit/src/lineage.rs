//! Which data was made from which.

use chrono::{DateTime, Utc};
use lakewarden_policies::Result;
use serde::{Deserialize, Serialize};

use crate::connection::{Connection, values};
use crate::failure;
use crate::store::Audit;

const DAY_SECONDS: i64 = 86_400;
const PAGE: i64 = 5_000;

/// A table, view or path, as it was called at the time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dataset {
    Object {
        id: i64,
        /// `TABLE`, `VIEW` or `MATERIALIZED VIEW`.
        kind: String,
        name: Vec<String>,
    },
    Path(String),
}

impl Dataset {
    /// The same after a rename.
    pub fn key(&self) -> String {
        match self {
            Self::Object { id, .. } => format!("object {id}"),
            Self::Path(url) => format!("path {url}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Flow {
    pub source: Dataset,
    /// The source's column and the target's. `None` for the edge between the whole of both.
    pub columns: Option<(String, String)>,
    /// False if the statement read the source through a view.
    pub direct: bool,
    /// Set if the target holds none of the column's own values, but only what a mask or a count made of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
}

/// What one statement wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// The id and the name of its action.
    pub statement_id: String,
    pub action: String,
    pub principal: String,
    pub workspace: String,
    pub target: Dataset,
    /// Whether nothing is left of what the target was made from before.
    pub replaces: bool,
    pub flows: Vec<Flow>,
}

/// A flow, with the last statement of its principal and day that made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredFlow {
    pub flow: Flow,
    pub target: Dataset,
    pub time: DateTime<Utc>,
    pub statement_id: String,
    pub principal: String,
    pub workspace: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Upstream,
    Downstream,
}

impl Lineage {
    pub(crate) fn index(&self, change: &mut Connection, time: DateTime<Utc>) -> Result<()> {
        if self.replaces {
            let target = change.indexed(&self.target.key());
            change.execute("UPDATE flows SET in_graph = false WHERE target = ?1 AND in_graph", values![target])?;
        }
        for flow in &self.flows {
            let stored = StoredFlow {
                flow: flow.clone(),
                target: self.target.clone(),
                time,
                statement_id: self.statement_id.clone(),
                principal: self.principal.clone(),
                workspace: self.workspace.clone(),
            };
            stored.put(change, flow.direct)?;
        }
        Ok(())
    }
}

impl StoredFlow {
    pub(crate) fn parse(record: &str) -> Result<Self> {
        serde_json::from_str(record).map_err(failure)
    }

    /// With `in_graph`, it takes the place of the row that stood for its edge.
    pub(crate) fn put(&self, change: &mut Connection, in_graph: bool) -> Result<()> {
        let (from, to) = self.flow.columns.clone().unwrap_or_default();
        let [source, target, from, to, principal] =
            [&self.flow.source.key(), &self.target.key(), &from, &to, &self.principal].map(|text| change.indexed(text));
        if in_graph {
            let sql = "UPDATE flows SET in_graph = false
                WHERE source = ?1 AND target = ?2 AND source_column = ?3 AND target_column = ?4 AND in_graph";
            change.execute(sql, values![&*source, &*target, &*from, &*to])?;
        }
        let sql =
            "INSERT INTO flows (source, target, source_column, target_column, direct, principal, day, in_graph, record)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
            ON CONFLICT (target, source, source_column, target_column, direct, principal, day)
            DO UPDATE SET in_graph = ?8, record = ?9";
        let (day, record) = (self.time.timestamp().div_euclid(DAY_SECONDS), serde_json::json!(self).to_string());
        change.execute(sql, values![source, target, from, to, self.flow.direct, principal, day, in_graph, record])
    }
}

impl Audit {
    /// The next page of flows between columns, or else between whole tables, each with the `after` that follows it.
    pub fn flows(&self, of_columns: bool, after: i64) -> Result<Vec<(i64, StoredFlow)>> {
        let sql = "SELECT id, record FROM flows WHERE id > ?1 AND (target_column <> '') = ?2 ORDER BY id LIMIT ?3";
        self.connect()?.rows(sql, values![after, of_columns, PAGE], |row| {
            Ok((row.get(0)?, StoredFlow::parse(&row.get::<String>(1)?)?))
        })
    }

    /// The direct flows into or out of any of these, but for those whose target has been replaced since.
    pub fn flows_at(&self, datasets: &[Dataset], direction: Direction) -> Result<Vec<StoredFlow>> {
        let (mut connection, end) =
            (self.connect()?, if direction == Direction::Upstream { "target" } else { "source" });
        let is_listed = connection.either(
            "IN (SELECT value FROM json_each(?1))",
            "= ANY (ARRAY (SELECT json_array_elements_text(?1::text::json)))",
        );
        let sql = format!("SELECT record FROM flows WHERE {end} {is_listed} AND in_graph ORDER BY id");
        let keys: Vec<_> = datasets.iter().map(|dataset| connection.indexed(&dataset.key())).collect();
        connection
            .rows(&sql, values![serde_json::json!(keys).to_string()], |row| StoredFlow::parse(&row.get::<String>(0)?))
    }
}
