//! The calls behind the explorer.

use lakewarden_audit::{Wording, without_secrets};
use lakewarden_explore::types::{Access, Graph, Item, Page, Profile, Usage, Viewer};
use lakewarden_explore::{
    lineage_graph, list_children, list_readers, profile_of, search, usage_of, view_as, viewer_of,
};
use lakewarden_policies::{FullName, Kind, Name, Result};
use lakewarden_policy_files::Plan;
use lakewarden_sql::Target;

use crate::preview::preview;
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
        self.view_as_in(table, principal, self.workspace()).await
    }

    /// As [`Session::view_as`], in another workspace.
    pub async fn view_as_in(&self, table: &str, principal: &str, workspace: &str) -> Result<Access> {
        let workspace = Name::new(workspace)?;
        let (table, principal) = (target(Kind::Table, table)?, Name::of_principal(principal)?);
        self.call("viewAs", format!("-- view {} as {principal}", table.name), false, |context| async move {
            view_as(context.binder(), table, principal, workspace).await
        })
        .await
    }

    /// For those who manage the object, and can read the whole audit.
    pub async fn usage(&self, kind: Kind, name: &str, days: u32) -> Result<Usage> {
        let target = target(kind, name)?;
        self.call("getUsage", format!("-- usage of {kind} {}", target.name), false, move |context| async move {
            usage_of(context.binder(), target, days).await
        })
        .await
    }

    /// Who would gain and lose what by a statement, on the objects that the caller manages. It fails as the statement would.
    pub async fn preview(&self, statement: &str) -> Result<Plan> {
        let statement = statement.to_owned();
        self.call("previewChange", without_secrets(&statement), false, |context| async move {
            // Until it is known to be one of those that hold no data.
            context.caller().recorder().identify("previewChange".to_owned(), Wording::Unread, None);
            preview(&context, &statement).await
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
