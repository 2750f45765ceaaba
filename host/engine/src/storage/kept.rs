//! Delta snapshots that are kept from one query to the next, with their lists of files.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltalake::kernel::EagerSnapshot;
use lakewarden_interceptor::explain_error;
use lakewarden_policies::{ObjectId, PrincipalId, Result};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::delta::Listed;
use super::footers::own_footers;
use super::{Confined, DeltaFolder, OpenTable};

/// Past either, all are forgotten.
const MAX_TABLES: usize = 2_000;
const MAX_FILES: usize = 200_000;
/// For files whose statistics lack a count.
const BYTES_PER_ROW: usize = 32;

/// A snapshot holds its folder's secret host, so it serves only the reader who may have learned that: this one, with these rights.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Reader {
    pub(crate) principal: PrincipalId,
    pub(crate) workspace: ObjectId,
    pub(crate) metastore_version: i64,
}

#[derive(Default)]
pub(crate) struct KeptTables(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    metastore_version: i64,
    files: usize,
    /// Each with its last commit's file, which differs if the folder now holds another table.
    tables: HashMap<(Reader, ObjectId), (Arc<OpenTable>, ObjectMeta)>,
}

impl KeptTables {
    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The newest version, for reading only.
    pub(crate) async fn open(&self, reader: Reader, table: ObjectId, store: Confined) -> Result<Arc<OpenTable>> {
        let kept = self.shelf().tables.get(&(reader, table)).cloned();
        let mut changed = None;
        if let Some((open, commit)) = kept.filter(|(open, _)| open.folder.store.folder == store.folder) {
            match newest_commit(&open).await? {
                Some(newest) if newest == commit => return Ok(open),
                _ => changed = Some(open),
            }
        }
        let open = DeltaFolder::new(store)?.open().await?;
        // Asked first, so that the list of files is never older than the commit that it is kept under.
        let commit = newest_commit(&open).await?;
        let open = Arc::new(listed(open).await?);
        let files = |open: &OpenTable| open.listed.as_ref().map_or(0, |listed| listed.files.log_data().num_files());
        if let Some(commit) = commit.filter(|_| files(&open) <= MAX_FILES) {
            let mut shelf = self.shelf();
            shelf.files = shelf.files.saturating_sub(changed.as_deref().map_or(0, files)) + files(&open);
            if shelf.metastore_version < reader.metastore_version
                || shelf.tables.len() >= MAX_TABLES
                || shelf.files > MAX_FILES
            {
                *shelf = Shelf { metastore_version: reader.metastore_version, files: files(&open), ..Shelf::default() };
            }
            shelf.tables.insert((reader, table), (open.clone(), commit));
        }
        Ok(open)
    }
}

async fn listed(mut open: OpenTable) -> Result<OpenTable> {
    let files = EagerSnapshot::try_new(&open.folder.log, Some(open.version())).await;
    let files = files.map_err(|error| open.folder.failed(error))?;
    let log = files.try_log_data().map_err(|error| open.folder.failed(error))?;
    let rows = log.iter().map(|file| file.num_records().unwrap_or(file.size().unsigned_abs() as usize / BYTES_PER_ROW));
    let rows = rows.fold(0, usize::saturating_add);
    open.listed = Some(Listed { files: Arc::new(files), rows, footers: own_footers().map_err(explain_error)? });
    Ok(open)
}

/// The file of this version's commit, unless a later one follows it.
async fn newest_commit(open: &OpenTable) -> Result<Option<ObjectMeta>> {
    let [this, next] = [0, 1].map(|later| Path::from(format!("_delta_log/{:020}.json", open.version() + later)));
    let store = &open.folder.store;
    // In this order: old commits are removed oldest first, so a missing next one was not removed if this one is still there.
    if look_up(store, next).await?.is_some() { Ok(None) } else { look_up(store, this).await }
}

/// On a disk, the store's own way takes another thread, which costs far more than the look.
async fn look_up(store: &Confined, location: Path) -> Result<Option<ObjectMeta>> {
    let Some(folder) = store.folder.local() else { return store.file(&location).await };
    let described = std::fs::metadata(folder.join(location.as_ref())).and_then(|file| {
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
