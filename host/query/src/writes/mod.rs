//! What every write of rows to a table goes through.

mod by_name;
pub(crate) mod changes;
pub(crate) mod clauses;
pub(crate) mod destination;
pub(crate) mod fitting;
mod revision;
pub(crate) mod row_rules;
