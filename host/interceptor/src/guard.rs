//! Leaves and the verifier for another program's session, whose decisions come from elsewhere.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::scalar::native::OPAQUE;
use lakewarden_policies::Result;

use super::pushdown::has_inexact_statistics;
use super::verify::Verified;
use crate::barrier::SecurityBarrier;

/// The one door to data for one query. Unlike [`crate::Gate`], it trusts its caller to have decided.
pub struct Guard {
    state: Arc<SessionState>,
    cleared: Vec<Arc<dyn TableProvider>>,
}

impl Guard {
    /// `state` runs the query, and what is inside its leaves.
    pub fn new(mut state: SessionState) -> Self {
        // It can drop a mask in favour of the raw column (apache/datafusion#25414).
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        optimizer.enable_leaf_expression_pushdown = false;
        // These can reach another column of the same name, and drop rows that a filter's lookup needs.
        optimizer.enable_join_dynamic_filter_pushdown = false;
        optimizer.enable_topk_dynamic_filter_pushdown = false;
        optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        Self { state: Arc::new(state), cleared: Vec::new() }
    }

    /// The rows that pass `filter`, with `outputs` as their columns. All of them read the table's raw values.
    pub fn govern(
        &mut self,
        table: Arc<dyn TableProvider>,
        filter: Option<Expr>,
        outputs: Vec<Expr>,
    ) -> Result<Arc<dyn TableProvider>> {
        let (schema, plain) =
            (table.schema(), |output: &Expr| output.clone().unalias().try_as_col().map(|column| column.name.clone()));
        let is_whole = outputs.iter().map(plain).eq(schema.fields().iter().map(|field| Some(field.name().clone())));
        // A view would be inlined, and the scans inside it refused.
        if filter.is_none() && is_whole && table.get_logical_plan().is_none() {
            self.cleared.push(table.clone());
            return Ok(table);
        }
        let mut state = self.state.clone();
        if schema.fields().iter().any(|field| has_inexact_statistics(field.data_type())) {
            // With them, a scan of Parquet takes a column for a constant even where no predicate reads it.
            Arc::make_mut(&mut state).config_mut().options_mut().execution.collect_statistics = false;
        }
        let columns = schema.fields().iter().map(|field| match has_inexact_statistics(field.data_type()) {
            true => OPAQUE.call([ident(field.name())]).alias(field.name()),
            false => ident(field.name()),
        });
        let scan =
            LogicalPlanBuilder::scan("raw", provider_as_source(table), None).and_then(|scan| scan.project(columns));
        let rows = scan.and_then(|scan| filter.into_iter().try_fold(scan, LogicalPlanBuilder::filter));
        let inside = rows.and_then(|rows| rows.project(outputs)?.build()).map_err(explain_error)?;
        Ok(Arc::new(SecurityBarrier::new(inside, "row filter or mask".to_owned(), state, None)))
    }

    /// Refuses a plan that writes, or that scans anything which did not come from [`Guard::govern`].
    pub fn verify(&self, plan: LogicalPlan) -> Result<Verified> {
        Verified::new(plan, &self.cleared, &self.state)
    }
}
