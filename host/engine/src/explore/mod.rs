//! The catalog as data: browsing, search, access and lineage.

pub(crate) mod access;
pub(crate) mod entries;
pub(crate) mod graph;
pub(crate) mod search;
pub(crate) mod tree;
pub(crate) mod types;
