//! What a plan reads, and what its rows bring along.

pub(crate) mod derivation;
pub(crate) mod offered;
pub(crate) mod tags;
