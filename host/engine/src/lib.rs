//! Governed SQL on Delta tables, as a library.
//!
//! ```text
//! SQL ─► parse ─► resolve names ─► decide ─► govern ─► verify ─► execute
//!                 (one metastore   (Cedar)   (opaque   (no bare  (DataFusion
//!                  version)                   leaves)   scans)    on Delta)
//! ```
//!
//! ```
#![doc = include_str!("../examples/embed.rs")]
//! ```

mod encode;
mod engine;
mod events;
mod files;
mod import;
mod rows;
mod run;
mod session;
mod statement;
mod storage;

pub use datafusion::arrow;
pub use encode::{Encoder, cells};
pub use engine::Engine;
pub use events::{Check, Decided, Finished, Observer};
pub use files::FileFormat;
pub use import::{Import, ImportMode};
pub use lakewarden_policies::sql::split_script;
pub use lakewarden_policies::{Error, ErrorClass, Result};
pub use lakewarden_policy_files as policy_files;
pub use rows::{Done, Outcome, Rows};
pub use run::Draft;
pub use session::Session;
pub use statement::may_hold_secret;
