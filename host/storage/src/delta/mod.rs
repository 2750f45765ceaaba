//! Delta tables: reading, writing, history and maintenance.

mod bounds;
pub(crate) mod by_file;
pub(crate) mod cache;
mod changes;
pub(crate) mod commit;
pub(crate) mod encoding;
mod file_columns;
pub(crate) mod footers;
mod history;
pub(crate) mod loaded;
pub(crate) mod log_actions;
pub(crate) mod metadata;
mod optimize;
pub(crate) mod pending;
pub(crate) mod properties;
mod protocol;
mod restore;
mod scan;
pub(crate) mod snapshot;
pub(crate) mod source;
mod spellings;
pub(crate) mod staged;
mod stand_in;
mod times;
pub(crate) mod vacuum;
pub(crate) mod write;
