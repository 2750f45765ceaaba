//! Runs one statement, and runs it again when other writers get in its way.

use crate::commands::evolve::evolve;
use crate::commands::temporary::written_by;
use crate::commit::commit;
use lakewarden_policies::Error;
use lakewarden_policies::Name;
use std::sync::Arc;
use std::time::Duration;

use lakewarden_audit::{Audited, Recorder, Wording};
use lakewarden_catalog::{Done, Settings};
use lakewarden_functions::budget;
use lakewarden_policies::{ErrorClass, Result, bail};
use lakewarden_sql::{Impact, Spellings, Statement, TransactionControl, parse, without_syntax_place};
use lakewarden_storage::Abandoned;

use crate::commands::purge::purge;
use crate::commit::publish_all;
use crate::context::StatementContext;
use crate::dispatch::{dispatch, switch_identity};
use crate::engine::Engine;
use crate::reply::Reply;
use crate::transaction::{OpenTransaction, Status, TransactionState, reworded};
use crate::unit::UnitOfWork;

const MAX_ATTEMPTS: u64 = 40;
const MAX_NOTICES: usize = 10;

pub(crate) enum Request {
    Sql(String),
    /// It has no text to parse.
    Built(Box<Statement>),
}

pub(crate) enum Ran {
    Reply(Reply),
    /// It is audited, and the session must still do it.
    Control(TransactionControl),
}

pub(crate) async fn run_statement(
    engine: &Engine,
    settings: &mut Arc<Settings>,
    transaction: Option<OpenTransaction>,
    recorder: Arc<Recorder>,
    request: &Request,
) -> Result<Ran> {
    let Some(transaction) = transaction else { return run_until_done(engine, settings, None, recorder, request).await };
    let mut open = transaction.0.lock().await;
    if open.status == Status::Ended {
        open.status.require_open()?;
    }
    // In case this is cancelled, and never goes on.
    let status = std::mem::replace(&mut open.status, Status::Failed);
    let ran = run_until_done(engine, settings, Some((&mut open, status)), recorder, request).await;
    match &ran {
        Ok(_) => open.status = status,
        Err(_) => open.fail().await,
    }
    ran.map_err(reworded)
}

async fn run_until_done(
    engine: &Engine,
    settings: &mut Arc<Settings>,
    mut transaction: Option<(&mut TransactionState, Status)>,
    recorder: Arc<Recorder>,
    request: &Request,
) -> Result<Ran> {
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
        if let Statement::Transaction(control) = statement {
            StatementContext::begin(engine, settings, UnitOfWork::new(engine.metastore.read()?), recorder)?.audit()?;
            return Ok(Ran::Control(control));
        }
        let (mut shared, mut may_repeat, mut writes) = (None, true, false);
        if let Some((open, status)) = &mut transaction {
            status.require_open()?;
            writes = matches!(statement.impact(&settings.prepared)?, Impact::Writes | Impact::WritesAndReports);
            if writes && open.mode.read_only {
                bail!(UnsupportedStatement, "This transaction is read-only.");
            } else if !statement.joins_transactions() {
                bail!(UnsupportedStatement, "This statement could not be undone, so it cannot run in a transaction.");
            }
            may_repeat = open.unit.is_none();
            shared = open.unit_for(engine, writes)?;
        }
        // A table must not be dropped or handed on while its log lacks a transaction.
        if statement.changes_metastore()
            && let Err(error) = publish_all(engine).await
        {
            tracing::warn!(%error, "A transaction that has landed could not be put into a table's log");
        }
        let reshapes = statement.may_change_columns(&settings.prepared, settings.objects.merges_schemas)
            && written_by(settings, &statement).is_none();
        let is_own_transaction = reshapes && shared.is_none();
        let unit = match shared {
            Some(unit) => unit,
            None if reshapes => UnitOfWork::of_transaction(engine.metastore.stage()?, false),
            None if statement.changes_metastore() => UnitOfWork::new(engine.metastore.stage()?),
            None => UnitOfWork::new(engine.metastore.read()?),
        };
        let run = async {
            let added = if reshapes {
                evolve_first(engine, settings, &unit, &recorder, &statement, &spellings).await?
            } else {
                Vec::new()
            };
            let reply = attempt(engine, settings, unit.clone(), recorder.clone(), statement, spellings, added).await?;
            unit.is_transaction().then(|| unit.store.end_statement(!writes && !reshapes));
            if is_own_transaction {
                budget::begin_commit()?;
                Box::pin(commit(engine, settings, &recorder, &unit)).await?;
            }
            Ok::<_, Error>(reply)
        };
        let error = match run.await {
            Ok(reply) => return Ok(Ran::Reply(reply)),
            Err(error) if may_repeat => error,
            Err(error) => return Err(error),
        };
        unit.tables.new_tables.discard().await;
        drop(unit);
        if let Some((open, _)) = &mut transaction {
            open.discard().await;
        }
        if error.class != ErrorClass::ConcurrentWrite || attempts == MAX_ATTEMPTS {
            return Err(error);
        }
        budget::end_commit();
        recorder.begin_again(&error);
        // Writers that wait alike would meet again.
        let chance = uuid::Uuid::new_v4().as_u64_pair().1;
        tokio::time::sleep(Duration::from_millis(chance % (50 * attempts.min(20)))).await;
    }
}

