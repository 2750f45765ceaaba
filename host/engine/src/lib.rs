//! Governed SQL on Delta tables, as a library: [`Engine`], [`Session`], the commands, and the threads that they run on.
//!
//! ```text
//! SQL ─► parse ─► authorize ─► bind ─► verify ─────► audit ─► execute
//!        sql      catalog      query   interceptor   audit    engine, storage
//! ```
//!
//! ```
#![doc = include_str!("../examples/embed.rs")]
//! ```

mod api;
mod commands;
mod commit;
mod context;
mod dispatch;
mod draft;
mod engine;
mod entries;
mod inheritance;
mod layout;
mod parameters;
mod preview;
mod provider;
mod records;
mod reply;
mod rows;
mod session;
mod shared_home;
mod sharing_settings;
mod statement;
mod transaction;
mod unit;

pub use api::copies::Survey;
pub use api::draft::Draft;
pub use api::saved_session::SavedSession;
pub use datafusion::arrow;
pub use engine::Engine;
pub use entries::{Entry, EntryColumn, TableAccess};
pub use lakewarden_audit as audit;
pub use lakewarden_audit::{Check, Decided, Finished, Observer, may_hold_secret};
pub use lakewarden_catalog::{Account, AccountKind, Done};
pub use lakewarden_explore::types as explore;
pub use lakewarden_functions::budget::Committing;
pub use lakewarden_policies::sql::split_script;
pub use lakewarden_policies::{Error, ErrorClass, Kind, Privilege, Result, TOKEN_PREFIX};
pub use lakewarden_policy_files as policy_files;
pub use lakewarden_postgres::{Database, Sharing};
pub use lakewarden_sql::{FileFormat, Impact, Import, ImportMode, TransactionControl, TransactionMode, sql_type};
pub use lakewarden_storage::{AwsKeys, Encoder, cells};
pub use parameters::{Parameter, Template};
pub use rows::{Outcome, Rows};
pub use session::Session;
pub use transaction::{OpenTransaction, WeakTransaction};

/// What a server needs to answer the recipients of shares.
pub mod sharing {
    pub use crate::api::recipients::RecipientSession;
    pub use crate::provider::lines::json_line;
    pub use crate::provider::requests::{Answer, Part, Question, SharedBytes};
    pub use crate::sharing_settings::ROOT;
}
