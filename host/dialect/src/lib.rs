//! Databricks SQL on DataFusion. Where the two differ, Spark's meaning holds or the statement is refused.
//!
//! A tree passes through `syntax`, through `hooks` and `relations` while it is planned, and through coercion for its types.
//! Just before it is optimized it passes through `subqueries` and `ansi`. The `optimizer` runs only rules that are listed.

mod ansi;
mod array_order;
mod frames;
mod generated;
mod hooks;
mod optimizer;
mod planner;
mod references;
mod registry;
mod relations;
mod short_circuit;
mod short_dates;
mod subqueries;
mod syntax;
mod time_zone;

pub use ansi::map_expressions;
pub use array_order::ArrayOrder;
pub use generated::Generated;
pub use lakewarden_formats::as_json;
pub use optimizer::Optimization;
pub use optimizer::fold::{SQL_FUNCTION, Simplifier};
pub use planner::{Names, Planner};
pub use references::{References, keep_own_functions, own_expression, references};
pub use registry::{built_in_functions, is_built_in, kind_of_built_in, way_round};
pub use subqueries::has_subquery;
pub use syntax::calls::order_arguments;
pub use syntax::fallbacks::offer_variables;
pub use syntax::naming::{name_columns, output_name};
pub use time_zone::SessionZone;

/// No `*` stands for a column whose name starts so.
pub const HIDDEN_PREFIX: &str = "__lakewarden_";
