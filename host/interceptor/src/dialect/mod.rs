//! Databricks SQL on DataFusion. Where the two differ, Spark's meaning holds or the call is refused.
//!
//! A tree passes through `lower` (syntax), `hooks` (while it is planned, with types at hand), `common_type` (before
//! coercion) and `ansi` (after it).

mod ansi;
mod casts;
mod common_type;
pub(crate) mod correlated;
mod dynamic_filters;
mod functions;
mod generators;
mod hooks;
mod lambdas;
mod lower;
mod naming;
mod planner;
mod references;
mod subqueries;
mod templates;
pub(crate) mod types;
mod using;

pub(crate) use functions::native::{Native, argument, as_is, first_type};
pub use naming::{name_columns, output_name};
pub use planner::{Names, Planner};
pub use references::{References, references};
