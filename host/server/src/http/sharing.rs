//! The Delta Sharing protocol. Its callers are recipients, so it has a gate of its own.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{MatchedPath, Path, Query, Request, State};
use axum::http::header::*;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, head, post};
use axum::{Extension, Json};
use lakewarden_engine::audit::Origin;
use lakewarden_engine::sharing::{Part, Question, RecipientSession, json_line};
use lakewarden_policies::{Error, ErrorClass, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Routes;
use super::gate::{token_of, whole_body};
use super::ranges::file_response;
use crate::client::ClientConnection;
use crate::errors::{codes, internal, invalid};
use crate::server::Shared;

const CAPABILITIES: &str = "delta-sharing-capabilities";
const VERSION: &str = "delta-table-version";
const ID_SCHEME: &str = "fileidhash";
const UNAUTHENTICATED: &str = "The token is wrong, expired or revoked, or is not taken from this address.";
const ACTIVATION_PAGE: &str = include_str!("activation.html");
const SPENT_PAGE: &str = include_str!("spent.html");
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

struct Refusal(StatusCode, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.class {
            ErrorClass::SharingError => Self(StatusCode::BAD_REQUEST, error.message),
            ErrorClass::Unauthenticated => Self(StatusCode::UNAUTHORIZED, UNAUTHENTICATED.to_owned()),
            class => Self(codes(class).http, error.message),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = match self.0.as_u16() {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "RESOURCE_DOES_NOT_EXIST",
            429 => "REQUEST_LIMIT_EXCEEDED",
            500.. => "INTERNAL_ERROR",
            _ => "INVALID_PARAMETER_VALUE",
        };
        (self.0, Json(json!({"errorCode": code, "message": self.1}))).into_response()
    }
}

/// Where a request comes from, before it has shown anything.
#[derive(Clone)]
struct Stranger {
    shared: Arc<Shared>,
    client: Arc<ClientConnection>,
    origin: Origin,
}

impl Stranger {
    /// A secret that is refused counts as a refused login, and one that is taken earns the connection a permit.
    fn weigh<T>(&self, outcome: Result<T>) -> Result<T, Refusal> {
        match outcome {
            Ok(_) if !self.client.take_recipient_permit(&self.shared) => Err(Refusal(
                StatusCode::TOO_MANY_REQUESTS,
                "The server has all the connections that it allows.".to_owned(),
            )),
            Ok(value) => Ok(value),
            Err(error) => {
                self.shared.refuse(&self.client, self.origin.clone(), &error);
                Err(error.into())
            }
        }
    }
}

type Who = Extension<Arc<RecipientSession>>;

fn listing(page: Result<Value>) -> Result<Response, Refusal> {
    Ok(([(CONTENT_TYPE, "application/json")], json_line(&page?)).into_response())
}

pub(super) fn routes(shared: &Arc<Shared>) -> Routes {
    let of_table = |part| {
        async move |who: Who, Path(name), Query(question), headers: HeaderMap| {
            table(&who, name, part, question, &headers).await
        }
    };
    let tables = "/shares/{share}/schemas/{schema}/tables";
    Routes::new()
        .route("/shares", get(async |who: Who, Query(question)| listing(who.shares(question).await)))
        .route("/shares/{share}", get(async |who: Who, Path(share)| listing(who.share(share).await)))
        .route(
            "/shares/{share}/schemas",
            get(async |who: Who, Path(share), Query(question)| listing(who.schemas(share, question).await)),
        )
        .route(
            "/shares/{share}/all-tables",
            get(async |who: Who, Path(share), Query(question)| listing(who.tables(share, None, question).await)),
        )
        .route(
            tables,
            get(async |who: Who, Path((share, schema)), Query(question)| {
                listing(who.tables(share, Some(schema), question).await)
            }),
        )
        .route(&format!("{tables}/{{table}}"), head(of_table(Part::Version)))
        .route(&format!("{tables}/{{table}}/version"), get(of_table(Part::Version)))
        .route(&format!("{tables}/{{table}}/metadata"), get(of_table(Part::Metadata)))
        .route(&format!("{tables}/{{table}}/changes"), get(of_table(Part::Changes)))
        .route(&format!("{tables}/{{table}}/query"), post(query))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "There is no such route.".to_owned()))
        .layer(axum::middleware::from_fn(admit))
        .route("/activate/{code}", get(activate).post(activate))
        .route("/files/{id}", get(file))
        .layer(from_fn_with_state(shared.clone(), frame))
}

