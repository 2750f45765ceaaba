//! PostgreSQL's mathematical functions. They fail where Spark's give NULL, NaN or an infinity.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, StringArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use lakewarden_sql::digits;

use super::numbers::{NUMERIC, decimal_or_double, sure_digits};
use super::{at, plain};
use crate::casts::cast_array;
use crate::scalar::math::{bounds, width_bucket};
use crate::scalar::native::{Native, argument, each_row, first_type, number_at};
use crate::scalar::parameters::takes;

/// `$function` gives NaN where it is not defined.
macro_rules! unary {
    ($name:literal, $function:expr) => {
        &Native::strict(concat!("pg_", $name), takes![Double], first_type, |arguments| {
            let function: fn(f64) -> f64 = $function;
            defined($name, arguments, |x, _| function(x))
        })
    };
}

pub const ALL: &[&Native] = &[
    unary!("acos", f64::acos),
    unary!("acosh", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    unary!("asin", f64::asin),
    unary!("atanh", libm::atanh),
    unary!("cos", f64::cos),
    unary!("cot", |x| 1.0 / x.tan()),
    unary!("sin", f64::sin),
    unary!("tan", f64::tan),
    &Native::strict("pg_exp", numbers::<1>, result_type, |arguments| {
        defined("exp", arguments, |x, _| in_range(x.exp(), x.is_finite()))
    }),
    &Native::strict("pg_ln", numbers::<1>, result_type, |arguments| defined("ln", arguments, |x, _| positive(x).ln())),
    &Native::strict("pg_log10", numbers::<1>, result_type, |arguments| {
        defined("log10", arguments, |x, _| positive(x).log10())
    }),
    &Native::strict("pg_sqrt", numbers::<1>, result_type, |arguments| defined("sqrt", arguments, |x, _| x.sqrt())),
    &Native::strict("pg_power", numbers::<2>, result_type, |arguments| {
        defined("power", arguments, |x, y| match x == 0.0 {
            true if y < 0.0 => f64::NAN,
            is_zero => in_range(x.powf(y), !is_zero && x.is_finite() && y.is_finite()),
        })
    }),
    // PostgreSQL has it only for `numeric`, so integers give one too.
    &Native::strict("pg_log", exact_unless_float::<2>, result_type, |arguments| {
        defined("log", arguments, |base, x| if base == 1.0 { f64::NAN } else { positive(x).ln() / positive(base).ln() })
    }),
    &Native::strict(
        "pg_sign",
        numbers::<1>,
        |types| Ok(sign_type(argument(types, 0)?)),
        |arguments| {
            let values = argument(arguments, 0)?;
            let doubles = cast_array(values, &DataType::Float64, false)?;
            let sign = |x: f64| if x == 0.0 || x.is_nan() { 0.0 } else { x.signum() };
            let signs: ArrayRef = Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(sign));
            cast_array(&signs, &sign_type(values.data_type()), false)
        },
    ),
    &Native::strict("pg_factorial", takes![BigInt], first_type, |arguments| {
        each_row::<Int64Array, _>(arguments, |row| match number_at(arguments, 0, row)? {
            count @ 0..=20 => Ok(Some((1..=count).product::<i64>())),
            count => exec_err!("factorial takes a number from 0 to 20, not {count}."),
        })
    }),
    &Native::strict(
        "pg_width_bucket",
        bounds,
        |_| Ok(DataType::Int64),
        |arguments| {
            let buckets = width_bucket(arguments)?;
            each_row::<Int64Array, _>(arguments, |row| match buckets.is_valid(row) {
                true => number_at(std::slice::from_ref(&buckets), 0, row).map(Some),
                false => exec_err!("width_bucket needs a number, two finite bounds that differ, and a count above 0."),
            })
        },
    ),
    // Goes around a variance or deviation. Lowering adds the second argument, which has the type of the values.
    &Native::strict(
        "pg_spread",
        |types| Ok(vec![DataType::Float64, argument(types, 1)?.clone()]),
        |types| Ok(if is_exact(argument(types, 1)?) { NUMERIC } else { DataType::Float64 }),
        |arguments| {
            let spreads = argument(arguments, 0)?;
            if is_exact(argument(arguments, 1)?.data_type()) {
                as_numeric("a variance or deviation", spreads)
            } else {
                Ok(spreads.clone())
            }
        },
    ),
];

fn is_exact(given: &DataType) -> bool {
    digits(&plain(given)).is_some()
}

fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

/// A result that should be neither, and is infinite or zero, has overflowed or underflowed.
fn in_range(result: f64, should_be_ordinary: bool) -> f64 {
    if should_be_ordinary && (result.is_infinite() || result == 0.0) { f64::NAN } else { result }
}

fn exact_unless_float<const COUNT: usize>(types: &[DataType]) -> Result<Vec<DataType>> {
    let exact = (0..COUNT).map(|position| decimal_or_double(argument(types, position)?)).collect::<Result<Vec<_>>>()?;
    Ok(if exact.iter().all(DataType::is_decimal) { exact } else { vec![DataType::Float64; COUNT] })
}

/// Integers alone are taken as floats.
fn numbers<const COUNT: usize>(types: &[DataType]) -> Result<Vec<DataType>> {
    let exact = exact_unless_float::<COUNT>(types)?;
    Ok(if types.iter().any(DataType::is_decimal) { exact } else { vec![DataType::Float64; COUNT] })
}

fn sign_type(given: &DataType) -> DataType {
    if given.is_decimal() { DataType::Decimal128(1, 0) } else { DataType::Float64 }
}

fn result_type(types: &[DataType]) -> Result<DataType> {
    Ok(if argument(types, 0)?.is_decimal() { NUMERIC } else { DataType::Float64 })
}

/// `function` gets the first and the last argument. The result of decimals is a decimal.
fn defined(name: &str, arguments: &[ArrayRef], function: impl Fn(f64, f64) -> f64) -> Result<ArrayRef> {
    let double = |position| cast_array(argument(arguments, position)?, &DataType::Float64, false);
    let (first, last) = (double(0)?, double(arguments.len().saturating_sub(1))?);
    let results = each_row::<Float64Array, _>(arguments, |row| {
        let (x, y) = (at::<Float64Type>(&first, row), at::<Float64Type>(&last, row));
        match function(x, y) {
            result if !result.is_nan() => Ok(Some(result)),
            _ if x.is_nan() || y.is_nan() => Ok(Some(f64::NAN)),
            _ => exec_err!("An argument of {name} is out of its range."),
        }
    })?;
    if !argument(arguments, 0)?.data_type().is_decimal() {
        return Ok(results);
    }
    let decimals = as_numeric(name, &results)?;
    let is_lost = |row: usize| at::<Decimal128Type>(&decimals, row) == 0 && at::<Float64Type>(&results, row) != 0.0;
    if (0..results.len()).any(|row| results.is_valid(row) && is_lost(row)) {
        return exec_err!("The result of {name} is too small. Cast its argument to float8.");
    }
    Ok(decimals)
}

/// With the digits that a float has right.
fn as_numeric(name: &str, results: &ArrayRef) -> Result<ArrayRef> {
    let texts = each_row::<StringArray, _>(std::slice::from_ref(results), |row| {
        let result = at::<Float64Type>(results, row);
        Ok(Some(if result.abs() < 1e15 { sure_digits(results, row) } else { format!("{result:.0}") }))
    })?;
    cast_array(&texts, &NUMERIC, false)
        .map_err(|_| exec_datafusion_err!("The result of {name} is too large. Cast its argument to float8."))
}
