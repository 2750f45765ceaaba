//! The home's own files.

pub mod journal_store;
pub mod layout;

pub mod place;
pub mod secrets;
pub mod spill;
pub mod table_lock;
pub mod undo;
