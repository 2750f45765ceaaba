//! The simple and the extended query protocol.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion::arrow::array::ArrayRef;
use lakewarden_engine::{Committing, Session};
use lakewarden_policies::{Error, ErrorClass};
use pgwire::api::Type;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::*;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::dialect::{Sql, statements};
use super::results::{Columns, Cursor};
use super::statements::{Answer, Client, Foreseen};
use super::values;
use super::wire::{CHANGED_COLUMNS, Fault, Input, Outcome, Output};
use crate::client::locked;
use crate::errors::cancelled;

const CHECK_IDLE_EVERY: Duration = Duration::from_secs(30);
const MAX_STATEMENTS: usize = 5_000;
const MAX_PORTALS: usize = 100;
/// Of statements and of portals, each.
const MAX_HELD_BYTES: usize = 64 << 20;

struct Prepared {
    /// `None` is the empty statement.
    sql: Option<Sql>,
    types: Vec<Type>,
    /// What the client was last told. It may go on reading rows by that.
    described: Mutex<Option<Columns>>,
    bytes: usize,
}

struct Portal {
    statement: Arc<Prepared>,
    parameters: Vec<ArrayRef>,
    formats: Vec<i16>,
    bytes: usize,
    progress: Progress,
    /// The version of the metastore when it was described, if that started it.
    started_at: i64,
}

impl Portal {
    fn has_rows(&self) -> bool {
        matches!(self.progress, Progress::Rows(_))
    }
}

enum Progress {
    Bound,
    Rows(Cursor),
    /// With its tag.
    Done(String),
}

pub(super) struct Conversation<'a> {
    client: Client,
    output: &'a mut Output,
    statements: HashMap<String, Arc<Prepared>>,
    portals: HashMap<String, Portal>,
    /// After an error in the extended protocol.
    skips_to_sync: bool,
    is_idle: bool,
}

fn missing(kind: &'static str, name: &str) -> Fault {
    ErrorClass::NotFound(kind).error(format_args!("This connection has nothing named {name:?}.")).into()
}

fn require_room(what: &str, count: usize, most: usize, bytes: usize) -> Outcome<()> {
    if count >= most || bytes > MAX_HELD_BYTES {
        let message =
            format!("A connection may hold {most} {what}, of {} MiB in all. Close some.", MAX_HELD_BYTES >> 20);
        return Err(ErrorClass::LimitExceeded.error(message).into());
    }
    Ok(())
}

/// So that an idle connection gives its permit up once its token or principal is gone.
async fn signed_out(session: &Session) -> Error {
    loop {
        tokio::time::sleep(CHECK_IDLE_EVERY).await;
        if let Some(error) = session.check().err().filter(|error| error.class == ErrorClass::Unauthenticated) {
            return error;
        }
    }
}

/// A request that comes while the statement commits is too late.
async fn cancel_in_time(cancels: &mut watch::Receiver<()>, committing: &Committing) {
    while cancels.changed().await.is_ok() {
        if !committing.get() {
            return;
        }
    }
    std::future::pending().await
}

impl<'a> Conversation<'a> {
    pub(super) fn new(client: Client, output: &'a mut Output) -> Self {
        Self {
            client,
            output,
            statements: HashMap::new(),
            portals: HashMap::new(),
            skips_to_sync: false,
            is_idle: true,
        }
    }

