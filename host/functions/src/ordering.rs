//! Spark's equality and order. Arrow compares the bits of a float and the fields of an interval.
//!
//! In Spark, -0.0 equals 0.0, every NaN is one value above all numbers, and a day equals 24 hours. So wherever values are
//! compared, sorted, grouped or joined, they are first given one form.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::*;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{DFSchema, Result, exec_err, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable};
use lakewarden_sql::{is_variant, sql_type};

use super::nested::{holds, map_parts};
use crate::scalar::native::{Native, argument, as_is, each_row, first_type};

const NANOS_A_DAY: i64 = 86_400_000_000_000;

static NORMALIZE: Native =
    Native::strict("normalize", as_is, first_type, |arguments| normalized(argument(arguments, 0)?));

fn has_several_forms(data_type: &DataType) -> bool {
    holds(data_type, |part| part.is_floating() || *part == DataType::Interval(IntervalUnit::MonthDayNano))
}

pub fn require_order(data_type: &DataType) -> Result<()> {
    match holds(data_type, |part| matches!(part, DataType::Map(..)) || is_variant(part)) {
        true => plan_err!("Values of type {} cannot be compared.", sql_type(data_type)),
        false => Ok(()),
    }
}

/// Gives the first of two intervals, if they can be compared. A month has no fixed number of days.
pub(crate) static COMPARABLE_SPAN: Native = Native::strict("comparable", as_is, first_type, |arguments| {
    let (left, right) = (argument(arguments, 0)?, argument(arguments, 1)?);
    let pairs =
        left.as_primitive::<IntervalMonthDayNanoType>().iter().zip(right.as_primitive::<IntervalMonthDayNanoType>());
    let is_unclear = |(a, b): (IntervalMonthDayNano, IntervalMonthDayNano)| {
        a.months != b.months && (a.days, a.nanoseconds) != (b.days, b.nanoseconds)
    };
    match pairs.filter_map(|(a, b)| a.zip(b)).any(is_unclear) {
        true => exec_err!("An interval of months cannot be compared with one of days."),
        false => Ok(left.clone()),
    }
});

/// Makes an expression fit to be compared, and says whether that changed it.
pub fn normalize(expr: &mut Expr, schema: &DFSchema) -> Result<bool> {
    if let Expr::Alias(alias) = expr {
        return normalize(&mut alias.expr, schema);
    }
    let is_needed = !NORMALIZE.is_called_by(expr) && has_several_forms(&expr.get_type(schema)?);
    if is_needed {
        *expr = NORMALIZE.call([std::mem::take(expr)]);
    }
    Ok(is_needed)
}

/// Arrow would apply `NULLS LAST` inside an array or struct too, where Spark's NULL is always the least. And a window cannot
/// find the peers of one. So it is sorted by a string that has its order.
pub fn flatten_sort_key(key: &mut Expr, schema: &DFSchema) -> Result<()> {
    let data_type = key.get_type(schema)?;
    if data_type.is_nested() {
        require_order(&data_type)?;
        *key = SORT_KEY.call([std::mem::take(key)]);
    }
    Ok(())
}

static SORT_KEY: Native = Native::strict(
    "sort_key",
    as_is,
    |_| Ok(DataType::Utf8),
    |arguments| {
        let values = normalized(argument(arguments, 0)?)?;
        let rows = RowConverter::new(vec![SortField::new(values.data_type().clone())])?.convert_columns(&[values])?;
        each_row::<StringArray, _>(arguments, |row| {
            Ok(Some(rows.row(row).data().iter().copied().map(char::from).collect::<String>()))
        })
    },
);

pub fn normalized(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        other if !has_several_forms(other) => values.clone(),
        DataType::Float32 => Arc::new(
            values
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|n| if n.is_nan() { f32::NAN } else { n + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            values
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|n| if n.is_nan() { f64::NAN } else { n + 0.0 }),
        ),
        DataType::Interval(_) => {
            Arc::new(values.as_primitive::<IntervalMonthDayNanoType>().unary::<_, IntervalMonthDayNanoType>(|span| {
                let days = span.days.saturating_add(span.nanoseconds.div_euclid(NANOS_A_DAY) as i32);
                IntervalMonthDayNano::new(span.months, days, span.nanoseconds.rem_euclid(NANOS_A_DAY))
            }))
        }
        nested => map_parts(values, nested, |_, part| normalized(part))?,
    })
}
