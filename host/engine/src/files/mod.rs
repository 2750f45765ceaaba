//! CSV, JSON and Parquet files as a relation.
//!
//! Each file is looked at once, to find its columns, and then read as often as a plan asks.

mod conform;
mod csv;
mod json;
mod options;
mod parquet;
mod set;
mod sniff;
mod source;
mod spelling;

pub use options::FileFormat;
pub(crate) use options::{Options, ReadOptions};
pub(crate) use set::FileSet;
pub(crate) use source::{Progress, SourceFile};
