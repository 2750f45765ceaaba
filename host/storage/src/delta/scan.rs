//! One version of a table as a relation.

use std::fmt;
use std::sync::{Arc, PoisonError};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Result as FusionResult, ScalarValue, Statistics};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use deltalake::kernel::LogicalFileView;
use lakewarden_functions::errors::{carry, explain_error};
use lakewarden_policies::{ReadGrant, Result, bail};

use super::reader::{Output, Part, Reader};
use super::skipping::{by_statistics, may_pass};
use crate::delta::snapshot::DeltaSnapshot;
use crate::source::TableSnapshot;

/// A row's address is its file's place in the list, and then so many bits for its position in that file.
pub(crate) const POSITION_BITS: u32 = 38;

pub(crate) struct LiveFiles {
    pub(crate) files: Vec<LogicalFileView>,
    /// A row for each file.
    pub(crate) partitions: RecordBatch,
}

impl DeltaSnapshot {
    pub(crate) fn scan_schema(&self) -> Schema {
        transform_schema_to_view(&self.columns.logical)
    }

    pub(crate) fn with_partitions(&self, files: Vec<LogicalFileView>) -> Result<LiveFiles> {
        let values = files.iter().map(|file| {
            if self.columns.partitions.is_empty() { Default::default() } else { file.partition_values_map() }
        });
        let values: Vec<_> = values.collect();
        let partitions = self.columns.partitions_of(&self.scan_schema(), &values.iter().collect::<Vec<_>>());
        Ok(LiveFiles { partitions: partitions.map_err(|error| self.folder.failed(error))?, files })
    }

    /// Its rows, and in a last column of that name their addresses, which [`crate::Write::edit`] takes.
    pub fn scan_with_addresses(&self, _: &ReadGrant, name: &str) -> Result<Arc<dyn TableProvider>> {
        self.provider(Some(Field::new(name, DataType::Int64, true)))
    }

    pub(crate) fn provider(&self, address: Option<Field>) -> Result<Arc<dyn TableProvider>> {
        let columns = self.scan_schema();
        if columns.fields().is_empty() {
            bail!(
                InvalidQuery,
                "The table has no columns yet. Add some, or load it with mergeSchema or schema evolution."
            );
        }
        let fields = columns.fields().iter().cloned().chain(address.map(Arc::new));
        Ok(Arc::new(Scan { table: self.clone(), schema: Schema::new(fields.collect::<Vec<_>>()).into() }))
    }
}

struct Scan {
    table: DeltaSnapshot,
    schema: SchemaRef,
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DeltaScan")
    }
}

impl Scan {
    async fn parts(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<Part>> {
        let (table, live) = (&self.table, self.table.live().await?);
        let partitions = DFSchema::try_from(live.partitions.schema()).map_err(explain_error)?;
        let is_on_partitions = |filter: &&Expr| {
            filter.column_refs().iter().all(|column| partitions.has_column_with_unqualified_name(&column.name))
        };
        let (own, others): (Vec<_>, Vec<_>) = filters.iter().partition(is_on_partitions);
        let own = own
            .into_iter()
            .filter_map(|filter| session.create_physical_expr(unnormalize_col(filter.clone()), &partitions).ok());
        let own: Vec<_> = own.collect();
        let (passes, kept) = (may_pass(&own, &live.partitions), by_statistics(table, &others).await?);
        // Nothing is written on a snapshot that is shared.
        if table.listed.is_none() {
            table.scanned.lock().unwrap_or_else(PoisonError::into_inner).push(own);
        }
        let files = (0_i64..).zip(&live.files).zip(passes);
        let files = files
            .filter(|((_, file), passes)| *passes && kept.as_ref().is_none_or(|kept| kept.contains(&*file.path())));
        let part = |((number, file), _)| Part {
            constants: vec![ScalarValue::from(number << POSITION_BITS)],
            ..Part::of(file)
        };
        Ok(files.map(part).collect())
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// A barrier estimates its size from it.
    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(self.table.listed.as_ref()?.rows)))
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> FusionResult<Vec<TableProviderFilterPushDown>> {
        let columns = self.table.schema();
        let support =
            |filter: &&Expr| match filter.column_refs().iter().all(|column| columns.index_of(&column.name).is_ok()) {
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
        _: Option<usize>,
    ) -> FusionResult<Arc<dyn ExecutionPlan>> {
        let output = |position: usize| match position < self.table.columns.physical.len() {
            true => Output::Column(position),
            false => {
                Output::Extra { field: self.schema.field(position).clone(), constant: 0, counts: true, stored: None }
            }
        };
        let positions = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let reader =
            Reader { table: &self.table, schema: self.schema(), outputs: positions.into_iter().map(output).collect() };
        let parts = self.parts(session, filters).await.map_err(carry)?;
        reader.plan(session, parts, false).await.map_err(carry)
    }
}
