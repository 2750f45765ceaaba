//! The functions that give rows, such as `explode`, in a select list, in `FROM` and in `LATERAL VIEW`.
//!
//! Each becomes an array with an element for each row, which is then unnested.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, TableReference, UnnestOptions, not_impl_err, plan_err};
use datafusion::logical_expr::{self as plan, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use lakewarden_functions::errors::carry;
use lakewarden_functions::scalar::collections::element_type;
use lakewarden_functions::scalar::native::Native;
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{boolean, call, string};
use lakewarden_sql::{is_variant, sql_type};

use super::{Mark, Planning};
use crate::hooks::field_of;
use crate::registry::REGISTRY;
use crate::syntax::build::*;
use crate::syntax::operators::as_number;
use crate::syntax::refusals::refusal;
use crate::syntax::templates::{self, Expander};

/// A function's name and arguments.
type Call<'a> = (&'a str, &'a [FunctionArg]);
pub(super) type NamedValues = Vec<(String, Expr)>;

pub(crate) const GENERATORS: [&str; 10] = [
    "explode",
    "explode_outer",
    "posexplode",
    "posexplode_outer",
    "inline",
    "inline_outer",
    "variant_explode",
    "variant_explode_outer",
    "json_tuple",
    "stack",
];

const MAX_STACKED_ROWS: usize = 10_000;
const ELEMENT: &str = "__element";

/// They refuse the calls that stand where no generator can.
pub(crate) fn misplaced() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let refuse = |_: &[DataType]| plan_err!("A generator such as explode stands alone in a select list, or in FROM.");
    GENERATORS.into_iter().map(move |name| Native::coercion(name, refuse).udf())
}

fn as_generator(mut expr: &Expr) -> Option<(&str, &[FunctionArg])> {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr else { return None };
    GENERATORS.contains(&simple_name(name)).then(|| (simple_name(name), list.args.as_slice()))
}

pub(crate) fn is_generator(expr: &Expr) -> bool {
    as_generator(expr).is_some()
}

/// Puts each generator of `FROM` or `LATERAL VIEW` in marked parentheses, with all the tables that it can read.
pub(crate) fn attach_generators(select: &mut Select) -> lakewarden_policies::Result<()> {
    select.from.iter_mut().for_each(recognize);
    let starts_with_one = |tables: &TableWithJoins| matches!(tables.relation, TableFactor::Function { .. });
    let last = select.from.iter().rposition(starts_with_one).filter(|_| select.lateral_views.is_empty());
    let mut joins = Vec::new();
    for tables in select.from.drain(
        ..last
            .map_or(if select.lateral_views.is_empty() { 0 } else { usize::MAX }, |last| last + 1)
            .min(select.from.len()),
    ) {
        joins.extend([cross_join(tables.relation)].into_iter().chain(tables.joins));
    }
    for LateralView { lateral_view, lateral_view_name, lateral_col_alias, outer } in
        std::mem::take(&mut select.lateral_views)
    {
        let Some((name, arguments)) = as_generator(&lateral_view) else {
            return Err(refusal(
                "LATERAL VIEW of this function",
                "It takes a generator, such as explode.",
                &lateral_view,
            ));
        };
        let name = if outer && !name.ends_with("_outer") && GENERATORS.contains(&&*format!("{name}_outer")) {
            format!("{name}_outer")
        } else {
            name.to_owned()
        };
        joins.push(cross_join(TableFactor::Function {
            lateral: true,
            name: vec![ident(&name)].into(),
            args: arguments.to_vec(),
            with_ordinality: false,
            alias: Some(alias(ident(simple_name(&lateral_view_name)), lateral_col_alias)),
        }));
    }
    let mut joins = joins.into_iter();
    select
        .from
        .splice(..0, joins.next().map(|first| TableWithJoins { relation: first.relation, joins: joins.collect() }));
    select.from.iter_mut().for_each(nest);
    Ok(())
}

