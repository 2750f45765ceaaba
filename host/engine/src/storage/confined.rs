//! An object store that holds one table's folder and nothing else.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::*;

use super::paths::real_path;

/// Its root is the folder, so `..` has nowhere to go. It refuses links that lead out.
#[derive(Debug)]
pub(super) struct Confined {
    files: LocalFileSystem,
    folder: PathBuf,
    /// Data files that no commit names yet.
    uncommitted: Mutex<Vec<Path>>,
}

impl Confined {
    pub(super) fn new(folder: PathBuf) -> Result<Self> {
        Ok(Self { files: LocalFileSystem::new_with_prefix(&folder)?, folder, uncommitted: Mutex::default() })
    }

    fn check(&self, location: &Path) -> Result<()> {
        if real_path(&self.folder.join(location.as_ref())).is_ok_and(|real| real.starts_with(&self.folder)) {
            return Ok(());
        }
        Err(Error::PermissionDenied { path: location.to_string(), source: "it leads out of the table's folder".into() })
    }

    fn before_write(&self, location: &Path) -> Result<()> {
        self.check(location)?;
        let mut uncommitted = self.uncommitted.lock().unwrap_or_else(PoisonError::into_inner);
        // Once a commit has been tried it may have landed, and its files must stay.
        if location.prefix_matches(&"_delta_log".into()) {
            uncommitted.clear();
        } else {
            uncommitted.push(location.clone());
        }
        Ok(())
    }

    /// Removes what a failed write left. A file that cannot be removed is harmless: no commit names it.
    pub(super) async fn discard_uncommitted(&self) {
        let files = std::mem::take(&mut *self.uncommitted.lock().unwrap_or_else(PoisonError::into_inner));
        self.files.delete_stream(futures::stream::iter(files).map(Ok).boxed()).count().await;
    }
}

impl fmt::Display for Confined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the table's folder")
    }
}

#[async_trait]
impl ObjectStore for Confined {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.before_write(location)?;
        self.files.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.before_write(location)?;
        self.files.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.check(location)?;
        self.files.get_opts(location, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let checker = Self { files: self.files.clone(), folder: self.folder.clone(), uncommitted: Mutex::default() };
        self.files.delete_stream(
            locations.map(move |location| location.and_then(|path| checker.check(&path).map(|()| path))).boxed(),
        )
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_with_offset(prefix, &Path::default())
    }

    /// Sorted, because Delta takes a store that is not `file:` to list in order.
    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let listing = self.files.list_with_offset(prefix, offset).collect::<Vec<_>>();
        let sorted = async move {
            let mut found = listing.await;
            found.sort_by_cached_key(|entry| entry.as_ref().ok().map(|entry| entry.location.clone()));
            futures::stream::iter(found)
        };
        futures::FutureExt::flatten_stream(sorted).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.check(from)?;
        self.before_write(to)?;
        self.files.copy_opts(from, to, options).await
    }
}
