//! Writes Delta tables. Each write is one commit, and a failed one leaves no file.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use deltalake::kernel::StructType;
use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::operations::create::CreateBuilder;
use deltalake::operations::write::{SchemaMode, WriteBuilder};
use deltalake::protocol::SaveMode;
use deltalake::{DeltaTable, DeltaTableError};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakewarden_interceptor::{carry, explain_error};
use lakewarden_policies::{Error, ErrorClass, Result};

use super::{DeltaFolder, OpenTable};

/// Rows that a verified plan gives, already in the table's columns and types.
pub(crate) type NewRows = BoxStream<'static, Result<RecordBatch>>;

pub(crate) struct Layout {
    pub(crate) schema: SchemaRef,
    pub(crate) partition_columns: Vec<String>,
    pub(crate) properties: BTreeMap<String, String>,
}

impl OpenTable {
    pub(crate) async fn append(&self, rows: NewRows) -> Result<u64> {
        let write = self.folder.writer(true).await?.with_save_mode(SaveMode::Append);
        self.folder.write(write, self.schema(), rows).await
    }
}

impl DeltaFolder {
    /// Makes a table, or replaces the one here as its next version. Gives the number of rows written.
    pub(crate) async fn create(&self, layout: Layout, rows: Option<NewRows>, replace: bool) -> Result<u64> {
        let mode = if replace { SaveMode::Overwrite } else { SaveMode::ErrorIfExists };
        let configuration = layout.properties.into_iter().map(|(key, value)| (key, Some(value)));
        let Some(rows) = rows else {
            let columns: StructType = layout.schema.as_ref().try_into_kernel().map_err(|error| self.failed(error))?;
            let create = CreateBuilder::new().with_log_store(self.log.clone()).with_columns(columns.fields().cloned());
            let create = create.with_partition_columns(layout.partition_columns).with_save_mode(mode);
            let create = create.with_configuration(configuration).with_raise_if_key_not_exists(false);
            return create.await.map(|_| 0).map_err(|error| self.failed(error));
        };
        let mut write = self.writer(replace).await?.with_save_mode(mode);
        write = write.with_partition_columns(layout.partition_columns).with_configuration(configuration);
        self.write(if replace { write.with_schema_mode(SchemaMode::Overwrite) } else { write }, layout.schema, rows)
            .await
    }

    async fn writer(&self, exists: bool) -> Result<WriteBuilder> {
        let mut table = DeltaTable::new(self.log.clone());
        if exists {
            table.load().await.map_err(|error| self.failed(error))?;
        }
        Ok(WriteBuilder::new(self.log.clone(), table.state.map(|state| state.snapshot().clone())))
    }

    async fn write(&self, write: WriteBuilder, schema: SchemaRef, rows: NewRows) -> Result<u64> {
        let feed = Arc::new(Feed { schema, rows: Mutex::new(Some(rows)), progress: Arc::default() });
        let Err(error) = write.with_input_plan(feed.clone().plan()?).await else {
            return Ok(feed.progress.rows.load(Ordering::Relaxed));
        };
        self.store.discard_uncommitted().await;
        Err(match (feed.progress.failure.get(), error) {
            (Some(failure), _) => failure.clone(),
            // Delta's own text prints whole rows.
            (None, error)
                if matches!(error, DeltaTableError::InvalidData { .. })
                    || error.to_string().contains("Invalid data found") =>
            {
                ErrorClass::ConstraintViolation
                    .error("A new row breaks a constraint of the table. Nothing was written.")
            }
            (None, error) => self.failed(error),
        })
    }
}

/// Hands a stream to `deltalake`, which takes only plans and would plan ours with a session of its own.
struct Feed {
    schema: SchemaRef,
    rows: Mutex<Option<NewRows>>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    rows: AtomicU64,
    /// Kept apart, because `deltalake` turns errors into text.
    failure: OnceLock<Error>,
}

impl Feed {
    fn plan(self: Arc<Self>) -> Result<LogicalPlan> {
        let table = StreamingTable::try_new(self.schema.clone(), vec![self]).map_err(explain_error)?;
        LogicalPlanBuilder::scan("rows", provider_as_source(Arc::new(table)), None)
            .and_then(|scan| scan.build())
            .map_err(explain_error)
    }
}

impl std::fmt::Debug for Feed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Feed")
    }
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.rows.lock().unwrap_or_else(PoisonError::into_inner).take();
        let read_twice =
            || stream::iter([Err(ErrorClass::InternalError.error("The new rows were asked for twice."))]).boxed();
        let progress = self.progress.clone();
        let rows = rows.unwrap_or_else(read_twice).inspect(move |batch| match batch {
            Ok(batch) => drop(progress.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed)),
            Err(error) => drop(progress.failure.set(error.clone())),
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.map_err(carry)))
    }
}
