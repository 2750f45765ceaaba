//! Prints filters, masks and views in other engines' SQL, using only operations whose meaning there is known.
//!
//! It belongs to the decision core because a decision asks it whether an inherited policy hides anything.

mod calls;
mod convert;
mod dialect;
mod enforcement;
mod fit;
mod operators;
mod plan;
mod regex;
mod relations;
mod scope;
mod select;
mod subqueries;
mod term;
mod times;
mod translator;

pub use dialect::Dialect;
pub use enforcement::{Enforcement, Features, Source, WasmFunction};
pub(crate) use fit::require_fit;
pub(crate) use term::Type;
pub use translator::{Input, Translator, sources};
