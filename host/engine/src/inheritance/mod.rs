//! Protection follows the data: a table inherits the filters and masks of what it is made from, and of its name.

pub(crate) mod inherit;
pub(crate) mod lifting;
pub(crate) mod names;
pub(crate) mod propagation;
pub(crate) mod unprotected;
pub(crate) mod writes;
