//! Where bytes are kept: folders on a disk and in clouds, and the home's own files. It knows no format of rows.
//!
//! Only the storage crate uses it, and passes on what others need.

pub mod home;
pub mod stores;
