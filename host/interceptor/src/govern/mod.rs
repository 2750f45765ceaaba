//! Governed leaves, and the verifier that refuses every plan without them.

mod as_written;
mod estimate;
mod function;
mod gate;
mod generated;
mod guard;
mod join_keys;
mod leaf;
mod leaf_exec;
mod origins;
mod passage;
mod policy;
mod pruned;
mod pushdown;
mod scrub;
mod verify;

pub(crate) use function::SqlFunction;
pub use gate::{Access, Gate, RowCheck};
pub(crate) use generated::Generated;
pub use guard::Guard;
pub use origins::{Origin, Origins, Source};
pub use passage::Passage;
pub use verify::Verified;
