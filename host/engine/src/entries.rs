//! The catalog as data, for protocols that have no SQL for it. It shows what `SHOW` and `DESCRIBE` would.

use std::collections::BTreeMap;

use lakewarden_policies::{FullName, Kind, Name, ObjectId};

use crate::statement::Target;
use crate::{Result, Session};

/// A catalog, schema, table, view or function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    pub id: i64,
    pub kind: Kind,
    /// From the catalog down.
    pub name: Vec<String>,
    pub owner: String,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
    /// For a function, its parameters.
    pub columns: Vec<EntryColumn>,
    pub partition_columns: Vec<String>,
    pub is_managed: bool,
    /// Whether it is a catalog that is bound to workspaces.
    pub is_isolated: bool,
    /// The SQL of a view or function, for those who may use or manage it.
    pub definition: Option<String>,
    /// A function's type, as SQL.
    pub returns: Option<String>,
    /// A table's folder, for those whom [`Session::table_access`] would let read it.
    pub location: Option<String>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EntryColumn {
    pub name: String,
    /// As SQL.
    pub data_type: String,
    pub nullable: bool,
    pub comment: Option<String>,
}

/// What another engine needs to reach one table's files.
#[non_exhaustive]
pub struct TableAccess {
    pub url: String,
    /// A local folder needs none.
    pub aws: Option<AwsKeys>,
    /// In Unix seconds.
    pub expires_at: i64,
}

#[non_exhaustive]
pub struct AwsKeys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: String,
}

fn full_name(parts: &[impl AsRef<str>]) -> Result<FullName> {
    parts.iter().map(|part| Name::new(part.as_ref())).collect::<Result<_>>().map(FullName)
}

impl Session {
    /// [`Kind::Table`] finds views too.
    pub async fn entry(&self, kind: Kind, name: &[impl AsRef<str>]) -> Result<Entry> {
        let target = Target { kind, name: full_name(name)? };
        self.call("getObject", format!("-- get {kind} {}", target.name), false, |run| run.entry(target)).await
    }

    /// Up to `limit` children of `parent` whose names come after `after`, in order of name.
    pub async fn entries(
        &self,
        kind: Kind,
        parent: &[impl AsRef<str>],
        after: &str,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let (parent, after) = (full_name(parent)?, after.to_owned());
        self.call("listObjects", format!("-- list {kind} {parent}"), false, move |run| {
            run.entries(kind, parent, after, limit)
        })
        .await
    }

    /// The catalogs, and within those that `opens` picks the schemas and relations, down to the level of `deepest`.
    ///
    /// Parents come first. It reads no Delta log, and so gives no location.
    pub async fn outline(&self, deepest: Kind, opens: impl Fn(&str) -> bool + Send + 'static) -> Result<Vec<Entry>> {
        self.call(
            "listObjects",
            "-- list objects".to_owned(),
            false,
            move |run| async move { run.outline(deepest, &opens) },
        )
        .await
    }

    /// Needs `EXTERNAL USE SCHEMA`, and that no filter or mask restricts the principal on that table.
    pub async fn table_access(&self, id: i64, writes: bool) -> Result<TableAccess> {
        self.call("getTableCredentials", format!("-- access to table {id}"), false, move |run| {
            run.table_access(ObjectId(id), writes)
        })
        .await
    }
}
