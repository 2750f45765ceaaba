//! The files of a home, and its creation.

use std::fs::{DirBuilder, OpenOptions};
use std::path::{Path, PathBuf};

use lakewarden_policies::{ErrorClass, Result, bail};

/// Holds the managed tables, each in a folder named by a random id.
pub const MANAGED_FOLDER: &str = "__lakewarden";
pub const METASTORE_FILE: &str = "metastore.db";
pub const AUDIT_FILE: &str = "audit.db";
/// Holds the key that secrets are encrypted with, unless the engine is given another file.
pub const KEY_FILE: &str = "secrets.key";
/// In a backup the metastore has another name, so that nothing opens it as a home and changes it.
pub const METASTORE_COPY: &str = "metastore.copy";
/// The metastore's name from the start of a restore until its end.
pub const METASTORE_RESTORING: &str = "metastore.restoring";

/// A new metastore among an old home's files would pass for that home, without its tables and policies.
fn refuse_remains(home: &Path) -> Result<()> {
    let holds = |name: &str| home.join(name).exists();
    let holds_tables = || home.join(MANAGED_FOLDER).read_dir().is_ok_and(|mut tables| tables.next().is_some());
    let problem = if holds(METASTORE_RESTORING) {
        "holds a restore that has not finished. If it was stopped, empty the folder and restore again"
    } else if holds(METASTORE_COPY) {
        "is a backup. Make a home from it with `lakewarden --home NEW restore BACKUP`"
    } else if holds(AUDIT_FILE) || holds_tables() {
        "holds what is left of a home, but no metastore. Restore a backup into a new folder"
    } else {
        return Ok(());
    };
    // This comes last, since another process may be creating the home. It writes the metastore first.
    if !home.join(METASTORE_FILE).metadata().is_ok_and(|file| file.len() > 0) {
        bail!(IoError, "{} {problem}, or choose another home with --home.", home.display());
    }
    Ok(())
}

/// Creates what is missing, private to the OS user. Gives the home's real path and the metastore's.
pub fn open_home(home: &Path) -> Result<(PathBuf, PathBuf)> {
    refuse_remains(home)?;
    let (mut folder, mut file) = (DirBuilder::new(), OpenOptions::new());
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    }
    let mut create = || {
        folder.recursive(true).create(home.join(MANAGED_FOLDER))?;
        let home = home.canonicalize()?;
        let metastore = home.join(METASTORE_FILE);
        // Closing any handle to the file would drop the locks that SQLite holds on it in this process.
        if !metastore.exists() {
            file.create(true).append(true).open(&metastore)?;
        }
        std::io::Result::Ok((home, metastore))
    };
    create().map_err(|error| {
        let home = home.display();
        ErrorClass::IoError.error(format_args!("The home {home} cannot be used: {error}. Choose another with --home."))
    })
}
