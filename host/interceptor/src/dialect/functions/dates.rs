//! Java's date patterns and Spark's unit names.

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};

use super::native::{Native, each_row, strings, text_at};
use crate::dialect::types::{sql_type, timestamp};

pub(super) const ALL: &[&Native] = &[
    &Native::strict(
        "_strftime",
        strings,
        |_| Ok(DataType::Utf8),
        |arguments| each_row::<StringArray, _>(arguments, |row| strftime(text_at(arguments, 0, row)?).map(Some)),
    ),
    &Native::coercion("_temporal", |types| match types {
        [time] if time.is_temporal() || time.is_string() || time.is_null() => Ok(vec![timestamp()]),
        other => plan_err!("Expected a date or timestamp, not {}.", other.iter().map(sql_type).collect::<String>()),
    }),
];

/// The function that reads a unit of `date_part`. Seconds are left out: Spark gives them a fraction.
pub(in crate::dialect) fn function_for_unit(unit: &str) -> Option<&'static str> {
    Some(match unit.to_lowercase().as_str() {
        "year" | "years" | "y" | "yr" | "yrs" => "year",
        "quarter" | "qtr" => "quarter",
        "month" | "months" | "mon" | "mons" => "month",
        "week" | "weeks" | "w" => "weekofyear",
        "day" | "days" | "d" => "day",
        "dow" | "dayofweek" => "dayofweek",
        "doy" => "dayofyear",
        "hour" | "hours" | "h" | "hr" | "hrs" => "hour",
        "minute" | "minutes" | "m" | "min" | "mins" => "minute",
        _ => return None,
    })
}

fn strftime(pattern: &str) -> Result<String> {
    let (mut format, mut quoted) = (String::new(), false);
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\'' if chars.next_if_eq(&'\'').is_some() => format.push('\''),
            '\'' => quoted = !quoted,
            '%' => format.push_str("%%"),
            _ if quoted || !(c.is_ascii_alphabetic() || "[]{}#".contains(c)) => format.push(c),
            _ => {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                format.push_str(match (c, count) {
                    ('y', 2) => "%y",
                    ('y', 1 | 4) => "%Y",
                    ('M', 1) => "%-m",
                    ('M', 2) => "%m",
                    ('M', 3) => "%b",
                    ('M', 4) => "%B",
                    ('d', 1) => "%-d",
                    ('d', 2) => "%d",
                    ('D', 1) => "%-j",
                    ('D', 3) => "%j",
                    ('E', 1..=3) => "%a",
                    ('E', 4) => "%A",
                    ('H', 1) => "%-H",
                    ('H', 2) => "%H",
                    ('h', 1) => "%-I",
                    ('h', 2) => "%I",
                    ('m', 1) => "%-M",
                    ('m', 2) => "%M",
                    ('s', 1) => "%-S",
                    ('s', 2) => "%S",
                    ('S', 3) => "%3f",
                    ('S', 6) => "%6f",
                    ('a', 1) => "%p",
                    _ => return exec_err!("The date pattern {} is not supported.", c.to_string().repeat(count)),
                });
            }
        }
    }
    Ok(format)
}
