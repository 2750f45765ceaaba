//! The answers that this home gives to its recipients.

mod governed;
mod hints;
pub(crate) mod lines;
pub(crate) mod links;
pub(crate) mod listings;
pub(crate) mod offer;
pub(crate) mod offers;
pub(crate) mod requests;
