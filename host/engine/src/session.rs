//! A principal's connection, through which every statement and call is made.

use std::future::Future;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use futures::{FutureExt, TryStreamExt};
use lakewarden_audit::{Origin, Recorder, Wording, recorded_bytes, without_secrets};
use lakewarden_catalog::{Caller, Done, Settings};
use lakewarden_functions::budget::{Budget, Committing};
use lakewarden_policies::sql::split_script;
use lakewarden_policies::{Error, ErrorClass, FullName, Name, Privilege, Result, bail};
use lakewarden_sql::{Import, ImportMode, Statement, TransactionControl, TransactionMode};

use crate::commands::copy::check_import;
use crate::commit::commit;
use crate::context::StatementContext;
use crate::engine::Engine;
use crate::reply::Reply;
use crate::rows::{Outcome, Rows};
use crate::statement::{Ran, Request, run_statement};
use crate::transaction::{OpenTransaction, Status, TransactionState, failing, reworded};
use crate::unit::UnitOfWork;
use lakewarden_runtime::running::{Control, Running};
use lakewarden_runtime::workload::Workload;

/// One principal's connection. Privileges are checked anew for each statement.
pub struct Session {
    pub(crate) engine: Engine,
    pub(crate) settings: Arc<Settings>,
    pub(crate) transaction: Option<OpenTransaction>,
    /// Grows whenever a transaction of this session may have changed what the session sees.
    pub(crate) own_changes: i64,
    /// Whether the program began the transaction, so that no statement may end it.
    is_atomic: bool,
    committing: Committing,
    time_limit: Option<Duration>,
}

impl Engine {
    /// A session for a principal whom the caller has authenticated. It keeps that identity.
    pub fn session(&self, principal: &str, workspace: &str) -> Result<Session> {
        Session::new(self.clone(), Name::of_principal(principal)?, Name::new(workspace)?)
    }
}

impl Session {
    pub(crate) fn settings_mut(&mut self) -> &mut Settings {
        Arc::make_mut(&mut self.settings)
    }

    fn new(engine: Engine, principal: Name, workspace: Name) -> Result<Self> {
        let mut settings = Settings::new(principal, workspace)?;
        settings.enter_default_catalog(&engine.metastore.read()?)?;
        Ok(Self {
            engine,
            settings: settings.into(),
            transaction: None,
            own_changes: 0,
            is_atomic: false,
            committing: Committing::default(),
            time_limit: None,
        })
    }

    /// Allows `SET SESSION AUTHORIZATION` and `SET WORKSPACE`. Only for a user who can read the home anyway.
    #[must_use]
    pub fn with_identity_switching(mut self) -> Self {
        self.settings_mut().may_switch_identity = true;
        self
    }

    /// For statements that were written for PostgreSQL, and are respelled. It adds what only types can tell: a write
    /// converts values as PostgreSQL does, and arrays that PostgreSQL would order differently are refused.
    #[must_use]
    pub fn for_postgres(mut self) -> Self {
        self.settings_mut().is_postgres = true;
        self
    }

    /// Its queries fail where a filter or mask would restrict them.
    #[must_use]
    pub fn for_raw_rows(mut self) -> Self {
        self.settings_mut().needs_raw_rows = true;
        self
    }

    /// Cancels each later statement that has not ended, with its last row taken, after this long.
    pub fn set_time_limit(&mut self, limit: Option<Duration>) {
        self.time_limit = limit;
    }

    /// Where later statements come from, for the audit.
    pub fn set_origin(&mut self, origin: Origin) {
        self.settings_mut().origin = origin;
    }

