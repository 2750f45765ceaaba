//! Java's date patterns, and printing by them.

use chrono::{Datelike, NaiveDateTime, Timelike};
use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};

use super::cells::Compiled;
use super::instants::{as_micros, datetime};
use super::native::{Native, argument, each_row, number_at, text_at};
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[&DATE_FORMAT];

pub static DATE_FORMAT: Native = Native::strict(
    "date_format",
    takes![Clock, Text],
    |_| Ok(DataType::Utf8),
    |arguments| {
        let is_time = matches!(argument(arguments, 0)?.data_type(), DataType::Time64(_));
        let (arguments, mut patterns) =
            (as_micros(arguments)?, Compiled::new(if is_time { clock_items } else { items }));
        each_row::<StringArray, _>(&arguments, |row| {
            let pattern = patterns.get(text_at(&arguments, 1, row)?)?;
            Ok(Some(print(datetime(number_at(&arguments, 0, row)?)?, pattern)))
        })
    },
);

#[derive(Clone, Copy)]
pub enum Item {
    Literal(char),
    /// A letter, and how often it stands.
    Field(char, usize),
    /// Opens or closes a part that a text may leave out.
    Bracket,
}

pub fn items(pattern: &str) -> Result<Vec<Item>> {
    let (mut items, mut quoted, mut open) = (Vec::new(), false, 0_usize);
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\'' if chars.next_if_eq(&'\'').is_some() => items.push(Item::Literal(c)),
            '\'' => quoted = !quoted,
            _ if quoted || !(c.is_ascii_alphabetic() || "[]{}#".contains(c)) => items.push(Item::Literal(c)),
            '[' | ']' if c == '[' || open > 0 => {
                open = if c == '[' { open + 1 } else { open - 1 };
                items.push(Item::Bracket);
            }
            _ => match (c, 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count()) {
                (_, count) if is_field(c, count) => items.push(Item::Field(c, count)),
                (_, count) => return exec_err!("The date pattern {} is not supported.", c.to_string().repeat(count)),
            },
        }
    }
    if quoted { exec_err!("The date pattern has a quote that is not closed.") } else { Ok(items) }
}

/// For a `TIME`, which has neither a date nor a zone.
pub(super) fn clock_items(pattern: &str) -> Result<Vec<Item>> {
    let items = items(pattern)?;
    match items.iter().any(|item| matches!(item, Item::Field(letter, _) if !"aHhKkmsS".contains(*letter))) {
        true => plan_err!("The pattern {pattern} has a field that a TIME lacks."),
        false => Ok(items),
    }
}

/// Whether a pattern reads or prints a zone or an offset.
pub fn has_zone(pattern: &str) -> Result<bool> {
    Ok(items(pattern)?.iter().any(|item| matches!(item, Item::Field('V' | 'O' | 'z' | 'X' | 'x' | 'Z', _))))
}

fn is_field(letter: char, count: usize) -> bool {
    match letter {
        'a' => count == 1,
        'V' => count == 2,
        'O' => count == 1 || count == 4,
        'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' => count <= 2,
        'D' | 'G' => count <= 3,
        'M' | 'L' | 'Q' | 'q' | 'E' | 'z' => count <= 4,
        'X' | 'x' | 'Z' => count <= 5,
        'y' => count <= 6,
        'S' => count <= 9,
        _ => false,
    }
}

pub fn print(time: NaiveDateTime, pattern: &[Item]) -> String {
    let has_era = pattern.iter().any(|item| matches!(item, Item::Field('G', _)));
    let year = if has_era && time.year() < 1 { 1 - time.year() } else { time.year() };
    let mut out = String::new();
    for item in pattern {
        match *item {
            Item::Literal(c) => out.push(c),
            Item::Field('y', count) => out.push_str(&print_year(year, count)),
            Item::Field(letter, count) => out.push_str(&print_field(time, letter, count)),
            Item::Bracket => {}
        }
    }
    out
}

fn print_year(year: i32, count: usize) -> String {
    let digits = format!("{:0count$}", year.unsigned_abs());
    match count {
        2 => format!("{:02}", year.unsigned_abs() % 100),
        _ if year < 0 => format!("-{digits}"),
        4.. if digits.len() > count => format!("+{digits}"),
        _ => digits,
    }
}

fn print_field(time: NaiveDateTime, letter: char, count: usize) -> String {
    let number = |value: u32| format!("{value:0count$}");
    let named = |format: &str| time.format(format).to_string();
    let quarter = time.month0() / 3 + 1;
    match (letter, count) {
        ('G', _) => if time.year() < 1 { "BC" } else { "AD" }.to_owned(),
        ('Q' | 'q', 4) => {
            let ordinal = ["1st", "2nd", "3rd", "4th"].into_iter().nth(time.month0() as usize / 3);
            format!("{} quarter", ordinal.unwrap_or_default())
        }
        ('Q' | 'q', 3) => format!("Q{quarter}"),
        ('Q' | 'q', _) => number(quarter),
        ('M' | 'L', 4) => named("%B"),
        ('M' | 'L', 3) => named("%b"),
        ('M' | 'L', _) => number(time.month()),
        ('d', _) => number(time.day()),
        ('D', _) => number(time.ordinal()),
        ('E', 4) => named("%A"),
        ('E', _) => named("%a"),
        ('a', _) => named("%p"),
        ('H', _) => number(time.hour()),
        ('k', _) => number((time.hour() + 23) % 24 + 1),
        ('K', _) => number(time.hour() % 12),
        ('h', _) => number(time.hour12().1),
        ('m', _) => number(time.minute()),
        ('s', _) => number(time.second()),
        ('S', _) => format!("{:09}", time.nanosecond()).chars().take(count).collect(),
        _ => utc(letter, count).to_owned(),
    }
}

/// What a field for the zone or its offset prints.
pub(super) fn utc(letter: char, count: usize) -> &'static str {
    match (letter, count) {
        ('X', _) | ('Z', 5) => "Z",
        ('O', _) | ('Z', 4) => "GMT",
        ('x', 1) => "+00",
        ('x', 3 | 5) => "+00:00",
        ('x' | 'Z', _) => "+0000",
        ('z', 4) => "Coordinated Universal Time",
        _ => "UTC",
    }
}
