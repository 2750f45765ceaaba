//! Tables whose rows are made here: `system.access`, and each `information_schema`.

pub(crate) mod access;
pub(crate) mod information;
pub(crate) mod information_rows;
pub(crate) mod provider;
