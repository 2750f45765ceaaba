//! Iceberg's REST catalog, for reading. A warehouse is a catalog, a namespace is a schema, and views are tables.

pub(super) mod files;

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Extension, Json};
use lakewarden_engine::Kind;
use lakewarden_iceberg::ScanRequest;
use lakewarden_policies::{Error, ErrorClass, FullName, Name, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::gate::{Input, Refusal};
use super::{Caller, Reply, Routes};
use crate::errors::invalid;
use crate::server::Shared;

pub(super) const ROOT: &str = "/api/2.1/unity-catalog/iceberg-rest";

const ENDPOINTS: [&str; 7] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/plan",
];

type Who = Extension<Caller>;

pub(super) fn routes() -> Routes {
    let exists = |kind| {
        async move |Extension(caller): Who, Path(name): Path<Vec<String>>| {
            caller.session.entry(kind, &name).await.map(|_| StatusCode::NO_CONTENT).map_err(Refusal)
        }
    };
    let read_only = async || {
        let error = ErrorClass::UnsupportedStatement
            .error("This catalog only lists, loads and scans tables. Change them in SQL.");
        (StatusCode::NOT_ACCEPTABLE, Refusal(error))
    };
    let schema = "/v1/catalogs/{catalog}/namespaces/{schema}";
    Routes::new()
        .route("/v1/config", get(config))
        .route("/v1/catalogs/{catalog}/namespaces", get(namespaces))
        .route(schema, get(namespace).head(exists(Kind::Schema)))
        .route(&format!("{schema}/tables"), get(tables))
        .route(&format!("{schema}/tables/{{table}}"), get(load).head(exists(Kind::Table)))
        .route(&format!("{schema}/tables/{{table}}/plan"), post(plan))
        .method_not_allowed_fallback(read_only)
        .fallback(read_only)
}

/// Clients pick their exception by its `type`.
pub(super) fn error(status: StatusCode, error: &Error) -> Json<Value> {
    let kind = match (error.class, status.as_u16()) {
        (ErrorClass::NotFound("CATALOG"), _) => "NoSuchWarehouseException",
        (ErrorClass::NotFound("SCHEMA"), _) => "NoSuchNamespaceException",
        (_, 401) => "NotAuthorizedException",
        (_, 403) => "ForbiddenException",
        (_, 404) => "NoSuchTableException",
        (_, 406) => "UnsupportedOperationException",
        (_, 500..) => "ServiceFailureException",
        _ => "BadRequestException",
    };
    Json(json!({"error": {"message": error.to_string(), "type": kind, "code": status.as_u16()}}))
}

#[derive(Deserialize)]
struct Options {
    warehouse: Option<String>,
    parent: Option<String>,
}

async fn config(Extension(caller): Who, Query(options): Query<Options>) -> Reply<Json<Value>> {
    let catalog = options.warehouse.filter(|name| !name.is_empty()).unwrap_or_else(|| "main".to_owned());
    caller.session.entry(Kind::Catalog, &[&catalog]).await?;
    let prefix =
        format!("catalogs/{}", utf8_percent_encode(&catalog, NON_ALPHANUMERIC).to_string().replace("%5F", "_"));
    Ok(Json(
        json!({"defaults": {"scan-planning-mode": "server"}, "overrides": {"prefix": prefix}, "endpoints": ENDPOINTS}),
    ))
}

/// The protocol lets a server give a whole list in one page.
async fn names(caller: &Caller, kind: Kind, parent: &[String]) -> Result<impl Iterator<Item = String>> {
    Ok(caller.session.entries(kind, parent, "", usize::MAX).await?.into_iter().filter_map(|mut entry| entry.name.pop()))
}

async fn namespaces(
    Extension(caller): Who,
    Path(catalog): Path<String>,
    Query(options): Query<Options>,
) -> Reply<Json<Value>> {
    let namespaces: Vec<_> = match options.parent.filter(|parent| !parent.is_empty()) {
        Some(schema) => caller.session.entry(Kind::Schema, &[catalog, schema]).await.map(|_| Vec::new())?,
        None => names(&caller, Kind::Schema, &[catalog]).await?.map(|name| [name]).collect(),
    };
    Ok(Json(json!({"namespaces": namespaces})))
}

async fn namespace(Extension(caller): Who, Path(name): Path<Vec<String>>) -> Reply<Json<Value>> {
    let mut entry = caller.session.entry(Kind::Schema, &name).await?;
    entry.properties.extend(entry.comment.map(|comment| ("comment".to_owned(), comment)));
    Ok(Json(json!({"namespace": [entry.name.last()], "properties": entry.properties})))
}

async fn tables(Extension(caller): Who, Path(schema): Path<Vec<String>>) -> Reply<Json<Value>> {
    let tables =
        names(&caller, Kind::Table, &schema).await?.map(|name| json!({"namespace": [schema.last()], "name": name}));
    Ok(Json(json!({"identifiers": tables.collect::<Vec<_>>()})))
}

fn full_name(parts: &[String]) -> Result<FullName> {
    parts.iter().map(|part| Name::new(part)).collect::<Result<_>>().map(FullName)
}

async fn load(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Who,
    Path(name): Path<Vec<String>>,
    request: Parts,
) -> Reply<Json<Value>> {
    // Without a public URL, the files are where the client has found the catalog.
    let host = request
        .headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .or(request.uri.authority().map(|host| host.as_str()));
    let reached = host.map(|host| format!("http{}://{host}", if shared.has_tls { "s" } else { "" }));
    let endpoint = shared.public_url.clone().or(reached).ok_or_else(|| invalid("The request names no host."))?;
    Ok(Json(shared.iceberg.load(&caller.session, &full_name(&name)?, &endpoint, shared.statement_limit).await?))
}

async fn plan(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Who,
    Path(name): Path<Vec<String>>,
    Input(scan): Input<ScanRequest>,
) -> Reply<Json<Value>> {
    Ok(Json(shared.iceberg.plan(&caller.session, &full_name(&name)?, scan).await?))
}