    /// A second session with this one's identity and settings, outside any transaction.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            settings: self.settings.clone(),
            transaction: None,
            own_changes: 0,
            is_atomic: false,
            committing: Committing::default(),
            time_limit: self.time_limit,
        }
    }

    /// What a principal sees can differ only when this does.
    pub fn metastore_version(&self) -> Result<i64> {
        Ok(self.engine.version()? ^ self.transaction.as_ref().map_or(0, |_| self.own_changes << 32))
    }

    pub fn workspace(&self) -> &str {
        self.settings.workspace.as_str()
    }

    pub fn principal(&self) -> &str {
        self.settings.principal.as_str()
    }

    /// The `catalog.schema` that completes short names.
    pub fn schema(&self) -> String {
        self.settings.schema.to_string()
    }

    /// As `USE`, but it checks nothing. Each name that it completes is checked when it is used.
    pub fn set_schema(&mut self, catalog: &str, schema: &str) -> Result<()> {
        self.settings_mut().schema = FullName(vec![Name::new(catalog)?, Name::new(schema)?]);
        Ok(())
    }

    /// Runs a statement that a protocol has built from a request, so that no value of the request is read as SQL.
    ///
    /// It takes those that [`Statement::to_sql`] can spell for the audit.
    pub async fn execute(&mut self, statement: Statement) -> Result<Outcome> {
        let Some(text) = statement.to_sql() else {
            bail!(UnsupportedStatement, "This {} must be given as SQL.", statement.action())
        };
        self.run(without_secrets(&text), Request::Built(statement.into())).await
    }

    /// Fails unless the principal holds this privilege on the metastore, where `Manage` stands for being in `admins`.
    ///
    /// `action` is the audit's name for what it is for.
    pub async fn require(&self, privilege: Privilege, action: &str) -> Result<()> {
        self.call(action, format!("-- {action}"), false, move |context| async move {
            match privilege {
                Privilege::Manage => context.caller().require_account_admin(),
                other => context.caller().require_on_metastore(other),
            }
        })
        .await
    }

    /// Audits a request that the caller answers itself. It fails as a statement would if the session has ended.
    pub async fn record(&self, action: &str, text: &str) -> Result<()> {
        self.call(action, without_secrets(text), false, |_| async { Ok(()) }).await
    }

    /// Audits a script that could not be split into statements, and gives the error back.
    pub async fn refuse(&self, script: &str, error: Error) -> Error {
        let Ok((recorder, running)) = self.start("statement", without_secrets(script)) else { return error };
        recorder.identify("statement".to_owned(), Wording::Unread, None);
        let refusal = std::future::ready(Err::<(), _>(error.clone()));
        self.spawn(&recorder, running.control.clone(), refusal).await.err().unwrap_or(error)
    }

    /// As [`split_script`], with a failure audited.
    pub async fn split(&self, script: &str) -> Result<Vec<Range<usize>>> {
        match split_script(script) {
            Err(error) => Err(self.refuse(script, error).await),
            statements => statements,
        }
    }

    /// Loads files into a table, all of them or nothing.
    ///
    /// Local files outside every external location are read with the rights of this process, so the path must
    /// come from the person who runs it, and never from a client.
    pub async fn import(&mut self, import: Import) -> Result<Done> {
        let description = format!("-- lakewarden import {:?} {:?}", import.path, import.table);
        match self.run(description, Request::Built(Statement::Import(import).into())).await? {
            Outcome::Done(done) => Ok(done),
            Outcome::Rows(_) => bail!(InternalError, "An import gives no rows."),
        }
    }

    /// Fails if an import would be refused whatever its files hold.
    pub async fn check_import(&self, table: &str, mode: ImportMode) -> Result<()> {
        let table = table.to_owned();
        self.call("checkImport", format!("-- check import {table:?}"), false, move |context| async move {
            check_import(context.caller(), &table, mode)
        })
        .await
    }

    pub(crate) fn recorder(&self, action: &str, description: String) -> Arc<Recorder> {
        self.engine.recorder(&self.settings, action, description)
    }

    /// A refusal here is not audited, since the audit is what has no room.
    fn start(&self, action: &str, description: String) -> Result<(Arc<Recorder>, Running)> {
        let (engine, principal) = (&self.engine, &self.settings.principal);
        let is_admin = || self.settings.recipient.is_none() && engine.is_admin(principal.as_str()).unwrap_or(false);
        if engine.reserve.is_spent() && !is_admin() {
            bail!(IoError, "The server's disk is full. Until there is room, only admins can run statements.");
        }
        let bytes = recorded_bytes(&description);
        if engine.audit_shares.as_ref().is_some_and(|shares| !shares.take(principal, bytes)) && !is_admin() {
            bail!(
                LimitExceeded,
                "{principal} has used up their share of the audit. Run fewer statements, or raise audit_share."
            );
        }
        let recorder = self.recorder(action, description);
        self.committing.set(false);
        let budget = Budget::new(
            self.time_limit,
            engine.resources.memory_limit(),
            self.settings.principal.as_str(),
            self.committing.clone(),
        );
        Ok((recorder.clone(), engine.statements.start(self.settings.clone(), recorder, budget)))
    }

    fn workload(&self) -> Option<Arc<Workload>> {
        let (Engine { workloads, statements, .. }, principal) = (&self.engine, &self.settings.principal);
        workloads.as_ref().map(|workloads| workloads.enter(principal, statements.count_of(principal) > 1))
    }

    /// Does work that has no SQL, as a statement of its own: on one version of the metastore, and with both events.
    pub(crate) async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        action: &str,
        description: String,
        writes: bool,
        work: impl FnOnce(StatementContext) -> F + Send + 'static,
    ) -> Result<T> {
        let (engine, settings, transaction) = (self.engine.clone(), self.settings.clone(), self.transaction.clone());
        let (recorder, running) = self.start(action, description)?;
        let work = {
            let recorder = recorder.clone();
            async move {
                let mut open = match &transaction {
                    Some(_) if writes => bail!(UnsupportedStatement, "This call cannot run in a transaction."),
                    Some(transaction) => Some(transaction.0.lock().await),
                    None => None,
                };
                let unit = match open.as_mut().map(|open| open.unit_for(&engine, false)).transpose()?.flatten() {
                    Some(unit) => unit,
                    None => UnitOfWork::new(if writes { engine.metastore.write() } else { engine.metastore.read() }?),
                };
                let output = work(StatementContext::begin(&engine, &settings, unit.clone(), recorder.clone())?).await;
                unit.is_transaction().then(|| unit.store.end_statement(true));
                let output = output?;
                unit.store.require_no_failed_lookup()?;
                let audited = recorder.allowed()?;
                if writes {
                    unit.commit(audited)?;
                    engine.charge(&settings.principal, unit.store.take_history_bytes());
                }
                Ok(output)
            }
        };
        let work = Workload::run(self.workload(), running.control.follow(work.boxed()));
        let outcome = self.spawn(&recorder, running.control.clone(), work).await;
        recorder.finished(0, outcome.as_ref().err());
        outcome
    }

    /// A refusal is recorded on the engine's threads too, since that waits for the disk.
    pub(crate) fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        recorder: &Arc<Recorder>,
        control: Control,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let recorder = recorder.clone();
        let work = async move { control.bound(work).await.inspect_err(|error| recorder.finished(0, Some(error))) };
        self.engine.spawn(work).finish()
    }

    pub(crate) async fn run(&mut self, description: String, request: Request) -> Result<Outcome> {
        let (engine, mut settings, transaction) =
            (self.engine.clone(), self.settings.clone(), self.transaction.clone());
        let started = self.start("statement", description);
        if let (Err(_), Some(transaction)) = (&started, &transaction) {
            transaction.fail().await;
        }
        let ((recorder, running), workload) = (started?, self.workload());
        let work = {
            let recorder = recorder.clone();
            async move { Ok((run_statement(&engine, &mut settings, transaction, recorder, &request).await?, settings)) }
        };
        let work = Workload::run(workload.clone(), running.control.follow(work.boxed()));
        let task = self.spawn(&recorder, running.control.clone(), work);
        let (ran, settings) = task
            .inspect(|_| self.committing.set(false))
            .await
            .inspect_err(|error| recorder.finished(0, Some(error)))?;
        self.settings = settings;
        let reply = match ran {
            Ran::Reply(reply) => reply,
            Ran::Control(control) => {
                let ends = matches!(control, TransactionControl::Commit | TransactionControl::Rollback);
                let done = if ends && self.is_atomic && self.is_in_transaction() {
                    Err(ErrorClass::InvalidArgument.error("No statement began this transaction, so none may end it."))
                } else {
                    self.control(control).await
                };
                done.inspect_err(|error| recorder.finished(0, Some(error)))?;
                Reply::Done(Done::default())
            }
        };
        Ok(match reply {
            Reply::Rows(schema, batches, notice) => {
                let batches = failing(batches, self.transaction.as_ref().map(OpenTransaction::downgrade));
                let mut rows = Rows::new(&self.engine, schema, batches, recorder, workload, running);
                rows.notice = notice;
                Outcome::Rows(rows)
            }
            Reply::Done(done) => {
                self.own_changes += 1;
                recorder.finished(done.rows_written.unwrap_or_default(), None);
                Outcome::Done(done)
            }
        })
    }

    /// Runs statements separated by `;`, up to the first failure. Gives the last result, in memory.
    ///
    /// A transaction that it begins must end in it.
    pub async fn script(&mut self, script: &str) -> Result<Vec<RecordBatch>> {
        let was_in_transaction = self.is_in_transaction();
        let last = self.run_script(script).await;
        let ended = if was_in_transaction { Ok(()) } else { self.require_no_transaction() };
        last.and_then(|last| ended.map(|()| last))
    }

    async fn run_script(&mut self, script: &str) -> Result<Vec<RecordBatch>> {
        let mut last = Vec::new();
        for statement in self.split(script).await?.into_iter().filter_map(|bytes| script.get(bytes)) {
            if let Outcome::Rows(rows) = self.sql(statement).await? {
                last = rows.try_collect().await?;
            }
        }
        Ok(last)
    }

    /// The names that can follow `parent` and a dot and that the principal may see, for completion.
    ///
    /// With an empty `parent` they are the catalogs, and what the current catalog and schema hold.
    pub fn visible_names(&self, parent: &str) -> Result<Vec<String>> {
        let parent = if parent.is_empty() { FullName::default() } else { FullName::parse(parent)? };
        let recorder = self.recorder("listNames", format!("-- list names {parent}"));
        let names = self.on_newest_version(recorder.clone()).and_then(|caller| caller.completions(&parent));
        let names = names.and_then(|names| recorder.allowed().map(|_| names));
        recorder.finished(0, names.as_ref().err());
        names
    }

    /// Fails as the next statement would if the token, the principal or the workspace no longer admits the session.
    pub fn check(&self) -> Result<()> {
        self.on_newest_version(Recorder::unobserved()).map(drop)
    }

    fn on_newest_version(&self, recorder: Arc<Recorder>) -> Result<Caller> {
        Caller::begin(self.engine.metastore.read()?.into(), self.settings.clone(), recorder)
    }
}

