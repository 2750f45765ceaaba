use std::time::Duration;

use wasmtime::{Config, Engine, Instance, Memory, Module, Result, Store, TypedFunc, ensure, format_err};

const ABI_VERSION: i32 = 1;
const TICK: Duration = Duration::from_millis(500);
/// How long a decision may take before it counts as a loop.
const MAX_TICKS: u64 = 10;

/// A compiled module, spoken to in JSON. [`crate::Policy`] is the usual way to use one.
pub struct Guest {
    module: Module,
    /// A trap can leave an instance in any state, so it is dropped.
    running: Option<Running>,
}

struct Running {
    store: Store<()>,
    memory: Memory,
    alloc: TypedFunc<u32, u32>,
    free: TypedFunc<(u32, u32), ()>,
    decide: TypedFunc<(u32, u32), u64>,
}

impl Guest {
    pub fn new(wasm: &[u8]) -> Result<Self> {
        let engine = Engine::new(Config::new().epoch_interruption(true))?;
        let (module, ticking) = (Module::from_binary(&engine, wasm)?, engine.weak());
        std::thread::Builder::new().name("lakewarden-clock".to_owned()).spawn(move || {
            while let Some(()) = ticking.upgrade().map(|engine| engine.increment_epoch()) {
                std::thread::sleep(TICK);
            }
        })?;
        Ok(Self { running: Some(Running::new(&module)?), module })
    }

    pub fn decide(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        let mut running = self.running.take().map_or_else(|| Running::new(&self.module), Ok)?;
        let reply = running.exchange(request)?;
        self.running = Some(running);
        Ok(reply)
    }

    /// The size of the instance's memory, in bytes.
    pub fn memory_size(&self) -> usize {
        self.running.as_ref().map_or(0, |running| running.memory.data_size(&running.store))
    }
}

impl Running {
    fn new(module: &Module) -> Result<Self> {
        let mut store = Store::new(module.engine(), ());
        store.set_epoch_deadline(MAX_TICKS);
        let instance = Instance::new(&mut store, module, &[])?;
        let version = instance.get_typed_func::<(), i32>(&mut store, "lw_abi_version")?.call(&mut store, ())?;
        ensure!(
            version == ABI_VERSION,
            "the module has interface version {version}, and this adapter knows {ABI_VERSION}"
        );
        Ok(Self {
            memory: instance
                .get_memory(&mut store, "memory")
                .ok_or_else(|| format_err!("the module exports no memory"))?,
            alloc: instance.get_typed_func(&mut store, "lw_alloc")?,
            free: instance.get_typed_func(&mut store, "lw_free")?,
            decide: instance.get_typed_func(&mut store, "lw_decide")?,
            store,
        })
    }

    fn exchange(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        self.store.set_epoch_deadline(MAX_TICKS);
        let length = u32::try_from(request.len())?;
        let start = self.alloc.call(&mut self.store, length)?;
        ensure!(start != 0, "the request is too large");
        self.memory.write(&mut self.store, start as usize, request)?;
        let packed = self.decide.call(&mut self.store, (start, length))?;
        let (reply_start, reply_length) = ((packed >> 32) as u32, packed as u32);
        let reply = self
            .memory
            .data(&self.store)
            .get(reply_start as usize..)
            .and_then(|rest| rest.get(..reply_length as usize));
        let reply = reply.ok_or_else(|| format_err!("the reply lies outside the module's memory"))?.to_vec();
        self.free.call(&mut self.store, (start, length))?;
        self.free.call(&mut self.store, (reply_start, reply_length))?;
        Ok(reply)
    }
}
