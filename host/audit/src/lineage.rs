//! Which data was made from which.

use chrono::{DateTime, Utc};
use lakewarden_policies::Result;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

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
    pub(crate) fn index(&self, change: &Connection, time: DateTime<Utc>) -> Result<()> {
        let execute = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
            change.prepare_cached(sql).and_then(|mut statement| statement.execute(values)).map_err(failure)
        };
        let (target, day) = (self.target.key(), time.timestamp().div_euclid(DAY_SECONDS));
        if self.replaces {
            execute("UPDATE flows SET in_graph = 0 WHERE target = ? AND in_graph", params![target])?;
        }
        for flow in &self.flows {
            let kept = StoredFlow {
                flow: flow.clone(),
                target: self.target.clone(),
                time,
                statement_id: self.statement_id.clone(),
                principal: self.principal.clone(),
                workspace: self.workspace.clone(),
            };
            let (source, (from, to)) = (flow.source.key(), flow.columns.clone().unwrap_or_default());
            if flow.direct {
                let sql = "UPDATE flows SET in_graph = 0 WHERE (source, target, source_column, target_column) = (?, ?, ?, ?) AND in_graph";
                execute(sql, params![source, target, from, to])?;
            }
            execute(
                "INSERT INTO flows VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?5, ?8)
                 ON CONFLICT DO UPDATE SET in_graph = ?5, record = ?8",
                params![
                    source,
                    target,
                    from,
                    to,
                    flow.direct,
                    self.principal,
                    day,
                    serde_json::json!(kept).to_string()
                ],
            )?;
        }
        Ok(())
    }
}

fn kept_flow(record: &str) -> Result<StoredFlow> {
    serde_json::from_str(record).map_err(failure)
}

impl Audit {
    /// The next page of flows between columns, or else between whole tables, each with the `after` that follows it.
    pub fn flows(&self, of_columns: bool, after: i64) -> Result<Vec<(i64, StoredFlow)>> {
        let sql = "SELECT id, record FROM flows WHERE id > ? AND (target_column <> '') = ? ORDER BY id LIMIT ?";
        let rows = self.rows(sql, params![after, of_columns, PAGE], |row| <(i64, String)>::try_from(row))?;
        rows.into_iter().map(|(id, record)| Ok((id, kept_flow(&record)?))).collect()
    }

    /// The direct flows into or out of any of these, but for those whose target has been replaced since.
    pub fn flows_at(&self, datasets: &[Dataset], direction: Direction) -> Result<Vec<StoredFlow>> {
        let end = if direction == Direction::Upstream { "target" } else { "source" };
        let sql = format!(
            "SELECT record FROM flows WHERE {end} IN (SELECT value FROM json_each(?)) AND in_graph ORDER BY id"
        );
        let keys = serde_json::json!(datasets.iter().map(Dataset::key).collect::<Vec<_>>()).to_string();
        self.rows(&sql, [keys], |row| row.get::<_, String>(0))?.iter().map(|record| kept_flow(record)).collect()
    }
}
