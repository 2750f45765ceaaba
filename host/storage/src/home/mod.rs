//! The home's own files.

pub(crate) mod journal;
pub(crate) mod journal_store;
pub(crate) mod layout;
pub(crate) mod new_tables;
pub(crate) mod place;
pub(crate) mod secrets;
pub(crate) mod spill;
pub(crate) mod table_lock;
pub(crate) mod undo;
