//! What one statement has opened and planned.

use lakewarden_storage::FileTable;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use lakewarden_catalog::Caller;
use lakewarden_dialect::{Planner, SessionZone};
use lakewarden_functions::errors::explain_error;
use lakewarden_interceptor::{Gate, RowCheck};
use lakewarden_metastore::Transaction;
use lakewarden_policies::sql::ast;
use lakewarden_policies::*;
use lakewarden_policy_files::TestRows;
use lakewarden_sql::Spellings;
use lakewarden_storage::TableSnapshot;

use crate::bind::session::Surroundings;
use crate::plan::BoundPlan;
use crate::stores::Stores;

/// It holds the statement's gate, which no other crate can reach.
pub struct Binder {
    stores: Stores,
    gate: OnceLock<Result<Gate>>,
    opened: Mutex<Opened>,
    shares_snapshots: AtomicBool,
    fixtures: Option<TestRows>,
}

#[derive(Default)]
pub(crate) struct Opened {
    /// A statement sees one version of a table, however often it names it.
    pub(crate) tables: HashMap<ObjectId, Arc<dyn TableSnapshot>>,
    /// The tables of which an earlier version is read. Each has its renamed columns, by their names today and then.
    pub(crate) renames: HashMap<ObjectId, Vec<(Name, Name)>>,
    /// The generated columns of the earlier versions that are read.
    pub(crate) generated_earlier: HashMap<ObjectId, Vec<Column>>,
    /// The columns that schema evolution has just added for the statement.
    pub(crate) added_columns: Vec<Name>,
    /// How the statement spelled its words.
    pub(crate) spellings: Spellings,
    /// How the columns that the caller reads were declared, by their lower case.
    pub(crate) column_spellings: HashMap<String, String>,
    pub(crate) bodies: Vec<Securable>,
    pub(crate) files: Vec<String>,
    /// The temporary tables whose rows came from under a policy.
    pub(crate) protected_rows: Vec<String>,
    pub(crate) reads_caller: bool,
    pub(crate) reads_system: bool,
    /// Kept only after [`Binder::keep_terms`].
    pub(crate) terms: Option<Vec<String>>,
    /// How many bodies ask who reads, counting those that filters and masks call.
    pub(crate) identity_reads: usize,
    /// What reads files, with the paths that named them.
    pub(crate) file_sets: Vec<(Arc<FileTable>, BTreeSet<String>)>,
}

/// All that the plans of a statement rest on so far.
pub struct Inputs {
    pub tables: Vec<(ObjectId, Arc<dyn TableSnapshot>)>,
    /// The views and functions.
    pub bodies: Vec<Securable>,
    /// A text for each file, which changes when the file does.
    pub files: Vec<String>,
    /// Whether anything but a filter or mask asks who the caller is.
    pub reads_caller: bool,
    /// Whether a filter or mask applies anywhere.
    pub is_restricted: bool,
    /// Whether a filter, a mask or a view keeps something from the caller.
    pub hides_anything: bool,
}

impl Binder {
    pub fn new(stores: Stores) -> Self {
        Self {
            stores,
            gate: OnceLock::new(),
            opened: Mutex::default(),
            shares_snapshots: AtomicBool::new(false),
            fixtures: None,
        }
    }

    /// For policy files, whose checks and tests see these rows and never a table's own.
    pub fn with_fixtures(stores: Stores, fixtures: TestRows) -> Self {
        Self { fixtures: Some(fixtures), ..Self::new(stores) }
    }

