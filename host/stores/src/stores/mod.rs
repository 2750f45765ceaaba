//! Folders on a disk and in clouds, and the object stores that hold them.

mod assumed_role;
pub mod cloud;
pub mod durable;
pub mod failures;
pub mod paths;
pub mod probe;
pub mod scoped;
mod signing;
pub mod staged_log;
pub mod vending;
