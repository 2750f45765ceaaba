//! A table's rows with the files that they are in, for the statements that rewrite files.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result as FusionResult, project_schema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use lakewarden_policies::{ReadGrant, Result};

use crate::delta::snapshot::DeltaSnapshot;

pub const FILE_COLUMN: &str = "__lakewarden_file";

impl DeltaSnapshot {
    /// The rows with [`FILE_COLUMN`] after their own columns, of all files or of those that it has named.
    pub fn scan_by_file(
        &self,
        _: &ReadGrant,
        state: &SessionState,
        only: Option<&[String]>,
    ) -> Result<Arc<dyn TableProvider>> {
        let only = only.map(<[String]>::to_vec);
        self.resolving(state, move |table, state| {
            let scan = table.delta_scan(state, Some(FILE_COLUMN))?;
            Ok(Arc::new(ByFile(table.mended(match &only {
                Some(files) => scan.with_file_paths(files),
                None => scan,
            })?)))
        })
    }
}

/// `deltalake`'s scan of no files lacks the file column, which this puts back.
#[derive(Debug)]
struct ByFile(Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for ByFile {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> FusionResult<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> FusionResult<Arc<dyn ExecutionPlan>> {
        let plan = self.0.scan(session, projection, filters, limit).await?;
        Ok(if plan.is::<EmptyExec>() {
            Arc::new(EmptyExec::new(project_schema(&self.schema(), projection)?))
        } else {
            plan
        })
    }
}
