//! Turns special syntax into plain calls and tests, so that each meaning has one definition.

use lakewarden_policies::Result;
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{as_plain_call, as_string, boolean, call, string};

use super::build::*;
use super::refusals::refusal;
use super::templates::Expander;
use crate::hooks::NUMBER;

/// The name that an argument gives to its field, as it was typed, and the argument with its name in lower case.
fn own_name(mut value: Expr) -> (Option<String>, Expr) {
    let last = match &mut value {
        Expr::Named { expr, name } => return (Some(name.value.clone()), take(expr)),
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last_mut(),
        _ => None,
    };
    let typed = last.map(|name| {
        let lower = name.value.to_lowercase();
        std::mem::replace(&mut name.value, lower)
    });
    (typed, value)
}

fn with_names(function: &str, values: Vec<Expr>, usual: fn(usize) -> String) -> Expr {
    let named = values.into_iter().map(own_name).enumerate();
    call(
        function,
        named.flat_map(|(position, (name, value))| [string(&name.unwrap_or_else(|| usual(position))), value]),
    )
}

pub(super) fn named_struct(values: Vec<Expr>) -> Expr {
    with_names("named_struct", values, |position| format!("col{}", position + 1))
}

/// `struct(a, b)` and `arrays_zip(a, b)` name their fields after their arguments.
pub(crate) fn spell_out_fields(expr: &mut Expr) {
    let cloned = |arguments: Vec<&Expr>| arguments.into_iter().cloned().collect();
    *expr = match expr {
        Expr::Struct { values, fields } if fields.is_empty() => named_struct(std::mem::take(values)),
        _ => match as_plain_call(expr) {
            Some(("struct", arguments)) => named_struct(cloned(arguments)),
            Some(("arrays_zip", arguments)) => with_names("_zip", cloned(arguments), |position| position.to_string()),
            _ => return,
        },
    };
}

/// The leading names of `t.column[0].field` are a column's, which DataFusion resolves. The others become strings.
pub(super) fn separate_fields(root: &mut Expr, chain: &mut Vec<AccessExpr>) {
    let mut parts = match root {
        Expr::Identifier(name) => vec![name.clone()],
        Expr::CompoundIdentifier(parts) => parts.clone(),
        _ => Vec::new(),
    };
    while !parts.is_empty()
        && let Some(AccessExpr::Dot(Expr::Identifier(name))) = chain.first()
    {
        parts.push(name.clone());
        chain.remove(0);
    }
    match parts.as_slice() {
        [] => {}
        [only] => *root = nested(Expr::Identifier(only.clone())),
        _ => *root = nested(Expr::CompoundIdentifier(parts)),
    }
    for access in chain {
        if let AccessExpr::Dot(Expr::Identifier(field)) = access {
            *access = AccessExpr::Dot(string(&field.value));
        }
    }
}

/// Before the operands are lowered. It gives what stands in the expression's place, if anything does.
pub(super) fn before_operands(expr: &mut Expr, templates: &mut Expander) -> Result<Option<Expr>> {
    Ok(Some(match expr {
        Expr::RLike { negated, expr: text, pattern, .. } => {
            negate(*negated, nested(call("rlike", [take(text), take(pattern)])))
        }
        Expr::Like { negated, any, expr: text, pattern, escape_char } => {
            like("like", (*negated, *any), text, take(pattern), escape_char.take(), templates)?
        }
        Expr::ILike { negated, any, expr: text, pattern, escape_char } => {
            like("ilike", (*negated, *any), text, take(pattern), escape_char.take(), templates)?
        }
        Expr::JsonAccess { value, path } => nested(call("_extract", [take(value), string(&path_text(path)?)])),
        Expr::InSubquery { expr: row, subquery, negated } if let Expr::Tuple(values) = &**row => {
            templates.count_repeats(&Expr::Subquery(subquery.clone()), 1)?;
            values.iter().try_for_each(|value| templates.count_repeats(value, 1))?;
            negate(*negated, row_in(values, subquery))
        }
        Expr::InList { expr: row, list, .. } if matches!(**row, Expr::Tuple(_)) => {
            list.iter_mut().chain([&mut **row]).for_each(by_position);
            return Ok(None);
        }
        Expr::BinaryOp { left, right, .. }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
            if matches!((&**left, &**right), (Expr::Tuple(_), Expr::Tuple(_))) =>
        {
            [left, right].into_iter().for_each(|side| by_position(side));
            return Ok(None);
        }
        Expr::BinaryOp { .. } => return Ok(count_as_exists(expr)),
        Expr::Tuple(values) if !values.is_empty() => named_struct(std::mem::take(values)),
        _ => return Ok(None),
    }))
}

