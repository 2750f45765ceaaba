//! Policies as files: read a directory, stage it on a metastore, and see what it would change.
//!
//! ```text
//! directory ─► read ─► stage on a transaction ─► problems
//!                            │
//!        contents before ─► Plan ◄─ contents after ─► tests
//! ```
//!
//! `check`, `test`, `plan` and `apply` all stage the directory in the same way. Only `apply` does so on
//! the home's own transaction. The crate runs no SQL itself: it leaves that to a [`Host`].

mod access;
mod export;
mod host;
mod invariants;
mod inventory;
mod lookup;
mod problems;
mod read;
mod sharing;
mod snapshot;
mod stage;
mod testing;

pub use access::{AccessChange, Detail, Explanation, Plan, RestrictionChange, SharingChange, explain, who_can};
pub use export::{export, export_cedar, init};
pub use host::{Answer, Host, Statement, TestRows};
pub use invariants::Proofs;
pub use inventory::{Declaration, Edit};
pub use lakewarden_metastore::Contents;
pub use problems::Problems;
pub use read::Directory;
pub use snapshot::{SNAPSHOT_FILE, read_snapshot, write_snapshot};
pub use stage::refuse_wholesale_change;
pub use testing::TestRun;

fn io_error(path: &std::path::Path, error: impl std::fmt::Display) -> lakewarden_policies::Error {
    lakewarden_policies::ErrorClass::IoError.error(format_args!("{}: {error}", path.display()))
}

/// `1 table`, `2 tables`.
fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
