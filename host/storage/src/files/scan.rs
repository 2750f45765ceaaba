//! A set of files as a table that DataFusion can scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, project_schema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use lakewarden_functions::errors::carry;
use lakewarden_interceptor::CallersOwn;

use crate::files::set::FileSet;

/// What one scan asks of the files.
pub struct Request {
    /// Some of the set's columns.
    pub schema: SchemaRef,
    /// Rows that fail one of these may be left out.
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
}

impl FileSet {
    pub fn provider(self) -> Arc<FileTable> {
        Arc::new(FileTable(Arc::new(self)))
    }
}

pub struct FileTable(Arc<FileSet>);

impl FileTable {
    pub fn set(&self) -> &FileSet {
        &self.0
    }
}

/// A file is listed only for someone who may read it.
impl CallersOwn for FileTable {}

impl std::fmt::Debug for FileTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("files")
    }
}

/// Whether it only compares columns and constants. Statistics say too little of a cast, and nothing of NaN.
fn can_prune(filter: &Expr, schema: &Schema) -> bool {
    use Operator::*;
    let is_plain = |part: &Expr| match part {
        Expr::Column(column) => schema
            .column_with_name(&column.name)
            .is_some_and(|(_, field)| !field.data_type().is_floating() && !field.data_type().is_nested()),
        Expr::BinaryExpr(binary) => matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or),
        Expr::Literal(..) | Expr::InList(_) | Expr::Between(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        _ => false,
    };
    filter.exists(|part| Ok(!is_plain(part))).is_ok_and(|has_other| !has_other)
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.0.reads_in_part() && can_prune(filter, &self.0.schema) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let set = &self.0;
        let (before, after) = if set.reads_in_part() { (projection, None) } else { (None, projection) };
        let (schema, columns) = (project_schema(&set.schema, before)?, DFSchema::try_from(set.schema.clone())?);
        let filters =
            filters.iter().map(|filter| session.create_physical_expr(unnormalize_col(filter.clone()), &columns));
        let request = Arc::new(Request { schema: schema.clone(), filters: filters.collect::<Result<_>>()? });
        let step = std::thread::available_parallelism().map_or(1, usize::from).min(set.members.len()).max(1);
        let workload = |first| Arc::new(Workload { set: set.clone(), request: request.clone(), first, step }) as _;
        Ok(Arc::new(StreamingTableExec::try_new(schema, (0..step).map(workload).collect(), after, None, false, limit)?))
    }
}

/// Every `step`th file, read on a thread of its own.
struct Workload {
    set: Arc<FileSet>,
    request: Arc<Request>,
    first: usize,
    step: usize,
}

impl std::fmt::Debug for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("files")
    }
}

impl PartitionStream for Workload {
    fn schema(&self) -> &SchemaRef {
        &self.request.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStream::builder(self.request.schema.clone(), 4);
        let (sender, set, request) = (stream.tx(), self.set.clone(), self.request.clone());
        let (first, step) = (self.first, self.step);
        stream.spawn_blocking(move || {
            for member in set.members.iter().skip(first).step_by(step) {
                // A file whose rows are all skipped sends nothing, and so would not notice a cancellation.
                if sender.is_closed() {
                    break;
                }
                set.read(member, &request, &|batch| sender.blocking_send(Ok(batch)).is_ok()).map_err(carry)?;
            }
            Ok(())
        });
        stream.build()
    }
}