/// Transactions.
impl Session {
    /// Makes the statements up to [`Session::commit`] land together or not at all. Nobody else sees them until then.
    pub fn begin(&mut self) -> Result<()> {
        self.begin_with(TransactionMode::default()).map(|()| self.is_atomic = true)
    }

    fn begin_with(&mut self, mode: TransactionMode) -> Result<()> {
        if self.transaction.is_some() {
            bail!(InvalidArgument, "A transaction is open already. For one inside it, use SAVEPOINT.");
        }
        (self.transaction, self.is_atomic) = (Some(OpenTransaction::new(mode)), false);
        Ok(())
    }

    /// Decides everything again, and ends the transaction. If that fails, or a statement of it has, nothing is kept.
    pub async fn commit(&mut self) -> Result<()> {
        let Some(transaction) = self.transaction.take() else { return Ok(()) };
        let mut open = transaction.0.lock_owned().await;
        let status = open.end();
        if status == Status::Failed {
            self.record_rollback(&mut open);
            bail!(InvalidArgument, "A statement of this transaction has failed, so nothing of it was kept.");
        }
        status.require_open()?;
        let Some(unit) = open.unit.take() else { return Ok(()) };
        let (engine, settings) = (self.engine.clone(), self.settings.clone());
        let recorder = self.recorder("commit", "-- commit the transaction".to_owned());
        let work = {
            let recorder = recorder.clone();
            async move {
                let committed = commit(&engine, &settings, &recorder, &unit).await;
                unit.tables.new_tables.discard().await;
                committed.map_err(reworded)
            }
        };
        self.committing.set(true);
        let committed = self.spawn(&recorder, Control::default(), work).await;
        self.committing.set(false);
        recorder.finished(0, committed.as_ref().err());
        committed
    }

