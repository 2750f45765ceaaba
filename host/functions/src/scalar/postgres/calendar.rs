//! The fields of a moment, and PostgreSQL's names for units. The year 0 is 1 BC.

use chrono::{Datelike, NaiveDate};
use datafusion::common::Result;

use crate::scalar::instants::{DAY, HOUR, MINUTE, SECOND, datetime};

/// Days since 1970.
pub(super) fn days_of(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)?;
    Some(date.to_epoch_days().into())
}

#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// Since 1970.
    pub(super) days: i64,
    pub(super) year: i64,
    pub(super) month: i64,
    pub(super) day: i64,
    pub(super) days_in_month: i64,
    pub(super) day_of_year: i64,
    /// Monday is 1, and Sunday 7.
    pub(super) weekday: i64,
    pub(super) iso_year: i64,
    pub(super) iso_week: i64,
    /// Microseconds since midnight.
    pub(super) clock: i64,
}

impl Moment {
    pub(super) fn of_micros(micros: i64) -> Result<Self> {
        let date = datetime(micros)?.date();
        Ok(Self {
            days: micros.div_euclid(DAY),
            year: date.year().into(),
            month: date.month().into(),
            day: date.day().into(),
            days_in_month: date.num_days_in_month().into(),
            day_of_year: date.ordinal().into(),
            weekday: date.weekday().number_from_monday().into(),
            iso_year: date.iso_week().year().into(),
            iso_week: date.iso_week().week().into(),
            clock: micros.rem_euclid(DAY),
        })
    }

    pub(super) fn julian_day(self) -> i64 {
        self.days + 2_440_588
    }
}

/// The first name of each unit is the one that the code uses.
const UNITS: [&str; 13] = [
    "microsecond microseconds us usec usecs useconds",
    "millisecond milliseconds ms msec msecs mseconds",
    "second seconds s sec secs",
    "minute minutes m min mins",
    "hour hours h hr hrs",
    "day days d",
    "week weeks w",
    "month months mon mons",
    "quarter qtr",
    "year years y yr yrs",
    "decade decades dec decs",
    "century centuries c cent",
    "millennium millennia mil mils",
];

/// A name that is no unit's comes back as it was, in lower case.
pub(super) fn unit(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let names = UNITS.iter().find(|names| names.split(' ').any(|known| known == name));
    names.and_then(|names| names.split(' ').next()).map_or(name, str::to_owned)
}

/// The length of a unit that is shorter than a day.
pub(super) fn micros_in(unit: &str) -> Option<i64> {
    let lengths = [("microsecond", 1), ("millisecond", 1_000), ("second", SECOND), ("minute", MINUTE), ("hour", HOUR)];
    lengths.into_iter().find(|(name, _)| *name == unit).map(|(_, micros)| micros)
}

pub(super) fn years_in(unit: &str) -> Option<i64> {
    let lengths = [("year", 1), ("decade", 10), ("century", 100), ("millennium", 1_000)];
    lengths.into_iter().find(|(name, _)| *name == unit).map(|(_, years)| years)
}
