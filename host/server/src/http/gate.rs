//! What every request passes: signing in, the limits on its body, and the wording of its error.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{FromRequest, MatchedPath, Request, State};
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_LENGTH, USER_AGENT, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use lakewarden_engine::{OpenTransaction, Session};
use lakewarden_policies::{Error, ErrorClass, Result};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{iceberg, remote, scim, trino};
use crate::client::ClientConnection;
use crate::errors::{codes, internal, invalid};
use crate::listen::STALL_TIME;
use crate::server::Shared;

const WORKSPACE_HEADER: &str = "x-lakewarden-workspace";

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) session: Arc<Session>,
    pub(crate) token: Arc<str>,
    pub(crate) client: Arc<ClientConnection>,
    /// The one that a request of Flight SQL names.
    pub(crate) transaction: Option<OpenTransaction>,
}

pub(super) type Reply<T> = Result<T, Refusal>;

/// [`gate`] words it for the protocol of the route.
#[derive(Clone)]
pub(super) struct Refusal(pub(super) Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (codes(self.0.class).http, axum::Extension(self)).into_response()
    }
}

/// A JSON body, whatever type the client gives it.
pub(super) struct Input<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Input<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        let bytes = Bytes::from_request(request, state).await.map_err(invalid)?;
        Ok(Self(
            serde_json::from_slice(&bytes)
                .map_err(|error| invalid(format_args!("The body cannot be read: {error}.")))?,
        ))
    }
}

/// Trino's plugin can send no header, so its routes take their token and workspace from the URL.
fn from_url(request: &Request, name: &str) -> Option<String> {
    let query = request.uri().query().filter(|_| request.uri().path().starts_with(trino::ROOT))?;
    url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

pub(super) fn token_of(request: &Request) -> Option<String> {
    let Some(header) = request.headers().get(AUTHORIZATION) else { return from_url(request, "token") };
    let (scheme, value) = header.to_str().ok()?.trim().split_once(' ')?;
    match scheme.to_lowercase().as_str() {
        "bearer" => Some(value.trim().to_owned()),
        "basic" => {
            let pair =
                String::from_utf8(BASE64_STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?).ok()?;
            Some(pair.rsplit_once(':')?.1.to_owned())
        }
        _ => None,
    }
}

/// Signs the request in, and leaves its [`Caller`] among its extensions.
pub(crate) async fn admit(shared: &Shared, request: &mut Request) -> Result<()> {
    let client = request
        .extensions()
        .get::<Arc<ClientConnection>>()
        .cloned()
        .ok_or_else(|| internal("The request has no connection."))?;
    let agent = request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok()).map(str::to_owned);
    let Some(token) = token_of(request) else {
        let error = ErrorClass::Unauthenticated.error("Send a token, in the header `Authorization: Bearer TOKEN`.");
        shared.refuse(&client, client.origin(agent.as_deref()), &error);
        return Err(error);
    };
    let workspace =
        request.headers().get(WORKSPACE_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned());
    let workspace = workspace.or_else(|| from_url(request, "workspace"));
    let session =
        shared.sign_in(&client, agent.as_deref(), (None, &token), workspace.as_deref().unwrap_or("default")).await?;
    let permitted = client.take_permit(shared, &session);
    request.extensions_mut().insert(Caller {
        session: Arc::new(session),
        token: token.into(),
        client,
        transaction: None,
    });
    permitted.inspect_err(|_| {
        request.extensions_mut().insert(StatusCode::SERVICE_UNAVAILABLE);
    })
}

pub(super) async fn whole_body(shared: &Shared, request: &mut Request) -> Result<()> {
    let is_upload = remote::is_upload(request.uri().path());
    let limit = if is_upload { shared.upload_bytes } else { shared.request_bytes };
    let too_large = || ErrorClass::LimitExceeded.error(format_args!("This request may have at most {limit} bytes."));
    let declared = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|declared| declared > limit) {
        return Err(too_large());
    } else if !is_upload {
        let bytes = tokio::time::timeout(STALL_TIME, to_bytes(std::mem::take(request.body_mut()), limit)).await;
        let bytes = bytes.map_err(|_| ErrorClass::Cancelled.error("The request's body took too long to arrive."))?;
        *request.body_mut() = Body::from(bytes.map_err(|_| too_large())?);
    }
    Ok(())
}

pub(super) async fn gate(State(shared): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    // The pattern, since a URL can hold a token or a person's name.
    let route = request.extensions().get::<MatchedPath>().map(|route| route.as_str().to_owned());
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let admitted = async {
        admit(&shared, &mut request).await?;
        whole_body(&shared, &mut request).await
    }
    .await;
    let mut response = match admitted {
        Ok(()) => next.run(request).await,
        Err(error) => {
            (request.extensions().get().copied().unwrap_or(codes(error.class).http), Refusal(error)).into_response()
        }
    };
    let status = response.status();
    if status.is_client_error() || status.is_server_error() {
        let error = match response.extensions_mut().remove::<Refusal>() {
            Some(Refusal(error)) => error,
            // The router's own refusals, such as of a method.
            None => match to_bytes(response.into_body(), shared.request_bytes).await.unwrap_or_default() {
                text if text.is_empty() => invalid(status),
                text => invalid(String::from_utf8_lossy(&text)),
            },
        };
        response = match uri.path() {
            path if path.starts_with(scim::ROOT) => (status, scim::error(status, &error)).into_response(),
            path if path.starts_with(iceberg::ROOT) => (status, iceberg::error(status, &error)).into_response(),
            _ => {
                (status, Json(json!({"error_code": error.class.to_string(), "message": error.message}))).into_response()
            }
        };
    }
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    tracing::info!(%method, route, status = status.as_u16(), "request");
    response
}
