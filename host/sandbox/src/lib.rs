//! Runs users' WebAssembly functions on Arrow arrays, with no imports and with limits on memory and time.
//!
//! Errors are fixed text. Nothing that a module chose, not even a length, is quoted, since it could spell a raw value.

mod columns;
mod function;
mod runtime;

pub use function::Function;
pub use runtime::{Limits, MAX_MODULE_BYTES, Sandbox};

fn fault(cause: impl std::fmt::Display) -> lakewarden_policies::Error {
    lakewarden_policies::ErrorClass::WasmError.error(cause)
}