/// Rows are compared field by field, whatever the fields are called.
fn by_position(row: &mut Expr) {
    if let Expr::Tuple(values) = row {
        *row = named_struct(std::mem::take(values).into_iter().map(nested).collect());
    }
}

fn like(
    name: &str,
    (negated, is_any): (bool, bool),
    text: &mut Expr,
    pattern: Expr,
    escape: Option<ValueWithSpan>,
    templates: &mut Expander,
) -> Result<Expr> {
    let (op, patterns) = match (as_plain_call(&pattern), &pattern) {
        (_, Expr::Tuple(patterns)) if is_any => (BinaryOperator::Or, patterns.clone()),
        (Some(("some", patterns)), _) => (BinaryOperator::Or, patterns.into_iter().cloned().collect()),
        (Some(("all", patterns)), _) => (BinaryOperator::And, patterns.into_iter().cloned().collect()),
        _ => {
            let arguments = [take(text), pattern].into_iter().chain(escape.map(Expr::Value));
            return Ok(negate(negated, nested(call(name, arguments))));
        }
    };
    templates.count_repeats(text, patterns.len().saturating_sub(1))?;
    let test = |pattern| {
        negate(negated, call(name, [text.clone(), pattern].into_iter().chain(escape.clone().map(Expr::Value))))
    };
    Ok(joined(op, patterns.into_iter().map(test)))
}

/// As `lakewarden-formats` reads it. On a string, only a key in brackets must match in case.
fn path_text(path: &JsonPath) -> Result<String> {
    let step = |step: &JsonPathElem| {
        let (mark, key) = match step {
            JsonPathElem::Dot { key, .. } => ("~", key.as_str()),
            JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => match (as_string(key), key) {
                (Some(key), _) => ("", key),
                (_, Expr::Wildcard(_)) => return Ok("[*]".to_owned()),
                _ if key.to_string().parse::<u32>().is_ok() => return Ok(format!("[{key}]")),
                _ => return Err(refusal("A computed step in a path", "Use get_json_object or variant_get.", key)),
            },
        };
        Ok(format!("[{mark}'{}']", key.replace('\'', "''")))
    };
    Ok(format!("${}", path.path.iter().map(step).collect::<Result<String>>()?))
}

/// `(a, b) IN (subquery)` is unknown if no row equals it, and one could but for its NULLs.
fn row_in(values: &[Expr], subquery: &Query) -> Expr {
    // The subquery shows only these names, so it cannot take over a name in the row.
    let names: Vec<_> = (0..values.len()).map(|position| format!("__listed_{position}")).collect();
    let any = |wrap: fn(Expr) -> Expr| {
        let rows = derived(subquery.clone(), Some(alias(ident("__listed"), names.iter().map(|name| ident(name)))));
        let tests = values
            .iter()
            .zip(&names)
            .map(|(value, name)| wrap(nested(binary(nested(value.clone()), BinaryOperator::Eq, column(name)))));
        let found = select(vec![aliased(boolean(true), "found")], rows, Some(joined(BinaryOperator::And, tests)));
        Expr::Exists { subquery: Box::new(query_of(found)), negated: false }
    };
    let may_match = any(|test| Expr::IsNotFalse(Box::new(test)));
    nested(binary(
        any(|test| test),
        BinaryOperator::Or,
        nested(binary(may_match, BinaryOperator::And, call("boolean", [null()]))),
    ))
}

