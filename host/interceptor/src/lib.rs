//! Puts decisions into DataFusion plans.
//!
//! ```text
//! a verdict + any TableProvider ─► Gate::govern ──► a plan that is safe to query
//! SQL + governed plans         ──► Planner      ──► a logical plan with Spark's meanings
//! that plan                    ──► Gate::verify ──► a plan that may run
//! ```
//!
//! The crate knows nothing of Delta or of the metastore.

mod dialect;
mod errors;
mod govern;
mod optimizer;

pub use dialect::lengths::{DECLARED_TYPE, declared_type, fit_length, is_char};
pub use dialect::partition::partition_text;
pub use dialect::types::{arrow_type, sql_type};
pub use dialect::{
    ArrayOrder, Names, Planner, References, name_columns, output_name, postgres_cast, postgres_text, postgres_value,
    references,
};
pub use errors::{carry, explain_error};
pub use govern::{Access, Gate, Guard, Origin, Origins, Passage, RowCheck, Source, Verified};
pub use optimizer::Optimization;
