//! Moves timestamps between UTC and a time zone.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNanoType};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use lakewarden_sql::timestamp;

use super::cells::Compiled;
use super::instants::{DAY, LOCAL, SECOND, datetime, each_instant, local, out_of_range, zoned};
use super::intervals::{CALENDAR, Span};
use super::native::{Native, argument, number_at, text_at};
use crate::casts::text::timestamp_in;
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &TO_CLOCK,
    &FROM_CLOCK,
    &Native::strict("_local_at", takes![Timestamp, Text], local, |both| shift(both, &LOCAL, ahead)),
    &INSTANT_AT,
    &INSTANT_AT.tried("_try_instant_at"),
    &SESSION_ZONE,
];

/// The instant that in UTC shows what the zone's clocks show.
pub static TO_CLOCK: Native =
    Native::strict("from_utc_timestamp", takes![Timestamp, Text], zoned, |both| shift(both, &timestamp(), ahead));
pub static FROM_CLOCK: Native =
    Native::strict("to_utc_timestamp", takes![Timestamp, Text], zoned, |both| shift(both, &timestamp(), behind));
static INSTANT_AT: Native =
    Native::strict("_instant_at", takes![Local, Text], zoned, |both| shift(both, &timestamp(), behind));
/// Marks the name `UTC` where it stands for the session's zone.
pub static SESSION_ZONE: Native = Native::coercion("_session_zone", takes![Text]);

/// Takes a text, a zone for a text that names none, and whether to give NULL for one that is no timestamp.
pub static READ_IN_ZONE: Native = Native::nullable("_read_in_zone", takes![Text, Text, Boolean], zoned, |arguments| {
    let mut zones = Compiled::new(known_zone);
    each_instant(arguments, &timestamp(), |arguments, row| {
        let text = text_at(arguments, 0, row)?;
        match timestamp_in(text, Some(zones.get(text_at(arguments, 1, row)?)?)) {
            None if !argument(arguments, 2)?.as_boolean().value(row) => {
                exec_err!("Cannot cast the string '{text}' to timestamp. try_cast gives NULL instead.")
            }
            instant => Ok(instant),
        }
    })
});

/// Takes a timestamp, an interval, how often to add it, a zone, and whether 24 hours count as a day.
/// Days follow the calendar there, and hours the clock.
pub static MOVE_IN_ZONE: Native =
    Native::strict("_move_in_zone", takes![Timestamp, Interval, BigInt, Text, Boolean], zoned, |arguments| {
        let mut zones = Compiled::new(known_zone);
        each_instant(arguments, &timestamp(), |arguments, row| {
            let (start, zone) = (number_at(arguments, 0, row)?, zones.get(text_at(arguments, 3, row)?)?);
            let (span, times) = (Span::at(arguments, 1, row)?, number_at(arguments, 2, row)?);
            let hours = match argument(arguments, 1)?.as_primitive_opt::<IntervalMonthDayNanoType>() {
                Some(spans) if !argument(arguments, 4)?.as_boolean().value(row) => spans.value(row).nanoseconds / 1000,
                _ => span.micros % DAY,
            };
            let days = Span { months: span.months, micros: span.micros - hours };
            let clock = days.after(moved(zone, start, ahead)?, times).ok_or_else(out_of_range)?;
            let end = near(zone, clock, start)?.checked_add(hours.checked_mul(times).ok_or_else(out_of_range)?);
            end.map(Some).ok_or_else(out_of_range)
        })
    });

/// As [`FROM_CLOCK`]. A time that the clocks show twice gets the offset of the third argument.
pub static FROM_CLOCK_NEAR: Native =
    Native::strict("_from_clock_near", takes![Timestamp, Text, Timestamp], zoned, |arguments| {
        let mut zones = Compiled::new(known_zone);
        each_instant(arguments, &timestamp(), |arguments, row| {
            near(zones.get(text_at(arguments, 1, row)?)?, number_at(arguments, 0, row)?, number_at(arguments, 2, row)?)
                .map(Some)
        })
    });

