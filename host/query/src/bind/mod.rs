//! Turns the names in a tree into governed plans. Views, functions and policies hold names too, so these modules call each other.

pub(crate) mod constants;
pub(crate) mod file_metadata;
mod folding;
pub(crate) mod names;
pub(crate) mod policies;
pub(crate) mod query;
pub(crate) mod session;
pub(crate) mod table_functions;
pub(crate) mod table_valued;
pub(crate) mod tables;
