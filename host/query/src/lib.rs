//! Binds a query under a security context, and works out its lineage.
//!
//! ```text
//! names ─► Caller::reach ─► open_table ─► ReadGrant ─► the gate ─► Binder::verify ─► BoundPlan
//! ```
//!
//! It is the only crate that opens a `TableSource` or unseals a secret. [`Stores`] reaches folders and providers, and a
//! [`Binder`] also plans.

mod basis;
mod bind;
mod binder;
mod credentials;
mod current_columns;
mod fixtures;
mod history;
mod lineage;
mod literals;
mod locations;
mod memory;
mod paths;
mod plan;
mod providers;
mod resources;
mod restrictions;
mod scan_spec;
mod scoped_stores;
mod sources;
mod stores;
mod system;
mod table_work;
mod tables;
mod templates;
mod wasm;
mod writes;

pub use basis::Basis;
pub use bind::constants::{evaluate, text};
pub use bind::names::{Sources, bind_function, bind_relation, bind_tree, bind_tree_beside, inside, view_columns};
pub use bind::policies::{access_to, restricts};
pub use bind::query::{bind_query, output_fields, output_fields_with, verified_query};
pub use bind::session::HeldRows;
pub use bind::table_functions::{earlier_names, earlier_version, require_all_of};
pub use bind::tables::{WholeTable, govern, open_unrestricted, restricted_operation, unrestricted_on};
pub use binder::{Binder, Inputs};
pub use credentials::{alter_credential, put_credential, usable_credential, use_credential};
pub use current_columns::{described, may_be_stale, refreshed, store_current_columns, with_current_columns};
pub use history::{history_rows, typed_rows};
pub use lineage::derivation::{
    Derivation, as_opened, column_flows, columns_behind, dataset, derivation_of, derivation_of_write, derive,
    is_protected, note_columns, note_lineage, plan_of_files, relink_views,
};
pub use lineage::offered::WriteTarget;
pub use lineage::tags::Following;
pub use literals::{MAX_ITEMS, literal};
pub use locations::{
    Claim, authorize_in_location, claim_folder, claims_around, folder_of, new_location, new_managed_location,
    refuse_claims, require_finished_or_managed, require_writable, table_at,
};
pub use paths::{Selection, files_at, may_read_files_in, own_files, unclaimed_files, writable_file};
pub use plan::BoundPlan;
pub use providers::{client_of, store_provider};
pub use resources::Resources;
pub use restrictions::{hides_nothing, is_restricted_by, is_restricted_on, restrictions_of};
pub use scan_spec::{PolicySpec, ScanSpec, bind_scan, describe_scan};
pub use scoped_stores::{keys_to, store_at, store_with};
pub use sources::{SourceSpec, roll_forward};
pub use stores::Stores;
pub use system::provider::batch;
pub use table_work::TableWork;
pub use tables::{
    as_found, current_columns, current_record, open_history, open_maintenance, open_table, open_writable,
};
pub use templates::from_template;
pub use wasm::{check_module, store_module};

pub use bind::file_metadata::offer_file_metadata;
pub use writes::changes::Counts;
pub use writes::clauses::ResolvedMerge;
pub use writes::destination::{Destination, open_to_write, operation_of};
pub use writes::fitting::{fitted, fitted_to_columns, with_generated_origins};
pub use writes::row_rules::RowRules;
