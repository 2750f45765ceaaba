//! The conversions in which PostgreSQL gives another value than Spark, whether they are written or implied.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Date32Array, StringArray};
use datafusion::arrow::datatypes::DataType::*;
use datafusion::arrow::datatypes::{DataType, Time64MicrosecondType, Time64NanosecondType, TimeUnit};
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::time_text::TimeText;
use super::times::each_timestamp;
use super::{numbers, plain, text};
use crate::casts::cast_array;
use crate::nested::{holds, map_parts, parts};
use crate::scalar::native::{Native, argument, as_is, convert, each_row, text_at};

/// Gives its argument back. A cast of it is PostgreSQL's, also one that coercion adds.
const VALUE: Native = Native::coercion("pg_value", as_is);

pub(super) const ALL: &[&Native] = &[&VALUE];

fn differs(from: &DataType, to: &DataType) -> bool {
    match (plain(from), plain(to)) {
        (List(from), List(to)) => differs(from.data_type(), to.data_type()),
        (Utf8, to) => matches!(to, Date32 | Timestamp(..) | Time64(_) | Binary),
        (from, Utf8) => {
            !from.is_null() && !from.is_integer() && !holds(&from, |part| matches!(part, Struct(_) | Map(..)))
        }
        (Float32 | Float64, to) => to.is_integer() || to.is_decimal(),
        (Decimal128(_, 1..), to) => to.is_integer(),
        _ => false,
    }
}

/// Marks a value, so that its cast to `to` is PostgreSQL's.
pub fn postgres_value(value: Expr, from: &DataType, to: &DataType) -> Expr {
    if differs(from, to) { VALUE.call([value]) } else { value }
}

/// Whether the value has the mark, and PostgreSQL's cast is not Spark's.
pub(crate) fn is_postgres_cast(value: &Expr, from: &DataType, to: &DataType) -> bool {
    VALUE.is_called_by(value) && differs(from, to)
}

/// Converts values as PostgreSQL does, and fails on one that does not fit.
pub fn postgres_cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if !differs(values.data_type(), to) {
        return cast_array(values, to, false);
    }
    let values = convert(values, &plain(values.data_type()))?;
    let (arguments, wanted) = (std::slice::from_ref(&values), plain(to));
    let time = |row| TimeText::read(text_at(arguments, 0, row)?);
    let converted: ArrayRef = match (values.data_type(), &wanted) {
        (List(_), List(_)) => {
            return map_parts(&values, to, |_, items| postgres_cast(items, argument(parts(to), 0)?.data_type()));
        }
        (Utf8, Binary) => text::cast_to_bytes(arguments)?,
        (Utf8, Date32) => each_row::<Date32Array, _>(arguments, |row| Ok(Some(time(row)?.days)))?,
        (Utf8, Timestamp(_, None)) => each_timestamp(arguments, wanted.clone(), |row| Ok(time(row)?.local()))?,
        (Utf8, Time64(_)) => {
            let nanos = cast_array(&values, &Time64(TimeUnit::Nanosecond), false)?;
            let rounded = |nanos: i64| (nanos as f64 / 1e3).round_ties_even() as i64;
            Arc::new(nanos.as_primitive::<Time64NanosecondType>().unary::<_, Time64MicrosecondType>(rounded))
        }
        (Utf8, _) => each_timestamp(arguments, wanted.clone(), |row| time(row)?.instant())?,
        (_, Utf8) => text::cast_to_text(arguments)?,
        (_, Decimal128(..)) => {
            each_row::<StringArray, _>(arguments, |row| Ok(Some(numbers::sure_digits(&values, row))))?
        }
        (Float32, _) => numbers::round(&[convert(&values, &Float64)?])?,
        _ => numbers::round(arguments)?,
    };
    cast_array(&converted, to, false)
}
