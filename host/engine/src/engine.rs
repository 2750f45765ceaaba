use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use lakewarden_audit::Audit;
use lakewarden_interceptor::Optimization;
use lakewarden_metastore::{Metastore, Transaction};
use lakewarden_policies::{Name, Result};
use lakewarden_sandbox::{Limits, Sandbox};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::lanes::{Lane, Lanes};
use crate::sharing::Sharing;
use crate::storage::{
    AUDIT_FILE, Clients, KEY_FILE, KeptTables, METASTORE_FILE, Spill, io_error, no_caches, open_home,
};
use crate::threads::{Task, Threads};
use crate::{Observer, Session};

/// A task can keep its thread for some time before it moves. With spare threads, the system shares the cores meanwhile.
const EXPRESS_THREADS_PER_CORE: usize = 4;

/// One home: its metastore and its managed tables. Clones share everything.
///
/// Statements run on the engine's own threads, so its futures can be awaited from any executor.
#[derive(Clone)]
pub struct Engine {
    pub(crate) home: PathBuf,
    pub(crate) key_file: PathBuf,
    pub(crate) metastore: Metastore,
    pub(crate) audit: Arc<Audit>,
    pub(crate) is_audited: bool,
    pub(crate) optimization: Optimization,
    pub(crate) clients: Arc<Clients>,
    pub(crate) kept_tables: Arc<KeptTables>,
    pub(crate) sharing: Sharing,
    memory: Option<(Arc<dyn MemoryPool>, Arc<Spill>)>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    threads: Arc<Threads>,
    pub(crate) lanes: Option<Arc<Lanes>>,
    sandbox: Arc<OnceLock<Result<Sandbox>>>,
}

impl Engine {
    /// Opens a home, and creates it on first use. Several processes may have it open at once.
    ///
    /// A folder that holds a backup, an unfinished restore or a home that has lost its metastore is refused.
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        let (home, metastore_file) = open_home(home.as_ref())?;
        // Most homes have never spilled, and what stays now is tried again at the next opening.
        let _ = Spill::sweep(&home);
        Self::over(home, Metastore::open(&metastore_file)?)
    }

    /// Whether [`Engine::open`] would find a home there, rather than create one.
    pub fn exists(home: impl AsRef<Path>) -> bool {
        home.as_ref().join(METASTORE_FILE).exists()
    }

    pub(crate) fn over(home: PathBuf, metastore: Metastore) -> Result<Self> {
        let threads = Arc::new(Threads::start(|threads| threads)?);
        let key_file = std::env::var_os("LAKEWARDEN_KEY_FILE").map_or_else(|| home.join(KEY_FILE), PathBuf::from);
        Ok(Self {
            audit: Arc::new(Audit::at(home.join(AUDIT_FILE))),
            is_audited: true,
            optimization: Optimization::Full,
            home,
            key_file,
            metastore,
            clients: Arc::default(),
            kept_tables: Arc::default(),
            sharing: Sharing::default(),
            memory: None,
            observers: Vec::new(),
            threads,
            lanes: None,
            sandbox: Arc::default(),
        })
    }

    /// Keeps the key that encrypts secrets there, and not in `LAKEWARDEN_KEY_FILE` or else the home.
    #[must_use]
    pub fn with_key_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.key_file = file.into();
        self
    }

    /// Bounds the memory that the sorts, aggregates and joins of all statements hold together.
    ///
    /// Past it, sorts and aggregates spill to the home's folder `spill`. A step that cannot spill fails with `LIMIT_EXCEEDED`.
    pub fn with_memory_limit(mut self, bytes: usize) -> Result<Self> {
        let spill = Spill::create(&self.home).map_err(|error| io_error(self.home.display(), error))?;
        self.memory = Some((Arc::new(FairSpillPool::new(bytes)), Arc::new(spill)));
        Ok(self)
    }

    /// Keeps short statements from waiting behind long ones.
    ///
    /// A statement that has worked for more than `budget` goes on at a low priority, once it has one of the `turns`.
    pub fn with_express_lane(mut self, budget: Duration, turns: usize) -> Result<Self> {
        let count = EXPRESS_THREADS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from);
        self.threads = Arc::new(Threads::start(|threads| threads.worker_threads(count))?);
        self.lanes = Some(Arc::new(Lanes::new(budget, turns)?));
        Ok(self)
    }

    /// Runs every plan as it stands, which is slow: joins compare each pair of rows, and no file is skipped.
    ///
    /// An answer that differs from the usual one shows a fault in the optimizer.
    #[must_use]
    pub fn without_optimizer(mut self) -> Self {
        self.optimization = Optimization::None;
        self
    }

    /// Grows with each change of the metastore.
    pub fn version(&self) -> Result<i64> {
        self.metastore.read()?.version()
    }

    /// What one statement runs with. It holds no store, or a Delta log could name any file on the machine.
    pub(crate) fn runtime(&self) -> Arc<RuntimeEnv> {
        let mut builder = RuntimeEnvBuilder::new().with_cache_manager(no_caches());
        if let Some((memory, spill)) = &self.memory {
            let folders = DiskManagerMode::Directories(vec![spill.path().to_owned()]);
            builder = builder
                .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(folders))
                .with_memory_pool(memory.clone());
        }
        let without_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let runtime = builder
            .clone()
            .build()
            .or_else(|_| builder.with_disk_manager_builder(without_disk).build())
            .unwrap_or_default();
        // It is there, so this cannot fail.
        let _ = runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref());
        Arc::new(runtime)
    }

    /// Sends the events of sessions that are opened from now on to `observer`.
    #[must_use]
    pub fn with_observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.observers.push(observer);
        self
    }

    /// A session for a principal whom the caller has authenticated. It keeps that identity.
    pub fn session(&self, principal: &str, workspace: &str) -> Result<Session> {
        Session::new(self.clone(), Name::of_principal(principal)?, Name::new(workspace)?)
    }

    /// It starts at the first use of a Wasm function.
    pub(crate) fn sandbox(&self) -> Result<&Sandbox> {
        let cache = Some(self.home.join("compiled")).filter(|folder| folder.is_absolute());
        self.sandbox.get_or_init(|| Sandbox::new(Limits::default(), cache.as_deref())).as_ref().map_err(Clone::clone)
    }

    pub(crate) fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        self.threads.spawn(work)
    }

    /// Takes the metastore's write lock. Its holder may need this thread, so the wait must not keep it.
    pub(crate) fn write_lock(&self) -> Result<Transaction> {
        Lane::pin();
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(|| self.metastore.write()),
            _ => self.metastore.write(),
        }
    }
}
