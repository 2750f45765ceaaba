//! Browsing, search, access and lineage as data. Their JSON form is that of `docs/explorer.md`, and may gain fields.
//!
//! Each name is a full SQL name, with backticks where it needs them.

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
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Access {
    pub principal: Name,
    pub allowed: bool,
    pub reasons: Vec<String>,
    pub filters: Vec<Limit>,
    pub masks: Vec<Limit>,
    /// Why a policy cannot be applied, which closes the table.
    pub problem: Option<String>,
}

/// A filter or mask that is left once the principal's identity is folded in.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Limit {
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
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub columns: Vec<ColumnEdge>,
}

#[derive(Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ColumnEdge {
    pub from: Option<String>,
    pub to: Option<String>,
}
