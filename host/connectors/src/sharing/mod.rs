//! The client for Delta Sharing.

pub(crate) mod client;
mod files;
pub(crate) mod identity;
pub(crate) mod replies;
pub(crate) mod source;
