//! The scan of a kept snapshot. It reuses footers, and tells its number of rows, from which a leaf estimates its size.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::cache::cache_manager::CacheManager;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use deltalake::delta_datafusion::DeltaScanNext;

#[derive(Debug)]
pub(super) struct KeptScan {
    pub(super) scan: DeltaScanNext,
    pub(super) rows: usize,
    pub(super) footers: Arc<CacheManager>,
}

#[async_trait]
impl TableProvider for KeptScan {
    fn schema(&self) -> SchemaRef {
        self.scan.schema()
    }

    fn table_type(&self) -> TableType {
        self.scan.table_type()
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.rows)))
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.scan.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut runtime = RuntimeEnv::clone(state.runtime_env());
        runtime.cache_manager = self.footers.clone();
        let with_footers = SessionStateBuilder::new()
            .with_config(state.config().clone())
            .with_execution_props(state.execution_props().clone())
            .with_runtime_env(Arc::new(runtime))
            .with_optimizer_rules(Vec::new())
            .with_physical_optimizer_rules(Vec::new())
            .build();
        self.scan.scan(&with_footers, projection, filters, limit).await
    }
}
