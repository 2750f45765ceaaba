//! One module for each family of statements. A command takes only the capability that it needs.

pub(crate) mod alter;
pub(crate) mod alter_schema;
pub(crate) mod attach;
pub(crate) mod bodies;
pub(crate) mod classify;
mod constraints;
pub(crate) mod copy;
pub(crate) mod create;
mod create_table;
pub(crate) mod definitions;
mod describe;
pub(crate) mod evolve;
mod field_edits;
mod history;
pub(crate) mod insert;

pub(crate) mod maintenance;
pub(crate) mod materialized;
pub(crate) mod merge;
pub(crate) mod model;
pub(crate) mod prepared;
pub(crate) mod purge;
pub(crate) mod query;
mod report;
pub(crate) mod session;
pub(crate) mod sharing;
pub(crate) mod show;
pub(crate) mod statements;
pub(crate) mod sync;
mod table_record;
pub(crate) mod temporary;
pub(crate) mod tokens;
pub(crate) mod undrop;
pub(crate) mod validate;
