//! Statements in, and lines of JSON out.
//!
//! Each statement gives its `batch` lines, which are Arrow IPC streams in Base64, and then an `end` or an `error`.

use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::channel::mpsc;
use futures::{FutureExt, SinkExt, StreamExt, TryStreamExt, stream};
use lakewarden_engine::{Impact, Outcome, Session};
use lakewarden_policies::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::sessions::Sessions;
use crate::errors::{cancelled, internal};

use crate::http::gate::Input;
use crate::http::{Caller, Reply};
use crate::plain::plain_batch;

#[derive(Deserialize)]
pub(super) struct Script {
    statements: Vec<String>,
    #[serde(default)]
    atomic: bool,
    /// From an earlier `end`, to go on with what `USE` and `PREPARE` have set.
    session: Option<Uuid>,
}

fn line(event: &Value) -> Bytes {
    format!("{event}\n").into()
}

fn batch_line(batch: &RecordBatch) -> Result<Bytes> {
    let batch = &plain_batch(batch)?;
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).map_err(internal)?;
    let bytes = writer.write(batch).and_then(|()| writer.into_inner()).map_err(internal)?;
    Ok(line(&json!({"batch": BASE64_STANDARD.encode(bytes)})))
}

struct Output(mpsc::Sender<Bytes>);

impl Output {
    async fn send(&mut self, line: Bytes) -> Result<()> {
        self.0.send(line).await.map_err(|_| cancelled())
    }
}

async fn run_script(mut session: Session, mut script: Script, sessions: &Sessions, output: &mut Output) -> Result<()> {
    if script.atomic {
        session.begin()?;
    }
    for (number, statement) in (1..).zip(&script.statements) {
        let impact = session.impact(statement).await;

        let (rows, notice) = match session.sql(statement).await? {
            Outcome::Done(done) => (done.rows_written, done.notice),
            Outcome::Rows(mut rows) => {
                output.send(batch_line(&RecordBatch::new_empty(rows.schema()))?).await?;
                while let Some(batch) = rows.try_next().await? {
                    output.send(batch_line(&batch)?).await?;
                }
                (None, rows.notice().map(str::to_owned))
            }
        };
        if impact == Ok(Impact::ChangesSession) {
            sessions.put(&session, *script.session.get_or_insert_with(Uuid::new_v4))?;
        }
        if number == script.statements.len() {
            if script.atomic { session.commit().await } else { session.require_no_transaction() }?;
        }
        let end = json!({"rows": rows, "notice": notice, "session": script.session, "principal": session.principal(), "schema": session.schema()});
        output.send(line(&json!({"end": end}))).await?;
    }
    Ok(())
}

fn error_line(error: Error) -> Bytes {
    line(&json!({"error": {"error_code": error.class.to_string(), "message": error.message}}))
}

pub(super) async fn run(
    Extension(caller): Extension<Caller>,
    Extension(sessions): Extension<Arc<Sessions>>,
    Input(script): Input<Script>,
) -> Reply<impl IntoResponse> {
    let session = sessions.get(&caller.session, script.session)?;
    let (mut client, lines) = mpsc::channel(0);
    let work = async move {
        if let Err(error) = run_script(session, script, &sessions, &mut Output(client.clone())).await {
            // If the client has left, nobody is to be told.
            let _ = client.send(error_line(error)).await;
        }
    };
    // The work is a part of the body, so it ends with the connection.
    let lines = stream::select(lines, work.into_stream().filter_map(|()| std::future::ready(None)));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines.map(Ok::<_, std::convert::Infallible>))))
}
