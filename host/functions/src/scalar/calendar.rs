//! Makes timestamps, and measures and moves them by named units.

use std::sync::Arc;

use chrono::{Datelike, NaiveDate, NaiveTime};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, StructArray};
use datafusion::arrow::datatypes::DataType::{Float64, Int64};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, Fields};
use datafusion::common::{Result, exec_err, plan_err};
use lakewarden_sql::timestamp;

use super::cells::{Compiled, any_absent, int_at, value_at};
use super::dates::TIME;
use super::elements::{checked_length, lists};
use super::instants::*;
use super::intervals::{Span, with_seconds};
use super::native::{Native, argument, each_row, number_at, text_at};
use super::parameters::{Parameter, expect};
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &MAKE_LOCAL,
    &MAKE_LOCAL.tried("_try_make_local"),
    &Native::strict("_date_at", takes![OnlyDate, Time], local, |arguments| {
        each_instant(arguments, &LOCAL, |both, row| Ok(Some(number_at(both, 0, row)? + number_at(both, 1, row)?)))
    }),
    &Native::strict("_from_epoch", takes![Whole, BigInt], zoned, |arguments| {
        each_instant(arguments, &timestamp(), |both, row| {
            number_at(both, 0, row)?.checked_mul(number_at(both, 1, row)?).map(Some).ok_or_else(out_of_range)
        })
    }),
    &Native::strict(
        "time_from_micros",
        takes![Whole],
        |_| Ok(TIME),
        |arguments| {
            each_instant(arguments, &TIME, |micros, row| match number_at(micros, 0, row)? {
                time @ 0..DAY => Ok(Some(time)),
                _ => Err(out_of_range()),
            })
        },
    ),
    &Native::strict("time_to_micros", takes![Time], |_| Ok(Int64), |times| argument(&as_micros(times)?, 0).cloned()),
    &Native::strict("months_between", takes![Timestamp, Timestamp, Boolean], |_| Ok(Float64), months_between),
    &Native::strict("timestampadd", movable, |types| argument(types, 2).cloned(), add),
    &Native::strict("timestampdiff", takes![OnlyText, Timestamp, Timestamp], |_| Ok(Int64), difference),
    &Native::strict("time_diff", takes![OnlyText, Time, Time], |_| Ok(Int64), difference),
    &Native::strict(
        "_windows",
        windowed,
        |types| Ok(DataType::new_list(DataType::Struct(bounds(argument(types, 0)?)), true)),
        windows,
    ),
];

const MAKE_LOCAL: Native = Native::strict(
    "_make_local",
    |types| with_seconds(types, 5),
    local,
    |arguments| {
        each_instant(arguments, &LOCAL, |arguments, row| {
            let part = |position| u32::try_from(int_at(arguments, position, row).ok()?).ok();
            // A 60th second without a fraction is the start of the next minute.
            let seconds =
                i64::try_from(value_at::<Decimal128Type>(arguments, 5, row)?).ok().filter(|n| (0..=MINUTE).contains(n));
            let year = i32::try_from(int_at(arguments, 0, row)?).ok();
            let time = || {
                let date = NaiveDate::from_ymd_opt(year?, part(1)?, part(2)?)?;
                Some(micros(date.and_time(NaiveTime::from_hms_opt(part(3)?, part(4)?, 0)?)) + seconds?)
            };
            time().map(Some).ok_or_else(out_of_range)
        })
    },
);

fn months_between(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let arguments = as_micros(arguments)?;
    each_row::<Float64Array, _>(&arguments, |row| {
        let parts = |position| {
            let instant = number_at(&arguments, position, row)?;
            let time = datetime(instant)?;
            let is_last = time.date().succ_opt().is_none_or(|next| next.day() == 1);
            let seconds = i64::from(time.day()) * (DAY / SECOND) + instant.rem_euclid(DAY) / SECOND;
            Result::<_>::Ok((time.year() * 12 + time.month() as i32, time.day(), is_last, seconds))
        };
        let (end, start) = (parts(0)?, parts(1)?);
        let months = f64::from(end.0 - start.0);
        if end.1 == start.1 || (end.2 && start.2) {
            return Ok(Some(months));
        }
        let exact = months + (end.3 - start.3) as f64 / (31 * DAY / SECOND) as f64;
        let rounds = argument(&arguments, 2)?.as_boolean().value(row);
        Ok(Some(if rounds { (exact * 1e8 + 0.5).floor() / 1e8 } else { exact }))
    })
}

