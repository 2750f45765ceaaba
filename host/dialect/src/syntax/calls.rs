//! The clauses and arguments of a call. One that DataFusion would ignore is given its meaning here, or refused.

use std::ops::ControlFlow;

use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{Lexed, as_plain_call, as_string, boolean, call, string};
use lakewarden_policies::{Name, Parameter, Result, bail};

use super::build::{binary, case, joined, nested, sort_key, take, unnamed};
use super::operators::named_struct;
use super::templates::{self, Expander};
use crate::registry::REGISTRY;

/// Built-in names that become others here.
pub(crate) const REWRITTEN: &[&str] = &[
    "all",
    "any",
    "any_value",
    "every",
    "first",
    "grouping_id",
    "last",
    "listagg",
    "map_concat",
    "percentile_disc",
    "schema_of_csv",
    "schema_of_json",
    "schema_of_xml",
    "some",
    "std",
    "variance",
];

const RANKS: [&str; 6] = ["row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"];
const PICKS: [&str; 3] = ["first_value", "last_value", "nth_value"];
/// Lowering repeats their arguments, so each level of nesting multiplies the work.
const REPEATING: [&str; 3] = ["corr", "regr_r2", "pg_spread"];
const MAX_REPEATING_INSIDE: usize = 4;
/// The functions that heed `DISTINCT`, or to which it makes no difference.
const TAKE_DISTINCT: [&str; 20] = [
    "count",
    "sum",
    "pg_sum",
    "avg",
    "mean",
    "min",
    "max",
    "median",
    "array_agg",
    "pg_array_agg",
    "collect_set",
    "string_agg",
    "pg_string_agg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "bool_or",
    "var_samp",
    "var_pop",
];

fn name_of(function: &Function) -> &str {
    function.name.0.first().and_then(|part| part.as_ident()).map_or("", |part| &part.value)
}

fn rename(function: &mut Function, name: &str) {
    function.name = vec![Ident::new(name)].into();
}

fn operand(argument: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(operand)) = argument { Some(operand) } else { None }
}

fn whole_number(argument: &FunctionArg) -> Option<i32> {
    operand(argument)?.to_string().parse().ok()
}

fn is_repeating(function: &Function) -> bool {
    REPEATING.iter().any(|name| name_of(function).eq_ignore_ascii_case(name))
}

fn repeating_inside(function: &Function) -> usize {
    let mut count = 0;
    let _: ControlFlow<()> = visit_expressions(function, |expr| {
        count += usize::from(matches!(expr, Expr::Function(inner) if is_repeating(inner)));
        ControlFlow::Continue(())
    });
    count
}

/// Moves `WITHIN GROUP` among the arguments, and fills in or drops those that Spark does.
pub(crate) fn usual_arguments(function: &mut Function) {
    let name = name_of(function).to_owned();
    let FunctionArguments::List(list) = &mut function.args else { return };
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    let operands: Vec<_> = match name.as_str() {
        "string_agg" | "count" if is_distinct || name != "count" => {
            list.args.iter().filter_map(operand).cloned().collect()
        }
        _ => Vec::new(),
    };
    match (name.as_str(), function.within_group.as_slice(), operands.as_slice()) {
        ("percentile_cont" | "percentile_disc" | "mode", [key], _)
            if list.args.len() == usize::from(name != "mode") =>
        {
            list.args.extend(unnamed([key.expr.clone(), boolean(key.options.asc == Some(false))]));
            function.within_group.clear();
            rename(function, &format!("_{name}_within"));
        }
        ("string_agg", _, [value, separator @ ..]) if separator.len() < 2 => {
            let mut keys = std::mem::take(&mut function.within_group);
            // DataFusion gives distinct values in an order that changes from run to run.
            if is_distinct && keys.is_empty() && list.clauses.is_empty() && function.over.is_none() {
                keys.push(sort_key(value.clone(), OrderByOptions::default()));
            }
            list.clauses.extend((!keys.is_empty()).then_some(FunctionArgumentClause::OrderBy(keys)));
            let value = if is_distinct { value.clone() } else { call("_string", [value.clone()]) };
            list.args = unnamed([value, separator.first().cloned().unwrap_or_else(|| string(""))]);
        }
        // A row with a NULL in it is not counted.
        ("count", _, [_, _, ..]) => {
            let is_whole = joined(
                BinaryOperator::And,
                operands.iter().map(|value| Expr::IsNotNull(Box::new(nested(value.clone())))),
            );
            list.args = unnamed([case([(is_whole, named_struct(operands.into_iter().map(nested).collect()))], None)]);
        }
        ("rank" | "dense_rank" | "percent_rank", ..) => list.args.clear(),
        _ => {}
    }
}

