//! Browsing, search, access and lineage as data. Their JSON form is that of `docs/explorer.md`, and may gain fields.
//!
//! Each name is a full SQL name, with backticks where it needs them.

use chrono::{DateTime, Utc};
use lakewarden_policies::{FullName, Name, Tags};
use serde::Serialize;

/// How many items a [`Page`] holds at most.
pub(crate) const PAGE: usize = 100;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Viewer {
    pub principal: Name,
    pub workspace: Name,
    pub is_admin: bool,
    pub is_metastore_admin: bool,
    pub may_read_audit: bool,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` of the next page.
    pub next: Option<String>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Item {
    /// It stays the same over a rename.
    pub id: i64,
    pub kind: String,
    pub name: String,
    /// The name's last part, unquoted.
    pub label: Name,
    pub comment: Option<String>,
    /// Why a search found it.
    pub matches: Vec<Match>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Match {
    pub field: &'static str,
    pub text: String,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    #[serde(flatten)]
    pub item: Item,
    pub parts: FullName,
    pub owner: Name,
    pub tags: Tags,
    pub columns: Vec<Field>,
    pub definition: Option<String>,
    pub may_manage: bool,
    /// The caller's own, for a table or view.
    pub access: Option<Access>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    pub nullable: bool,
    pub comment: Option<String>,
    pub tags: Tags,
}

/// Whether a principal can read a table or view, and how much of it.
#[derive(Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Access {
    pub principal: Name,
    pub kind: String,
    /// Those in which all this holds.
    pub workspaces: Vec<Name>,
    /// Set for one who reads the table only through another object.
    pub through: Option<Through>,
    /// Whether the query of a view or function on the way asks who reads.
    pub depends_on_reader: bool,
    pub allowed: bool,
    pub reasons: Vec<String>,
    pub filters: Vec<Limit>,
    pub masks: Vec<Limit>,
    /// Why a policy cannot be applied, which closes the table.
    pub problem: Option<String>,
}

/// A view, a function or a share.
#[derive(Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Through {
    pub kind: String,
    /// `None` if the viewer may not see it.
    pub name: Option<String>,
}

/// A filter or mask that is left once the principal's identity is folded in.
#[derive(Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Limit {
    /// Whether it is on a table or view that this view reads.
    pub is_on_source: bool,
    /// That source, if the viewer may know its policies.
    pub table: Option<String>,
    /// The owner of a view or share, if it is their limit that is passed on.
    pub binds: Option<Name>,
    pub column: Option<Name>,
    pub name: String,
    pub origin: String,
    /// If the viewer may see it.
    pub expression: Option<String>,
}

#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// Whether it was cut off at its limit on nodes.
    pub truncated: bool,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// It means nothing outside this graph.
    pub id: usize,
    /// Below 0 it is upstream.
    pub level: i8,
    pub kind: String,
    /// `None` for what the viewer may not see.
    pub name: Option<String>,
    /// Whether the lineage goes on past it, outside the graph.
    pub more: bool,
    /// Its columns that were set from others of its own.
    pub updates: Vec<ColumnEdge>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub columns: Vec<ColumnEdge>,
    /// Whether it really leaves from a table that had this one's name before.
    pub by_name: bool,
}

#[derive(Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ColumnEdge {
    pub from: Option<String>,
    pub to: Option<String>,
}

/// What the audit says of an object, and of all below it.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Usage {
    pub days: u32,
    /// The time of the period's first record. Nothing is known of the time before.
    pub since: Option<DateTime<Utc>>,
    pub readers: Vec<Reader>,
    pub unread: Vec<Unread>,
    pub unused_grants: Vec<UnusedGrant>,
    /// Whether a list was cut off at its limit.
    pub truncated: bool,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Reader {
    pub principal: String,
    pub service: String,
    pub client: Option<String>,
    pub statements: u64,
    pub last_read: DateTime<Utc>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Unread {
    pub kind: String,
    pub name: String,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct UnusedGrant {
    pub principal: Name,
    pub privilege: String,
    pub kind: String,
    pub name: String,
}
