//! Moves timestamps between UTC and a time zone.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, exec_datafusion_err};
use lakewarden_sql::timestamp;

use super::cells::Compiled;
use super::instants::{SECOND, datetime, each_instant, zoned};
use super::native::{Native, number_at, text_at};
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::strict("from_utc_timestamp", takes![Timestamp, Text], zoned, |arguments| {
        shift(arguments, |zone, time| zone.offset_from_utc_datetime(&time).fix().local_minus_utc())
    }),
    &Native::strict("to_utc_timestamp", takes![Timestamp, Text], zoned, |arguments| {
        shift(arguments, |zone, time| -local_offset(zone, time))
    }),
];

/// Java's old names of three letters.
const SHORT_NAMES: &str = "ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires \
    ART=Africa/Cairo AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare \
    CNT=America/St_Johns CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris EST=-05:00 \
    HST=-10:00 IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia MST=-07:00 \
    NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico \
    PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh UT=UTC Z=UTC";

/// The last year in the tables of `chrono-tz`, which then stays in its last season.
const LAST_YEAR: i32 = 2099;

fn shift(arguments: &[ArrayRef], seconds: fn(&Tz, NaiveDateTime) -> i32) -> Result<ArrayRef> {
    let mut zones = Compiled::new(|name| zone(name).ok_or_else(|| exec_datafusion_err!("Unknown time zone {name}.")));
    each_instant(arguments, &timestamp(), |arguments, row| {
        let (instant, zone) = (number_at(arguments, 0, row)?, zones.get(text_at(arguments, 1, row)?)?);
        Ok(Some(instant + i64::from(seconds(zone, within_tables(datetime(instant)?))) * SECOND))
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
