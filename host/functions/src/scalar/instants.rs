//! Dates and times as microseconds, which reach years that nanoseconds do not.

use chrono::{DateTime, Months, NaiveDateTime};
use datafusion::arrow::array::{Array, ArrayRef, Int64Array};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use lakewarden_sql::timestamp;

use super::native::{convert, each_row};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

pub const LOCAL: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("The date or time is out of range.")
}

pub fn datetime(micros: i64) -> Result<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc()).ok_or_else(out_of_range)
}

pub fn micros(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

/// The 31st becomes the last day of a shorter month.
pub fn add_months(instant: i64, months: i64) -> Option<i64> {
    let (time, count) = (datetime(instant).ok()?, Months::new(u32::try_from(months.unsigned_abs()).ok()?));
    let moved = if months < 0 { time.checked_sub_months(count) } else { time.checked_add_months(count) };
    moved.map(micros)
}

/// The type whose raw values are microseconds.
fn in_micros(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Date32 => DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
        other => other.clone(),
    }
}

/// Replaces each date, timestamp and time with a BIGINT of its microseconds.
pub fn as_micros(arguments: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let raw = |values: &ArrayRef| match values.data_type() {
        // Arrow's cast to a timestamp does not check for overflow.
        DataType::Date32 => {
            let day = Int64Array::new_scalar(DAY);
            Ok(datafusion::arrow::compute::kernels::numeric::mul(&convert(values, &DataType::Int64)?, &day)?)
        }
        own @ (DataType::Timestamp(..) | DataType::Time64(_)) => {
            convert(&convert(values, &in_micros(own))?, &DataType::Int64)
        }
        _ => Ok(values.clone()),
    };
    arguments.iter().map(raw).collect()
}

pub fn from_micros(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert(&convert(values, &in_micros(to))?, to)
}

/// As `each_row`, for a function that reads microseconds and gives them.
pub fn each_instant(
    arguments: &[ArrayRef],
    to: &DataType,
    mut value: impl FnMut(&[ArrayRef], usize) -> Result<Option<i64>>,
) -> Result<ArrayRef> {
    let arguments = as_micros(arguments)?;
    from_micros(&each_row::<Int64Array, _>(&arguments, |row| value(&arguments, row))?, to)
}

pub fn zoned(_: &[DataType]) -> Result<DataType> {
    Ok(timestamp())
}

pub fn local(_: &[DataType]) -> Result<DataType> {
    Ok(LOCAL)
}
