//! Reads text as Spark's casts do. Each function gives `None` for text that Spark refuses.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::LazyLock;

use chrono::{NaiveDate, NaiveTime, Utc};
use datafusion::arrow::array::timezone::Tz;

use crate::scalar::zones::{local_offset, zone};

pub fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ' || c == '\u{7f}')
}

pub fn boolean(text: &str) -> Option<bool> {
    match trim(text).to_lowercase().as_str() {
        "t" | "true" | "y" | "yes" | "1" => Some(true),
        "f" | "false" | "n" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// Java allows a letter for the type at the end, as in `1.5d`.
pub fn float<T: FromStr>(text: &str) -> Option<T> {
    let text = trim(text);
    let number = text.strip_suffix(['d', 'D', 'f', 'F']).filter(|rest| rest.ends_with(|c: char| !c.is_alphabetic()));
    number.unwrap_or(text).parse().ok()
}

struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    fn eat(&mut self, marks: &[char]) -> bool {
        self.0.strip_prefix(marks).map(|rest| self.0 = rest).is_some()
    }

    fn digits(&mut self) -> &str {
        let (digits, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits
    }

    fn number(&mut self, length: RangeInclusive<usize>) -> Option<u32> {
        Some(self.digits()).filter(|digits| length.contains(&digits.len()))?.parse().ok()
    }

    /// A further part after `mark`, which is `otherwise` at the end of the text.
    fn part(&mut self, mark: char, otherwise: u32) -> Option<u32> {
        if self.0.is_empty() { Some(otherwise) } else { self.eat(&[mark]).then(|| self.number(1..=2))? }
    }

    /// `[+-]yyyy[-m[-d]]`
    fn date(&mut self) -> Option<NaiveDate> {
        let sign = if self.0.starts_with('-') { -1 } else { 1 };
        self.eat(&['+', '-']);
        let year = sign * i32::try_from(self.number(4..=7)?).ok()?;
        NaiveDate::from_ymd_opt(year, self.part('-', 1)?, self.part('-', 1)?)
    }

    /// `h[:m[:s[.fraction]]]`
    fn time(&mut self) -> Option<NaiveTime> {
        let (hour, minute, second) = (self.number(1..=2)?, self.part(':', 0)?, self.part(':', 0)?);
        let micros = if self.eat(&['.']) { format!("{:0<6.6}", self.digits()).parse().ok()? } else { 0 };
        NaiveTime::from_hms_micro_opt(hour, minute, second, micros)
    }
}

/// In days since 1970. Whatever follows a whole date and a space is ignored.
pub fn date(text: &str) -> Option<i32> {
    let mut text = Scanner(trim(text));
    let date = text.date().filter(|_| text.0.is_empty() || text.eat(&[' ', 'T']))?;
    date.signed_duration_since(NaiveDate::default()).num_days().try_into().ok()
}

/// In microseconds since 1970. A timestamp without a zone ignores the one in the text.
pub fn timestamp(text: &str, has_zone: bool) -> Option<i64> {
    static UTC: LazyLock<Option<Tz>> = LazyLock::new(|| zone("+00:00"));
    timestamp_in(text, UTC.as_ref().filter(|_| has_zone))
}

/// `usual` is the zone of a text that names none.
pub(crate) fn timestamp_in(text: &str, usual: Option<&Tz>) -> Option<i64> {
    let has_zone = usual.is_some();
    let mut text = Scanner(trim(text));
    let is_time_only = text.eat(&['T']) || text.0.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(':');
    let date = if is_time_only { Utc::now().with_timezone(usual?).date_naive() } else { text.date()? };
    let time = if !is_time_only && text.0.is_empty() {
        NaiveTime::MIN
    } else {
        (is_time_only || text.eat(&[' ', 'T'])).then(|| text.time())??
    };
    let local = date.and_time(time);
    let offset = if text.0.is_empty() {
        usual.map_or(0, |usual| local_offset(usual, local))
    } else {
        local_offset(&zone(text.0.trim())?, local)
    };
    Some(local.and_utc().timestamp_micros() - if has_zone { i64::from(offset) * 1_000_000 } else { 0 })
}
