//! `VARIANT`: a value that carries its own type.

pub(crate) mod casts;
pub(crate) mod edits;
pub(crate) mod encoding;
pub(crate) mod lookups;
