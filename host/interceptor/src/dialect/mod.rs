//! Databricks SQL on DataFusion. Where the two differ, Spark's meaning holds or the call is refused.
//!
//! A tree passes through `lower` (syntax), `hooks` (while it is planned), `coercion` (types), and then, just before it is
//! optimized, through `subqueries` and `ansi`.

mod aggregates;
mod ansi;
mod array_order;
pub(crate) mod casts;
mod coercion;
mod common_type;
mod decimal;
mod functions;
mod generators;
mod hooks;
mod lambdas;
pub(crate) mod lengths;
mod lower;
mod naming;
mod nested;
mod ordering;
pub(crate) mod partition;
mod planner;
mod references;
mod short_circuit;
mod short_dates;
mod subqueries;
mod templates;
pub(crate) mod types;
mod using;

pub(crate) use ansi::{Ansi, map_expressions};
pub use array_order::ArrayOrder;
pub(crate) use coercion::NEW_VALUE;
pub(crate) use coercion::is_comparison;
pub(crate) use functions::native::{Native, OPAQUE, argument, as_is, first_type};
pub(crate) use functions::postgres::Conversion;
pub use functions::postgres::casts::{postgres_cast, postgres_value};
pub use functions::postgres::print::postgres_text;
pub use naming::{name_columns, output_name};
pub use planner::{Names, Planner};
pub use references::{References, references};
pub(crate) use subqueries::{Subqueries, has_subquery, is_subquery};
