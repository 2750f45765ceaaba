//! Opens the home, with its metastore in a file there or in the database that `LAKEWARDEN_METASTORE` names.

use std::path::Path;

use lakewarden_engine::{Database, Engine, ErrorClass};

use crate::failure::{Failure, tell};

/// It is no flag, since others can read a process's arguments, and the URL can hold a password.
pub(crate) const VARIABLE: &str = "LAKEWARDEN_METASTORE";

fn url() -> Option<String> {
    std::env::var_os(VARIABLE).map(|url| url.to_string_lossy().into_owned()).filter(|url| !url.is_empty())
}

pub(crate) fn names_database() -> bool {
    url().is_some()
}

fn database() -> Result<Option<Database>, Failure> {
    Ok(url().as_deref().map(Database::at).transpose()?)
}

/// A mistyped home must not pass for an empty one.
pub(crate) fn existing(home: &Path) -> Result<Engine, Failure> {
    let missing = match database()? {
        Some(database) if Engine::exists_in_database(&database)? => {
            return Ok(Engine::open_in_database(home, &database)?);
        }
        Some(_) => format!("The database that {VARIABLE} names holds no metastore."),
        None if Engine::exists(home) => return Ok(Engine::open(home)?),
        None => format!("There is no home at {}. Name one with --home.", home.display()),
    };
    Err(ErrorClass::IoError.error(missing).into())
}

/// First use creates a home. That is told, since the path may have been mistyped.
pub(crate) fn open_or_create(home: &Path, announce: impl FnOnce(String)) -> Result<Engine, Failure> {
    let (existed, engine, what) = match database()? {
        Some(database) => (
            Engine::exists_in_database(&database)?,
            Engine::open_in_database(home, &database)?,
            "metastore in PostgreSQL, for the home",
        ),
        None => (Engine::exists(home), Engine::open(home)?, "home"),
    };
    // Of two processes that set a database up at once, only one gives it its home.
    if !existed && Engine::exists(home) {
        announce(format!("Created a new, empty {what} at {}.", home.display()));
    }
    Ok(engine)
}

pub(crate) fn move_metastore(home: &Path) -> Result<(), Failure> {
    let database = database()?.ok_or(Failure::Usage("Set LAKEWARDEN_METASTORE to the URL of an empty database."))?;
    let left = Engine::move_to_database(home, &database)?;
    tell(format_args!(
        "Moved the metastore and the audit. {} is now the shared home, and needs {VARIABLE}.",
        home.display()
    ));
    left.iter().for_each(|file| tell(format_args!("{} is no longer used, and can be removed.", file.display())));
    Ok(())
}
