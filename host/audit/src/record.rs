//! What the log holds. The JSON form of these types is the log's format, and may gain fields.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::lineage::Lineage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub sequence: i64,
    /// The SHA-256 of the line before.
    pub previous: String,
    pub time: DateTime<Utc>,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Action(Box<Action>),
    Outcome(Outcome),
    Lineage(Box<Lineage>),
    /// The records up to `through`, whose hash is `hash`, were removed for being from before `before`.
    Pruned {
        through: i64,
        hash: String,
        before: DateTime<Utc>,
    },
}

/// A statement, call or login, as it was decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Action {
    pub id: String,
    pub name: String,
    /// Empty for a refused login.
    pub principal: String,
    pub workspace: String,
    pub origin: Origin,
    pub statement: String,
    /// The version of the metastore that decided.
    pub policy_version: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accesses: Vec<Access>,
    /// Those that a query reads, by their full names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// What it changes, where the statement does not tell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// Set if it never ran. It then has no outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Failure>,
}

/// Where a request came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub service: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// What the client calls itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

impl Origin {
    pub fn new(service: &str) -> Self {
        Self { service: service.to_owned(), ..Self::default() }
    }
}

/// One privilege that was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub object: String,
    /// It stays the same over a rename.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<i64>,
    pub kind: String,
    pub privilege: String,
    /// Inside a view or function, its owner.
    pub principal: String,
    pub allowed: bool,
    pub reasons: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub row_filters: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub column_masks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// As in HTTP.
    pub status: u16,
    pub class: String,
    /// Left out where it could quote data.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The sequence of its action.
    pub action: i64,
    /// The id of its action. A database that has lost records gives their sequences to others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub rows: u64,
    pub microseconds: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Record {
    /// The columns `kind`, `time` and `ends`.
    pub(crate) fn index(&self) -> (&'static str, i64, Option<i64>) {
        let (kind, ends) = match &self.event {
            Event::Action(_) => ("action", None),
            Event::Outcome(outcome) => ("outcome", Some(outcome.action)),
            Event::Lineage(_) => ("lineage", None),
            Event::Pruned { .. } => ("pruned", None),
        };
        (kind, self.time.timestamp_micros(), ends)
    }
}
