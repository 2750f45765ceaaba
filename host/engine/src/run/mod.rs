//! Runs statements. `dispatch` says what each one needs; the other modules do the work.

mod accounts;
mod alter;
mod attach;
mod copy;
mod create;
mod create_table;
mod credentials;
mod current_columns;
mod dependents;
mod derivation;
mod describe;
mod dispatch;
mod draft;
mod drop;
mod entries;
mod explore;
mod file_guards;
mod former_names;
mod found_columns;
mod grants;
mod inheritance;
mod insert;
mod locations;
mod materialized;
mod merge;
mod paths;
mod prepared;
mod principals;
mod propagation;
mod query;
mod read;
mod recheck;
mod report;
mod reshape;
mod resolve;
mod row_rules;
mod sharing;
mod show;
mod sight;
mod sync;
mod system;
mod table_functions;
mod table_record;
mod tables;
mod tag_policies;
mod take_over;
mod tokens;
mod undrop;
mod unit;
mod upkeep;
mod wasm;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use futures::FutureExt;
use futures::future::ready;
use futures::stream::BoxStream;
use lakewarden_interceptor::{Gate, Planner};
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_policy_files::Given;

use crate::auditing::Wording;
use crate::events::Trace;
use crate::session::Settings;
use crate::statement::{Spellings, Statement, parse};
use crate::storage::{Abandoned, OpenTable, Reader};
use crate::yielding::Yielding;
use crate::{Done, Engine, Import};
pub use draft::Draft;
pub(crate) use unit::Unit;

/// How often a statement is run when other writers get in its way.
const MAX_ATTEMPTS: u64 = 40;
const MAX_NOTES: usize = 10;

pub(crate) enum Request {
    Sql(String),
    Import(Import),
}

pub(crate) enum Reply {
    /// With a notice.
    Rows(SchemaRef, BoxStream<'static, Result<RecordBatch>>, Option<String>),
    Done(Done),
}

impl Reply {
    fn schema(&self) -> SchemaRef {
        match self {
            Self::Rows(schema, ..) => schema.clone(),
            Self::Done(_) => Schema::empty().into(),
        }
    }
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
    reader: Option<Reader>,
    /// Set for policy files, whose checks and tests see these rows and never a table's own.
    stand_ins: Option<Given>,
}

#[derive(Default)]
struct Opened {
    /// A statement sees one version of a table, however often it names it.
    tables: HashMap<ObjectId, Arc<OpenTable>>,
    /// The tables of which an earlier version is read. Each has its renamed columns, by their names today and then.
    renames: HashMap<ObjectId, Vec<(Name, Name)>>,
    /// How the columns that the caller reads were declared, by their lower case.
    column_spellings: HashMap<String, String>,
    count: usize,
    /// The views, functions and files that were read, and whether any asks who the caller is.
    bodies: Vec<Securable>,
    files: Vec<String>,
    reads_caller: bool,
    /// How many of them ask that, those that filters and masks call too.
    identity_reads: usize,
    /// What reads files, with the paths that named them.
    file_sets: Vec<(Arc<dyn TableProvider>, BTreeSet<String>)>,
    /// What the caller owns or has a grant on, by parent.
    held: Option<HashMap<ObjectId, BTreeSet<ObjectId>>>,
    /// What the user should know about how files were read.
    notes: Vec<String>,
}

pub(crate) async fn statement(
    engine: Engine,
    settings: &mut Settings,
    atomic: Option<Arc<Unit>>,
    trace: Arc<Trace>,
    request: &Request,
) -> Result<Reply> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        let (statement, spellings) = match request {
            Request::Sql(text) => {
                parse(text).inspect_err(|_| trace.identify("statement".to_owned(), Wording::Unread, None))?
            }
            Request::Import(import) => (Statement::Import(import.clone()), Spellings::default()),
        };
        let text = if let Request::Sql(text) = request { Some(text.as_str()) } else { None };
        trace.identify(statement.action(), statement.wording(), text.filter(|_| statement.is_free_of_secrets()));
        match (attempt(engine.clone(), settings, atomic.clone(), trace.clone(), statement, spellings).await, &atomic) {
            (Err(error), None) if error.class == ErrorClass::ConcurrentWrite && attempts < MAX_ATTEMPTS => {
                trace.begin_again(&error);
                // Writers that wait alike would meet again.
                let chance = uuid::Uuid::new_v4().as_u64_pair().1;
                tokio::time::sleep(Duration::from_millis(chance % (50 * attempts.min(20)))).await;
            }
            (Err(error), Some(unit)) => return unit.discard().then(|()| ready(Err(error))).await,
            (outcome, _) => return outcome,
        }
    }
}

