//! Spark's rules for decimals: the types of results, and rounding half up.

use datafusion::arrow::datatypes::{DataType, Decimal128Type, DecimalType, i256};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable};

const MAX_DIGITS: i16 = 38;
/// A result that is too long gives up digits of its fraction, but keeps this many.
const MIN_SCALE: i16 = 6;

/// The digits before and after the point, with an integer counted as Spark does beside a decimal.
pub(crate) fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    match *data_type {
        Int64 | UInt64 | UInt32 => Some((20, 0)),
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal256(precision, scale) => {
            Some((i16::from(precision) - i16::from(scale), scale.into()))
        }
        _ => lakewarden_sql::digits(data_type),
    }
}

/// Keeps the whole digits, and at least `min_scale` of the others.
pub(crate) fn bounded(whole: i16, scale: i16, min_scale: i16) -> DataType {
    let scale = scale.min((MAX_DIGITS - whole).max(min_scale)).clamp(0, MAX_DIGITS);
    DataType::Decimal128((whole + scale).clamp(1, MAX_DIGITS) as u8, scale as i8)
}

/// The type of an operator's result.
pub(crate) fn adjusted(whole: i16, scale: i16) -> DataType {
    bounded(whole, scale, MIN_SCALE)
}

pub(crate) fn power_of_ten(exponent: i16) -> Option<i256> {
    let exponent = u32::try_from(exponent).ok()?;
    10_i128.checked_pow(exponent).map(i256::from_i128).or_else(|| i256::from_i128(10).checked_pow(exponent))
}

pub(crate) fn divide_half_up(dividend: i256, divisor: i256) -> Option<i256> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let away = if dividend.is_negative() == divisor.is_negative() { i256::ONE } else { i256::MINUS_ONE };
    if rest >= divisor.wrapping_abs().wrapping_sub(rest) { quotient.checked_add(away) } else { Some(quotient) }
}

pub(crate) fn rescale(unscaled: i256, from: i16, to: i16) -> Option<i256> {
    match to - from {
        0 => Some(unscaled),
        more @ 1.. => unscaled.checked_mul(power_of_ten(more)?),
        fewer => power_of_ten(-fewer).map_or(Some(i256::ZERO), |unit| divide_half_up(unscaled, unit)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Up,
    Down,
}

impl Rounding {
    /// Drops so many digits from the end.
    pub fn without_digits(self, unscaled: i256, dropped: i16) -> Option<i256> {
        let unit = power_of_ten(dropped.min(60))?;
        let (cut, rest) = (unscaled.checked_div(unit)?, unscaled.checked_rem(unit)?);
        let twice = rest.wrapping_abs().wrapping_add(rest.wrapping_abs());
        let is_away = match self {
            Self::HalfUp => twice >= unit,
            Self::HalfEven => twice > unit || (twice == unit && cut & i256::ONE == i256::ONE),
            Self::Up => rest.is_positive(),
            Self::Down => rest.is_negative(),
        };
        cut.checked_add(if is_away { rest.signum() } else { i256::ZERO })
    }
}

pub fn fitted(unscaled: i128, precision: u8) -> Option<i128> {
    Decimal128Type::is_valid_decimal_precision(unscaled, precision).then_some(unscaled)
}

/// A literal such as `-1.50`, with the digits that it is written with.
pub fn literal(text: &str) -> Option<ScalarValue> {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let scale = i16::try_from(places).ok()?.checked_sub(exponent.parse().ok()?)?;
    let unscaled = rescale(i256::from_i128(mantissa.replace('.', "").parse().ok()?), scale, scale.max(0))?.to_i128()?;
    let precision = i16::try_from(unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) + 1).ok()?.max(scale);
    (precision <= MAX_DIGITS).then_some(ScalarValue::Decimal128(Some(unscaled), precision as u8, scale.max(0) as i8))
}

/// Beside a decimal, an integer literal has only the digits that it needs.
pub fn narrow_literals(left: &mut Expr, right: &mut Expr, schema: &DFSchema) -> Result<()> {
    let narrow = |operand: &mut Expr, other: &Expr| {
        if let Some(value @ (ScalarValue::Int16(_) | ScalarValue::Int32(_) | ScalarValue::Int64(_))) =
            operand.as_literal()
            && let Some(narrowed) = literal(&value.to_string())
            && other.get_type(schema)?.is_decimal()
        {
            *operand = Expr::Literal(narrowed, None);
        }
        Result::<()>::Ok(())
    };
    narrow(left, right)?;
    narrow(right, left)
}
