//! `*` and `/`. Decimals keep the places that PostgreSQL's would, as far as 38 digits allow.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, i256};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::ScalarUDFImpl;
use lakewarden_sql::digits;

use super::intervals::{Span, each_span, is_interval};
use super::numbers::{NUMERIC, decimal_or_double, each_decimal, quotient, rescale, scale};
use super::{INTERVAL, at, plain};
use crate::scalar::arithmetic::{DIVIDE, MULTIPLY};
use crate::scalar::native::{Native, argument, convert, first_type};

pub(super) const ALL: &[&Native] = &[
    &Native::strict("pg_multiply", factors, product_type, multiply),
    &Native::strict("pg_divide", dividend_and_divisor, quotient_type, divide),
];

const BY_ZERO: &str = "Division by zero. try_divide gives NULL instead.";
/// As many as PostgreSQL gives a quotient between 0.0001 and 1.
const QUOTIENT_PLACES: i16 = 20;

fn factors(types: &[DataType]) -> Result<Vec<DataType>> {
    operands(types, &MULTIPLY)
}

fn dividend_and_divisor(types: &[DataType]) -> Result<Vec<DataType>> {
    operands(types, &DIVIDE)
}

/// Without a decimal or an interval, they are those of the engine's operator.
fn operands(types: &[DataType], operator: &Native) -> Result<Vec<DataType>> {
    let given = [plain(argument(types, 0)?), plain(argument(types, 1)?)];
    let any = |test: fn(&DataType) -> bool| given.iter().any(test);
    let is_exact = !any(is_interval) && !any(DataType::is_floating);
    let operand = |given: &DataType| match given {
        span if is_interval(span) => Ok(span.clone()),
        DataType::Utf8 if is_exact => Ok(NUMERIC),
        other => decimal_or_double(other).map(|exact| if is_exact { exact } else { DataType::Float64 }),
    };
    match &given {
        [DataType::Float32, DataType::Float32] => Ok(given.to_vec()),
        [left, right] if is_interval(left) && is_interval(right) => plan_err!("Expected a number."),
        _ if any(is_interval) || any(DataType::is_decimal) => given.iter().map(operand).collect(),
        _ => operator.coerce_types(types),
    }
}

/// The digits before and after the point of two decimals.
fn decimal_digits(types: &[DataType]) -> Option<((i16, i16), (i16, i16))> {
    let [left, right] = types else { return None };
    digits(left).zip(digits(right)).filter(|_| left.is_decimal())
}

/// Beyond 38 digits, it keeps the places of a bare `numeric`, and fails on a value that is too large for that.
fn decimal(whole: i16, places: i16) -> DataType {
    let places = places.min((38 - whole).max(scale(&NUMERIC) as i16));
    DataType::Decimal128((whole + places).clamp(1, 38) as u8, places as i8)
}

fn product_type(types: &[DataType]) -> Result<DataType> {
    match decimal_digits(types) {
        Some((left, right)) => Ok(decimal(left.0 + right.0, left.1 + right.1)),
        None if types.iter().any(is_interval) => Ok(INTERVAL),
        None => first_type(types),
    }
}

fn quotient_type(types: &[DataType]) -> Result<DataType> {
    match decimal_digits(types) {
        Some((left, right)) => Ok(decimal(left.0 + right.1, left.1.max(QUOTIENT_PLACES))),
        None if is_interval(argument(types, 1)?) => plan_err!("Nothing can be divided by an interval."),
        None => product_type(types),
    }
}

fn multiply(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (left, right) = (argument(arguments, 0)?, argument(arguments, 1)?);
    match product_type(&[left.data_type().clone(), right.data_type().clone()])? {
        result @ DataType::Decimal128(..) => {
            let power = scale(&result) - scale(left.data_type()) - scale(right.data_type());
            each_decimal(arguments, result, |row| {
                let [left, right] = [left, right].map(|values| at::<Decimal128Type>(values, row));
                Ok(match power {
                    0 => left.checked_mul(right).map(i256::from_i128),
                    _ => i256::from_i128(left).checked_mul(i256::from_i128(right)).and_then(|all| rescale(all, power)),
                })
            })
        }
        DataType::Interval(_) => {
            let (span, factor) = if is_interval(right.data_type()) { (right, left) } else { (left, right) };
            each_span(arguments, |row| Span::at(span, row)?.scaled(|part| part * at::<Float64Type>(factor, row)))
        }
        _ => in_range(left, right, numeric::mul(left, right)?),
    }
}

