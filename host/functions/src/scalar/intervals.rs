//! Makes intervals, and steps by them.

use std::sync::Arc;

use chrono::Datelike;
use datafusion::arrow::array::{Array, ArrayRef, DurationMicrosecondArray, Int64Array, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::DataType::{self, Date32, Duration, Int64, Interval, Time64, Timestamp};
use datafusion::arrow::datatypes::{
    Decimal128Type, DurationMicrosecondType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};

use super::cells::{any_absent, int_at, value_at};
use super::elements::{Widening, checked_length, common_type, lists};
use super::instants::{DAY, HOUR, MINUTE, add_months, as_micros, datetime, each_instant, from_micros, out_of_range};
use super::native::{Native, argument, as_is, convert, each_row, number_at};
use super::parameters::Parameter;

pub(super) const CALENDAR: DataType = Interval(IntervalUnit::MonthDayNano);
const DAY_TIME: DataType = Duration(TimeUnit::Microsecond);

pub(super) const ALL: &[&Native] = &[
    &MAKE_INTERVAL,
    &MAKE_INTERVAL.tried("try_make_interval"),
    &Native::strict(
        "make_dt_interval",
        |types| with_seconds(types, 3),
        |_| Ok(DAY_TIME),
        |arguments| {
            each_row::<DurationMicrosecondArray, _>(arguments, |row| {
                let days = i128::from(int_at(arguments, 0, row)?) * i128::from(DAY);
                narrow::<i64>(days + clock(arguments, 1, row)?).map(Some)
            })
        },
    ),
    &Native::strict("sequence", steps, |types| Ok(DataType::new_list(argument(types, 0)?.clone(), true)), sequence),
    // DataFusion's `generate_series` gives NULL for a timestamp that nanoseconds cannot hold.
    &Native::strict(
        "_in_nanos",
        as_is,
        |types| argument(types, 0).map(in_nanos),
        |arguments| {
            let values = argument(arguments, 0)?;
            convert(values, &in_nanos(values.data_type()))
        },
    ),
    &Native::strict("date_bin", bins, |types| argument(types, 1).cloned(), date_bin),
];

const MAKE_INTERVAL: Native =
    Native::strict("make_interval", |types| with_seconds(types, 6), |_| Ok(CALENDAR), make_interval);

/// An interval. In UTC, every day has the same length.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(super) months: i32,
    pub(super) micros: i64,
}

impl Span {
    pub(crate) fn at(arguments: &[ArrayRef], position: usize, row: usize) -> Result<Self> {
        let cell = argument(arguments, position)?.slice(row, 1);
        if matches!(cell.data_type(), Duration(_)) {
            let micros = value_at::<DurationMicrosecondType>(&[convert(&cell, &DAY_TIME)?], 0, 0)?;
            return Ok(Self { months: 0, micros });
        }
        let parts = value_at::<IntervalMonthDayNanoType>(&[convert(&cell, &CALENDAR)?], 0, 0)?;
        let micros = i128::from(parts.days) * i128::from(DAY) + i128::from(parts.nanoseconds / 1000);
        Ok(Self { months: parts.months, micros: narrow(micros)? })
    }

    /// Months are added all at once, so that the 31st comes back after a short month.
    pub(super) fn after(self, start: i64, times: i64) -> Option<i64> {
        let start = if self.months == 0 { start } else { add_months(start, times.checked_mul(self.months.into())?)? };
        i64::try_from(i128::from(start) + i128::from(self.micros) * i128::from(times)).ok()
    }
}

pub(super) fn narrow<T: TryFrom<i128>>(wide: i128) -> Result<T> {
    T::try_from(wide).map_err(|_| exec_datafusion_err!("The interval is out of range."))
}

/// So many integers, then seconds as a decimal whose raw value is microseconds.
pub(super) fn with_seconds(types: &[DataType], integers: usize) -> Result<Vec<DataType>> {
    let mut types = super::parameters::expect(types, &vec![Parameter::Int; integers + 1])?;
    types.pop();
    types.push(DataType::Decimal128(18, 6));
    Ok(types)
}

/// The microseconds of the hours at `first`, and of the minutes and seconds after them.
fn clock(arguments: &[ArrayRef], first: usize, row: usize) -> Result<i128> {
    let hours = i128::from(int_at(arguments, first, row)?) * i128::from(HOUR);
    let minutes = i128::from(int_at(arguments, first + 1, row)?) * i128::from(MINUTE);
    Ok(hours + minutes + value_at::<Decimal128Type>(arguments, first + 2, row)?)
}

fn make_interval(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<IntervalMonthDayNanoArray, _>(arguments, |row| {
        let at = |position| int_at(arguments, position, row).map(i128::from);
        let (months, days) = (narrow(at(0)? * 12 + at(1)?)?, narrow(at(2)? * 7 + at(3)?)?);
        Ok(Some(IntervalMonthDayNano::new(months, days, narrow(clock(arguments, 4, row)? * 1000)?)))
    })
}

