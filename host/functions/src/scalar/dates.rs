//! The fields of dates and times, and steps through the calendar.

use std::sync::Arc;

use chrono::{Datelike, NaiveDate, NaiveTime};
use datafusion::arrow::array::{Array, ArrayRef, Int32Array};
use datafusion::arrow::compute::{DatePart, date_part};
use datafusion::arrow::datatypes::DataType::{Date32, Decimal128, Int32, Int64, Time64};
use datafusion::arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit};
use datafusion::common::{Result, exec_err};
use lakewarden_sql::timestamp;

use super::cells::{Compiled, column, int_at, value_at};
use super::instants::{
    DAY, HOUR, MINUTE, SECOND, add_months, as_micros, datetime, each_instant, micros, out_of_range, zoned,
};
use super::intervals::with_seconds;
use super::native::{Native, argument, constant_text, convert, each_row, number_at, text_at};
use super::spans;
use crate::scalar::parameters::takes;

macro_rules! date_field {
    ($name:literal, $part:ident) => {
        &Native::strict($name, takes![Date], |_| Ok(Int32), |arguments| date_field(arguments, DatePart::$part))
    };
}

macro_rules! clock_field {
    ($name:literal, $unit:expr, $within:expr) => {
        &Native::strict($name, takes![Clock], |_| Ok(Int32), |arguments| clock_field(arguments, $unit, $within))
    };
}

macro_rules! since_epoch {
    ($name:literal, $unit:expr) => {
        &Native::strict($name, takes![OnlyTimestamp], |_| Ok(Int64), |arguments| since_epoch(arguments, $unit))
    };
}

pub(super) const ALL: &[&Native] = &[
    date_field!("year", Year),
    date_field!("_year_of_week", YearISO),
    date_field!("quarter", Quarter),
    date_field!("month", Month),
    date_field!("weekofyear", WeekISO),
    date_field!("day", Day),
    date_field!("dayofyear", DayOfYear),
    date_field!("dayofweek", DayOfWeekSunday1),
    date_field!("weekday", DayOfWeekMonday0),
    date_field!("_iso_day_of_week", DayOfWeekMonday1),
    clock_field!("hour", HOUR, DAY),
    clock_field!("minute", MINUTE, HOUR),
    clock_field!("second", SECOND, MINUTE),
    &Native::strict("_second_with_fraction", takes![Clock], |_| Ok(Decimal128(8, 6)), second_with_fraction),
    since_epoch!("unix_seconds", SECOND),
    since_epoch!("unix_millis", 1000),
    since_epoch!("unix_micros", 1),
    &Native::strict("unix_date", takes![OnlyDate], |_| Ok(Int32), |dates| convert(argument(dates, 0)?, &Int32)),
    &Native::strict("datediff", takes![Date, Date], |_| Ok(Int32), difference),
    &Native::strict(
        "add_months",
        takes![Date, Int],
        |_| Ok(Date32),
        |arguments| {
            each_instant(arguments, &Date32, |arguments, row| {
                add_months(number_at(arguments, 0, row)?, int_at(arguments, 1, row)?).map(Some).ok_or_else(out_of_range)
            })
        },
    ),
    &Native::strict("next_day", takes![Date, Text], |_| Ok(Date32), next_day),
    &Native::nullable("_truncate_time", takes![Timestamp, Text], zoned, |both| truncate(both, &timestamp())),
    &Native::nullable("trunc", takes![Date, Text], |_| Ok(Date32), |both| truncate(both, &Date32)),
    &Native::strict("make_time", |types| with_seconds(types, 2), |_| Ok(TIME), make_time),
];

pub(crate) const TIME: DataType = Time64(TimeUnit::Nanosecond);

/// Takes an interval, and the name of the function that would read the same field of a timestamp.
pub static SPAN_FIELD: Native = Native::shaped(
    "_span_field",
    takes![Interval, OnlyText],
    |_, constants| spans::field_type(constant_text(constants, 1)?),
    |arguments, to| match argument(arguments, 0)?.is_empty() {
        true => Ok(datafusion::arrow::array::new_empty_array(to)),
        false => spans::field(arguments, text_at(arguments, 1, 0)?),
    },
);

/// The function that reads a unit of `date_part`.
pub fn function_for_unit(unit: &str) -> Option<&'static str> {
    Some(match unit.to_lowercase().as_str() {
        "year" | "years" | "y" | "yr" | "yrs" => "year",
        "yearofweek" => "_year_of_week",
        "quarter" | "qtr" => "quarter",
        "month" | "months" | "mon" | "mons" => "month",
        "week" | "weeks" | "w" => "weekofyear",
        "day" | "days" | "d" => "day",
        "dow" | "dayofweek" => "dayofweek",
        "dow_iso" | "dayofweek_iso" => "_iso_day_of_week",
        "doy" => "dayofyear",
        "hour" | "hours" | "h" | "hr" | "hrs" => "hour",
        "minute" | "minutes" | "m" | "min" | "mins" => "minute",
        "second" | "seconds" | "s" | "sec" | "secs" => "_second_with_fraction",
        _ => return None,
    })
}

