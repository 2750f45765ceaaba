//! Effective access: who holds what, through groups, inheritance, tags and rules.
//!
//! Deciding every pair would take hours in a large metastore. So objects that look the same to
//! every policy form a class, as do the principals who look the same to a class's policies, and Cedar
//! decides once for each pair of classes.

mod ends;
mod explain;
mod holders;
mod index;
mod plan;
mod reach;
mod render;
mod sharing_diff;
mod visibility;

pub(crate) use explain::answer;
pub use explain::{Explanation, explain, who_can};
pub(crate) use index::AccessIndex;
pub use plan::{AccessChange, Plan, RestrictionChange};
pub use render::Detail;
pub use sharing_diff::SharingChange;
