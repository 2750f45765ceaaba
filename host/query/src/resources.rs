//! What all statements of one home share.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use lakewarden_audit::Audit;
use lakewarden_connectors::Connections;
use lakewarden_dialect::Optimization;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::Result;
use lakewarden_sandbox::{Limits, Sandbox};
use lakewarden_storage::{AUDIT_FILE, Clients, KEY_FILE, SnapshotCache, Spill, io_error, no_caches};

/// Clones share their caches.
#[derive(Clone)]
pub struct Resources {
    pub home: PathBuf,
    /// Holds the key that secrets are encrypted with.
    pub key_file: PathBuf,
    pub audit: Arc<Audit>,
    pub optimization: Optimization,
    /// It runs after all other physical rules, and also reaches the plans inside barriers.
    pub last_rule: Option<Arc<dyn PhysicalOptimizerRule + Send + Sync>>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) connections: Connections,
    pub(crate) snapshots: SnapshotCache,
    memory: Option<(Arc<dyn MemoryPool>, Arc<Spill>)>,
    sandbox: Arc<OnceLock<Result<Sandbox>>>,
}

impl Resources {
    pub fn new(home: PathBuf) -> Self {
        Self {
            key_file: std::env::var_os("LAKEWARDEN_KEY_FILE").map_or_else(|| home.join(KEY_FILE), PathBuf::from),
            audit: Arc::new(Audit::at(home.join(AUDIT_FILE))),
            home,
            optimization: Optimization::Full,
            last_rule: None,
            clients: Arc::default(),
            connections: Connections::default(),
            snapshots: SnapshotCache::default(),
            memory: None,
            sandbox: Arc::default(),
        }
    }

    pub fn limit_memory(&mut self, bytes: usize) -> Result<()> {
        let spill = Spill::create(&self.home).map_err(|error| io_error(self.home.display(), error))?;
        self.memory = Some((Arc::new(FairSpillPool::new(bytes)), Arc::new(spill)));
        Ok(())
    }

    /// What one statement runs with. It holds no store, or a Delta log could name any file on the machine.
    pub fn runtime(&self) -> Result<Arc<RuntimeEnv>> {
        let mut builder = RuntimeEnvBuilder::new().with_cache_manager(no_caches());
        if let Some((memory, spill)) = &self.memory {
            let folders = DiskManagerMode::Directories(vec![spill.path().to_owned()]);
            builder = builder
                .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(folders))
                .with_memory_pool(memory.clone());
        }
        // On a full disk a statement cannot spill, and the memory limit holds all the same.
        let without_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let runtime = builder
            .clone()
            .build()
            .or_else(|_| builder.with_disk_manager_builder(without_disk).build())
            .map_err(explain_error)?;
        runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref()).map_err(explain_error)?;
        Ok(Arc::new(runtime))
    }

    /// It starts at the first use of a Wasm function.
    pub(crate) fn sandbox(&self) -> Result<&Sandbox> {
        let cache = Some(self.home.join("compiled")).filter(|folder| folder.is_absolute());
        self.sandbox.get_or_init(|| Sandbox::new(Limits::default(), cache.as_deref())).as_ref().map_err(Clone::clone)
    }
}
