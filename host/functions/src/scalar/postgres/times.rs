//! PostgreSQL's arithmetic on dates and timestamps, and their fields.

use chrono::{Datelike, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, Date32Array, Decimal128Array, Int32Array, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use lakewarden_sql::{sql_type, timestamp};

use super::calendar::{Moment, days_of, micros_in, unit, years_in};
use super::intervals::{Span, each_span, is_interval};
use super::{INTERVAL, LOCAL_TIMESTAMP, at, labelled, plain};
use crate::scalar::cells::Compiled;
use crate::scalar::instants::{DAY, HOUR, MINUTE, SECOND, add_months, datetime, out_of_range};
use crate::scalar::native::{Native, argument, each_row, number_at, text_at};

/// Holds the seconds of any timestamp or interval.
const FIELD: DataType = DataType::Decimal128(26, 6);

pub(super) const ALL: &[&Native] = &[
    &Native::strict(
        "pg_extract",
        |types| match plain(argument(types, 1)?) {
            kept if is_interval(&kept) || matches!(kept, DataType::Time64(_)) => Ok(vec![DataType::Utf8, kept]),
            other => Ok(vec![DataType::Utf8, as_timestamp(&other)?]),
        },
        |_| Ok(FIELD),
        extract,
    ),
    &Native::strict(
        "pg_date_trunc",
        |types| match plain(argument(types, 1)?) {
            DataType::Date32 => Ok(vec![DataType::Utf8, timestamp()]),
            other => Ok(vec![DataType::Utf8, as_timestamp(&other)?]),
        },
        |types| argument(types, 1).cloned(),
        |arguments| {
            let mut units = Compiled::new(|name| Ok(unit(name)));
            each_timestamp(arguments, argument(arguments, 1)?.data_type().clone(), |row| {
                truncate(units.get(text_at(arguments, 0, row)?)?, micros_at(arguments, 1, row)?)
            })
        },
    ),
    // Beside an interval, a date is a timestamp.
    &Native::coercion("pg_moment", |types| match plain(argument(types, 0)?) {
        DataType::Date32 => Ok(vec![LOCAL_TIMESTAMP]),
        _ => Ok(vec![argument(types, 0)?.clone()]),
    }),
    &Native::strict("pg_date_minus", minus_operands, difference_type, minus),
    &Native::strict(
        "pg_age",
        |types| Ok(vec![as_timestamp(argument(types, 0)?)?, as_timestamp(argument(types, 1)?)?]),
        |_| Ok(INTERVAL),
        |arguments| each_span(arguments, |row| age(micros_at(arguments, 0, row)?, micros_at(arguments, 1, row)?)),
    ),
    &Native::strict(
        "pg_at_time_zone",
        |types| Ok(vec![zoned(argument(types, 0)?)?, DataType::Utf8]),
        |types| Ok(other_timestamp(argument(types, 0)?)),
        |arguments| at_time_zone(arguments, 0, 1),
    ),
    &Native::strict(
        "pg_timezone",
        |types| Ok(vec![DataType::Utf8, zoned(argument(types, 1)?)?]),
        |types| Ok(other_timestamp(argument(types, 1)?)),
        |arguments| at_time_zone(arguments, 1, 0),
    ),
    &Native::strict(
        "pg_from_epoch",
        |types| Ok(vec![if argument(types, 0)?.is_numeric() { DataType::Float64 } else { timestamp() }]),
        |_| Ok(timestamp()),
        from_epoch,
    ),
];

pub(super) fn as_timestamp(given: &DataType) -> Result<DataType> {
    match plain(given) {
        DataType::Date32 | DataType::Timestamp(_, None) => Ok(LOCAL_TIMESTAMP),
        DataType::Timestamp(..) | DataType::Utf8 | DataType::Null => Ok(timestamp()),
        other => plan_err!("Expected a date or timestamp, not a value of type {}.", sql_type(&other)),
    }
}

pub(super) fn micros_at(arguments: &[ArrayRef], position: usize, row: usize) -> Result<i64> {
    Ok(at::<TimestampMicrosecondType>(argument(arguments, position)?, row))
}

pub(super) fn each_timestamp(
    arguments: &[ArrayRef],
    data_type: DataType,
    mut micros: impl FnMut(usize) -> Result<i64>,
) -> Result<ArrayRef> {
    let values = each_row::<TimestampMicrosecondArray, _>(arguments, |row| micros(row).map(Some))?;
    Ok(labelled::<TimestampMicrosecondType>(&values, data_type))
}

fn extract(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (values, mut units) = (argument(arguments, 1)?, Compiled::new(|name| Ok(unit(name))));
    let fields = each_row::<Decimal128Array, _>(arguments, |row| {
        let name = units.get(text_at(arguments, 0, row)?)?;
        let field = match values.data_type() {
            DataType::Timestamp(..) => timestamp_field(name, Moment::of_micros(micros_at(arguments, 1, row)?)?),
            DataType::Time64(_) => clock_field(name, at::<Time64MicrosecondType>(values, row)),
            _ => interval_field(name, Span::at(values, row)?),
        };
        field.map(Some).ok_or_else(|| exec_datafusion_err!("A {} has no field {name}.", sql_type(values.data_type())))
    })?;
    Ok(labelled::<Decimal128Type>(&fields, FIELD))
}

fn millionths(whole: i64) -> i128 {
    i128::from(whole) * i128::from(SECOND)
}

fn clock_field(name: &str, clock: i64) -> Option<i128> {
    Some(match name {
        "epoch" => clock.into(),
        "hour" => millionths(clock / HOUR),
        "minute" => millionths(clock % HOUR / MINUTE),
        _ => millionths(clock % MINUTE) / i128::from(micros_in(name)?),
    })
}

fn timestamp_field(name: &str, moment: Moment) -> Option<i128> {
    // Years, centuries and millennia are counted without a zero.
    let ordinal = |year: i64, length: i64| (year - 1).div_euclid(length) + i64::from(year > 0);
    Some(millionths(match name {
        "epoch" => return Some((moment.days * DAY + moment.clock).into()),
        "day" => moment.day,
        "dow" => moment.weekday % 7,
        "isodow" => moment.weekday,
        "doy" => moment.day_of_year,
        "week" => moment.iso_week,
        "isoyear" => ordinal(moment.iso_year, 1),
        "month" => moment.month,
        "quarter" => (moment.month + 2) / 3,
        "decade" => moment.year.div_euclid(10),
        "year" | "century" | "millennium" => ordinal(moment.year, years_in(name)?),
        "julian" if moment.clock == 0 => moment.julian_day(),
        "timezone" | "timezone_hour" | "timezone_minute" => 0,
        _ => return clock_field(name, moment.clock),
    }))
}

fn interval_field(name: &str, Span { months, days, micros }: Span) -> Option<i128> {
    Some(millionths(match name {
        // A year has 365.25 days, and a month 30.
        "epoch" => {
            let hours = months / 12 * 8_766 + (months % 12 * 30 + days) * 24;
            return Some(millionths(hours * 3_600) + i128::from(micros));
        }
        "day" => days,
        "month" => months % 12,
        "quarter" if months >= 0 => months % 12 / 3 + 1,
        "year" | "decade" | "century" | "millennium" => months / 12 / years_in(name)?,
        _ => return clock_field(name, micros),
    }))
}

fn truncate(unit: &str, micros: i64) -> Result<i64> {
    let Moment { days, year, month, weekday, clock, .. } = Moment::of_micros(micros)?;
    let days = match (unit, micros_in(unit), years_in(unit)) {
        (_, Some(length), _) => return Ok(micros - clock % length),
        ("day", ..) => Some(days),
        ("week", ..) => Some(days + 1 - weekday),
        ("month", ..) => days_of(year, month, 1),
        ("quarter", ..) => days_of(year, month - (month - 1) % 3, 1),
        ("decade", ..) => days_of(year - year.rem_euclid(10), 1, 1),
        (_, _, Some(years)) => days_of(year - (year - 1).rem_euclid(years), 1, 1),
        _ => return exec_err!("date_trunc has no unit {unit}."),
    };
    Ok(days.ok_or_else(out_of_range)? * DAY)
}

fn minus_operands(types: &[DataType]) -> Result<Vec<DataType>> {
    use DataType::*;
    Ok(match (plain(argument(types, 0)?), plain(argument(types, 1)?)) {
        (Date32 | Utf8 | Null, Date32 | Utf8 | Null) => vec![Date32, Date32],
        (Date32 | Null, days) if days.is_integer() => vec![Date32, Int64],
        (left, span) if is_interval(&span) => vec![as_timestamp(&left)?, span],
        (left, right) => vec![as_timestamp(&left)?, as_timestamp(&right)?],
    })
}

fn difference_type(types: &[DataType]) -> Result<DataType> {
    Ok(match argument(types, 1)? {
        DataType::Date32 => DataType::Int32,
        DataType::Timestamp(..) => INTERVAL,
        _ => argument(types, 0)?.clone(),
    })
}

fn minus(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (left, right) = (argument(arguments, 0)?, argument(arguments, 1)?);
    let less_days = |row, days: i64| {
        let days = i64::from(at::<Date32Type>(left, row)).checked_sub(days);
        days.and_then(|days| i32::try_from(days).ok()).map(Some).ok_or_else(out_of_range)
    };
    match right.data_type() {
        DataType::Date32 => {
            each_row::<Int32Array, _>(arguments, |row| less_days(row, at::<Date32Type>(right, row).into()))
        }
        DataType::Int64 => each_row::<Date32Array, _>(arguments, |row| less_days(row, number_at(arguments, 1, row)?)),
        DataType::Timestamp(..) => each_span(arguments, |row| {
            let micros = micros_at(arguments, 0, row)?.checked_sub(micros_at(arguments, 1, row)?);
            micros.map(Span::of_micros).ok_or_else(out_of_range)
        }),
        _ => each_timestamp(arguments, left.data_type().clone(), |row| {
            let span = Span::at(right, row)?;
            let (moved, days) = (add_months(micros_at(arguments, 0, row)?, -span.months), span.days.checked_mul(DAY));
            moved.and_then(|moved| moved.checked_sub(days?)?.checked_sub(span.micros)).ok_or_else(out_of_range)
        }),
    }
}

/// Field by field. Days are borrowed from the earlier one's month.
fn age(left: i64, right: i64) -> Result<Span> {
    let (late, early) = (Moment::of_micros(left.max(right))?, Moment::of_micros(left.min(right))?);
    let (micros, sign) = (late.clock - early.clock, if left < right { -1 } else { 1 });
    let days = late.day - early.day + micros.div_euclid(DAY);
    let months = (late.year - early.year) * 12 + late.month - early.month - i64::from(days < 0);
    let days = if days < 0 { days + early.days_in_month } else { days };
    Ok(Span { months: sign * months, days: sign * days, micros: sign * micros.rem_euclid(DAY) })
}

fn zoned(given: &DataType) -> Result<DataType> {
    if plain(given) == DataType::Date32 { Ok(timestamp()) } else { as_timestamp(given) }
}

fn other_timestamp(given: &DataType) -> DataType {
    if *given == LOCAL_TIMESTAMP { timestamp() } else { LOCAL_TIMESTAMP }
}

/// PostgreSQL reads `+02:00` as west of Greenwich, and `CET` as an offset without summer time.
fn named_zone(name: &str) -> Result<Tz> {
    match name.to_ascii_uppercase().as_str() {
        "UTC" | "GMT" | "Z" => Ok("UTC".parse()?),
        _ if name.contains('/') => Ok(name.parse()?),
        _ => exec_err!("Name the time zone {name} by its place, as in 'Europe/Berlin'."),
    }
}

fn offset(zone: Tz, instant: i64) -> Result<i64> {
    let time = datetime(instant)?;
    // The tables of `chrono-tz` end then, and after it have no summer time.
    if time.year() > 2099 && zone.to_string() != "UTC" {
        return exec_err!("A zone's name is not supported after 2099. Use from_utc_timestamp or to_utc_timestamp.");
    }
    Ok(i64::from(zone.offset_from_utc_datetime(&time).fix().local_minus_utc()) * SECOND)
}

fn at_time_zone(arguments: &[ArrayRef], time: usize, zone: usize) -> Result<ArrayRef> {
    let (given, mut zones) = (argument(arguments, time)?.data_type(), Compiled::new(named_zone));
    each_timestamp(arguments, other_timestamp(given), |row| {
        let (micros, zone) = (micros_at(arguments, time, row)?, *zones.get(text_at(arguments, zone, row)?)?);
        if *given != LOCAL_TIMESTAMP {
            return Ok(micros + offset(zone, micros)?);
        }
        instant_in(zone, micros)
    })
}

/// A time that the clocks show twice is the later one. One that they skip has the offset from before.
pub(super) fn instant_in(zone: Tz, local: i64) -> Result<i64> {
    let after = offset(zone, local.saturating_add(DAY))?;
    Ok(local - if offset(zone, local - after)? == after { after } else { offset(zone, local - DAY)? })
}

fn from_epoch(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    /// PostgreSQL rounds the time since 2000.
    const SECONDS_TO_2000: i64 = 946_684_800;
    let given = argument(arguments, 0)?;
    if *given.data_type() != DataType::Float64 {
        return Ok(given.clone());
    }
    each_timestamp(arguments, timestamp(), |row| match at::<Float64Type>(given, row) {
        seconds if seconds.abs() < 8e12 => {
            Ok(((seconds - SECONDS_TO_2000 as f64) * 1e6).round_ties_even() as i64 + SECONDS_TO_2000 * SECOND)
        }
        seconds => exec_err!("{seconds} seconds is out of the range of timestamps."),
    })
}