/// The values for a function's parameters, from arguments by position and by name, and from its defaults.
pub fn order_arguments(function: &str, parameters: &[Parameter], arguments: Vec<FunctionArg>) -> Result<Vec<Expr>> {
    let (mut values, count) = (vec![None; parameters.len()], arguments.len());
    for (position, argument) in arguments.into_iter().enumerate() {
        let (place, value) = match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (values.get_mut(position), value),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                let Some(position) = parameters.iter().position(|parameter| parameter.name.is(&name.value)) else {
                    bail!(InvalidQuery, "{function} has no parameter {}.", name.value)
                };
                (values.get_mut(position), value)
            }
            other => bail!(InvalidQuery, "{function} does not take the argument {other}."),
        };
        if place.is_none_or(|place| place.replace(value).is_some()) {
            bail!(
                InvalidQuery,
                "{function} takes one value for each of its {} parameter(s), and was given {count}.",
                parameters.len()
            );
        }
    }
    let or_default = |(value, parameter): (Option<Expr>, &Parameter)| match (value, &parameter.default) {
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Lexed::new(default)?.function_body().map(nested),
        (None, None) => bail!(
            InvalidQuery,
            "{function} needs a value for its parameter {} {}.",
            parameter.name,
            parameter.data_type
        ),
    };
    values.into_iter().zip(parameters).map(or_default).collect()
}

/// The calls whose arguments no template can take apart. It runs before those are lowered.
pub(super) fn rewrite_call(expr: &mut Expr, templates: &mut Expander) -> Result<()> {
    let Expr::Function(function) = expr else { return Ok(()) };
    let name = name_of(function).to_owned();
    let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
    let mut operands = || {
        let operand = |argument| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument {
                Ok(value)
            } else {
                bail!(UnsupportedStatement, "The function {name} takes its arguments by position.")
            }
        };
        std::mem::take(&mut list.args).into_iter().map(operand).collect::<Result<Vec<_>>>()
    };
    match name.split_once('_').unwrap_or((&name, "")) {
        ("mask", "") => {
            let defaults = [
                ("str", None),
                ("upperchar", Some("'X'")),
                ("lowerchar", Some("'x'")),
                ("digitchar", Some("'n'")),
                ("otherchar", Some("NULL")),
            ];
            let parameter = |(name, default): (&str, Option<&str>)| {
                Ok(Parameter { default: default.map(str::to_owned), ..Parameter::new(Name::new(name)?, "string") })
            };
            let parameters = defaults.into_iter().map(parameter).collect::<Result<Vec<_>>>()?;
            list.args = unnamed(order_arguments("mask", &parameters, std::mem::take(&mut list.args))?);
        }
        ("decode", "") => match operands()?.as_mut_slice() {
            [value, rest @ ..] if rest.len() > 1 => {
                templates.count_repeats(value, rest.len() / 2 - 1)?;
                let (pairs, otherwise) = rest.as_chunks_mut();
                let test = |[key, result]: &mut [Expr; 2]| {
                    (binary(nested(value.clone()), BinaryOperator::Spaceship, nested(take(key))), take(result))
                };
                *expr = case(pairs.iter_mut().map(test), otherwise.first_mut().map(take));
            }
            others => list.args = unnamed(others.to_vec()),
        },
        (direction @ ("from" | "to"), "json" | "csv" | "xml") => {
            let all = with_options(&name, operands()?, if direction == "from" { 2 } else { 1 })?;
            list.args = unnamed(all);
        }
        ("schema", format @ ("of_json" | "of_csv" | "of_xml")) => {
            let all = with_options(&name, operands()?, 1)?;
            let texts = all.iter().map(as_string).collect::<Option<Vec<_>>>().unwrap_or_default();
            let Some((sample, options)) = texts.split_first() else {
                bail!(
                    InvalidQuery,
                    "{name} takes a string that is written out. For a column, use schema_of_variant_agg(parse_json(…))."
                )
            };
            *expr = string(
                &lakewarden_formats::schema_of(format.trim_start_matches("of_"), sample, options)
                    .map_err(explain_error)?,
            );
        }
        _ => {}
    }
    Ok(())
}

