//! Arithmetic with Spark's types, which fails on overflow and on division by zero.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{nullif, try_binary};
use datafusion::arrow::datatypes::DataType::*;
use datafusion::arrow::datatypes::{DataType, *};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, exec_err, not_impl_err, plan_err};
use lakewarden_sql::{sql_type, timestamp};

use super::native::{Native, argument, as_is, convert, first_type};
use super::spans::{self, is_span};
use crate::casts::cast_array;
use crate::common_type::common_type;
use crate::decimal::{adjusted, bounded, digits, divide_half_up, fitted, power_of_ten, rescale};

pub(super) const ALL: &[&Native] = &[
    &Native::coercion("_double", doubles),
    &Native::strict("negative", signed, first_type, |operands| Ok(numeric::neg(argument(operands, 0)?)?)),
    &Native::strict("abs", signed, first_type, absolute),
    &Native::strict("pmod", same_kind, remainder_type, positive_remainder),
    &Native::strict("positive", signed, first_type, |operands| argument(operands, 0).cloned()),
    &Native::strict(
        "signum",
        |types| signed(types).and_then(|all| if all.iter().all(is_span) { Ok(all) } else { doubles(&all) }),
        |_| Ok(Float64),
        signum,
    ),
    &Native::nullable("try_divide", divide_operands, quotient_type, try_divide),
    &ADD.tried("try_add"),
    &SUBTRACT.tried("try_subtract"),
    &MULTIPLY.tried("try_multiply"),
    &REMAINDER.tried("try_mod"),
];

pub static ADD: Native = Native::strict(
    "add",
    |types| match pair(types)? {
        (span, time) if is_instant(time) && !is_instant(span) => Ok(shifted(time, span)?.into_iter().rev().collect()),
        (time, span) if is_instant(time) => shifted(time, span),
        _ => same_kind(types),
    },
    sum_type,
    |operands| match pair(operands)? {
        (span, time) if is_instant(time.data_type()) => add_or_subtract(time, span, false),
        (left, right) => add_or_subtract(left, right, false),
    },
);

pub static SUBTRACT: Native = Native::strict(
    "subtract",
    |types| match pair(types)? {
        (time, text) | (text, time) if is_instant(time) && text.is_string() => Ok(vec![common_type(types)?; 2]),
        (end, start) if is_instant(end) && is_instant(start) => Ok(vec![common_type(types)?; 2]),
        (time, span) if is_instant(time) => shifted(time, span),
        _ => same_kind(types),
    },
    sum_type,
    |operands| add_or_subtract(argument(operands, 0)?, argument(operands, 1)?, true),
);

pub static MULTIPLY: Native = Native::strict("multiply", factors, product_type, |operands| {
    let (left, right) = pair(operands)?;
    match (is_span(left.data_type()), is_span(right.data_type())) {
        (true, _) => return spans::scaled(left, right, false),
        (_, true) => return spans::scaled(right, left, false),
        _ => {}
    }
    let Some(scale) = scales(left, right).map(|(left, right)| left + right) else {
        return Ok(numeric::mul(left, right)?);
    };
    let result = product_type(&types_of(operands))?;
    match digits(&result) {
        Some((_, kept)) if kept == scale => decimals(left, right, &result, i128::checked_mul),
        _ => wide_decimals(left, right, &result, |a, b, kept| rescale(a.checked_mul(b)?, scale, kept)),
    }
});

pub static REMAINDER: Native = Native::strict("remainder", same_kind, remainder_type, remainder);

pub static DIVIDE: Native = Native::strict("divide", divide_operands, quotient_type, |operands| {
    let (left, right) = nonzero_divisor(operands)?;
    if is_span(left.data_type()) {
        return spans::scaled(left, right, true);
    }
    let Some((left_scale, right_scale)) = scales(left, right) else { return Ok(numeric::div(left, right)?) };
    wide_decimals(left, right, &quotient_type(&types_of(operands))?, |a, b, kept| {
        quotient(a, b, kept + right_scale - left_scale)
    })
});

pub static DIV: Native = Native::strict(
    "div",
    |types| match same_kind(types)? {
        exact if exact.iter().all(DataType::is_decimal) || exact.iter().all(is_span) => Ok(exact),
        whole if whole.iter().all(DataType::is_integer) || types.iter().all(DataType::is_null) => Ok(vec![Int64; 2]),
        _ => plan_err!("DIV takes integers and decimals."),
    },
    |_| Ok(Int64),
    |operands| {
        if is_span(argument(operands, 0)?.data_type()) {
            return spans::whole_quotient(operands);
        }
        let (left, right) = nonzero_divisor(operands)?;
        let Some(scales) = scales(left, right) else { return Ok(numeric::div(left, right)?) };
        let whole = |a, b, _| aligned(a, b, scales).and_then(|(a, b)| a.checked_div(b));
        cast_array(&wide_decimals(left, right, &Decimal128(38, 0), whole)?, &Int64, false)
    },
);

