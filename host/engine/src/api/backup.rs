//! A copy of a live home, and a home made from one.

use crate::shared_home::at;
use std::collections::{BTreeMap, HashMap};
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use lakewarden_metastore::{Metastore, Transaction, digest};
use lakewarden_policies::{Error, Result, bail};
use lakewarden_storage::{
    AUDIT_FILE, DeltaFolder, Folder, KEY_FILE, MANAGED_FOLDER, METASTORE_COPY, METASTORE_FILE, METASTORE_RESTORING,
    ScopedStore, create_durably, flush_durably, io_error, real_path,
};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::commit::publish_all;
use crate::engine::Engine;

const MANIFEST_FILE: &str = "backup.json";
/// It holds what format 1 did. A build that reads only that would restore it without marking the home as a copy.
const FORMAT: u64 = 2;
const LOG_FOLDER: &str = "_delta_log";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u64,
    /// The SHA-256 of each.
    files: BTreeMap<PathBuf, String>,
}

fn create_private(path: &Path) -> std::io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

/// A private folder, which is emptied again unless it is finished. It may be a mount point, so it is never renamed.
struct Unfinished {
    folder: PathBuf,
    files: BTreeMap<PathBuf, String>,
    is_finished: bool,
}

impl Unfinished {
    fn new(folder: &Path) -> Result<Self> {
        let folder = real_path(folder).map_err(at(folder))?;
        std::fs::create_dir_all(&folder).map_err(at(&folder))?;
        if folder.read_dir().map_err(at(&folder))?.next().is_some() {
            bail!(InvalidArgument, "{} is not empty. Name a new folder.", folder.display());
        }
        #[cfg(unix)]
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700)).map_err(at(&folder))?;
        Ok(Self { folder, files: BTreeMap::new(), is_finished: false })
    }

    fn add(&mut self, inside: &Path, bytes: &[u8]) -> Result<()> {
        let path = self.folder.join(inside);
        self.files.insert(inside.to_owned(), digest(bytes));
        create_durably(&path, bytes, 0o600).map_err(at(&path))
    }

    /// The `last` step is what makes it a backup or a home, so a crash leaves neither.
    fn finish(mut self, last: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<()> {
        let files: Vec<_> = self.files.keys().map(|inside| self.folder.join(inside)).collect();
        flush_durably(&self.folder, &files).and_then(|()| last(&self.folder)).map_err(at(&self.folder))?;
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if !self.is_finished {
            // What stays is harmless without the last step.
            for entry in self.folder.read_dir().into_iter().flatten().flatten() {
                let _ = std::fs::remove_file(entry.path()).or_else(|_| std::fs::remove_dir_all(entry.path()));
            }
            let _ = std::fs::remove_dir(&self.folder);
        }
    }
}

fn version_in_name(file: &Path) -> Option<u64> {
    file.file_name()?.to_str()?.split('.').next()?.parse().ok()
}

fn newest_version(table: &Path) -> Option<u64> {
    table.join(LOG_FOLDER).read_dir().ok()?.flatten().filter_map(|entry| version_in_name(&entry.path())).max()
}

async fn is_whole(table: &Path) -> Result<bool> {
    let open = DeltaFolder::new(ScopedStore::on_disk(Folder::on_disk(table)?))?.open().await?;
    Ok(open.files().await?.iter().all(|file| table.join(&*file.path()).exists()))
}

/// A version of the metastore, the newest version of each table in the home then, and the number of tables outside it.
type Moment = (Transaction, HashMap<PathBuf, Option<u64>>, usize);

impl Engine {
    /// Copies the metastore, the audit and the home's managed tables, as they are at one moment, into a new folder.
    ///
    /// Others may go on working. It gives what the user should know about the copy.
    pub async fn backup(&self, folder: &Path) -> Result<Vec<String>> {
        let (engine, folder) = (self.clone(), folder.to_owned());
        self.spawn(async move { engine.copy_home(&folder).await }).finish().await
    }

    /// With a newer or an older metastore, a table's rows could come back without their masks.
    ///
    /// It gives `None` while a transaction has landed that the logs of its tables may lack.
    fn moment(&self) -> Result<Option<Moment>> {
        let lock = self.metastore.write()?;
        let store = self.metastore.read()?;
        for last in store.pending_commits()? {
            if store.holds_object(last.table)? {
                return Ok(None);
            }
        }
        let objects = store.objects()?;
        let (inside, outside): (Vec<_>, Vec<_>) = objects
            .iter()
            .filter_map(|object| object.table())
            .filter(|table| !table.is_foreign())
            .partition(|table| table.url().is_none());
        let versions = inside.iter().map(|table| {
            (PathBuf::from(&table.location), newest_version(&self.resources.home.shared.join(&table.location)))
        });
        let versions = versions.collect();
        // It fails if the lock was lost meanwhile, with a connection to the database.
        lock.commit().map(|()| Some((store, versions, outside.len())))
    }

