//! Keeps the right side of `AND` and `OR` from failing on the rows that the left side was written to keep from it.
//!
//! DataFusion computes both sides for a whole batch, in any order. So `n <> 0 AND 10 / n > 1` becomes
//! `n <> 0 AND CASE WHEN (n <> 0) IS NOT FALSE THEN 10 / n > 1 ELSE false END`, which has the same value.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit, when};
use lakewarden_functions::scalar::postgres::math;

use super::subqueries::has_subquery;

/// Each is repeated, and a long chain must not grow with its square.
const MAX_TESTS: usize = 16;

/// `operator` is `AND` or `OR`. The casts on both sides are Spark's already.
pub(crate) fn protect(left: &Expr, operator: Operator, right: &mut Expr, schema: &DFSchema) -> Result<()> {
    if let Expr::BinaryExpr(BinaryExpr { left: first, op, right: second }) = right
        && *op == operator
    {
        protect(left, operator, first, schema)?;
        return protect(left, operator, second, schema);
    }
    let at_risk = columns_at_risk(right, schema)?;
    if at_risk.is_empty() || !can_move(right) || is_join_key(right) {
        return Ok(());
    }
    // With a test of other columns, the right side could no longer be pushed to its own table.
    let (own, mut tests) = (right.column_refs(), Vec::new());
    for test in split_binary(left, operator).into_iter().rev() {
        let columns = test.column_refs();
        if tests.len() < MAX_TESTS
            && columns.is_subset(&own)
            && columns.iter().any(|column| at_risk.contains(*column))
            && can_move(test)
            && columns_at_risk(test, schema)?.is_empty()
        {
            let test = test.clone();
            let is_open = if operator == Operator::And { test.is_not_false() } else { test.is_not_true() };
            // An expression can pass here more than once.
            if !right.exists(|part| Ok(*part == is_open))? {
                tests.push(is_open);
            }
        }
    }
    if let Some(is_open) = tests.into_iter().reduce(Expr::and) {
        *right = when(is_open, std::mem::take(right)).otherwise(lit(operator == Operator::Or))?;
    }
    Ok(())
}

/// DataFusion also computes an aggregate's arguments for the rows that its `FILTER` leaves out.
pub(crate) fn protect_arguments(filter: Option<&Expr>, arguments: &mut [Expr], schema: &DFSchema) -> Result<()> {
    let Some(filter) = filter.filter(|filter| can_move(filter)) else { return Ok(()) };
    for argument in arguments {
        if !matches!(argument, Expr::Case(_)) && !columns_at_risk(argument, schema)?.is_empty() {
            *argument = when(filter.clone(), std::mem::take(argument)).end()?;
        }
    }
    Ok(())
}

/// The columns of divisors, of text that is cast, and of the arguments of a function that is not defined for all.
fn columns_at_risk(expr: &Expr, schema: &DFSchema) -> Result<HashSet<Column>> {
    let mut columns = HashSet::new();
    expr.apply(|expr| {
        let operands: &[Expr] = match expr {
            Expr::Lambda(_) => return Ok(TreeNodeRecursion::Jump),
            Expr::ScalarFunction(call) => match (call.name(), call.args.as_slice()) {
                ("divide" | "div" | "remainder" | "pmod" | "pg_divide", [_, divisor @ ..]) => divisor,
                ("cast", all @ [text]) if text.get_type(schema)?.is_string() => all,
                (_, all) if math::ALL.iter().any(|function| function.is_called_by(expr)) => all,
                _ => &[],
            },
            _ => &[],
        };
        columns.extend(operands.iter().flat_map(Expr::column_refs).cloned());
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(columns)
}

fn can_move(expr: &Expr) -> bool {
    !expr.is_volatile() && !expr.contains_outer() && !has_subquery(expr)
}

/// Inside a `CASE`, the join would compare every pair of rows.
fn is_join_key(expr: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) = expr else {
        return false;
    };
    let (left, right) = (left.column_refs(), right.column_refs());
    !left.is_empty()
        && !right.is_empty()
        && left.iter().all(|one| right.iter().all(|other| one.relation != other.relation))
}
