//! Databricks SQL on DataFusion. Where the two differ, Spark's meaning holds or the call is refused.
//!
//! A tree passes through `lower` (syntax), `hooks` (while it is planned, with types at hand) and
//! `ansi` (after coercion).

mod ansi;
mod casts;
mod functions;
mod hooks;
mod lower;
mod naming;
mod planner;
mod references;
mod subqueries;
mod templates;
pub(crate) mod types;

pub(crate) use functions::native::Native;
pub use naming::{name_columns, output_name};
pub use planner::{Names, Planner};
pub use references::{References, references};
