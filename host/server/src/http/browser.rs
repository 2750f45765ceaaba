//! Signing in to the explorer by OIDC. The server trades the code, so that the page talks to no other origin.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json};
use lakewarden_policies::{ErrorClass, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Routes;
use super::gate::{Input, Refusal, Reply};
use crate::audit::PerMinute;
use crate::errors::codes;
use crate::oidc::Oidc;
use crate::server::Shared;

const MAX_BODY_BYTES: usize = 64 << 10;
/// Strangers must not be able to make the server flood the issuer.
const MAX_IN_A_MINUTE: u32 = 1_200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Code {
    code: String,
    code_verifier: String,
    redirect_uri: String,
}

type Limit = Extension<Arc<PerMinute>>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/api/lakewarden/v1/oidc", get(start).post(finish))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(Extension(Arc::new(PerMinute::new(MAX_IN_A_MINUTE))))
}

fn provider<'a>(shared: &'a Shared, limit: &PerMinute) -> Result<&'a Oidc> {
    match shared.oidc.as_ref().filter(|oidc| oidc.signs_in_browsers()) {
        None => Err(ErrorClass::NotFound("ROUTE").error("This server has no oidc_client_id.")),
        Some(_) if !limit.allows_another() => bail!(LimitExceeded, "Too many are signing in. Try again in a minute."),
        Some(oidc) => Ok(oidc),
    }
}

fn respond(outcome: Result<Value>) -> Response {
    match outcome {
        Ok(body) => ([(CACHE_CONTROL, "no-store")], Json(body)).into_response(),
        Err(error) => {
            (codes(error.class).http, Json(json!({"error_code": error.class.to_string(), "message": error.message})))
                .into_response()
        }
    }
}

async fn start(State(shared): State<Arc<Shared>>, Extension(limit): Limit) -> Response {
    respond(async { provider(&shared, &limit)?.authorization().await }.await)
}

async fn finish(State(shared): State<Arc<Shared>>, Extension(limit): Limit, body: Reply<Input<Code>>) -> Response {
    let token = async {
        let Input(Code { code, code_verifier, redirect_uri }) = body.map_err(|Refusal(error)| error)?;
        provider(&shared, &limit)?.redeem(&code, &code_verifier, &redirect_uri).await
    };
    respond(token.await.map(|token| json!({"token": token})))
}
