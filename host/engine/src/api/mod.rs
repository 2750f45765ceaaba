//! The calls of [`crate::Engine`] and [`crate::Session`] that have no SQL.

mod accounts;
mod auditing;
pub(crate) mod backup;
pub(crate) mod copies;
pub(crate) mod draft;
mod entries;
pub(crate) mod explore;
mod health;
pub(crate) mod recipients;
pub(crate) mod saved_session;
mod sign_in;
mod sql;