/// Whether an integer literal beside a decimal counts with only its own digits in this call.
pub(crate) fn is_operator(name: &str) -> bool {
    matches!(name, "add" | "subtract" | "multiply" | "remainder" | "divide" | "div" | "pmod")
        || matches!(name, "try_add" | "try_subtract" | "try_multiply" | "try_mod" | "try_divide")
}

fn pair<T>(operands: &[T]) -> Result<(&T, &T)> {
    if let [left, right] = operands { Ok((left, right)) } else { plan_err!("Expected two arguments.") }
}

fn types_of(operands: &[ArrayRef]) -> Vec<DataType> {
    operands.iter().map(|operand| operand.data_type().clone()).collect()
}

fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, Date32 | Timestamp(..))
}

/// The types of a date or timestamp, and of what moves it.
fn shifted(time: &DataType, span: &DataType) -> Result<Vec<DataType>> {
    let micros =
        |zone: &Option<Arc<str>>| if zone.is_some() { timestamp() } else { Timestamp(TimeUnit::Microsecond, None) };
    Ok(match (time, span) {
        (Date32, Int8 | Int16 | Int32 | Int64 | Null) => vec![Date32, Int32],
        (Date32, Interval(_)) => vec![Date32, Interval(IntervalUnit::MonthDayNano)],
        (Date32, Duration(_)) => vec![timestamp(), Duration(TimeUnit::Microsecond)],
        (Timestamp(_, zone), Duration(_)) => vec![micros(zone), Duration(TimeUnit::Microsecond)],
        (Timestamp(_, zone), Interval(_) | Null) => vec![micros(zone), Interval(IntervalUnit::MonthDayNano)],
        _ => return plan_err!("A {} cannot be moved by a value of type {}.", sql_type(time), sql_type(span)),
    })
}

/// Decimals keep their own digits. Other operands get their common type.
fn same_kind(types: &[DataType]) -> Result<Vec<DataType>> {
    let (left, right) = pair(types)?;
    let own = |operand: &DataType, other: &DataType| {
        digits(if operand.is_null() { other } else { operand }).map(|(whole, scale)| bounded(whole, scale, 0))
    };
    match common_type(types) {
        Ok(Decimal128(..)) if let Some((left, right)) = own(left, right).zip(own(right, left)) => Ok(vec![left, right]),
        Ok(Null) => Ok(vec![Float64; 2]),
        Ok(Utf8 | Utf8View | LargeUtf8) if left.is_null() || right.is_null() => Ok(vec![Float64; 2]),
        Ok(common) if common.is_numeric() || is_span(&common) => Ok(vec![common; 2]),
        _ => plan_err!("Expected numbers, not {} and {}.", sql_type(left), sql_type(right)),
    }
}

pub(super) fn doubles(types: &[DataType]) -> Result<Vec<DataType>> {
    match types.iter().find(|operand| !(operand.is_numeric() || operand.is_string() || operand.is_null())) {
        Some(other) => plan_err!("Expected a number, not a value of type {}.", sql_type(other)),
        None => Ok(vec![Float64; types.len()]),
    }
}

/// One number, or text that is read as a double.
pub(crate) fn number(data_type: &DataType) -> Result<DataType> {
    match common_type(std::slice::from_ref(data_type))? {
        kept if kept.is_numeric() => Ok(kept),
        other => doubles(&[other]).map(|_| Float64),
    }
}

fn signed(types: &[DataType]) -> Result<Vec<DataType>> {
    match types {
        [span] if is_span(span) => as_is(types),
        [other] => Ok(vec![number(other)?]),
        _ => plan_err!("Expected one argument."),
    }
}

fn factors(types: &[DataType]) -> Result<Vec<DataType>> {
    if !types.iter().any(is_span) {
        return same_kind(types);
    }
    match pair(types)? {
        (span, factor) if is_span(span) => Ok([vec![span.clone()], doubles(std::slice::from_ref(factor))?].concat()),
        (factor, span) => Ok([doubles(std::slice::from_ref(factor))?, vec![span.clone()]].concat()),
    }
}

fn divide_operands(types: &[DataType]) -> Result<Vec<DataType>> {
    if is_span(pair(types)?.0) {
        return factors(types);
    }
    match same_kind(types)? {
        exact if exact.iter().all(DataType::is_decimal) => Ok(exact),
        other => doubles(&other),
    }
}

