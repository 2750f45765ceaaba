//! Objects, principals and grants in one SQLite file that several processes can share.
//!
//! All access goes through a [`Transaction`], which sees one version from start to end and
//! loads records by key, as they are asked for. The crate checks no privilege.

mod answers;
mod contents;
mod dropped;
mod format;
mod former_names;
mod managed;
mod modules;
mod objects;
mod principals;
mod propagation;
mod recipients;
mod restored;
mod search;
mod store;
mod system;
mod tokens;
mod transaction;
mod uses;

pub use contents::{Contents, ModuleBytes};
pub use dropped::Dropped;
pub use format::FORMAT_VERSION;
pub use managed::Item;
pub use modules::digest;
pub use recipients::RecipientToken;
pub use search::Within;
pub use store::Metastore;
pub use system::{columns_in, is_system};
pub use tokens::Token;
pub use transaction::Transaction;
pub use uses::Target;

use lakewarden_policies::{Error, ErrorClass};
use rusqlite::ErrorCode;

fn failure(error: rusqlite::Error) -> Error {
    let advice = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "is locked by another process. Try again when it ends"
        }
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            "is read-only or cannot be opened. Check the permissions of the home"
        }
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => "is damaged. Restore it from a backup",
        _ => "could not be used",
    };
    ErrorClass::MetastoreError.error(format_args!("The metastore {advice} ({error})."))
}

fn bad_record(error: serde_json::Error) -> Error {
    ErrorClass::MetastoreError.error(format_args!("The metastore holds a record that cannot be read ({error})."))
}