    /// Undoes everything since [`Session::begin`], as dropping the session does.
    pub fn rollback(&mut self) {
        // A statement that has just been cancelled can still hold it. It is then undone when that has stopped.
        if let Some(mut open) = self.transaction.take().and_then(|transaction| transaction.0.try_lock_owned().ok()) {
            open.end();
            self.record_rollback(&mut open);
        }
    }

    fn record_rollback(&self, open: &mut TransactionState) {
        open.unit.take().iter().for_each(|unit| unit.abandon());
        if open.has_written {
            self.recorder("rollback", "-- roll the transaction back".to_owned()).finished(0, None);
        }
    }

    /// Does what `BEGIN`, `COMMIT`, `ROLLBACK` and the statements for savepoints do.
    pub async fn control(&mut self, control: TransactionControl) -> Result<()> {
        self.own_changes += 1;
        let transaction = self.transaction.clone();
        let open = async move {
            let missing =
                || ErrorClass::InvalidArgument.error("A savepoint needs a transaction. Start one with BEGIN.");
            Ok::<_, Error>(transaction.ok_or_else(missing)?.0.lock_owned().await)
        };
        match control {
            TransactionControl::Begin(mode) => self.begin_with(mode),
            TransactionControl::Commit => self.commit().await,
            TransactionControl::Rollback => {
                drop(open.await);
                self.rollback();
                Ok(())
            }
            TransactionControl::Savepoint(name) => open.await?.save(name),
            TransactionControl::Release(name) => open.await?.release(&name),
            TransactionControl::RollbackTo(name) => {
                let mut open = open.await?;
                let recorder = open
                    .has_written
                    .then(|| self.recorder("rollback", format!("-- roll back to the savepoint {name}")));
                let undone = self.engine.spawn(async move { open.roll_back_to(&name).await }).finish().await;
                recorder.iter().for_each(|recorder| recorder.finished(0, undone.as_ref().err()));
                undone
            }
        }
    }

