//! The threads that statements run on, and how they share them.

pub(crate) mod threads;
pub(crate) mod workload;
pub(crate) mod yielding;
