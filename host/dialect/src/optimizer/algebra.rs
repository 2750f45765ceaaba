//! Rewrites conditions into the forms by which scans skip files and joins find their keys.
//!
//! Each gives the same answer for every value, NULL included.

use chrono::NaiveDate;
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::*;
use lakewarden_functions::casts::{MICROS_A_DAY, as_cast, is_exact};
use lakewarden_functions::coercion::is_comparison;

use crate::optimizer::fold::Simplifier;

/// Delta's statistics are compared with a list only once it is spelled out.
const MAX_SPELLED_OUT: usize = 3;

/// `5 < x` becomes `x > 5`, and `x > NULL` becomes NULL.
pub(super) fn with_constant_on_the_right(expr: Expr) -> Expr {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return expr };
    let is_null = |side: &Expr| side.as_literal().is_some_and(ScalarValue::is_null);
    match op.swap().filter(|_| is_comparison(op)) {
        Some(_) if op.returns_null_on_null() && (is_null(&left) || is_null(&right)) => lit(ScalarValue::Boolean(None)),
        Some(swapped) if left.as_literal().is_some() && right.as_literal().is_none() => {
            binary_expr(*right, swapped, *left)
        }
        _ => binary_expr(*left, op, *right),
    }
}

/// The operands are simplified already.
pub(super) fn rewrite(expr: Expr, simplifier: &Simplifier) -> Result<Transformed<Expr>> {
    let again = |expr| simplifier.node(expr).data();
    let compare = |left: &Expr, op, right: &Expr| again(binary_expr(left.clone(), op, right.clone()));
    Ok(Transformed::yes(match expr {
        Expr::Not(operand) => return negate(*operand, simplifier),
        Expr::Between(Between { expr: value, negated, low, high }) if is_column(&value) => {
            let within = again(compare(&value, Operator::GtEq, &low)?.and(compare(&value, Operator::LtEq, &high)?))?;
            if negated { again(!within)? } else { within }
        }
        Expr::InList(InList { expr: value, list, negated }) if list.len() <= MAX_SPELLED_OUT && is_column(&value) => {
            let tests = list.iter().map(|item| compare(&value, Operator::Eq, item)).collect::<Result<Vec<_>>>()?;
            let found = tests.into_iter().reduce(Expr::or).unwrap_or(lit(false));
            if negated { again(!found)? } else { found }
        }
        Expr::InList(test) => match without_cast(&test.expr, &test.list, simplifier)? {
            Some((value, list)) => value.in_list(list, test.negated),
            None => return Ok(Transformed::no(Expr::InList(test))),
        },
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => return Ok(factor(*left, *right)),
        Expr::BinaryExpr(BinaryExpr { ref left, op, ref right }) if is_comparison(op) => {
            if left.as_literal().is_none() && right.as_literal().is_none() {
                return Ok(Transformed::no(expr));
            }
            let turned = with_constant_on_the_right(expr.clone());
            if turned != expr {
                again(turned)?
            } else if let Some((value, mut constants)) = without_cast(left, std::slice::from_ref(right), simplifier)? {
                compare(&value, op, &constants.pop().unwrap_or_default())?
            } else if let Some((value, low, high)) = preimage(left, right, simplifier)? {
                let (at_least, below) =
                    (|bound| compare(&value, Operator::GtEq, bound), |bound| compare(&value, Operator::Lt, bound));
                match op {
                    Operator::Lt => below(&low)?,
                    Operator::LtEq => below(&high)?,
                    Operator::Gt => at_least(&high)?,
                    Operator::GtEq => at_least(&low)?,
                    Operator::Eq => at_least(&low)?.and(below(&high)?),
                    Operator::NotEq => below(&low)?.or(at_least(&high)?),
                    _ => return Ok(Transformed::no(expr)),
                }
            } else {
                return Ok(Transformed::no(expr));
            }
        }
        other => return Ok(Transformed::no(other)),
    }))
}

/// Cheap enough to be repeated.
fn is_column(expr: &Expr) -> bool {
    as_cast(expr)
        .map_or(matches!(expr, Expr::Column(_) | Expr::OuterReferenceColumn(..)), |(operand, _)| is_column(operand))
}

