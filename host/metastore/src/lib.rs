//! The metastore holds objects, principals and grants, and several processes can share it. It checks no privilege.
//!
//! ```text
//! Transaction ─► Lookup ─► Snapshot ─► Index in memory (a server), which follows the change log
//!      │                       └─────► Backend (SQLite or PostgreSQL), by key
//!      └───────► Change ─────────────► Backend, at the commit
//! ```
//!
//! All access goes through a [`Transaction`], which sees one version from its start to its end.

mod backend;
mod contents;
mod copy;
mod dropped;
mod index;
mod lookup;
mod managed;
mod objects;
mod postgres;
mod principals;
mod record;

mod search;
mod seed;
mod snapshot;
mod sqlite;
mod store;
mod system;
mod tokens;
mod transaction;
mod uses;

pub use contents::{Contents, ModuleBytes};
pub use lookup::Within;
pub use record::{AccessRequest, Answer, Dropped, Item, RecipientToken, TableCommit, Token, digest, now};
pub use search::has_words;
pub use sqlite::FORMAT_VERSION;
pub use store::Metastore;
pub use system::{columns_in, is_system};
pub use transaction::{Transaction, outdated};
pub use uses::Reference;
