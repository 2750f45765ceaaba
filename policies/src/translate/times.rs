//! Dates and timestamps. Policies and views read a timestamp in UTC.

use sqlparser::ast::{BinaryOperator as Op, Expr, Interval, Value};

use super::scope::Frame;
use super::term::{INT, Term, Type};
use super::translator::{Translator, refuse};
use crate::{Result, sql};

/// Each gives NULL when any argument is NULL. Other spellings follow the first.
pub(super) const TIME_FUNCTIONS: &str = "year, quarter, month, day dayofmonth, dayofweek, dayofyear, hour, minute, second, \
    date to_date, timestamp to_timestamp, last_day, trunc, date_trunc, date_add dateadd, date_sub, datediff date_diff, \
    add_months, current_date curdate, now current_timestamp getdate";

const SECONDS: [(&str, i64); 5] = [("week", 604_800), ("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1)];

impl Translator<'_> {
    pub(super) fn time_call(&self, name: &str, arguments: &[Term]) -> Result<Term> {
        let result = match name {
            "timestamp" | "date_trunc" | "now" => Type::Timestamp,
            "date" | "last_day" | "trunc" | "date_add" | "date_sub" | "add_months" | "current_date" => Type::Date,
            _ => INT,
        };
        if arguments.iter().any(Term::is_null) {
            return Ok(Term::null(result));
        }
        let apply = |operation: &str, operands: &[&Term]| self.dialect.apply(operation, operands, result.clone());
        let date = |term: &Term| self.convert(term.clone(), &Type::Date);
        let time = |term: &Term| self.convert(term.clone(), &Type::Timestamp);
        let is_count = |term: &Term| matches!(term.data_type, Type::Integer(..=32));
        let unit = |term: &Term| term.as_text().map(str::to_lowercase).unwrap_or_default();
        match (name, arguments) {
            ("year" | "quarter" | "month" | "day" | "dayofweek" | "dayofyear" | "last_day", [value]) => {
                apply(name, &[&date(value)?])
            }
            ("hour" | "minute" | "second", [value]) => apply(name, &[&time(value)?]),
            ("date", [value]) => date(value),
            ("timestamp", [value]) => time(value),
            ("now", []) => apply(name, &[]),
            ("current_date", []) => date(&self.time_call("now", &[])?),
            ("trunc", [value, to]) => self.start_of(&unit(to), &date(value)?),
            ("date_trunc", [to, value]) => match unit(to).as_str() {
                to @ ("hour" | "minute") => apply(&format!("start_of_{to}"), &[&time(value)?]),
                "day" | "dd" => time(&date(value)?),
                to => time(&self.start_of(to, &date(value)?)?),
            },
            ("date_add", [value, days]) if is_count(days) => apply("add_days", &[&date(value)?, days]),
            ("date_sub", [value, days]) if is_count(days) => {
                let back = days.as_integer().map_or_else(
                    || self.binary(Term::integer(0), &Op::Minus, days.clone()),
                    |days| Ok(Term::integer(-days)),
                )?;
                self.time_call("date_add", &[value.clone(), back])
            }
            ("add_months", [value, months]) if is_count(months) && months.constant.is_some() => {
                apply(name, &[&date(value)?, months])
            }
            ("datediff", [end, start]) => apply("days_between", &[&date(end)?, &date(start)?]),
            _ => refuse(format_args!("the function {name} with these arguments")),
        }
    }

    fn start_of(&self, unit: &str, date: &Term) -> Result<Term> {
        let unit = match unit {
            "year" | "yyyy" | "yy" => "year",
            "month" | "mon" | "mm" => "month",
            "quarter" | "week" => unit,
            _ => return refuse("cutting a time off at this unit"),
        };
        self.dialect.apply(&format!("start_of_{unit}"), &[date], Type::Date)
    }

    /// `make_date(year(d), 1, 1)` and `make_date(year(d), month(d), 1)`. Other dates can be invalid.
    pub(super) fn first_day(&self, year: &Expr, month: &Expr, day: &Expr, frame: &Frame) -> Result<Term> {
        let is_one = |expr| self.term(expr, frame).is_ok_and(|term| term.as_integer() == Some(1));
        let (unit, date) = match (sql::as_plain_call(year), sql::as_plain_call(month)) {
            (Some(("year", date)), _) if is_one(month) && is_one(day) => ("year", date),
            (Some(("year", date)), Some(("month", same))) if date == same && is_one(day) => ("month", date),
            _ => return refuse("make_date, other than of the first day of a date's year or month,"),
        };
        let arguments = date.into_iter().map(|date| self.term(date, frame)).chain([self.text(unit)]);
        self.time_call("trunc", &arguments.collect::<Result<Vec<_>>>()?)
    }

    /// A date or timestamp plus an interval of one unit, or minus it.
    pub(super) fn shifted(&self, value: Term, interval: &Interval, is_back: bool) -> Result<Term> {
        let Some((count, unit)) = amount(interval) else {
            return refuse("an interval of several units, or a computed one,");
        };
        let (count, seconds) =
            (if is_back { -count } else { count }, SECONDS.into_iter().find(|(own, _)| *own == unit));
        match (unit.as_str(), seconds, &value.data_type) {
            ("year" | "month", _, Type::Date) => {
                self.time_call("add_months", &[value, Term::integer(count * if unit == "year" { 12 } else { 1 })])
            }
            ("week" | "day", Some((_, seconds)), Type::Date) => {
                self.time_call("date_add", &[value, Term::integer(count * seconds / 86_400)])
            }
            (_, Some((_, seconds)), Type::Date | Type::Timestamp) if !value.is_null() => {
                let operands = [&self.convert(value, &Type::Timestamp)?, &Term::integer(count * seconds)];
                self.dialect.apply("add_seconds", &operands, Type::Timestamp)
            }
            (.., other) => refuse(format_args!("adding an interval of {unit}s to a {other}")),
        }
    }

    /// From `2026-01-31`, or with a time such as `10:00:00.5` after it.
    pub(super) fn timestamp(&self, text: &str) -> Result<Term> {
        let text = text.strip_suffix('Z').filter(|text| text.len() > 10).unwrap_or(text);
        let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00:00"));
        let (clock, fraction) = time.split_once('.').unwrap_or((time, "0"));
        let is_below = |part: &str, bound: u32| {
            part.len() == 2 && is_digits(part) && part.parse().is_ok_and(|number: u32| number < bound)
        };
        let is_clock = matches!(*clock.split(':').collect::<Vec<_>>(), [hour, minute, second] if is_below(hour, 24) && is_below(minute, 60) && is_below(second, 60));
        if !is_plain_date(date) || !is_clock || fraction.len() > 6 || !is_digits(fraction) {
            return refuse("a timestamp that is not written as 2026-01-31 10:00:00");
        }
        self.dialect.apply(
            "timestamp",
            &[&Term::atom(format!("{date} {clock}.{fraction:0<6}"), Type::Null)],
            Type::Timestamp,
        )
    }
}

/// From `INTERVAL 30 DAYS`, `INTERVAL '30' DAY` or `INTERVAL '30 days'`. The unit is in the singular.
fn amount(interval: &Interval) -> Option<(i64, String)> {
    let Expr::Value(literal) = &*interval.value else { return None };
    let (Value::Number(text, _) | Value::SingleQuotedString(text)) = &literal.value else { return None };
    let (count, unit) = match &interval.leading_field {
        Some(field) => (text.trim(), field.to_string()),
        None => text.trim().split_once(' ').map(|(count, unit)| (count, unit.to_owned()))?,
    };
    let (count, unit) = (count.parse::<i32>().ok().filter(|_| interval.last_field.is_none())?, unit.to_lowercase());
    Some((count.into(), unit.strip_suffix('s').unwrap_or(&unit).to_owned()))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn is_plain_date(text: &str) -> bool {
    text.split('-').map(|part| is_digits(part).then_some(part.len())).eq([4, 2, 2].map(Some))
}