    pub(super) async fn hold(
        mut self,
        mut input: Input,
        mut cancels: watch::Receiver<()>,
        stopping: &CancellationToken,
    ) -> Outcome<()> {
        self.ready().await?;
        let (mut next, committing) = (None, self.client.session.committing());
        loop {
            let message = match next.take() {
                Some(message) => message,
                None => self.receive(&mut input, stopping).await?,
            };
            if std::mem::take(&mut self.is_idle) {
                // A request that came too late is not for this statement.
                cancels.mark_unchanged();
            }
            // A client waits for no answer before its Sync or Flush. A statement that is alone until then can be tried again by itself.
            if matches!(message, Frontend::Execute(_)) && !self.skips_to_sync && !self.client.is_in_transaction() {
                let following = next.insert(self.receive(&mut input, stopping).await?);
                if !matches!(following, Frontend::Sync(_)) {
                    self.client.begin_implicitly().await?;
                }
            }
            let ends_turn = matches!(message, Frontend::Query(_) | Frontend::Sync(_));
            let handled = match message {
                Frontend::Terminate(_) => return Ok(()),
                Frontend::Sync(_) => Ok(()),
                _ if self.skips_to_sync => continue,
                message => tokio::select! {
                    biased;
                    () = cancel_in_time(&mut cancels, &committing) => Err(cancelled().into()),
                    handled = self.handle(message) => handled,
                    () = input.closed() => Err(Fault::Closed),
                },
            };
            let handled = match handled {
                Ok(()) if ends_turn => self.client.end_implicit_transaction().await.map_err(Fault::from),
                other => other,
            };
            match handled {
                Ok(()) => self.output.flush_if_full().await?,
                Err(Fault::Statement(state, message)) => {
                    self.portals.clear();
                    self.client.fail_transaction();
                    self.client.end_implicit_transaction().await?;
                    self.skips_to_sync = true;
                    self.output.error("ERROR", state, &message)?;
                    self.output.flush().await?;
                }
                Err(fault) => return Err(fault),
            }
            if ends_turn {
                self.ready().await?;
            }
        }
    }

    async fn receive(&mut self, input: &mut Input, stopping: &CancellationToken) -> Outcome<Frontend> {
        tokio::select! {
            biased;
            () = stopping.cancelled(), if self.is_idle && !self.portals.values().any(Portal::has_rows) => {
                Err(Fault::Fatal("57P01", "The server is stopping.".to_owned()))
            }
            message = input.next() => message,
            error = signed_out(&self.client.session) => Err(error.into()),
        }
    }

    async fn ready(&mut self) -> Outcome<()> {
        (self.skips_to_sync, self.is_idle) = (false, true);
        let status = match self.client.is_in_transaction() {
            true if self.client.has_failed() => TransactionStatus::Error,
            true => TransactionStatus::Transaction,
            false => TransactionStatus::Idle,
        };
        if !self.client.is_in_transaction() {
            self.portals.clear();
        }
        // One that has only been described is decided anew when it runs.
        for portal in self.portals.values_mut() {
            if matches!(&portal.progress, Progress::Rows(cursor) if !cursor.has_sent) {
                portal.progress = Progress::Bound;
            }
        }
        self.output.put(Backend::ReadyForQuery(ReadyForQuery::new(status)))?;
        self.output.flush().await
    }

    async fn handle(&mut self, message: Frontend) -> Outcome<()> {
        match message {
            Frontend::Query(query) => self.simple(&query.query).await,
            Frontend::Parse(parse) => self.parse(parse).await,
            Frontend::Bind(bind) => self.bind(bind),
            Frontend::Describe(Describe { target_type: TARGET_TYPE_BYTE_STATEMENT, name, .. }) => {
                self.describe_statement(&name.unwrap_or_default()).await
            }
            Frontend::Describe(Describe { target_type: TARGET_TYPE_BYTE_PORTAL, name, .. }) => {
                self.describe_portal(name.unwrap_or_default()).await
            }
            Frontend::Execute(Execute { name, max_rows, .. }) => self.execute(name.unwrap_or_default(), max_rows).await,
            Frontend::Close(Close { target_type, name, .. }) => {
                match target_type {
                    TARGET_TYPE_BYTE_STATEMENT => drop(self.statements.remove(&name.unwrap_or_default())),
                    _ => drop(self.portals.remove(&name.unwrap_or_default())),
                }
                self.output.put(Backend::CloseComplete(CloseComplete::new()))
            }
            Frontend::Flush(_) => self.output.flush().await,
            _ => Err(Fault::protocol("This message is not expected here.")),
        }
    }

    async fn split(&mut self, text: &str) -> Outcome<Vec<Sql>> {
        match statements(text) {
            Ok(script) => Ok(script),
            Err(error) => Err(self.client.session.refuse(text, error).await.into()),
        }
    }

