//! The threads that statements run on, and how they share them.

pub(crate) mod audit_share;
pub(crate) mod bounds;
pub(crate) mod elsewhere;
pub(crate) mod reserve;
pub(crate) mod running;
mod slices;
mod slots;
pub(crate) mod threads;
pub(crate) mod workload;
