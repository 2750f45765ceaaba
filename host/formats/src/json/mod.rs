//! JSON in strings.

pub(crate) mod lookups;
pub(crate) mod reader;
pub(crate) mod typed;
pub(crate) mod writer;
