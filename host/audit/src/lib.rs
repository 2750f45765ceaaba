//! The audit log and lineage, in one SQLite file that several processes can share.
//!
//! Each record is a line of JSON that holds the hash of the line before it. The crate checks no privilege.

mod chain;
mod events;
mod lineage;
mod observer;
mod open_lineage;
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
pub use reading::Entry;
pub use record::{Access, Action, Event, Failure, Origin, Outcome, Record};
pub use recorder::{Audited, Recorder};
pub use redact::{Wording, may_hold_secret, recorded_bytes, redacted, without_secrets};
pub use store::{Audit, FORMAT_VERSION};

fn failure(cause: impl std::fmt::Display) -> Error {
    ErrorClass::AuditError.error(format_args!("The audit log cannot be used: {cause}."))
}