fn date_field(arguments: &[ArrayRef], part: DatePart) -> Result<ArrayRef> {
    let dates = argument(arguments, 0)?;
    let fields = date_part(dates, part)?;
    if fields.null_count() > dates.null_count() { Err(out_of_range()) } else { Ok(fields) }
}

fn clock_field(arguments: &[ArrayRef], unit: i64, within: i64) -> Result<ArrayRef> {
    let instants = as_micros(arguments)?;
    Ok(Arc::new(column::<Int64Type>(&instants, 0)?.unary::<_, Int32Type>(|at| (at.rem_euclid(within) / unit) as i32)))
}

fn second_with_fraction(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let instants = as_micros(arguments)?;
    let seconds = column::<Int64Type>(&instants, 0)?.unary::<_, Decimal128Type>(|at| i128::from(at.rem_euclid(MINUTE)));
    Ok(Arc::new(seconds.with_precision_and_scale(8, 6)?))
}

fn since_epoch(arguments: &[ArrayRef], unit: i64) -> Result<ArrayRef> {
    let instants = as_micros(arguments)?;
    Ok(Arc::new(column::<Int64Type>(&instants, 0)?.unary::<_, Int64Type>(|at| at.div_euclid(unit))))
}

fn difference(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<Int32Array, _>(arguments, |row| {
        let (end, start) = (value_at::<Date32Type>(arguments, 0, row)?, value_at::<Date32Type>(arguments, 1, row)?);
        end.checked_sub(start).map(Some).ok_or_else(out_of_range)
    })
}

/// Counts from 0 on Monday. 1970 began on a Thursday.
fn weekday(instant: i64) -> i64 {
    (instant.div_euclid(DAY) + 3).rem_euclid(7)
}

fn next_day(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut days = Compiled::new(|name| {
        let name = name.to_lowercase();
        let mut days = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"].into_iter();
        match days.position(|day| day == name || (matches!(name.len(), 2 | 3) && day.starts_with(&name))) {
            Some(day) => Ok(day as i64),
            None => exec_err!("next_day takes a day of the week, such as MO, MON or MONDAY."),
        }
    });
    each_instant(arguments, &Date32, |arguments, row| {
        let (date, wanted) = (number_at(arguments, 0, row)?, *days.get(text_at(arguments, 1, row)?)?);
        Ok(Some(date.saturating_add((7 - (weekday(date) - wanted).rem_euclid(7)) * DAY)))
    })
}

#[derive(Clone, Copy)]
enum Period {
    Micros(i64),
    Week,
    Months(u32),
}

fn period(unit: &str) -> Option<Period> {
    Some(match unit.to_lowercase().as_str() {
        "year" | "yyyy" | "yy" => Period::Months(12),
        "quarter" => Period::Months(3),
        "month" | "mon" | "mm" => Period::Months(1),
        "week" => Period::Week,
        "day" | "dd" => Period::Micros(DAY),
        "hour" => Period::Micros(HOUR),
        "minute" => Period::Micros(MINUTE),
        "second" => Period::Micros(SECOND),
        "millisecond" => Period::Micros(1000),
        "microsecond" => Period::Micros(1),
        _ => return None,
    })
}

/// NULL for a unit that Spark lacks. For dates, it lacks those below a week.
fn truncate(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let mut periods = Compiled::new(|unit| Ok(period(unit)));
    each_instant(arguments, to, |arguments, row| {
        let instant = number_at(arguments, 0, row)?;
        let start = match *periods.get(text_at(arguments, 1, row)?)? {
            Some(Period::Micros(length)) if *to != Date32 => instant.checked_sub(instant.rem_euclid(length)),
            Some(Period::Week) => (instant.div_euclid(DAY) - weekday(instant)).checked_mul(DAY),
            Some(Period::Months(count)) => {
                let time = datetime(instant)?;
                let first = NaiveDate::from_ymd_opt(time.year(), time.month0() / count * count + 1, 1);
                first.map(|first| micros(first.and_time(NaiveTime::MIN)))
            }
            _ => return Ok(None),
        };
        start.map(Some).ok_or_else(out_of_range)
    })
}

fn make_time(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_instant(arguments, &TIME, |arguments, row| {
        let micros = i64::try_from(value_at::<Decimal128Type>(arguments, 2, row)?);
        match (int_at(arguments, 0, row)?, int_at(arguments, 1, row)?, micros) {
            (hour @ 0..24, minute @ 0..60, Ok(micros @ 0..MINUTE)) => Ok(Some(hour * HOUR + minute * MINUTE + micros)),
            _ => Err(out_of_range()),
        }
    })
}
