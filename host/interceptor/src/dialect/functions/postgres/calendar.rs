//! The Gregorian calendar, and PostgreSQL's names for its units. The year 0 is 1 BC.

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

const DAYS_IN_400_YEARS: i64 = 146_097;
/// From March 1 of the year 0. A year that starts in March has its leap day at the end.
const DAYS_TO_1970: i64 = 719_468;

/// Days since 1970. A month past 12, or before 1, is one of another year.
pub(super) fn days_of(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = (year + (month - 3).div_euclid(12), (month - 3).rem_euclid(12));
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 + day - 1 - DAYS_TO_1970
}

pub(super) fn days_in_month(year: i64, month: i64) -> i64 {
    days_of(year, month + 1, 1) - days_of(year, month, 1)
}

#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// Since 1970.
    pub(super) days: i64,
    pub(super) year: i64,
    pub(super) month: i64,
    pub(super) day: i64,
    /// Microseconds since midnight.
    pub(super) clock: i64,
}

impl Moment {
    pub(super) fn of_days(days: i64) -> Self {
        let since = days + DAYS_TO_1970;
        let (cycles, rest) = (since.div_euclid(DAYS_IN_400_YEARS), since.rem_euclid(DAYS_IN_400_YEARS));
        let year = cycles * 400 + (rest - rest / 1_460 + rest / 36_524 - rest / 146_096) / 365;
        let since_march = days - days_of(year, 3, 1);
        let months = (5 * since_march + 2) / 153;
        let day = since_march - (153 * months + 2) / 5 + 1;
        Self { days, year: year + (months + 2) / 12, month: (months + 2) % 12 + 1, day, clock: 0 }
    }

    pub(super) fn of_micros(micros: i64) -> Self {
        Self { clock: micros.rem_euclid(DAY), ..Self::of_days(micros.div_euclid(DAY)) }
    }

    /// Monday is 1, and Sunday 7.
    pub(super) fn weekday(self) -> i64 {
        (self.days + 3).rem_euclid(7) + 1
    }

    pub(super) fn day_of_year(self) -> i64 {
        self.days - days_of(self.year, 1, 1) + 1
    }

    /// The year and the week, which are those of the week's Thursday.
    pub(super) fn iso_week(self) -> (i64, i64) {
        let thursday = Self::of_days(self.days + 4 - self.weekday());
        (thursday.year, (thursday.day_of_year() + 6) / 7)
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

#[cfg(test)]
mod tests {
    use datafusion::arrow::temporal_conversions::date32_to_datetime;

    use super::*;

    #[test]
    fn days_and_dates_agree_with_arrows() {
        for days in (0..2_000).chain((-719_000..2_900_000).step_by(97)) {
            let Moment { year, month, day, .. } = Moment::of_days(days.into());
            assert_eq!(format!("{year:04}-{month:02}-{day:02}"), date32_to_datetime(days).unwrap().date().to_string());
            assert_eq!(days_of(year, month, day), i64::from(days));
        }
    }
}
