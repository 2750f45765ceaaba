//! The REST API of the open-source Unity Catalog. What changes something is turned into SQL.

mod changes;
mod columns;
mod create;
mod describe;
mod fields;
mod permissions;

use axum::extract::{Path, Query};
use axum::routing::{get, post};
use axum::{Extension, Json};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use describe::describe;
use lakewarden_engine::Kind;
use lakewarden_policies::{FullName, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::gate::Input;
use super::{Caller, Reply, Routes};
use crate::errors::invalid;

const MAX_PAGE: usize = 1_000;

/// What a route is about, with the name of its lists.
#[derive(Clone, Copy)]
struct Collection(Kind, &'static str);

pub(super) fn routes() -> Routes {
    let collections = [
        (Kind::Catalog, "catalogs"),
        (Kind::Schema, "schemas"),
        (Kind::Table, "tables"),
        (Kind::Function, "functions"),
    ];
    let others = Routes::new()
        .route("/permissions/{kind}/{name}", get(permissions::get).patch(permissions::change))
        .route("/delta/v1/catalogs/{catalog}/schemas/{schema}/tables/{table}", get(delta_table))
        .route("/temporary-table-credentials", post(table_credentials));
    collections.into_iter().fold(others, |routes, (kind, plural)| {
        let (mut item, about) = (get(one).delete(changes::delete), Extension(Collection(kind, plural)));
        if matches!(kind, Kind::Catalog | Kind::Schema) {
            item = item.patch(changes::update);
        }
        routes
            .route(&format!("/{plural}"), get(list).post(create::create).layer(about))
            .route(&format!("/{plural}/{{name}}"), item.layer(about))
    })
}

fn full_name(kind: Kind, text: &str) -> Result<FullName> {
    match FullName::parse(text)? {
        name if name.0.len() == kind.lineage().len() => Ok(name),
        _ => bail!(InvalidArgument, "The full name of a {kind} has {} part(s).", kind.lineage().len()),
    }
}

async fn described(caller: &Caller, kind: Kind, name: &FullName) -> Reply<Json<Value>> {
    let parts: Vec<_> = name.0.iter().map(|part| part.as_str()).collect();
    Ok(Json(describe(&caller.session.entry(kind, &parts).await?)))
}

async fn one(
    Extension(caller): Extension<Caller>,
    Extension(Collection(kind, _)): Extension<Collection>,
    Path(name): Path<String>,
) -> Reply<Json<Value>> {
    described(&caller, kind, &full_name(kind, &name)?).await
}

/// Delta 4.3 asks here first, and takes a 404 for a missing table. This word in the answer makes it use `/tables`.
async fn delta_table(
    Extension(caller): Extension<Caller>,
    Path((catalog, schema, table)): Path<(String, String, String)>,
) -> Reply<()> {
    caller.session.entry(Kind::Table, &[catalog, schema, table]).await?;
    Err(invalid("UnsupportedTableFormatException: Read this table through /api/2.1/unity-catalog/tables.").into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    catalog_name: Option<String>,
    schema_name: Option<String>,
    max_results: Option<usize>,
    page_token: Option<String>,
}

async fn list(
    Extension(caller): Extension<Caller>,
    Extension(Collection(kind, plural)): Extension<Collection>,
    Query(page): Query<Page>,
) -> Reply<Json<Value>> {
    let parent = [(page.catalog_name, "catalog_name"), (page.schema_name, "schema_name")]
        .into_iter()
        .take(kind.lineage().len() - 1);
    let parent = parent
        .map(|(name, key)| name.ok_or_else(|| invalid(format_args!("Give the parameter {key}."))))
        .collect::<Result<Vec<_>>>()?;
    // A token is the last name of the page before, so it holds while objects come and go.
    let after = BASE64_URL_SAFE_NO_PAD
        .decode(page.page_token.unwrap_or_default())
        .ok()
        .and_then(|name| String::from_utf8(name).ok());
    let after = after.ok_or_else(|| invalid("The page_token is none that this server gave."))?;
    // DuckDB, and older connectors for Spark, name no size and never ask for a second page.
    let size = page.max_results.filter(|size| *size > 0).map_or(usize::MAX - 1, |size| size.min(MAX_PAGE));
    let mut entries = caller.session.entries(kind, &parent, &after, size + 1).await?;
    let has_more = entries.len() > size;
    entries.truncate(size);
    let token = entries
        .last()
        .and_then(|last| last.name.last())
        .filter(|_| has_more)
        .map(|name| BASE64_URL_SAFE_NO_PAD.encode(name));
    Ok(Json(json!({plural: entries.iter().map(describe).collect::<Vec<_>>(), "next_page_token": token})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    table_id: String,
    operation: Operation,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Operation {
    Read,
    ReadWrite,
}

async fn table_credentials(Extension(caller): Extension<Caller>, Input(wanted): Input<Wanted>) -> Reply<Json<Value>> {
    let id = wanted.table_id.parse().ok().and_then(|id: Uuid| id.as_u128().try_into().ok()).unwrap_or_default();
    let access = caller.session.table_access(id, wanted.operation == Operation::ReadWrite).await?;
    let keys = access.aws.map(|keys| {
        json!({"access_key_id": keys.access_key_id, "secret_access_key": keys.secret_access_key, "session_token": keys.session_token})
    });
    Ok(Json(json!({"aws_temp_credentials": keys, "expiration_time": access.expires_at * 1_000, "url": access.url})))
}
