//! A value as PostgreSQL prints it.

use std::fmt::{Display, LowerExp, Write};
use std::str::FromStr;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::*;

use super::at;
use super::calendar::Moment;
use super::intervals::Span;
use crate::casts::show::shortest;
use crate::scalar::instants::{DAY, HOUR, MINUTE, SECOND};

/// Appends a value that is not NULL. It gives `None` for a date past the calendar, a type that PostgreSQL lacks, and
/// a layout other than the plainest: `Utf8`, `Binary`, `List`, and times in microseconds.
pub fn postgres_text(out: &mut String, values: &dyn Array, row: usize) -> Option<()> {
    match values.data_type() {
        DataType::Utf8 => out.write_str(values.as_string::<i32>().value(row)),
        DataType::Boolean => out.write_char(if values.as_boolean().value(row) { 't' } else { 'f' }),
        DataType::Int8 => write!(out, "{}", at::<Int8Type>(values, row)),
        DataType::Int16 => write!(out, "{}", at::<Int16Type>(values, row)),
        DataType::Int32 => write!(out, "{}", at::<Int32Type>(values, row)),
        DataType::Int64 => write!(out, "{}", at::<Int64Type>(values, row)),
        DataType::Float32 => out.write_str(&float(at::<Float32Type>(values, row), 6)),
        DataType::Float64 => out.write_str(&float(at::<Float64Type>(values, row), 15)),
        DataType::Decimal128(..) => out.write_str(&values.as_primitive::<Decimal128Type>().value_as_string(row)),
        DataType::Binary => {
            out.push_str(r"\x");
            values.as_binary::<i32>().value(row).iter().try_for_each(|byte| write!(out, "{byte:02x}"))
        }
        DataType::Date32 => {
            dated(out, Moment::of_micros(DAY.checked_mul(at::<Date32Type>(values, row).into())?).ok()?, "")
        }
        DataType::Time64(TimeUnit::Microsecond) => out.write_str(&clock(at::<Time64MicrosecondType>(values, row))),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let moment = Moment::of_micros(at::<TimestampMicrosecondType>(values, row)).ok()?;
            dated(out, moment, &format!(" {}{}", clock(moment.clock), if zone.is_some() { "+00" } else { "" }))
        }
        DataType::Interval(_) | DataType::Duration(_) => out.write_str(&interval(Span::at(values, row).ok()?)),
        DataType::List(_) => return list(out, &values.as_list::<i32>().value(row)),
        _ => return None,
    }
    .ok()
}

/// The shortest digits that read back, with an exponent from `10 ^ limit` on.
fn float(number: impl Copy + Display + LowerExp + FromStr + PartialEq, limit: i32) -> String {
    let scientific = shortest(number, true);
    match scientific.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>().unwrap_or_default())) {
        Some((digits, power)) if !(-4..limit).contains(&power) => format!("{digits}e{power:+03}"),
        _ => shortest(number, false).replace("inf", "Infinity"),
    }
}

/// Without its sign.
fn clock(micros: i64) -> String {
    let [hours, minutes, seconds, fraction] =
        [micros / HOUR, micros % HOUR / MINUTE, micros % MINUTE / SECOND, micros % SECOND].map(i64::abs);
    let fraction = format!(".{fraction:06}");
    format!("{hours:02}:{minutes:02}:{seconds:02}{}", fraction.trim_end_matches('0').trim_end_matches('.'))
}

fn dated(out: &mut String, Moment { year, month, day, .. }: Moment, time: &str) -> std::fmt::Result {
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    write!(out, "{year:04}-{month:02}-{day:02}{time}{era}")
}

fn interval(Span { months, days, micros }: Span) -> String {
    let (mut parts, mut is_after_minus) = (Vec::new(), false);
    // After a negative part, a positive one shows its sign.
    let mut sign = |count: i64| match (count < 0, std::mem::replace(&mut is_after_minus, count < 0)) {
        (true, _) => "-",
        (false, true) => "+",
        (false, false) => "",
    };
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            parts.push(format!("{}{} {unit}{}", sign(count), count.abs(), if count == 1 { "" } else { "s" }));
        }
    }
    if micros != 0 || parts.is_empty() {
        parts.push(format!("{}{}", sign(micros), clock(micros)));
    }
    parts.join(" ")
}

fn list(out: &mut String, items: &dyn Array) -> Option<()> {
    let item = |row| {
        let mut plain = String::new();
        if items.is_null(row) || items.data_type().is_null() {
            return Some("NULL".to_owned());
        }
        postgres_text(&mut plain, items, row)?;
        let is_bare = !plain.is_empty()
            && !plain.eq_ignore_ascii_case("null")
            && !plain.contains(|c: char| " \t\n\r\x0b\x0c{},\"\\".contains(c));
        Some(match is_bare || items.data_type().is_nested() {
            true => plain,
            false => format!("\"{}\"", plain.replace('\\', r"\\").replace('"', "\\\"")),
        })
    };
    write!(out, "{{{}}}", (0..items.len()).map(item).collect::<Option<Vec<_>>>()?.join(",")).ok()
}
