use std::sync::{Mutex, PoisonError};

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use lakewarden_policies::{Error, Result, bail};
use wasmtime::{Instance, Memory, Module, ResourceLimiter, Store, Trap, TypedFunc};

use crate::columns::{self, Kind, Layout};
use crate::runtime::TICK;
use crate::{Limits, fault};

const ABI_VERSION: i32 = 1;
const HANDLER_PREFIX: &str = "lw_call_";
const MAX_TABLE_ELEMENTS: usize = 1 << 20;

/// One export of a module, with the instances that have run it. Make a new one for each use, so no state is shared.
pub struct Function {
    module: Module,
    export: String,
    returns: Kind,
    limits: Limits,
    idle: Mutex<Vec<Running>>,
}

struct Running {
    store: Store<Budget>,
    memory: Memory,
    buffer: TypedFunc<u32, u32>,
    handler: TypedFunc<u32, u32>,
}

struct Budget {
    memory_bytes: usize,
    is_exceeded: bool,
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.is_exceeded |= desired > self.memory_bytes;
        if self.is_exceeded { wasmtime::bail!("out of memory") } else { Ok(true) }
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.is_exceeded |= desired > MAX_TABLE_ELEMENTS;
        if self.is_exceeded { wasmtime::bail!("out of memory") } else { Ok(true) }
    }

    fn memories(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        4
    }
}

impl Function {
    pub(crate) fn new(module: Module, handler: &str, returns: &DataType, limits: Limits) -> Result<Self> {
        let offered: Vec<_> =
            module.exports().filter_map(|export| export.name().strip_prefix(HANDLER_PREFIX)).collect();
        if !offered.contains(&handler) {
            bail!(WasmError, "The module has no function {handler:?}. It has {offered:?}. Name one with HANDLER.");
        }
        Ok(Self {
            export: format!("{HANDLER_PREFIX}{handler}"),
            returns: Kind::of(returns)?,
            module,
            limits,
            idle: Mutex::default(),
        })
    }

    /// Every argument has `rows` rows. With no rows, it only checks the types.
    pub fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let layout = Layout::of(arguments, rows)?;
        // Wide rows must not use up the memory that the function needs for its own work.
        if layout.bytes() > self.limits.memory_bytes / 8 && rows > 1 {
            let half = |start, length| {
                self.call(&arguments.iter().map(|array| array.slice(start, length)).collect::<Vec<_>>(), length)
            };
            return columns::join(&half(0, rows / 2)?, &half(rows / 2, rows - rows / 2)?);
        }
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let Running { mut store, memory, buffer, handler } = idle.map_or_else(|| self.start(), Ok)?;
        self.wind_clock(&mut store);
        let size =
            u32::try_from(layout.bytes()).map_err(|_| fault("One row is too large for the function's memory."))?;
        let start = buffer.call(&mut store, size).map_err(|error| self.explain(&store, &error))?;
        layout.write(memory.data_mut(&mut store), start)?;
        let result = match handler.call(&mut store, start).map_err(|error| self.explain(&store, &error))? {
            0 => bail!(WasmError, "The module's function takes other arguments than those declared."),
            address => columns::read(memory.data(&store), address, self.returns, rows)?,
        };
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(Running { store, memory, buffer, handler });
        Ok(result)
    }

    fn wind_clock(&self, store: &mut Store<Budget>) {
        store.set_epoch_deadline(1 + (self.limits.time.as_millis() / TICK.as_millis()) as u64);
    }

    fn start(&self) -> Result<Running> {
        let mut store =
            Store::new(self.module.engine(), Budget { memory_bytes: self.limits.memory_bytes, is_exceeded: false });
        store.limiter(|budget| budget);
        self.wind_clock(&mut store);
        let instance = Instance::new(&mut store, &self.module, &[]).map_err(|error| self.explain(&store, &error))?;
        let exports = (
            instance.get_memory(&mut store, "memory"),
            instance.get_typed_func::<(), i32>(&mut store, "lw_function_abi_version"),
            instance.get_typed_func(&mut store, "lw_buffer"),
            instance.get_typed_func(&mut store, &self.export),
        );
        let (Some(memory), Ok(version), Ok(buffer), Ok(handler)) = exports else {
            bail!(WasmError, "The module lacks an export of the function interface, or gives it another type.");
        };
        if version.call(&mut store, ()).map_err(|error| self.explain(&store, &error))? != ABI_VERSION {
            bail!(WasmError, "The module was built for another version of the function interface than {ABI_VERSION}.");
        }
        Ok(Running { store, memory, buffer, handler })
    }

    fn explain(&self, store: &Store<Budget>, error: &wasmtime::Error) -> Error {
        match error.downcast_ref::<Trap>() {
            _ if store.data().is_exceeded => fault(format_args!(
                "The function needs more than its {} MiB of memory.",
                self.limits.memory_bytes >> 20
            )),
            Some(Trap::Interrupt) => {
                fault(format_args!("The function took more than {:?} for one batch.", self.limits.time))
            }
            Some(trap) => fault(format_args!("The function stopped on a panic or a fault ({trap}).")),
            None => fault("The module cannot be started. It may have one memory and four tables."),
        }
    }
}
