//! The catalog as data, for protocols that have no SQL for it. It shows what `SHOW` and `DESCRIBE` would.

use lakewarden_policies::{FullName, Kind, Name, ObjectId, Result};
use lakewarden_sql::Target;

use crate::entries::{Entry, TableAccess, entry_of, list_entries, list_outline, table_access};
use crate::session::Session;

fn full_name(parts: &[impl AsRef<str>]) -> Result<FullName> {
    parts.iter().map(|part| Name::new(part.as_ref())).collect::<Result<_>>().map(FullName)
}

impl Session {
    /// [`Kind::Table`] finds views too.
    pub async fn entry(&self, kind: Kind, name: &[impl AsRef<str>]) -> Result<Entry> {
        let target = Target { kind, name: full_name(name)? };
        self.call("getObject", format!("-- get {kind} {}", target.name), false, |context| async move {
            entry_of(context.binder(), target).await
        })
        .await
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
        self.call("listObjects", format!("-- list {kind} {parent}"), false, move |context| async move {
            list_entries(context.binder(), kind, parent, after, limit).await
        })
        .await
    }

    /// The catalogs, and within those that `opens` picks the schemas and relations, down to the level of `deepest`.
    ///
    /// Parents come first. It reads no Delta log, and so gives no location.
    pub async fn outline(&self, deepest: Kind, opens: impl Fn(&str) -> bool + Send + 'static) -> Result<Vec<Entry>> {
        self.call("listObjects", "-- list objects".to_owned(), false, move |context| async move {
            list_outline(context.caller(), deepest, &opens)
        })
        .await
    }

    /// Needs `EXTERNAL USE SCHEMA`, and that no filter or mask restricts the principal on that table.
    pub async fn table_access(&self, id: i64, writes: bool) -> Result<TableAccess> {
        self.call("getTableCredentials", format!("-- access to table {id}"), false, move |context| async move {
            table_access(&context, ObjectId(id), writes).await
        })
        .await
    }
}
