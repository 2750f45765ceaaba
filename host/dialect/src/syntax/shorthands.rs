//! Writes out the forms that stand for a plainer query. What they read is then bound like any other table.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};

use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{as_plain_call, as_string, call, string};
use lakewarden_policies::{Error, Result, bail};

use super::build::*;
use super::pipes;
use super::refusals::refusal;
use crate::relations::generators::{GENERATORS, attach_generators};

/// With three arguments, the first is a bare word such as `DAY`.
const TAKE_A_UNIT: [(&str, &str); 7] = [
    ("dateadd", "timestampadd"),
    ("date_add", "timestampadd"),
    ("timestampadd", "timestampadd"),
    ("datediff", "timestampdiff"),
    ("date_diff", "timestampdiff"),
    ("timediff", "timestampdiff"),
    ("timestampdiff", "timestampdiff"),
];

pub(super) fn write_out(tree: &mut impl VisitMut) -> Result<()> {
    tree.visit(&mut Shorthands).break_value().map_or(Ok(()), Err)
}

struct Shorthands;

impl VisitorMut for Shorthands {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if !query.pipe_operators.is_empty() {
            pipes::nest(query).map_or_else(Break, Continue)?;
        }
        if let SetExpr::Select(select) = &mut *query.body {
            order_as_selected(select, &mut query.order_by);
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if std::mem::replace(&mut select.flavor, SelectFlavor::Standard) == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![star()];
        }
        // Where rows lie is of no account on one machine.
        select.distribute_by.clear();
        group_by_window(select);
        aliases_in_having(select);
        attach_generators(select).map_or_else(Break, Continue)
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        write_out_factor(factor).map_or_else(Break, Continue)
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Some((name, arguments)) = as_plain_call(expr)
            && let Some((_, function)) = TAKE_A_UNIT.iter().find(|(own, _)| *own == name)
            && let [Expr::Identifier(unit), first, second] = *arguments
        {
            *expr = call(function, [string(&unit.value), first.clone(), second.clone()]);
        }
        Continue(())
    }
}

fn order_as_selected(select: &mut Select, order: &mut Option<OrderBy>) {
    // One order of all rows is also an order within each partition.
    let clusters =
        std::mem::take(&mut select.cluster_by).into_iter().map(|key| sort_key(key, OrderByOptions::default()));
    let keys: Vec<_> = clusters.chain(std::mem::take(&mut select.sort_by)).collect();
    if order.is_none() && !keys.is_empty() {
        *order = order_by(keys);
    }
    // After DISTINCT, DataFusion finds a selected expression only by its position.
    let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = order else { return };
    let values: Vec<_> = select
        .projection
        .iter()
        .map_while(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        })
        .collect();
    for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_))) {
        if let Some(index) =
            values.iter().position(|value| **value == key.expr && select.distinct == Some(Distinct::Distinct))
        {
            key.expr = number(index + 1);
        }
    }
}

/// In `SELECT sum(n) AS n … HAVING n > 5`, the name means the alias, since the column is no key.
fn aliases_in_having(select: &mut Select) {
    let last_name = |expr: &Expr| match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()),
        _ => None,
    };
    let (Some(having), mut aliases, mut keys) = (&mut select.having, HashMap::new(), Vec::new()) else { return };
    for item in &select.projection {
        match item {
            SelectItem::ExprWithAlias { expr, alias } if last_name(expr).is_none() => {
                aliases.insert(&alias.value, expr);
            }
            SelectItem::ExprWithAlias { expr, .. } | SelectItem::UnnamedExpr(expr) => keys.extend(last_name(expr)),
            _ => return,
        }
    }
    let _ = visit_expressions(&select.group_by, |expr| {
        keys.extend(last_name(expr));
        ControlFlow::<Infallible>::Continue(())
    });
    aliases.retain(|name, _| !keys.contains(name));
    // Inside a call, it could be an aggregate's argument, and so the column.
    let (mut operands, mut room) = (vec![having], 100);
    while let Some(operand) = operands.pop().filter(|_| room > 0) {
        match operand {
            Expr::BinaryOp { left, right, .. } => operands.extend([&mut **left, &mut **right]),
            Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } | Expr::Between { expr: inner, .. } => {
                operands.push(inner)
            }
            other => {
                if let Expr::Identifier(name) = other
                    && let Some(value) = aliases.get(&name.value)
                {
                    (*other, room) = (nested(Expr::clone(value)), room - 1);
                }
            }
        }
    }
}