    async fn simple(&mut self, text: &str) -> Outcome<()> {
        let script = self.split(text).await?;
        if script.is_empty() {
            return self.output.put(Backend::EmptyQueryResponse(EmptyQueryResponse::new()));
        }
        let has_several = script.len() > 1;
        for sql in script {
            if has_several {
                self.client.begin_implicitly().await?;
            }
            let mut progress = self.start(&sql, &[], &[]).await?;
            if let Progress::Rows(cursor) = &progress {
                self.output.put(cursor.columns.message())?;
            }
            self.deliver(&mut progress, usize::MAX).await?;
        }
        Ok(())
    }

    async fn start(&mut self, sql: &Sql, parameters: &[ArrayRef], formats: &[i16]) -> Outcome<Progress> {
        // Drivers close their prepared statements with SQL too.
        match sql.words().as_slice() {
            ["deallocate", .., "all"] | ["discard", "all"] => self.statements.clear(),
            ["deallocate", .., name] if self.statements.remove(*name).is_some() => {
                return Ok(Progress::Done("DEALLOCATE".to_owned()));
            }
            _ => {}
        }
        Ok(match self.client.run(sql, parameters).await? {
            Answer::Rows { schema, notice, batches } => {
                notice.iter().try_for_each(|notice| self.output.notice(notice))?;
                Progress::Rows(Cursor::new(Columns::new(&schema, formats)?, batches))
            }
            Answer::Done { tag, notice } => {
                notice.iter().try_for_each(|notice| self.output.notice(notice))?;
                Progress::Done(tag)
            }
        })
    }

    async fn deliver(&mut self, progress: &mut Progress, most: usize) -> Outcome<()> {
        let tag = match progress {
            Progress::Bound => return self.output.put(Backend::EmptyQueryResponse(EmptyQueryResponse::new())),
            Progress::Done(tag) => tag.clone(),
            Progress::Rows(cursor) => match cursor.send(self.output, most).await? {
                sent if sent == most => return self.output.put(Backend::PortalSuspended(PortalSuspended::new())),
                sent => format!("SELECT {sent}"),
            },
        };
        if let Progress::Rows(_) = progress {
            *progress = Progress::Done("SELECT 0".to_owned());
        }
        self.output.put(Backend::CommandComplete(CommandComplete::new(tag)))
    }

    async fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Outcome<()> {
        let (name, mut script) = (name.unwrap_or_default(), self.split(&query).await?);
        if script.len() > 1 {
            return Err(ErrorClass::ParseSyntaxError.error("A prepared statement is one statement.").into());
        } else if !name.is_empty() && self.statements.contains_key(&name) {
            return Err(ErrorClass::AlreadyExists("PREPARED_STATEMENT")
                .error(format_args!("{name:?} is prepared already."))
                .into());
        }
        self.statements.remove(&name);
        let sql = script.pop();
        let count = sql.as_ref().map_or(0, |sql| sql.template.parameter_count()).max(type_oids.len());
        let bytes = name.len() + sql.as_ref().map_or(0, Sql::bytes) + count * size_of::<Type>();
        let held: usize = self.statements.values().map(|statement| statement.bytes).sum();
        require_room("prepared statements", self.statements.len(), MAX_STATEMENTS, held + bytes)?;
        let type_of = |position| match type_oids.get(position).copied().and_then(Type::from_oid) {
            Some(declared) if declared != Type::UNKNOWN => declared,
            _ if sql.as_ref().is_some_and(|sql| sql.lists.contains(&position)) => Type::TEXT_ARRAY,
            _ => Type::TEXT,
        };
        let types = (0..count).map(type_of).collect();
        self.statements.insert(name, Arc::new(Prepared { sql, types, described: Mutex::default(), bytes }));
        self.output.put(Backend::ParseComplete(ParseComplete::new()))
    }

    fn statement(&self, name: &str) -> Outcome<Arc<Prepared>> {
        self.statements.get(name).cloned().ok_or_else(|| missing("PREPARED_STATEMENT", name))
    }

