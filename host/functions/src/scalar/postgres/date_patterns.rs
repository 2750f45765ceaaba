//! `to_char`, `to_date` and `to_timestamp`, with PostgreSQL's patterns.

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, Date32Array, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use lakewarden_sql::timestamp;

use super::calendar::{Moment, days_of};
use super::times::{as_timestamp, each_timestamp, micros_at};
use super::{LOCAL_TIMESTAMP, number_patterns, numbers};
use crate::scalar::cells::Compiled;
use crate::scalar::instants::{DAY, HOUR, MINUTE, SECOND};
use crate::scalar::native::{Native, argument, each_row, text_at};

pub(super) const ALL: &[&Native] = &[
    &Native::nullable(
        "pg_to_char",
        |types| match argument(types, 0)? {
            number if number.is_numeric() => Ok(vec![numbers::decimal_or_double(number)?, DataType::Utf8]),
            DataType::Date32 => Ok(vec![timestamp(), DataType::Utf8]),
            other => Ok(vec![as_timestamp(other)?, DataType::Utf8]),
        },
        |_| Ok(DataType::Utf8),
        to_char,
    ),
    &Native::strict(
        "pg_to_date",
        |_| Ok(vec![DataType::Utf8; 2]),
        |_| Ok(DataType::Date32),
        |arguments| {
            let mut patterns = Compiled::new(parts);
            each_row::<Date32Array, _>(arguments, |row| Ok(Some(read_row(arguments, row, &mut patterns)?.0 as i32)))
        },
    ),
    &Native::strict(
        "pg_to_timestamp",
        |_| Ok(vec![DataType::Utf8; 2]),
        |_| Ok(timestamp()),
        |arguments| {
            let mut patterns = Compiled::new(parts);
            each_timestamp(arguments, timestamp(), |row| {
                read_row(arguments, row, &mut patterns).map(|(days, clock)| days * DAY + clock)
            })
        },
    ),
];

/// Each comes before those that it starts with. All may be written in lower case too.
const FIELDS: &str = "A.D. A.M. AD AM B.C. BC CC DAY Day DDD DD DY Dy D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD \
    ID IW IYYY IYY IY I J MI MM MONTH Month MON Mon MS OF P.M. PM Q RM SSSSS SSSS SS SP TM TZH TZM TZ US WW W Y,YYY \
    YYYY YYY YY Y";
const MONTHS: &str = "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday";

enum Part {
    Plain(char),
    Field(Field),
}

struct Field {
    /// In upper case.
    name: String,
    written: String,
    /// Without the prefix `FM`.
    is_padded: bool,
    /// With the suffix `TH` or `th`, whether that is in upper case.
    ordinal: Option<bool>,
}

/// Takes the word, as it is or in lower case, off the front.
fn take<'a>(rest: &mut &'a str, word: &str) -> Option<&'a str> {
    let (head, tail) = rest.split_at_checked(word.len())?;
    let is_lower = word == word.to_ascii_uppercase() && head == word.to_ascii_lowercase();
    (head == word || is_lower).then(|| {
        *rest = tail;
        head
    })
}

fn parts(mut rest: &str) -> Result<Vec<Part>> {
    let (mut parts, mut is_quoted) = (Vec::new(), false);
    loop {
        let is_padded = is_quoted || take(&mut rest, "FM").is_none();
        if !is_quoted && let Some(written) = FIELDS.split(' ').find_map(|field| take(&mut rest, field)) {
            let (name, ordinal) = (written.to_ascii_uppercase(), take(&mut rest, "TH").map(|suffix| suffix == "TH"));
            parts.push(Part::Field(Field { name, written: written.to_owned(), is_padded, ordinal }));
            continue;
        }
        let mut chars = rest.chars();
        match chars.next() {
            None => return Ok(parts),
            Some('"') => is_quoted = !is_quoted,
            Some('\\') if is_quoted || chars.as_str().starts_with('"') => {
                parts.push(Part::Plain(chars.next().unwrap_or('\\')));
            }
            Some(c) => parts.push(Part::Plain(c)),
        }
        rest = chars.as_str();
    }
}

fn to_char(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (values, mut patterns) = (argument(arguments, 0)?, Compiled::new(parts));
    each_row::<StringArray, _>(arguments, |row| {
        let pattern = text_at(arguments, 1, row)?;
        if values.data_type().is_numeric() {
            return number_patterns::format(values, row, pattern).map(Some);
        }
        let (moment, mut out) = (Moment::of_micros(micros_at(arguments, 0, row)?)?, String::new());
        if moment.year < 1 {
            return exec_err!("to_char is not supported before the year 1.");
        }
        for part in patterns.get(pattern)? {
            match part {
                Part::Plain(c) => out.push(*c),
                Part::Field(field) => out += &write(field, moment, *values.data_type() != LOCAL_TIMESTAMP)?,
            }
        }
        Ok(Some(out).filter(|_| !pattern.is_empty()))
    })
}

