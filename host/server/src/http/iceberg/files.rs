//! The S3-style endpoint from which Iceberg's clients read snapshots. Its callers show keys, so it has a gate of its own.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, LAST_MODIFIED, USER_AGENT, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use lakewarden_engine::sharing::SharedBytes;
use lakewarden_iceberg::BUCKET;
use lakewarden_policies::{Error, ErrorClass, Result};

use crate::client::ClientConnection;
use crate::errors::blocking;
use crate::http::Routes;
use crate::http::ranges::file_response;
use crate::server::Shared;

const TIDY_EVERY: Duration = Duration::from_secs(300);

pub(in crate::http) fn routes() -> Routes {
    Routes::new().route(&format!("/{BUCKET}/{{*key}}"), get(file))
}

pub(crate) async fn keep_removing_snapshots(shared: Arc<Shared>) {
    loop {
        let shared = shared.clone();
        // A server that does not see the shared home has nothing to remove.
        let _ = blocking(move || shared.iceberg.remove_unused()).await;
        tokio::time::sleep(TIDY_EVERY).await;
    }
}

async fn read(shared: &Shared, client: &ClientConnection, request: &Parts) -> Result<SharedBytes> {
    let origin = client.origin(request.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()));
    let read = async {
        let mut holder = shared.iceberg.admit(request)?;
        holder.session.set_origin(origin.clone());
        holder.session.set_time_limit(Some(shared.statement_limit));
        client.take_permit(shared, &holder.session)?;
        shared.iceberg.read(holder, request).await
    };
    read.await.inspect_err(|error| {
        if error.class == ErrorClass::Unauthenticated {
            shared.refuse(client, origin.clone(), error);
        }
    })
}

/// S3's clients repeat a request after a 5xx, which would run a failed query again and again.
fn refusal(error: &Error) -> Response {
    let (status, code) = match error.class {
        ErrorClass::Unauthenticated | ErrorClass::PermissionDenied => (StatusCode::FORBIDDEN, "AccessDenied"),
        ErrorClass::NotFound(_) => (StatusCode::NOT_FOUND, "NoSuchKey"),
        _ => (StatusCode::BAD_REQUEST, "InvalidRequest"),
    };
    let message = quick_xml::escape::escape(&error.message);
    let body = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?><Error><Code>{code}</Code><Message>{message}</Message></Error>"#
    );
    (status, [(CONTENT_TYPE, "application/xml")], body).into_response()
}

async fn file(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<Arc<ClientConnection>>,
    request: Parts,
) -> Response {
    let response = match read(&shared, &client, &request).await {
        // Clients want both headers, and a file never changes.
        Ok(file) => {
            ([(ETAG, "\"0\""), (LAST_MODIFIED, "Thu, 01 Jan 1970 00:00:01 GMT")], file_response(file)).into_response()
        }
        Err(error) => refusal(&error),
    };
    tracing::info!(method = %request.method, route = BUCKET, status = response.status().as_u16(), "request");
    ([(X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")], response).into_response()
}
