//! A table's files under a log in memory, which spells each path in the one way that `deltalake` can follow.
//!
//! A table is opened under a made-up URL, so a path such as `s3://bucket/table/x` would otherwise lead nowhere.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, Result as FusionResult, Statistics, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use deltalake::DeltaTable;
use deltalake::kernel::{Action, DeletionVectorDescriptor, LogicalFileView, StorageType};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakewarden_policies::{Result, bail};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result as StoreResult,
};
use serde_json::json;

use super::commit::commit_path;
use crate::delta::snapshot::{DeltaFolder, DeltaSnapshot};
use crate::source::TableSnapshot;
use crate::stores::paths::{Folder, vector_path};
use crate::stores::scoped::{ScopedStore, is_in_log};

impl DeltaFolder {
    /// The same files, with an empty log in memory.
    fn with_empty_log(&self) -> Result<Self> {
        let overlay = Overlay { log: InMemory::new(), files: self.store.clone() };
        Self::new(ScopedStore::new(Arc::new(overlay), Folder::in_bucket(self.place().to_string(), Path::default())))
    }

    fn plain_path(&self, path: &str) -> Result<String> {
        match self.place().file_named(path) {
            Some(file) => Ok(file.into()),
            None => bail!(DeltaError, "The log names a file outside the table's folder, as a shallow clone's does."),
        }
    }

    /// Writes actions of this folder's log as a version of `stand_in`.
    async fn copy_to(&self, stand_in: &Self, version: u64, actions: Vec<Action>) -> Result<()> {
        let respell = |path: &mut String, vector: Option<&mut DeletionVectorDescriptor>| -> Result<()> {
            *path = self.plain_path(path)?;
            if let Some(vector) = vector.filter(|vector| vector.storage_type == StorageType::AbsolutePath) {
                let file = self.plain_path(&vector_path(vector).unwrap_or_default())?;
                vector.path_or_inline_dv = format!("{}{file}", stand_in.url);
            }
            Ok(())
        };
        let mut text = String::new();
        for mut action in actions {
            match &mut action {
                Action::Add(file) => respell(&mut file.path, file.deletion_vector.as_mut())?,
                Action::Remove(file) => respell(&mut file.path, file.deletion_vector.as_mut())?,
                Action::Cdc(file) => respell(&mut file.path, None)?,
                _ => {}
            }
            text += &format!("{}\n", json!(action));
        }
        stand_in.store.put(&commit_path(version), text.into()).await.map(drop).map_err(|error| self.store.failed(error))
    }
}

type Provide = dyn Fn(&DeltaSnapshot, &SessionState) -> Result<Arc<dyn TableProvider>> + Send + Sync;

impl DeltaSnapshot {
    /// A table whose only version has this one's definition, and these of its files.
    pub(crate) async fn stand_in(&self, files: &[LogicalFileView]) -> Result<Self> {
        let mut actions = vec![
            Action::Protocol(self.snapshot.protocol().clone()),
            Action::Metadata(self.snapshot.metadata().clone()),
        ];
        #[expect(deprecated, reason = "nothing else gives a file's tags and row ids")]
        actions.extend(files.iter().map(|file| Action::Add(file.add_action())));
        let folder = self.folder.with_empty_log()?;
        self.folder.copy_to(&folder, 0, actions).await?;
        folder.open().await
    }

    /// This version, under a log that holds only its commits from `first` on, from which its change feed is read.
    pub(crate) async fn loaded_for_feed(&self, first: u64) -> Result<DeltaTable> {
        let folder = self.folder.with_empty_log()?;
        for version in first..=self.version() {
            let Some(actions) = self.folder.commit_at(version).await? else {
                bail!(InvalidArgument, "The history no longer holds version {version}.")
            };
            self.folder.copy_to(&folder, version, actions).await?;
        }
        let mut table = DeltaTable::new(folder.log);
        table.state = self.loaded().await?.state;
        Ok(table)
    }

    /// What `provide` gives for this table, or for a stand-in if a scan finds that its paths need one.
    pub(crate) fn resolving(
        &self,
        state: &SessionState,
        provide: impl Fn(&Self, &SessionState) -> Result<Arc<dyn TableProvider>> + Send + Sync + 'static,
    ) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(Resolving { direct: provide(self, state)?, table: self.clone(), provide: Box::new(provide) }))
    }

    async fn stand_in_if_needed(&self) -> Result<Option<Self>> {
        let files = match &self.listed {
            Some(listed) => listed.files.file_views(&self.folder.log, None),
            None => self.snapshot.file_views(&self.folder.log, None),
        };
        let files = files.try_collect::<Vec<_>>().await.map_err(|error| self.folder.failed(error))?;
        let (files, removed) = self.split_removed(files).await?;
        let is_plain = |file: &LogicalFileView| {
            file.deletion_vector_descriptor().is_none_or(|vector| vector.storage_type != StorageType::AbsolutePath)
                && self.folder.plain_path(&file.path()).is_ok_and(|plain| plain == file.path())
        };
        if removed.is_empty() && files.iter().all(is_plain) {
            return Ok(None);
        }
        // The list in memory may lack some of what an `add` says.
        self.stand_in(&self.files().await?).await.map(Some)
    }
}

struct Resolving {
    table: DeltaSnapshot,
    direct: Arc<dyn TableProvider>,
    provide: Box<Provide>,
}

impl fmt::Debug for Resolving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.direct, f)
    }
}

#[async_trait]
impl TableProvider for Resolving {
    fn schema(&self) -> SchemaRef {
        self.direct.schema()
    }

    fn table_type(&self) -> TableType {
        self.direct.table_type()
    }

    fn statistics(&self) -> Option<Statistics> {
        self.direct.statistics()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> FusionResult<Vec<TableProviderFilterPushDown>> {
        self.direct.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> FusionResult<Arc<dyn ExecutionPlan>> {
        let carried = |error: lakewarden_policies::Error| DataFusionError::External(Box::new(error));
        let stand_in = self.table.scanned_as.get_or_try_init(|| self.table.stand_in_if_needed()).await;
        let provider = match (stand_in.map_err(carried)?, session.as_any().downcast_ref::<SessionState>()) {
            (None, _) => self.direct.clone(),
            (Some(stand_in), Some(state)) => (self.provide)(stand_in, state).map_err(carried)?,
            (Some(_), None) => return internal_err!("A table is scanned in a session of an unknown kind."),
        };
        provider.scan(session, projection, filters, limit).await
    }
}

/// The real log cannot be reached through it.
#[derive(Debug)]
struct Overlay {
    log: InMemory,
    files: ScopedStore,
}

impl Overlay {
    fn holder(&self, location: &Path) -> &dyn ObjectStore {
        if is_in_log(location) { &self.log } else { &self.files }
    }
}

impl fmt::Display for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.files, f)
    }
}

/// Only the log is listed, copied and deleted from.
#[async_trait]
impl ObjectStore for Overlay {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> StoreResult<PutResult> {
        self.holder(location).put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> StoreResult<Box<dyn MultipartUpload>> {
        self.holder(location).put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> StoreResult<GetResult> {
        self.holder(location).get_opts(location, options).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> StoreResult<Vec<Bytes>> {
        self.holder(location).get_ranges(location, ranges).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, StoreResult<Path>>) -> BoxStream<'static, StoreResult<Path>> {
        self.log.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        self.log.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> StoreResult<ListResult> {
        self.log.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> StoreResult<()> {
        self.log.copy_opts(from, to, options).await
    }
}