    /// For another principal within the same statement. It has opened nothing yet.
    #[must_use]
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self::new(self.stores.for_caller(caller))
    }

    /// As [`Caller::unobserved_as`].
    pub fn unobserved_as(&self, principal: PrincipalId) -> Result<Self> {
        Ok(self.for_caller(self.caller().unobserved_as(principal)?))
    }

    /// For a statement that writes to no table, which can then read the snapshots that all queries share.
    pub fn share_snapshots(&self) {
        self.shares_snapshots.store(true, Ordering::Relaxed);
    }

    pub(crate) fn shares_snapshots(&self) -> bool {
        self.shares_snapshots.load(Ordering::Relaxed)
    }

    pub fn set_spellings(&self, spellings: Spellings) {
        self.opened().spellings = spellings;
    }

    pub fn set_added_columns(&self, names: Vec<Name>) {
        self.opened().added_columns = names;
    }

    pub fn stores(&self) -> &Stores {
        &self.stores
    }

    pub fn caller(&self) -> &Caller {
        self.stores.caller()
    }

    pub fn store(&self) -> &Transaction {
        self.stores.store()
    }

    pub fn fixtures(&self) -> Option<&TestRows> {
        self.fixtures.as_ref()
    }

    pub(crate) fn opened(&self) -> MutexGuard<'_, Opened> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn gate(&self) -> Result<&Gate> {
        let resources = self.stores.resources();
        let new = || {
            Ok(Gate::new(Planner::with_rules(
                resources.runtime(&self.caller().settings().principal)?,
                resources.optimization,
                resources.last_rule.clone(),
            )))
        };
        self.gate.get_or_init(new).as_ref().map_err(Clone::clone)
    }

    pub fn planner(&self) -> Result<&Planner> {
        Ok(self.gate()?.planner())
    }

    /// Refuses the plan unless a decision of this statement covers every scan in it.
    pub fn verify(&self, plan: LogicalPlan) -> Result<BoundPlan> {
        self.gate()?.verify(plan).map(BoundPlan)
    }

    /// A table's constraint, for rows that have its columns, in its order.
    pub fn constraint(&self, condition: ast::Expr, columns: &Schema) -> Result<RowCheck> {
        self.gate()?.constraint(condition, columns, SessionZone::Utc)
    }

    /// A table's rules work in UTC. In another zone, it refuses a new one that would mean something else there.
    pub fn require_alike_in_utc(&self, rule: &str, columns: &Schema) -> Result<()> {
        if self.time_zone() != SessionZone::Utc {
            self.gate()?.constraint(sql::Lexed::new(rule)?.function_body()?, columns, SessionZone::Refused)?;
        }
        Ok(())
    }

    /// As [`Binder::constraint`], for a condition of the statement's own.
    pub fn condition(&self, mut condition: ast::Expr, columns: &Schema) -> Result<RowCheck> {
        Surroundings::default().offer_values(self, &mut condition, &self.caller().security_context())?;
        self.gate()?.constraint(condition, columns, self.time_zone())
    }

    /// That of the statement's own SQL.
    pub fn time_zone(&self) -> SessionZone {
        Surroundings::default().time_zone(self.caller(), &self.caller().security_context())
    }

    /// Rows that a verified plan of this statement gave, as a relation.
    pub fn own_rows(&self, schema: SchemaRef, rows: Vec<RecordBatch>) -> Result<LogicalPlan> {
        self.gate()?.callers_own(Arc::new(MemTable::try_new(schema, vec![rows]).map_err(explain_error)?))
    }

    /// What has become of the rows of files that did not fit. A view may read files that the caller cannot.
    pub fn file_outcomes(&self) -> Vec<String> {
        let is_own = !self.gate().is_ok_and(Gate::hides_anything);
        self.opened().file_sets.iter().filter(|_| is_own).filter_map(|(files, _)| files.set().outcome()).collect()
    }

    pub fn inputs(&self) -> Result<Inputs> {
        let (gate, opened) = (self.gate()?, self.opened());
        Ok(Inputs {
            tables: opened.tables.clone().into_iter().collect(),
            bodies: opened.bodies.clone(),
            files: opened.files.clone(),
            reads_caller: opened.reads_caller,
            is_restricted: gate.restricts_anything(),
            hides_anything: gate.hides_anything(),
        })
    }
}