fn near(zone: &Tz, clock: i64, other: i64) -> Result<i64> {
    let instant = clock.saturating_sub(moved(zone, other, ahead)? - other);
    if moved(zone, instant, ahead)? == clock { Ok(instant) } else { moved(zone, clock, behind) }
}

/// A unit of `timestampadd`, as an interval.
pub static UNIT: Native = Native::strict(
    "_unit",
    takes![OnlyText],
    |_| Ok(CALENDAR),
    |names| {
        let units = (0..argument(names, 0)?.len()).map(|row| super::calendar::unit(text_at(names, 0, row)?).map(Some));
        Span::all(units.collect::<Result<Vec<_>>>()?.into_iter(), &CALENDAR)
    },
);

/// Java's old names of three letters.
const SHORT_NAMES: &str = "ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires \
    ART=Africa/Cairo AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare \
    CNT=America/St_Johns CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris EST=-05:00 \
    HST=-10:00 IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia MST=-07:00 \
    NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico \
    PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh UT=UTC Z=UTC";

/// The last year in the tables of `chrono-tz`, which then stays in its last season.
const LAST_YEAR: i32 = 2099;

type Seconds = fn(&Tz, NaiveDateTime) -> i32;

fn ahead(zone: &Tz, time: NaiveDateTime) -> i32 {
    zone.offset_from_utc_datetime(&time).fix().local_minus_utc()
}

fn behind(zone: &Tz, time: NaiveDateTime) -> i32 {
    -local_offset(zone, time)
}

pub fn known_zone(name: &str) -> Result<Tz> {
    zone(name).ok_or_else(|| exec_datafusion_err!("Unknown time zone {name}."))
}

fn moved(zone: &Tz, instant: i64, seconds: Seconds) -> Result<i64> {
    Ok(instant + i64::from(seconds(zone, within_tables(datetime(instant)?))) * SECOND)
}

fn shift(arguments: &[ArrayRef], to: &DataType, seconds: Seconds) -> Result<ArrayRef> {
    let mut zones = Compiled::new(known_zone);
    each_instant(arguments, to, |arguments, row| {
        moved(zones.get(text_at(arguments, 1, row)?)?, number_at(arguments, 0, row)?, seconds).map(Some)
    })
}

/// The seconds by which the zone's clocks are ahead of UTC when they show `time`.
pub(crate) fn local_offset(zone: &Tz, time: NaiveDateTime) -> i32 {
    // A time that a change of the clocks skips or repeats has the offset from before the change.
    let time = within_tables(time);
    let day_before = time.checked_sub_signed(TimeDelta::days(1)).unwrap_or(time);
    let offset = zone.offset_from_local_datetime(&time).earliest();
    offset.unwrap_or_else(|| zone.offset_from_utc_datetime(&day_before)).fix().local_minus_utc()
}

/// The same time in a year that the tables cover, and that has the same calendar.
fn within_tables(time: NaiveDateTime) -> NaiveDateTime {
    if time.year() <= LAST_YEAR {
        return time;
    }
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|first| (first.weekday(), first.leap_year()));
    let twin = (LAST_YEAR - 27..=LAST_YEAR).rfind(|year| calendar(*year) == calendar(time.year()));
    twin.and_then(|year| time.with_year(year)).unwrap_or(time)
}

pub(crate) fn zone(name: &str) -> Option<Tz> {
    let mut short_names = SHORT_NAMES.split_whitespace().filter_map(|pair| pair.split_once('='));
    let name = short_names.find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
    let offset = ["UTC", "GMT", "UT"].into_iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let Some((sign @ ("+" | "-"), clock)) = offset.split_at_checked(1) else { return name.parse().ok() };
    let compact = || clock.split_at_checked(2).filter(|_| clock.len() == 4);
    let (hours, minutes) = clock.split_once(':').or_else(compact).unwrap_or((clock, "0"));
    let number = |digits: &str| digits.parse::<u8>().ok().filter(|_| digits.len() <= 2 && !digits.starts_with('+'));
    let (hours, minutes) = (number(hours)?, number(minutes)?);
    format!("{sign}{hours:02}:{minutes:02}").parse().ok().filter(|_| minutes < 60 && (hours, minutes) <= (18, 0))
}
