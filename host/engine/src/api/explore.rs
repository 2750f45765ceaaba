//! The calls behind the explorer.

use lakewarden_policies::{FullName, Kind, Name, Result};
use lakewarden_sql::Target;

use crate::explore::access::{list_readers, view_as};
use crate::explore::graph::lineage_graph;
use crate::explore::search::search;
use crate::explore::tree::{list_children, profile_of, viewer_of};
use crate::explore::types::{Access, Graph, Item, Page, Profile, Viewer};
use crate::session::Session;

pub(crate) fn target(kind: Kind, name: &str) -> Result<Target> {
    Ok(Target { kind, name: FullName::parse(name)? })
}

impl Session {
    pub async fn viewer(&self) -> Result<Viewer> {
        self.call("getViewer", "-- who am I".to_owned(), false, |context| async move { viewer_of(context.caller()) })
            .await
    }

    /// What a catalog or schema holds, or with an empty `parent` the catalogs.
    pub async fn children(&self, parent: &str, after: &str) -> Result<Page<Item>> {
        let (parent, after) =
            (if parent.is_empty() { FullName::default() } else { FullName::parse(parent)? }, after.to_owned());
        self.call("listObjects", format!("-- list {parent}"), false, |context| async move {
            list_children(context.caller(), parent, &after)
        })
        .await
    }

    /// The best matches in names, columns, comments and tags.
    pub async fn search(&self, words: &str) -> Result<Vec<Item>> {
        let words = words.to_owned();
        self.call(
            "search",
            format!("-- search {words:?}"),
            false,
            |context| async move { search(context.caller(), &words) },
        )
        .await
    }

    pub async fn profile(&self, kind: Kind, name: &str) -> Result<Profile> {
        let target = target(kind, name)?;
        self.call("getObject", format!("-- get {kind} {}", target.name), false, |context| async move {
            profile_of(context.binder(), target).await
        })
        .await
    }

    /// For those who manage the table.
    pub async fn readers(&self, table: &str, after: &str) -> Result<Page<Access>> {
        let (table, after) = (target(Kind::Table, table)?, after.to_owned());
        self.call("listReaders", format!("-- readers of {}", table.name), false, |context| async move {
            list_readers(context.binder(), table, after).await
        })
        .await
    }

    /// For those who manage the table. It reads no row.
    pub async fn view_as(&self, table: &str, principal: &str) -> Result<Access> {
        let (table, principal) = (target(Kind::Table, table)?, Name::of_principal(principal)?);
        self.call("viewAs", format!("-- view {} as {principal}", table.name), false, |context| async move {
            view_as(context.binder(), table, principal).await
        })
        .await
    }

    pub async fn lineage(&self, table: &str) -> Result<Graph> {
        let table = target(Kind::Table, table)?;
        self.call("getLineage", format!("-- lineage of {}", table.name), false, |context| async move {
            lineage_graph(context.stores(), &table)
        })
        .await
    }
}
