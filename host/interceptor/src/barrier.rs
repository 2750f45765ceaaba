//! A relation that the caller's plan cannot look into, or push anything risky into.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use lakewarden_functions::lengths::DECLARED_TYPE;

use super::{as_written, estimate, pushdown};
use crate::barrier_exec::{Inside, SecurityBarrierExec, redact};
use crate::passage::Passage;

pub(crate) struct SecurityBarrier {
    inside: Inside,
    schema: SchemaRef,
    open: Vec<bool>,
    rows: Option<usize>,
    /// For a view, its query without filters and masks. Only lineage reads it.
    pub(crate) view: Option<LogicalPlan>,
    /// What its mask does to each column, and the other columns that this mask reads. Only lineage asks.
    ///
    /// It is empty unless a filter or mask applies.
    pub(crate) passages: Vec<(Passage, Vec<usize>)>,
}

impl SecurityBarrier {
    /// `code` names the filter, masks or view inside, for the fixed text of a failure.
    pub(crate) fn new(plan: LogicalPlan, code: String, state: Arc<SessionState>, view: Option<LogicalPlan>) -> Self {
        // Nullability and metadata describe the raw data, so they stay inside. A copy still gets a column's declared length.
        let fields = plan.schema().fields().iter().map(|field| {
            let declared = field.metadata().clone().into_iter().filter(|(key, _)| key == DECLARED_TYPE);
            Field::new(field.name(), field.data_type().clone(), true).with_metadata(declared.collect())
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self {
            schema,
            view,
            passages: Vec::new(),
            open: pushdown::open_columns(&plan),
            rows: estimate::rows(&plan),
            inside: Inside { plan, code, state },
        }
    }

    fn narrowed(&self, projection: &[usize], filters: &[Expr], limit: Option<usize>) -> Result<LogicalPlan> {
        let columns = self.inside.plan.schema().columns();
        let inner = |position: usize| {
            columns.get(position).cloned().map(Expr::Column).ok_or_else(|| internal_datafusion_err!("No such column"))
        };
        let sealed = as_written::sealed(self.inside.plan.clone(), &self.inside.state);
        let plan = pushdown::filtered(
            sealed.map_err(|error| redact(error, &self.inside.code))?,
            &self.schema,
            filters.iter().cloned(),
        )?;
        let plan = LogicalPlanBuilder::from(plan)
            .project(projection.iter().map(|position| inner(*position)).collect::<Result<Vec<_>>>()?)?;
        if limit.is_some() { plan.limit(0, limit)?.build() } else { plan.build() }
    }
}

impl std::fmt::Debug for SecurityBarrier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("GovernedLeaf")
    }
}

#[async_trait]
impl TableProvider for SecurityBarrier {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// For the estimate of a leaf around this one.
    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(self.rows?)))
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let answer = |filter: &&Expr| match pushdown::is_safe(filter, &self.schema, &self.open) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(answer).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !filters.iter().all(|filter| pushdown::is_safe(filter, &self.schema, &self.open)) {
            return Err(internal_datafusion_err!("A predicate that could fail reached a governed table"));
        }
        let projection = projection.cloned().unwrap_or_else(|| (0..self.open.len()).collect());
        let plan = self.narrowed(&projection, filters, limit)?;
        let inside = Inside { plan, code: self.inside.code.clone(), state: self.inside.state.clone() };
        let open = projection.iter().map(|position| self.open.get(*position) == Some(&true)).collect();
        let kept_one_in = if filters.is_empty() { 1 } else { estimate::KEPT_ONE_IN };
        let rows = self.rows.map(|rows| rows.div_ceil(kept_one_in));
        Ok(Arc::new(SecurityBarrierExec::new(inside, Arc::new(self.schema.project(&projection)?), open, rows)))
    }
}
