//! A principal's connection, through which every statement and call is made.

use std::future::Future;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::{FutureExt, TryStreamExt};
use lakewarden_audit::{Origin, Recorder, Wording, without_secrets};
use lakewarden_catalog::{Caller, Done, Settings};
use lakewarden_policies::sql::split_script;
use lakewarden_policies::{Error, FullName, Name, Privilege, Result, bail};
use lakewarden_sql::{Impact, Import, ImportMode, Statement, parse};

use crate::commands::copy::check_import;
use crate::context::StatementContext;
use crate::dispatch::result_columns;
use crate::engine::Engine;
use crate::reply::Reply;
use crate::rows::{Outcome, Rows};
use crate::runtime::threads::Deadline;
use crate::runtime::workload::Workload;
use crate::statement::{Request, run_statement};
use crate::unit::UnitOfWork;

/// One principal's connection. Privileges are checked anew for each statement.
pub struct Session {
    engine: Engine,
    pub(crate) settings: Arc<Settings>,
    atomic: Option<Arc<UnitOfWork>>,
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
        Ok(Self { engine, settings: Settings::new(principal, workspace)?.into(), atomic: None, time_limit: None })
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

    /// Cancels each later statement that has not ended, with its last row taken, after this long.
    pub fn set_time_limit(&mut self, limit: Option<Duration>) {
        self.time_limit = limit;
    }

    /// Where later statements come from, for the audit.
    pub fn set_origin(&mut self, origin: Origin) {
        self.settings_mut().origin = origin;
    }

