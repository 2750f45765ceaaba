//! The catalog as data: browsing, search, access, lineage and usage. Nothing here reads a table's rows.

mod access;
mod graph;
mod readers;
mod search;
mod tree;
pub mod types;
mod usage;

pub use graph::lineage_graph;
pub use readers::{list_readers, view_as};
pub use search::search;
pub use tree::{list_children, profile_of, viewer_of};
pub use usage::usage_of;
