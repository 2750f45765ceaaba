//! Reads times by Java's date patterns, as strictly as Spark does.

use std::collections::BTreeMap;

use chrono::{Datelike, Month, NaiveDate, NaiveTime, Timelike};
use datafusion::arrow::array::{Array, ArrayRef, Int64Array, Time64NanosecondArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, not_impl_err};
use lakewarden_sql::timestamp;

use super::cells::Compiled;
use super::date_patterns::{Item, clock_items, items, utc};
use super::dates::TIME;
use super::instants::{HOUR, LOCAL, MINUTE, SECOND, as_micros, each_instant, local, micros, zoned};
use super::native::{Native, argument, each_row, number_at, text_at};
use super::parameters::{Parameter, expect};
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::nullable("_parse_time", |types| source(types, Parameter::Text), zoned, |both| read(both, false)),
    &Native::nullable("_try_parse_time", |types| source(types, Parameter::Text), zoned, |both| read(both, true)),
    &Native::nullable(
        "_unix_timestamp",
        |types| source(types, Parameter::OnlyText),
        |_| Ok(DataType::Int64),
        |arguments| {
            let instants = as_micros(&[read(arguments, false)?])?;
            // Unlike `unix_seconds`, it rounds toward zero.
            each_row::<Int64Array, _>(&instants, |row| Ok(Some(number_at(&instants, 0, row)? / SECOND)))
        },
    ),
    &Native::nullable("_parse_local", takes![OnlyText, Text], local, |arguments| {
        let mut patterns = Compiled::new(readable);
        each_instant(arguments, &LOCAL, |arguments, row| {
            let (text, pattern) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?);
            read_time(text, patterns.get(pattern)?, false).map(Some).ok_or_else(|| unfit(text, pattern))
        })
    }),
    &TO_TIME,
    &TO_TIME.tried("try_to_time"),
];

const TO_TIME: Native = Native::strict(
    "to_time",
    |types| expect(types, &vec![Parameter::OnlyText; types.len().clamp(1, 2)]),
    |_| Ok(TIME),
    time_of_day,
);

fn unfit(text: &str, pattern: &str) -> DataFusionError {
    exec_datafusion_err!("'{text}' is not a time of the pattern {pattern}.")
}

/// In microseconds since 1970. Unless it `heeds_offset`, it gives what the clock in the text shows.
pub fn read_time(text: &str, pattern: &[Item], heeds_offset: bool) -> Option<i64> {
    let mut fields = fields(text, pattern)?;
    fields.retain(|letter, _| heeds_offset || *letter != 'X');
    resolve(&fields)
}

/// A date or a timestamp is not parsed.
fn source(types: &[DataType], text: Parameter) -> Result<Vec<DataType>> {
    let is_parsed = !matches!(argument(types, 0)?, DataType::Date32 | DataType::Timestamp(..));
    expect(types, &[if is_parsed { text } else { Parameter::Timestamp }, Parameter::Text])
}

fn read(arguments: &[ArrayRef], is_try: bool) -> Result<ArrayRef> {
    let texts = argument(arguments, 0)?;
    if !texts.data_type().is_string() {
        return Ok(texts.clone());
    }
    let mut patterns = Compiled::new(readable);
    each_instant(arguments, &timestamp(), |arguments, row| {
        let (text, pattern) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?);
        match read_time(text, patterns.get(pattern)?, true) {
            None if !is_try => Err(unfit(text, pattern)),
            instant => Ok(instant),
        }
    })
}

fn time_of_day(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    if arguments.len() > 1 {
        let mut patterns = Compiled::new(|pattern| clock_items(pattern).and(readable(pattern)));
        return each_instant(arguments, &TIME, |arguments, row| {
            let (text, pattern) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?);
            read_time(text, patterns.get(pattern)?, false).map(Some).ok_or_else(|| unfit(text, pattern))
        });
    }
    each_row::<Time64NanosecondArray, _>(arguments, |row| {
        let text = text_at(arguments, 0, row)?;
        let mut formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p"].into_iter();
        match formats.find_map(|format| NaiveTime::parse_from_str(text.trim(), format).ok()) {
            // A leap second has more, and a TIME has only microseconds.
            Some(time) if time.nanosecond() < 1_000_000_000 && time.nanosecond().is_multiple_of(1000) => {
                Ok(Some(i64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(time.nanosecond())))
            }
            _ => exec_err!("'{text}' is not a time of day."),
        }
    })
}

pub fn readable(pattern: &str) -> Result<Vec<Item>> {
    let items = items(pattern)?;
    let is_printed_only = |item: &Item| {
        matches!(item, Item::Bracket | Item::Field('G' | 'Q' | 'q' | 'E' | 'V' | 'O' | 'z', _))
            || matches!(item, Item::Field('X' | 'x' | 'Z', 4..))
    };
    if items.iter().any(is_printed_only) {
        return not_impl_err!("The date pattern {pattern} can print a time, but not read one.");
    }
    Ok(items)
}

