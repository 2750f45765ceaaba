//! Ties a database to the one home that its replicas share: sets an empty database up, or moves a home into it.
//!
//! The database names the home's path, and the home holds the database's id. So neither is taken for another.

use lakewarden_storage::SERVER_FILE;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lakewarden_audit::Audit;
use lakewarden_metastore::{Metastore, digest};
use lakewarden_policies::{ErrorClass, Kind, Result, bail};
use lakewarden_postgres::{Database, Lock, Sharing};
use lakewarden_query::Resources;
use lakewarden_storage::*;
use serde::{Deserialize, Serialize};

const NOTE: &str = "shared-home";
/// How long a process waits for another that sets the database up.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Creating,
    Moving,
    Ready,
}

#[derive(Serialize, Deserialize)]
struct SharedHome {
    id: String,
    path: PathBuf,
    /// Tells one key for secrets from another, and says nothing more of it.
    key_check: String,
    stage: Stage,
}

fn key_check(key_file: &Path) -> Result<String> {
    derived_key(key_file, "key check").map(|key| digest(&key))
}

impl SharedHome {
    fn read(database: &Database) -> Result<Option<Self>> {
        let note = if database.is_prepared()? { database.notes().get(NOTE)? } else { None };
        let damaged = |error| {
            ErrorClass::MetastoreError.error(format_args!("The database's note of its home is damaged ({error})."))
        };
        note.map(|note| serde_json::from_str(&note).map_err(damaged)).transpose()
    }

    fn write(&self, database: &Database) -> Result<()> {
        let note = serde_json::to_string(self).map_err(|error| io_error(self.path.display(), error))?;
        database.notes().put(NOTE, &note, None)
    }

    fn is_named_by(&self, file: &Path) -> bool {
        std::fs::read_to_string(file).is_ok_and(|id| id == self.id)
    }

    /// The last step of setting up, which any process takes if a crash came before it. It gives the files that it renamed.
    fn finish(&self) -> Result<Vec<PathBuf>> {
        let mut renamed = Vec::new();
        if self.is_named_by(&self.path.join(SHARED_PENDING)) {
            for name in [METASTORE_FILE, AUDIT_FILE] {
                for ending in ["", "-wal", "-shm"] {
                    let [old, new] =
                        [format!("{name}{ending}"), format!("{name}.moved{ending}")].map(|name| self.path.join(name));
                    renamed.extend(std::fs::rename(old, &new).is_ok().then_some(new));
                }
            }
            let file = self.path.join(SHARED_FILE);
            // Another process may be doing the same.
            let outcome = std::fs::rename(self.path.join(SHARED_PENDING), &file);
            outcome.or_else(|error| if file.exists() { Ok(()) } else { Err(error) }).map_err(at(&self.path))?;
        }
        Ok(renamed)
    }
}

pub(crate) fn is_set_up(database: &Database) -> Result<bool> {
    Ok(SharedHome::read(database)?.is_some_and(|shared| shared.stage != Stage::Creating))
}

