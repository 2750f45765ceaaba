//! `SHOW`. Columns are named as in Databricks.

use lakewarden_catalog::{
    Caller, REQUEST_COLUMNS, action_of, grants_to, inspectable_principal, list_governed_tags, list_requests,
    rule_may_reach,
};
use lakewarden_dialect::built_in_functions;
use lakewarden_policies::*;
use lakewarden_query::{bind_query, described, from_template, output_fields, with_current_columns};
use lakewarden_sql::{Show, Target, sql_type};
use serde_json::json;

use crate::commands::definitions::{as_json, columns_as_json, create_statement};
use crate::commands::describe::{describe, describe_built_in, describe_principal, describe_temporary, facts_about};
use crate::commands::history::{describe_detail, describe_history};
use crate::commands::query::run_query;
use crate::commands::sharing::dispatch::show_sharing;
use crate::commands::sharing::shares::show_share_grants;
use crate::commands::statements::show_statements;
use crate::commands::tokens::show_tokens;
use crate::commands::undrop::show_dropped;
use crate::context::StatementContext;
use crate::inheritance::unprotected::show_unprotected_copies;
use crate::reply::{Listing, Reply};
use lakewarden_explore::search;

const GRANT_COLUMNS: [&str; 5] = ["Principal", "ActionType", "ObjectType", "ObjectKey", "Until"];

/// Databricks patterns: `*` is any text and `|` separates choices. SQL's `%` works too.
fn is_like(name: &Name, pattern: Option<&str>) -> bool {
    let matches = |choice: &str| {
        let parts: Vec<_> = choice.trim().split(['*', '%']).collect();
        let [first, middle @ .., last] = parts.as_slice() else { return parts == [name.as_str()] };
        let rest = name.as_str().strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        rest.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
    };
    pattern.is_none_or(|pattern| pattern.to_lowercase().split('|').any(matches))
}