/// The value, and its least number of digits.
fn number(name: &str, moment: Moment) -> Option<(i64, usize)> {
    let Moment { year, month, day, clock, .. } = moment;
    let last_digits =
        |year: i64| (if name.len() < 4 { year % 10_i64.pow(name.len() as u32) } else { year }, name.len());
    Some(match name {
        "YYYY" | "YYY" | "YY" | "Y" => last_digits(year),
        "IYYY" | "IYY" | "IY" | "I" => last_digits(moment.iso_year),
        "CC" => ((year + 99) / 100, 2),
        "Q" => ((month + 2) / 3, 1),
        "MM" => (month, 2),
        "WW" => ((moment.day_of_year + 6) / 7, 2),
        "IW" => (moment.iso_week, 2),
        "W" => ((day + 6) / 7, 1),
        "DDD" => (moment.day_of_year, 3),
        "IDDD" => ((moment.iso_week - 1) * 7 + moment.weekday, 3),
        "DD" => (day, 2),
        "D" => (moment.weekday % 7 + 1, 1),
        "ID" => (moment.weekday, 1),
        "J" => (moment.julian_day(), 1),
        "HH24" => (clock / HOUR, 2),
        "HH12" | "HH" => ((clock / HOUR + 11) % 12 + 1, 2),
        "MI" => (clock % HOUR / MINUTE, 2),
        "SS" => (clock % MINUTE / SECOND, 2),
        "SSSS" | "SSSSS" => (clock / SECOND, 1),
        _ => return None,
    })
}

fn fraction_digits(name: &str) -> Option<usize> {
    match name {
        "MS" => Some(3),
        "US" => Some(6),
        _ => name.strip_prefix("FF")?.parse().ok(),
    }
}

fn write(field: &Field, moment: Moment, has_zone: bool) -> Result<String> {
    let in_its_case = |text: &str| match field.written.as_str() {
        written if written == field.name => text.to_ascii_uppercase(),
        written if written.starts_with(char::is_lowercase) => text.to_ascii_lowercase(),
        _ => text.to_owned(),
    };
    if let Some((value, digits)) = number(&field.name, moment) {
        let suffix = match (value % 100, value % 10) {
            (11..=13, _) | (_, 0 | 4..) => "th",
            (_, 1) => "st",
            (_, 2) => "nd",
            _ => "rd",
        };
        let suffix = field.ordinal.map(|is_upper| if is_upper { suffix.to_uppercase() } else { suffix.to_owned() });
        let digits = if field.is_padded { digits } else { 0 };
        return Ok(format!("{value:0digits$}{}", suffix.unwrap_or_default()));
    }
    let nth = |names: &'static str, n: i64| names.split(' ').nth(n as usize - 1).unwrap_or_default();
    let (width, is_morning) = (if field.is_padded { 9 } else { 0 }, moment.clock < 12 * HOUR);
    Ok(in_its_case(&match (field.name.as_str(), fraction_digits(&field.name)) {
        (_, Some(digits)) if field.ordinal.is_none() => {
            format!("{:06}", moment.clock % SECOND).chars().take(digits).collect::<String>()
        }
        ("MONTH", _) => format!("{:width$}", nth(MONTHS, moment.month)),
        ("MON", _) => format!("{:.3}", nth(MONTHS, moment.month)),
        ("DAY", _) => format!("{:width$}", nth(WEEKDAYS, moment.weekday)),
        ("DY", _) => format!("{:.3}", nth(WEEKDAYS, moment.weekday)),
        ("AM" | "PM", _) => if is_morning { "AM" } else { "PM" }.to_owned(),
        ("A.M." | "P.M.", _) => if is_morning { "A.M." } else { "P.M." }.to_owned(),
        ("AD" | "BC", _) => "AD".to_owned(),
        ("A.D." | "B.C.", _) => "A.D.".to_owned(),
        ("TZ", _) if has_zone => "UTC".to_owned(),
        ("TZ" | "FX", _) => String::new(),
        ("OF", _) if !field.is_padded => "+0".to_owned(),
        ("TZH" | "OF", _) => "+00".to_owned(),
        ("TZM", _) => "00".to_owned(),
        _ => return exec_err!("The pattern {} is not supported.", field.written),
    }))
}

/// The days since 1970, and the microseconds from that day's start in UTC.
fn read_row(arguments: &[ArrayRef], row: usize, patterns: &mut Compiled<Vec<Part>>) -> Result<(i64, i64)> {
    let (text, pattern) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?);
    let read = read_fields(text, patterns.get(pattern)?).and_then(|fields| combine(&fields));
    read.ok_or_else(|| exec_datafusion_err!("'{text}' cannot be read with the pattern '{pattern}'."))
}

/// The most digits that are read when another number follows directly.
fn width(name: &str) -> Option<usize> {
    match name {
        "YYYY" | "YY" | "MM" | "DDD" | "DD" | "MI" | "SS" => Some(name.len()),
        "HH24" | "HH12" | "HH" | "TZM" => Some(2),
        "MS" | "US" => fraction_digits(name),
        _ => None,
    }
}

