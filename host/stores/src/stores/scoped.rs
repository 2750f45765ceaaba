//! An object store that holds one folder and nothing else.

use std::fmt;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;

use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, *,
};

use super::failures::{carried, reworded, store_error};
use super::paths::real_path;
use crate::home::journal_store::HeldJournal;
use crate::home::table_lock::TableLock;
use crate::home::undo::Written;
use crate::stores::durable::{create_durably, flush_durably};
use crate::stores::failures::io_error;
use crate::stores::paths::Folder;
use crate::stores::signing::UrlSigner;

/// Its failure stops a commit before anything of that is sent.
pub type CommitCheck = Arc<dyn Fn() -> lakewarden_policies::Result<()> + Send + Sync>;

/// Its root is the folder, so `..` has nowhere to go. It refuses links that lead out, and its errors hold no secret.
#[derive(Clone)]
pub struct ScopedStore {
    pub files: Arc<dyn ObjectStore>,
    /// The whole disk or bucket.
    root: Arc<dyn ObjectStore>,
    pub folder: Arc<Folder>,
    /// Set on S3.
    pub(super) signer: Option<UrlSigner>,
    /// Data files that no commit names yet.
    uncommitted: Arc<Mutex<Vec<Path>>>,
    /// Gets a line for each of them, before it is written.
    pub journal: Arc<OnceLock<Weak<dyn HeldJournal>>>,
    /// Set while the table can still be undone.
    pub written: Arc<OnceLock<Written>>,
    commit_check: Option<CommitCheck>,
    /// It is held from before that check until the commit has landed.
    table_lock: Option<TableLock>,
    /// Every write and removal fails with it.
    refusal: Option<Arc<lakewarden_policies::Error>>,
}

impl ScopedStore {
    pub fn new(root: Arc<dyn ObjectStore>, folder: Folder) -> Self {
        Self {
            files: Arc::new(PrefixStore::new(root.clone(), folder.key.clone())),
            root,
            folder: folder.into(),
            signer: None,
            uncommitted: Arc::default(),
            journal: Arc::default(),
            written: Arc::default(),
            commit_check: None,
            table_lock: None,
            refusal: None,
        }
    }

    #[must_use]
    pub fn with_commit_check(self, commit_check: Option<CommitCheck>) -> Self {
        Self { commit_check, ..self }
    }

    #[must_use]
    pub fn with_table_lock(self, lock: TableLock) -> Self {
        Self { table_lock: Some(lock), ..self }
    }

    pub fn refusing_changes(self, refusal: Option<lakewarden_policies::Error>) -> Self {
        Self { refusal: refusal.map(Arc::new), ..self }
    }