/// The length of one of the units that `timestampadd` and its kin take.
pub(super) fn unit(name: &str) -> Result<Span> {
    let (months, micros) = match name.to_lowercase().as_str() {
        "year" => (12, 0),
        "quarter" => (3, 0),
        "month" => (1, 0),
        "week" => (0, 7 * DAY),
        "day" | "dayofyear" => (0, DAY),
        "hour" => (0, HOUR),
        "minute" => (0, MINUTE),
        "second" => (0, SECOND),
        "millisecond" => (0, 1000),
        "microsecond" => (0, 1),
        _ => return plan_err!("{name} is no unit of time. Write one such as YEAR, DAY or SECOND."),
    };
    Ok(Span { months, micros })
}

/// A timestamp without a zone stays one.
fn as_timestamp(given: &DataType) -> Result<DataType> {
    if matches!(given, DataType::Timestamp(_, None)) { Ok(LOCAL) } else { Parameter::Timestamp.accept(given) }
}

fn movable(types: &[DataType]) -> Result<Vec<DataType>> {
    let mut wanted = expect(types, &[Parameter::OnlyText, Parameter::BigInt, Parameter::Timestamp])?;
    wanted.splice(2.., [as_timestamp(argument(types, 2)?)?]);
    Ok(wanted)
}

fn add(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut units = Compiled::new(unit);
    each_instant(arguments, argument(arguments, 2)?.data_type(), |arguments, row| {
        let step = units.get(text_at(arguments, 0, row)?)?;
        step.after(number_at(arguments, 2, row)?, number_at(arguments, 1, row)?).map(Some).ok_or_else(out_of_range)
    })
}

/// Whole units, cut toward zero.
fn difference(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (arguments, mut units) = (as_micros(arguments)?, Compiled::new(unit));
    each_row::<Int64Array, _>(&arguments, |row| {
        let step = *units.get(text_at(&arguments, 0, row)?)?;
        let (start, end) = (number_at(&arguments, 1, row)?, number_at(&arguments, 2, row)?);
        if step.months == 0 {
            return Ok(Some(end.checked_sub(start).ok_or_else(out_of_range)? / step.micros));
        }
        // A day counts only once its time of day is reached.
        let (clock, days) = (end.rem_euclid(DAY) - start.rem_euclid(DAY), end.div_euclid(DAY) - start.div_euclid(DAY));
        let end = if clock.signum() == -days.signum() { end - days.signum() * DAY } else { end };
        let place = |instant| {
            datetime(instant)
                .map(|time| (i64::from(time.year()) * 12 + i64::from(time.month())) * 32 + i64::from(time.day()))
        };
        Ok(Some((place(end)? - place(start)?) / 32 / i64::from(step.months)))
    })
}

/// A time, and then the length of a window, its step and its offset.
fn windowed(types: &[DataType]) -> Result<Vec<DataType>> {
    let mut wanted =
        expect(types, &[Parameter::Timestamp, Parameter::Interval, Parameter::Interval, Parameter::Interval])?;
    wanted.splice(..1, [as_timestamp(argument(types, 0)?)?]);
    Ok(wanted)
}

fn bounds(time: &DataType) -> Fields {
    ["start", "end"].map(|name| Field::new(name, time.clone(), true)).to_vec().into()
}

/// The windows that hold each time.
fn windows(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (to, arguments) = (argument(arguments, 0)?.data_type(), as_micros(arguments)?);
    let (mut starts, mut ends, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..argument(&arguments, 0)?.len() {
        if any_absent(&arguments, row) {
            lengths.push(None);
            continue;
        }
        let [length, step, offset] =
            [Span::at(&arguments, 1, row)?, Span::at(&arguments, 2, row)?, Span::at(&arguments, 3, row)?];
        if [length, step, offset].iter().any(|span| span.months != 0) || !(1..=length.micros).contains(&step.micros) {
            return exec_err!("A window is measured in weeks or shorter units, and its step is at most its length.");
        }
        let time = number_at(&arguments, 0, row)?;
        let into = time.saturating_sub(offset.micros).rem_euclid(step.micros);
        let count = ((length.micros - into - 1) / step.micros + 1) as usize;
        checked_length(starts.len().saturating_add(count))?;
        for back in 0..count as i64 {
            let start = time.checked_sub(into + back * step.micros).ok_or_else(out_of_range)?;
            starts.push(start);
            ends.push(start.checked_add(length.micros).ok_or_else(out_of_range)?);
        }
        lengths.push(Some(count));
    }
    let column = |instants: Vec<i64>| from_micros(&(Arc::new(Int64Array::from(instants)) as _), to);
    let items = StructArray::try_new(bounds(to), vec![column(starts)?, column(ends)?], None)?;
    Ok(Arc::new(lists(&lengths, Arc::new(items))?))
}
