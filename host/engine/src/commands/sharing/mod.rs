//! The statements of Delta Sharing, on both sides.

mod catalogs;
pub(crate) mod dispatch;
mod providers;
pub(crate) mod recipients;
pub(crate) mod shares;
