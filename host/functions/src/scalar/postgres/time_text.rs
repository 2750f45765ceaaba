//! Reads the forms of a date or timestamp that start with an ISO date, as PostgreSQL does. Any other is refused.

use chrono::{Datelike, NaiveDate, NaiveTime};
use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, exec_datafusion_err};

use super::times::instant_in;
use crate::scalar::instants::{DAY, HOUR, MINUTE, SECOND};

/// Each is one offset all year. In hours east of Greenwich.
const ABBREVIATIONS: &str = "Z=0 UTC=0 GMT=0 WET=0 BST=1 CET=1 CEST=2 EET=2 EEST=3 JST=9 EDT=-4 EST=-5 CDT=-5 CST=-6 \
    MDT=-6 MST=-7 PDT=-7 PST=-8";

pub(super) struct TimeText {
    /// Since 1970.
    pub(super) days: i32,
    /// Microseconds since midnight. Rounding can make them a whole day.
    clock: i64,
    zone: Zone,
}

enum Zone {
    /// In microseconds.
    Offset(i64),
    Place(Tz),
}

impl TimeText {
    pub(super) fn read(text: &str) -> Result<Self> {
        let trimmed = text.trim();
        parse(if trimmed.eq_ignore_ascii_case("epoch") { "1970-01-01" } else { trimmed }).ok_or_else(|| {
            exec_datafusion_err!(
                "'{text}' is no date or time in a supported form. Write it as '2024-01-02 03:04:05.678901+02'."
            )
        })
    }

    /// Without its zone.
    pub(super) fn local(&self) -> i64 {
        i64::from(self.days) * DAY + self.clock
    }

    pub(super) fn instant(&self) -> Result<i64> {
        match self.zone {
            Zone::Offset(offset) => Ok(self.local() - offset),
            Zone::Place(zone) => instant_in(zone, self.local()),
        }
    }
}

fn parse(text: &str) -> Option<TimeText> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
    if text.find('-') != Some(4) || date.year() < 1 || rest.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let rest = rest.strip_prefix(['T', 't']).unwrap_or(rest).trim_start();
    let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ':' || c == '.');
    let clock = clock(rest.strip_suffix(after)?)?;
    Some(TimeText { days: date.to_epoch_days(), clock, zone: zone(after.trim_start())? })
}

fn clock(text: &str) -> Option<i64> {
    if text.is_empty() {
        return Some(0);
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let time = NaiveTime::parse_from_str(whole, "%H:%M:%S").or_else(|_| NaiveTime::parse_from_str(text, "%H:%M"));
    let micros = (format!("0.{fraction}").parse::<f64>().ok()? * 1e6).round_ties_even() as i64;
    Some(time.ok()?.signed_duration_since(NaiveTime::MIN).num_microseconds()? + micros)
}

fn zone(name: &str) -> Option<Zone> {
    if name.is_empty() {
        return Some(Zone::Offset(0));
    } else if name.contains('/') {
        return name.parse().ok().map(Zone::Place);
    }
    let Some(digits) = name.strip_prefix(['+', '-']) else {
        let mut known = ABBREVIATIONS.split_whitespace().filter_map(|pair| pair.split_once('='));
        let (_, hours) = known.find(|(short, _)| short.eq_ignore_ascii_case(name))?;
        return Some(Zone::Offset(hours.parse::<i64>().ok()? * HOUR));
    };
    let parts = match digits.split_at_checked(2) {
        Some((hours, minutes)) if digits.len() == 4 && !digits.contains(':') => vec![hours, minutes],
        _ => digits.splitn(3, ':').collect(),
    };
    let mut offset = 0;
    for (part, (unit, limit)) in parts.into_iter().zip([(HOUR, 16), (MINUTE, 60), (SECOND, 60)]) {
        let count = part.parse::<u8>().ok().filter(|count| *count < limit && part.len() <= 2)?;
        offset += i64::from(count) * unit;
    }
    Some(Zone::Offset(if name.starts_with('-') { -offset } else { offset }))
}