/// `FROM explode(…)` is read as a table with arguments.
fn recognize(tables: &mut TableWithJoins) {
    for factor in [&mut tables.relation].into_iter().chain(tables.joins.iter_mut().map(|join| &mut join.relation)) {
        match factor {
            TableFactor::Table { name, args: Some(list), alias, with_ordinality, sample: None, .. }
                if GENERATORS.contains(&simple_name(name)) =>
            {
                let (name, args, alias) = (name.clone(), std::mem::take(&mut list.args), alias.take());
                *factor =
                    TableFactor::Function { lateral: false, name, args, with_ordinality: *with_ordinality, alias };
            }
            TableFactor::NestedJoin { table_with_joins, .. } => {
                recognize(table_with_joins);
                nest(table_with_joins);
            }
            _ => {}
        }
    }
}

/// The condition of a join that a generator can do by itself, and whether it keeps rows that give none.
fn as_lateral(operator: &JoinOperator) -> Option<(Option<&Expr>, bool)> {
    use JoinOperator::*;
    match operator {
        CrossJoin(JoinConstraint::None) | Join(JoinConstraint::None) | Inner(JoinConstraint::None) => {
            Some((None, false))
        }
        Join(JoinConstraint::On(test)) | Inner(JoinConstraint::On(test)) => Some((Some(test), false)),
        Left(JoinConstraint::None) | LeftOuter(JoinConstraint::None) => Some((None, true)),
        Left(JoinConstraint::On(test)) | LeftOuter(JoinConstraint::On(test)) if *test == boolean(true) => {
            Some((None, true))
        }
        _ => None,
    }
}

fn nest(tables: &mut TableWithJoins) {
    for join in std::mem::take(&mut tables.joins) {
        let is_own =
            matches!(&join.relation, TableFactor::Function { name, .. } if GENERATORS.contains(&simple_name(name)));
        let is_marked = is_own && as_lateral(&join.join_operator).is_some();
        tables.joins.push(join);
        if is_marked {
            let inner = TableWithJoins {
                relation: take_factor(&mut tables.relation),
                joins: std::mem::take(&mut tables.joins),
            };
            tables.relation = parenthesized(inner, Mark::Generated.alias());
        }
    }
}

pub(super) fn plan_join(planning: &mut Planning, mut tables: TableWithJoins) -> Result<LogicalPlan> {
    let Some(last) = tables.joins.pop() else { return plan_err!("A generator is missing.") };
    let (test, is_outer) = as_lateral(&last.join_operator).unwrap_or_default();
    let left = planning.context.plan(parenthesized(tables, None))?;
    let rows = generate(planning, left, last.relation, is_outer)?;
    match test.map(|test| planning.context.sql_to_expr(test.clone(), rows.schema())).transpose()? {
        Some(test) => LogicalPlanBuilder::from(rows).filter(test)?.build(),
        None => Ok(rows),
    }
}

/// A generator's array, and for each column its usual name and the fields that lead to it from an element.
struct Rows {
    array: Expr,
    columns: Vec<(String, Vec<String>)>,
}

