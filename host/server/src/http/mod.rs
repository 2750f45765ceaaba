//! The HTTP port. Every route but `/health`, the explorer's and Iceberg's files, and those of [`browser`] and [`sharing`] is behind [`gate`].

mod adapters;
mod browser;
mod decisions;
mod explorer;
mod gate;
mod iceberg;
mod once;
mod page;
mod quota;
mod ranges;
mod remote;
mod scim;
mod sharing;
mod trino;
mod unity;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json, Router};
use gate::Reply;
pub(crate) use gate::{Caller, admit};
pub(crate) use iceberg::files::keep_removing_snapshots;
use lakewarden_engine::Privilege;
use lakewarden_policies::ErrorClass;
use serde_json::json;

use crate::server::Shared;

type Routes = Router<Arc<Shared>>;

pub(crate) fn router(shared: &Arc<Shared>) -> Router {
    let decisions = Arc::new(decisions::Decisions::new());
    Router::new()
        .route("/metrics", get(metrics))
        .route("/api/lakewarden/v1/policy.wasm", get(decisions::module))
        .nest("/api/lakewarden/v1", remote::routes(shared).merge(adapters::routes()))
        .nest("/api/lakewarden/v1/explorer", explorer::routes())
        .nest("/api/2.1/unity-catalog", unity::routes())
        .nest(iceberg::ROOT, iceberg::routes())
        .nest(scim::ROOT, scim::routes())
        .nest(trino::ROOT, trino::routes())
        .fallback(async || Reply::<()>::Err(ErrorClass::NotFound("ROUTE").error("There is no such route.").into()))
        .layer(from_fn_with_state(Arc::new(once::Requests::new(shared.engine.database().cloned())), once::run_once))
        .layer(Extension(decisions))
        .layer(DefaultBodyLimit::disable())
        .layer(from_fn_with_state(shared.clone(), gate::gate))
        .route("/health", get(health))
        .merge(page::routes())
        .merge(browser::routes())
        .merge(iceberg::files::routes())
        .nest(lakewarden_engine::sharing::ROOT, sharing::routes(shared))
        .with_state(shared.clone())
}

async fn health(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    // The log says why. This route needs no token.
    // Strangers must not be able to keep the connections to a database busy.
    match shared.health.is_ready() && (shared.engine.database().is_some() || shared.engine.version().is_ok()) {
        true => (axum::http::StatusCode::OK, Json(json!({"status": "ok"}))),
        false => (axum::http::StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "not ready"}))),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>, Extension(caller): Extension<Caller>) -> Reply<impl IntoResponse> {
    caller.session.require(Privilege::ReadMetrics, "readMetrics").await?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], shared.metrics.text()?))
}