/// Puts the keys and values of a last `map(…)` after the `plain` arguments.
fn with_options(name: &str, mut operands: Vec<Expr>, plain: usize) -> Result<Vec<Expr>> {
    let given = operands.split_off(plain.min(operands.len()));
    let options = match given.iter().map(as_plain_call).collect::<Vec<_>>().as_slice() {
        [] => Some(Vec::new()),
        [Some(("map", pairs))] if pairs.len() % 2 == 0 => {
            pairs.iter().map(|text| as_string(text).map(string)).collect()
        }
        _ => None,
    };
    match options {
        Some(options) if operands.len() == plain => Ok([operands, options].concat()),
        _ => bail!(InvalidQuery, "{name} takes {plain} argument(s), and then perhaps options as map('key', 'value')."),
    }
}

/// Runs before the arguments are lowered.
pub(super) fn check_call(function: &mut Function) -> Result<()> {
    if is_repeating(function) && repeating_inside(function) > MAX_REPEATING_INSIDE {
        bail!(LimitExceeded, "A variance or correlation may hold at most {MAX_REPEATING_INSIDE} others. Use WITH.");
    }
    let written = name_of(function).to_owned();
    let name = match written.as_str() {
        "first" | "any_value" => "first_value",
        "last" => "last_value",
        "variance" => "var_samp",
        "std" => "stddev",
        "any" | "some" => "bool_or",
        "every" => "bool_and",
        "listagg" => "string_agg",
        other => other,
    };
    if name != written {
        rename(function, name);
    }
    usual_arguments(function);
    let name = &*name_of(function).to_owned();
    let refuse = |what: &str| bail!(UnsupportedStatement, "The function {written} takes {what}.");
    let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    if let Some(position) =
        list.clauses.iter().position(|clause| matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_)))
        && let FunctionArgumentClause::IgnoreOrRespectNulls(treatment) = list.clauses.remove(position)
    {
        function.null_treatment = Some(treatment);
    }
    if function.parameters != FunctionArguments::None {
        return refuse("one list of arguments");
    } else if function.null_treatment.is_some() && !PICKS.contains(&name) && !matches!(name, "lead" | "lag") {
        return refuse("no IGNORE NULLS or RESPECT NULLS");
    } else if is_distinct && !TAKE_DISTINCT.contains(&name) && name != "collect_list" {
        return refuse("no DISTINCT");
    }
    let (is_aggregate, is_window) =
        (REGISTRY.aggregate.contains_key(name) || templates::is_aggregate(name), REGISTRY.window.contains_key(name));
    let has_order = !list.clauses.is_empty() || !function.within_group.is_empty();
    if !is_aggregate && !is_window && (function.over.is_some() || function.filter.is_some() || has_order) {
        return refuse("no FILTER, ORDER BY or OVER");
    } else if has_order && templates::is_aggregate(name) {
        return refuse("no ORDER BY");
    } else if function.over.is_some() && (has_order || (is_window && function.filter.is_some())) {
        return refuse("no ORDER BY or FILTER before OVER");
    }
    let has_frame = matches!(&function.over, Some(WindowType::WindowSpec(window)) if window.window_frame.is_some());
    match (name, list.args.as_slice()) {
        ("first_value" | "last_value", [_, ignores]) => {
            match operand(ignores).map(Expr::to_string).as_deref() {
                Some("true") => function.null_treatment = Some(NullTreatment::IgnoreNulls),
                Some("false") => {}
                _ => return refuse("true or false as its second argument"),
            }
            list.args.pop();
        }
        ("nth_value", [_, position]) | ("ntile", [position]) if whole_number(position).is_none_or(|n| n < 1) => {
            return refuse("a number from 1 up");
        }
        ("lead" | "lag", [_, offset, ..]) if whole_number(offset).is_none() => return refuse("a whole number of rows"),
        ("lead" | "lag", _) if has_frame => return refuse("no window frame"),
        // That is the row itself, NULL or not.
        ("lead" | "lag", [_, offset] | [_, offset, _]) if whole_number(offset) == Some(0) => {
            function.null_treatment = None
        }
        ("lead" | "lag", [_, _, _, _, ..]) | ("nth_value", [] | [_] | [_, _, _, ..]) | ("count", []) => {
            return refuse("another number of arguments");
        }
        (
            "first_value" | "last_value" | "min" | "max" | "grouping" | "collect_list" | "collect_set",
            [] | [_, _, ..],
        ) => {
            return refuse("one argument");
        }
        ("collect_list", _) if is_distinct => rename(function, "array_agg"),
        _ if has_frame && RANKS.contains(&name) => {
            let Some(WindowType::WindowSpec(WindowSpec { window_frame: Some(frame), .. })) = &function.over else {
                return Ok(());
            };
            let is_running = frame.start_bound == WindowFrameBound::Preceding(None)
                && frame.end_bound.as_ref().is_none_or(|end| *end == WindowFrameBound::CurrentRow);
            if !is_running {
                return refuse("no window frame");
            }
        }
        _ => {}
    }
    Ok(())
}

