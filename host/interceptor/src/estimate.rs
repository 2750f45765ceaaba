//! A leaf's rough size, by which joins are ordered.
//!
//! It comes from the row counts of whole tables and the form of the plan. No value in a predicate is compared with the data,
//! or the order of a join's rows would answer questions about hidden ones.

use datafusion::common::Statistics;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

/// DataFusion's own guess at what a predicate keeps.
pub(crate) const KEPT_ONE_IN: usize = 5;

pub(crate) fn rows(plan: &LogicalPlan) -> Option<usize> {
    let inputs = || plan.inputs().into_iter().map(rows).collect::<Option<Vec<_>>>();
    match plan {
        LogicalPlan::TableScan(scan) => {
            let Statistics { num_rows, .. } = source_as_provider(&scan.source).ok()?.statistics()?;
            // Never none, so nothing is planned away.
            num_rows.get_value()?.checked_next_power_of_two()
        }
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => Some(1),
        LogicalPlan::Union(_) => inputs()?.into_iter().reduce(usize::saturating_add),
        _ => inputs()?.into_iter().max(),
    }
}