    /// Changes the mode of the open transaction. Its isolation level is fixed once it has read or written.
    pub async fn set_transaction_mode(&mut self, mode: TransactionMode) -> Result<()> {
        let Some(transaction) = &self.transaction else { return Ok(()) };
        let mut open = transaction.0.lock().await;
        if open.unit.is_some() && mode.repeatable_read != open.mode.repeatable_read {
            bail!(InvalidArgument, "Set the isolation level before the transaction's first statement.");
        }
        open.mode = mode;
        Ok(())
    }

    /// Tells, while a statement runs, whether it is too late to cancel it.
    pub fn committing(&self) -> Committing {
        self.committing.clone()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// For the end of a script. It rolls back a transaction that was left open, and says so.
    pub fn require_no_transaction(&mut self) -> Result<()> {
        if self.is_in_transaction() {
            self.rollback();
            bail!(
                InvalidArgument,
                "The script ends inside a transaction, so nothing of that was kept. End it with COMMIT."
            );
        }
        Ok(())
    }

    /// Takes the open transaction out of the session, for a protocol whose requests name their transaction.
    pub fn detach(&mut self) -> Option<OpenTransaction> {
        self.transaction.take()
    }

    /// Runs later statements in a transaction that a session of the same identity has begun.
    pub fn join(&mut self, transaction: OpenTransaction) {
        (self.transaction, self.is_atomic) = (Some(transaction), true);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // One that others have joined goes on.
        if self.transaction.as_ref().is_some_and(|transaction| Arc::strong_count(&transaction.0) == 1) {
            self.rollback();
        }
        // A server's sessions are many, and it flushes when it stops. Other programs may end at once.
        if self.settings.credential.is_none()
            && self.settings.recipient.is_none()
            && let Err(error) = self.engine.resources.audit.flush()
        {
            tracing::error!(%error, "The audit could not be flushed");
        }
    }
}
