//! Folders on a disk and in clouds, and the object stores that hold them.

mod assumed_role;
pub(crate) mod cloud;
pub(crate) mod durable;
pub(crate) mod failures;
pub(crate) mod paths;
pub(crate) mod probe;
pub(crate) mod scoped;
mod signing;
pub(crate) mod staged_log;
pub(crate) mod vending;