fn lock_for_setting_up(database: &Database) -> Result<Lock> {
    let started = Instant::now();
    loop {
        match database.try_lock(NOTE, Sharing::Exclusive)? {
            Some(lock) => return Ok(lock),
            None if started.elapsed() > PATIENCE => {
                bail!(MetastoreError, "Another process is moving a home into the database. Try again when it ends.")
            }
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn refuse_another_databases(home: &Path) -> Result<()> {
    if home.join(SHARED_FILE).exists() {
        bail!(
            InvalidArgument,
            "{} is the shared home of another database, or a copy of one. Check LAKEWARDEN_METASTORE and --home.",
            home.display()
        );
    }
    Ok(())
}

/// Otherwise a drill on a restored home would change the live metastore, if the variable were still set.
fn refuse_own_metastore(home: &Path) -> Result<()> {
    if home.join(METASTORE_FILE).exists() {
        bail!(
            InvalidArgument,
            "{} has a metastore of its own. Unset LAKEWARDEN_METASTORE to use that, run `lakewarden move-metastore` to \
             put it in an empty database, or choose another home.",
            home.display()
        );
    }
    Ok(())
}

/// Until the last note is written, the next try starts again, and nothing opens what the database holds.
fn set_up(
    home: &Path,
    database: &Database,
    stage: Stage,
    fill: impl FnOnce() -> Result<()>,
    lock: &Lock,
) -> Result<Vec<PathBuf>> {
    let (id, key_check) = (uuid::Uuid::new_v4().to_string(), key_check(&Resources::default_key_file(home))?);
    let (shared, pending) = (SharedHome { id, path: home.to_owned(), key_check, stage }, home.join(SHARED_PENDING));
    database.prepare()?;
    shared.write(database)?;
    fill()?;
    let _ = std::fs::remove_file(&pending);
    create_durably(&pending, shared.id.as_bytes(), 0o600).map_err(at(home))?;
    lock.require_held()?;
    let shared = SharedHome { stage: Stage::Ready, ..shared };
    shared.write(database)?;
    shared.finish()
}

fn create(home: &Path, database: &Database) -> Result<()> {
    let lock = lock_for_setting_up(database)?;
    match SharedHome::read(database)?.map(|shared| shared.stage) {
        Some(Stage::Ready) => return Ok(()),
        Some(Stage::Moving) => {
            bail!(MetastoreError, "A move into the database has not finished. Run `lakewarden move-metastore` again.")
        }
        Some(Stage::Creating) | None => {}
    }
    refuse_another_databases(home)?;
    refuse_own_metastore(home)?;
    refuse_remains(home)?;
    let fill = || Metastore::in_memory()?.copy_into(database).and_then(|()| Audit::in_database(database).map(drop));
    set_up(&create_home(home)?, database, Stage::Creating, fill, &lock).map(drop)
}

pub(crate) fn open(own: &Path, database: &Database) -> Result<Home> {
    let shared = loop {
        match SharedHome::read(database)? {
            Some(shared) if shared.stage == Stage::Ready => break shared,
            _ => create(own, database)?,
        }
    };
    database.prepare()?;
    shared.finish()?;
    refuse_own_metastore(own)?;
    let (own, sees_shared) = (create_home(own)?, shared.is_named_by(&shared.path.join(SHARED_FILE)));
    if !sees_shared || shared.path.canonicalize().is_ok_and(|path| path != own) {
        if shared.is_named_by(&own.join(SHARED_FILE)) {
            let advice =
                if sees_shared { "This is a copy of it, so choose another home" } else { "Mount or link it there" };
            bail!(InvalidArgument, "The database knows its shared home as {}. {advice}.", shared.path.display());
        }
        refuse_another_databases(&own)?;
        std::fs::write(own.join(SERVER_FILE), "").map_err(at(&own))?;
    }
    let key_file = Resources::default_key_file(&shared.path);
    if !key_file.exists() || key_check(&key_file)? != shared.key_check {
        bail!(
            InvalidArgument,
            "{} does not hold the key that the database's secrets are encrypted with. Mount the shared home at {}, or \
             set LAKEWARDEN_KEY_FILE to a copy of the key.",
            key_file.display(),
            shared.path.display()
        );
    }
    let path = if sees_shared { shared.path.canonicalize().map_err(at(&shared.path))? } else { shared.path };
    Ok(Home { own, shared: path, sees_shared, database: Some(database.clone()) })
}

pub(crate) fn move_to(home: &Path, database: &Database) -> Result<Vec<PathBuf>> {
    let lock = lock_for_setting_up(database)?;
    if let Some(shared) = SharedHome::read(database)?.filter(|shared| shared.stage == Stage::Ready) {
        if shared.is_named_by(&home.join(SHARED_PENDING)) {
            return shared.finish();
        } else if shared.is_named_by(&home.join(SHARED_FILE)) {
            bail!(
                AlreadyExists("METASTORE"),
                "The database holds a metastore already, and it is this home's. The move is done."
            );
        }
        bail!(AlreadyExists("METASTORE"), "The database holds a metastore already. Name an empty one.");
    }
    refuse_another_databases(home)?;
    if !home.join(METASTORE_FILE).exists() {
        bail!(IoError, "There is no home at {}. Name one with --home.", home.display());
    }
    let home = home.canonicalize().map_err(at(home))?;
    let folder = File::open(&home).map_err(at(&home))?;
    if folder.try_lock().is_err() {
        bail!(IoError, "{} is in use. Stop its server and its shells, and move it then.", home.display());
    }
    let (metastore, audit) = (Metastore::open(&home.join(METASTORE_FILE))?, Audit::at(home.join(AUDIT_FILE)));
    let (before, key_file) = (Home::at(home.clone()), Resources::default_key_file(&home));
    // A new key would then pass for the right one.
    let uses_key = |kind| matches!(kind, Kind::StorageCredential | Kind::Provider);
    if !key_file.exists() && metastore.read()?.objects()?.iter().any(|object| uses_key(object.kind())) {
        bail!(IoError, "The key for the home's secrets is not at {}. Set LAKEWARDEN_KEY_FILE.", key_file.display());
    }
    let fill = move || {
        metastore.copy_into(database)?;
        audit.copy_into(database)?;
        Journal::copy_all(&before, &Home { database: Some(database.clone()), ..before.clone() })
    };
    set_up(&home, database, Stage::Moving, fill, &lock)
}

pub(crate) fn at(path: &Path) -> impl Fn(std::io::Error) -> lakewarden_policies::Error {
    move |error| lakewarden_storage::io_error(path.display(), error)
}
