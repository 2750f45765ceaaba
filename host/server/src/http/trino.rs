//! The protocol of Trino's Open Policy Agent plugin. The answers are those of `policy.wasm`.
//!
//! An operation that is not named here is denied. Trino's own idea of a user's groups is not used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::post;
use axum::{Extension, Json};
use lakewarden_policies::sql::quote_name;
use lakewarden_policies::{ErrorClass, FullName, Result};
use lakewarden_portable::Policies;
use serde::Deserialize;
use serde_json::{Value, json};

use super::decisions::Decisions;
use super::gate::Input;
use super::{Caller, Reply, Routes};
use crate::errors::blocking;
use crate::server::Shared;

pub(super) const ROOT: &str = "/v1/data/trino";
/// The audit gets the answer to each of these.
const ROW_OPERATIONS: [&str; 6] = [
    "SelectFromColumns",
    "CreateViewWithSelectFromColumns",
    "InsertIntoTable",
    "DeleteFromTable",
    "UpdateTableColumns",
    "TruncateTable",
];

#[derive(Deserialize)]
struct Request {
    input: Question,
}

#[derive(Deserialize)]
struct Question {
    context: Context,
    action: Action,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Context {
    identity: Identity,
    query_id: Option<String>,
}

#[derive(Deserialize)]
struct Identity {
    user: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    operation: String,
    #[serde(default)]
    resource: Resource,
    #[serde(default)]
    filter_resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
struct Resource {
    /// Trino sets one of these.
    #[serde(alias = "catalog", alias = "schema", alias = "table", alias = "column", default)]
    object: Object,
    user: Option<Identity>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    #[serde(alias = "name")]
    catalog_name: Option<String>,
    schema_name: Option<String>,
    table_name: Option<String>,
    column_name: Option<String>,
    #[serde(default)]
    columns: Vec<String>,
}

impl Action {
    /// Those whose filters or masks the answer can rest on. A listing of tables rests on none.
    fn tables(&self) -> Vec<FullName> {
        let resources =
            self.filter_resources.iter().chain([&self.resource]).filter(|_| self.operation != "FilterTables");
        let names: BTreeSet<_> =
            resources.filter_map(|resource| FullName::parse(&resource.object.name(3)?).ok()).collect();
        names.into_iter().collect()
    }
}

impl Object {
    fn name(&self, depth: usize) -> Option<String> {
        let parts = [&self.catalog_name, &self.schema_name, &self.table_name].into_iter().take(depth);
        Some(parts.map(|part| part.as_deref().map(quote_name)).collect::<Option<Vec<_>>>()?.join("."))
    }

    fn is_in_system(&self) -> bool {
        self.catalog_name.as_deref() == Some("system")
    }
}

#[derive(Default, Deserialize)]
struct Decision {
    allow: bool,
    row_filter: Option<String>,
    masks: BTreeMap<String, String>,
    columns: Vec<String>,
    lookups: Vec<String>,
    lookup_owners: Vec<String>,
    /// As whom Trino is to read the mapping tables.
    #[serde(skip)]
    identity: Option<String>,
}

impl Decision {
    fn is_unrestricted(&self) -> bool {
        self.allow && self.row_filter.is_none() && self.masks.is_empty()
    }

    fn expression(&self, sql: &str) -> Value {
        match &self.identity {
            Some(identity) => json!({"expression": sql, "identity": identity}),
            None => json!({"expression": sql}),
        }
    }

    fn shows(&self, column: &str) -> bool {
        self.allow && self.columns.iter().any(|known| known.to_lowercase() == column.to_lowercase())
    }
}

struct Judge<'a> {
    policies: &'a Policies,
    user: &'a str,
    workspace: &'a str,
    query: Option<&'a str>,
    denials: &'a Denials,
}

/// By query, user and table. Trino drops the mask of a column that it may not select, and counts on its last check to
/// fail too. A grant between the two checks would show the raw column, so a denial holds for the rest of its query.
type Denials = moka::sync::Cache<[String; 3], ()>;

const MAX_DENIALS: u64 = 100_000;
const PLANNING_TIME: Duration = Duration::from_secs(900);

impl Judge<'_> {
    /// Never with the feature `views`, since Trino would not run a view's governed query.
    fn ask(&self, user: &str, action: &str, resource: Option<&str>) -> Decision {
        let request = json!({
            "principal": user, "workspace": self.workspace, "action": action, "resource": resource,
            "dialect": "trino", "features": ["lookups"], "now": chrono::Utc::now().timestamp(),
        });
        serde_json::from_slice(&self.policies.decide(request.to_string().as_bytes())).unwrap_or_default()
    }

