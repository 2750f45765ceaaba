use std::fmt;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorClass, Result};

/// The end of the year 9999.
const LAST_SECOND: i64 = 253_402_300_799;

/// The first second at which a grant or a membership gives nothing. It is kept in five bytes, since grants are many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "i64", into = "i64")]
pub struct Until([u8; 5]);

impl Until {
    /// In Unix seconds.
    pub fn seconds(self) -> i64 {
        let [a, b, c, d, e] = self.0;
        i64::from_be_bytes([0, 0, 0, a, b, c, d, e])
    }

    /// Whether something with this end, or with none, still holds at that time.
    pub fn holds(until: Option<Self>, now: i64) -> bool {
        until.is_none_or(|until| now < until.seconds())
    }

    /// ` UNTIL '…'`, or nothing.
    pub fn clause(until: Option<Self>) -> String {
        until.map(|until| format!(" UNTIL '{until}'")).unwrap_or_default()
    }
}

impl From<i64> for Until {
    fn from(seconds: i64) -> Self {
        let [_, _, _, bytes @ ..] = seconds.clamp(0, LAST_SECOND).to_be_bytes();
        Self(bytes)
    }
}

impl From<Until> for i64 {
    fn from(until: Until) -> Self {
        until.seconds()
    }
}

/// A date stands for its start, and a time without an offset is in UTC.
impl std::str::FromStr for Until {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let iso = text.trim().to_uppercase().replacen(' ', "T", 1);
        let in_utc = iso.trim_end_matches("UTC").trim_end_matches([' ', 'Z']);
        let time = (DateTime::parse_from_rfc3339(&iso).map(|time| time.naive_utc()))
            .or_else(|_| in_utc.parse::<NaiveDateTime>())
            .or_else(|_| format!("{in_utc}:00").parse())
            .or_else(|_| in_utc.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN)));
        // Otherwise `07-01-27` would be a day in the year 7.
        let time = time.ok().filter(|_| iso.find('-') == Some(4)).ok_or_else(|| {
            ErrorClass::InvalidArgument
                .error(format_args!("{text:?} is no date or time. Write it as in 2027-01-07 or 2027-01-07 17:00."))
        })?;
        Ok(time.and_utc().timestamp().into())
    }
}

impl fmt::Display for Until {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp(self.seconds(), 0).unwrap_or_default();
        f.write_str(&time.to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_write_it() {
        for text in
            ["2027-01-07 17:00", "2027-01-07t17:00:00z", " 2027-01-07 17:00:00 UTC", "2027-01-07T18:00:00+01:00"]
        {
            assert_eq!(text.parse::<Until>().unwrap().to_string(), "2027-01-07T17:00:00Z", "{text}");
        }
        assert_eq!("2999-1-1".parse::<Until>().unwrap().to_string(), "2999-01-01T00:00:00Z");
        for text in ["", "07-01-27", "07/01/2027", "2027-02-30", "2027-01-07 17:00 CET", "tomorrow"] {
            assert!(text.parse::<Until>().is_err(), "{text}");
        }
    }
}
