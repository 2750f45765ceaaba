//! `SHOW`. Columns are named as in Databricks.

use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use futures::StreamExt;
use lakewarden_interceptor::{explain_error, sql_type};
use lakewarden_policies::*;

use super::{Reply, Run};
use crate::statement::{Show, Target};

/// A small result made of text. An empty cell is NULL.
pub(super) struct Listing<const N: usize> {
    columns: [&'static str; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Listing<N> {
    pub(super) fn new(columns: &[&'static str; N]) -> Self {
        Self { columns: *columns, rows: Vec::new() }
    }

    pub(super) fn add(&mut self, row: [&dyn Display; N]) {
        self.rows.push(row.map(ToString::to_string));
    }

    pub(super) fn reply(self) -> Result<Reply> {
        let columns = self.columns.iter().enumerate().map(|(position, name)| {
            let cells = self.rows.iter().map(|row| row.get(position).filter(|cell| !cell.is_empty()));
            let array: ArrayRef = match *name {
                "isTemporary" => Arc::new(cells.map(|cell| cell.map(|cell| cell == "true")).collect::<BooleanArray>()),
                _ => Arc::new(cells.collect::<StringArray>()),
            };
            (name, array, true)
        });
        let batch = RecordBatch::try_from_iter_with_nullable(columns).map_err(|error| explain_error(error.into()))?;
        Ok(Reply::Rows(batch.schema(), futures::stream::iter([Ok(batch)]).boxed(), None))
    }
}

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

impl Run {
    pub(super) async fn show(&self, show: Show) -> Result<Reply> {
        match show {
            Show::Objects { kind, within, like } => self.show_objects(kind, within, like.as_deref()),
            Show::Principals { kind, holding, like } => self.show_principals(kind, holding, like.as_deref()),
            Show::Columns(table) => {
                listing(&["col_name"], &self.described(&table).await?.columns, |column| [column.name.clone()])
            }
            Show::Grants { principal: None, on } if on.kind == Kind::Share => self.show_share_grants(&on),
            Show::Sharing(show) => self.show_sharing(show).await,
            Show::Grants { principal, on } => self.show_grants(principal, &on),
            Show::Policies { effective, on, only } => self.show_policies(effective, &on, only),
            Show::Tags(target) => self.show_tags(&self.visible(&target)?),
            Show::Object { target, extended } => self.describe(&self.described(&target).await?, extended),
            Show::UnprotectedCopies => self.show_unprotected_copies(),
            Show::PropagatingTags => {
                self.require_admin()?;
                let keys: Vec<_> = self.store().propagating_tags()?.into_iter().collect();
                listing(&["tag_name"], &keys, |key| [key.as_str().to_owned()])
            }
            Show::Search(words) => listing(&["name", "kind", "comment", "matches"], &self.search(&words)?, |item| {
                let matches: Vec<_> =
                    item.matches.iter().map(|found| format!("{}: {}", found.field, found.text)).collect();
                [item.name.clone(), item.kind.clone(), item.comment.clone().unwrap_or_default(), matches.join("; ")]
            }),
            Show::Tokens(of) => self.show_tokens(of),
            Show::Principal(name) => self.describe_principal(&name),
            Show::Properties { table, only } => {
                let mut properties: Vec<_> = self.described(&table).await?.properties.clone().into_iter().collect();
                properties.retain(|(key, _)| only.as_ref().is_none_or(|only| only == key));
                listing(&["key", "value"], &properties, |property| property.clone().into())
            }
            Show::History { table, limit } => self.history(&self.verdict_on(&table, Privilege::Select)?, limit).await,
            Show::Detail(table) => self.detail(&self.verdict_on(&table, Privilege::Select)?).await,
            Show::Dropped { within, limit } => self.show_dropped(within, limit),
            Show::Query(query) => {
                let fields = self.output_fields(self.plan(query, &self.own_rights()).await?.0.schema().as_arrow());
                listing(&["col_name", "data_type", "comment"], &fields, |field| {
                    [field.name().clone(), sql_type(field.data_type()), String::new()]
                })
            }
        }
    }

    /// A table whose log is broken can still be described, with the columns last seen.
    pub(super) async fn described(&self, target: &Target) -> Result<Securable> {
        if let Some(view) = self.information_view(target, &self.settings.schema)? {
            return view.described();
        }
        let object = self.visible(target)?;
        Ok(if object.kind().stores_rows() {
            self.table_data(&object).await.map_or(object, |(current, _)| current)
        } else {
            object
        })
    }

    fn show_objects(&self, kind: Kind, within: FullName, like: Option<&str>) -> Result<Reply> {
        let parent_kind = kind.lineage().into_iter().nth_back(1).unwrap_or(Kind::Metastore);
        let parent = self.visible(&Target { kind: parent_kind, name: within })?;
        let listed = |child: &Securable| match kind {
            Kind::Table => child.kind().is_relation(),
            Kind::View => matches!(child.kind(), Kind::View | Kind::MaterializedView),
            _ => child.kind() == kind,
        };
        let found = self.visible_children(&parent, |child| listed(child) && is_like(&child.name, like))?;
        let name = |object: &Securable| object.name.as_str().to_owned();
        let relation = |object: &Securable| [name(&parent), name(object), false.to_string()];
        match kind {
            Kind::Catalog => listing(&["catalog"], &found, |object| [name(object)]),
            Kind::Schema => listing(&["databaseName"], &found, |object| [name(object)]),
            Kind::Table => listing(&["database", "tableName", "isTemporary"], &found, relation),
            Kind::View | Kind::MaterializedView => listing(&["namespace", "viewName", "isTemporary"], &found, relation),
            Kind::Function => listing(&["function"], &found, |object| [object.full_name().to_string()]),
            Kind::ExternalLocation => listing(&["name", "url", "comment"], &found, |object| {
                let url = if let Details::ExternalLocation(location) = &object.details { &location.url } else { "" };
                [name(object), url.to_owned(), object.comment.clone().unwrap_or_default()]
            }),
            Kind::Share | Kind::Recipient | Kind::Provider => {
                let mut listing = Listing::new(&["name", "owner", "comment"]);
                for object in &found {
                    let owner = self.store().principal(object.owner)?;
                    listing.add([&name(object), &owner.name.as_str(), &object.comment.as_deref().unwrap_or_default()]);
                }
                listing.reply()
            }
            _ => listing(&["name"], &found, |object| [name(object)]),
        }
    }

    fn show_principals(&self, kind: PrincipalKind, holding: Option<Name>, like: Option<&str>) -> Result<Reply> {
        let mut found = self.store().principals()?;
        found.retain(|principal| principal.kind == kind && is_like(&principal.name, like));
        if let Some(member) = holding {
            let member = self.caller.as_principal(self.inspectable_principal(&member)?.id)?;
            found.retain(|group| group.id != member.principal().id && member.acts_as(group.id));
        }
        listing(&["name"], &found, |principal| [principal.name.as_str().to_owned()])
    }

    /// Grants on the object and above it. Anyone may list their own; the rest are for managers.
    fn show_grants(&self, principal: Option<Name>, on: &Target) -> Result<Reply> {
        let object = self.visible(on)?;
        let principal = principal.map(|name| self.store().require_principal(&name)).transpose()?;
        if !principal.as_ref().is_some_and(|principal| self.caller.acts_as(principal.id)) {
            let own = format!("To see your own, run: SHOW GRANTS {} ON {}", self.settings.principal, object.as_sql());
            self.enforce(self.caller.may_inspect(&object)?)
                .map_err(|error| error.class.error(format_args!("{}\n{own}", error.message)))?;
        }
        let only = principal.map(|principal| self.caller.as_principal(principal.id)).transpose()?;
        let mut listing = Listing::new(&["Principal", "ActionType", "ObjectType", "ObjectKey"]);
        for link in
            object.chain().into_iter().rev().filter(|link| link.id == object.id || link.kind() != Kind::Metastore)
        {
            let first = listing.rows.len();
            for (to, Grant { effect, privilege }) in self.store().grants_on(link.id)? {
                if privilege.applies_to(object.kind()) && only.as_ref().is_none_or(|only| only.acts_as(to)) {
                    let action = format!("{}{privilege}", if effect == Effect::Deny { "DENIED_" } else { "" });
                    listing.add([
                        &self.store().principal(to)?.name.as_str(),
                        &action,
                        &link.kind().keyword(),
                        link.full_name(),
                    ]);
                }
            }
            listing.rows.get_mut(first..).unwrap_or_default().sort();
        }
        listing.reply()
    }

    fn show_tags(&self, object: &Securable) -> Result<Reply> {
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

    fn show_policies(&self, effective: bool, on: &Target, only: Option<Name>) -> Result<Reply> {
        let object = self.visible(on)?;
        self.enforce(self.caller.may_inspect(&object)?)?;
        let mut listing = Listing::new(&["policy_name", "policy_type", "scope_type", "scope", "definition", "comment"]);
        for scope in object.chain().into_iter().filter(|scope| effective || scope.id == object.id) {
            for policy in scope.policies.iter().filter(|policy| only.as_ref().is_none_or(|name| *name == policy.name)) {
                if policy.reaches(&object) || !effective || object.columns.is_empty() {
                    let role = if policy.on_column.is_some() { "COLUMN_MASK" } else { "ROW_FILTER" };
                    let (definition, comment) =
                        (policy.as_sql(self.store(), scope)?, policy.comment.as_deref().unwrap_or_default());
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
            listing.add([policy, &role, &"INHERITED", &policy.source, &(policy.describe(self.store())? + &on), &""]);
        }
        let restricts = |rule: &Rule| rule.filters_rows() || rule.masks_columns();
        for rule in self.store().rules_above(&object)?.iter().filter(|rule| effective && restricts(rule)) {
            if object.columns.is_empty() || self.rule_may_reach(rule, &object)? {
                let role = if rule.filters_rows() { "ROW_FILTER" } else { "COLUMN_MASK" };
                listing.add([&rule.id, &role, &"FILE", &rule.place, &rule.canonical()?, &""]);
            }
        }
        if let Some(name) = only.filter(|_| listing.rows.is_empty()) {
            bail!(NotFound("POLICY"), "There is no policy {name} on {object}.");
        }
        listing.reply()
    }
}
