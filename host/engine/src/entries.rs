//! Objects as data, and access to a table's files for other engines.

use std::collections::BTreeMap;
use std::time::Duration;

use lakewarden_catalog::{Caller, right, shown_body};
use lakewarden_interceptor::Unrestricted;
use lakewarden_metastore::now;
use lakewarden_policies::*;
use lakewarden_query::{Binder, described, folder_of, keys_to, open_unrestricted, require_writable};
use lakewarden_sql::Target;
use lakewarden_storage::{AwsKeys, Folder};

use crate::context::StatementContext;

/// The least that AWS grants.
const ACCESS_LIFETIME: Duration = Duration::from_secs(900);

pub(crate) async fn entry_of(binder: &Binder, target: Target) -> Result<Entry> {
    located_entry(binder, &described(binder, &target).await?).await
}

pub(crate) async fn list_entries(
    binder: &Binder,
    kind: Kind,
    parent: FullName,
    after: String,
    limit: usize,
) -> Result<Vec<Entry>> {
    let caller = binder.caller();
    let parent_kind = kind.parent();
    let mut entries = Vec::new();
    for child in caller.children_to_try(&caller.visible(&Target { kind: parent_kind, name: parent })?)? {
        if entries.len() == limit {
            break;
        }
        if child.kind().namespace() == kind.namespace() && *child.name.as_str() > *after && caller.is_visible(&child)? {
            entries.push(located_entry(binder, &child).await?);
        }
    }
    Ok(entries)
}

pub(crate) fn list_outline(caller: &Caller, deepest: Kind, opens: &dyn Fn(&str) -> bool) -> Result<Vec<Entry>> {
    let (mut entries, mut level) = (Vec::new(), vec![caller.load(METASTORE)?]);
    for kind in deepest.lineage() {
        for parent in std::mem::take(&mut level) {
            level.extend(caller.visible_children(&parent, |child| child.kind().namespace() == kind.namespace())?);
        }
        entries.extend(level.iter().map(|object| as_entry(caller, object)).collect::<Result<Vec<_>>>()?);
        level.retain(|object| kind != Kind::Catalog || opens(object.name.as_str()));
    }
    Ok(entries)
}

fn as_entry(caller: &Caller, object: &Securable) -> Result<Entry> {
    let column =
        |Column { name, data_type, nullable, comment, .. }: Column| EntryColumn { name, data_type, nullable, comment };
    let function = if let Details::Function(function) = &object.details { Some(function) } else { None };
    let parameters = function.into_iter().flat_map(|function| &function.parameters);
    let parameters = parameters.map(|parameter| Column::new(parameter.name.as_str(), &parameter.data_type));
    Ok(Entry {
        id: object.id.0,
        kind: object.kind(),
        name: object.full_name().0.iter().map(|part| part.as_str().to_owned()).collect(),
        owner: caller.store().principal(object.owner)?.name.as_str().to_owned(),
        comment: object.comment.clone(),
        properties: object.properties.clone(),
        columns: object.columns.iter().cloned().chain(parameters).map(column).collect(),
        partition_columns: object.table().map(|table| table.partition_columns.clone()).unwrap_or_default(),
        is_managed: object.table().is_some_and(|table| table.managed),
        is_isolated: !object.bindings().is_empty(),
        definition: shown_body(caller, object)?.map(str::to_owned),
        returns: function.map(|function| function.returns.clone()),
        location: None,
    })
}

async fn located_entry(binder: &Binder, object: &Securable) -> Result<Entry> {
    let mut entry = as_entry(binder.caller(), object)?;
    if let Some(schema) = object.parent().filter(|_| object.kind().stores_rows())
        && binder.caller().decider().check(Privilege::ExternalUseSchema, schema)?.is_allowed()
    {
        let folder = folder_for_other_engines(binder, object, false).await;
        entry.location = folder.ok().map(|(folder, _)| folder.shared_url());
    }
    Ok(entry)
}

async fn folder_for_other_engines(binder: &Binder, table: &Securable, writes: bool) -> Result<(Folder, Unrestricted)> {
    let caller = binder.caller();
    let (Some(details), Some(schema)) = (table.table(), table.parent()) else {
        bail!(InvalidArgument, "The {table} has no files of its own.")
    };
    caller.require(Privilege::ExternalUseSchema, schema)?;
    let (operation, security) = ("Direct access to files", caller.security_context());
    let whole = match writes {
        true => open_unrestricted(binder, &caller.authorize_on::<right::Modify>(table)?, operation, &security).await?,
        false => open_unrestricted(binder, &caller.authorize_on::<right::Read>(table)?, operation, &security).await?,
    };
    Ok((folder_of(binder.stores(), details)?, whole.unrestricted))
}

pub(crate) async fn table_access(context: &StatementContext, id: ObjectId, writes: bool) -> Result<TableAccess> {
    // Ids can be guessed, so a hidden table must look like none.
    let table = match context.store().load_if_there(id)? {
        Some(table) if table.kind().is_relation() && context.caller().is_visible(&table)? => table,
        _ => bail!(NotFound(Kind::Table.namespace()), "There is no table with that id."),
    };
    if writes && table.table().is_some_and(|table| table.managed) {
        bail!(PermissionDenied, "Other engines may only read the managed {table}.");
    }
    let (folder, unrestricted) = folder_for_other_engines(context.binder(), &table, writes).await?;
    if writes {
        require_writable(context.stores(), &folder)?;
    }
    let audited = context.audit()?;
    let expires_at = now() + ACCESS_LIFETIME.as_secs().cast_signed();
    let aws = keys_to(context.stores(), &unrestricted, audited, &folder, writes, ACCESS_LIFETIME).await?;
    let expires_at = aws.as_ref().map_or(expires_at, |keys| keys.expires_at);
    Ok(TableAccess { url: folder.shared_url(), aws, expires_at })
}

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
