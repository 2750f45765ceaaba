//! What every write of rows to a table goes through.

pub(crate) mod layout;
pub(crate) mod row_rules;
