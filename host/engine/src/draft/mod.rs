//! Judges the SQL in policy files.

mod script;
mod tests;
pub(crate) mod validator;
