//! PostgreSQL's intervals: how they are written, scaled and compared.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{
    DataType, DurationMicrosecondType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use lakewarden_sql::sql_type;

use super::calendar::{micros_in, unit, years_in};
use super::{INTERVAL, at, plain};
use crate::scalar::instants::DAY;
use crate::scalar::native::{Native, argument, each_row};

pub(super) const ALL: &[&Native] = &[
    &Native::strict(
        "pg_interval",
        readable,
        |_| Ok(INTERVAL),
        |arguments| each_span(arguments, |row| Span::at(argument(arguments, 0)?, row)),
    ),
    // What intervals are compared by. Arrow compares part by part, so that 25 hours would be less than a day.
    &Native::strict(
        "pg_interval_length",
        readable,
        |_| Ok(DataType::Int64),
        |arguments| {
            each_row::<Int64Array, _>(arguments, |row| {
                let Span { months, days, micros } = Span::at(argument(arguments, 0)?, row)?;
                let length = (months * 30 + days).checked_mul(DAY).and_then(|whole| whole.checked_add(micros));
                length.map(Some).ok_or_else(|| exec_datafusion_err!("{TOO_LONG}"))
            })
        },
    ),
];

const TOO_LONG: &str = "The interval is too long.";

pub(super) fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

fn readable(types: &[DataType]) -> Result<Vec<DataType>> {
    match plain(argument(types, 0)?) {
        DataType::Null => Ok(vec![INTERVAL]),
        given if is_interval(&given) || given.is_string() => Ok(vec![given]),
        other => plan_err!("Expected an interval, not a value of type {}.", sql_type(&other)),
    }
}

pub(super) fn each_span(arguments: &[ArrayRef], span: impl Fn(usize) -> Result<Span>) -> Result<ArrayRef> {
    each_row::<IntervalMonthDayNanoArray, _>(arguments, |row| {
        let Span { months, days, micros } = span(row)?;
        match (i32::try_from(months), i32::try_from(days), micros.checked_mul(1_000)) {
            (Ok(months), Ok(days), Some(nanos)) => Ok(Some(IntervalMonthDayNano::new(months, days, nanos))),
            _ => exec_err!("{TOO_LONG}"),
        }
    })
}

#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub(super) months: i64,
    pub(super) days: i64,
    pub(super) micros: i64,
}

impl Span {
    /// The difference of two timestamps counts whole days.
    pub(super) fn of_micros(micros: i64) -> Self {
        Self { months: 0, days: micros / DAY, micros: micros % DAY }
    }

    pub(super) fn at(values: &dyn Array, row: usize) -> Result<Self> {
        match values.data_type() {
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                let IntervalMonthDayNano { months, days, nanoseconds } = at::<IntervalMonthDayNanoType>(values, row);
                Ok(Self { months: months.into(), days: days.into(), micros: nanoseconds / 1_000 })
            }
            DataType::Duration(TimeUnit::Microsecond) => {
                Ok(Self::of_micros(at::<DurationMicrosecondType>(values, row)))
            }
            DataType::Utf8 => {
                let text = values.as_string::<i32>().value(row);
                let span = Self::read(&text.trim().to_ascii_lowercase());
                span.ok_or_else(|| exec_datafusion_err!("'{text}' is no interval. Write it as '1 day 02:03:04'."))
            }
            other => exec_err!("Expected an interval, not a value of type {}.", sql_type(other)),
        }
    }

    /// What is left of a month goes into days of which it has 30, and what is left of a day into the time.
    pub(super) fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        let to_micros = |amount: f64| (amount * 1e6).round_ties_even() / 1e6;
        let [months, days, micros] = [self.months, self.days, self.micros].map(|part| scale(part as f64));
        if ![months, days, micros].iter().all(|part| part.abs() < 4e18) {
            return exec_err!("{TOO_LONG}");
        }
        let spare_days = to_micros(months.fract() * 30.0);
        let spare_seconds = to_micros((days.fract() + spare_days.fract()) * 86_400.0);
        Ok(Self {
            months: months as i64,
            days: days as i64 + spare_days as i64 + (spare_seconds / 86_400.0) as i64,
            micros: (micros + spare_seconds % 86_400.0 * 1e6).round_ties_even() as i64,
        })
    }

    fn read(text: &str) -> Option<Self> {
        if let Some(iso) = text.strip_prefix('p') {
            let (date, time) = iso.split_once('t').unwrap_or((iso, ""));
            return Self::read_parts(&format!("{} {time}", date.replace('m', "mon")));
        }
        match text.strip_suffix(" ago") {
            Some(past) => Self::read_parts(past)?.scaled(|part| -part).ok(),
            None => Self::read_parts(text),
        }
    }

    fn read_parts(text: &str) -> Option<Self> {
        let (mut rest, mut span) = (text.trim_start_matches('@').trim(), None::<Self>);
        while !rest.is_empty() {
            let is_numeric = |c: char| c.is_ascii_digit() || "+-.:".contains(c);
            let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
            let after = after.trim_start();
            let (name, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
            let sum = span.get_or_insert_default();
            rest = after.trim_start_matches([' ', ',']);
            match name {
                "" if number.contains(':') => sum.add_clock(number)?,
                "" if rest.is_empty() => sum.add(number, "second")?,
                "" if rest.split(' ').next()?.contains(':') => sum.add(number, "day")?,
                _ => sum.add(number, &unit(name))?,
            }
        }
        span
    }

    fn add_clock(&mut self, clock: &str) -> Option<()> {
        let sign = if clock.starts_with('-') { "-" } else { "" };
        let parts: Vec<_> = clock.strip_prefix(['+', '-']).unwrap_or(clock).split(':').collect();
        let units = match parts.as_slice() {
            [_, seconds] if seconds.contains('.') => ["minute", "second"].as_slice(),
            [_, _] | [_, _, _] => ["hour", "minute", "second"].as_slice(),
            _ => return None,
        };
        parts.iter().zip(units).try_for_each(|(count, unit)| self.add(&format!("{sign}{count}"), unit))
    }

    fn add(&mut self, number: &str, unit: &str) -> Option<()> {
        let amount = number.parse::<f64>().ok().filter(|amount| amount.abs() < 9e15)?;
        let (whole, fraction) = (amount as i64, amount.fract());
        let in_days = |days: f64| (days as i64, (days.fract() * DAY as f64).round() as i64);
        let (months, days, (spare_days, micros)) = match (unit, micros_in(unit), years_in(unit)) {
            (_, Some(each), _) => {
                (0, 0, (0, whole.checked_mul(each)?.checked_add((fraction * each as f64).round() as i64)?))
            }
            (_, _, Some(years)) => {
                let spare_months = (fraction * (years * 12) as f64).round_ties_even() as i64;
                (whole.checked_mul(years * 12)?.checked_add(spare_months)?, 0, (0, 0))
            }
            ("month", ..) => (whole, 0, in_days(fraction * 30.0)),
            ("week", ..) => (0, whole * 7, in_days(fraction * 7.0)),
            ("day", ..) => (0, whole, in_days(fraction)),
            _ => return None,
        };
        self.months = i32::try_from(self.months.checked_add(months)?).ok()?.into();
        self.days = i32::try_from(self.days + days + spare_days).ok()?.into();
        self.micros = self.micros.checked_add(micros)?;
        Some(())
    }
}