fn read_fields(mut rest: &str, parts: &[Part]) -> Option<HashMap<&'static str, i64>> {
    let mut fields = HashMap::new();
    let mut set = |key: &'static str, value: i64| (*fields.entry(key).or_insert(value) == value).then_some(());
    for (position, part) in parts.iter().enumerate() {
        let (field, next) = match (part, parts.get(position + 1)) {
            _ if rest.is_empty() => break,
            (Part::Field(field), next) if field.ordinal.is_none() => (field, next),
            (Part::Field(_), _) => return None,
            (Part::Plain(c), _) if c.is_alphanumeric() => {
                rest = rest.strip_prefix(*c)?;
                continue;
            }
            // Any separator stands for any other, or for none. A sign belongs to the zone after it.
            (Part::Plain(_), next) => {
                let is_zone = matches!(next, Some(Part::Field(field)) if field.name == "TZH");
                let is_separator = |c: char| c == ' ' || (c.is_ascii_punctuation() && !(is_zone && "+-".contains(c)));
                rest = rest.strip_prefix(is_separator).unwrap_or(rest);
                continue;
            }
        };
        rest = rest.trim_start();
        let mut name_among = |names: &str, length: usize| {
            names.split(' ').zip(1_i64..).find_map(|(name, number)| {
                let name = name.get(..length).unwrap_or(name);
                let (head, tail) = rest.split_at_checked(name.len())?;
                rest = head.eq_ignore_ascii_case(name).then_some(tail)?;
                Some(number)
            })
        };
        match field.name.as_str() {
            "MONTH" => set("month", name_among(MONTHS, usize::MAX)?)?,
            "MON" => set("month", name_among(MONTHS, 3)?)?,
            "DAY" => set("weekday", name_among(WEEKDAYS, usize::MAX)?)?,
            "DY" => set("weekday", name_among(WEEKDAYS, 3)?)?,
            "AM" | "PM" => set("half", name_among("AM PM", 2)?)?,
            "TZH" => {
                set("zone sign", 3 - 2 * name_among("+ -", 1)?)?;
                set("zone hours", take_digits(&mut rest, 2)?.parse().ok()?)?;
            }
            name => {
                let is_fixed = field.is_padded
                    && match next {
                        Some(Part::Field(next)) => width(&next.name).is_some(),
                        Some(Part::Plain(c)) => c.is_ascii_digit(),
                        None => false,
                    };
                let most = width(name)?;
                let digits = take_digits(&mut rest, if is_fixed { most } else { usize::MAX })?;
                let value = digits.parse::<i32>().ok().filter(|_| !is_fixed || digits.len() == most).map(i64::from)?;
                match name {
                    "YY" if value < 100 && digits.len() < 4 => {
                        set("year", value + if value < 70 { 2000 } else { 1900 })?
                    }
                    "YYYY" => set("year", value)?,
                    "MM" => set("month", value)?,
                    "DDD" => set("day of year", value)?,
                    "DD" => set("day", value)?,
                    "HH24" => set("hour", value)?,
                    "HH12" | "HH" => set("hour", value).and(set("has 12 hours", 1))?,
                    "MI" => set("minute", value)?,
                    "SS" => set("second", value)?,
                    "MS" | "US" if digits.len() <= most => set("micros", value * 10_i64.pow(6 - digits.len() as u32))?,
                    "TZM" => set("zone minutes", value)?,
                    _ => return None,
                }
            }
        }
    }
    Some(fields)
}

fn take_digits<'a>(rest: &mut &'a str, most: usize) -> Option<&'a str> {
    let (digits, tail) = rest.split_at_checked(rest.bytes().take(most).take_while(u8::is_ascii_digit).count())?;
    *rest = tail;
    Some(digits)
}

fn combine(fields: &HashMap<&str, i64>) -> Option<(i64, i64)> {
    let within = |key: &str, least: i64, most: i64| {
        Some(fields.get(key).copied().unwrap_or(least)).filter(|value| (least..=most).contains(value))
    };
    let (year, month) = (within("year", 0, 200_000)?, within("month", 1, 12)?);
    let days = match fields.contains_key("day of year") {
        true if fields.contains_key("month") || fields.contains_key("day") => return None,
        true => Some(days_of(year, 1, 1)? + within("day of year", 1, 366)? - 1)
            .filter(|days| Some(*days) <= days_of(year, 12, 31))?,
        false => days_of(year, month, within("day", 1, 31)?)?,
    };
    let hour = match fields.contains_key("half") || fields.contains_key("has 12 hours") {
        true => fields.get("hour").filter(|hour| (1..=12).contains(*hour))? % 12 + (within("half", 1, 2)? - 1) * 12,
        false => within("hour", 0, 23)?,
    };
    let zone = within("zone hours", 0, 15)? * HOUR + within("zone minutes", 0, 59)? * MINUTE;
    let clock = hour * HOUR + within("minute", 0, 59)? * MINUTE + within("second", 0, 59)? * SECOND;
    Some((days, clock + within("micros", 0, SECOND)? - zone * fields.get("zone sign").copied().unwrap_or(1)))
}