/// What it stages lands only with the statement, whose own decision is the one in the audit.
async fn evolve_first(
    engine: &Engine,
    settings: &Arc<Settings>,
    unit: &Arc<UnitOfWork>,
    recorder: &Recorder,
    statement: &Statement,
    spellings: &Spellings,
) -> Result<Vec<Name>> {
    let rehearsal = Recorder::rehearsal();
    let context = StatementContext::begin(engine, settings, unit.clone(), rehearsal.clone())?;
    context.binder().set_spellings(spellings.clone());
    Box::pin(evolve(&context, statement.clone()))
        .await
        .map_err(without_syntax_place)
        .inspect_err(|_| recorder.adopt(&rehearsal))
}

async fn attempt(
    engine: &Engine,
    settings: &mut Arc<Settings>,
    unit: Arc<UnitOfWork>,
    recorder: Arc<Recorder>,
    statement: Statement,
    spellings: Spellings,
    added_columns: Vec<Name>,
) -> Result<Reply> {
    if let Some(switched) = switch_identity(&statement, settings) {
        let mut switched = switched?;
        if matches!(statement, Statement::SetWorkspace(_)) {
            switched.enter_default_catalog(&*unit.store)?;
        }
        let switched = Arc::new(switched);
        StatementContext::begin(engine, &switched, unit, recorder)?.audit()?;
        *settings = switched;
        return Ok(Reply::Done(Done::default()));
    }
    let (writes, tidies_up) = (statement.changes_metastore(), statement.tidies_up() && !unit.is_transaction());
    let context = StatementContext::begin(engine, settings, unit, recorder.clone())?;
    context.binder().set_spellings(spellings);
    context.binder().set_added_columns(added_columns);
    let mut reply = dispatch(&context, settings, statement).await.map_err(without_syntax_place)?;
    if context.is_in_transaction()
        && context.store().staged_changes().is_none()
        && context.caller().require_account_admin().is_err()
    {
        bail!(
            LimitExceeded,
            "Only admins may make so many changes to the metastore in one transaction, since it then holds the write lock."
        );
    }
    let audited = context.audit()?;
    // A write of no rows has made no commit, and was told what it inherits all the same.
    if context.unit().inheritance().is_some() {
        context.recheck()?;
    }
    if writes {
        (!context.is_in_transaction()).then(budget::begin_commit).transpose()?;
        context.commit(audited)?;
    }
    match recorder.take_lineage() {
        lineage if context.is_in_transaction() => context.unit().tables.lineage().extend(lineage),
        lineage => engine.record_lineage(&settings.principal, lineage),
    }
    // The statement stands either way. VACUUM DROPPED TABLES reports what fails.
    if tidies_up && let Err(error) = tidy_up(&context, audited).await {
        tracing::warn!(%error, "What is left of dropped tables could not be removed");
    }
    if matches!(reply, Reply::Done(_)) {
        context.binder().file_outcomes().into_iter().for_each(|outcome| context.caller().notice_first(outcome));
    }
    let (Reply::Rows(_, _, notice) | Reply::Done(Done { notice, .. })) = &mut reply;
    let lines: Vec<_> = context.caller().take_notices().into_iter().take(MAX_NOTICES).chain(notice.take()).collect();
    *notice = (!lines.is_empty()).then(|| lines.join("\n"));
    Ok(reply)
}

/// Removes what is left of tables that were dropped long ago, or never finished.
async fn tidy_up(context: &StatementContext, audited: Audited) -> Result<()> {
    let expired = context.engine().metastore.read()?.expired(true)?;
    let abandoned = Abandoned::find(&context.stores().resources().home, true)?;
    if expired.is_empty() && abandoned.is_empty() {
        return Ok(());
    }
    purge(&context.on_newest_version()?, audited, expired, abandoned, false).await.map(drop)
}
