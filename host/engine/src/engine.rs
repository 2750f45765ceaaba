use std::future::Future;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use lakewarden_metastore::Metastore;
use lakewarden_policies::{ErrorClass, Name, Result};
use lakewarden_sandbox::{Limits, Sandbox};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::storage::{Clients, KEY_FILE, METASTORE_FILE, io_error, open_home};
use crate::{Observer, Session};

/// Address space, not memory. The deepest statement within the limits needs a fraction of it.
const STACK_BYTES: usize = 512 << 20;
const SPILL_FOLDER: &str = "spill";

/// One home: its metastore and its managed tables. Clones share everything.
///
/// Statements run on the engine's own threads, so its futures can be awaited from any executor.
#[derive(Clone)]
pub struct Engine {
    pub(crate) home: PathBuf,
    pub(crate) key_file: PathBuf,
    pub(crate) metastore: Metastore,
    pub(crate) clients: Arc<Clients>,
    memory: Option<Arc<dyn MemoryPool>>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    threads: Arc<Threads>,
    sandbox: Arc<OnceLock<Result<Sandbox>>>,
}

struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A plain drop waits for tasks, and panics inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Engine {
    /// Opens a home, and creates it on first use. Several processes may have it open at once.
    pub fn open(home: impl AsRef<Path>) -> Result<Self> {
        let (home, metastore_file) = open_home(home.as_ref())?;
        Self::over(home, Metastore::open(&metastore_file)?)
    }

    /// Whether [`Engine::open`] would find a home there, rather than create one.
    pub fn exists(home: impl AsRef<Path>) -> bool {
        home.as_ref().join(METASTORE_FILE).exists()
    }

    pub(crate) fn over(home: PathBuf, metastore: Metastore) -> Result<Self> {
        let runtime =
            Builder::new_multi_thread().enable_all().thread_name("lakewarden").thread_stack_size(STACK_BYTES).build();
        let runtime = runtime
            .map_err(|error| ErrorClass::InternalError.error(format_args!("No threads could be started: {error}")))?;
        let threads = Arc::new(Threads { handle: runtime.handle().clone(), runtime: Some(runtime) });
        let key_file = std::env::var_os("LAKEWARDEN_KEY_FILE").map_or_else(|| home.join(KEY_FILE), PathBuf::from);
        Ok(Self {
            home,
            key_file,
            metastore,
            clients: Arc::default(),
            memory: None,
            observers: Vec::new(),
            threads,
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
        let folder = self.home.join(SPILL_FOLDER);
        std::fs::create_dir_all(&folder).map_err(|error| io_error(folder.display(), error))?;
        self.memory = Some(Arc::new(FairSpillPool::new(bytes)));
        Ok(self)
    }

    /// What one statement runs with. It holds no store, or a Delta log could name any file on the machine.
    pub(crate) fn runtime(&self) -> Arc<RuntimeEnv> {
        let mut builder = RuntimeEnvBuilder::new();
        if let Some(memory) = &self.memory {
            // The home is private, and spilled rows may be raw.
            let folders = DiskManagerMode::Directories(vec![self.home.join(SPILL_FOLDER)]);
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
        Session::new(self.clone(), Name::new(principal)?, Name::new(workspace)?)
    }

    /// It starts at the first use of a Wasm function.
    pub(crate) fn sandbox(&self) -> Result<&Sandbox> {
        let cache = Some(self.home.join("compiled")).filter(|folder| folder.is_absolute());
        self.sandbox.get_or_init(|| Sandbox::new(Limits::default(), cache.as_deref())).as_ref().map_err(Clone::clone)
    }

    pub(crate) fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        Task(self.threads.handle.spawn(work))
    }
}

/// Work on the engine's threads. Dropping it cancels the work.
pub(crate) struct Task<T>(JoinHandle<T>);

impl<T> Task<Result<T>> {
    pub(crate) async fn finish(mut self) -> Result<T> {
        (&mut self.0).await.unwrap_or_else(|_| Err(crashed()))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) fn crashed() -> crate::Error {
    ErrorClass::InternalError.error("The statement stopped on a fault in Lakewarden or a library. Please report it.")
}
