//! Prints filters and masks in other engines' SQL, using only operations whose meaning there is known.
//!
//! It belongs to the decision core because a decision asks it whether an inherited policy hides anything.

mod calls;
mod convert;
mod dialect;
mod fit;
mod operators;
mod regex;
mod term;
mod translator;

pub use dialect::Dialect;
pub(crate) use fit::require_fit;
pub(crate) use term::Type;
pub use translator::{Input, Translator, sources};
