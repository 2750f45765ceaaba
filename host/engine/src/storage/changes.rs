//! A table's change feed.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{TryStreamExt, stream};
use lakewarden_interceptor::explain_error;
use lakewarden_policies::{Result, bail};

use super::{AsOf, OpenTable};

impl OpenTable {
    /// The change feed of these versions, both included, and the last of them, whose columns it has.
    pub(crate) async fn changes(
        &self,
        state: &SessionState,
        from: AsOf,
        to: Option<AsOf>,
    ) -> Result<(Self, Arc<dyn TableProvider>)> {
        if self.snapshot.table_properties().enable_change_data_feed != Some(true) {
            bail!(
                InvalidArgument,
                "The table records no changes. They are recorded after: ALTER TABLE … SET TBLPROPERTIES (delta.enableChangeDataFeed = true)"
            );
        }
        state.runtime_env().register_object_store(&self.folder.url, Arc::new(self.folder.store.clone()));
        let first = match from {
            AsOf::Version(version) => version,
            AsOf::Time(time) => self.first_version_since(time).await?,
        };
        let last = self.version_at(to.unwrap_or(AsOf::Version(self.version()))).await?.min(self.version());
        if first > last {
            bail!(
                InvalidArgument,
                "No version lies in that range. The newest is {}. See DESCRIBE HISTORY.",
                self.version()
            );
        }
        let end = self.as_of(AsOf::Version(last)).await?;
        let feed = end.loaded().await?.scan_cdf().with_starting_version(first).with_ending_version(last);
        let plan = feed.build(state, None).await.map_err(|error| self.folder.failed(error))?;
        let schema = plan.schema();
        let rows =
            StreamingTable::try_new(schema.clone(), vec![Arc::new(Feed { schema, plan })]).map_err(explain_error)?;
        Ok((end, Arc::new(rows)))
    }
}

/// Keeps the optimizer out of `deltalake`'s plan, whose scans of no files it cannot sort.
#[derive(Debug)]
struct Feed {
    schema: SchemaRef,
    plan: Arc<dyn ExecutionPlan>,
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = reset_plan_states(self.plan.clone()).and_then(|plan| execute_stream(plan, context));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::iter([rows]).try_flatten()))
    }
}
