//! Where statements run: in a home, or on a server.

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakewarden_engine::{Outcome, Session};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::failure::{Failure, tell};
use crate::remote::{Refusal, Server, lost};

pub(crate) struct Rows<'a> {
    pub(crate) schema: SchemaRef,
    pub(crate) batches: BoxStream<'a, Result<RecordBatch, Failure>>,
}

pub(crate) enum Answer<'a> {
    Rows(Rows<'a>),
    Done { rows: Option<u64>, notice: Option<String> },
}

pub(crate) enum Connection {
    Local(Session),
    Remote(Remote),
}

pub(crate) struct Remote {
    server: Server,
    last: End,
    /// Those of a script that the server runs as a whole.
    script: Option<Events>,
}

type Events = BoxStream<'static, Result<Event, Failure>>;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Batch(String),
    End(End),
    Error(Refusal),
}

#[derive(Clone, Default, Deserialize)]
struct End {
    rows: Option<u64>,
    notice: Option<String>,
    session: Option<String>,
    principal: String,
    schema: String,
}

fn cut_short() -> Failure {
    lost(std::io::Error::from(std::io::ErrorKind::UnexpectedEof))
}

/// `None` at the statement's end.
async fn next_batch(events: &mut Events, last: &mut End) -> Result<Option<RecordBatch>, Failure> {
    match events.try_next().await?.ok_or_else(cut_short)? {
        Event::Batch(text) => {
            let bytes = BASE64_STANDARD.decode(text).map_err(lost)?;
            StreamReader::try_new(bytes.as_slice(), None)
                .map_err(lost)?
                .next()
                .ok_or_else(cut_short)?
                .map(Some)
                .map_err(lost)
        }
        Event::End(end) => {
            *last = end;
            Ok(None)
        }
        Event::Error(refusal) => Err(refusal.into()),
    }
}

impl Remote {
    async fn start(&self, statements: &[&str], atomic: bool) -> Result<Events, Failure> {
        let script = json!({"statements": statements, "atomic": atomic, "session": self.last.session});
        let bytes = Server::send(self.server.request(Method::POST, "sql").json(&script)).await?.bytes_stream();
        let lines =
            FramedRead::new(tokio_util::io::StreamReader::new(bytes.map_err(std::io::Error::other)), LinesCodec::new());
        Ok(lines.map(|line| serde_json::from_str(&line.map_err(lost)?).map_err(lost)).boxed())
    }
}

impl Connection {
    pub(crate) fn remote(server: Server) -> Self {
        Self::Remote(Remote { server, last: End::default(), script: None })
    }

    /// Each of these must then go to [`Connection::run`] in turn.
    pub(crate) async fn begin_script(&mut self, statements: &[&str], atomic: bool) -> Result<(), Failure> {
        let begins = |text: &&str| {
            let first = text.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
            ["BEGIN", "START"].iter().any(|word| first.eq_ignore_ascii_case(word))
        };
        match self {
            Self::Local(session) if atomic => session.begin()?,
            // On a server, a transaction ends with its request.
            Self::Remote(remote) if atomic || statements.iter().any(begins) => {
                let start = remote.start(statements, atomic);
                remote.script = Some(start.await?);
            }
            Self::Local(_) | Self::Remote(_) => {}
        }
        Ok(())
    }

    pub(crate) async fn end_script(&mut self, atomic: bool) -> Result<(), Failure> {
        match self {
            Self::Local(session) if atomic => Ok(session.commit().await?),
            Self::Local(session) => Ok(session.require_no_transaction()?),
            Self::Remote(_) => Ok(()),
        }
    }

    pub(crate) async fn run(&mut self, statement: &str) -> Result<Answer<'_>, Failure> {
        let remote = match self {
            Self::Remote(remote) => remote,
            Self::Local(session) => {
                return Ok(match session.sql(statement).await? {
                    Outcome::Rows(rows) => {
                        rows.notice().iter().for_each(tell);
                        Answer::Rows(Rows { schema: rows.schema(), batches: rows.err_into().boxed() })
                    }
                    Outcome::Done(done) => Answer::Done { rows: done.rows_written, notice: done.notice },
                });
            }
        };
        let mut events = match &mut remote.script {
            // Taken whole, so that the next statement's events follow even if these are not read.
            Some(script) => {
                let mut own = Vec::new();
                while own.last().is_none_or(|last| matches!(last, Event::Batch(_))) {
                    own.push(script.try_next().await?.ok_or_else(cut_short)?);
                }
                stream::iter(own).map(Ok).boxed()
            }
            None => remote.start(&[statement], false).await?,
        };
        let Some(empty) = next_batch(&mut events, &mut remote.last).await? else {
            return Ok(Answer::Done { rows: remote.last.rows, notice: remote.last.notice.clone() });
        };
        let batches = stream::try_unfold((events, &mut remote.last), |(mut events, last)| async move {
            let batch = next_batch(&mut events, last).await?;
            last.notice.iter().filter(|_| batch.is_none()).for_each(tell);
            Ok(batch.map(|batch| (batch, (events, last))))
        });
        Ok(Answer::Rows(Rows { schema: empty.schema(), batches: batches.boxed() }))
    }

    /// Fails if the principal cannot enter.
    pub(crate) async fn greet(&mut self) -> Result<(), Failure> {
        if let Answer::Rows(rows) = self.run("SELECT 1").await? {
            rows.batches.try_for_each(|_| futures::future::ok(())).await?;
        }
        Ok(())
    }

    pub(crate) fn prompt(&self) -> String {
        match self {
            Self::Local(session) => format!("{}@{}> ", session.principal(), session.schema()),
            Self::Remote(Remote { last, .. }) => format!("{}@{}> ", last.principal, last.schema),
        }
    }

    /// It blocks, as the line editor does.
    pub(crate) fn visible_names(&self, parent: &str) -> Vec<String> {
        match self {
            Self::Local(session) => session.visible_names(parent).unwrap_or_default(),
            Self::Remote(Remote { server, last, .. }) => {
                let request = server
                    .request(Method::GET, "names")
                    .query(&[("parent", Some(parent)), ("session", last.session.as_deref())]);
                tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(Server::json(request)))
                    .unwrap_or_default()
            }
        }
    }
}
