//! Puts decisions into DataFusion plans: the gate, the security barrier and the verifier.
//!
//! ```text
//! a ReadGrant + any TableProvider ─► Gate::govern_table ─► a plan that is safe to query
//! SQL + governed plans            ─► Planner            ─► a logical plan with Spark's meanings
//! that plan                       ─► Gate::verify       ─► a plan that may run
//! ```
//!
//! The crate knows nothing of Delta or of the metastore.

mod access;
mod as_written;
mod barrier;
mod barrier_exec;
mod estimate;
mod function;
mod gate;
mod guard;
mod join_keys;
mod origins;
mod passage;
mod policy;
mod pruned;
mod pushdown;
mod row_check;
mod scrub;
mod verify;
mod wasm;

pub use access::{Access, CallersOwn, Unrestricted};
pub use gate::Gate;
pub use guard::Guard;
pub use origins::{Origin, Origins, Set, Source};
pub use passage::Passage;
pub use row_check::{RowCheck, columns_read};
pub use verify::Verified;

pub use wasm::wasm_udf;
