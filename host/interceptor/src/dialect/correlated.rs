//! Refuses the correlated subqueries that DataFusion answers wrongly or not at all.
//!
//! It turns a correlated condition into a join's, above the whole subquery. That changes the answer when a step in
//! between looks at several rows at once. In a row filter, it could show hidden rows.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, not_impl_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery};

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. })
        | Expr::ScalarSubquery(subquery) => Some(subquery),
        _ => None,
    }
}

pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    plan.apply(|node| node.apply_expressions(|expr| check_expression(expr).map(|()| TreeNodeRecursion::Continue)))
        .map(drop)
}

pub(super) fn check_expression(expr: &Expr) -> Result<()> {
    let walk = expr.apply(|expr| {
        if let Some(subquery) = subquery_of(expr) {
            check_plan(&subquery.subquery)?;
            is_correlated(&subquery.subquery, expr, true)?;
        }
        Ok(TreeNodeRecursion::Continue)
    });
    walk.map(drop)
}

/// `is_top` holds while nothing above `plan` can drop or merge rows.
fn is_correlated(plan: &LogicalPlan, user: &Expr, is_top: bool) -> Result<bool> {
    let keeps_rows = matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_));
    let inputs = plan
        .inputs()
        .into_iter()
        .map(|input| is_correlated(input, user, is_top && keeps_rows))
        .collect::<Result<Vec<_>>>()?;
    if !inputs.contains(&true) {
        return Ok(plan.contains_outer_reference());
    }
    let has_plain_keys =
        |keys: &[Expr]| !keys.is_empty() && !keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)));
    let obstacle = match (plan, user) {
        (LogicalPlan::Aggregate(step), Expr::ScalarSubquery(_)) if step.group_expr.is_empty() => return Ok(true),
        (LogicalPlan::Aggregate(step), _) if !has_plain_keys(&step.group_expr) => {
            "an aggregate without GROUP BY inside EXISTS or IN"
        }
        (LogicalPlan::Limit(limit), Expr::Exists(_)) if is_top && limit.skip.is_none() => return Ok(true),
        (LogicalPlan::Limit(_), _) => "LIMIT or OFFSET",
        (LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_)), _) => "a window function",
        (LogicalPlan::Join(join), _) => match (join.join_type, inputs.as_slice()) {
            (JoinType::Inner, _)
            | (JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti, [_, false])
            | (JoinType::Right, [false, _]) => return Ok(true),
            _ => "the optional side of a join",
        },
        _ => return Ok(true),
    };
    not_impl_err!("A subquery cannot refer to the outer query from below {obstacle}. Use a plain EXISTS, or a join.")
}

/// Plans each subquery of a function's body by itself, since who calls it decides which of them run.
pub(crate) fn require_joinable(body: &Expr, parameters: &DFSchemaRef, state: &SessionState) -> Result<()> {
    let walk = body.apply(|expr| {
        if subquery_of(expr).is_none() {
            return Ok(TreeNodeRecursion::Continue);
        }
        let qualifier =
            parameters.iter().find_map(|(qualifier, _)| qualifier.cloned()).unwrap_or_else(|| "arguments".into());
        let rows = provider_as_source(Arc::new(MemTable::try_new(parameters.inner().clone(), vec![vec![]])?));
        let plan = LogicalPlanBuilder::scan(qualifier, rows, None)?.project([expr.clone().alias("value")])?.build()?;
        let mut is_left_over = false;
        state.optimize(&plan)?.apply_with_subqueries(|node| {
            is_left_over |= node.contains_outer_reference();
            Ok(TreeNodeRecursion::Continue)
        })?;
        if is_left_over {
            return not_impl_err!(
                "This subquery cannot be turned into a join. Use a plain EXISTS, or compare with = alone."
            );
        }
        Ok(TreeNodeRecursion::Jump)
    });
    walk.map(drop)
}
