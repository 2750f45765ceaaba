//! A table whose rows are made as they are read, a page at a time.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::error::Result as FusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use lakewarden_functions::errors::carry;
use lakewarden_interceptor::CallersOwn;
use lakewarden_policies::*;
use lakewarden_sql::schema_of;
use serde_json::Value;

use crate::binder::Binder;

/// Each row is an object. A column that it lacks is NULL.
pub(crate) type Pages = Box<dyn Iterator<Item = Result<Vec<Value>>> + Send>;

/// A column, and how it compares with a constant. Rows that fail one may be left out.
pub(crate) type Hint = (String, Operator, ScalarValue);

type Source = dyn Fn(&[Hint]) -> Result<Pages> + Send + Sync;

pub(crate) fn refuse_in_policy(binder: &Binder, security: &SecurityContext) -> Result<()> {
    if binder.fixtures().is_some() || security.is_in_policy() {
        bail!(InvalidPolicy, "A policy, or its test, cannot read a system table.");
    }
    Ok(())
}

#[derive(Clone)]
pub(crate) struct MadeTable {
    schema: SchemaRef,
    source: Arc<Source>,
    hints: Vec<Hint>,
}

impl MadeTable {
    pub(crate) fn provider(
        columns: &[Column],
        source: impl Fn(&[Hint]) -> Result<Pages> + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { schema: schema_of(columns)?.into(), source: Arc::new(source), hints: Vec::new() }))
    }
}

impl std::fmt::Debug for MadeTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SystemTable")
    }
}

fn hint(filter: &Expr) -> Option<Hint> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    match (&**left, &**right) {
        (Expr::Column(column), Expr::Literal(value, _)) => Some((column.name.clone(), *op, value.clone())),
        (Expr::Literal(value, _), Expr::Column(column)) => Some((column.name.clone(), op.swap()?, value.clone())),
        _ => None,
    }
}

pub fn batch(schema: &SchemaRef, rows: &[Value]) -> FusionResult<RecordBatch> {
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema.clone())))
}

impl PartitionStream for MadeTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, pages) = (self.schema.clone(), (self.source)(&self.hints));
        let pages = pages.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        let batches = pages.map(move |page| batch(&schema, &page.map_err(carry)?));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}

#[async_trait]
impl TableProvider for MadeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> FusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> FusionResult<Arc<dyn ExecutionPlan>> {
        let rows = Arc::new(Self { hints: filters.iter().filter_map(hint).collect(), ..self.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(self.schema.clone(), vec![rows], projection, [], false, limit)?))
    }
}

/// Each row of an `information_schema` is made only if the caller may see its object.
impl CallersOwn for MadeTable {}