/// The least and the most digits of a numeric field.
fn widths(item: &Item) -> Option<(usize, usize)> {
    Some(match *item {
        Item::Field('S', count) => (1, count),
        Item::Field('y', count @ (1 | 3..)) => (count, 18),
        Item::Field('D', count @ 2..) => (count, 3),
        Item::Field('y' | 'M' | 'L' | 'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's', 2) => (2, 2),
        Item::Field('M' | 'L' | 'd' | 'D' | 'H' | 'h' | 'K' | 'k' | 'm' | 's', 1) => (1, 18),
        _ => return None,
    })
}

/// The value of each letter. `None` if the text does not fit, or gives a field two values.
fn fields(mut text: &str, pattern: &[Item]) -> Option<BTreeMap<char, i64>> {
    let (mut fields, mut items) = (BTreeMap::new(), pattern.iter());
    while let Some(item) = items.next() {
        let (letter, value) = match *item {
            Item::Literal(c) => {
                text = text.strip_prefix(|own: char| own.to_lowercase().eq(c.to_lowercase()))?;
                continue;
            }
            Item::Field('a', _) => ('a', name(&mut text, ["AM", "PM"].into_iter())?),
            Item::Field('M' | 'L', count @ 3..) => {
                let months = (1..=12_u8).filter_map(|month| Month::try_from(month).ok()).map(|month| month.name());
                let names = months.map(|name| name.get(..3).filter(|_| count == 3).unwrap_or(name));
                ('M', name(&mut text, names)? + 1)
            }
            Item::Field(letter @ ('X' | 'x' | 'Z'), count) => ('X', offset(&mut text, letter, count)?),
            Item::Field(letter, count) => {
                // Fields of a fixed width that follow at once have the first claim on the digits.
                let fixed = items.clone().map_while(widths).take_while(|(least, most)| least == most);
                let claimed = fixed.map(|(width, _)| width).sum();
                normalize(letter, number(&mut text, letter, count, widths(item)?, claimed)?)?
            }
            Item::Bracket => return None,
        };
        if *fields.entry(letter).or_insert(value) != value {
            return None;
        }
    }
    text.is_empty().then_some(fields)
}

/// Passes one of the names, in any case, and gives its position.
fn name<'n>(text: &mut &str, names: impl Iterator<Item = &'n str>) -> Option<i64> {
    let starts_with = |name: &str| text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    let (found, position) = names.zip(0_i64..).find(|(name, _)| starts_with(name))?;
    *text = text.get(found.len()..)?;
    Some(position)
}

fn digits<'t>(text: &mut &'t str, (least, most): (usize, usize), claimed: usize) -> Option<&'t str> {
    let run = text.bytes().take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at_checked(run.saturating_sub(claimed).min(most).max(least))?;
    *text = rest;
    (run >= least).then_some(digits)
}

fn number(text: &mut &str, letter: char, count: usize, widths: (usize, usize), claimed: usize) -> Option<i64> {
    let sign = if letter == 'y' && count != 2 { name(text, ["-", "+"].into_iter()) } else { None };
    let digits = digits(text, widths, claimed)?;
    let value = digits.parse::<i64>().ok()?;
    // A year has a plus exactly if it is longer than its padding.
    let needs_plus = letter == 'y' && count >= 4 && digits.len() > count;
    match (letter, count, sign) {
        ('S', ..) => format!("{digits:0<6.6}").parse().ok(),
        ('y', 2, _) => Some(2000 + value),
        (_, _, Some(0)) => (value > 0).then_some(-value),
        _ => (sign.is_some() == needs_plus).then_some(value),
    }
}

/// Folds the letters that give the same field.
fn normalize(letter: char, value: i64) -> Option<(char, i64)> {
    match (letter, value) {
        ('h', 1..=12) | ('K', 0..12) => Some(('K', value % 12)),
        ('k', 1..=24) | ('H', 0..24) => Some(('H', value % 24)),
        ('h' | 'K' | 'k' | 'H', _) | ('m' | 's', 60..) => None,
        ('L', _) => Some(('M', value)),
        _ => Some((letter, value)),
    }
}

fn offset(text: &mut &str, letter: char, count: usize) -> Option<i64> {
    if utc(letter, count) == "Z" && name(text, ["Z"].into_iter()).is_some() {
        return Some(0);
    }
    let sign = name(text, ["-", "+"].into_iter())? * 2 - 1;
    let hours = digits(text, (2, 2), 0)?.parse::<i64>().ok()?;
    if letter != 'Z' && count == 3 {
        *text = text.strip_prefix(':')?;
    }
    let has_minutes = letter == 'Z' || count > 1 || text.starts_with(|c: char| c.is_ascii_digit());
    let minutes = if has_minutes { digits(text, (2, 2), 0)?.parse::<i64>().ok()? } else { 0 };
    (minutes < 60 && (hours, minutes) <= (18, 0)).then_some(sign * (hours * HOUR + minutes * MINUTE))
}

/// What the text leaves out is as at the start of 1970.
fn resolve(fields: &BTreeMap<char, i64>) -> Option<i64> {
    let or = |letter: char, default: i64| fields.get(&letter).copied().unwrap_or(default);
    let agrees = |letter: char, value: i64| or(letter, value) == value;
    let (year, unsigned) = (i32::try_from(or('y', 1970)).ok()?, |letter| u32::try_from(or(letter, 1)).ok());
    let date = if fields.contains_key(&'D') {
        NaiveDate::from_yo_opt(year, unsigned('D')?)?
    } else {
        NaiveDate::from_ymd_opt(year, unsigned('M')?, unsigned('d')?)?
    };
    let hour = or('H', or('a', 0) * 12 + or('K', 0));
    let clock = hour * HOUR + or('m', 0) * MINUTE + or('s', 0) * SECOND + or('S', 0);
    let is_one_day = agrees('M', date.month().into()) && agrees('d', date.day().into());
    (is_one_day && agrees('a', hour / 12) && agrees('K', hour % 12))
        .then(|| micros(date.and_time(NaiveTime::MIN)) + clock - or('X', 0))
}