/// The digits before and after the point of two decimals.
fn decimal_digits(types: &[DataType]) -> Option<((i16, i16), (i16, i16))> {
    let (left, right) = pair(types).ok().filter(|(left, _)| left.is_decimal())?;
    digits(left).zip(digits(right))
}

fn sum_type(types: &[DataType]) -> Result<DataType> {
    Ok(match (pair(types)?, decimal_digits(types)) {
        (_, Some((left, right))) => adjusted(left.0.max(right.0) + 1, left.1.max(right.1)),
        ((Date32, Date32), _) => Interval(IntervalUnit::MonthDayNano),
        ((Timestamp(..), Timestamp(..)), _) => Duration(TimeUnit::Microsecond),
        ((_, time), _) if is_instant(time) => time.clone(),
        ((left, _), _) => left.clone(),
    })
}

fn product_type(types: &[DataType]) -> Result<DataType> {
    let product = decimal_digits(types).map(|(left, right)| adjusted(left.0 + right.0 + 1, left.1 + right.1));
    product.or(types.iter().find(|factor| is_span(factor)).cloned()).map_or_else(|| first_type(types), Ok)
}

fn quotient_type(types: &[DataType]) -> Result<DataType> {
    let quotient =
        |(left, right): ((i16, i16), (i16, i16))| adjusted(left.0 + right.1, (left.1 + right.0 + right.1 + 1).max(6));
    let span = types.first().filter(|dividend| is_span(dividend));
    Ok(span.cloned().unwrap_or_else(|| decimal_digits(types).map_or(Float64, quotient)))
}

fn remainder_type(types: &[DataType]) -> Result<DataType> {
    let remainder = decimal_digits(types).map(|(left, right)| adjusted(left.0.min(right.0), left.1.max(right.1)));
    remainder.map_or_else(|| first_type(types), Ok)
}

fn scales(left: &ArrayRef, right: &ArrayRef) -> Option<(i16, i16)> {
    decimal_digits(&[left.data_type().clone(), right.data_type().clone()]).map(|(left, right)| (left.1, right.1))
}

/// Both at the finer scale.
fn aligned(a: i256, b: i256, (a_scale, b_scale): (i16, i16)) -> Option<(i256, i256)> {
    rescale(a, a_scale, a_scale.max(b_scale)).zip(rescale(b, b_scale, a_scale.max(b_scale)))
}

/// `a / b`, times ten to the `power`.
fn quotient(a: i256, b: i256, power: i16) -> Option<i256> {
    divide_half_up(a.checked_mul(power_of_ten(power.max(0))?)?, b.checked_mul(power_of_ten((-power).max(0))?)?)
}

fn decimals(
    left: &ArrayRef,
    right: &ArrayRef,
    result: &DataType,
    compute: impl Fn(i128, i128) -> Option<i128>,
) -> Result<ArrayRef> {
    let Decimal128(precision, scale) = *result else { return exec_err!("Expected a decimal.") };
    let overflow = || ArrowError::ArithmeticOverflow(format!("The result does not fit {}.", sql_type(result)));
    let values: PrimitiveArray<Decimal128Type> =
        try_binary(left.as_primitive::<Decimal128Type>(), right.as_primitive::<Decimal128Type>(), |a, b| {
            compute(a, b).and_then(|value| fitted(value, precision)).ok_or_else(overflow)
        })?;
    Ok(Arc::new(values.with_precision_and_scale(precision, scale)?))
}

/// `compute` also gets the result's scale.
fn wide_decimals(
    left: &ArrayRef,
    right: &ArrayRef,
    result: &DataType,
    compute: impl Fn(i256, i256, i16) -> Option<i256>,
) -> Result<ArrayRef> {
    let scale = digits(result).map_or(0, |(_, scale)| scale);
    decimals(left, right, result, |a, b| compute(i256::from_i128(a), i256::from_i128(b), scale)?.to_i128())
}

fn add_or_subtract(left: &ArrayRef, right: &ArrayRef, subtracts: bool) -> Result<ArrayRef> {
    let kernel = if subtracts { numeric::sub } else { numeric::add };
    match (left.data_type(), right.data_type()) {
        (Date32, Date32) => {
            let days = kernel(&convert(left, &Int32)?, &convert(right, &Int32)?)?;
            let span = |days| IntervalMonthDayNano::new(0, days, 0);
            return Ok(Arc::new(days.as_primitive::<Int32Type>().unary::<_, IntervalMonthDayNanoType>(span)));
        }
        (Date32, Int32) => return convert(&kernel(&convert(left, &Int32)?, right)?, &Date32),
        (Date32, _)
            if right.as_primitive::<IntervalMonthDayNanoType>().iter().flatten().any(|span| span.nanoseconds != 0) =>
        {
            return not_impl_err!("A date cannot be moved by hours, minutes or seconds. Cast it to a timestamp.");
        }
        _ => {}
    }
    let result = sum_type(&[left.data_type().clone(), right.data_type().clone()])?;
    match scales(left, right) {
        Some(scales) if matches!(result, Decimal128(38, _)) => wide_decimals(left, right, &result, |a, b, kept| {
            let (a, b) = aligned(a, b, scales)?;
            rescale(if subtracts { a.checked_sub(b) } else { a.checked_add(b) }?, scales.0.max(scales.1), kept)
        }),
        // With fewer digits, Arrow's result has Spark's type, and cannot overflow.
        _ => Ok(kernel(left, right)?),
    }
}

