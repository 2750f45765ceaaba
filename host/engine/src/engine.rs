//! One home, and the settings of the engine that works on it.

use std::fs::File;
use std::future::Future;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use lakewarden_audit::{Audit, Event, Lineage, Observer, Recorder};
use lakewarden_catalog::Settings;
use lakewarden_dialect::Optimization;
use lakewarden_metastore::Metastore;
use lakewarden_policies::{Name, ObjectId, Result};
use lakewarden_postgres::Database;
use lakewarden_query::Resources;
use lakewarden_storage::{AUDIT_FILE, Home, METASTORE_FILE, SHARED_FILE, Spill, open_home};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::shared_home;
use crate::sharing_settings::SharingSettings;
use lakewarden_runtime::audit_share::AuditShares;
use lakewarden_runtime::bounds::Bounds;
use lakewarden_runtime::reserve::Reserve;
use lakewarden_runtime::running::Statements;
use lakewarden_runtime::threads::{Task, Threads};
use lakewarden_runtime::workload::{THREADS_PER_CORE, Workload, Workloads, follow_tasks};

/// About what one edge of lineage takes in the audit.
const FLOW_BYTES: usize = 600;

/// One home: its metastore and its managed tables. Clones share everything.
///
/// Statements run on the engine's own threads, so its futures can be awaited from any executor.
#[derive(Clone)]
pub struct Engine {
    pub(crate) metastore: Metastore,
    pub(crate) resources: Arc<Resources>,
    pub(crate) is_audited: bool,
    pub(crate) sharing: SharingSettings,
    observers: Vec<Arc<dyn Observer>>,
    threads: Arc<Threads>,
    pub(crate) workloads: Option<Arc<Workloads>>,
    pub(crate) statements: Arc<Statements>,
    pub(crate) audit_shares: Option<Arc<AuditShares>>,
    pub(crate) reserve: Arc<Reserve>,
    /// While it is held, the metastore cannot be moved to a database.
    _in_use: Option<Arc<File>>,
}