fn listing<const N: usize, T>(
    columns: &[&'static str; N],
    items: &[T],
    row: impl Fn(&T) -> [String; N],
) -> Result<Reply> {
    Listing { columns: *columns, rows: items.iter().map(row).collect() }.reply()
}

pub(crate) async fn show(context: &StatementContext, show: Show) -> Result<Reply> {
    let binder = context.binder();
    let caller = context.caller();
    let temporary = |target: &Target| caller.settings().objects.find(target.kind, &target.name).map(|own| &own.object);
    let one = |column, text: String| listing(&[column], &[text], |text| [text.clone()]);
    match show {
        Show::Object { target, .. } if let Some(own) = temporary(&target) => describe_temporary(own),
        Show::Columns(table) if let Some(own) = temporary(&table) => {
            listing(&["col_name"], &own.columns, |column| [column.name.clone()])
        }
        Show::Json(table) if let Some(own) = temporary(&table) => {
            one("json_metadata", json!({"columns": columns_as_json(own)?}).to_string())
        }
        Show::Json(table) => {
            one("json_metadata", as_json(context.stores(), &described(binder, &table).await?)?.to_string())
        }
        Show::Object { target: Target { kind: Kind::Function, name }, .. }
            if let Some(reply) = describe_built_in(&name) =>
        {
            reply
        }
        Show::Definition(table) => one("createtab_stmt", create_statement(binder, &table).await?),
        Show::Functions { with_users, like } => show_functions(caller, with_users, like.as_deref()),
        Show::Partitions(table, values) => show_partitions(context, &table, values).await,
        Show::Extended { within, like } => show_extended(context, within, like.as_deref()).await,
        Show::Objects { kind, within, like } => show_objects(caller, kind, within, like.as_deref()),
        Show::Principals { kind, holding, like } => show_principals(caller, kind, holding, like.as_deref()),
        Show::Columns(table) => {
            listing(&["col_name"], &described(binder, &table).await?.columns, |column| [column.name.clone()])
        }
        Show::Grants { principal: None, on } if on.kind == Kind::Share => show_share_grants(caller, &on),
        Show::Sharing(show) => show_sharing(context, show).await,
        Show::Grants { principal, on } => show_grants(caller, principal, &on),
        Show::GrantsTo(name) => Listing { columns: GRANT_COLUMNS, rows: grants_to(caller, &name)? }.reply(),
        Show::AccessRequests => Listing { columns: REQUEST_COLUMNS, rows: list_requests(caller)? }.reply(),
        Show::GovernedTags => {
            Listing { columns: ["tag_name", "values", "assigners", "comment"], rows: list_governed_tags(caller)? }
                .reply()
        }
        Show::Policies { effective, on, only } => show_policies(caller, effective, &on, only),
        Show::Tags(target) => show_tags(&caller.visible(&target)?),
        Show::Object { target, extended } => describe(context.stores(), &described(binder, &target).await?, extended),
        Show::Statements => show_statements(caller, &context.engine().statements),
        Show::UnprotectedCopies => show_unprotected_copies(context.stores()),
        Show::PropagatingTags => {
            caller.require_metastore_admin()?;
            let keys: Vec<_> = context.store().propagating_tags()?.into_iter().collect();
            listing(&["tag_name"], &keys, |key| [key.as_str().to_owned()])
        }
        Show::Search(words) => listing(&["name", "kind", "comment", "matches"], &search(caller, &words)?, |item| {
            let matches: Vec<_> = item.matches.iter().map(|found| format!("{}: {}", found.field, found.text)).collect();
            [item.name.clone(), item.kind.clone(), item.comment.clone().unwrap_or_default(), matches.join("; ")]
        }),
        Show::Tokens(of) => show_tokens(caller, of),
        Show::Principal(name) => describe_principal(caller, &name),
        Show::Properties { table, only } => {
            let mut properties: Vec<_> = described(binder, &table).await?.properties.clone().into_iter().collect();
            properties.retain(|(key, _)| only.as_ref().is_none_or(|only| only == key));
            listing(&["key", "value"], &properties, |property| property.clone().into())
        }
        Show::History { table, limit } => describe_history(context, &caller.authorize(&table)?, limit).await,
        Show::Detail(table) => describe_detail(context, &caller.authorize(&table)?).await,
        Show::Dropped { within, limit } => show_dropped(caller, within, limit),
        Show::Query(query) => {
            let fields = output_fields(
                binder,
                bind_query(binder, query, &caller.security_context()).await?.0.schema().as_arrow(),
            );
            listing(&["col_name", "data_type", "comment"], &fields, |field| {
                [field.name().clone(), sql_type(field.data_type()), String::new()]
            })
        }
    }
}

fn show_objects(caller: &Caller, kind: Kind, within: FullName, like: Option<&str>) -> Result<Reply> {
    let parent_kind = kind.parent();
    let parent = caller.visible(&Target { kind: parent_kind, name: within })?;
    let listed = |child: &Securable| match kind {
        Kind::Table => child.kind().is_relation(),
        Kind::View => matches!(child.kind(), Kind::View | Kind::MaterializedView),
        _ => child.kind() == kind,
    };
    let found = caller.visible_children(&parent, |child| listed(child) && is_like(&child.name, like))?;
    let name = |object: &Securable| object.name.as_str().to_owned();
    let is_listed = |own: &&Object| {
        own.kind().namespace() == kind.namespace()
            && (kind == Kind::Table || own.kind() == kind)
            && is_like(&own.name, like)
    };
    let temporaries = caller.settings().objects.temporaries.iter().map(|own| &own.object).filter(is_listed);
    let relations = found.iter().map(|object| [name(&parent), name(object), false.to_string()]);
    let relations: Vec<_> = relations
        .chain(temporaries.map(|own| [String::new(), own.name.as_str().to_owned(), true.to_string()]))
        .collect();
    match kind {
        Kind::Catalog => listing(&["catalog"], &found, |object| [name(object)]),
        Kind::Schema => listing(&["databaseName"], &found, |object| [name(object)]),
        Kind::Table => listing(&["database", "tableName", "isTemporary"], &relations, Clone::clone),
        Kind::View | Kind::MaterializedView => {
            listing(&["namespace", "viewName", "isTemporary"], &relations, Clone::clone)
        }
        Kind::Function => {
            let stored = found.iter().map(|object| object.full_name().to_string());
            let names: Vec<_> =
                stored.chain(relations.into_iter().skip(found.len()).map(|[_, name, _]| name)).collect();
            listing(&["function"], &names, |name| [name.clone()])
        }
        Kind::ExternalLocation => listing(&["name", "url", "comment"], &found, |object| {
            let url = if let Details::ExternalLocation(location) = &object.details { &location.url } else { "" };
            [name(object), url.to_owned(), object.comment.clone().unwrap_or_default()]
        }),
        Kind::Share | Kind::Recipient | Kind::Provider => {
            let mut listing = Listing::new(&["name", "owner", "comment"]);
            for object in &found {
                let owner = caller.store().principal(object.owner)?;
                listing.add([&name(object), &owner.name.as_str(), &object.comment.as_deref().unwrap_or_default()]);
            }
            listing.reply()
        }
        Kind::Metastore | Kind::Workspace | Kind::StorageCredential => {
            listing(&["name"], &found, |object| [name(object)])
        }
    }
}

fn show_functions(caller: &Caller, with_users: bool, like: Option<&str>) -> Result<Reply> {
    let mut names =
        built_in_functions().map(|name| Ok((Name::new(name)?, name.to_owned()))).collect::<Result<Vec<_>>>()?;
    if with_users {
        let temporaries =
            caller.settings().objects.temporaries.iter().filter(|own| own.object.kind() == Kind::Function);
        names.extend(temporaries.map(|own| (own.object.name.clone(), own.object.name.to_string())));
        let schema = caller.visible(&Target { kind: Kind::Schema, name: FullName::default() })?;
        let stored = caller.visible_children(&schema, |child| child.kind() == Kind::Function)?;
        names.extend(stored.iter().map(|function| (function.name.clone(), function.full_name().to_string())));
    }
    names.retain(|(name, _)| is_like(name, like));
    listing(&["function"], &names, |(_, shown)| [shown.clone()])
}

/// A query, so that the caller learns only of the partitions that hold rows which they may see.
async fn show_partitions(
    context: &StatementContext,
    table: &Target,
    values: Vec<(Name, sql::ast::Expr)>,
) -> Result<Reply> {
    let table = described(context.binder(), table).await?;
    let columns = table.table().map_or(&[][..], |details| &details.partition_columns);
    if let Some((name, _)) = values.iter().find(|(name, _)| !columns.iter().any(|column| name.is(column))) {
        bail!(InvalidQuery, "The {table} is not partitioned by {name}.");
    } else if columns.is_empty() {
        bail!(InvalidQuery, "The {table} is not partitioned.");
    }
    let (names, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
    let tests: String = names
        .iter()
        .zip(1..)
        .map(|(name, number)| format!(" AND {} <=> ${number}", sql::backticked(name.as_str())))
        .collect();
    let columns: Vec<_> = columns.iter().map(|column| sql::backticked(column)).collect();
    let text =
        format!("SELECT DISTINCT {} FROM {} WHERE true{tests} ORDER BY ALL", columns.join(", "), table.full_name());
    run_query(context, from_template(&text, &values)?).await
}

async fn show_extended(context: &StatementContext, within: FullName, like: Option<&str>) -> Result<Reply> {
    let (caller, mut listing) =
        (context.caller(), Listing::new(&["database", "tableName", "isTemporary", "information"]));
    let schema = caller.visible(&Target { kind: Kind::Schema, name: within })?;
    for table in caller.visible_children(&schema, |child| child.kind().is_relation() && is_like(&child.name, like))? {
        let table = with_current_columns(context.binder(), &table).await;
        let mut information: String =
            facts_about(context.stores(), &table)?.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
        information += "Schema: root\n";
        information.extend(
            table
                .columns
                .iter()
                .map(|column| format!(" |-- {}: {} (nullable = {})\n", column.name, column.data_type, column.nullable)),
        );
        listing.add([&schema.name.as_str(), &table.name.as_str(), &false, &information]);
    }
    listing.reply()
}

fn show_principals(caller: &Caller, kind: PrincipalKind, holding: Option<Name>, like: Option<&str>) -> Result<Reply> {
    let mut found = caller.store().principals()?;
    found.retain(|principal| principal.kind == kind && is_like(&principal.name, like));
    if let Some(member) = holding {
        let member = caller.decider().as_principal(inspectable_principal(caller, &member)?.id)?;
        found.retain(|group| group.id != member.principal().id && member.acts_as(group.id));
    }
    listing(&["name"], &found, |principal| [principal.name.as_str().to_owned()])
}

/// Grants on the object and above it. Anyone may list their own; the rest are for managers.
fn show_grants(caller: &Caller, principal: Option<Name>, on: &Target) -> Result<Reply> {
    let object = caller.visible(on)?;
    let principal = principal.map(|name| caller.store().require_principal(&name)).transpose()?;
    if !principal.as_ref().is_some_and(|principal| caller.decider().acts_as(principal.id)) {
        let own = format!("To see your own, run: SHOW GRANTS {} ON {}", caller.settings().principal, object.as_sql());
        caller
            .enforce(caller.decider().may_inspect(&object)?)
            .map_err(|error| error.class.error(format_args!("{}\n{own}", error.message)))?;
    }
    let only = principal.map(|principal| caller.decider().as_principal(principal.id)).transpose()?;
    let mut listing = Listing::new(&GRANT_COLUMNS);
    for link in object.chain().into_iter().rev().filter(|link| link.id == object.id || link.kind() != Kind::Metastore) {
        let first = listing.rows.len();
        for (to, grant) in caller.store().grants_on(link.id)? {
            if grant.privilege.applies_to(object.kind()) && only.as_ref().is_none_or(|only| only.acts_as(to)) {
                let (to, until) =
                    (caller.store().principal(to)?, grant.until.map(|until| until.to_string()).unwrap_or_default());
                listing.add([&to.name.as_str(), &action_of(grant), &link.kind().keyword(), link.full_name(), &until]);
            }
        }
        listing.rows.get_mut(first..).unwrap_or_default().sort();
    }
    if listing.rows.iter().any(|[.., until]| !until.is_empty()) {
        return listing.reply();
    }
    // Scripts that were written for Databricks expect its four columns.
    let ([columns @ .., _], rows) = (GRANT_COLUMNS, listing.rows.into_iter().map(|[row @ .., _]| row));
    Listing { columns, rows: rows.collect() }.reply()
}

fn show_tags(object: &Securable) -> Result<Reply> {
    let mut listing = Listing::new(&["tag_name", "tag_value", "object_type", "object"]);
    for link in object.chain() {
        link.tags
            .iter()
            .for_each(|(key, value)| listing.add([&key.as_str(), value, &link.kind().keyword(), link.full_name()]));
    }
    for column in &object.columns {
        let name = format!("{}.{}", object.full_name(), sql::quote_name(&column.name));
        column.tags.iter().for_each(|(key, value)| listing.add([&key.as_str(), value, &"COLUMN", &name]));
    }
    listing.reply()
}

fn show_policies(caller: &Caller, effective: bool, on: &Target, only: Option<Name>) -> Result<Reply> {
    let object = caller.visible(on)?;
    caller.enforce(caller.decider().may_inspect(&object)?)?;
    let mut listing = Listing::new(&["policy_name", "policy_type", "scope_type", "scope", "definition", "comment"]);
    for scope in object.chain().into_iter().filter(|scope| effective || scope.id == object.id) {
        for policy in scope.policies.iter().filter(|policy| only.as_ref().is_none_or(|name| *name == policy.name)) {
            if policy.reaches(&object) || !effective || object.columns.is_empty() {
                let role = if policy.on_column.is_some() { "COLUMN_MASK" } else { "ROW_FILTER" };
                let (definition, comment) =
                    (policy.as_sql(caller.store(), scope)?, policy.comment.as_deref().unwrap_or_default());
                listing.add([
                    &policy.name.as_str(),
                    &role,
                    &scope.kind().keyword(),
                    scope.full_name(),
                    &definition,
                    &comment,
                ]);
            }
        }
    }
    for policy in object.inherited.iter().filter(|_| effective) {
        let role = if policy.column.is_some() { "COLUMN_MASK" } else { "ROW_FILTER" };
        let on = policy.column.as_ref().map(|column| format!(" on {column}")).unwrap_or_default();
        listing.add([policy, &role, &"INHERITED", &policy.source, &(policy.describe(caller.store())? + &on), &""]);
    }
    let restricts = |rule: &Rule| rule.filters_rows() || rule.masks_columns();
    for rule in caller.store().rules_above(&object)?.iter().filter(|rule| effective && restricts(rule)) {
        if object.columns.is_empty() || rule_may_reach(caller.store(), rule, &object)? {
            let role = if rule.filters_rows() { "ROW_FILTER" } else { "COLUMN_MASK" };
            listing.add([&rule.id, &role, &"FILE", &rule.place, &rule.canonical()?, &""]);
        }
    }
    if let Some(name) = only.filter(|_| listing.rows.is_empty()) {
        bail!(NotFound("POLICY"), "There is no policy {name} on {object}.");
    }
    listing.reply()
}