fn steps(types: &[DataType]) -> Result<Vec<DataType>> {
    let ([first, last] | [first, last, _]) = types else {
        return plan_err!("Expected two bounds, and perhaps a step.");
    };
    match (common_type(first, last, Widening::Tightest)?, types.get(2)) {
        (bounds, step) if bounds.is_integer() && step.is_none_or(|step| step.is_integer() || step.is_null()) => {
            Ok(vec![common_type(&bounds, step.unwrap_or(&bounds), Widening::Tightest)?; types.len()])
        }
        (bounds @ (Date32 | Timestamp(..)), step) => {
            let step = step.map(|step| Parameter::Interval.accept(step)).transpose()?;
            Ok([Some(micro_unit(&bounds)), Some(micro_unit(&bounds)), step].into_iter().flatten().collect())
        }
        _ => plan_err!("sequence takes integers, or dates or timestamps with an interval."),
    }
}

fn micro_unit(given: &DataType) -> DataType {
    if let Timestamp(_, zone) = given { Timestamp(TimeUnit::Microsecond, zone.clone()) } else { given.clone() }
}

fn in_nanos(given: &DataType) -> DataType {
    if let Timestamp(_, zone) = given { Timestamp(TimeUnit::Nanosecond, zone.clone()) } else { given.clone() }
}

fn sequence(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let element = argument(arguments, 0)?.data_type();
    let (arguments, unit) = if element.is_integer() {
        (arguments.iter().map(|values| convert(values, &Int64)).collect::<Result<Vec<_>>>()?, 1)
    } else {
        (as_micros(arguments)?, DAY)
    };
    let (mut items, mut lengths) = (Vec::new(), Vec::new());
    for row in 0..argument(&arguments, 0)?.len() {
        if any_absent(&arguments, row) {
            lengths.push(None);
            continue;
        }
        let (first, last) = (number_at(&arguments, 0, row)?, number_at(&arguments, 1, row)?);
        let step = match arguments.get(2) {
            None => Span { months: 0, micros: if first <= last { unit } else { -unit } },
            Some(_) if element.is_integer() => Span { months: 0, micros: number_at(&arguments, 2, row)? },
            Some(_) => Span::at(&arguments, 2, row)?,
        };
        if *element == Date32 && step.months == 0 && step.micros / DAY == 0 {
            return exec_err!("A sequence of dates needs a step of a day or more.");
        }
        lengths.push(Some(extend(&mut items, first, last, step)?));
    }
    let items: ArrayRef = Arc::new(Int64Array::from(items));
    Ok(Arc::new(lists(&lengths, from_micros(&items, element)?)?))
}

/// Appends one sequence, and gives its length.
fn extend(items: &mut Vec<i64>, first: i64, last: i64, step: Span) -> Result<usize> {
    // No month is shorter, so no sequence is longer.
    let stride = i128::from(step.months) * 28 * i128::from(DAY) + i128::from(step.micros);
    let distance = i128::from(last) - i128::from(first);
    if distance != 0 && distance.signum() != stride.signum() {
        return exec_err!("The step of a sequence must lead from its start to its end.");
    }
    let most = usize::try_from(distance.checked_div(stride).unwrap_or(0) + 1).unwrap_or(usize::MAX);
    let before = items.len();
    checked_length(before.saturating_add(most))?;
    items.try_reserve(most).map_err(|_| exec_datafusion_err!("The sequence is too long."))?;
    let all = (0..most as i64).map_while(|times| step.after(first, times));
    items.extend(all.take_while(|item| if stride < 0 { *item >= last } else { *item <= last }));
    Ok(items.len() - before)
}

/// DataFusion's `date_bin`: the width, the time, and perhaps where a bin starts.
fn bins(types: &[DataType]) -> Result<Vec<DataType>> {
    let ([width, time] | [width, time, _]) = types else { return plan_err!("Expected an interval and a timestamp.") };
    let time = if matches!(time, Timestamp(_, None)) { micro_unit(time) } else { Parameter::Clock.accept(time)? };
    let origin = types.get(2).map(|origin| Parameter::Clock.accept(origin)).transpose()?;
    let width = if width.is_string() { DataType::Utf8 } else { Parameter::Interval.accept(width)? };
    Ok([Some(width), Some(time), origin].into_iter().flatten().collect())
}

fn date_bin(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let to = argument(arguments, 1)?.data_type();
    each_instant(arguments, to, |arguments, row| {
        let (width, time) = (Span::at(arguments, 0, row)?, number_at(arguments, 1, row)?);
        let origin = if arguments.len() > 2 { number_at(arguments, 2, row)? } else { 0 };
        let month = |instant| datetime(instant).map(|time| i64::from(time.year()) * 12 + i64::from(time.month()));
        let bins = match width {
            Span { months: 0, micros: 1.. } => time.saturating_sub(origin).div_euclid(width.micros),
            Span { months: 1.., micros: 0 } => (month(time)? - month(origin)?).div_euclid(width.months.into()),
            _ => return exec_err!("The width of date_bin must be positive, and either in months or shorter units."),
        };
        let start = width.after(origin, bins).filter(|start| *start <= time).or_else(|| width.after(origin, bins - 1));
        let start = start.ok_or_else(out_of_range)?;
        Ok(Some(if matches!(to, Time64(_)) { start.rem_euclid(DAY) } else { start }))
    })
}
