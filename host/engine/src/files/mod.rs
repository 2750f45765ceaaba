//! CSV, JSON and Parquet files as a relation.
//!
//! Each file is looked at once, to find its columns, and then read as often as a plan asks.

mod calendar;
mod conform;
mod csv;
mod footer;
mod guess;
mod inferred;
mod json;
mod json_text;
mod options;
mod parquet;
mod records;
mod scan;
mod set;
mod sniff;
mod source;
mod spelling;
mod thrift;

pub use options::FileFormat;
pub(crate) use options::{Options, ReadOptions};
pub(crate) use set::FileSet;
pub(crate) use sniff::SEPARATORS;
pub(crate) use source::{Progress, SourceFile};
