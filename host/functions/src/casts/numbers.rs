//! Casts among numbers and booleans. A value that does not fit becomes NULL.

use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::DataType::*;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type, i256};
use datafusion::common::{Result, exec_err};

use super::collect;
use crate::casts::show::shortest;
use crate::decimal::{Rounding, fitted, power_of_ten, rescale};
use crate::scalar::native::convert;

pub(super) fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    if from.is_floating() {
        let doubles = convert(values, &Float64)?;
        let doubles = doubles.as_primitive::<Float64Type>().iter();
        return match *to {
            Boolean => Ok(Arc::new(doubles.map(|n| Some(n? != 0.0)).collect::<BooleanArray>())),
            Float32 => collect::<Float32Type>(doubles.map(|n| Some(n? as f32)), to),
            Decimal128(precision, scale) => decimals(doubles.map(|n| double_as_decimal(n?, scale)), precision, scale),
            // Spark lets 2^63 through, as the largest BIGINT.
            _ if to.is_integer() => {
                collect::<Int64Type>(doubles.map(|n| n.filter(|n| n.abs() <= i64::MAX as f64).map(|n| n as i64)), to)
            }
            _ => Ok(compute::cast(values, to)?),
        };
    } else if !from.is_decimal() && !to.is_decimal() {
        return Ok(compute::cast(values, to)?);
    }
    let (exact, own_scale) = as_decimals(values)?;
    let exact = exact.as_primitive::<Decimal128Type>().iter();
    match *to {
        Boolean => Ok(Arc::new(exact.map(|n| Some(n? != 0)).collect::<BooleanArray>())),
        Float32 => collect::<Float32Type>(exact.map(|n| nearest(n?, own_scale)), to),
        Float64 => collect::<Float64Type>(exact.map(|n| decimal_as_double(n?, own_scale)), to),
        Decimal128(precision, scale) => {
            let rescaled = |n| rescale(i256::from_i128(n), own_scale.into(), scale.into())?.to_i128();
            decimals(exact.map(|n| rescaled(n?)), precision, scale)
        }
        _ if to.is_integer() => {
            let unit = power_of_ten(own_scale.into()).and_then(i256::to_i128);
            collect::<Int64Type>(exact.map(|n| (n? / unit?).try_into().ok()), to)
        }
        _ => Ok(compute::cast(values, to)?),
    }
}

/// With their scale.
fn as_decimals(values: &ArrayRef) -> Result<(ArrayRef, i8)> {
    Ok(match *values.data_type() {
        Decimal128(_, scale) => (values.clone(), scale),
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal256(_, scale) => {
            (convert(values, &Decimal128(38, scale))?, scale)
        }
        Boolean => (convert(&convert(values, &Int8)?, &Decimal128(38, 0))?, 0),
        _ => (convert(values, &Decimal128(38, 0))?, 0),
    })
}

pub(super) fn decimals(values: impl Iterator<Item = Option<i128>>, precision: u8, scale: i8) -> Result<ArrayRef> {
    let values: Decimal128Array = values.map(|value| fitted(value?, precision)).collect();
    Ok(Arc::new(values.with_precision_and_scale(precision, scale)?))
}

fn nearest<T: FromStr>(unscaled: i128, scale: i8) -> Option<T> {
    format!("{unscaled}e{}", -i32::from(scale)).parse().ok()
}

fn decimal_as_double(unscaled: i128, scale: i8) -> Option<f64> {
    match u32::try_from(scale) {
        // Both operands are exact, so the quotient is rounded once.
        Ok(scale @ ..=15) if unscaled.unsigned_abs() < 1 << 53 => Some(unscaled as f64 / 10_u64.pow(scale) as f64),
        _ => nearest(unscaled, scale),
    }
}

/// Spark rounds the digits that a double prints with, so 1.005 becomes 1.01, although it is stored as a little less.
fn double_as_decimal(value: f64, scale: i8) -> Option<i128> {
    parse_decimal(&shortest(value, true), scale)
}

/// Rounds by the digits that the double prints with.
pub(crate) fn round_double(value: f64, places: i32, rounding: Rounding) -> f64 {
    let rounded = || {
        let (digits, exponent) = split(&shortest(value, true))?;
        let dropped = (-i64::from(places)).checked_sub(exponent).filter(|dropped| *dropped > 0)?;
        let kept = rounding.without_digits(i256::from_string(&digits)?, dropped.try_into().ok()?)?;
        format!("{}e{}", if value < 0.0 { -kept } else { kept }, -i64::from(places)).parse().ok()
    };
    // A decimal has no negative zero.
    rounded().unwrap_or(value) + 0.0
}

/// Reads Java's `BigDecimal` syntax, such as `-1.5E-3`, and rounds half up to `scale`.
pub fn parse_decimal(text: &str, scale: i8) -> Option<i128> {
    let (digits, exponent) = split(text)?;
    let unscaled = shift(&digits, exponent + i64::from(scale))?;
    Some(if text.starts_with('-') { -unscaled } else { unscaled })
}

/// A number's digits without its sign, and the power of ten that they count.
fn split(text: &str) -> Option<(String, i64)> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (digits, exponent) = (format!("{whole}{fraction}"), i64::from(exponent.parse::<i32>().ok()?));
    let is_number = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    is_number.then_some((digits, exponent - i64::try_from(fraction.len()).ok()?))
}

/// The digits times ten to the `power`, rounded half up to a whole number.
fn shift(digits: &str, power: i64) -> Option<i128> {
    let read = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<i128>().ok() };
    let digits = digits.trim_start_matches('0');
    match usize::try_from(-power).map(|dropped| digits.len().checked_sub(dropped)) {
        _ if digits.is_empty() => Some(0),
        Ok(Some(kept)) => {
            let (kept, dropped) = digits.split_at_checked(kept)?;
            read(kept)?.checked_add((dropped >= "5").into())
        }
        Ok(None) => Some(0),
        Err(_) => read(digits)?.checked_mul(10_i128.checked_pow(power.try_into().ok()?)?),
    }
}

pub(super) fn seconds_as_micros(values: &ArrayRef) -> Result<Vec<Option<i64>>> {
    // Spark gives the last timestamp for these, which has no date that can be shown.
    let in_range = |micros: Option<i64>| match micros.filter(|micros| micros.unsigned_abs() < 8_000_000_000_000_000_000)
    {
        None => exec_err!("A number of seconds is out of the range of timestamps."),
        micros => Ok(micros),
    };
    if values.data_type().is_floating() {
        let doubles = convert(values, &Float64)?;
        let finite = doubles.as_primitive::<Float64Type>().iter().map(|n| n.filter(|n| n.is_finite()));
        return finite.map(|n| n.map_or(Ok(None), |n| in_range(Some((n * 1e6) as i64)))).collect();
    }
    let (exact, scale) = as_decimals(values)?;
    let micros = |n| {
        let micros = i256::from_i128(n).checked_mul(power_of_ten(6)?)?.checked_div(power_of_ten(scale.into())?)?;
        micros.to_i128()?.try_into().ok()
    };
    exact.as_primitive::<Decimal128Type>().iter().map(|n| n.map_or(Ok(None), |n| in_range(micros(n)))).collect()
}
