//! The PostgreSQL database that replicas share: connections to it, locks in it, and notes.
//!
//! The metastore and the audit keep their own tables there. Every call blocks, and none waits without a limit.

mod address;
mod connection;
mod database;
mod locks;
mod notes;
mod pool;
mod waiting;

pub use connection::{Connection, Value, cell};
pub use database::Database;
use lakewarden_policies::{Error, ErrorClass};
pub use locks::{Lock, Sharing, begin_landing, is_landing};
pub use notes::Notes;
pub use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
pub use tokio_postgres::types::FromSqlOwned;

/// The parameters of a statement.
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$(Box::new($value) as $crate::Value),*] };
}

/// The first key after all that start with `prefix`. Keys are text, in which no byte is 255.
pub fn end_of_prefix(prefix: &[u8]) -> Vec<u8> {
    [prefix, &[u8::MAX]].concat()
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    ErrorClass::MetastoreError.error(format_args!("The metastore's PostgreSQL database cannot be used: {cause}."))
}

/// It leaves out PostgreSQL's details, which can quote a row.
fn failure(error: tokio_postgres::Error) -> Error {
    match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(refusal), _) if *refusal.code() == SqlState::T_R_SERIALIZATION_FAILURE => {
            ErrorClass::ConcurrentWrite.error(refusal.message())
        }
        (Some(refusal), _) if *refusal.code() == SqlState::LOCK_NOT_AVAILABLE => locked(),
        (Some(refusal), _) => unusable(refusal.message()),
        (None, Some(cause)) if cause.to_string() == "password missing" => {
            unusable("it wants a password, in the URL or in PGPASSWORD")
        }
        (None, Some(cause)) => unusable(format_args!("{error} ({cause})")),
        (None, None) => unusable(error),
    }
}

fn locked() -> Error {
    ErrorClass::MetastoreError.error("The metastore is locked by another process. Try again when it ends.")
}
