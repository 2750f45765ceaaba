//! CSV, JSON, Parquet, Avro and text files as a relation.
//!
//! Each file is looked at once, to find its columns, and then read as often as a plan asks.

pub(crate) mod added_columns;
mod avro;
mod calendar;
mod conform;
mod csv;
mod faults;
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
mod text;
mod thrift;