impl Engine {
    /// Opens a home, and creates it on first use. Several processes may have it open at once.
    ///
    /// A folder that holds a backup, an unfinished restore or a home that has lost its metastore is refused.
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        let (home, in_use) = open_home(home.as_ref())?;
        let (metastore, audit) = (Metastore::open(&home.join(METASTORE_FILE))?, Audit::at(home.join(AUDIT_FILE)));
        Ok(Self { _in_use: in_use.map(Arc::new), ..Self::over(Home::at(home), metastore, audit)? })
    }

    /// Opens the metastore and the audit that a database holds for any number of machines. `home` is this process's own.
    ///
    /// An empty database is set up, and `home` then becomes the shared home.
    pub fn open_in_database(home: impl AsRef<Path>, database: &Database) -> Result<Self> {
        let home = shared_home::open(home.as_ref(), database)?;
        Self::over(home, Metastore::in_database(database)?, Audit::in_database(database)?)
    }

    /// Whether [`Engine::open_in_database`] would find a metastore there, rather than create one.
    pub fn exists_in_database(database: &Database) -> Result<bool> {
        shared_home::is_set_up(database)
    }

    /// Moves the metastore and the audit of a home that nobody has open into an empty database.
    ///
    /// The home becomes the shared home. Its two files stay there under other names, which it gives.
    pub fn move_to_database(home: impl AsRef<Path>, database: &Database) -> Result<Vec<PathBuf>> {
        shared_home::move_to(home.as_ref(), database)
    }

    /// The one that it shares with its replicas, if it has any.
    pub fn database(&self) -> Option<&Database> {
        self.resources.home.database.as_ref()
    }

    /// Whether [`Engine::open`] would find a home there, rather than create one.
    pub fn exists(home: impl AsRef<Path>) -> bool {
        [METASTORE_FILE, SHARED_FILE].iter().any(|name| home.as_ref().join(name).exists())
    }

    pub(crate) fn over(home: Home, metastore: Metastore, audit: Audit) -> Result<Self> {
        follow_tasks();
        // Most homes have never spilled, and what stays now is tried again at the next opening.
        let _ = home.own.is_absolute().then(|| Spill::sweep(&home.own));
        let statements = Arc::new(Statements::new(home.database.clone()));
        let mut resources = Resources::new(home, audit);
        resources.last_rule = Some(Arc::new(Bounds { yields: false }));
        Ok(Self {
            metastore: metastore.waiting_inside(wait_for_lock),
            resources: resources.into(),
            is_audited: true,
            sharing: SharingSettings::default(),
            observers: Vec::new(),
            threads: Threads::start(|threads| threads)?.into(),
            workloads: None,
            statements,
            audit_shares: None,
            reserve: Arc::default(),
            _in_use: None,
        })
    }

    /// Holds all that decisions read in memory, and follows each change by the change log. It suits a process that runs for long.
    ///
    /// Without it, each statement reads what it needs from the metastore's file.
    pub fn with_metastore_in_memory(self) -> Result<Self> {
        Ok(Self { metastore: self.metastore.with_index()?, ..self })
    }

    /// Where recipients reach this home's server, in place of `LAKEWARDEN_PUBLIC_URL`, and how long a file's URL lasts.
    pub fn with_sharing(self, public_url: &str, url_lifetime: Duration) -> Result<Self> {
        Ok(Self { sharing: SharingSettings::new(public_url, url_lifetime)?, ..self })
    }

    /// Keeps the key that encrypts secrets there, and not in `LAKEWARDEN_KEY_FILE` or else the home.
    #[must_use]
    pub fn with_key_file(mut self, file: impl Into<PathBuf>) -> Self {
        Arc::make_mut(&mut self.resources).key_file = file.into();
        self
    }

    /// Bounds the memory that the sorts, aggregates and joins of all statements hold together.
    ///
    /// Past it, sorts and aggregates spill to the home's folder `spill`. A step that cannot spill fails with `LIMIT_EXCEEDED`.
    pub fn with_memory_limit(mut self, bytes: usize) -> Result<Self> {
        Arc::make_mut(&mut self.resources).limit_memory(bytes);
        Ok(self)
    }

    /// Bounds what all statements may spill to disk together. The default is 100 GB.
    #[must_use]
    pub fn with_spill_limit(mut self, bytes: u64) -> Self {
        Arc::make_mut(&mut self.resources).spill_bytes = bytes;
        self
    }

    /// Refuses a principal's statements, and records none, while they would add more than this to the audit in an hour. Admins are spared.
    #[must_use]
    pub fn with_audit_share(self, bytes: usize) -> Self {
        Self { audit_shares: Some(AuditShares::new(bytes).into()), ..self }
    }

    /// Keeps short statements from waiting behind long ones.
    ///
    /// A statement that has worked for more than `budget` goes on at a low priority, once it has one of the `slots`.
    pub fn with_express_lane(mut self, budget: Duration, slots: usize) -> Result<Self> {
        let count = THREADS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from);
        self.threads = Arc::new(Threads::start(|threads| threads.worker_threads(count))?);
        self.workloads = Some(Arc::new(Workloads::new(budget, slots)?));
        Arc::make_mut(&mut self.resources).last_rule = Some(Arc::new(Bounds { yields: true }));
        Ok(self)
    }

    /// Runs every plan as it stands, which is slow: joins compare each pair of rows, and no file is skipped.
    ///
    /// An answer that differs from the usual one shows a fault in the optimizer.
    #[must_use]
    pub fn without_optimizer(mut self) -> Self {
        Arc::make_mut(&mut self.resources).optimization = Optimization::None;
        self
    }

    /// A place for temporary copies, which every replica sees and no statement can read.
    pub fn folder_for_copies(&self) -> Result<PathBuf> {
        self.resources.home.require_shared_by_all("Copies for Iceberg's clients are served from there.")?;
        Ok(self.resources.home.shared.join("copies"))
    }

    /// Grows with each change of the metastore.
    pub fn version(&self) -> Result<i64> {
        Ok(self.metastore.read()?.version())
    }

    /// Sends the events of sessions that are opened from now on to `observer`.
    #[must_use]
    pub fn with_observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.observers.push(observer);
        self
    }

    pub(crate) fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        self.threads.spawn(work)
    }

    /// For one statement. `action` is the audit's name for it.
    pub(crate) fn recorder(&self, settings: &Settings, action: &str, sql: String) -> Arc<Recorder> {
        let (audit, who) = (
            self.is_audited.then(|| self.resources.audit.clone()),
            [settings.principal.clone(), settings.workspace.clone()],
        );
        Recorder::new(audit, self.observers.clone(), who, settings.origin.clone(), action, sql)
    }

    /// Notes that the logs of these tables have the transaction which made that version of the metastore.
    pub(crate) fn mark_published(&self, tables: &[ObjectId], version: i64) -> Result<()> {
        let store = self.metastore.write()?;
        tables.iter().try_for_each(|table| store.mark_published(*table, version))?;
        store.commit()
    }

    /// Counts what a statement has stored toward its principal's share of the audit.
    pub(crate) fn charge(&self, principal: &Name, bytes: usize) {
        self.audit_shares.iter().for_each(|shares| shares.charge(principal, bytes));
    }

    /// Records the lineage of what has landed. That must not seem to have failed, so this cannot fail.
    pub(crate) fn record_lineage(&self, principal: &Name, all: Vec<Lineage>) {
        self.charge(principal, all.iter().map(|lineage| lineage.flows.len() * FLOW_BYTES).sum());
        for lineage in all {
            let (statement, event) = (lineage.statement_id.clone(), Event::Lineage(lineage.into()));
            if let Err(error) = self.resources.audit.append(Utc::now(), event.clone()) {
                tracing::error!(statement, %error, "Lineage could not be recorded yet");
                // Its index takes the same lineage twice without harm.
                self.resources.audit.append_soon(Utc::now(), event);
            }
        }
    }
}

/// The holder of the metastore's write lock may need this thread, so the wait must not keep it.
fn wait_for_lock(wait: &mut dyn FnMut()) {
    Workload::pin();
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
        _ => wait(),
    }
}