fn negate(expr: Expr, simplifier: &Simplifier) -> Result<Transformed<Expr>> {
    let not = |operand: Box<Expr>| simplifier.node(Expr::Not(operand)).data();
    Ok(Transformed::yes(match expr {
        Expr::Not(operand) => *operand,
        Expr::IsNull(operand) => operand.is_not_null(),
        Expr::IsNotNull(operand) => operand.is_null(),
        Expr::InList(test) => Expr::InList(InList { negated: !test.negated, ..test }),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => not(left)?.or(not(right)?),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => not(left)?.and(not(right)?),
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if let Some(opposite) = op.negate().filter(|_| is_comparison(op)) =>
        {
            binary_expr(*left, opposite, *right)
        }
        other => return Ok(Transformed::no(!other)),
    }))
}

/// `(a AND b) OR (a AND c)` becomes `a AND (b OR c)`.
fn factor(left: Expr, right: Expr) -> Transformed<Expr> {
    let others = split_conjunction(&right);
    let is_shared = |part: &&Expr| others.contains(part) && !part.is_volatile();
    let shared: Vec<_> = split_conjunction(&left).into_iter().filter(is_shared).cloned().collect();
    if shared.is_empty() {
        return Transformed::no(left.or(right));
    }
    let rest = |side| conjunction(split_conjunction_owned(side).into_iter().filter(|part| !shared.contains(part)));
    let either = rest(left).zip(rest(right)).map(|(left, right)| left.or(right));
    Transformed::yes(conjunction(shared.into_iter().chain(either)).unwrap_or(lit(true)))
}

/// Takes off a cast that loses nothing, if each constant is also a value of the operand's own type.
fn without_cast(value: &Expr, constants: &[Expr], simplifier: &Simplifier) -> Result<Option<(Expr, Vec<Expr>)>> {
    let Expr::Cast(Cast { expr: operand, field }) = value else { return Ok(None) };
    let (own, wide) = (simplifier.context.get_data_type(operand)?, field.data_type());
    let narrowed = |constant: &Expr| {
        let constant = constant.as_literal()?;
        constant.cast_to(&own).ok().filter(|narrow| narrow.cast_to(wide).is_ok_and(|back| back == *constant)).map(lit)
    };
    let is_plain = is_exact(&own, wide) && !own.is_null() && !own.is_floating() && !wide.is_floating();
    let constants = is_plain.then(|| constants.iter().map(narrowed).collect::<Option<_>>()).flatten();
    Ok(constants.map(|constants| (Expr::clone(operand), constants)))
}

/// For a function that never falls: its operand, the least operand that gives `constant` or more, and the least that gives more.
fn preimage(value: &Expr, constant: &Expr, simplifier: &Simplifier) -> Result<Option<(Expr, Expr, Expr)>> {
    if let Expr::ScalarFunction(call) = value
        && let ("year", [date], Some(ScalarValue::Int32(Some(year)))) =
            (call.name(), call.args.as_slice(), constant.as_literal())
        && is_column(date)
        && simplifier.context.get_data_type(date)? == DataType::Date32
    {
        let new_year = |year: i32| {
            Some(lit(ScalarValue::Date32(Some(Date32Type::from_naive_date(NaiveDate::from_yo_opt(year, 1)?)))))
        };
        return Ok(new_year(*year).zip(new_year(year.saturating_add(1))).map(|(low, high)| (date.clone(), low, high)));
    }
    let Some((operand, _)) = as_cast(value).filter(|(operand, _)| is_column(operand)) else { return Ok(None) };
    let bounds = match (simplifier.context.get_data_type(operand)?, constant.as_literal()) {
        (DataType::Timestamp(TimeUnit::Microsecond, zone), Some(constant)) => {
            let time = |micros: Option<i64>| Some(lit(ScalarValue::TimestampMicrosecond(Some(micros?), zone.clone())));
            let midnight = |day: i64| time(day.checked_mul(MICROS_A_DAY));
            match *constant {
                ScalarValue::Date32(Some(day)) => midnight(day.into()).zip(midnight(i64::from(day) + 1)),
                ScalarValue::TimestampMicrosecond(Some(micros), _) => {
                    time(Some(micros)).zip(time(micros.checked_add(1)))
                }
                _ => None,
            }
        }
        (DataType::Date32, Some(ScalarValue::TimestampMicrosecond(Some(micros), _))) => {
            let after = |micros: i64| {
                Some(lit(ScalarValue::Date32(Some((micros.div_euclid(MICROS_A_DAY) + 1).try_into().ok()?))))
            };
            micros.checked_sub(1).and_then(after).zip(after(*micros))
        }
        _ => None,
    };
    Ok(bounds.map(|(low, high)| (operand.clone(), low, high)))
}
