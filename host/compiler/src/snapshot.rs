use wasmtime::{Config, Engine, Instance, Module, Store, Strategy, Val, ensure, format_err};
use wasmtime_wizer::{InstanceState, SnapshotVal, ValType, Wizer};

const LOAD: &str = "lw_load";

/// A copy of the guest whose memory starts with the policies loaded.
pub(crate) fn preinitialize(guest: &[u8], bundle: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let mut wizer = Wizer::new();
    let (context, instrumented) = wizer.init_func(LOAD).instrument(guest)?;
    // The code runs once, so the quickest compiler is the best.
    let strategy = if cfg!(target_arch = "x86_64") { Strategy::Winch } else { Strategy::Cranelift };
    let engine = Engine::new(Config::new().strategy(strategy))?;
    let mut store = Store::new(&engine, ());
    let instance = Instance::new(&mut store, &Module::new(&engine, instrumented)?, &[])?;
    let memory = instance.get_memory(&mut store, "memory").ok_or_else(|| format_err!("the guest has no memory"))?;

    let length = u32::try_from(bundle.len())?;
    let start = instance.get_typed_func::<u32, u32>(&mut store, "lw_alloc")?.call(&mut store, length)?;
    memory.write(&mut store, start as usize, bundle)?;
    let loaded = instance.get_typed_func::<(u32, u32), i32>(&mut store, LOAD)?.call(&mut store, (start, length))?;
    ensure!(loaded == 1, "the guest refused the policies");

    let mut state = State { store, instance, is_complete: true };
    let module = futures::executor::block_on(wizer.snapshot(&context, &mut state))?;
    ensure!(state.is_complete, "a part of the guest's state could not be read");
    Ok(module)
}

/// Wizer's own glue needs Wasmtime's async, GC and component features.
struct State {
    store: Store<()>,
    instance: Instance,
    is_complete: bool,
}

impl InstanceState for State {
    async fn global_get(&mut self, name: &str, _: ValType) -> SnapshotVal {
        let value = self.instance.get_global(&mut self.store, name).map(|global| global.get(&mut self.store));
        // The stack pointer is the guest's one mutable global.
        let value = value.as_ref().and_then(Val::i32);
        self.is_complete &= value.is_some();
        SnapshotVal::I32(value.unwrap_or_default())
    }

    async fn memory_contents(&mut self, name: &str, contents: impl FnOnce(&[u8]) + Send) {
        let memory = self.instance.get_memory(&mut self.store, name);
        self.is_complete &= memory.is_some();
        contents(memory.map_or(&[], |memory| memory.data(&self.store)));
    }
}
