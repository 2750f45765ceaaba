//! A principal's governed rows as read-only Iceberg tables, for engines that nobody has to trust.
//!
//! Loading a table gives metadata and keys, and writes nothing. The rows are written when the client first asks for
//! files, by an ordinary query in the principal's name. So no file here holds what that principal could not select.

mod catalog;
mod data_files;
mod filter;
mod keys;
mod manifests;
mod metadata;
mod schema;
mod signature;
mod snapshot;
mod store;

pub use catalog::{Catalog, KeyHolder, ScanRequest};
pub use snapshot::BUCKET;

use lakewarden_policies::{Error, ErrorClass};

/// The cause can name a path on the server, so the message leaves it to the log.
fn unwritten(cause: impl std::fmt::Display) -> Error {
    tracing::error!(%cause, "A snapshot for Iceberg could not be written or read");
    ErrorClass::IoError.error("The server could not write or read the snapshot. Its log has the cause.")
}
