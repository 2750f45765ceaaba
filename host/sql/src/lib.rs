//! The statements that Lakewarden runs: their tree, their parser, and one table of their properties.
//!
//! Whatever does not parse into a [`Statement`] is refused. The crate needs no DataFusion.
//!
//! ```
//! let (statement, _) = lakewarden_sql::parse("GRANT SELECT ON TABLE main.hr.staff TO analysts")?;
//! assert_eq!(statement.action(), "grant");
//! assert!(statement.changes_metastore());
//! # Ok::<(), lakewarden_policies::Error>(())
//! ```

mod alter;
mod caret;
mod columns;
mod create;
mod credential;
mod ctes;
mod cursor;
mod dynamic;
mod import;
mod lengths;
mod options;
mod parse;
mod policy;
mod print;
mod properties;
mod session;
mod sharing;
mod show;
mod statement;
mod steward;
mod storage;
mod table;
mod token;
mod transaction;
mod types;
mod write;

pub use caret::{Spot, in_last_part, with_caret, without_syntax_place};
pub use columns::{FieldChange, FieldEdit, FieldPath, Position};
pub use credential::{Credential, MACHINE_IDENTITY};
pub use cursor::Spellings;
pub use dynamic::{Dynamic, MAX_BOUND_BYTES, Markers};
pub use import::{Import, ImportMode};
pub use lengths::{Lengths, MAX_PADDED, declared_type};
pub use options::{FileFormat, Options, ascii_character, misplaced_option};
pub use parse::{parse, parse_column_type, parse_function_body, parse_view_body};
pub use properties::{Impact, Writes};
pub use session::{SessionChange, session_name};
pub use sharing::{ItemClauses, ProviderSource, RecipientChange, ShareChange, Sharing, SharingShow};
pub use statement::{
    Change, Create, Definition, IfExists, Member, ModuleSource, NamedCall, PolicyDefinition, Prepared, PrincipalChange,
    Show, Statement, Target, WasmDefinition,
};
pub use steward::{Steward, TagChange};
pub use storage::{COPIED_FILES, CopyInto, MaintenanceTask, Rewrites, TimeTravel, Undrop};
pub use table::{Constraint, ConstraintRule, Model, SchemaChange, TableDefinition};
pub use token::{DEFAULT_TOKEN_SECONDS, NewToken};
pub use transaction::{TransactionControl, TransactionMode};
pub use types::{
    arrow_type, convert_type, digits, fits, is_variant, parse_schema, same_sql_type, schema_of, sql_type, timestamp,
    variant,
};
pub use write::{Clause, IN_SOURCE, Insert, InsertColumns, Merge, MergeSource, Replaces, Values, When};
