//! One module for each family of statements. A command takes only the capability that it needs.

pub(crate) mod alter;
pub(crate) mod alter_schema;
pub(crate) mod attach;
pub(crate) mod bodies;
mod constraints;
pub(crate) mod copy;
pub(crate) mod create;
mod create_table;
mod describe;
mod history;
pub(crate) mod insert;
pub(crate) mod maintenance;
pub(crate) mod materialized;
pub(crate) mod merge;
mod merge_outcomes;
pub(crate) mod prepared;
pub(crate) mod purge;
pub(crate) mod query;
mod report;
pub(crate) mod sharing;
pub(crate) mod show;
pub(crate) mod statements;
pub(crate) mod sync;
mod table_record;
pub(crate) mod tokens;
pub(crate) mod undrop;
pub(crate) mod validate;
