//! A table's folder as a transaction sees it: the log up to one version, and then the transaction's own commit.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;

use crate::stores::scoped::is_in_log;

#[derive(Debug)]
pub struct StagedLog {
    pub files: Arc<dyn ObjectStore>,
    pub base: u64,
    /// It holds the commit that follows `base`, if there is one.
    pub own: InMemory,
}

/// `_last_checkpoint` is only a hint, and may name a later version.
fn is_later(location: &Path, base: u64) -> bool {
    let name = location.filename().filter(|_| is_in_log(location)).unwrap_or_default();
    name == "_last_checkpoint"
        || name.split('.').any(|part| part.len() == 20 && part.parse::<u64>().is_ok_and(|version| version > base))
}

impl StagedLog {
    fn holder(&self, location: &Path) -> &dyn ObjectStore {
        if is_later(location, self.base) { &self.own } else { &*self.files }
    }
}

impl fmt::Display for StagedLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.files.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for StagedLog {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.files.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.holder(location).get_opts(location, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let base = self.base;
        let earlier = self.files.list(prefix).try_filter(move |file| future::ready(!is_later(&file.location, base)));
        earlier.chain(self.own.list(prefix)).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listing = self.files.list_with_delimiter(prefix).await?;
        listing.objects.retain(|file| !is_later(&file.location, self.base));
        listing.objects.extend(self.own.list_with_delimiter(prefix).await?.objects);
        Ok(listing)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}