impl Rows {
    fn of(
        planning: &mut Planning,
        name: &str,
        arguments: &[FunctionArg],
        schema: &DFSchema,
        is_outer: bool,
    ) -> Result<Self> {
        let argument = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value.clone()),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                if ["collection", "input"].contains(&&*name.value) =>
            {
                Ok(value.clone())
            }
            other => plan_err!("{name} does not take the argument {other}."),
        };
        let arguments = arguments.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let plain = name.strip_suffix("_outer").unwrap_or(name);
        let (mut array, is_struct) = match (plain, arguments.as_slice()) {
            ("explode" | "posexplode", [collection]) => match planning.type_of(collection, schema)? {
                DataType::Map(..) => (call("_entries", [collection.clone()]), true),
                other if is_variant(&other) => {
                    return plan_err!("{name} takes an array or a map. For a VARIANT, use variant_explode.");
                }
                _ => (call("_only_array", [collection.clone()]), false),
            },
            ("inline", [array]) => (call("_only_array", [array.clone()]), true),
            ("variant_explode", [variant]) => (call("_variant_entries", [variant.clone()]), true),
            ("json_tuple", [json, keys @ ..]) if !keys.is_empty() => {
                Expander::default().count_repeats(json, keys.len() - 1).map_err(carry)?;
                let fields = keys
                    .iter()
                    .enumerate()
                    .flat_map(|(n, key)| [string(&format!("c{n}")), call("_json_field", [json.clone(), key.clone()])]);
                (call("make_array", [call("named_struct", fields)]), true)
            }
            ("stack", [count, cells @ ..]) if !cells.is_empty() => (stacked(count, cells)?, true),
            _ => return plan_err!("{name} does not take {} argument(s).", arguments.len()),
        };
        let mut columns = match is_struct.then(|| element_type(&planning.type_of(&array, schema)?)).transpose()? {
            None => vec![("col".to_owned(), Vec::new())],
            Some(ref of @ DataType::Struct(ref fields)) if !is_variant(of) => {
                planning.note_spellings(fields.iter().map(|field| field.name()));
                fields.iter().map(|field| (field.name().to_lowercase(), vec![field.name().clone()])).collect()
            }
            Some(other) => return plan_err!("inline takes an array of structs, not of {}.", sql_type(&other)),
        };
        if plain == "posexplode" {
            array = call("_numbered", [array]);
            columns.iter_mut().for_each(|(_, path)| path.insert(0, "col".to_owned()));
            columns.insert(0, ("pos".to_owned(), vec!["pos".to_owned()]));
        }
        Ok(Self { array: if is_outer || plain != name { call("_or_one_null", [array]) } else { array }, columns })
    }

    fn renamed<'a>(mut self, aliases: impl ExactSizeIterator<Item = &'a Ident>) -> Result<Self> {
        if ![0, self.columns.len()].contains(&aliases.len()) {
            return plan_err!("The generator gives {} column(s), and needs as many aliases.", self.columns.len());
        }
        self.columns.iter_mut().zip(aliases).for_each(|((name, _), alias)| name.clone_from(&alias.value));
        Ok(self)
    }
}

fn stacked(count: &Expr, cells: &[Expr]) -> Result<Expr> {
    let Some(count @ 1..=MAX_STACKED_ROWS) = as_number(count).and_then(|digits| digits.parse().ok()) else {
        return plan_err!("The first argument of stack is its number of rows, from 1 to {MAX_STACKED_ROWS}.");
    };
    let width = cells.len().div_ceil(count);
    let column = |n| call("make_array", (0..count).map(|row| cells.get(row * width + n).cloned().unwrap_or_else(null)));
    Ok(call("_zip", (0..width).flat_map(|n| [string(&format!("col{n}")), column(n)])))
}

/// Each row once for each element of its array, and the column that holds the element.
pub(super) fn unnested(rows: LogicalPlan, array: plan::Expr) -> Result<(LogicalPlan, plan::Expr)> {
    let columns = rows.schema().columns().into_iter().map(plan::Expr::Column).chain([array.alias(ELEMENT)]);
    let options = UnnestOptions::new().with_preserve_nulls(false);
    let rows = LogicalPlanBuilder::from(rows)
        .project(columns.collect::<Vec<_>>())?
        .unnest_column_with_options(ELEMENT, options)?;
    Ok((rows.build()?, plan::ident(ELEMENT)))
}

pub(super) fn generate(
    planning: &mut Planning,
    left: LogicalPlan,
    generator: TableFactor,
    is_outer: bool,
) -> Result<LogicalPlan> {
    let TableFactor::Function { name, args, alias, .. } = generator else {
        return plan_err!("A generator is missing.");
    };
    if !GENERATORS.contains(&simple_name(&name)) {
        return not_impl_err!("The table function {name} cannot be used here.");
    }
    let aliases: Vec<_> = alias.iter().flat_map(|alias| &alias.columns).map(|column| &column.name).collect();
    let Rows { array, columns } =
        Rows::of(planning, simple_name(&name), &args, left.schema(), is_outer)?.renamed(aliases.into_iter())?;
    // Without a table's name, a column could not have the name of one on the left.
    let table = TableReference::bare(
        alias.map_or_else(|| format!("__generated_{}", left.schema().fields().len()), |alias| alias.name.value),
    );
    let mut outputs: Vec<_> = left.schema().columns().into_iter().map(plan::Expr::Column).collect();
    let array = planning.context.sql_to_expr(array, left.schema())?;
    let (rows, element) = unnested(left, array)?;
    for (name, path) in columns {
        let root = (element.clone(), element.get_type(rows.schema())?);
        let (value, _) = path.iter().try_fold(root, |(value, of), name| field_of(value, &of, name))?;
        outputs.push(value.alias_qualified(Some(table.clone()), name));
    }
    LogicalPlanBuilder::from(rows).project(outputs)?.build()
}

