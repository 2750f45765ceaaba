//! The audit log and lineage, in a SQLite file or a PostgreSQL database that several processes can share.
//!
//! Each record is a line of JSON that holds the hash of the line before it. The crate checks no privilege.

mod chain;
mod connection;
mod copy;
mod events;
mod lineage;
mod observer;
mod open_lineage;
mod place;
mod reading;
mod record;
mod recorder;
mod redact;
mod store;
mod writer;

pub use chain::{Head, Verification};
use lakewarden_policies::{Error, ErrorClass};
pub use lineage::{Dataset, Direction, Flow, Lineage, StoredFlow};
pub use observer::{Check, Decided, Finished, Observer};
pub use place::FORMAT_VERSION;
pub use reading::Entry;
pub use record::{Access, Action, Event, Failure, Origin, Outcome, Record};
pub use recorder::{Audited, Recorder};
pub use redact::{Wording, may_hold_secret, recorded_bytes, redacted, without_secrets};
pub use store::Audit;

fn failure(cause: impl std::fmt::Display) -> Error {
    ErrorClass::AuditError.error(format_args!("The audit log cannot be used: {cause}."))
}
