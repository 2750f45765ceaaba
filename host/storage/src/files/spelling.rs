//! The ways in which people write booleans, numbers and dates.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::{FixedOffset, NaiveDate, NaiveTime};
use datafusion::arrow::datatypes::{DataType, Date32Type};

use super::inferred::is_long;
use crate::files::options::ReadOptions;

pub(super) const ISO_DATE: &str = "%Y-%m-%d";
const DATES: &[&str] = &[
    ISO_DATE,
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
];
/// These are recognized only to ask for the century.
const SHORT_DATES: &[&str] = &["%d/%m/%y", "%m/%d/%y", "%d-%B-%y"];
const TIMES: &[&str] = &["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
/// In a column of any type but text, these mean NULL.
const MISSING: &[&str] = &["", "null", "na", "n/a", "#n/a", "none", "\\n", "-"];

#[derive(Clone, PartialEq)]
pub(super) enum Spelling {
    Flag,
    /// With this decimal point. The other of `.` and `,`, or a space, may group thousands.
    Number(char),
    /// A time of day and a zone may follow.
    Date(Arc<str>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    Flag(bool),
    Whole(i64),
    Real(f64),
    Day(i32),
    /// In microseconds, in UTC.
    Instant(i64),
}

pub(super) fn is_missing(cell: &str) -> bool {
    cell.len() <= 4 && MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

impl Spelling {
    /// The spellings that a column may have, the usual ones first. `wanted` is the type that it is read as.
    pub(super) fn candidates(wanted: Option<&DataType>, options: &ReadOptions) -> Vec<Self> {
        let points = options.decimal_point.map_or(vec!['.', ','], |point| vec![point]);
        let dates: Vec<&str> = match &*options.date_formats {
            [] => [DATES, SHORT_DATES].concat(),
            given => given.iter().map(String::as_str).chain([ISO_DATE]).collect(),
        };
        let all = [Self::Flag].into_iter().chain(points.into_iter().map(Self::Number));
        let all = all.chain(dates.into_iter().map(|format| Self::Date(format.into())));
        all.filter(|spelling| wanted.map_or(options.infers_types, |wanted| spelling.gives(wanted))).collect()
    }

    fn gives(&self, wanted: &DataType) -> bool {
        match self {
            Self::Flag => *wanted == DataType::Boolean,
            Self::Number(_) => wanted.is_numeric(),
            Self::Date(_) => matches!(wanted, DataType::Date32 | DataType::Timestamp(..)),
        }
    }

    pub(super) fn lacks_century(&self) -> bool {
        matches!(self, Self::Date(format) if format.contains("%y"))
    }

    /// The option that picks it.
    pub(super) fn as_option(&self) -> String {
        match self {
            Self::Flag => String::new(),
            Self::Number(point) => format!("decimal = '{point}'"),
            Self::Date(format) => {
                let letters = [("%Y", "yyyy"), ("%y", "yy"), ("%m", "MM"), ("%B", "MMM"), ("%d", "dd")];
                let java = letters.iter().fold(format.to_string(), |text, (from, to)| text.replace(from, to));
                format!("dateFormat = '{java}'")
            }
        }
    }

    /// Unless the type is `declared`, what would lose a part of itself, such as `007` or `+49`, is no number.
    pub(super) fn read(&self, cell: &str, declared: bool) -> Option<Value> {
        let is = |words: &[&str]| words.iter().any(|word| cell.eq_ignore_ascii_case(word));
        match self {
            Self::Flag if is(&["true"]) || (declared && is(&["t", "yes", "y", "1"])) => Some(Value::Flag(true)),
            Self::Flag if is(&["false"]) || (declared && is(&["f", "no", "n", "0"])) => Some(Value::Flag(false)),
            Self::Flag => None,
            Self::Number(point) => {
                let digits = plain_number(cell, *point)?;
                if !declared
                    && matches!(digits.trim_start_matches('-').as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..])
                {
                    return None;
                }
                match digits.parse() {
                    Ok(whole) => Some(Value::Whole(whole)),
                    Err(_) if !declared && !fits_a_double(&digits) => None,
                    Err(_) => digits
                        .parse()
                        .ok()
                        .filter(|real: &f64| real.is_finite() || !cell.contains(['e', 'E']))
                        .map(Value::Real),
                }
            }
            Self::Date(format) => date(cell, format),
        }
    }
}

/// Whether it is a boolean, a number or a date in some spelling.
pub(super) fn has_a_type(cell: &str) -> bool {
    let (cell, spellings) = (cell.trim(), [Spelling::Flag, Spelling::Number('.'), Spelling::Number(',')]);
    spellings.iter().any(|spelling| spelling.read(cell, false).is_some())
        || DATES.iter().chain(SHORT_DATES).any(|format| date(cell, format).is_some())
}

/// A double is printed with at most 17 digits, and holds whole numbers exactly only up to a limit.
pub(super) fn fits_a_double(number: &str) -> bool {
    if number.len() < 16 {
        return true;
    }
    let whole = number.split('.').next().unwrap_or(number);
    let has_long_whole = !number.contains(['e', 'E']) && whole.len() >= 16 && whole.parse().ok().is_none_or(is_long);
    let significant =
        || number.trim_start_matches(['-', '0', '.']).bytes().take_while(|byte| !byte.is_ascii_alphabetic());
    let padding = if number.contains('.') { number.len() - number.trim_end_matches('0').len() } else { 0 };
    !has_long_whole && significant().filter(u8::is_ascii_digit).count() <= 17 + padding
}

const GROUP_MARKS: [char; 6] = ['.', ',', ' ', '\'', '\u{a0}', '\u{202f}'];

/// Whether a number with that decimal point has marks between its thousands.
pub(super) fn is_grouped(number: &str, point: char) -> bool {
    number.contains(|mark: char| mark != point && GROUP_MARKS.contains(&mark))
}

/// The number with `.` for its point and no grouping. Groups must have three digits.
pub(super) fn plain_number(cell: &str, point: char) -> Option<Cow<'_, str>> {
    if cell
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+') || (byte == b'.' && point == '.'))
    {
        return Some(Cow::Borrowed(cell));
    }
    let (sign, number) = cell.strip_prefix(['-', '−']).map_or(("", cell), |number| ("-", number));
    let (whole, fraction) =
        number.split_once(point).map_or((number, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<_> = whole.split(GROUP_MARKS).collect();
    let (first, rest) = groups.split_first()?;
    let is_grouped =
        (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.iter().all(|group| group.len() == 3);
    let fraction = fraction.map(|digits| format!(".{digits}")).unwrap_or_default();
    (rest.is_empty() || is_grouped).then(|| format!("{sign}{}{fraction}", groups.concat()).into())
}

fn date(cell: &str, format: &str) -> Option<Value> {
    let (day, rest) = match cell.split_at_checked(10) {
        Some((day, rest))
            if format == ISO_DATE
                && let Some(day) = iso_day(day) =>
        {
            (day, rest)
        }
        // `%Y` would take `24` for a year of antiquity.
        _ => {
            NaiveDate::parse_and_remainder(cell, format).ok().filter(|(day, _)| chrono::Datelike::year(day) >= 1_000)?
        }
    };
    if rest.is_empty() {
        return Some(Value::Day(Date32Type::from_naive_date(day)));
    }
    let rest = rest.strip_prefix(['T', ' ', ','])?.trim_start();
    let (time, zone) = TIMES.iter().find_map(|format| NaiveTime::parse_and_remainder(rest, format).ok())?;
    let east = match zone.trim() {
        "" | "Z" | "UTC" | "GMT" => 0,
        hours if hours.len() == 3 => format!("{hours}:00").parse::<FixedOffset>().ok()?.local_minus_utc(),
        offset if offset.len() <= 6 => offset.parse::<FixedOffset>().ok()?.local_minus_utc(),
        _ => return None,
    };
    Some(Value::Instant(day.and_time(time).and_utc().timestamp_micros() - i64::from(east) * 1_000_000))
}

/// Several times faster than a pattern.
#[inline]
fn iso_day(text: &str) -> Option<NaiveDate> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = <&[u8; 10]>::try_from(text.as_bytes()).ok()? else { return None };
    NaiveDate::from_ymd_opt(digits(year)? as i32, digits(&[*m1, *m2])? as u32, digits(&[*d1, *d2])? as u32)
}

/// For at most 18 of them.
#[inline]
fn digits(bytes: &[u8]) -> Option<i64> {
    bytes.iter().try_fold(0, |number, byte| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0')))
}

/// The forms that programs write, which are most cells of a large file. Each agrees with [`Spelling::read`].
pub(super) mod usual {
    use chrono::Datelike;

    use super::*;

    const DAYS_BEFORE_1970: i32 = 719_163;

    #[inline]
    pub(in crate::files) fn flag(cell: &str) -> Option<bool> {
        cell.parse().ok()
    }

    #[inline]
    pub(in crate::files) fn whole(cell: &str) -> Option<i64> {
        (cell.len() <= 18 && matches!(cell.as_bytes(), [b'1'..=b'9', ..] | b"0")).then(|| digits(cell.as_bytes()))?
    }

    /// Where the decimal point is `.`.
    #[inline]
    pub(in crate::files) fn real(cell: &str) -> Option<f64> {
        let is_plain = cell.len() <= 15 && matches!(cell.as_bytes(), [b'1'..=b'9', ..] | [b'0', b'.', ..]);
        is_plain.then(|| cell.parse().ok())?.filter(|real: &f64| real.is_finite())
    }

    /// Where dates are spelled `yyyy-MM-dd`.
    #[inline]
    pub(in crate::files) fn day(cell: &str) -> Option<i32> {
        iso_day(cell).map(|day| day.num_days_from_ce() - DAYS_BEFORE_1970)
    }
}
