//! Measures the memory that each statement really holds, whichever library has allocated it.
//!
//! A program wraps its allocator in [`Metered`]. Without that, every [`Account`] stays at zero.

mod account;
mod allocator;

pub use account::{Account, Entered, Holdings};
pub use allocator::Metered;