/// `GROUP BY window(time, '1 hour')` groups by a column `window`, which has a row for each window that holds the time.
fn group_by_window(select: &mut Select) {
    let GroupByExpr::Expressions(keys, _) = &select.group_by else { return };
    let Some(key) = keys.iter().find(|key| as_plain_call(key).is_some_and(|(name, _)| name == "window")).cloned()
    else {
        return;
    };
    let _ = visit_expressions_mut(select, |expr| {
        if *expr == key {
            *expr = column("window");
        }
        ControlFlow::<Infallible>::Continue(())
    });
    let arguments = as_plain_call(&key).unwrap_or_default().1.into_iter().cloned();
    select.lateral_views.push(LateralView {
        lateral_view: call("explode", [call("_window", arguments)]),
        lateral_view_name: vec![ident("__windows")].into(),
        lateral_col_alias: vec![ident("window")],
        outer: false,
    });
}

fn write_out_factor(factor: &mut TableFactor) -> Result<()> {
    match factor {
        TableFactor::Table { sample, alias: name, .. } | TableFactor::Derived { sample, alias: name, .. }
            if let Some(TableSampleKind::BeforeTableAlias(how) | TableSampleKind::AfterTableAlias(how)) =
                sample.clone() =>
        {
            *sample = None;
            let name = name.take();
            *factor = derived(sampled(take_factor(factor), *how)?, name);
        }
        // Only a generator can read the columns on its left.
        TableFactor::Function { name, args, alias, with_ordinality, .. }
            if !GENERATORS.contains(&simple_name(name)) =>
        {
            *factor = TableFactor::Table {
                name: name.clone(),
                alias: alias.take(),
                args: Some(TableFunctionArgs { args: std::mem::take(args), settings: None }),
                with_hints: Vec::new(),
                version: None,
                with_ordinality: *with_ordinality,
                partitions: Vec::new(),
                json_path: None,
                sample: None,
                index_hints: Vec::new(),
            };
        }
        TableFactor::Pivot { .. } => spell_out_pivot(factor)?,
        TableFactor::Unpivot { .. } => *factor = unpivoted(take_factor(factor))?,
        _ => {}
    }
    Ok(())
}

fn sampled(rows: TableFactor, how: TableSample) -> Result<Query> {
    let divided = |share, whole| binary(call("double", [share]), BinaryOperator::Divide, whole);
    let share = match (how.quantity, how.bucket) {
        (Some(TableSampleQuantity { value, unit: Some(TableSampleUnit::Rows), .. }), _) if how.offset.is_none() => {
            return Ok(Query { limit_clause: limit(value, None), ..all_of(rows) });
        }
        (Some(TableSampleQuantity { value, unit: Some(TableSampleUnit::Percent), .. }), _) if how.offset.is_none() => {
            if !value.to_string().parse().is_ok_and(|percent: f64| (0.0..=100.0).contains(&percent)) {
                bail!(InvalidQuery, "TABLESAMPLE takes a number from 0 to 100 before PERCENT.");
            }
            divided(value, number(100))
        }
        (_, Some(TableSampleBucket { bucket, total, on: None })) => divided(Expr::Value(bucket), Expr::Value(total)),
        _ => return Err(refusal("This form of TABLESAMPLE", "Give a number of ROWS, or a PERCENT.", &rows)),
    };
    // With a seed, whether a row is taken follows from its values.
    let chance = how.seed.map_or_else(
        || call("rand", []),
        |seed| {
            let mut row = call("struct", []);
            if let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = &mut row {
                list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
            }
            let hash = call("xxhash64", [Expr::Value(seed.value), call("string", [row])]);
            divided(call("pmod", [hash, number(1 << 30)]), number(1 << 30))
        },
    );
    Ok(query_of(select(vec![star()], rows, Some(binary(chance, BinaryOperator::Lt, share)))))
}

