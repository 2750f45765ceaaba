//! What all statements of one home share.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use lakewarden_audit::Audit;
use lakewarden_connectors::Connections;
use lakewarden_dialect::Optimization;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::{Name, Result};
use lakewarden_sandbox::{Limits, Sandbox};
use lakewarden_storage::{Clients, Home, KEY_FILE, SnapshotCache, no_caches};

use crate::memory::Memory;

/// Clones share their caches.
#[derive(Clone)]
pub struct Resources {
    pub home: Home,
    /// Holds the key that secrets are encrypted with.
    pub key_file: PathBuf,
    pub audit: Arc<Audit>,
    pub optimization: Optimization,
    /// It runs after all other physical rules, and also reaches the plans inside barriers.
    pub last_rule: Option<Arc<dyn PhysicalOptimizerRule + Send + Sync>>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) connections: Connections,
    pub(crate) snapshots: SnapshotCache,
    /// The most that all statements may spill to disk together.
    pub spill_bytes: u64,
    memory: Option<Arc<Memory>>,
    sandbox: Arc<OnceLock<Result<Sandbox>>>,
}

impl Resources {
    /// `LAKEWARDEN_KEY_FILE`, or else the one in that home.
    pub fn default_key_file(home: &Path) -> PathBuf {
        std::env::var_os("LAKEWARDEN_KEY_FILE").map_or_else(|| home.join(KEY_FILE), PathBuf::from)
    }

    pub fn new(home: Home, audit: Audit) -> Self {
        Self {
            key_file: Self::default_key_file(&home.shared),
            audit: audit.into(),
            home,
            optimization: Optimization::Full,
            last_rule: None,
            clients: Arc::default(),
            connections: Connections::default(),
            snapshots: SnapshotCache::default(),
            spill_bytes: 100 << 30,
            memory: None,
            sandbox: Arc::default(),
        }
    }

    pub fn limit_memory(&mut self, bytes: usize) {
        self.memory = Some(Memory::new(bytes).into());
    }

    pub fn memory_limit(&self) -> Option<usize> {
        self.memory.as_ref().map(|memory| memory.bytes)
    }

    /// What one statement runs with. It holds no store, or a Delta log could name any file on the machine.
    pub fn runtime(&self, principal: &Name) -> Result<Arc<RuntimeEnv>> {
        let without_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let builder = RuntimeEnvBuilder::new().with_cache_manager(no_caches()).with_disk_manager_builder(without_disk);
        let mut runtime = builder.build().map_err(explain_error)?;
        if let Some(memory) = &self.memory {
            runtime.memory_pool = memory.pool_of(principal);
            runtime.disk_manager = memory.disk(&self.home.own, self.spill_bytes).unwrap_or(runtime.disk_manager);
        }
        runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref()).map_err(explain_error)?;
        Ok(Arc::new(runtime))
    }

    /// It starts at the first use of a Wasm function.
    pub(crate) fn sandbox(&self) -> Result<&Sandbox> {
        let cache = Some(self.home.own.join("compiled")).filter(|folder| folder.is_absolute());
        self.sandbox.get_or_init(|| Sandbox::new(Limits::default(), cache.as_deref())).as_ref().map_err(Clone::clone)
    }
}
