//! PostgreSQL's rounding, and its `numeric`, whose digits follow the value.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, i256};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use lakewarden_sql::{digits, sql_type};

use super::{at, labelled, plain};
use crate::scalar::native::{Native, argument, each_row, first_type, number_at, text_at};

/// Stands for a `numeric` whose digits cannot be told from its source's type.
pub(super) const NUMERIC: DataType = DataType::Decimal128(38, PLACES);
const PLACES: i8 = 18;

pub(super) const CONVERSIONS: &[&Native] = &[
    // What a cast to an integer starts from. Text and booleans pass.
    &Native::strict(
        "pg_whole",
        |types| match argument(types, 0)? {
            fractional if plain(fractional).is_numeric() => number(types),
            other => Ok(vec![other.clone()]),
        },
        whole_type,
        round,
    ),
    &Native::strict("pg_round", number, whole_type, round),
    &Native::strict("pg_floor", number, whole_type, |arguments| to_whole(arguments, f64::floor, i128::div_euclid)),
    &Native::strict("pg_ceil", number, whole_type, |arguments| {
        to_whole(arguments, f64::ceil, |value, one| -(-value).div_euclid(one))
    }),
    &Native::strict("pg_trunc", number, whole_type, |arguments| {
        to_whole(arguments, f64::trunc, |value, one| value / one)
    }),
    &Native::strict(
        "pg_numeric",
        |types| match plain(argument(types, 0)?) {
            DataType::Null => Ok(vec![NUMERIC]),
            kept if kept.is_floating() || kept.is_string() => Ok(vec![kept]),
            other => Ok(vec![decimal_or_double(&other)?]),
        },
        |types| Ok(Some(argument(types, 0)?).filter(|given| given.is_decimal()).cloned().unwrap_or(NUMERIC)),
        numeric,
    ),
];

pub(super) const ALL: &[&Native] = &[
    &Native::strict(
        "pg_trunc_to",
        |types| match decimal_or_double(argument(types, 0)?)? {
            DataType::Float64 => plan_err!("Expected a decimal."),
            exact => Ok(vec![exact, DataType::Int64]),
        },
        first_type,
        |arguments| {
            let (values, given) = (argument(arguments, 0)?, argument(arguments, 0)?.data_type());
            each_decimal(arguments, given.clone(), |row| {
                let cut = i64::from(scale(given)).saturating_sub(number_at(arguments, 1, row)?).clamp(0, 38);
                let value = at::<Decimal128Type>(values, row);
                Ok(Some(i256::from_i128(value - value % 10_i128.pow(cut as u32))))
            })
        },
    ),
    // An average has four more places than its argument, and PostgreSQL's has 16.
    &Native::coercion("pg_averaged", |types| {
        let given = argument(types, 0)?;
        Ok(vec![match digits(&plain(given)) {
            Some((whole @ ..=22, ..12)) => DataType::Decimal128(whole as u8 + 12, 12),
            _ => given.clone(),
        }])
    }),
    // `nullif(n, 0)`, which would repeat its argument.
    &Native::nullable(
        "pg_nonzero",
        |_| Ok(vec![DataType::Int32]),
        first_type,
        |arguments| {
            let counts = argument(arguments, 0)?.as_primitive::<Int32Type>();
            Ok(Arc::new(counts.unary_opt::<_, Int32Type>(|count| (count != 0).then_some(count))))
        },
    ),
];

pub(super) fn decimal_or_double(given: &DataType) -> Result<DataType> {
    let given = plain(given);
    match digits(&given) {
        Some((whole, places)) => Ok(DataType::Decimal128((whole + places) as u8, places as i8)),
        None if given.is_null() => Ok(DataType::Decimal128(1, 0)),
        None if given.is_floating() || given.is_string() => Ok(DataType::Float64),
        None => plan_err!("Expected a number, not a value of type {}.", sql_type(&given)),
    }
}

fn number(types: &[DataType]) -> Result<Vec<DataType>> {
    let given = plain(argument(types, 0)?);
    Ok(vec![if given.is_integer() { given } else { decimal_or_double(&given)? }])
}

pub(super) fn scale(data_type: &DataType) -> i32 {
    digits(data_type).map_or(0, |(_, places)| places.into())
}

