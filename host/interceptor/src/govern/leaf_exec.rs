//! The physical side of a leaf: no children, no statistics, no metrics and no error text.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::*;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};
use lakewarden_policies::{Error, ErrorClass};
use tokio::sync::OnceCell;

use super::scrub::scrub;
use crate::carry;
use crate::errors::{carried, causes, out_of_memory};

pub(super) struct Inside {
    pub(super) plan: LogicalPlan,
    pub(super) code: String,
    pub(super) state: Arc<SessionState>,
}

/// The fixed text that stands for any failure of `code`. The real error could quote a hidden value.
pub(super) fn failure(code: &str) -> Error {
    ErrorClass::PolicyFailed.error(format_args!(
        "The {code} failed. The cause is withheld, as it may show hidden data. Ask its owner to check it."
    ))
}

pub(super) fn redact(error: DataFusionError, code: &str) -> DataFusionError {
    let is_storage = |cause: &(dyn std::error::Error + 'static)| {
        cause.is::<datafusion::object_store::Error>() || cause.is::<datafusion::parquet::errors::ParquetError>()
    };
    carry(match carried(&error) {
        Some(inner) if inner.class == ErrorClass::PolicyFailed => inner,
        inner
            if inner.as_ref().is_some_and(|inner| inner.class == ErrorClass::IoError)
                || causes(&error).any(is_storage) =>
        {
            ErrorClass::IoError
                .error("The files behind a governed table or view could not be read. Ask its owner to check them.")
        }
        _ if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => out_of_memory(),
        _ => failure(code),
    })
}

/// Plans its inside when it runs, so `EXPLAIN` reads no data and a recursive query can run it again.
pub(super) struct LeafExec {
    inside: Arc<Inside>,
    planned: Arc<OnceCell<Arc<dyn ExecutionPlan>>>,
    properties: Arc<PlanProperties>,
}

impl LeafExec {
    pub(super) fn new(inside: Inside, schema: SchemaRef) -> Self {
        let partitions = Partitioning::UnknownPartitioning(inside.state.config().target_partitions());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitions,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { inside: Arc::new(inside), planned: Arc::default(), properties: Arc::new(properties) }
    }
}

impl fmt::Debug for LeafExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for LeafExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for LeafExec {
    fn name(&self) -> &str {
        "GovernedLeafExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inside: self.inside.clone(), planned: Arc::default(), properties: self.properties.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (inside, planned, schema) = (self.inside.clone(), self.planned.clone(), self.schema());
        let stride = self.properties.partitioning.partition_count();
        let streams = async move {
            let plan = planned.get_or_try_init(|| inside.state.create_physical_plan(&inside.plan)).await?;
            let mine = (partition..plan.output_partitioning().partition_count()).step_by(stride);
            Ok(stream::select_all(mine.map(|inner| plan.execute(inner, context.clone())).collect::<Result<Vec<_>>>()?))
        };
        let batches = streams.boxed().try_flatten_stream().try_filter(|batch| future::ready(batch.num_rows() > 0));
        let batches = batches.map(move |batch: Result<RecordBatch>| clean(&batch?, &schema));
        // A panic's message could quote a hidden value too.
        let inside = self.inside.clone();
        let batches = std::panic::AssertUnwindSafe(batches).catch_unwind().map(move |outcome| match outcome {
            Ok(batch) => batch.map_err(|error| redact(error, &inside.code)),
            Err(_) => Err(carry(failure(&inside.code))),
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

fn clean(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| Ok(cast(&scrub(column)?, field.data_type())?));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?)
}
