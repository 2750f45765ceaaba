//! The protocol of Trino's Open Policy Agent plugin. The answers are those of `policy.wasm`.
//!
//! An operation that is not named here is denied. Trino's own idea of a user's groups is not used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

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
const ROW_OPERATIONS: [&str; 5] =
    ["SelectFromColumns", "InsertIntoTable", "DeleteFromTable", "UpdateTableColumns", "TruncateTable"];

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
struct Context {
    identity: Identity,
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
}

impl Decision {
    fn shows(&self, column: &str) -> bool {
        self.allow && self.columns.iter().any(|known| known.to_lowercase() == column.to_lowercase())
    }
}

struct Judge<'a> {
    policies: &'a Policies,
    user: &'a str,
    workspace: &'a str,
}

impl Judge<'_> {
    fn decide(&self, action: &str, resource: Option<String>) -> Decision {
        let request = json!({"principal": self.user, "workspace": self.workspace, "action": action, "resource": resource, "dialect": "trino"});
        serde_json::from_slice(&self.policies.decide(request.to_string().as_bytes())).unwrap_or_default()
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
        let is_unrestricted = |action| {
            let decision = self.decide(action, object.name(3));
            decision.allow && decision.row_filter.is_none() && decision.masks.is_empty()
        };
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
                // A column that the policies do not know, such as `$path`, has no mask that could be right.
                self.may_read_metadata(object)
                    || (decision.allow && object.columns.iter().all(|column| decision.shows(column)))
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
    fn row_filter(&self, table: &Object) -> Option<String> {
        match self.decide("select", table.name(3)) {
            Decision { allow: true, row_filter, .. } => row_filter,
            _ if self.may_read_metadata(table) => None,
            _ => Some("false".to_owned()),
        }
    }

    fn masks<'a>(&self, columns: impl Iterator<Item = &'a Object>) -> Vec<Option<String>> {
        let mut tables = BTreeMap::new();
        let mask = |column: &Object| {
            let decision = tables.entry(column.name(3)).or_insert_with(|| self.decide("select", column.name(3)));
            match column.column_name.as_deref().map(str::to_lowercase) {
                Some(name) if decision.shows(&name) => decision
                    .masks
                    .iter()
                    .find(|(masked, _)| masked.to_lowercase() == name)
                    .map(|(_, mask)| mask.clone()),
                _ if self.may_read_metadata(column) => None,
                _ => Some("NULL".to_owned()),
            }
        };
        columns.map(mask).collect()
    }

    fn answer(&self, rule: &str, action: &Action) -> Result<Value> {
        let expression = |text: String| json!({"expression": text});
        Ok(match rule {
            "allow" => json!(self.allows(&action.operation, &action.resource)),
            "batch" => json!(self.batch(action)),
            "rowFilters" => self.row_filter(&action.resource.object).into_iter().map(expression).collect(),
            "columnMask" => json!(self.masks([&action.resource.object].into_iter()).pop().flatten().map(expression)),
            "batchColumnMasks" => {
                let masks = self.masks(action.filter_resources.iter().map(|resource| &resource.object));
                (0..)
                    .zip(masks)
                    .filter_map(|(index, mask): (usize, _)| {
                        Some(json!({"index": index, "viewExpression": expression(mask?)}))
                    })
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
    Routes::new().route("/{rule}", post(ask))
}

async fn ask(
    State(shared): State<Arc<Shared>>,
    Extension(decisions): Extension<Arc<Decisions>>,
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
        Judge { policies: &policies, user: &context.identity.user, workspace: session.workspace() }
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
