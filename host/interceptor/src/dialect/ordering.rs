//! Spark's equality and order. Arrow compares the bits of a float and the fields of an interval.
//!
//! In Spark, -0.0 equals 0.0, every NaN is one value above all numbers, and a day equals 24 hours. So wherever values are
//! compared, sorted, grouped or joined, they are first given one form.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::*;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::functions::native::{Native, argument, as_is, first_type};
use super::nested::{holds, map_parts};
use super::types::sql_type;

const NANOS_A_DAY: i64 = 86_400_000_000_000;

static NORMALIZE: Native =
    Native::strict("normalize", as_is, first_type, |arguments| normalized(argument(arguments, 0)?));

fn has_several_forms(data_type: &DataType) -> bool {
    holds(data_type, |part| part.is_floating() || *part == DataType::Interval(IntervalUnit::MonthDayNano))
}

pub(super) fn require_order(data_type: &DataType) -> Result<()> {
    match holds(data_type, |part| matches!(part, DataType::Map(..))) {
        true => plan_err!("Values of type {} cannot be compared.", sql_type(data_type)),
        false => Ok(()),
    }
}

/// Makes an expression fit to be compared, and says whether that changed it.
pub(super) fn normalize(expr: &mut Expr, schema: &DFSchema) -> Result<bool> {
    if let Expr::Alias(alias) = expr {
        return normalize(&mut alias.expr, schema);
    }
    let is_needed = !NORMALIZE.is_called_by(expr) && has_several_forms(&expr.get_type(schema)?);
    if is_needed {
        *expr = NORMALIZE.call([std::mem::take(expr)]);
    }
    Ok(is_needed)
}

pub(super) fn normalized(values: &ArrayRef) -> Result<ArrayRef> {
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
