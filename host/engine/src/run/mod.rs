//! Runs statements. `dispatch` says what each one needs; the other modules do the work.

mod alter;
mod attach;
mod create;
mod dependents;
mod describe;
mod dispatch;
mod draft;
mod drop;
mod file_guards;
mod grants;
mod insert;
mod locations;
mod prepared;
mod principals;
mod query;
mod read;
mod resolve;
mod show;
mod tables;
mod tag_policies;
mod unit;
mod wasm;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::stream::BoxStream;
use lakewarden_interceptor::{Gate, Planner};
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_policy_files::Given;

use crate::events::Trace;
use crate::session::Settings;
use crate::statement::{Spellings, parse};
use crate::storage::OpenTable;
use crate::{Done, Engine};
pub use draft::Draft;
pub(crate) use unit::Unit;

pub(crate) enum Reply {
    Rows(SchemaRef, BoxStream<'static, Result<RecordBatch>>),
    Done(Done),
}

/// One statement, for one caller, on one version of the metastore.
pub(crate) struct Run {
    engine: Engine,
    unit: Arc<Unit>,
    /// Whether `unit` spans a whole script, and so is not this statement's to commit.
    atomic: bool,
    caller: Arc<Decider>,
    settings: Settings,
    trace: Arc<Trace>,
    spellings: Spellings,
    gate: OnceLock<Gate>,
    opened: Mutex<Opened>,
    /// Set for policy files, whose checks and tests see these rows and never a table's own.
    stand_ins: Option<Given>,
}

#[derive(Default)]
struct Opened {
    /// A statement sees one version of a table, however often it names it.
    tables: HashMap<ObjectId, Arc<OpenTable>>,
    /// How the columns that the caller reads were declared, by their lower case.
    column_spellings: HashMap<String, String>,
    count: usize,
}

pub(crate) async fn statement(
    engine: Engine,
    settings: &mut Settings,
    atomic: Option<Arc<Unit>>,
    trace: Arc<Trace>,
    text: &str,
) -> Result<Reply> {
    let (statement, spellings) = parse(text)?;
    if let Some(switched) = dispatch::switch_identity(&statement, settings) {
        let unit = atomic.map_or_else(|| engine.metastore.read().map(Unit::new).map(Arc::new), Ok)?;
        let run = Run::new(engine, &switched?, unit, trace)?;
        run.trace.decided(None)?;
        *settings = run.settings;
        return Ok(Reply::Done(Done::default()));
    }
    let writes = statement.changes_metastore();
    let begin = || if writes { engine.metastore.write() } else { engine.metastore.read() };
    let unit = atomic.clone().map_or_else(|| begin().map(Unit::new).map(Arc::new), Ok)?;
    let mut run = Run { atomic: atomic.is_some(), spellings, ..Run::new(engine, settings, unit, trace)? };
    let reply = run.dispatch(statement).await?;
    run.trace.decided(None)?;
    if writes {
        run.commit()?;
    }
    *settings = run.settings;
    Ok(reply)
}

impl Run {
    pub(crate) fn new(engine: Engine, settings: &Settings, unit: Arc<Unit>, trace: Arc<Trace>) -> Result<Self> {
        let caller = Decider::new(unit.store.clone(), &settings.principal, &settings.workspace)?;
        if caller.principal().is_group() {
            bail!(InvalidArgument, "{} is a group. Act as one of its members.", settings.principal);
        }
        let entry = caller.enter()?;
        if !entry.is_allowed() {
            trace.record(&entry, &[]);
        }
        entry.require()?;
        Ok(Self::of(engine, settings, unit, trace, caller))
    }

    fn of(engine: Engine, settings: &Settings, unit: Arc<Unit>, trace: Arc<Trace>, caller: Decider) -> Self {
        Self {
            engine,
            unit,
            atomic: false,
            caller: Arc::new(caller),
            settings: settings.clone(),
            trace,
            spellings: Spellings::default(),
            gate: OnceLock::new(),
            opened: Mutex::default(),
            stand_ins: None,
        }
    }

    /// The same statement on the newest version, under the write lock.
    fn for_writing(&self) -> Result<Self> {
        let unit = if self.atomic { self.unit.clone() } else { Arc::new(Unit::new(self.engine.metastore.write()?)) };
        Ok(Self { atomic: self.atomic, ..Self::new(self.engine.clone(), &self.settings, unit, self.trace.clone())? })
    }

    fn commit(&self) -> Result<()> {
        if self.atomic { Ok(()) } else { self.unit.commit() }
    }

    fn store(&self) -> &Transaction {
        &self.unit.store
    }

    fn opened(&self) -> MutexGuard<'_, Opened> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn gate(&self) -> &Gate {
        self.gate.get_or_init(|| {
            let runtime = Arc::new(RuntimeEnv::default());
            // With this store, a Delta log could name any file on the machine. It is there, so this cannot fail.
            let _ = runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref());
            Gate::new(Planner::new(runtime))
        })
    }

    /// Records a verdict, and stops at a denial.
    fn enforce(&self, verdict: Verdict) -> Result<()> {
        self.trace.record(&verdict, &[]);
        verdict.require()
    }

    fn require(&self, privilege: Privilege, on: &Securable) -> Result<()> {
        self.enforce(self.caller.check(privilege, on)?)
    }

    fn require_admin(&self) -> Result<()> {
        self.require(Privilege::Manage, &self.load(METASTORE)?)
    }

    fn load(&self, id: ObjectId) -> Result<Securable> {
        Securable::load(self.store(), id)
    }
}