    /// Trino applies the policies of a mapping table for the identity that reads it, and needs that to read the table too.
    fn decide(&self, action: &str, resource: Option<String>) -> Decision {
        let decision = self.ask(self.user, action, resource.as_deref());
        if decision.lookups.is_empty() {
            return decision;
        }
        let fits = |reader: &&str| {
            self.ask(reader, "select", resource.as_deref()).allow
                && decision.lookups.iter().all(|table| self.ask(reader, "select", Some(table)).is_unrestricted())
        };
        let reader = decision.lookup_owners.iter().map(String::as_str).chain([self.user]).find(fits).map(str::to_owned);
        match reader {
            None => Decision::default(),
            identity => Decision { identity, ..decision },
        }
    }

    fn may_enter(&self) -> bool {
        self.decide("use_workspace", Some(quote_name(self.workspace))).allow
    }

    /// Trino fills these tables itself, and asks about each row.
    fn may_read_metadata(&self, object: &Object) -> bool {
        match object.schema_name.as_deref() {
            Some("jdbc" | "metadata") if object.is_in_system() => self.may_enter(),
            Some("information_schema") => self.decide("use_catalog", object.name(1)).allow,
            _ => false,
        }
    }

    fn allows(&self, operation: &str, Resource { object, user }: &Resource) -> bool {
        let is_unrestricted = |action| self.decide(action, object.name(3)).is_unrestricted();
        match operation {
            "ExecuteQuery" | "SetSystemSessionProperty" => self.may_enter(),
            "ViewQueryOwnedBy" | "FilterViewQueryOwnedBy" | "KillQueryOwnedBy" => {
                user.as_ref().is_some_and(|owner| owner.user == self.user) && self.may_enter()
            }
            "AccessCatalog" if object.is_in_system() => self.may_enter(),
            "AccessCatalog" | "FilterCatalogs" | "ShowSchemas" => self.decide("use_catalog", object.name(1)).allow,
            "FilterSchemas" | "ShowTables" | "ShowFunctions" => {
                self.may_read_metadata(object) || self.decide("use_schema", object.name(2)).allow
            }
            "FilterTables" | "ShowColumns" | "FilterColumns" | "SelectFromColumns" => {
                let decision = self.decide("select", object.name(3));
                let key = self.query.zip(object.name(3)).filter(|_| operation == "SelectFromColumns");
                let key = key.map(|(query, table)| [query.to_owned(), self.user.to_owned(), table]);
                key.iter().filter(|_| !decision.allow).for_each(|key| self.denials.insert(key.clone(), ()));
                let was_denied = key.is_some_and(|key| self.denials.contains_key(&key));
                // A column that the policies do not know, such as `$path`, has no mask that could be right.
                self.may_read_metadata(object)
                    || (decision.allow && !was_denied && object.columns.iter().all(|column| decision.shows(column)))
            }
            // Trino asks this of a view's owner, and would apply the owner's policies in the place of the caller's.
            "CreateViewWithSelectFromColumns" => {
                let decision = self.decide("select", object.name(3));
                self.may_read_metadata(object)
                    || (decision.is_unrestricted() && object.columns.iter().all(|column| decision.shows(column)))
            }
            "InsertIntoTable" | "DeleteFromTable" | "UpdateTableColumns" | "TruncateTable" => is_unrestricted("modify"),
            // It shows the table's folder.
            "ShowCreateTable" => self.decide("external_use_schema", object.name(2)).allow && is_unrestricted("select"),
            _ => false,
        }
    }

