//! The scan of a table: `deltalake`'s, mended to find each column and to take no statistic for a value.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::cache::cache_manager::CacheManager;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr_adapter::DefaultPhysicalExprAdapterFactory;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use deltalake::delta_datafusion::{DeltaScanNext, DeltaSessionContext};
use deltalake::kernel::engine::arrow_conversion::TryIntoArrow;

use super::bounds::{Cut, loosen};
use super::file_columns::{FileColumns, Finder};
use crate::delta::snapshot::DeltaSnapshot;

impl DeltaSnapshot {
    pub(crate) fn file_columns(&self) -> lakewarden_policies::Result<FileColumns> {
        let schema = self.snapshot.table_configuration().physical_schema();
        let schema: Schema = schema.as_ref().try_into_arrow().map_err(|error| self.folder.failed(error))?;
        Ok(FileColumns { fields: schema.fields().clone(), by_id: self.mapping_mode() == "id" })
    }

    pub(crate) fn mended(&self, scan: DeltaScanNext) -> lakewarden_policies::Result<Arc<dyn TableProvider>> {
        let kept = self.listed.as_ref().map(|listed| (listed.rows, listed.footers.clone()));
        Ok(Arc::new(Scan { scan, columns: self.file_columns()?, cut: Cut::of(self), kept }))
    }

    /// For an operation of `deltalake`'s that plans its own scans of this table.
    pub fn session(&self, runtime: Arc<RuntimeEnv>) -> lakewarden_policies::Result<SessionState> {
        let builder = SessionStateBuilder::new_from_existing(DeltaSessionContext::with_runtime_env(runtime).state());
        Ok(builder.with_physical_optimizer_rule(Arc::new(self.file_columns()?)).build())
    }
}

impl FileColumns {
    /// Each scan of files in it keeps its source, which `deltalake` insists on where there are deletion vectors.
    pub(crate) fn mend(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let mend = |node: Arc<dyn ExecutionPlan>| -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
            let source = node.downcast_ref::<DataSourceExec>().map(DataSourceExec::data_source);
            let Some(mut files) = source.and_then(|source| source.downcast_ref::<FileScanConfig>()).cloned() else {
                return Ok(Transformed::no(node));
            };
            let inner =
                files.expr_adapter_factory.take().unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory));
            files.expr_adapter_factory = Some(Arc::new(Finder { columns: self.clone(), inner }));
            files.file_groups = std::mem::take(&mut files.file_groups).into_iter().map(loosened).collect();
            let mut statistics = files.statistics();
            loosen(&mut statistics);
            let files = FileScanConfigBuilder::from(files).with_statistics(statistics).build();
            Ok(Transformed::yes(DataSourceExec::from_data_source(files) as Arc<dyn ExecutionPlan>))
        };
        plan.transform_up(mend).data()
    }
}

fn loosened(group: FileGroup) -> FileGroup {
    let (statistics, mut files) = (group.file_statistics(None).cloned(), group.into_inner());
    for statistics in files.iter_mut().filter_map(|file| file.statistics.as_mut()) {
        loosen(Arc::make_mut(statistics));
    }
    let Some(mut statistics) = statistics else { return FileGroup::new(files) };
    loosen(&mut statistics);
    FileGroup::new(files).with_statistics(Arc::new(statistics))
}

impl PhysicalOptimizerRule for FileColumns {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        self.mend(plan)
    }

    fn name(&self) -> &str {
        "FileColumns"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Scan {
    scan: DeltaScanNext,
    columns: FileColumns,
    cut: Cut,
    /// A kept snapshot tells its number of rows, from which a leaf estimates its size, and reuses footers.
    kept: Option<(usize, Arc<CacheManager>)>,
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        self.scan.schema()
    }

    fn table_type(&self) -> TableType {
        self.scan.table_type()
    }

    fn statistics(&self) -> Option<Statistics> {
        let (rows, _) = self.kept.as_ref()?;
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(*rows)))
    }

    /// Only a filter on partitions is exact, and none of those is widened.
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
        let filters: Vec<_> = filters.iter().filter_map(|filter| self.cut.widened(filter)).collect();
        let Some((_, footers)) = &self.kept else {
            return self.columns.mend(self.scan.scan(state, projection, &filters, limit).await?);
        };
        let mut runtime = RuntimeEnv::clone(state.runtime_env());
        runtime.cache_manager = footers.clone();
        let with_footers = SessionStateBuilder::new()
            .with_config(state.config().clone())
            .with_execution_props(state.execution_props().clone())
            .with_runtime_env(Arc::new(runtime))
            .with_optimizer_rules(Vec::new())
            .with_physical_optimizer_rules(Vec::new())
            .build();
        self.columns.mend(self.scan.scan(&with_footers, projection, &filters, limit).await?)
    }
}