    /// A second session with this one's identity and settings, outside any atomic script.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self { engine: self.engine.clone(), settings: self.settings.clone(), atomic: None, time_limit: self.time_limit }
    }

    /// What a principal sees can differ only when this does.
    pub fn metastore_version(&self) -> Result<i64> {
        self.engine.version()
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

    /// Runs one statement. Dropping the future cancels it.
    pub async fn sql(&mut self, statement: &str) -> Result<Outcome> {
        self.run(without_secrets(statement), Request::Sql(statement.to_owned())).await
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

    /// What a statement would do, by its form alone.
    pub async fn impact(&self, statement: &str) -> Result<Impact> {
        let (text, prepared) = (statement.to_owned(), self.settings.prepared.clone());
        self.engine.spawn(async move { parse(&text)?.0.impact(&prepared) }).finish().await
    }

    /// The columns that a statement would give. It changes nothing, and a query is only planned.
    pub async fn describe(&self, statement: &str) -> Result<SchemaRef> {
        let text = statement.to_owned();
        self.call(
            "describeStatement",
            format!("-- describe\n{}", without_secrets(statement)),
            false,
            |context| async move { result_columns(&context, &text).await },
        )
        .await
    }

    /// Fails unless the principal holds this privilege on the metastore. `action` is the audit's name for what it is for.
    pub async fn require(&self, privilege: Privilege, action: &str) -> Result<()> {
        self.call(action, format!("-- {action}"), false, move |context| async move {
            context.caller().require_on_metastore(privilege)
        })
        .await
    }

    /// Audits a request that the caller answers itself. It fails as a statement would if the session has ended.
    pub async fn record(&self, action: &str, text: &str) -> Result<()> {
        self.call(action, without_secrets(text), false, |_| async { Ok(()) }).await
    }

    /// Audits a script that could not be split into statements, and gives the error back.
    pub async fn refuse(&self, script: &str, error: Error) -> Error {
        let recorder = self.recorder("statement", without_secrets(script));
        recorder.identify("statement".to_owned(), Wording::Unread, None);
        let refusal = std::future::ready(Err::<(), _>(error.clone()));
        self.spawn(&recorder, Deadline::after(None), refusal).await.err().unwrap_or(error)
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

    fn recorder(&self, action: &str, description: String) -> Arc<Recorder> {
        self.engine.recorder(&self.settings, action, description)
    }

    fn workload(&self) -> Option<Arc<Workload>> {
        self.engine
            .workloads
            .as_ref()
            .filter(|_| self.atomic.is_none())
            .map(|workloads| workloads.enter(&self.settings.principal))
    }

    /// Does work that has no SQL, as a statement of its own: on one version of the metastore, and with both events.
    pub(crate) async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        action: &str,
        description: String,
        writes: bool,
        work: impl FnOnce(StatementContext) -> F + Send + 'static,
    ) -> Result<T> {
        let (engine, settings, recorder) =
            (self.engine.clone(), self.settings.clone(), self.recorder(action, description));
        let deadline = Deadline::after(self.time_limit);
        let work = {
            let recorder = recorder.clone();
            async move {
                let unit = UnitOfWork::new(if writes { engine.metastore.write() } else { engine.metastore.read() }?);
                let output = work(StatementContext::begin(&engine, &settings, unit.clone(), recorder.clone())?).await?;
                let audited = recorder.allowed()?;
                if writes { unit.commit(audited).map(|()| output) } else { Ok(output) }
            }
        };
        let outcome = self.spawn(&recorder, deadline, Workload::follow(self.workload(), work.boxed())).await;
        recorder.finished(0, outcome.as_ref().err());
        outcome
    }

    /// A refusal is recorded on the engine's threads too, since that waits for the disk.
    fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        recorder: &Arc<Recorder>,
        deadline: Deadline,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let recorder = recorder.clone();
        let work =
            async move { deadline.bound(work).await.flatten().inspect_err(|error| recorder.finished(0, Some(error))) };
        self.engine.spawn(work).finish()
    }

    async fn run(&mut self, description: String, request: Request) -> Result<Outcome> {
        let (engine, mut settings, atomic) = (self.engine.clone(), self.settings.clone(), self.atomic.clone());
        let (recorder, workload, deadline) =
            (self.recorder("statement", description), self.workload(), Deadline::after(self.time_limit));
        let work = {
            let recorder = recorder.clone();
            async move { Ok((run_statement(&engine, &mut settings, atomic, recorder, &request).await?, settings)) }
        };
        let task = self.spawn(&recorder, deadline, Workload::follow(workload.clone(), work.boxed()));
        let (reply, settings) = task.await.inspect_err(|error| {
            recorder.finished(0, Some(error));
            self.atomic.iter().for_each(|unit| unit.abandon());
        })?;
        self.settings = settings;
        Ok(match reply {
            Reply::Rows(schema, batches, notice) => {
                let mut rows = Rows::new(&self.engine, schema, batches, recorder, workload, deadline);
                rows.notice = notice;
                Outcome::Rows(rows)
            }
            Reply::Done(done) => {
                recorder.finished(done.rows_written.unwrap_or_default(), None);
                Outcome::Done(done)
            }
        })
    }

    /// Runs statements separated by `;`, up to the first failure. Gives the last result, in memory.
    pub async fn script(&mut self, script: &str) -> Result<Vec<RecordBatch>> {
        let mut last = Vec::new();
        for statement in self.split(script).await?.into_iter().filter_map(|bytes| script.get(bytes)) {
            if let Outcome::Rows(rows) = self.sql(statement).await? {
                last = rows.try_collect().await?;
            }
        }
        Ok(last)
    }

    /// Makes the statements up to [`Session::commit`] land together or not at all.
    ///
    /// Until then the session holds the metastore's write lock, and can write rows only to tables that it creates.
    pub fn begin(&mut self) -> Result<()> {
        if self.atomic.is_some() {
            bail!(InvalidArgument, "An atomic script is running already.");
        }
        self.atomic = Some(UnitOfWork::atomic(self.engine.metastore.write()?));
        Ok(())
    }

    /// Fails, and keeps nothing, if a statement since [`Session::begin`] was refused.
    pub fn commit(&mut self) -> Result<()> {
        let Some(unit) = self.atomic.take() else { return Ok(()) };
        let recorder = self.recorder("commit", "-- commit the atomic script".to_owned());
        let committed = recorder.allowed().and_then(|audited| unit.commit(audited));
        recorder.finished(0, committed.as_ref().err());
        committed.map(|()| self.engine.record_lineage(std::mem::take(&mut *unit.lineage())))
    }

    /// Undoes everything since [`Session::begin`], as dropping the session does.
    pub fn rollback(&mut self) {
        if let Some(unit) = self.atomic.take() {
            unit.abandon();
            self.recorder("rollback", "-- undo the atomic script".to_owned()).finished(0, None);
        }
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

impl Drop for Session {
    fn drop(&mut self) {
        self.rollback();
        // A server's sessions are many, and it flushes when it stops. Other programs may end at once.
        if self.settings.credential.is_none()
            && self.settings.recipient.is_none()
            && let Err(error) = self.engine.resources.audit.flush()
        {
            tracing::error!(%error, "The audit could not be flushed");
        }
    }
}