fn whole_type(types: &[DataType]) -> Result<DataType> {
    Ok(match argument(types, 0)? {
        DataType::Decimal128(digits, places @ 1..) => DataType::Decimal128(digits - places.unsigned_abs() + 1, 0),
        other => other.clone(),
    })
}

/// `decimal` gets the digits of a value, and those of one.
fn to_whole(arguments: &[ArrayRef], float: fn(f64) -> f64, decimal: fn(i128, i128) -> i128) -> Result<ArrayRef> {
    let values = argument(arguments, 0)?;
    Ok(match values.data_type() {
        DataType::Float64 => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(float)),
        given @ DataType::Decimal128(_, places @ 1..) => {
            let one = 10_i128.pow(places.unsigned_abs().into());
            each_decimal(arguments, whole_type(std::slice::from_ref(given))?, |row| {
                Ok(Some(i256::from_i128(decimal(at::<Decimal128Type>(values, row), one))))
            })?
        }
        _ => values.clone(),
    })
}

/// A float's half goes to the even neighbour, and a decimal's away from zero.
pub(super) fn round(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    to_whole(arguments, f64::round_ties_even, |value, one| value / one + value % one / (one / 2))
}

/// `None` stands for a value that is too large.
pub(super) fn each_decimal(
    arguments: &[ArrayRef],
    data_type: DataType,
    value: impl Fn(usize) -> Result<Option<i256>>,
) -> Result<ArrayRef> {
    let limit = 10_u128.pow(digits(&data_type).map_or(38, |(whole, places)| (whole + places) as u32));
    let values = each_row::<Decimal128Array, _>(arguments, |row| {
        let fitting = value(row)?.and_then(i256::to_i128).filter(|value| value.unsigned_abs() < limit);
        fitting.map(Some).ok_or_else(|| exec_datafusion_err!("A number does not fit {}.", sql_type(&data_type)))
    })?;
    Ok(labelled::<Decimal128Type>(&values, data_type))
}

/// Halves go away from zero.
pub(super) fn quotient(dividend: i256, divisor: i256) -> Option<i256> {
    let (whole, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?);
    whole.checked_add(rest.checked_add(rest)?.checked_div(divisor)?)
}

/// Multiplies by ten to the `power`, and rounds.
pub(super) fn rescale(value: i256, power: i32) -> Option<i256> {
    match i256::from_i128(10).checked_pow(power.unsigned_abs()) {
        Some(factor) if power < 0 => quotient(value, factor),
        Some(factor) => value.checked_mul(factor),
        None => (power < 0).then_some(i256::ZERO),
    }
}

/// The digits of `-1.5e3`, and the power of ten that goes with them.
fn read(text: &str) -> Option<(i256, i32)> {
    let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let power = power.parse::<i32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?;
    let digits = format!("{}{fraction}", whole.strip_prefix(['+', '-']).unwrap_or(whole));
    let is_plain = digits.len() <= 76 && digits.bytes().all(|digit| digit.is_ascii_digit());
    let value = is_plain.then(|| i256::from_string(&digits)).flatten()?;
    Some((if whole.starts_with('-') { value.checked_neg()? } else { value }, power))
}

/// As a decimal, a float keeps only the digits that every float has right.
pub(super) fn sure_digits(floats: &ArrayRef, row: usize) -> String {
    match floats.data_type() {
        DataType::Float32 => format!("{:.5e}", at::<Float32Type>(floats, row)),
        _ => format!("{:.14e}", at::<Float64Type>(floats, row)),
    }
}

fn numeric(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let values = argument(arguments, 0)?;
    if values.data_type().is_decimal() {
        return Ok(values.clone());
    }
    each_decimal(arguments, NUMERIC, |row| {
        let text = match values.data_type().is_floating() {
            true => sure_digits(values, row),
            false => text_at(arguments, 0, row)?.trim().to_owned(),
        };
        let Some((digits, power)) = read(&text) else { return exec_err!("'{text}' cannot be a decimal.") };
        let power = power.saturating_add(PLACES.into());
        let value = rescale(digits, power);
        let is_exact = value.and_then(|value| rescale(value, power.saturating_neg())) == Some(digits);
        Ok(value.filter(|_| is_exact || values.data_type().is_floating()))
    })
}
