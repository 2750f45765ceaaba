//! What an adapter that follows this server sends and fetches beside the module.

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Json};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, stream};
use lakewarden_engine::{Impact, Outcome, Privilege};
use lakewarden_policies::{ErrorClass, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::gate::Input;
use super::{Caller, Reply, Routes};
use crate::errors::{internal, invalid};
use crate::plain::plain_batch;

const MAX_REPORTS: usize = 1_000;

pub(super) fn routes() -> Routes {
    Routes::new().route("/decisions", post(report)).route("/rows", post(rows))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reports {
    decisions: Vec<Report>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Report {
    principal: String,
    workspace: Option<String>,
    action: String,
    resource: String,
    dialect: Option<String>,
    allow: bool,
    restricted: bool,
    time: i64,
}

/// The record is the token's own, since only its principal vouches for what was decided.
async fn report(Extension(caller): Extension<Caller>, reports: Reply<Input<Reports>>) -> Reply<Json<Value>> {
    caller.session.require(Privilege::ReadPolicies, "reportDecisions").await?;
    let reports = reports?.0.decisions;
    if reports.len() > MAX_REPORTS {
        return Err(ErrorClass::LimitExceeded
            .error(format_args!("Report at most {MAX_REPORTS} decisions at once."))
            .into());
    }
    let times: Option<Vec<_>> = reports.iter().map(|report| chrono::DateTime::from_timestamp(report.time, 0)).collect();
    let times = times.ok_or_else(|| invalid("A time is out of range."))?;
    for (Report { principal, workspace, action, resource, dialect, allow, restricted, .. }, time) in
        reports.into_iter().zip(times)
    {
        let (workspace, dialect) = (workspace.as_deref().unwrap_or("default"), dialect.unwrap_or_default());
        let rows = if restricted { ", restricted" } else { "" };
        let text =
            format!("-- {action:?} by {principal:?} on {resource:?} in {workspace:?} for {dialect:?} at {time}{rows}");
        caller.session.record(if allow { "adapterAllow" } else { "adapterDeny" }, &text).await?;
    }
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fetch {
    query: String,
}

/// An Arrow stream of raw rows. A filtered mapping table could widen a policy that has `NOT EXISTS`.
async fn rows(Extension(caller): Extension<Caller>, Input(Fetch { query }): Input<Fetch>) -> Reply<impl IntoResponse> {
    let mut session = caller.session.fork().for_raw_rows();
    let outcome = match session.impact(&query).await {
        // The statement's own failure is the one that is audited.
        Ok(Impact::Reads) | Err(_) => Some(session.sql(&query).await?),
        Ok(_) => None,
    };
    let Some(Outcome::Rows(rows)) = outcome else { return Err(invalid("This route takes one query.").into()) };
    let mut writer = StreamWriter::try_new(Vec::new(), &plain_batch(&RecordBatch::new_empty(rows.schema()))?.schema())
        .map_err(internal)?;
    let encode = move |batch: Option<Result<RecordBatch>>| {
        match batch {
            Some(batch) => writer.write(&plain_batch(&batch?)?),
            None => writer.finish(),
        }
        .map_err(internal)?;
        Ok::<_, lakewarden_policies::Error>(Bytes::from(std::mem::take(writer.get_mut())))
    };
    let body = Body::from_stream(rows.map(Some).chain(stream::iter([None])).map(encode));
    Ok(([(CONTENT_TYPE, "application/vnd.apache.arrow.stream")], body))
}
