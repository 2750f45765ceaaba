//! The last check before a plan runs. It shares no logic with the code that builds plans.

use datafusion::common::config::ConfigNonZeroUsize;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use lakewarden_dialect::Generated;
use lakewarden_functions::errors::{carry, explain_error};
use lakewarden_policies::{ErrorClass, Result};

use super::as_written;
use crate::barrier::SecurityBarrier;

/// A plan in which a decision covers every scan.
pub struct Verified {
    plan: LogicalPlan,
    state: Arc<SessionState>,
    is_sealed: bool,
}

impl Verified {
    /// `cleared` holds the providers that a decision lets the caller read as they are.
    pub fn new(plan: LogicalPlan, cleared: &[Arc<dyn TableProvider>], state: &Arc<SessionState>) -> Result<Self> {
        verify(&plan, cleared)?;
        Ok(Self { plan, state: state.clone(), is_sealed: false })
    }

    /// For a plan that picks the rows of a write. The optimizer cannot change what its conditions and values mean.
    #[must_use]
    pub fn as_written(self) -> Self {
        Self { is_sealed: true, ..self }
    }

    /// Its joins sort both sides, which can spill, and so hold neither in memory.
    #[must_use]
    pub fn with_spilling_joins(mut self) -> Self {
        let options = Arc::make_mut(&mut self.state).config_mut().options_mut();
        options.optimizer.prefer_hash_join = false;
        // With one partition, DataFusion plans no such join.
        options.execution.target_partitions = 2;

        // Many sorts then share the memory, and each holds a batch of every file that it merges.
        options.execution.sort_spill_reservation_bytes /= 4;
        options.execution.batch_size = ConfigNonZeroUsize::try_new(256).unwrap_or(options.execution.batch_size);
        self
    }

    pub fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    pub fn optimized(&self) -> Result<LogicalPlan> {
        self.state.optimize(&self.plan).map_err(explain_error)
    }

    pub async fn physical(&self) -> Result<Arc<dyn ExecutionPlan>> {
        if !self.is_sealed {
            return self.state.create_physical_plan(&self.plan).await.map_err(explain_error);
        }
        let sealed = as_written::sealed(self.plan.clone(), &self.state).map_err(explain_error)?;
        as_written::physical(sealed, &self.state).await.map_err(explain_error)
    }

    /// Both plans, for the work of one.
    pub async fn explained(&self) -> Result<(LogicalPlan, Arc<dyn ExecutionPlan>)> {
        let optimized = self.optimized()?;
        let physical = self.state.query_planner().create_physical_plan(&optimized, self.state.as_ref()).await;
        Ok((optimized, physical.map_err(explain_error)?))
    }

    pub async fn execute(&self) -> Result<SendableRecordBatchStream> {
        execute_stream(self.physical().await?, self.state.task_ctx()).map_err(explain_error)
    }
}

pub(crate) fn verify(plan: &LogicalPlan, cleared: &[Arc<dyn TableProvider>]) -> Result<()> {
    use LogicalPlan::*;
    let walk = plan.apply_with_subqueries(|node| {
        let allowed = match node {
            TableScan(scan) => is_covered(scan, cleared),
            Projection(_) | Filter(_) | Window(_) | Aggregate(_) | Sort(_) | Join(_) | Repartition(_) | Union(_)
            | EmptyRelation(_) | Subquery(_) | SubqueryAlias(_) | Limit(_) | Values(_) | Distinct(_) | Unnest(_)
            | RecursiveQuery(_) => true,
            // Writes never pass through DataFusion's planner, so a write target here is a way round.
            Dml(_) | Ddl(_) | Copy(_) | Statement(_) | Explain(_) | Analyze(_) | DescribeTable(_) | Extension(_) => {
                false
            }
        };
        if allowed {
            return Ok(TreeNodeRecursion::Continue);
        }
        Err(carry(
            ErrorClass::PermissionDenied.error("The plan holds a step that no decision covers, so it was not run."),
        ))
    });
    walk.map(drop).map_err(explain_error)
}

fn is_covered(scan: &TableScan, cleared: &[Arc<dyn TableProvider>]) -> bool {
    source_as_provider(&scan.source).is_ok_and(|provider| {
        provider.is::<SecurityBarrier>()
            || provider.is::<Generated>()
            || provider.is::<CteWorkTable>()
            || cleared.iter().any(|known| Arc::ptr_eq(known, &provider))
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::{DataType, Field, Schema};
    use datafusion::datasource::empty::EmptyTable;
    use datafusion::datasource::provider_as_source;
    use datafusion::logical_expr::dml::InsertOp;
    use datafusion::logical_expr::{LogicalPlanBuilder, exists};

    use super::*;

    fn table() -> (Arc<dyn TableProvider>, LogicalPlanBuilder) {
        let provider = Arc::new(EmptyTable::new(Arc::new(Schema::new(vec![Field::new("n", DataType::Int32, true)]))));
        (provider.clone(), LogicalPlanBuilder::scan("t", provider_as_source(provider), None).unwrap())
    }

    #[test]
    fn a_bare_scan_is_refused_even_in_a_subquery() {
        let ((cleared, outer), (bare, inner)) = (table(), table());
        let plan = outer.filter(exists(Arc::new(inner.build().unwrap()))).unwrap().build().unwrap();
        assert_eq!(verify(&plan, std::slice::from_ref(&cleared)).unwrap_err().class, ErrorClass::PermissionDenied);
        verify(&plan, &[cleared, bare]).unwrap();
    }

    #[test]
    fn a_write_is_refused_even_to_a_readable_table() {
        let (cleared, scan) = table();
        let target = provider_as_source(cleared.clone());
        let write = LogicalPlanBuilder::insert_into(scan.build().unwrap(), "t", target, InsertOp::Append).unwrap();
        assert_eq!(verify(&write.build().unwrap(), &[cleared]).unwrap_err().class, ErrorClass::PermissionDenied);
    }
}
