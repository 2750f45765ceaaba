use std::path::Path;
use std::time::Duration;

use arrow_schema::DataType;
use lakewarden_policies::{Result, bail};
use wasmtime::{Cache, CacheConfig, Config, Engine, Module};

use crate::{Function, fault};

pub const MAX_MODULE_BYTES: usize = 16 << 20;
const MAX_CACHED_MODULES: u64 = 64;
/// How often running code is made to look at the clock.
pub(crate) const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For one instance.
    pub memory_bytes: usize,
    /// For one batch.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_bytes: 256 << 20, time: Duration::from_secs(5) }
    }
}

/// Compiles each module once. It keeps code, and never an instance.
pub struct Sandbox {
    engine: Engine,
    limits: Limits,
    modules: moka::sync::Cache<String, Module>,
}

impl Sandbox {
    /// With `cache`, a folder that only its owner can write, other processes reuse the compiled code.
    pub fn new(limits: Limits, cache: Option<&Path>) -> Result<Self> {
        let mut config = Config::new();
        // A cache that cannot be made, as in a read-only home, only costs time.
        config.cache(cache.and_then(|folder| Cache::new(CacheConfig::new().with_directory(folder).clone()).ok()));
        config.epoch_interruption(true).wasm_backtrace_max_frames(None).wasm_memory64(false).wasm_relaxed_simd(false);
        let engine = Engine::new(&config).map_err(|error| fault(format_args!("Wasmtime cannot start: {error}")))?;
        let ticking = engine.weak();
        let tick = move || {
            while let Some(()) = ticking.upgrade().map(|engine| engine.increment_epoch()) {
                std::thread::sleep(TICK);
            }
        };
        std::thread::Builder::new().name("lakewarden-clock".to_owned()).spawn(tick).map_err(fault)?;
        Ok(Self { engine, limits, modules: moka::sync::Cache::new(MAX_CACHED_MODULES) })
    }

    /// A function with no state yet. `load` gives the module's bytes, unless `hash` is compiled already.
    pub fn function(
        &self,
        hash: &str,
        load: impl FnOnce() -> Result<Vec<u8>>,
        handler: &str,
        returns: &DataType,
    ) -> Result<Function> {
        let module =
            self.modules.try_get_with_by_ref(hash, || self.compile(&load()?)).map_err(|error| (*error).clone())?;
        Function::new(module, handler, returns, self.limits)
    }

    fn compile(&self, bytes: &[u8]) -> Result<Module> {
        if bytes.len() > MAX_MODULE_BYTES {
            bail!(LimitExceeded, "A Wasm module may have at most {} MiB.", MAX_MODULE_BYTES >> 20);
        }
        if !bytes.starts_with(b"\0asm") {
            bail!(WasmError, "The file is not a WebAssembly module.");
        }
        let module = Module::from_binary(&self.engine, bytes)
            .map_err(|error| fault(format_args!("The module is not valid: {}.", error.root_cause())))?;
        if let Some(import) = module.imports().next() {
            bail!(
                WasmError,
                "The module imports {:?} from {:?}, and may import nothing. Build it for wasm32-unknown-unknown.",
                import.name(),
                import.module()
            );
        }
        Ok(module)
    }
}
