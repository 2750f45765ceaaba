use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use lakewarden_policies::{FullName, Name, Result, bail};

use crate::events::Trace;
use crate::run::{self, Reply, Request, Run, Unit};
use crate::statement::{Prepared, without_secrets};
use crate::{Done, Engine, Import, Outcome, Rows, split_script};

/// One principal's connection. Privileges are checked anew for each statement.
pub struct Session {
    engine: Engine,
    settings: Settings,
    atomic: Option<Arc<Unit>>,
}

/// What statements such as `USE` and `PREPARE` change.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) principal: Name,
    pub(crate) workspace: Name,
    pub(crate) schema: FullName,
    pub(crate) prepared: HashMap<Name, Arc<Prepared>>,
    pub(crate) may_switch_identity: bool,
    pub(crate) checks_retention: bool,
}

impl Settings {
    pub(crate) fn new(principal: Name, workspace: Name) -> Result<Self> {
        let schema = FullName::parse("main.default")?;
        Ok(Self {
            principal,
            workspace,
            schema,
            prepared: HashMap::new(),
            may_switch_identity: false,
            checks_retention: true,
        })
    }
}

impl Session {
    pub(crate) fn new(engine: Engine, principal: Name, workspace: Name) -> Result<Self> {
        Ok(Self { engine, settings: Settings::new(principal, workspace)?, atomic: None })
    }

    /// Allows `SET SESSION AUTHORIZATION` and `SET WORKSPACE`. Only for a user who can read the home anyway.
    #[must_use]
    pub fn with_identity_switching(mut self) -> Self {
        self.settings.may_switch_identity = true;
        self
    }

    pub fn principal(&self) -> &str {
        self.settings.principal.as_str()
    }

    /// The `catalog.schema` that completes short names.
    pub fn schema(&self) -> String {
        self.settings.schema.to_string()
    }

    /// Runs one statement. Dropping the future cancels it.
    pub async fn sql(&mut self, statement: &str) -> Result<Outcome> {
        self.run(without_secrets(statement), Request::Sql(statement.to_owned())).await
    }

    /// Loads files into a table, all of them or nothing.
    ///
    /// Local files outside every external location are read with the rights of this process, so the path must
    /// come from the person who runs it, and never from a client.
    pub async fn import(&mut self, import: Import) -> Result<Done> {
        match self
            .run(format!("-- lakewarden import {:?} {:?}", import.path, import.table), Request::Import(import))
            .await?
        {
            Outcome::Done(done) => Ok(done),
            Outcome::Rows(_) => bail!(InternalError, "An import gives no rows."),
        }
    }

    async fn run(&mut self, description: String, request: Request) -> Result<Outcome> {
        let (engine, mut settings, atomic) = (self.engine.clone(), self.settings.clone(), self.atomic.clone());
        let (principal, workspace) = (settings.principal.clone(), settings.workspace.clone());
        let trace = Arc::new(Trace::new(engine.observers.clone(), principal, workspace, description));
        let task = self.engine.spawn({
            let trace = trace.clone();
            async move { Ok((run::statement(engine, &mut settings, atomic, trace, &request).await?, settings)) }
        });
        let (reply, settings) = task.finish().await.inspect_err(|error| {
            trace.finished(0, Some(error));
            self.atomic.iter().for_each(|unit| unit.abandon());
        })?;
        self.settings = settings;
        Ok(match reply {
            Reply::Rows(schema, batches) => Outcome::Rows(Rows::new(&self.engine, schema, batches, trace)),
            Reply::Done(done) => {
                trace.finished(done.rows_written.unwrap_or_default(), None);
                Outcome::Done(done)
            }
        })
    }

    /// Runs statements separated by `;`, up to the first failure. Gives the last result, in memory.
    pub async fn script(&mut self, script: &str) -> Result<Vec<RecordBatch>> {
        let mut last = Vec::new();
        for statement in split_script(script)?.into_iter().filter_map(|bytes| script.get(bytes)) {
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
        self.atomic = Some(Arc::new(Unit::new(self.engine.metastore.write()?)));
        Ok(())
    }

    /// Fails, and keeps nothing, if a statement since [`Session::begin`] was refused.
    pub fn commit(&mut self) -> Result<()> {
        self.atomic.take().map_or(Ok(()), |unit| unit.commit())
    }

    /// Undoes everything since [`Session::begin`], as dropping the session does.
    pub fn rollback(&mut self) {
        self.atomic.take().iter().for_each(|unit| unit.abandon());
    }

    /// The names that can follow `parent` and a dot and that the principal may see, for completion.
    ///
    /// With an empty `parent` they are the catalogs, and what the current catalog and schema hold.
    pub fn visible_names(&self, parent: &str) -> Result<Vec<String>> {
        let trace = Arc::new(Trace::new(
            vec![],
            self.settings.principal.clone(),
            self.settings.workspace.clone(),
            String::new(),
        ));
        let unit = Arc::new(Unit::new(self.engine.metastore.read()?));
        let parent = if parent.is_empty() { FullName::default() } else { FullName::parse(parent)? };
        Run::new(self.engine.clone(), &self.settings, unit, trace)?.completions(&parent)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.rollback();
    }
}
