//! Opens Delta tables for reading.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use deltalake::delta_datafusion::{DeltaScanConfig, DeltaScanNext};
use deltalake::kernel::Snapshot;
use deltalake::logstore::LogStoreRef;
use deltalake::{DeltaTableBuilder, DeltaTableError};
use futures::StreamExt;
use lakewarden_interceptor::sql_type;
use lakewarden_policies::{Column, Error, ErrorClass, Result, bail};
use object_store::ObjectStore;
use url::Url;

use super::confined::Confined;
use super::io_error;

/// A table's folder, under a URL with a random host that is good for one statement.
///
/// No other store is registered, and no log can guess the host of another table. So whatever
/// paths a log names, they resolve inside this folder or not at all.
pub(crate) struct DeltaFolder {
    pub(super) path: PathBuf,
    pub(super) url: Url,
    pub(super) store: Arc<Confined>,
    pub(super) log: LogStoreRef,
}

/// One version of a table.
pub(crate) struct OpenTable {
    pub(crate) folder: DeltaFolder,
    pub(super) snapshot: Arc<Snapshot>,
}

impl DeltaFolder {
    pub(crate) fn new(path: PathBuf) -> Result<Self> {
        if !path.is_dir() {
            bail!(DeltaError, "There is no Delta table at {}: the folder is missing.", path.display());
        }
        let store = Arc::new(Confined::new(path.clone()).map_err(|error| io_error(&path, error))?);
        let url = Url::parse(&format!("memory://{}/", uuid::Uuid::new_v4().simple()))
            .map_err(|error| io_error(&path, error))?;
        let builder = DeltaTableBuilder::from_url(url.clone());
        let log = builder.and_then(|builder| builder.with_storage_backend(store.clone(), url.clone()).build_storage());
        Ok(Self { log: log.map_err(|error| io_error(&path, error))?, path, url, store })
    }

    pub(crate) fn has_log(&self) -> bool {
        self.path.join("_delta_log").read_dir().is_ok_and(|mut entries| entries.next().is_some())
    }

    pub(crate) async fn is_empty(&self) -> bool {
        self.store.list(None).next().await.is_none()
    }

    pub(crate) async fn open(self) -> Result<OpenTable> {
        if !self.has_log() {
            bail!(DeltaError, "There is no Delta table at {}: its _delta_log is missing.", self.path.display());
        }
        let snapshot = Snapshot::try_new(&self.log, None).await.map_err(|error| self.failed(error))?;
        deltalake::kernel::transaction::PROTOCOL
            .can_read_from_protocol(snapshot.protocol())
            .map_err(|error| self.failed(error))?;
        Ok(OpenTable { folder: self, snapshot: Arc::new(snapshot) })
    }

    pub(super) fn failed(&self, error: impl Into<DeltaTableError>) -> Error {
        let cause = error.into().to_string().replace(self.url.as_str(), "");
        ErrorClass::DeltaError.error(format_args!("The Delta table at {} cannot be used: {cause}", self.path.display()))
    }
}

impl OpenTable {
    pub(crate) fn schema(&self) -> SchemaRef {
        self.snapshot.arrow_schema()
    }

    pub(crate) fn partition_columns(&self) -> Vec<String> {
        self.snapshot.metadata().partition_columns().to_vec()
    }

    pub(crate) fn columns(&self) -> Vec<Column> {
        let schema = self.schema();
        let columns = schema.fields().iter().map(|field| {
            let mut column = Column::new(field.name(), sql_type(field.data_type()));
            (column.nullable, column.comment) = (field.is_nullable(), field.metadata().get("comment").cloned());
            column
        });
        columns.collect()
    }

    pub(crate) fn provider(&self, state: &SessionState) -> Result<Arc<dyn TableProvider>> {
        state.runtime_env().register_object_store(&self.folder.url, self.folder.store.clone());
        let config = DeltaScanConfig::new_from_session(state).with_wrap_partition_values(false);
        Ok(Arc::new(DeltaScanNext::new(self.snapshot.clone(), config).map_err(|error| self.folder.failed(error))?))
    }
}