fn members(list: Expr) -> Vec<Expr> {
    match list {
        Expr::Tuple(members) => members,
        Expr::Nested(only) => vec![*only],
        only => vec![only],
    }
}

/// Each value becomes the test for its rows, and gets a name. So does each aggregate, if there are several.
fn spell_out_pivot(factor: &mut TableFactor) -> Result<()> {
    let TableFactor::Pivot {
        aggregate_functions,
        value_column,
        value_source: PivotValueSource::List(values),
        default_on_null: None,
        ..
    } = factor
    else {
        return Err(refusal("This form of PIVOT", "List the values after IN.", factor));
    };
    let keys = std::mem::take(value_column);
    for ExprWithAlias { expr, alias } in values.iter_mut().filter(|_| !keys.is_empty()) {
        let given = members(take(expr));
        if given.len() != keys.len() {
            bail!(
                InvalidQuery,
                "Each value of this PIVOT needs {} part(s), one for each column after FOR.",
                keys.len()
            );
        }
        let shown = |value: &Expr| match value {
            Expr::TypedString(typed) => typed.value.clone().into_string().unwrap_or_default(),
            _ => as_string(value).map_or_else(|| value.to_string(), str::to_owned),
        };
        let shown = given.iter().map(shown).collect::<Vec<_>>().join(", ").to_lowercase();
        alias.get_or_insert_with(|| ident(&if given.len() > 1 { format!("{{{shown}}}") } else { shown }));
        let tests = keys
            .iter()
            .zip(given)
            .map(|(key, value)| nested(Expr::IsNotDistinctFrom(key.clone().into(), value.into())));
        *expr = joined(BinaryOperator::And, tests);
    }
    for ExprWithAlias { expr, alias } in aggregate_functions {
        alias.get_or_insert_with(|| ident(&expr.to_string().to_lowercase()));
    }
    Ok(())
}

fn unpivoted(factor: TableFactor) -> Result<TableFactor> {
    let TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } = factor else { return Ok(factor) };
    let last_name = |column: &Expr| match column {
        Expr::Identifier(name) => Ok(name.value.clone()),
        other => Err(refusal("An expression in UNPIVOT", "Compute it in a subquery, and name its column here.", other)),
    };
    let outputs = members(value).iter().map(last_name).collect::<Result<Vec<_>>>()?;
    let (mut cells, mut dropped) = (vec![number(columns.len())], Vec::new());
    for ExprWithAlias { expr, alias } in columns {
        let names = members(expr).iter().map(last_name).collect::<Result<Vec<_>>>()?;
        if names.len() != outputs.len() {
            bail!(InvalidQuery, "Each entry after IN of this UNPIVOT needs {} column(s).", outputs.len());
        }
        cells.push(string(&alias.map_or_else(|| names.join("_"), |alias| alias.value)));
        dropped.extend(names.iter().map(|name| ident(&name.to_lowercase())));
        cells.extend(names.iter().map(|name| column(&name.to_lowercase())));
    }
    let hidden: Vec<_> = (0..=outputs.len()).map(|position| format!("__unpivoted_{position}")).collect();
    let has_value = hidden.iter().skip(1).map(|name| Expr::IsNotNull(Box::new(column(name))));
    let kept = (null_inclusion != Some(NullInclusion::IncludeNulls)).then(|| joined(BinaryOperator::Or, has_value));
    dropped.extend(hidden.iter().map(|name| ident(name)));
    dropped.sort_by(|left, right| left.value.cmp(&right.value));
    dropped.dedup();
    let named =
        hidden.iter().zip([name.value].into_iter().chain(outputs)).map(|(own, name)| aliased(column(own), &name));
    let mut rows = select([star_except(dropped)].into_iter().chain(named).collect(), *table, kept);
    rows.lateral_views.push(LateralView {
        lateral_view: call("stack", cells),
        lateral_view_name: vec![ident("__unpivoted")].into(),
        lateral_col_alias: hidden.iter().map(|name| ident(name)).collect(),
        outer: false,
    });
    Ok(derived(query_of(rows), alias))
}