async fn frame(State(shared): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    // The pattern, since a URL can hold a secret.
    let (method, route) =
        (request.method().clone(), request.extensions().get::<MatchedPath>().map(|route| route.as_str().to_owned()));
    let Some(client) = request.extensions().get::<Arc<ClientConnection>>().cloned() else {
        return Refusal::from(internal("The request has no connection.")).into_response();
    };
    let mut origin = client.origin(request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok()));
    "sharing".clone_into(&mut origin.service);
    request.extensions_mut().insert(Stranger { shared, client, origin });
    let mut response = next.run(request).await;
    let status = response.status();
    if status.is_client_error()
        && status != StatusCode::RANGE_NOT_SATISFIABLE
        && !response.headers().contains_key(CONTENT_SECURITY_POLICY)
        && response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json")
    {
        // The router's own refusals.
        response = Refusal(status, "The request's method, path or parameters are not the protocol's.".to_owned())
            .into_response();
    }
    let headers = [(X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store"), (REFERRER_POLICY, "no-referrer")];
    tracing::info!(%method, route, status = status.as_u16(), "request");
    (headers, response).into_response()
}

async fn admit(
    Extension(stranger): Extension<Stranger>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let token = token_of(&request).unwrap_or_default();
    let mut guest = stranger.weigh(stranger.shared.engine.admit_recipient(&token, stranger.origin.clone()))?;
    whole_body(&stranger.shared, &mut request).await?;
    guest.set_time_limit(stranger.shared.statement_limit);
    request.extensions_mut().insert(Arc::new(guest));
    Ok(next.run(request).await)
}

async fn table(
    guest: &RecipientSession,
    (share, schema, table): (String, String, String),
    part: Part,
    question: Question,
    headers: &HeaderMap,
) -> Result<Response, Refusal> {
    let capabilities = headers.get(CAPABILITIES).and_then(|header| header.to_str().ok()).unwrap_or_default();
    // One scheme of ids serves for both.
    let scheme = headers.get(ID_SCHEME).map(|scheme| scheme.to_str().unwrap_or_default().trim().to_lowercase());
    if scheme.as_deref().is_some_and(|scheme| !["parquet", "delta"].contains(&scheme)) {
        return Err(invalid("The header fileidhash is parquet or delta.").into());
    }
    let answer = guest.table([share, schema, table], part, question, capabilities).await?;
    let version = [(VERSION, answer.version.to_string())];
    if part == Part::Version {
        return Ok(version.into_response());
    }
    let kind = [(CONTENT_TYPE, "application/x-ndjson; charset=utf-8")];
    let scheme = scheme.map(|scheme| [(ID_SCHEME, scheme)]);
    Ok((version, scheme, [(CAPABILITIES, answer.capabilities)], kind, Body::from_stream(answer.body)).into_response())
}

async fn query(
    who: Who,
    Path(name): Path<(String, String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let question = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body[..] });
    table(
        &who,
        name,
        Part::Query,
        question.map_err(|error| invalid(format_args!("The body cannot be read: {error}.")))?,
        &headers,
    )
    .await
}

/// A preview of the link, which asks for no JSON, must not spend it.
async fn activate(
    Extension(stranger): Extension<Stranger>,
    Path(code): Path<String>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    let accepted = headers.get(ACCEPT).and_then(|kinds| kinds.to_str().ok()).unwrap_or_default().to_lowercase();
    let wants_json = accepted.contains("application/json") && !accepted.contains("text/html");
    if method != Method::POST && !(method == Method::GET && wants_json) {
        let (status, page) = match stranger.shared.engine.is_activation_open(&code) {
            Ok(true) => (StatusCode::OK, ACTIVATION_PAGE),
            Ok(false) => (StatusCode::NOT_FOUND, SPENT_PAGE),
            Err(error) => return Refusal::from(error).into_response(),
        };
        return (status, [(CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(page)).into_response();
    }
    match stranger.shared.engine.activate_recipient(&code, stranger.origin.clone()).await {
        Ok(profile) => {
            ([(CONTENT_DISPOSITION, "attachment; filename=\"config.share\"")], Json(profile)).into_response()
        }
        Err(error) => stranger.weigh::<()>(Err(error)).into_response(),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Seal {
    sp: String,
}

async fn file(
    Extension(stranger): Extension<Stranger>,
    Path(id): Path<String>,
    Query(seal): Query<Seal>,
    headers: HeaderMap,
) -> Response {
    let range = headers.get(RANGE).and_then(|range| range.to_str().ok()).map(str::to_owned);
    let file = stranger.shared.engine.shared_file(&id, &seal.sp, range, stranger.origin.clone()).await;
    stranger.weigh(file).map(file_response).into_response()
}