    fn bind(&mut self, bind: Bind) -> Outcome<()> {
        let (statement, name) = (
            self.statement(bind.statement_name.as_deref().unwrap_or_default())?,
            bind.portal_name.clone().unwrap_or_default(),
        );
        let parameters = values::parameters(&bind, &statement.types)?;
        let bytes =
            statement.bytes + name.len() + parameters.iter().map(|value| value.get_buffer_memory_size()).sum::<usize>();
        self.portals.remove(&name);
        require_room(
            "portals",
            self.portals.len(),
            MAX_PORTALS,
            bytes + self.portals.values().map(|portal| portal.bytes).sum::<usize>(),
        )?;
        self.portals.insert(
            name,
            Portal {
                statement,
                parameters,
                formats: bind.result_column_format_codes,
                bytes,
                progress: Progress::Bound,
                started_at: 0,
            },
        );
        self.output.put(Backend::BindComplete(BindComplete::new()))
    }

    async fn describe_statement(&mut self, name: &str) -> Outcome<()> {
        let statement = self.statement(name)?;
        let columns = match &statement.sql {
            Some(sql) => self.client.columns(sql, &statement.types).await?,
            None => None,
        };
        self.output.put(Backend::ParameterDescription(ParameterDescription::new(
            statement.types.iter().map(Type::oid).collect(),
        )))?;
        self.tell_columns(&statement, columns.map(|columns| Columns::new(&columns, &[])).transpose()?)
    }

    fn tell_columns(&mut self, statement: &Prepared, columns: Option<Columns>) -> Outcome<()> {
        let message = columns.as_ref().map_or(Backend::NoData(NoData::new()), Columns::message);
        *locked(&statement.described) = columns;
        self.output.put(message)
    }

    /// A statement that only reads starts here, so that it is planned only once.
    async fn describe_portal(&mut self, name: String) -> Outcome<()> {
        let mut portal = self.portals.remove(&name).ok_or_else(|| missing("PORTAL", &name))?;
        let (statement, mut columns) = (portal.statement.clone(), None);
        if let (Progress::Bound, Some(sql)) = (&portal.progress, &statement.sql) {
            match self.client.foresee(sql, &portal.parameters).await? {
                Foreseen::OnlyReads => {
                    portal.started_at = self.client.session.metastore_version()?;
                    portal.progress = self.start(sql, &portal.parameters, &portal.formats).await?
                }
                Foreseen::Reports(schema) => columns = Some(Columns::new(&schema, &portal.formats)?),
                Foreseen::NoRows => {}
            }
        }
        if let Progress::Rows(cursor) = &portal.progress {
            columns = Some(cursor.columns.clone());
        }
        self.portals.insert(name, portal);
        self.tell_columns(&statement, columns)
    }

    async fn execute(&mut self, name: String, max_rows: i32) -> Outcome<()> {
        let mut portal = self.portals.remove(&name).ok_or_else(|| missing("PORTAL", &name))?;
        if matches!(&portal.progress, Progress::Rows(cursor) if !cursor.has_sent)
            && portal.started_at != self.client.session.metastore_version()?
        {
            portal.progress = Progress::Bound;
        }
        match (&portal.progress, &portal.statement.sql) {
            (Progress::Bound, Some(sql)) => {
                portal.progress = self.start(sql, &portal.parameters, &portal.formats).await?;
                if let Progress::Rows(cursor) = &portal.progress
                    && locked(&portal.statement.described).as_ref().is_some_and(|earlier| !cursor.columns.fit(earlier))
                {
                    return Err(Fault::Statement("0A000", CHANGED_COLUMNS.to_owned()));
                }
            }
            // One who has been deactivated gets no further page.
            (Progress::Rows(cursor), _) if cursor.has_sent => self.client.session.check()?,
            _ => {}
        }
        self.deliver(
            &mut portal.progress,
            usize::try_from(max_rows).ok().filter(|most| *most > 0).unwrap_or(usize::MAX),
        )
        .await?;
        self.portals.insert(name, portal);
        Ok(())
    }
}
