//! What is done to a tree before DataFusion plans it, and needs no types.
//!
//! `shorthands` and `naming` come before names are resolved, and `lower` after.

pub(crate) mod build;
pub(crate) mod calls;
mod chains;
pub(crate) mod fallbacks;
mod lambdas;
pub(crate) mod lower;
pub(crate) mod naming;
pub(crate) mod operators;
mod pipes;
pub(crate) mod refusals;
mod shorthands;
pub(crate) mod templates;
