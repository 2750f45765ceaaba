//! Everything that speaks Cedar: the text of policies, entities, and evaluation.

mod entities;
mod export;
mod partial;
mod reading;
mod residual;
mod shape;
mod slice;
mod text;

pub(crate) use entities::Subject;
pub use export::cedar_policies;
pub use partial::{AttributeTypes, cedar_schema};
pub use reading::Flaw;
pub(crate) use shape::Prepared;
pub(crate) use slice::{Outcome, evaluate};
pub(crate) use text::*;

pub(crate) const OWNER: &str = include_str!("../../cedar/owner.cedar");
pub(crate) const OWNER_ABOVE: &str = include_str!("../../cedar/owner-above.cedar");
const OPEN_BY_DEFAULT: &str = include_str!("../../cedar/open-by-default.cedar");
/// Its two empty records stand for the principal's attributes and the row's columns.
const SCHEMA: &str = include_str!("../../cedar/schema.cedarschema");

pub(crate) const READ_ROW: &str = "read_row";
pub(crate) const UNMASK: &str = "unmask";
pub(crate) const BYPASS_FILTER: &str = "bypass_filter";
pub(crate) const MATCH_COLUMN: &str = "match_column";

fn internal(error: impl std::fmt::Display) -> crate::Error {
    crate::ErrorClass::InternalError.error(format_args!("Cedar refused a request: {error}"))
}

#[cfg(test)]
mod tests;
