//! The clauses and arguments of a call. One that DataFusion would ignore is given its meaning here, or refused.

use std::ops::ControlFlow;

use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{boolean, call, string};
use lakewarden_policies::{Result, bail};

use crate::scalar::REGISTRY;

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

/// Runs before the arguments are lowered.
pub fn check_call(function: &mut Function) -> Result<()> {
    if is_repeating(function) && repeating_inside(function) > MAX_REPEATING_INSIDE {
        bail!(LimitExceeded, "A variance or correlation may hold at most {MAX_REPEATING_INSIDE} others. Use WITH.");
    }
    let written = name_of(function).to_owned();
    let name = match written.as_str() {
        "first" | "any_value" => "first_value",
        "last" => "last_value",
        "variance" => "var_samp",
        other => other,
    };
    if name != written {
        rename(function, name);
    }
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
    let (is_aggregate, is_window) = (REGISTRY.aggregate.contains_key(name), REGISTRY.window.contains_key(name));
    let has_order = !list.clauses.is_empty() || !function.within_group.is_empty();
    if !is_aggregate && !is_window && (function.over.is_some() || function.filter.is_some() || has_order) {
        return refuse("no FILTER, ORDER BY or OVER");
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
pub fn with_spark_result(mut expr: Expr) -> Expr {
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
        ("percentile_cont", [FunctionArg::Unnamed(FunctionArgExpr::Expr(fraction))])
            if let [key] = &*function.within_group =>
        {
            let (fraction, is_descending) = (fraction.clone(), boolean(key.options.asc == Some(false)));
            list.args = vec![FunctionArg::Unnamed(call("_double", [key.expr.clone()]).into())];
            function.within_group.clear();
            rename(function, "collect_list");
            return call("_percentile", [expr, fraction, is_descending]);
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
    Expr::Case {
        case_token: helpers::attached_token::AttachedToken::empty(),
        end_token: helpers::attached_token::AttachedToken::empty(),
        operand: None,
        conditions: vec![CaseWhen { condition, result }],
        else_result: Some(Box::new(usually)),
    }
}
