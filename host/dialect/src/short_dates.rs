//! To PostgreSQL `'240107'` is a day, and to Spark a year. Only the types tell that such a constant stands for a date, so
//! the PostgreSQL port cannot respell it, and it is refused here.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::{Cast, Distinct, Expr, LogicalPlan};

use super::array_order::{ArrayOrder, WITHOUT_NULLS};
use super::planner::Names;

/// Runs after coercion, which has added the casts.
pub(crate) fn check(plan: &LogicalPlan, names: &Names) -> Result<()> {
    // Only a query that was written for PostgreSQL has another order.
    if names.array_order == ArrayOrder::Sparks {
        return Ok(());
    }
    let walk = plan.apply_with_subqueries(|node| {
        if names.relations.values().any(|relation| relation == node) {
            return Ok(TreeNodeRecursion::Jump);
        }
        node.apply_expressions(|expr| {
            expr.apply(|expr| match expr {
                Expr::Cast(Cast { expr, field }) if becomes_year(source(expr, node), field.data_type()) => {
                    not_impl_err!(
                        "PostgreSQL and Databricks read a date of six or seven digits differently. Write it as \
                         '2024-01-07'."
                    )
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })
        })
    });
    walk.map(drop)
}

/// A side of a `UNION` or `INTERSECT` is cast above its select list.
fn source<'a>(value: &'a Expr, node: &'a LogicalPlan) -> &'a Expr {
    if let (Expr::Column(column), LogicalPlan::Projection(step)) = (value, node)
        && let Some(position) = step.input.schema().maybe_index_of_column(column)
    {
        return selected(&step.input, position).unwrap_or(value);
    }
    value
}

fn selected(plan: &LogicalPlan, position: usize) -> Option<&Expr> {
    match plan {
        LogicalPlan::Projection(list) => list.expr.get(position).map(|item| source(item, plan)),
        LogicalPlan::SubqueryAlias(step) => selected(&step.input, position),
        LogicalPlan::Limit(step) => selected(&step.input, position),
        LogicalPlan::Sort(step) => selected(&step.input, position),
        LogicalPlan::Distinct(Distinct::All(rows)) => selected(rows, position),
        _ => None,
    }
}

fn becomes_year(value: &Expr, to: &DataType) -> bool {
    match (value, to) {
        (Expr::Alias(alias), _) => becomes_year(&alias.expr, to),
        (Expr::ScalarFunction(guard), _) if WITHOUT_NULLS.is_called_by(value) => {
            guard.args.iter().any(|row| becomes_year(row, to))
        }
        (Expr::ScalarFunction(row), DataType::Struct(fields)) if row.name().ends_with("struct") => {
            let step = 1 + usize::from(row.args.len() > fields.len());
            row.args
                .iter()
                .skip(step - 1)
                .step_by(step)
                .zip(fields.iter())
                .any(|(part, field)| becomes_year(part, field.data_type()))
        }
        (Expr::Literal(constant, _), DataType::Date32 | DataType::Timestamp(..)) => {
            let text = constant.try_as_str().flatten().unwrap_or_default().trim();
            matches!(text.len(), 6 | 7) && text.bytes().all(|digit| digit.is_ascii_digit())
        }
        _ => false,
    }
}
