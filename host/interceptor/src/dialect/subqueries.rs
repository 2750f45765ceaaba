//! Makes `EXISTS` and `IN (subquery)` work in any expression, with SQL's three-valued logic.
//!
//! DataFusion plans them only in filters, and under `OR` or `NOT` it takes "unknown" for "false".
//! In a row filter, `x NOT IN (…)` would then show rows that it should hide.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, Subquery, lit, when};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::{AnalyzerRule, OptimizerContext, OptimizerRule};

const MARKED: &str = "__marked";

#[derive(Debug)]
pub(super) struct PredicateSubqueries;

impl AnalyzerRule for PredicateSubqueries {
    fn name(&self) -> &str {
        "predicate_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let aliases = AliasGenerator::new();
        plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::Filter(filter) if has_predicate_subquery(&filter.predicate) => {
                let parts = split_conjunction_owned(filter.predicate).into_iter().map(|part| match part {
                    // Here "unknown" and "false" both drop the row.
                    Expr::InSubquery(InSubquery { negated: false, .. }) => Ok(part),
                    _ => part.transform_up(three_valued).data(),
                });
                let predicate = conjunction(parts.collect::<Result<Vec<_>>>()?).unwrap_or(lit(true));
                Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(predicate, filter.input)?)))
            }
            LogicalPlan::Projection(projection) if projection.expr.iter().any(has_predicate_subquery) => {
                join_marks(projection, &aliases).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        })
        .data()
    }
}

fn is_predicate_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Exists(_) | Expr::InSubquery(_))
}

fn has_predicate_subquery(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(is_predicate_subquery(expr))).unwrap_or(true)
}

fn three_valued(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::InSubquery(InSubquery { expr: value, subquery, negated }) = expr else {
        return Ok(Transformed::no(expr));
    };
    let exists = |plan: LogicalPlanBuilder| -> Result<Expr> {
        let plan = if subquery.outer_ref_columns.is_empty() { plan.limit(0, Some(1))? } else { plan };
        Ok(Expr::Exists(Exists::new(Subquery { subquery: Arc::new(plan.build()?), ..subquery.clone() }, false)))
    };
    let rows = || LogicalPlanBuilder::from(subquery.subquery.clone());
    let Some(column) = subquery.subquery.schema().columns().pop() else { return not_impl_err!("IN needs one column") };
    let holds_null = exists(rows().filter(Expr::Column(column).is_null())?)?;
    let unknown = holds_null.or(value.clone().is_null().and(exists(rows())?));
    // DataFusion's mark join trips over a cast of a column that has no qualifier.
    let listed = if subquery.outer_ref_columns.is_empty() { rows().alias("__listed")? } else { rows() };
    let found = Expr::InSubquery(InSubquery::new(value, subquery.with_plan(Arc::new(listed.build()?)), false));
    when(found, lit(!negated))
        .when(unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(negated))
        .map(Transformed::yes)
}

fn join_marks(projection: Projection, aliases: &AliasGenerator) -> Result<LogicalPlan> {
    let mut input = Arc::unwrap_or_clone(projection.input);
    let mut expressions = Vec::new();
    for expr in projection.expr {
        let name = NamePreserver::new_for_projection().save(&expr);
        let marked = expr.transform_up(three_valued).data()?.transform_up(|expr| {
            if !is_predicate_subquery(&expr) {
                return Ok(Transformed::no(expr));
            }
            let mark = aliases.next(MARKED);
            input = with_mark(input.clone(), expr, &mark)?;
            Ok(Transformed::yes(Expr::Column(datafusion::common::Column::new_unqualified(mark))))
        });
        expressions.push(name.restore(marked.data()?));
    }
    Projection::try_new(expressions, Arc::new(input)).map(LogicalPlan::Projection)
}

/// Adds a column that holds the predicate, by taking the mark join that DataFusion builds for a filter.
fn with_mark(input: LogicalPlan, predicate: Expr, name: &str) -> Result<LogicalPlan> {
    let columns = input.schema().columns().into_iter().map(Expr::Column);
    let filter = LogicalPlan::Filter(Filter::try_new(predicate.is_true(), Arc::new(input))?);
    let decorrelated = DecorrelatePredicateSubquery::new().rewrite(filter, &OptimizerContext::new())?.data;
    let mut found = None;
    decorrelated.apply(|node| {
        let LogicalPlan::Filter(filter) = node else { return Ok(TreeNodeRecursion::Continue) };
        found = Some(filter.clone()).filter(|filter| !has_predicate_subquery(&filter.predicate));
        Ok(TreeNodeRecursion::Stop)
    })?;
    let Some(filter) = found else { return not_impl_err!("This correlated subquery cannot be turned into a join.") };
    LogicalPlanBuilder::from(filter.input).project(columns.chain([filter.predicate.alias(name)]))?.build()
}
