//! Delta snapshots with their lists of files, which all principals' queries share. No decision is part of one.

use std::sync::Arc;

use deltalake::kernel::EagerSnapshot;
use deltalake::table::state::DeltaTableState;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::{ErrorClass, ObjectId, Result};
use moka::sync::Cache;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::delta::commit::commit_path;
use crate::delta::footers::own_footers;
use crate::delta::snapshot::{DeltaFolder, DeltaSnapshot, Listed};
use crate::source::TableSnapshot;
use crate::stores::scoped::ScopedStore;

/// The cache holds at most this many files, and counts each table as [`FILES_PER_TABLE`] more.
const MAX_FILES: u64 = 400_000;
const FILES_PER_TABLE: usize = 100;
/// For files whose statistics lack a count.
const BYTES_PER_ROW: usize = 32;

/// Clones share their snapshots.
#[derive(Clone)]
pub struct SnapshotCache(Cache<ObjectId, Arc<Cached>>);

struct Cached {
    snapshot: DeltaSnapshot,
    files: Arc<EagerSnapshot>,
    /// The file of its last commit, which differs if the folder now holds another table.
    commit: ObjectMeta,
    /// It changes with each checkpoint, after which the next commit may be gone from the log.
    hint: Option<ObjectMeta>,
}

impl Default for SnapshotCache {
    fn default() -> Self {
        let weight = |_: &ObjectId, cached: &Arc<Cached>| {
            u32::try_from(cached.files.log_data().num_files() + FILES_PER_TABLE).unwrap_or(u32::MAX)
        };
        Self(Cache::builder().max_capacity(MAX_FILES).weigher(weight).build())
    }
}

impl SnapshotCache {
    /// The newest version, for reading only.
    pub async fn open(&self, table: ObjectId, store: ScopedStore) -> Result<DeltaSnapshot> {
        // If the store is failing, the reads below say why better than a look at one file can.
        let hint = look_up(&store, "_delta_log/_last_checkpoint".into()).await.unwrap_or_default();
        let cached = self.0.get(&table).filter(|cached| cached.snapshot.folder.store.is_same_as(&store));
        if let Some(cached) = cached {
            // In this order: old commits are removed oldest first, so a missing next one was not removed if this one is still there.
            let has_successor = commit_file(&cached.snapshot, 1).await?.is_some();
            if commit_file(&cached.snapshot, 0).await?.as_ref() == Some(&cached.commit) {
                if !has_successor && hint == cached.hint {
                    return Ok(cached.snapshot.clone());
                }
                // The log may be cleaned up meanwhile. It is then read anew.
                if let Ok((snapshot, commit, files)) = updated(&cached).await {
                    return self.insert(table, snapshot, [commit, hint], files);
                }
            }
        }
        let read_only = ErrorClass::InternalError.error("A shared snapshot is only for reading.");
        let snapshot = DeltaFolder::new(store.refusing_changes(Some(read_only)))?.open().await?;
        if snapshot.columns.physical.is_empty() {
            return Ok(snapshot);
        }
        // Asked first, so that the list of files is never older than the commit that it is cached under.
        let commit = commit_file(&snapshot, 0).await?;
        let files = EagerSnapshot::try_new(&snapshot.folder.log, Some(snapshot.version())).await;
        let files = files.map_err(|error| snapshot.folder.failed(error))?;
        self.insert(table, snapshot, [commit, hint], files)
    }

    fn insert(
        &self,
        table: ObjectId,
        mut snapshot: DeltaSnapshot,
        [commit, hint]: [Option<ObjectMeta>; 2],
        files: EagerSnapshot,
    ) -> Result<DeltaSnapshot> {
        let files = Arc::new(files);
        let log = files.try_log_data().map_err(|error| snapshot.folder.failed(error))?;
        let rows =
            log.iter().map(|file| file.num_records().unwrap_or(file.size().unsigned_abs() as usize / BYTES_PER_ROW));
        let rows = rows.fold(0, usize::saturating_add);
        snapshot.listed = Some(Listed { files: files.clone(), rows, footers: own_footers().map_err(explain_error)? });
        if let Some(commit) = commit {
            self.0.insert(table, Arc::new(Cached { snapshot: snapshot.clone(), files, commit, hint }));
        }
        Ok(snapshot)
    }
}

/// It reads only the commits that follow the cached one.
async fn updated(cached: &Cached) -> Result<(DeltaSnapshot, Option<ObjectMeta>, EagerSnapshot)> {
    let folder = &cached.snapshot.folder;
    let newer = cached.snapshot.snapshot.clone().update(folder.log.engine(None), None).await;
    let snapshot = folder.clone().opened(newer.map_err(|error| folder.failed(error))?)?;
    let commit = commit_file(&snapshot, 0).await?;
    let mut state = DeltaTableState::new((*cached.files).clone());
    state.update(&folder.log, Some(snapshot.version())).await.map_err(|error| folder.failed(error))?;
    Ok((snapshot, commit, state.snapshot().clone()))
}

/// The file of the snapshot's own commit, or of one that many versions later.
async fn commit_file(snapshot: &DeltaSnapshot, later: u64) -> Result<Option<ObjectMeta>> {
    look_up(&snapshot.folder.store, commit_path(snapshot.version() + later)).await
}

/// On a disk, the store's own way takes another thread, which costs far more than the look.
async fn look_up(store: &ScopedStore, location: Path) -> Result<Option<ObjectMeta>> {
    let Some(folder) = store.folder.local() else { return store.file(&location).await };
    let path = folder.join(location.as_ref());
    // NFS remembers for a minute that a file was not there, unless its folder is opened again.
    let _ = path.parent().map(std::fs::File::open);
    let described = std::fs::metadata(path).and_then(|file| {
        #[cfg(unix)]
        let e_tag = Some(std::os::unix::fs::MetadataExt::ino(&file).to_string());
        #[cfg(not(unix))]
        let e_tag = None;
        Ok(ObjectMeta { location, last_modified: file.modified()?.into(), size: file.len(), e_tag, version: None })
    });
    match described {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| store.failed(error)),
    }
}