    async fn copy_home(&self, folder: &Path) -> Result<Vec<String>> {
        if real_path(folder).is_ok_and(|folder| {
            [&self.resources.home.own, &self.resources.home.shared].iter().any(|home| folder.starts_with(home))
        }) {
            bail!(InvalidArgument, "A backup goes outside the home.");
        }
        if !self.metastore.read()?.overlapping(&Folder::on_disk(folder)?.resolved()?.url)?.is_empty() {
            bail!(LocationOverlap, "A backup goes outside every external location, where READ FILES would reach it.");
        }
        let (mut copy, mut notes) = (Unfinished::new(folder)?, Vec::new());
        let (store, versions, outside) = loop {
            match self.moment()? {
                Some(moment) => break moment,
                None => publish_all(self).await?,
            }
        };
        if !versions.is_empty() {
            self.resources.home.seen_shared()?;
        }
        let metastore = copy.folder.join(METASTORE_COPY);
        store.copy_to(&metastore)?;
        store.end();
        self.resources.audit.copy_to(&copy.folder.join(AUDIT_FILE))?;
        for name in [METASTORE_COPY, AUDIT_FILE] {
            let file = copy.folder.join(name);
            copy.files.insert(name.into(), digest(&std::fs::read(&file).map_err(at(&file))?));
        }

        let is_later = |file: &Path| {
            let table = file.parent().filter(|folder| folder.ends_with(LOG_FOLDER)).and_then(Path::parent);
            // `_last_checkpoint` is only a hint, and may name a later checkpoint.
            table
                .and_then(|table| versions.get(table))
                .is_some_and(|last| version_in_name(file).is_none_or(|version| Some(version) > *last))
        };
        let key = Some(self.resources.home.shared.join(KEY_FILE)).filter(|key| *key == self.resources.key_file);
        if key.is_none() {
            notes.push("The key for secrets is outside the home, and not in the backup.".to_owned());
        }
        let tables =
            WalkDir::new(self.resources.home.shared.join(MANAGED_FOLDER)).into_iter().filter_map(|entry| match entry {
                Ok(entry) => entry.file_type().is_file().then(|| Ok(entry.into_path())),
                Err(error) => Some(Err(std::io::Error::from(error))),
            });
        for file in tables.chain(key.map(Ok)) {
            match file.and_then(|file| Ok((std::fs::read(&file)?, file))) {
                Ok((bytes, file)) => {
                    let inside = file.strip_prefix(&self.resources.home.shared).unwrap_or(&file);
                    if !is_later(inside) {
                        copy.add(inside, &bytes)?;
                    }
                }
                // Whether a table needed it shows below.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(at(&self.resources.home.shared)(error)),
            }
        }
        for (table, version) in &versions {
            if is_whole(&copy.folder.join(table)).await.unwrap_or_default() {
                continue;
            } else if newest_version(&self.resources.home.shared.join(table)) != *version {
                bail!(ConcurrentWrite, "VACUUM removed files of {} during the backup. Run it again.", table.display());
            }
            if is_whole(&self.resources.home.shared.join(table)).await.unwrap_or_default() {
                bail!(IoError, "The copy of {} cannot be read.", table.display());
            }
            notes.push(format!("The table in {} is damaged, in the home too.", table.display()));
        }
        if outside > 0 {
            notes.push(format!("The files of {outside} table(s) are outside the home, and not in the backup."));
        }
        let manifest = serde_json::json!(Manifest { format: FORMAT, files: copy.files.clone() });
        let manifest = format!("{manifest:#}\n");
        copy.finish(|folder| create_durably(&folder.join(MANIFEST_FILE), manifest.as_bytes(), 0o600)).map(|()| notes)
    }

    /// Makes a home, in a new or empty folder, from what [`Engine::backup`] wrote. It checks every file.
    ///
    /// The home accepts none of the backup's tokens, and changes nothing outside its folder, until `ALTER METASTORE TAKE OVER`.
    pub fn restore(backup: &Path, home: &Path) -> Result<()> {
        let path = backup.join(MANIFEST_FILE);
        let manifest: Manifest =
            serde_json::from_slice(&std::fs::read(&path).map_err(at(&path))?).map_err(|error| {
                io_error(path.display(), format_args!("this is not a backup's list of files ({error})"))
            })?;
        if manifest.format > FORMAT {
            bail!(InvalidArgument, "The backup has format {}, and this build reads up to {FORMAT}.", manifest.format);
        }
        let read = |inside: &Path| {
            let path = backup.join(inside);
            if !inside.components().all(|part| matches!(part, Component::Normal(_))) {
                bail!(InvalidArgument, "The backup names {}, which is outside it.", inside.display());
            }
            match std::fs::read(&path).map_err(at(&path))? {
                bytes if manifest.files.get(inside) == Some(&digest(&bytes)) => Ok::<_, Error>(bytes),
                _ => bail!(IoError, "{} has changed since the backup was made. Nothing was restored.", path.display()),
            }
        };
        let mut copy = Unfinished::new(home)?;
        let metastore = copy.folder.join(METASTORE_RESTORING);
        // It comes first, so that a restore which is killed leaves a folder that does not open.
        let mut file = create_private(&metastore).map_err(at(&metastore))?;
        file.write_all(&read(Path::new(METASTORE_COPY))?).map_err(at(&metastore))?;
        drop(file);
        let url = Folder::on_disk(&copy.folder)?.url;
        if !Metastore::open(&metastore)?.read()?.overlapping(&url)?.is_empty() {
            bail!(
                LocationOverlap,
                "A home goes outside the backup's external locations, where READ FILES would reach it."
            );
        }
        Metastore::mark_restored(&metastore)?;
        for inside in manifest.files.keys().filter(|inside| *inside != Path::new(METASTORE_COPY)) {
            copy.add(inside, &read(inside)?)?;
        }
        copy.finish(|folder| {
            flush_durably(folder, std::slice::from_ref(&metastore))?;
            std::fs::rename(&metastore, folder.join(METASTORE_FILE))?;
            flush_durably(folder, &[folder.to_owned()])
        })
    }
}
