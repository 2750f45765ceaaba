//! Arithmetic that fails on overflow and on division by zero, and a `/` that does not truncate.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err, plan_err};

use super::native::{Native, argument, as_is, convert, first_type};
use crate::dialect::types::{digits, sql_type};

pub(super) const ALL: &[&Native] = &[
    &POSITIVE,
    &Native::coercion("_double", doubles),
    // DataFusion's sum of BIGINT wraps around. It is summed as a type that SQL cannot name, and cast back.
    &Native::coercion("_widen_sum", |types| {
        Ok(replace_type(types, |from| *from == DataType::Int64, DataType::Decimal256(20, 0)))
    }),
    &Native::coercion("_narrow_sum", |types| {
        Ok(replace_type(types, |from| matches!(from, DataType::Decimal256(..)), DataType::Int64))
    }),
];

fn replace_type(types: &[DataType], replaced: fn(&DataType) -> bool, with: DataType) -> Vec<DataType> {
    types.iter().map(|from| if replaced(from) { with.clone() } else { from.clone() }).collect()
}

macro_rules! checked {
    ($name:literal, $kernel:path) => {
        Native::strict($name, as_is, first_type, |operands| {
            Ok($kernel(argument(operands, 0)?, argument(operands, 1)?)?)
        })
    };
}

pub(crate) static ADD: Native = checked!("add", numeric::add);
pub(crate) static SUBTRACT: Native = checked!("subtract", numeric::sub);
pub(crate) static MULTIPLY: Native = checked!("multiply", numeric::mul);

pub(crate) static REMAINDER: Native = Native::strict("remainder", as_is, first_type, |operands| {
    let (left, right) = nonzero_divisor(operands)?;
    Ok(numeric::rem(left, right)?)
});

pub(crate) static DIVIDE: Native = Native::strict("divide", divide_operands, quotient_type, |operands| {
    let (left, right) = nonzero_divisor(operands)?;
    let result = quotient_type(&[left.data_type().clone(), right.data_type().clone()])?;
    let DataType::Decimal128(_, scale) = result else { return Ok(numeric::div(left, right)?) };
    // Arrow truncates, four digits past the dividend's. The last cast rounds.
    convert(&wide_quotient(left, right, scale)?, &result)
});

pub(crate) static DIV: Native = Native::strict(
    "div",
    div_operands,
    |_| Ok(DataType::Int64),
    |operands| {
        let (left, right) = nonzero_divisor(operands)?;
        if left.data_type().is_integer() {
            return Ok(numeric::div(left, right)?);
        }
        convert(&wide_quotient(left, right, 0)?, &DataType::Int64)
    },
);

/// Spark's logarithms are NULL at and below zero.
const POSITIVE: Native = Native::nullable("_positive", doubles, first_type, |operands| {
    let numbers = argument(operands, 0)?.as_primitive::<Float64Type>();
    Ok(Arc::new(numbers.unary_opt::<_, Float64Type>(|n| Some(n).filter(|n| *n > 0.0 || n.is_nan()))))
});

fn wide_quotient(left: &ArrayRef, right: &ArrayRef, scale: i8) -> Result<ArrayRef> {
    let widen = |array: &ArrayRef, scale: i8| match array.data_type() {
        DataType::Decimal128(_, own) => convert(array, &DataType::Decimal256(76, scale.max(*own))),
        other => exec_err!("Expected a decimal, not {other}."),
    };
    Ok(numeric::div(&widen(left, scale)?, &widen(right, 0)?)?)
}

fn nonzero_divisor(operands: &[ArrayRef]) -> Result<(&ArrayRef, &ArrayRef)> {
    let (left, right) = (argument(operands, 0)?, argument(operands, 1)?);
    let divisors = convert(right, &DataType::Float64)?;
    let mut divisors = divisors.as_primitive::<Float64Type>().iter().enumerate();
    if divisors.any(|(row, divisor)| divisor == Some(0.0) && left.is_valid(row)) {
        return exec_err!("Division by zero. try_divide gives NULL instead.");
    }
    Ok((left, right))
}

fn doubles(types: &[DataType]) -> Result<Vec<DataType>> {
    match types.iter().find(|operand| !(operand.is_numeric() || operand.is_string() || operand.is_null())) {
        Some(other) => plan_err!("Expected a number, not a value of type {}.", sql_type(other)),
        None => Ok(vec![DataType::Float64; types.len()]),
    }
}

fn decimals(types: &[DataType]) -> Option<Vec<DataType>> {
    let decimal = |(whole, fraction)| {
        Some(DataType::Decimal128(u8::try_from(whole + fraction).ok()?, i8::try_from(fraction).ok()?))
    };
    let all = || types.iter().map(|operand| digits(operand).and_then(decimal)).collect();
    types.iter().any(DataType::is_decimal).then(all).flatten()
}

fn divide_operands(types: &[DataType]) -> Result<Vec<DataType>> {
    decimals(types).map_or_else(|| doubles(types), Ok)
}

fn div_operands(types: &[DataType]) -> Result<Vec<DataType>> {
    match decimals(types) {
        Some(decimals) => Ok(decimals),
        None if types.iter().all(|operand| operand.is_integer() || operand.is_null()) => {
            Ok(vec![DataType::Int64; types.len()])
        }
        None => plan_err!("DIV takes integers and decimals."),
    }
}

fn quotient_type(types: &[DataType]) -> Result<DataType> {
    let (Some(left), Some(right)) = (digits(argument(types, 0)?), digits(argument(types, 1)?)) else {
        return Ok(DataType::Float64);
    };
    let whole = left.0 + right.1;
    let scale = (left.1 + right.0 + right.1 + 1).min(38 - whole).max(6);
    Ok(DataType::Decimal128((whole + scale).min(38) as u8, scale as i8))
}
