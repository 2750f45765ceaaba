//! CSV, JSON and Parquet files as a relation.
//!
//! Each file is looked at once, to find its columns, and then read as often as a plan asks.

mod calendar;
mod conform;
mod csv;
mod footer;
mod guess;
mod inferred;
pub(crate) mod json;
pub(crate) mod json_text;
pub(crate) mod options;
mod parquet;
mod records;
pub(crate) mod scan;
pub(crate) mod set;
pub(crate) mod sniff;
pub(crate) mod source;
mod spelling;
mod thrift;
