//! `PIVOT`: one aggregate for each value, grouped by all the columns that it does not name.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, plan_err};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{BinaryExpr, Operator, binary_expr, cast};
use datafusion::logical_expr::{Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit, when};
use lakewarden_policies::sql::ast::{ExprWithAlias, PivotValueSource, TableFactor};

use super::Planning;

const MAX_COLUMNS: usize = 10_000;

pub(super) fn plan(
    planning: &mut Planning,
    table: TableFactor,
    totals: Vec<ExprWithAlias>,
    values: PivotValueSource,
) -> Result<LogicalPlan> {
    let PivotValueSource::List(tests) = values else { return plan_err!("PIVOT needs a list of values.") };
    if tests.len().saturating_mul(totals.len()) > MAX_COLUMNS {
        return plan_err!("A PIVOT may give at most {MAX_COLUMNS} columns.");
    }
    let rows = planning.context.plan(table)?;
    let mut planned = |items: Vec<ExprWithAlias>| {
        let one = |item: ExprWithAlias| {
            let expr = planning.context.sql_to_expr(item.expr, rows.schema())?;
            Ok((item.alias.map(|alias| alias.value).unwrap_or_default(), expr))
        };
        items.into_iter().map(one).collect::<Result<Vec<_>>>()
    };
    let (totals, mut tests) = (planned(totals)?, planned(tests)?);
    for (_, test) in &mut tests {
        *test = in_type_of_key(std::mem::take(test), rows.schema())?;
    }
    let named: Vec<_> = totals.iter().chain(&tests).flat_map(|(_, expr)| expr.column_refs()).collect();
    let keys: Vec<_> =
        rows.schema().columns().into_iter().filter(|column| !named.contains(&column)).map(Expr::Column).collect();
    // Then Spark gives NULL for a value without rows, even for a count.
    let types = totals.iter().map(|(_, total)| total.get_type(rows.schema())).collect::<Result<Vec<_>>>()?;
    let are_plain = types.iter().all(|of| of.is_numeric() || *of == datafusion::arrow::datatypes::DataType::Boolean);
    let mut cells = Vec::new();
    for (value, test) in &tests {
        for (name, total) in &totals {
            if find_aggregate_exprs([total]).is_empty() {
                return plan_err!("PIVOT takes aggregates, and {name} is none.");
            }
            let mut cell = only_where(total.clone(), test, are_plain)?;
            if are_plain {
                cell = when(count(lit(1)).filter(test.clone()).build()?.gt(lit(0_i64)), cell).end()?;
            }
            if value == "null" {
                planning.spellings().remove(value);
            }
            let parts = [value, name].map(|part| planning.spelled(part));
            let spelled = if totals.len() > 1 { parts.join("_") } else { parts.into_iter().take(1).collect() };
            planning.note_spellings([&spelled].into_iter());
            cells.push(cell.alias(spelled.to_lowercase()));
        }
    }
    let grouped = LogicalPlanBuilder::from(rows).aggregate(keys.clone(), find_aggregate_exprs(&cells))?;
    grouped.project(keys.into_iter().chain(cells))?.build()
}

/// Spark casts each value, where a comparison would find a common type.
fn in_type_of_key(test: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(match test {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            in_type_of_key(*left, schema)?.and(in_type_of_key(*right, schema)?)
        }
        Expr::BinaryExpr(BinaryExpr { left: key, op: op @ Operator::IsNotDistinctFrom, right: value }) => {
            let value = cast(*value, key.get_type(schema)?);
            binary_expr(*key, op, value)
        }
        _ => return plan_err!("PIVOT cannot compare this column with its values. Cast it in a subquery."),
    })
}

fn only_where(total: Expr, test: &Expr, are_plain: bool) -> Result<Expr> {
    let filtered = |expr| match expr {
        Expr::AggregateFunction(mut call) => {
            // Spark then gives the other rows NULL, and has these two pass over every NULL.
            if !are_plain && ["first_value", "last_value"].contains(&call.func.name()) {
                call.params.null_treatment = Some(NullTreatment::IgnoreNulls);
            }
            call.params.filter =
                Some(Box::new(call.params.filter.into_iter().fold(test.clone(), |all, own| all.and(*own))));
            Ok(Transformed::yes(Expr::AggregateFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    };
    total.transform_up(filtered).data()
}