/// Runs after the arguments are lowered, and gives the call Spark's type and its answers at the edges.
pub(super) fn with_spark_result(mut expr: Expr) -> Expr {
    let Expr::Function(function) = &mut expr else { return expr };
    let name = name_of(function).to_owned();
    let FunctionArguments::List(list) = &mut function.args else { return expr };
    let is_unordered_set = list.duplicate_treatment == Some(DuplicateTreatment::Distinct) && list.clauses.is_empty();
    let data_type = match (name.as_str(), list.args.as_mut_slice()) {
        ("row_number" | "rank" | "dense_rank" | "ntile", _) => DataType::Int(None),
        // The default can be longer than the column's declared length.
        ("lead" | "lag", _) => return call("_new", [expr]),
        ("regr_count", _) => DataType::BigInt(None),
        ("grouping", _) => DataType::TinyInt(None),
        // A level line fits a constant `y` perfectly. DataFusion gives NULL for that, and for a NaN among the values.
        ("regr_r2", _) => {
            let compared =
                |name, op| Box::new(Expr::BinaryOp { left: sibling(function, name), op, right: number("0") });
            let (left, right) = (compared("regr_sxx", BinaryOperator::NotEq), compared("regr_syy", BinaryOperator::Eq));
            return unless(Expr::BinaryOp { left, op: BinaryOperator::And, right }, *number("1"), expr);
        }
        ("corr", _) => {
            let products = sibling(function, "regr_sxy");
            let (left, right) = (sibling(function, "regr_count"), number("1"));
            let (left, right) = (
                Box::new(Expr::BinaryOp { left, op: BinaryOperator::Gt, right }),
                Box::new(call("isnan", [(*products).clone()])),
            );
            return unless(Expr::BinaryOp { left, op: BinaryOperator::And, right }, *products, expr);
        }
        ("grouping_id", _) => {
            rename(function, "grouping");
            DataType::BigInt(None)
        }
        // The least of a variance's values has their type, which decides that of the result.
        ("pg_spread", [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Function(spread)))]) => {
            let least = *sibling(spread, "min");
            list.args.push(FunctionArg::Unnamed(least.into()));
            return expr;
        }
        // PostgreSQL finds the distinct values by sorting them.
        ("pg_array_agg", _) if is_unordered_set => return call("array_sort", [expr]),
        ("pg_string_agg", [FunctionArg::Unnamed(FunctionArgExpr::Expr(value)), separator]) if is_unordered_set => {
            let (value, separator) = (value.clone(), operand(separator).cloned());
            list.args.pop();
            skip_nulls(function, value);
            rename(function, "pg_array_agg");
            let separator = call("coalesce", separator.into_iter().chain([string("")]));
            return call("pg_array_to_string", [call("array_sort", [expr]), separator, Expr::value(Value::Null)]);
        }
        ("median", [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))]) => {
            *value = call("_double", [value.clone()]);
            return expr;
        }
        ("array_agg" | "collect_list", [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))]) => {
            if list.clauses.is_empty() && list.duplicate_treatment != Some(DuplicateTreatment::Distinct) {
                rename(function, "collect_list");
                return expr;
            }
            // Only DataFusion's `array_agg` heeds those clauses. It keeps NULLs, and gives NULL for no rows.
            let value = value.clone();
            skip_nulls(function, value);
            rename(function, "array_agg");
            return call("coalesce", [expr, call("make_array", [])]);
        }
        _ => return expr,
    };
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

fn skip_nulls(function: &mut Function, value: Expr) {
    let not_null = Box::new(Expr::IsNotNull(Box::new(value)));
    function.filter = Some(match function.filter.take() {
        Some(left) => Box::new(Expr::BinaryOp { left, op: BinaryOperator::And, right: not_null }),
        None => not_null,
    });
}

/// The same call of another function.
fn sibling(function: &Function, name: &str) -> Box<Expr> {
    let mut sibling = function.clone();
    rename(&mut sibling, name);
    Box::new(Expr::Function(sibling))
}

fn number(digits: &str) -> Box<Expr> {
    Box::new(Expr::value(Value::Number(digits.to_owned(), false)))
}

fn unless(condition: Expr, result: Expr, usually: Expr) -> Expr {
    case([(condition, result)], Some(usually))
}
