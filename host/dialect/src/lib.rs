//! Databricks SQL on DataFusion. Where the two differ, Spark's meaning holds or the statement is refused.
//!
//! A tree passes through `lower` for its syntax, `hooks` while it is planned, and coercion for its types. Just before it is
//! optimized it passes through `subqueries` and `ansi`. The `optimizer` runs only rules that are listed.

mod ansi;
mod array_order;
mod chains;
mod generated;
mod hooks;
mod lambdas;
mod lower;
mod naming;
mod optimizer;
mod planner;
mod references;
mod short_circuit;
mod short_dates;
mod subqueries;
mod using;

pub use ansi::map_expressions;
pub use array_order::ArrayOrder;
pub use generated::Generated;
pub use naming::{name_columns, output_name};
pub use optimizer::Optimization;
pub use optimizer::fold::{SQL_FUNCTION, Simplifier};
pub use planner::{Names, Planner};
pub use references::{References, references};
pub use subqueries::has_subquery;