fn remainder(operands: &[ArrayRef]) -> Result<ArrayRef> {
    let (left, right) = nonzero_divisor(operands)?;
    let Some(scales) = scales(left, right) else { return Ok(numeric::rem(left, right)?) };
    wide_decimals(left, right, &remainder_type(&types_of(operands))?, |a, b, kept| {
        let (a, b) = aligned(a, b, scales)?;
        rescale(a.checked_rem(b)?, scales.0.max(scales.1), kept)
    })
}

/// A negative remainder `r` becomes `(r + n) % n`.
fn positive_remainder(operands: &[ArrayRef]) -> Result<ArrayRef> {
    let (left, right) = nonzero_divisor(operands)?;
    if let Some(scales) = scales(left, right) {
        return wide_decimals(left, right, &remainder_type(&types_of(operands))?, |a, b, kept| {
            let (a, n) = aligned(a, b, scales)?;
            let rest = a.checked_rem(n)?;
            let rest = if rest.is_negative() { rest.checked_add(n)?.checked_rem(n)? } else { rest };
            rescale(rest, scales.0.max(scales.1), kept)
        });
    }
    // Java computes with bytes and shorts as ints.
    let widened = if matches!(left.data_type(), Int8 | Int16) { &Int32 } else { left.data_type() };
    let (rest, divisor) = (convert(&numeric::rem(left, right)?, widened)?, convert(right, widened)?);
    let shifted = numeric::rem(&numeric::add_wrapping(&rest, &divisor)?, &divisor)?;
    convert(&zip(&where_double(&rest, |n| n < 0.0)?, &shifted, &rest)?, left.data_type())
}

fn absolute(operands: &[ArrayRef]) -> Result<ArrayRef> {
    let values = argument(operands, 0)?;
    if is_span(values.data_type()) {
        return spans::absolute(operands);
    }
    Ok(zip(&where_double(values, f64::is_sign_negative)?, &numeric::neg(values)?, values)?)
}

fn signum(operands: &[ArrayRef]) -> Result<ArrayRef> {
    let Some(numbers) = argument(operands, 0)?.as_primitive_opt::<Float64Type>() else { return spans::signs(operands) };
    Ok(Arc::new(numbers.unary::<_, Float64Type>(|x| if x == 0.0 { x } else { x.signum() })))
}

fn try_divide(operands: &[ArrayRef]) -> Result<ArrayRef> {
    let (left, right) = pair(operands)?;
    let right = nullif(right, &where_double(right, |n| n == 0.0)?)?;
    if is_span(left.data_type()) {
        return spans::scaled(left, &right, true);
    }
    let Some((left_scale, right_scale)) = scales(left, &right) else { return Ok(numeric::div(left, &right)?) };
    let Decimal128(precision, scale) = quotient_type(&types_of(operands))? else {
        return exec_err!("Expected a decimal.");
    };
    let pairs = left.as_primitive::<Decimal128Type>().iter().zip(right.as_primitive::<Decimal128Type>());
    let power = i16::from(scale) + right_scale - left_scale;
    let values =
        pairs.map(|(a, b)| fitted(quotient(i256::from_i128(a?), i256::from_i128(b?), power)?.to_i128()?, precision));
    Ok(Arc::new(values.collect::<PrimitiveArray<Decimal128Type>>().with_precision_and_scale(precision, scale)?))
}

fn where_double(numbers: &ArrayRef, test: fn(f64) -> bool) -> Result<BooleanArray> {
    let doubles = convert(numbers, &Float64)?;
    Ok(BooleanArray::from_unary(doubles.as_primitive::<Float64Type>(), test))
}

fn nonzero_divisor(operands: &[ArrayRef]) -> Result<(&ArrayRef, &ArrayRef)> {
    let (left, right) = pair(operands)?;
    let zeros = where_double(right, |n| n == 0.0)?;
    if zeros.values().set_indices().any(|row| right.is_valid(row) && left.is_valid(row)) {
        return exec_err!("Division by zero. try_divide gives NULL instead.");
    }
    Ok((left, right))
}
