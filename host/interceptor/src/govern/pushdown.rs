//! What may enter a leaf: only predicates that can neither fail nor observe.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

/// Comparisons, `IN` and `IS NULL` between constants and open columns of the same type.
pub(super) fn is_safe(predicate: &Expr, schema: &Schema, open: &[bool]) -> bool {
    let open_type = |expr: &Expr| {
        let (position, field) = schema.column_with_name(&expr.try_as_col()?.name)?;
        (open.get(position) == Some(&true) && !field.data_type().is_nested()).then(|| field.data_type())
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

/// For each output column, whether it is a scanned column that nothing has computed on.
///
/// A comparison on a computed column would carry that computation down to hidden rows.
pub(super) fn open_columns(plan: &LogicalPlan) -> Vec<bool> {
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