fn divide(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (left, right) = (argument(arguments, 0)?, argument(arguments, 1)?);
    let result = quotient_type(&[left.data_type().clone(), right.data_type().clone()])?;
    if result.is_decimal() {
        let (kept, scales) = (scale(&result), [scale(left.data_type()), scale(right.data_type())]);
        return each_decimal(arguments, result, |row| {
            let values = [left, right].map(|values| at::<Decimal128Type>(values, row));
            let ([dividend, divisor], [own, other]) = (values, scales);
            if divisor == 0 {
                return exec_err!("{BY_ZERO}");
            }
            let written = places(dividend, left.data_type()).max(places(divisor, right.data_type()));
            let places = places_for_16_digits(leading(dividend, own), leading(divisor, other)).max(written).min(kept);
            let (power, [dividend, divisor]) = (places - own + other, values.map(i256::from_i128));
            let scaled = rescale(dividend, power.max(0)).zip(rescale(divisor, (-power).max(0)));
            Ok(scaled.and_then(|(dividend, divisor)| rescale(quotient(dividend, divisor)?, kept - places)))
        });
    }
    let divisors = convert(right, &DataType::Float64)?;
    if (0..left.len()).any(|row| left.is_valid(row) && right.is_valid(row) && at::<Float64Type>(&divisors, row) == 0.0)
    {
        return exec_err!("{BY_ZERO}");
    } else if result.is_floating() {
        return in_range(left, right, numeric::div(left, right)?);
    }
    each_span(arguments, |row| Span::at(left, row)?.scaled(|part| part / at::<Float64Type>(right, row)))
}

/// The zeros at the end of a bare `numeric` are its type's, and not the value's.
fn places(value: i128, data_type: &DataType) -> i32 {
    let all = scale(data_type);
    let zeros = (1..=all).take_while(|count| *data_type == NUMERIC && value % 10_i128.pow(count.unsigned_abs()) == 0);
    all - zeros.last().unwrap_or(0)
}

/// PostgreSQL keeps a number in groups of four digits. This is the position of the first group, and its value.
fn leading(value: i128, scale: i32) -> (i32, u128) {
    let size = value.unsigned_abs();
    let Some(power) = size.checked_ilog10() else { return (0, 0) };
    let position = (power.cast_signed() - scale).div_euclid(4);
    let cut = scale + 4 * position;
    let unit = 10_u128.pow(cut.unsigned_abs());
    (position, if cut < 0 { size * unit } else { size / unit })
}

fn places_for_16_digits(dividend: (i32, u128), divisor: (i32, u128)) -> i32 {
    16 - 4 * (dividend.0 - divisor.0 - i32::from(dividend.1 <= divisor.1))
}

/// Fails where a float has overflowed or underflowed.
fn in_range(left: &ArrayRef, right: &ArrayRef, results: ArrayRef) -> Result<ArrayRef> {
    if !results.data_type().is_floating() {
        return Ok(results);
    }
    let double = |values: &ArrayRef| convert(values, &DataType::Float64);
    let (left, right, doubles) = (double(left)?, double(right)?, double(&results)?);
    let is_ordinary = |x: f64| x.is_finite() && x != 0.0;
    let is_lost = |(row, result): (usize, Option<f64>)| {
        result.is_some_and(|result| !is_ordinary(result))
            && [&left, &right].into_iter().all(|operand| is_ordinary(at::<Float64Type>(operand, row)))
    };
    if doubles.as_primitive::<Float64Type>().iter().enumerate().any(is_lost) {
        return exec_err!("A result is too large or too small for a float.");
    }
    Ok(results)
}