fn generator_of(item: &SelectItem) -> Option<(Call<'_>, &[Ident])> {
    match item {
        SelectItem::UnnamedExpr(expr) => Some((as_generator(expr)?, &[])),
        SelectItem::ExprWithAlias { expr, alias } => Some((as_generator(expr)?, std::slice::from_ref(alias))),
        SelectItem::ExprWithAliases { expr, aliases } => Some((as_generator(expr)?, aliases.as_slice())),
        _ => None,
    }
}

/// The position of each generator in the list, and the named values that stand for it.
pub(super) fn expand_in_list(
    planning: &mut Planning,
    select: &Select,
    schema: &DFSchema,
) -> Result<Vec<(usize, NamedValues)>> {
    let mut all = Vec::new();
    for (position, item) in select.projection.iter().enumerate() {
        if let Some(((name, arguments), aliases)) = generator_of(item) {
            all.push((position, Rows::of(planning, name, arguments, schema, false)?.renamed(aliases.iter())?));
        }
    }
    check_neighbours(select, &all)?;
    let (mut limit, mut expanded) = (Expander::default(), Vec::new());
    for (position, rows) in &all {
        // DataFusion walks the arrays of a select list side by side. Stretched like this, they give their cross product.
        let others = all.iter().filter(|(own, _)| own != position);
        let array = others.fold(rows.array.clone(), |array, (own, other)| {
            call(if own < position { "_repeat_all" } else { "_repeat_each" }, [array, other.array.clone()])
        });
        limit.count_repeats(&array, rows.columns.len() + all.len() - 2).map_err(carry)?;
        let value =
            |path: &[String]| path.iter().fold(call("unnest", [array.clone()]), |value, name| field(value, name));
        expanded.push((*position, rows.columns.iter().map(|(name, path)| (name.clone(), value(path))).collect()));
    }
    Ok(expanded)
}

fn has(tree: &impl Visit, wanted: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(tree, |expr| if wanted(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

/// Spark generates after it groups, and before it computes windows. DataFusion can do each the other way round.
fn check_neighbours(select: &Select, generators: &[(usize, Rows)]) -> Result<()> {
    let is_window = |expr: &Expr| matches!(expr, Expr::Function(Function { over: Some(_), .. }));
    let is_aggregate = |expr: &Expr| matches!(expr, Expr::Function(call) if REGISTRY.aggregate.contains_key(simple_name(&call.name)) || templates::is_aggregate(simple_name(&call.name)));
    let mut others = select.projection.iter().filter(|item| generator_of(item).is_none());
    let has_window = has(&select.qualify, is_window) || others.any(|item| has(item, is_window));
    let is_grouped =
        select.group_by != GroupByExpr::Expressions(vec![], vec![]) || has(&select.projection, is_aggregate);
    let is_grouped_by = |(_, rows): &(usize, Rows)| {
        let is_own = |expr: &Expr| matches!(expr, Expr::Identifier(name) if rows.columns.iter().any(|(own, _)| *own == name.value));
        has(&select.group_by, is_own) && !has(&rows.array, is_own)
    };
    // `json_tuple` gives one row for each, so the order makes no difference to it.
    let repeats_rows = select.projection.iter().filter_map(generator_of).any(|((name, _), _)| name != "json_tuple");
    if (has_window && repeats_rows) || generators.iter().any(is_grouped_by) || (is_grouped && generators.len() > 1) {
        return not_impl_err!(
            "A generator beside a window function or another group's key is not supported. Move it to LATERAL VIEW."
        );
    }
    Ok(())
}
