//! Where rows are stored: the [`TableSource`] trait, Delta tables, and file formats.
//!
//! The crate checks no privilege. It asks for proof instead: a `ReadGrant` for a scan, and an `Audited` token for a commit.

mod delta;
mod encode;
mod files;

mod source;

use lakewarden_stores::{home, stores};

pub use delta::cache::SnapshotCache;
pub use delta::commit::Operation;
pub use delta::conflicts::Reads;
pub use delta::convert::convert_to_delta;
pub use delta::edit::{Edits, NEW_ROW};
pub use delta::fields::{DEFAULT, GENERATED, widens};
pub use delta::footers::no_caches;
pub use delta::identity::Identity;
pub use delta::journal::{Abandoned, Journal, JournalHeader};
pub use delta::loaded::Loaded;
pub use delta::log_actions::{LoggedDefinition, LoggedFile, Role};
pub use delta::metadata::{CONSTRAINT_PREFIX, Layout, TableMetadata};
pub use delta::new_tables::NewTables;
pub use delta::pending::PendingCommit;
pub use delta::properties::{AUTO_COMPACT, is_retention, is_settable};
pub use delta::snapshot::{AsOf, DeltaFolder, DeltaSnapshot, History, Listed, Maintenance, columns_of};
pub use delta::source::DeltaSource;
pub use delta::staged::{StagedState, StagedTables, Staging};
pub use delta::vacuum::{Retention, VACUUM_END, VACUUM_START, Vacuum};
pub use delta::write::{NewRows, Write};
pub use encode::{Encoder, cells};
pub use files::added_columns::METADATA_COLUMN;
pub use files::json_text::members;
pub use files::options::ReadOptions;
pub use files::scan::{FileTable, Request};
pub use files::set::{FileSet, Inspector, Member};
pub use files::source::{Progress, SourceFile};
pub use home::layout::{
    AUDIT_FILE, KEY_FILE, MANAGED_FOLDER, METASTORE_COPY, METASTORE_FILE, METASTORE_RESTORING, SERVER_FILE,
    SHARED_FILE, SHARED_PENDING, create_home, holds_a_home, is_home, marks_a_home, open_home, refuse_remains,
};
pub use home::place::Home;
pub use home::secrets::{Cipher, derived_key, random, seal, unseal};
pub use home::spill::Spill;
pub use home::table_lock::{HeldLock, TableLock};
pub use home::undo::{NewFolder, Written};
pub use source::{TableSnapshot, TableSource};
pub use stores::cloud::{Clients, require_reach};
pub use stores::durable::{create_durably, flush_durably};
pub use stores::failures::{io_error, store_error};
pub use stores::paths::{Folder, Root, real_path};
pub use stores::probe::probe;
pub use stores::scoped::{CommitCheck, ScopedStore};
pub use stores::vending::{AwsKeys, vend_keys};
