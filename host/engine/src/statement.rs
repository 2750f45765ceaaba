//! Runs one statement, and runs it again when other writers get in its way.

use std::sync::Arc;
use std::time::Duration;

use lakewarden_audit::{Audited, Recorder, Wording};
use lakewarden_catalog::{Done, Settings};
use lakewarden_policies::{ErrorClass, Result};
use lakewarden_sql::{Spellings, Statement, parse};
use lakewarden_storage::Abandoned;

use crate::commands::purge::purge;
use crate::context::StatementContext;
use crate::dispatch::{dispatch, switch_identity};
use crate::engine::Engine;
use crate::reply::Reply;
use crate::unit::UnitOfWork;

const MAX_ATTEMPTS: u64 = 40;
const MAX_NOTICES: usize = 10;

pub(crate) enum Request {
    Sql(String),
    /// It has no text to parse.
    Built(Box<Statement>),
}

pub(crate) async fn run_statement(
    engine: &Engine,
    settings: &mut Arc<Settings>,
    atomic: Option<Arc<UnitOfWork>>,
    recorder: Arc<Recorder>,
    request: &Request,
) -> Result<Reply> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        let (statement, spellings) = match request {
            Request::Sql(text) => {
                parse(text).inspect_err(|_| recorder.identify("statement".to_owned(), Wording::Unread, None))?
            }
            Request::Built(statement) => (Statement::clone(statement), Spellings::default()),
        };
        let text = if let Request::Sql(text) = request { Some(text.as_str()) } else { None };
        recorder.identify(statement.action(), statement.wording(), text.filter(|_| statement.is_free_of_secrets()));
        let unit = match &atomic {
            Some(unit) => unit.clone(),
            None if statement.changes_metastore() => UnitOfWork::new(engine.metastore.stage()?),
            None => UnitOfWork::new(engine.metastore.read()?),
        };
        let error = match attempt(engine, settings, unit.clone(), recorder.clone(), statement, spellings).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        unit.new_tables.discard().await;
        if error.class != ErrorClass::ConcurrentWrite || unit.is_atomic || attempts == MAX_ATTEMPTS {
            return Err(error);
        }
        drop(unit);
        recorder.begin_again(&error);
        // Writers that wait alike would meet again.
        let chance = uuid::Uuid::new_v4().as_u64_pair().1;
        tokio::time::sleep(Duration::from_millis(chance % (50 * attempts.min(20)))).await;
    }
}

async fn attempt(
    engine: &Engine,
    settings: &mut Arc<Settings>,
    unit: Arc<UnitOfWork>,
    recorder: Arc<Recorder>,
    statement: Statement,
    spellings: Spellings,
) -> Result<Reply> {
    if let Some(switched) = switch_identity(&statement, settings) {
        let switched = Arc::new(switched?);
        StatementContext::begin(engine, &switched, unit, recorder)?.audit()?;
        *settings = switched;
        return Ok(Reply::Done(Done::default()));
    }
    let (writes, tidies_up) = (statement.changes_metastore(), statement.tidies_up() && !unit.is_atomic);
    let context = StatementContext::begin(engine, settings, unit, recorder.clone())?;
    context.binder().set_spellings(spellings);
    let mut reply = dispatch(&context, settings, statement).await?;
    let audited = context.audit()?;
    // A write of no rows has made no commit, and was told what it inherits all the same.
    if context.unit().inheritance().is_some() {
        context.recheck()?;
    }
    if writes {
        context.commit(audited)?;
    }
    match recorder.take_lineage() {
        lineage if context.is_atomic() => context.unit().lineage().extend(lineage),
        lineage => engine.record_lineage(lineage),
    }
    // The statement stands either way. VACUUM DROPPED TABLES reports what fails.
    if tidies_up && let Err(error) = tidy_up(&context, audited).await {
        tracing::warn!(%error, "What is left of dropped tables could not be removed");
    }
    let (Reply::Rows(_, _, notice) | Reply::Done(Done { notice, .. })) = &mut reply;
    let lines: Vec<_> = context.caller().take_notices().into_iter().take(MAX_NOTICES).chain(notice.take()).collect();
    *notice = (!lines.is_empty()).then(|| lines.join("\n"));
    Ok(reply)
}

/// Removes what is left of tables that were dropped long ago, or never finished.
async fn tidy_up(context: &StatementContext, audited: Audited) -> Result<()> {
    let expired = context.engine().metastore.read()?.expired(true)?;
    let abandoned = Abandoned::find(&context.stores().resources().home, true);
    if expired.is_empty() && abandoned.is_empty() {
        return Ok(());
    }
    purge(&context.on_newest_version()?, audited, expired, abandoned, false).await.map(drop)
}
