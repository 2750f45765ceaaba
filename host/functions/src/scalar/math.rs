//! Spark's functions on doubles. DataFusion keeps a FLOAT's width, and fails or differs at the edges.
//!
//! `libm` descends from fdlibm, as Java's `StrictMath` does, and so nearly always agrees with it in the last digit.

use std::f64::consts::LN_2;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int64Array};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, exec_err};

use super::cells::{column, value_at};
use super::intervals::Span;
use super::logarithms::{acosh, asinh, atanh, ln, log10};
use super::native::{Native, argument, each_row};
use super::parameters::Parameter::{BigInt, Double, Interval};
use super::parameters::expect;
use crate::scalar::parameters::takes;

macro_rules! unary {
    ($name:literal, $function:expr) => {
        &Native::strict($name, takes![Double], double, |arguments| unary(arguments, $function))
    };
}

macro_rules! binary {
    ($name:literal, $function:expr) => {
        &Native::strict($name, takes![Double, Double], double, |arguments| binary(arguments, $function))
    };
}

macro_rules! logarithm {
    ($name:literal, $function:expr) => {
        &Native::nullable($name, takes![Double], double, |arguments| logarithm(arguments, $function))
    };
}

pub(super) const ALL: &[&Native] = &[
    unary!("acos", libm::acos),
    unary!("acosh", acosh),
    unary!("asin", libm::asin),
    unary!("asinh", asinh),
    unary!("atan", libm::atan),
    unary!("atanh", atanh),
    unary!("cbrt", libm::cbrt),
    unary!("cos", f64::cos),
    unary!("cosh", cosh),
    unary!("cot", |x| 1.0 / x.tan()),
    unary!("csc", |x| 1.0 / x.sin()),
    unary!("degrees", f64::to_degrees),
    unary!("exp", libm::exp),
    unary!("expm1", libm::expm1),
    unary!("radians", f64::to_radians),
    unary!("rint", f64::round_ties_even),
    unary!("sec", |x| 1.0 / x.cos()),
    unary!("sin", f64::sin),
    unary!("sinh", libm::sinh),
    unary!("sqrt", f64::sqrt),
    unary!("tan", f64::tan),
    unary!("tanh", tanh),
    logarithm!("ln", ln),
    logarithm!("log10", log10),
    logarithm!("log2", |x| ln(x) / LN_2),
    &Native::nullable("log1p", takes![Double], double, |arguments| {
        let defined = |x: f64| (x > -1.0 || x.is_nan()).then(|| unsigned_nan(libm::log1p(x)));
        Ok(Arc::new(column::<Float64Type>(arguments, 0)?.unary_opt::<_, Float64Type>(defined)))
    }),
    // Adding zero turns -0.0 into 0.0.
    binary!("atan2", |y, x| libm::atan2(y + 0.0, x + 0.0)),
    binary!("hypot", libm::hypot),
    // C gives 1 where Java gives NaN.
    binary!("pow", |x, y| if x.abs() == 1.0 && !y.is_finite() { f64::NAN } else { libm::pow(x, y) }),
    binary!("_ratio", |x, y| x / y),
    &Native::nullable("width_bucket", bounds, |_| Ok(DataType::Int64), width_bucket),
];

// `libm` has changed the formulas of the next two.

fn cosh(x: f64) -> f64 {
    let grown = libm::exp(x.abs());
    if (LN_2 / 2.0..22.0).contains(&x.abs()) { 0.5 * grown + 0.5 / grown } else { libm::cosh(x) }
}

fn tanh(x: f64) -> f64 {
    if x.abs() >= 1.0 {
        return libm::tanh(x);
    }
    let shrunk = libm::expm1(-2.0 * x.abs());
    (shrunk / (shrunk + 2.0)).copysign(x)
}

fn double(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::Float64)
}

/// The processor may set a NaN's sign, which would put it first in Arrow's order.
fn unsigned_nan(x: f64) -> f64 {
    if x.is_nan() { f64::NAN } else { x }
}

fn unary(arguments: &[ArrayRef], function: fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(column::<Float64Type>(arguments, 0)?.unary::<_, Float64Type>(|x| unsigned_nan(function(x)))))
}

fn binary(arguments: &[ArrayRef], function: fn(f64, f64) -> f64) -> Result<ArrayRef> {
    let (left, right) = (column::<Float64Type>(arguments, 0)?, column::<Float64Type>(arguments, 1)?);
    Ok(Arc::new(compute::binary::<_, _, _, Float64Type>(left, right, |x, y| unsigned_nan(function(x, y)))?))
}

/// NULL at and below zero.
fn logarithm(arguments: &[ArrayRef], function: fn(f64) -> f64) -> Result<ArrayRef> {
    let defined = |x: f64| (x > 0.0 || x.is_nan()).then(|| unsigned_nan(function(x)));
    Ok(Arc::new(column::<Float64Type>(arguments, 0)?.unary_opt::<_, Float64Type>(defined)))
}

pub(super) fn bounds(types: &[DataType]) -> Result<Vec<DataType>> {
    let kind = if types.iter().any(super::spans::is_span) { Interval } else { Double };
    expect(types, &[kind, kind, kind, BigInt])
}

/// The value and the two bounds, as numbers.
fn measures(arguments: &[ArrayRef], row: usize) -> Result<[f64; 3]> {
    if argument(arguments, 0)?.data_type().is_floating() {
        let at = |position| value_at::<Float64Type>(arguments, position, row);
        return Ok([at(0)?, at(1)?, at(2)?]);
    }
    let spans = [Span::at(arguments, 0, row)?, Span::at(arguments, 1, row)?, Span::at(arguments, 2, row)?];
    if spans.iter().any(|span| span.months != 0) && spans.iter().any(|span| span.micros != 0) {
        return exec_err!("width_bucket cannot mix months with days or times.");
    }
    Ok(spans.map(|span| f64::from(span.months) + span.micros as f64))
}

pub(super) fn width_bucket(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<Int64Array, _>(arguments, |row| {
        let ([value, first, last], buckets) = (measures(arguments, row)?, value_at::<Int64Type>(arguments, 3, row)?);
        if !(1..i64::MAX).contains(&buckets) || value.is_nan() || !first.is_finite() || !last.is_finite() {
            return Ok(None);
        }
        // Bounds that fall are the mirror image of bounds that rise.
        let (value, first, last) = if first > last { (-value, -first, -last) } else { (value, first, last) };
        Ok((first < last).then(|| match value {
            _ if value < first => 0,
            _ if value >= last => buckets + 1,
            _ => ((buckets as f64 * (value - first) / (last - first)) as i64).saturating_add(1),
        }))
    })
}
