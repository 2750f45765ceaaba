//! Arithmetic on intervals, and their fields.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Decimal128Array, Float64Array, Int64Array, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNano};
use datafusion::common::{Result, exec_err, not_impl_err};

use super::cells::value_at;
use super::instants::{DAY, HOUR, MINUTE};
use super::intervals::{CALENDAR, Span, narrow};
use super::native::{argument, convert, each_row};

pub fn is_span(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

impl Span {
    /// Its months or its microseconds, and whether those are months.
    pub(crate) fn amount(self) -> Result<(i64, bool)> {
        match self {
            Self { months: 0, micros } => Ok((micros, false)),
            Self { months, micros: 0 } => Ok((months.into(), true)),
            _ => not_impl_err!("This takes an interval of years and months, or one of days and times, not of both."),
        }
    }

    pub(crate) fn of(amount: i64, in_months: bool) -> Result<Self> {
        Ok(if in_months {
            Self { months: narrow(amount.into())?, micros: 0 }
        } else {
            Self { months: 0, micros: amount }
        })
    }

    pub(crate) fn all(spans: impl Iterator<Item = Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        if matches!(to, DataType::Duration(_)) {
            return convert(&(Arc::new(spans.map(|span| Some(span?.micros)).collect::<Int64Array>()) as _), to);
        }
        let parts =
            |span: Self| IntervalMonthDayNano::new(span.months, (span.micros / DAY) as i32, span.micros % DAY * 1000);
        convert(&(Arc::new(spans.map(|span| span.map(parts)).collect::<IntervalMonthDayNanoArray>()) as _), &CALENDAR)
    }
}

/// Changes the amount of each interval of the first argument.
fn each_amount(arguments: &[ArrayRef], change: impl Fn(i64, usize) -> Result<i64>) -> Result<ArrayRef> {
    let spans = argument(arguments, 0)?;
    let changed = (0..spans.len()).map(|row| {
        if super::cells::any_absent(arguments, row) {
            return Ok(None);
        }
        let (amount, in_months) = Span::at(arguments, 0, row)?.amount()?;
        Span::of(change(amount, row)?, in_months).map(Some)
    });
    Span::all(changed.collect::<Result<Vec<_>>>()?.into_iter(), spans.data_type())
}

/// An interval times a double, or divided by one, rounded half up.
pub(super) fn scaled(spans: &ArrayRef, factors: &ArrayRef, divides: bool) -> Result<ArrayRef> {
    let both = [spans.clone(), factors.clone()];
    each_amount(&both, |amount, row| {
        let factor = value_at::<Float64Type>(&both, 1, row)?;
        let (wide, whole) = (i128::from(amount), factor as i64 as i128);
        narrow(match (divides, whole as f64 == factor) {
            _ if divides && factor == 0.0 => return exec_err!("Division by zero. try_divide gives NULL instead."),
            _ if factor.is_nan() => i128::MAX,
            (false, true) => wide * whole,
            (true, true) => (2 * wide + wide.signum() * whole.abs()) / (2 * whole),
            (false, false) => (amount as f64 * factor).round() as i128,
            (true, false) => (amount as f64 / factor).round() as i128,
        })
    })
}

pub(super) fn absolute(spans: &[ArrayRef]) -> Result<ArrayRef> {
    each_amount(spans, |amount, _| narrow(i128::from(amount).abs()))
}

pub(super) fn signs(spans: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<Float64Array, _>(spans, |row| Ok(Some(Span::at(spans, 0, row)?.amount()?.0.signum() as f64)))
}

/// How often the second interval goes into the first.
pub(super) fn whole_quotient(spans: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<Int64Array, _>(spans, |row| {
        match (Span::at(spans, 0, row)?.amount()?, Span::at(spans, 1, row)?.amount()?) {
            (_, (0, _)) => exec_err!("Division by zero."),
            (left, right) if left.1 == right.1 || left.0 == 0 => {
                narrow(i128::from(left.0) / i128::from(right.0)).map(Some)
            }
            _ => exec_err!("An interval of months cannot be divided by one of days."),
        }
    })
}

/// The type of a field of an interval, by the name of the function that reads it from a timestamp.
pub(super) fn field_type(function: &str) -> Result<DataType> {
    Ok(match function {
        "year" | "day" => DataType::Int32,
        "month" | "hour" | "minute" => DataType::Int8,
        "_second_with_fraction" => DataType::Decimal128(8, 6),
        _ => return not_impl_err!("An interval has the fields YEAR, MONTH, DAY, HOUR, MINUTE and SECOND."),
    })
}

pub(super) fn field(spans: &[ArrayRef], function: &str) -> Result<ArrayRef> {
    let to = field_type(function)?;
    let values = each_row::<Decimal128Array, _>(spans, |row| {
        let Span { months, micros } = Span::at(spans, 0, row)?;
        Ok(Some(i128::from(match function {
            "year" => (months / 12).into(),
            "month" => (months % 12).into(),
            "day" => micros / DAY,
            "hour" => micros % DAY / HOUR,
            "minute" => micros % HOUR / MINUTE,
            _ => micros % MINUTE,
        })))
    })?;
    let raw = if to.is_decimal() { to.clone() } else { DataType::Decimal128(38, 0) };
    convert(&datafusion::arrow::array::make_array(values.to_data().into_builder().data_type(raw).build()?), &to)
}
