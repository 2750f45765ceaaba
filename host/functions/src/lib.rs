//! Spark's functions, casts and coercions for DataFusion. Each gives Spark's answer, or refuses.
//!
//! `lakewarden-dialect` plans SQL with them.

pub mod aggregates;
pub mod budget;
pub mod casts;
pub mod coercion;
mod common_type;
pub mod decimal;
pub mod errors;
pub mod lengths;
pub mod nested;
pub mod ordering;
pub mod partition;
pub mod scalar;
