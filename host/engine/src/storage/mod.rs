//! Files: the home, folders named in statements, and Delta tables.

mod confined;
mod delta;
mod home;
mod paths;
mod write;

pub(crate) use delta::{DeltaFolder, OpenTable};
pub(crate) use home::{MANAGED_FOLDER, METASTORE_FILE, open_home};
pub(crate) use paths::{Folder, io_error};
pub(crate) use write::{Layout, NewRows};
