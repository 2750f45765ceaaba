//! Pipe syntax. Each `|>` becomes a query around what came before it.

use lakewarden_policies::Result;
use lakewarden_policies::sql::ast::*;

use super::build::*;
use super::refusals::refusal;

pub(super) fn nest(piped: &mut Query) -> Result<()> {
    let (with, operators) = (piped.with.take(), std::mem::take(&mut piped.pipe_operators));
    let first =
        std::mem::replace(piped, query(SetExpr::Table(Box::new(Table { table_name: None, schema_name: None }))));
    *piped = Query { with, ..operators.into_iter().try_fold(first, apply)? };
    Ok(())
}

fn apply(before: Query, operator: PipeOperator) -> Result<Query> {
    let combined = |before, op, set_quantifier, others: Vec<Query>| {
        let others = others.into_iter().map(|other| SetExpr::Query(Box::new(other)));
        query(others.fold(SetExpr::Query(Box::new(before)), |left, right| SetExpr::SetOperation {
            left: Box::new(left),
            op,
            set_quantifier,
            right: Box::new(right),
        }))
    };
    let items = |before, items| query_of(select(items, derived(before, None), None));
    Ok(match operator {
        PipeOperator::Select { exprs } => items(before, exprs),
        PipeOperator::Extend { exprs } => items(before, [vec![star()], exprs].concat()),
        PipeOperator::Drop { columns } => items(before, vec![star_except(columns)]),
        // Each sees the ones before it.
        PipeOperator::Set { assignments } => {
            assignments.into_iter().try_fold(before, |before, Assignment { target, value }| {
                let AssignmentTarget::ColumnName(name) = &target else {
                    return Err(refusal("|> SET of a tuple", "Set each column.", &target));
                };
                let item =
                    ReplaceSelectElement { expr: value, column_name: ident(simple_name(name)), as_keyword: true };
                let opt_replace = Some(ReplaceSelectItem { items: vec![Box::new(item)] });
                Ok(items(
                    before,
                    vec![SelectItem::Wildcard(WildcardAdditionalOptions { opt_replace, ..Default::default() })],
                ))
            })?
        }
        PipeOperator::As { alias: name } => all_of(derived(before, Some(alias(name, [])))),
        PipeOperator::Where { expr } => query_of(select(vec![star()], derived(before, None), Some(expr))),
        PipeOperator::OrderBy { exprs } => Query { order_by: order_by(exprs), ..items(before, vec![star()]) },
        PipeOperator::Limit { expr, offset } => {
            Query { limit_clause: limit(expr, offset), ..items(before, vec![star()]) }
        }
        PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
            aggregate(before, group_by_expr, full_table_exprs)?
        }
        PipeOperator::Join(join) => {
            let mut joined = select(vec![star()], derived(before, None), None);
            joined.from.iter_mut().for_each(|tables| tables.joins.push(join.clone()));
            query_of(joined)
        }
        PipeOperator::Union { set_quantifier, queries } => {
            combined(before, SetOperator::Union, set_quantifier, queries)
        }
        PipeOperator::Except { set_quantifier, queries } => {
            combined(before, SetOperator::Except, set_quantifier, queries)
        }
        PipeOperator::Intersect { set_quantifier, queries } => {
            combined(before, SetOperator::Intersect, set_quantifier, queries)
        }
        PipeOperator::TableSample { sample } => all_of(TableFactor::Derived {
            lateral: false,
            subquery: Box::new(before),
            alias: None,
            sample: Some(TableSampleKind::AfterTableAlias(sample)),
        }),
        PipeOperator::Pivot { aggregate_functions, value_column, value_source, alias: name } => {
            all_of(TableFactor::Pivot {
                table: Box::new(derived(before, None)),
                aggregate_functions,
                value_column: vec![if let [only] = &*value_column {
                    Expr::Identifier(only.clone())
                } else {
                    Expr::CompoundIdentifier(value_column)
                }],
                value_source,
                default_on_null: None,
                alias: name.map(|name| alias(name, [])),
            })
        }
        PipeOperator::Unpivot { value_column, name_column, unpivot_columns, alias: name } => {
            all_of(TableFactor::Unpivot {
                table: Box::new(derived(before, None)),
                value: Expr::Identifier(value_column),
                name: name_column,
                columns: unpivot_columns
                    .into_iter()
                    .map(|name| ExprWithAlias { expr: Expr::Identifier(name), alias: None })
                    .collect(),
                null_inclusion: None,
                alias: name.map(|name| alias(name, [])),
            })
        }
        PipeOperator::Rename { .. } | PipeOperator::Call { .. } => {
            return Err(refusal("|> RENAME or |> CALL", "Use |> SELECT.", &before));
        }
    })
}

fn aggregate(before: Query, keys: Vec<ExprWithAliasAndOrderBy>, totals: Vec<ExprWithAliasAndOrderBy>) -> Result<Query> {
    let is_position = |key: &Expr| matches!(key, Expr::Value(ValueWithSpan { value: Value::Number(..), .. }));
    if let Some(odd) = keys.iter().chain(&totals).find(|one| one.order_by.asc.is_some() || is_position(&one.expr.expr))
    {
        return Err(refusal(
            "A position or an order in |> AGGREGATE",
            "Name the column, and add |> ORDER BY.",
            &odd.expr.expr,
        ));
    }
    let group_by = GroupByExpr::Expressions(keys.iter().map(|key| key.expr.expr.clone()).collect(), Vec::new());
    let items = keys.into_iter().chain(totals).map(|item| match item.expr {
        ExprWithAlias { expr, alias: Some(alias) } => SelectItem::ExprWithAlias { expr, alias },
        ExprWithAlias { expr, alias: None } => SelectItem::UnnamedExpr(expr),
    });
    Ok(query_of(Select { group_by, ..select(items.collect(), derived(before, None), None) }))
}