    /// Whether both hold one folder, and open it with one credential.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.folder == other.folder && (self.folder.local().is_some() || Arc::ptr_eq(&self.root, &other.root))
    }

    fn require_changeable(&self) -> lakewarden_policies::Result<()> {
        self.refusal.as_deref().cloned().map_or(Ok(()), Err)
    }

    pub fn on_disk(folder: Folder) -> Self {
        Self::new(Arc::new(LocalFileSystem::new()), folder)
    }

    pub fn failed(&self, error: impl std::error::Error + 'static) -> lakewarden_policies::Error {
        carried(&error).unwrap_or_else(|| io_error(&self.folder, error))
    }

    fn wording(&self) -> impl Fn(Error) -> Error + use<> {
        let folder = self.folder.clone();
        move |error| reworded(error, &folder)
    }

    pub fn check(&self, location: &Path) -> Result<()> {
        match self.folder.local() {
            Some(folder) if !real_path(&folder.join(location.as_ref())).is_ok_and(|real| real.starts_with(&folder)) => {
                Err(Error::PermissionDenied { path: location.to_string(), source: "it leads out of the folder".into() })
            }
            _ => Ok(()),
        }
    }

    fn uncommitted(&self) -> MutexGuard<'_, Vec<Path>> {
        self.uncommitted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn before_write(&self, location: &Path) -> Result<()> {
        self.require_changeable().map_err(store_error)?;
        self.check(location)?;
        if !is_in_log(location) {
            if let Some(journal) = self.journal.get().and_then(Weak::upgrade) {
                journal.add(location.as_ref()).map_err(store_error)?;
            }
            self.uncommitted().push(location.clone());
            self.note_written(location);
        }
        Ok(())
    }

    /// A file of the log is noted only once it is written, since another writer may take its name.
    fn note_written(&self, location: &Path) {
        if let Some(written) = self.written.get() {
            written.lock().unwrap_or_else(PoisonError::into_inner).insert(location.clone());
        }
    }

    /// Creates a file of the log, and only then does what was written before it count as kept.
    async fn commit(&self, location: &Path, payload: PutPayload) -> Result<PutResult> {
        let held = match &self.table_lock {
            Some(lock) => Some(lock.share().await.map_err(store_error)?),
            None => None,
        };
        self.commit_check.iter().try_for_each(|check| check()).map_err(store_error)?;
        held.iter().try_for_each(|held| held.require_held()).map_err(store_error)?;
        self.journal.get().and_then(Weak::upgrade).iter().try_for_each(|it| it.require_held()).map_err(store_error)?;
        // Unless the name was taken, the commit may have landed, and its files must stay.
        let files = std::mem::take(&mut *self.uncommitted());
        let (bytes, done) = (Bytes::from(payload), PutResult { e_tag: None, version: None });
        let outcome = match self.folder.local() {
            Some(root) => {
                let (path, bytes) = (root.join(location.as_ref()), bytes.clone());
                let data: Vec<_> = files.iter().map(|file| root.join(file.as_ref())).collect();
                let write = move || flush_durably(&root, &data).and_then(|()| create_durably(&path, &bytes, 0o666));
                tokio::task::spawn_blocking(write).await?.map(|()| done.clone()).map_err(|error| match error.kind() {
                    ErrorKind::AlreadyExists => {
                        Error::AlreadyExists { path: location.to_string(), source: error.into() }
                    }
                    _ => store_error(io_error(&self.folder, error)),
                })
            }
            None => {
                let create = || self.files.put_opts(location, bytes.clone().into(), PutMode::Create.into());
                // `object_store` does not send it again after a broken connection. Here that is safe.
                match create().await {
                    Err(Error::Generic { .. }) => create().await,
                    outcome => outcome,
                }
                .map_err(self.wording())
            }
        };
        if let Err(Error::AlreadyExists { .. }) = outcome {
            // A request whose reply was lost is sent again, and then finds its own file.
            match self.get(location).and_then(GetResult::bytes).await {
                Ok(found) if found == bytes => return Ok(done),
                Ok(_) => self.uncommitted().extend(files),
                Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    /// Hands over the files that no commit names yet, once they would outlast a crash.
    pub async fn take_uncommitted(&self) -> lakewarden_policies::Result<Vec<Path>> {
        if let Some(root) = self.folder.local() {
            let files: Vec<_> = self.uncommitted().iter().map(|file| root.join(file.as_ref())).collect();
            let flushed = tokio::task::spawn_blocking(move || flush_durably(&root, &files)).await;
            flushed.map_err(|error| self.failed(error))?.map_err(|error| self.failed(error))?;
        }
        Ok(std::mem::take(&mut *self.uncommitted()))
    }

    /// Removes what a failed write left. A file that cannot be removed is harmless: no commit names it.
    pub async fn discard_uncommitted(&self) {
        let files = std::mem::take(&mut *self.uncommitted());
        let _ = self.files.delete_stream(stream::iter(files).map(Ok).boxed()).try_all(|_| async { true }).await;
    }

    /// Removes the folder with all that it holds. No link is followed.
    pub async fn remove_all(&self) -> lakewarden_policies::Result<()> {
        self.require_changeable()?;
        match self.folder.local() {
            Some(path) if !path.exists() => Ok(()),
            Some(_) if self.folder.resolved()? != *self.folder => {
                Err(io_error(&self.folder, "a link has taken its place."))
            }
            Some(path) => std::fs::remove_dir_all(path).map_err(|error| self.failed(error)),
            None => {
                let files = self.list(None).map_ok(|file| file.location).boxed();
                self.delete_stream(files)
                    .try_all(|_| async { true })
                    .await
                    .map(drop)
                    .map_err(|error| self.failed(error))
            }
        }
    }

    /// Every file. On a disk that takes in uploads which were cut short, and leaves out links and what is behind them.
    pub async fn inventory(&self) -> lakewarden_policies::Result<Vec<ObjectMeta>> {
        let Some(root) = self.folder.local() else {
            return self.list(None).try_collect().await.map_err(|error| self.failed(error));
        };
        if self.folder.resolved()? != *self.folder {
            return Err(io_error(&self.folder, "a link has taken its place."));
        }
        let walk = move || {
            let described = |entry: walkdir::Result<walkdir::DirEntry>| -> std::io::Result<Option<ObjectMeta>> {
                let entry = entry?;
                let (file, inside) = (entry.metadata()?, entry.path().strip_prefix(&root).ok());
                let location = inside.and_then(|inside| Path::parse(inside.to_str()?).ok()).filter(|_| file.is_file());
                let (last_modified, size) = (file.modified()?.into(), file.len());
                Ok(location.map(|location| ObjectMeta { location, last_modified, size, e_tag: None, version: None }))
            };
            let files = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter().map(described);
            let files = files.filter(|file| !file.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound));
            files.filter_map(std::io::Result::transpose).collect::<std::io::Result<Vec<_>>>()
        };
        let found = tokio::task::spawn_blocking(walk).await.map_err(|error| self.failed(error))?;
        found.map_err(|error| self.failed(error))
    }

    /// Removes files of the [`ScopedStore::inventory`]. One that is gone already is no failure.
    pub async fn remove(&self, files: Vec<Path>) -> lakewarden_policies::Result<()> {
        self.require_changeable()?;
        let Some(root) = self.folder.local() else {
            let mut removed = self.delete_stream(stream::iter(files).map(Ok).boxed());
            while let Some(outcome) = removed.next().await {
                match outcome {
                    Ok(_) | Err(Error::NotFound { .. }) => {}
                    Err(error) => return Err(self.failed(error)),
                }
            }
            return Ok(());
        };
        let store = self.clone();
        let remove = move || {
            files.iter().try_for_each(|file| {
                store.check(file).map_err(|error| store.failed(error))?;
                match std::fs::remove_file(root.join(file.as_ref())) {
                    Err(error) if error.kind() != ErrorKind::NotFound => Err(store.failed(error)),
                    _ => Ok(()),
                }
            })
        };
        tokio::task::spawn_blocking(remove).await.map_err(|error| self.failed(error))?
    }

    /// Up to `most` of the files in a folder inside.
    pub async fn some_files(&self, inside: &str, most: usize) -> lakewarden_policies::Result<Vec<ObjectMeta>> {
        let listing = self.files.list(Some(&inside.into())).map_err(self.wording());
        listing.take(most).try_collect().await.map_err(|error| self.failed(error))
    }

    /// A URL at which the store itself gives the file to anyone, if it has such URLs and its keys last that long.
    pub async fn presigned(&self, name: &Path, lifetime: Duration) -> lakewarden_policies::Result<Option<String>> {
        let Some(signer) = &self.signer else { return Ok(None) };
        let url = signer.url(&self.folder.key.parts().chain(name.parts()).collect(), lifetime).await;
        url.map_err(|error| self.failed(self.wording()(error)))
    }

    /// `None` if no file has that name.
    pub async fn file(&self, name: &Path) -> lakewarden_policies::Result<Option<ObjectMeta>> {
        match self.head(name).await {
            Ok(file) => Ok(Some(file)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed(error)),
        }
    }
}

pub fn is_in_log(location: &Path) -> bool {
    location.prefix_matches(&"_delta_log".into())
}

impl fmt::Display for ScopedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the table's folder")
    }
}

