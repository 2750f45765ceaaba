//! What may enter a leaf: only predicates that can neither fail nor observe.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator};

/// A file's minimum and maximum leave out NaN, and round long decimals. A scan that trusted them would skip rows, or
/// put one row's value, which may be hidden, in the place of another's.
pub(crate) fn has_inexact_statistics(data_type: &DataType) -> bool {
    data_type.is_floating() || matches!(data_type, DataType::Decimal128(16.., _) | DataType::Decimal256(..))
}

/// Comparisons, `IN` and `IS NULL` between constants and open columns of the same type.
pub(crate) fn is_safe(predicate: &Expr, schema: &Schema, open: &[bool]) -> bool {
    let open_type = |expr: &Expr| {
        let (position, field) = schema.column_with_name(&expr.try_as_col()?.name)?;
        let data_type = field.data_type();
        (open.get(position) == Some(&true) && !data_type.is_nested() && !has_inexact_statistics(data_type))
            .then_some(data_type)
    };
    let comparable = |column: &Expr, constant: &Expr| matches!((open_type(column), constant), (Some(data_type), Expr::Literal(value, _)) if *data_type == value.data_type());
    match predicate {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And | Operator::Or => is_safe(left, schema, open) && is_safe(right, schema, open),
            Operator::Eq | Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
                comparable(left, right) || comparable(right, left)
            }
            _ => false,
        },
        Expr::InList(test) => test.list.iter().all(|constant| comparable(&test.expr, constant)),
        Expr::IsNull(column) | Expr::IsNotNull(column) => open_type(column).is_some(),
        Expr::Literal(..) => true,
        _ => false,
    }
}

/// Applies predicates that name the plan's columns as `outside` does.
pub(crate) fn filtered(
    plan: LogicalPlan,
    outside: &Schema,
    predicates: impl Iterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let (inside, mut plan) = (plan.schema().clone(), LogicalPlanBuilder::from(plan));
    for predicate in predicates {
        let predicate = predicate.transform(|expr| match expr {
            Expr::Column(Column { name, .. }) => {
                Ok(Transformed::yes(inside.qualified_field(outside.index_of(&name)?).into()))
            }
            other => Ok(Transformed::no(other)),
        });
        plan = plan.filter(predicate.data()?)?;
    }
    plan.build()
}

/// For each output column, whether it is a scanned column that nothing has computed on.
///
/// A comparison on a computed column would carry that computation down to hidden rows.
pub(crate) fn open_columns(plan: &LogicalPlan) -> Vec<bool> {
    let is_open = |input: &LogicalPlan, open: &[bool], column: &Column| {
        input.schema().maybe_index_of_column(column).is_some_and(|position| open.get(position) == Some(&true))
    };
    match plan {
        LogicalPlan::TableScan(scan) => vec![true; scan.projected_schema.fields().len()],
        LogicalPlan::Filter(filter) => open_columns(&filter.input),
        LogicalPlan::Sort(sort) => open_columns(&sort.input),
        LogicalPlan::SubqueryAlias(alias) => open_columns(&alias.input),
        LogicalPlan::Projection(projection) => {
            let open = open_columns(&projection.input);
            let source = |expr: &Expr| match expr {
                Expr::Alias(alias) => alias.expr.try_as_col().cloned(),
                other => other.try_as_col().cloned(),
            };
            projection
                .expr
                .iter()
                .map(|expr| source(expr).is_some_and(|column| is_open(&projection.input, &open, &column)))
                .collect()
        }
        other => vec![false; other.schema().fields().len()],
    }
}