    fn batch(&self, Action { operation, filter_resources, .. }: &Action) -> Vec<usize> {
        match filter_resources.as_slice() {
            // Here the positions are those of the one table's columns.
            [Resource { object, .. }] if operation == "FilterColumns" => {
                let (decision, is_metadata) = (self.decide("select", object.name(3)), self.may_read_metadata(object));
                (0..)
                    .zip(&object.columns)
                    .filter(|(_, column)| is_metadata || decision.shows(column))
                    .map(|(position, _)| position)
                    .collect()
            }
            all => (0..)
                .zip(all)
                .filter(|(_, resource)| self.allows(operation, resource))
                .map(|(position, _)| position)
                .collect(),
        }
    }

    /// To Trino no filter means all rows, so a denial is a filter too.
    fn row_filter(&self, table: &Object) -> Option<Value> {
        match self.decide("select", table.name(3)) {
            decision if decision.allow => decision.row_filter.as_ref().map(|filter| decision.expression(filter)),
            _ if self.may_read_metadata(table) => None,
            _ => Some(json!({"expression": "false"})),
        }
    }

    fn masks<'a>(&self, columns: impl Iterator<Item = &'a Object>) -> Vec<Option<Value>> {
        let mut tables = BTreeMap::new();
        let mask = |column: &Object| {
            let decision = tables.entry(column.name(3)).or_insert_with(|| self.decide("select", column.name(3)));
            match column.column_name.as_deref().map(str::to_lowercase) {
                Some(name) if decision.shows(&name) => decision
                    .masks
                    .iter()
                    .find(|(masked, _)| masked.to_lowercase() == name)
                    .map(|(_, mask)| decision.expression(mask)),
                _ if self.may_read_metadata(column) => None,
                _ => Some(json!({"expression": "NULL"})),
            }
        };
        columns.map(mask).collect()
    }

    fn answer(&self, rule: &str, action: &Action) -> Result<Value> {
        Ok(match rule {
            "allow" => json!(self.allows(&action.operation, &action.resource)),
            "batch" => json!(self.batch(action)),
            "rowFilters" => self.row_filter(&action.resource.object).into_iter().collect(),
            "columnMask" => json!(self.masks([&action.resource.object].into_iter()).pop().flatten()),
            "batchColumnMasks" => {
                let masks = self.masks(action.filter_resources.iter().map(|resource| &resource.object));
                (0..)
                    .zip(masks)
                    .filter_map(|(index, mask): (usize, _)| Some(json!({"index": index, "viewExpression": mask?})))
                    .collect()
            }
            _ => {
                return Err(ErrorClass::NotFound("ROUTE")
                    .error("The rules are allow, batch, rowFilters, columnMask and batchColumnMasks."));
            }
        })
    }
}

pub(super) fn routes() -> Routes {
    let denials = Denials::builder().max_capacity(MAX_DENIALS).time_to_live(PLANNING_TIME).build();
    Routes::new().route("/{rule}", post(ask)).layer(Extension(denials))
}

async fn ask(
    State(shared): State<Arc<Shared>>,
    Extension(decisions): Extension<Arc<Decisions>>,
    Extension(denials): Extension<Denials>,
    Extension(caller): Extension<Caller>,
    Path(rule): Path<String>,
    request: Reply<Input<Request>>,
) -> Reply<Json<Value>> {
    let tables = request.as_ref().map(|request| request.0.input.action.tables()).unwrap_or_default();
    let policies = decisions.policies(&shared, &caller, tables).await?;
    let Question { context, action } = request?.0.input;
    let (session, object) = (caller.session.clone(), &action.resource.object);
    let touches_rows = rule == "allow" && ROW_OPERATIONS.contains(&action.operation.as_str());
    let asked = touches_rows.then(|| {
        let (user, table) = (&context.identity.user, object.name(3).unwrap_or_default());
        format!("-- {} by {user:?} on {table:?} {:?}", action.operation, object.columns)
    });
    let answer = blocking(move || {
        Judge {
            policies: &policies,
            user: &context.identity.user,
            workspace: session.workspace(),
            query: context.query_id.as_deref(),
            denials: &denials,
        }
        .answer(&rule, &action)
    })
    .await?;
    if let Some(asked) = asked {
        caller.session.record(if answer == true { "trinoAllow" } else { "trinoDeny" }, &asked).await?;
    }
    Ok(Json(match answer {
        Value::Null => json!({}),
        result => json!({"result": result}),
    }))
}
