//! Where rows are stored: the [`TableSource`] trait, Delta tables, file formats, scoped object stores and the home's own files.
//!
//! The crate checks no privilege. It asks for proof instead: a `ReadGrant` for a scan, and an `Audited` token for a commit.

mod delta;
mod encode;
mod files;
mod home;
mod source;
mod stores;

pub use delta::by_file::FILE_COLUMN;
pub use delta::cache::SnapshotCache;
pub use delta::commit::{Operation, Reads};
pub use delta::footers::no_caches;
pub use delta::loaded::Loaded;
pub use delta::log_actions::{LoggedDefinition, LoggedFile, Role};
pub use delta::metadata::{CONSTRAINT_PREFIX, Layout, TableMetadata};
pub use delta::pending::PendingCommit;
pub use delta::properties::{AUTO_COMPACT, is_retention, is_settable};
pub use delta::snapshot::{AsOf, DeltaFolder, DeltaSnapshot, History, Listed, Maintenance, columns_of};
pub use delta::source::DeltaSource;
pub use delta::staged::{StagedState, StagedTables, Staging};
pub use delta::vacuum::{Retention, VACUUM_END, VACUUM_START, Vacuum};
pub use delta::write::{CHANGE_TYPE, NewRows, Write};
pub use encode::{Encoder, cells};
pub use files::json_text::members;
pub use files::options::ReadOptions;
pub use files::scan::{FileTable, Request};
pub use files::set::{FileSet, Inspector, Member};
pub use files::source::{Progress, SourceFile};
pub use home::journal::{Abandoned, Journal, JournalHeader};
pub use home::layout::{
    AUDIT_FILE, KEY_FILE, MANAGED_FOLDER, METASTORE_COPY, METASTORE_FILE, METASTORE_RESTORING, SHARED_FILE,
    SHARED_PENDING, create_home, open_home, refuse_remains,
};
pub use home::new_tables::NewTables;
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
