//! Tests that use Lakewarden as its users do: through SQL, the library and the binary.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "helpers fail a test by panicking")]

mod as_written;
mod audit;
mod command_line;
mod csv_files;
mod datafusion_adapter;
mod delta_logs;
mod differential_run;
mod files;
mod formats;
mod json_files;
mod kept;
mod lake;
mod leaves;
mod library;
mod listings;
mod memory_limit;
mod other_writer;
mod parquet_files;
mod plans;
mod policy_command;
mod policy_files;
mod portable;
mod promise;
mod queries;
mod restored;
mod retention;
mod rule_filters;
mod scenarios;
mod shares;
mod sign_in;
mod spark;
mod storage;
mod upkeep;
mod wasm_functions;
