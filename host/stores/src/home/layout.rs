//! The files of a home, and its creation.

use std::fs::{DirBuilder, File, OpenOptions};
use std::path::{Path, PathBuf};

use lakewarden_policies::{Error, ErrorClass, Result, bail};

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

/// A shared home has it in the place of the metastore. It holds the id by which the database knows the home.
pub const SHARED_FILE: &str = "metastore.shared";
/// Its name until the database is known to be set up.
pub const SHARED_PENDING: &str = "metastore.sharing";
/// Marks the own home of a server whose metastore is in a database, since that home holds no metastore.
pub const SERVER_FILE: &str = "server.home";

/// Whether the folder is a home or a backup of one, whoever it belongs to.
pub fn is_home(folder: &Path) -> bool {
    let holds = |name: &str| folder.join(name).exists();
    [METASTORE_COPY, METASTORE_RESTORING].into_iter().any(holds)
        || holds(MANAGED_FOLDER) && [METASTORE_FILE, SHARED_FILE, SHARED_PENDING, SERVER_FILE].into_iter().any(holds)
}

/// Whether a folder that held a file of this name could pass for a home.
pub fn marks_a_home(name: &str) -> bool {
    [METASTORE_COPY, METASTORE_RESTORING, METASTORE_FILE, SHARED_FILE, SHARED_PENDING, SERVER_FILE]
        .iter()
        .any(|mark| name.eq_ignore_ascii_case(mark))
}

/// Whether the folder has a home anywhere below it. Links are not followed.
pub fn holds_a_home(folder: &Path) -> bool {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries
        .filter(|entry| entry.file_name().to_str().is_some_and(marks_a_home))
        .any(|mark| mark.path().parent().is_some_and(is_home))
}

/// Fails for a folder that holds a backup, an unfinished restore, or a home without its metastore.
///
/// A new metastore among an old home's files would pass for that home, without its tables and policies.
pub fn refuse_remains(home: &Path) -> Result<()> {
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

fn unusable(home: &Path, error: std::io::Error) -> Error {
    let home = home.display();
    ErrorClass::IoError.error(format_args!("The home {home} cannot be used: {error}. Choose another with --home."))
}

/// Creates the folder, private to the OS user, and gives its real path.
pub fn create_home(home: &Path) -> Result<PathBuf> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    let created = folder.recursive(true).create(home.join(MANAGED_FOLDER));
    created.and_then(|()| home.canonicalize()).map_err(|error| unusable(home, error))
}

/// Creates what is missing. Gives the home's real path, and a lock that keeps its metastore from being moved.
pub fn open_home(home: &Path) -> Result<(PathBuf, Option<File>)> {
    let refuse_shared = || {
        if [SHARED_FILE, SHARED_PENDING].iter().any(|name| home.join(name).exists()) {
            bail!(
                InvalidArgument,
                "The metastore of {} is in PostgreSQL, or on its way there. Set LAKEWARDEN_METASTORE to its URL.",
                home.display()
            );
        }
        Ok::<_, Error>(())
    };
    refuse_shared().and_then(|()| refuse_remains(home))?;
    let home = create_home(home)?;
    // It waits for a move to end. Not every system can lock a folder.
    let in_use = File::open(&home).ok().filter(|folder| folder.lock_shared().is_ok());
    refuse_shared()?;
    let (metastore, mut file) = (home.join(METASTORE_FILE), OpenOptions::new());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    // Closing any handle to the file would drop the locks that SQLite holds on it in this process.
    if !metastore.exists() {
        file.create(true).append(true).open(&metastore).map_err(|error| unusable(&home, error))?;
    }
    Ok((home, in_use))
}
