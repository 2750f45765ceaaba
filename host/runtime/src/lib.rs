//! The threads that statements run on, and how they share them.

pub mod audit_share;
pub mod bounds;
pub mod elsewhere;
pub mod reserve;
pub mod running;
mod slices;
mod slots;
pub mod threads;
pub mod workload;