async fn attempt(
    engine: Engine,
    settings: &mut Settings,
    atomic: Option<Arc<Unit>>,
    trace: Arc<Trace>,
    statement: Statement,
    spellings: Spellings,
) -> Result<Reply> {
    if let Some(switched) = dispatch::switch_identity(&statement, settings) {
        let unit = atomic.map_or_else(|| engine.metastore.read().map(Unit::new).map(Arc::new), Ok)?;
        let run = Run::new(engine, &switched?, unit, trace)?;
        run.decided()?;
        *settings = run.settings;
        return Ok(Reply::Done(Done::default()));
    }
    let (writes, tidies_up) = (statement.changes_metastore(), statement.tidies_up() && atomic.is_none());
    let begin = || if writes { engine.write_lock() } else { engine.metastore.read() };
    let unit = atomic.clone().map_or_else(|| begin().map(Unit::new).map(Arc::new), Ok)?;
    let mut run = Run { atomic: atomic.is_some(), spellings, ..Run::new(engine, settings, unit, trace)? };
    let mut reply = match run.dispatch(statement).await {
        Err(error) if !run.atomic => return run.unit.discard().then(|()| ready(Err(error))).await,
        outcome => outcome?,
    };
    run.decided()?;
    // A write of no rows has made no commit, and was told what it inherits all the same.
    if run.unit.inheritance().is_some() {
        run.recheck()?;
    }
    // Its rows may have landed already, so it must not fail for want of tidying.
    let expired = if tidies_up { run.store().expired(true).unwrap_or_default() } else { Vec::new() };
    if writes {
        run.commit()?;
    }
    match run.trace.take_lineage() {
        lineage if run.atomic => run.unit.lineage().extend(lineage),
        lineage => run.engine.record_lineage(lineage),
    }
    let abandoned = if tidies_up { Abandoned::find(&run.engine.home, true) } else { Vec::new() };
    if !expired.is_empty() || !abandoned.is_empty() {
        // The statement stands either way. VACUUM DROPPED TABLES reports what fails.
        let _ = async { run.on_newest_version()?.purge(expired, abandoned, false).await }.await;
    }
    let (Reply::Rows(_, _, notice) | Reply::Done(Done { notice, .. })) = &mut reply;
    let lines: Vec<_> = run.opened().notes.iter().take(MAX_NOTES).cloned().chain(notice.take()).collect();
    *notice = (!lines.is_empty()).then(|| lines.join("\n"));
    *settings = run.settings;
    Ok(reply)
}

impl Run {
    pub(crate) fn new(engine: Engine, settings: &Settings, unit: Arc<Unit>, trace: Arc<Trace>) -> Result<Self> {
        let version = trace.is_audited().then(|| unit.store.version()).transpose()?;
        trace.note(|action| action.policy_version = version);
        if let Some(pass) = &settings.pass {
            let caller = Decider::of_recipient(unit.store.clone(), &*pass.require(&unit.store, &settings.origin)?)?;
            return Ok(Self::of(engine, settings, unit, trace, caller));
        }
        if let Some(proof) = &settings.proof {
            proof.require(&unit.store, &settings.principal)?;
        }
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
            reader: None,
            stand_ins: None,
        }
    }

    /// The same version of the metastore as someone sees it, with nothing recorded.
    fn unobserved_as(&self, principal: PrincipalId) -> Result<Self> {
        let caller = self.caller.as_principal(principal)?;
        let settings = Settings { principal: caller.principal().name.clone(), ..self.settings.clone() };
        Ok(Self::of(self.engine.clone(), &settings, self.unit.clone(), Trace::unobserved(&settings).into(), caller))
    }

    /// The same statement on the newest version, under the write lock.
    fn for_writing(&self) -> Result<Self> {
        let unit = if self.atomic { self.unit.clone() } else { Arc::new(Unit::new(self.engine.write_lock()?)) };
        Ok(Self { atomic: self.atomic, ..Self::new(self.engine.clone(), &self.settings, unit, self.trace.clone())? })
    }

    fn on_newest_version(&self) -> Result<Self> {
        Self::new(
            self.engine.clone(),
            &self.settings,
            Arc::new(Unit::new(self.engine.metastore.read()?)),
            self.trace.clone(),
        )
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
            let yielding = self.engine.lanes.as_ref().map(|_| Arc::new(Yielding) as _);
            Gate::new(Planner::with_rules(self.engine.runtime(), self.engine.optimization, yielding))
        })
    }

    /// Records a verdict, and stops at a denial.
    fn enforce(&self, verdict: Verdict) -> Result<()> {
        self.trace.record(&verdict, &[]);
        verdict.require()
    }

    fn require(&self, privilege: Privilege, on: &Securable) -> Result<()> {
        self.allowed(privilege, on).map(drop)
    }

    fn allowed(&self, privilege: Privilege, on: &Securable) -> Result<Verdict> {
        let verdict = self.caller.check(privilege, on)?;
        self.enforce(verdict.clone()).map(|()| verdict)
    }

    fn require_admin(&self) -> Result<()> {
        self.require_on_metastore(Privilege::Manage)
    }

    pub(crate) fn require_on_metastore(&self, privilege: Privilege) -> Result<()> {
        self.require(privilege, &self.load(METASTORE)?)
    }

    fn load(&self, id: ObjectId) -> Result<Securable> {
        Securable::load(self.store(), id)
    }
}
