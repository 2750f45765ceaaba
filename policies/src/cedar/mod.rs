//! Everything that speaks Cedar: the text of policies, entities, and evaluation.

mod entities;
mod slice;
mod text;

pub(crate) use entities::Subject;
pub(crate) use slice::Slice;
pub(crate) use text::*;

pub(crate) const OWNER: &str = include_str!("../../cedar/owner.cedar");
pub(crate) const OWNER_ABOVE: &str = include_str!("../../cedar/owner-above.cedar");

pub(crate) const UNMASK: &str = "unmask";
pub(crate) const BYPASS_FILTER: &str = "bypass_filter";
pub(crate) const MATCH_COLUMN: &str = "match_column";

fn internal(error: impl std::fmt::Display) -> crate::Error {
    crate::ErrorClass::InternalError.error(format_args!("Cedar refused a request: {error}"))
}

#[cfg(test)]
mod tests;
