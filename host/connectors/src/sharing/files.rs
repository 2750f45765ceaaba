//! A provider's table as a folder: a log that is made from its reply, and files that are fetched from their URLs.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_policies::ErrorClass;
use lakewarden_storage::{DeltaFolder, DeltaSnapshot, Folder, ScopedStore, io_error, store_error};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, *,
};
use serde_json::json;

use crate::sharing::client::SharingClient;
use crate::sharing::replies::ListedTable;

struct Remote {
    log: InMemory,
    /// Each with its key among the URLs, and for a data file its size.
    files: HashMap<Path, (String, Option<u64>)>,
    urls: tokio::sync::Mutex<HashMap<String, String>>,
    client: SharingClient,
    name: [String; 3],
    version: u64,
}

/// The log names files only by number, so no reply can make it read anything but its own URLs.
pub(crate) async fn snapshot_of(
    client: SharingClient,
    name: [String; 3],
    listed: ListedTable,
) -> lakewarden_policies::Result<DeltaSnapshot> {
    let mut log = format!("{}\n{}\n", json!({"protocol": listed.protocol}), json!({"metaData": listed.metadata}));
    let (urls, mut files) = (listed.urls(), HashMap::new());
    for (number, mut file) in (0_u128..).zip(listed.files) {
        let path = format!("{number}.parquet");
        files.insert(Path::from(path.as_str()), (file.id.clone(), Some(file.size)));
        if let Some(vector) = file.vector.as_mut().filter(|vector| vector.storage_type == "p") {
            let id = uuid::Uuid::from_u128(number);
            files.insert(format!("deletion_vector_{id}.bin").into(), (ListedTable::vector_key(&file.id, vector), None));
            (vector.storage_type, vector.path_or_inline_dv) = ("u".to_owned(), z85::encode(id.as_bytes()));
        }
        let add = json!({"path": path, "size": file.size, "partitionValues": file.partition_values, "stats": file.stats,
                "deletionVector": file.vector, "modificationTime": 0, "dataChange": true});
        log += &format!("{}\n", json!({"add": add}));
    }
    let folder = Folder::in_bucket(format!("share://{}", client.name.as_str()), Path::default());
    let unreadable = client.fault("describes a table that cannot be read: it is broken, or needs an unknown feature");
    let store = Remote { log: InMemory::new(), files, urls: urls.into(), client, name, version: listed.version };
    store
        .log
        .put(&format!("_delta_log/{:020}.json", 0).into(), log.into())
        .await
        .map_err(|error| io_error(&folder, error))?;
    let opened = DeltaFolder::new(ScopedStore::new(Arc::new(store), folder))?.open().await;
    // The cause can quote a partition or a statistic that a mask hides.
    opened.map_err(|_| unreadable)
}

impl Remote {
    async fn fetch(&self, key: &str, part: Option<(Range<u64>, u64)>) -> lakewarden_policies::Result<Bytes> {
        let url = self.urls.lock().await.get(key).cloned().unwrap_or_default();
        match self.client.file(&url, part.clone()).await? {
            Some(bytes) => Ok(bytes),
            None => self
                .client
                .file(&self.renewed(key, &url).await?, part)
                .await?
                .ok_or_else(|| self.client.fault("refuses a file that it has just listed")),
        }
    }

    /// Another read may have renewed it meanwhile.
    async fn renewed(&self, key: &str, expired: &str) -> lakewarden_policies::Result<String> {
        let mut urls = self.urls.lock().await;
        if urls.get(key).is_some_and(|url| url == expired) {
            let mut fresh = self.client.files(&self.name, None).await?.urls();
            if !fresh.contains_key(key) {
                let older = self.client.files(&self.name, Some(self.version)).await.map(|listed| listed.urls());
                fresh = older
                    .ok()
                    .filter(|older| older.contains_key(key))
                    .ok_or_else(|| self.client.fault("changed the table while it was read. Run the statement again"))?;
            }
            urls.extend(fresh);
        }
        Ok(urls.get(key).cloned().unwrap_or_default())
    }
}

fn read_only() -> Error {
    store_error(ErrorClass::PermissionDenied.error("A provider's table is read-only."))
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a provider's table")
    }
}

/// The URLs inside are keys.
impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for Remote {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let Some((key, size)) = self.files.get(location) else { return self.log.get_opts(location, options).await };
        let whole = if size.is_none() { self.fetch(key, None).await.map_err(store_error)? } else { Bytes::new() };
        let length = size.unwrap_or(whole.len() as u64);
        let range = options.range.map_or(Ok(0..length), |range| range.as_range(length));
        let range = range.map_err(|_| store_error(self.client.fault("lists a file with a wrong size")))?;
        let bytes = match size {
            _ if options.head || range.is_empty() => Bytes::new(),
            Some(_) => self.fetch(key, Some((range.clone(), length))).await.map_err(store_error)?,
            None => whole.slice(range.start as usize..range.end as usize),
        };
        let meta = ObjectMeta {
            location: location.clone(),
            last_modified: Default::default(),
            size: length,
            e_tag: None,
            version: None,
        };
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta,
            range,
            attributes: Attributes::new(),
        })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.log.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.log.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        Err(read_only())
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(read_only())
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        locations.and_then(|_| async { Err(read_only()) }).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(read_only())
    }
}
