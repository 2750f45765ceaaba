//! The physical side of a leaf: no children, no metrics, no error text, and no statistics but a rough size.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, *};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};
use lakewarden_functions::errors::{carried, carry, causes, out_of_memory};
use lakewarden_policies::{Error, ErrorClass};
use tokio::sync::OnceCell;

use super::join_keys::JoinKeys;
use super::scrub::scrub;
use super::{as_written, pushdown};

/// A guess at the size of a value that has no fixed one.
const TEXT_BYTES: usize = 32;

pub(crate) struct Inside {
    pub(crate) plan: LogicalPlan,
    pub(crate) code: String,
    pub(crate) state: Arc<SessionState>,
}

/// The fixed text that stands for any failure of `code`. The real error could quote a hidden value.
pub(crate) fn failure(code: &str) -> Error {
    ErrorClass::PolicyFailed.error(format_args!(
        "The {code} failed. The cause is withheld, as it may show hidden data. Ask its owner to check it."
    ))
}

pub(crate) fn redact(error: DataFusionError, code: &str) -> DataFusionError {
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
#[derive(Clone)]
pub(crate) struct SecurityBarrierExec {
    inside: Arc<Inside>,
    /// For each column, whether a predicate on it may enter.
    open: Arc<[bool]>,
    rows: Option<usize>,
    /// Dynamic filters. A join asks for its first row here only once it knows its keys.
    join_filters: Vec<Arc<dyn PhysicalExpr>>,
    planned: Arc<OnceCell<Arc<dyn ExecutionPlan>>>,
    properties: Arc<PlanProperties>,
}

impl SecurityBarrierExec {
    pub(crate) fn new(inside: Inside, schema: SchemaRef, open: Arc<[bool]>, rows: Option<usize>) -> Self {
        let partitions = Partitioning::UnknownPartitioning(inside.state.config().target_partitions());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitions,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let (inside, properties) = (Arc::new(inside), Arc::new(properties));
        Self { inside, open, rows, join_filters: Vec::new(), planned: Arc::default(), properties }
    }

    fn join_keys(&self) -> JoinKeys<'_> {
        JoinKeys { schema: self.properties.eq_properties.schema(), open: &self.open }
    }

    async fn plan_inside(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let keys = self.join_keys();
        let predicates = self.join_filters.iter().filter_map(|filter| keys.widened(filter));
        let plan = pushdown::filtered(self.inside.plan.clone(), keys.schema, predicates)?;
        as_written::physical(plan, &self.inside.state).await
    }
}

impl fmt::Debug for SecurityBarrierExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for SecurityBarrierExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SecurityBarrierExec {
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
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join_filters.iter().apply_until_stop(visit)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], arguments: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let shares = arguments.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        let mut statistics = Statistics::new_unknown(&self.schema());
        if let Some(rows) = self.rows.map(|rows| rows.div_ceil(shares)) {
            let width = |field: &FieldRef| field.data_type().primitive_width().unwrap_or(TEXT_BYTES);
            let bytes = rows.saturating_mul(self.schema().fields().iter().map(width).sum());
            (statistics.num_rows, statistics.total_byte_size) = (Precision::Inexact(rows), Precision::Inexact(bytes));
        }
        Ok(Arc::new(statistics))
    }

    /// It claims to apply none of them, since it may apply only a part.
    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let (mut leaf, count) = (Self { planned: Arc::default(), ..self.clone() }, offered.parent_filters.len());
        let offered = offered.parent_filters.into_iter().map(|offer| offer.filter);
        leaf.join_filters.extend(offered.filter(|filter| self.join_keys().accepts(filter)));
        let answer = FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; count]);
        Ok(answer.with_updated_node(Arc::new(leaf) as _))
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        // The filters hold the keys of the last run.
        Ok(Arc::new(Self { planned: Arc::default(), join_filters: Vec::new(), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (leaf, schema) = (self.clone(), self.schema());
        let stride = self.properties.partitioning.partition_count();
        let streams = async move {
            let plan = leaf.planned.get_or_try_init(|| leaf.plan_inside()).await?;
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