/// Where unknown and false both drop the row, the first half of [`row_in`] is enough, and it is a plain join.
pub(super) fn simplify_row_tests(condition: &mut Expr) {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            [left, right].into_iter().for_each(|side| simplify_row_tests(side))
        }
        Expr::InSubquery { expr: row, subquery, negated: false } if let Expr::Tuple(values) = &**row => {
            if let Expr::Nested(both) = row_in(values, subquery)
                && let Expr::BinaryOp { left, .. } = *both
            {
                *condition = *left;
            }
        }
        _ => {}
    }
}

/// `(SELECT count(*) …) > 0` as `EXISTS`, which can be correlated in more ways.
fn count_as_exists(expr: &Expr) -> Option<Expr> {
    let Expr::BinaryOp { left, op, right } = expr else { return None };
    let (Expr::Subquery(query), Expr::Value(bound)) = (&**left, &**right) else { return None };
    let negated = match format!("{op} {bound}").as_str() {
        "> 0" | ">= 1" | "<> 0" => false,
        "= 0" | "< 1" => true,
        _ => return None,
    };
    let mut subquery = query.clone();
    let SetExpr::Select(select) = &mut *subquery.body else { return None };
    let [SelectItem::UnnamedExpr(count) | SelectItem::ExprWithAlias { expr: count, .. }] =
        select.projection.as_mut_slice()
    else {
        return None;
    };
    let is_plain = select.group_by == GroupByExpr::Expressions(vec![], vec![])
        && select.having.is_none()
        && select.qualify.is_none();
    if !is_plain
        || query.limit_clause.is_some()
        || query.order_by.is_some()
        || !["count(*)", "count(1)"].contains(&count.to_string().as_str())
    {
        return None;
    }
    *count = boolean(true);
    Some(Expr::Nested(Box::new(Expr::Exists { subquery, negated })))
}

/// After the operands are lowered.
pub(super) fn as_call(expr: Expr) -> Result<Expr> {
    let optional = |operand: Option<Box<Expr>>| operand.map(|operand| *operand);
    Ok(match expr {
        Expr::Value(ValueWithSpan { value: Value::Number(digits, true), .. }) => {
            Expr::value(Value::Number(digits, false))
        }
        Expr::Value(ValueWithSpan { value: Value::Number(digits, false), .. }) => Expr::BinaryOp {
            left: Box::new(string(&digits)),
            op: BinaryOperator::Custom(NUMBER.to_owned()),
            right: Box::new(Expr::value(Value::Null)),
        },
        Expr::Cast { expr: ref operand, .. } if !is_literal(operand) => call("_new", [expr]),
        Expr::UnaryOp { op: UnaryOperator::BangNot, expr } => negate(true, *expr),
        Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => call("bitwise_not", [*expr]),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if !matches!(*expr, Expr::Interval(_)) => {
            call("negative", [*expr])
        }
        Expr::BinaryOp { left, op: BinaryOperator::PGBitwiseShiftLeft, right } => call("shiftleft", [*left, *right]),
        Expr::BinaryOp { left, op: BinaryOperator::PGBitwiseShiftRight, right } => call("shiftright", [*left, *right]),
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => call("concat", [*left, *right]),
        Expr::Position { expr, r#in } => call("position", [*expr, *r#in]),
        Expr::Extract { field, expr, .. } => call("date_part", [string(field.to_string().trim_matches('\'')), *expr]),
        Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
            call("substring", [*expr, *from].into_iter().chain(optional(substring_for)))
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            call("overlay", [*expr, *overlay_what, *overlay_from].into_iter().chain(optional(overlay_for)))
        }
        Expr::Trim { trim_where, trim_what, expr, trim_characters: None } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                Some(TrimWhereField::Both) | None => "trim",
            };
            call(name, optional(trim_what).into_iter().chain([*expr]))
        }
        Expr::Substring { .. } | Expr::Trim { .. } => {
            return Err(refusal(
                "This form of SUBSTRING or TRIM",
                "Write substring(text, start) or trim(text).",
                &expr,
            ));
        }
        other => other,
    })
}

/// Once it is lowered.
fn is_literal(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(_)) || as_number(expr).is_some()
}

/// The digits of a number that has been lowered.
pub(crate) fn as_number(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Custom(name), .. } if name == NUMBER => as_string(left),
        _ => None,
    }
}