/// The clients inside would print their keys.
impl fmt::Debug for ScopedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for ScopedStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.before_write(location)?;
        let outcome = if is_in_log(location) && options.mode == PutMode::Create {
            self.commit(location, payload).await
        } else {
            self.files.put_opts(location, payload, options).await.map_err(self.wording())
        };
        outcome.inspect(|_| self.note_written(location))
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.before_write(location)?;
        let parts = self.files.put_multipart_opts(location, options).await.map_err(self.wording())?;
        self.note_written(location);
        Ok(Box::new(Upload { parts, store: self.clone() }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.check(location)?;
        let mut found = self.files.get_opts(location, options).await.map_err(self.wording())?;
        // `PrefixStore` leaves its prefix on here.
        found.meta.location = location.clone();
        if let GetResultPayload::Stream(bytes) = found.payload {
            found.payload = GetResultPayload::Stream(bytes.map_err(self.wording()).boxed());
        }
        Ok(found)
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.check(location)?;
        self.files.get_ranges(location, ranges).await.map_err(self.wording())
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        if let Err(refusal) = self.require_changeable() {
            return stream::iter([Err(store_error(refusal))]).boxed();
        }
        let store = self.clone();
        let checked = locations.map(move |location| location.and_then(|path| store.check(&path).map(|()| path)));
        self.files.delete_stream(checked.boxed()).map_err(self.wording()).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_with_offset(prefix, &Path::default())
    }

    /// Sorted, because Delta takes a store that is not `file:` to list in order.
    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let listing =
            if offset.is_root() { self.files.list(prefix) } else { self.files.list_with_offset(prefix, offset) };
        let sorted = listing.map_err(self.wording()).try_collect().map_ok(|mut found: Vec<ObjectMeta>| {
            found.sort_by(|left, right| left.location.cmp(&right.location));
            stream::iter(found).map(Ok)
        });
        sorted.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await.map_err(self.wording())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.check(from)?;
        self.before_write(to)?;
        self.files.copy_opts(from, to, options).await.map_err(self.wording())
    }
}

#[derive(Debug)]
struct Upload {
    parts: Box<dyn MultipartUpload>,
    store: ScopedStore,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.put_part(data).map_err(self.store.wording()).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.parts.complete().await.map_err(self.store.wording())
    }

    async fn abort(&mut self) -> Result<()> {
        self.parts.abort().await.map_err(self.store.wording())
    }
}
