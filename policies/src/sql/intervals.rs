//! The interval literals that `sqlparser` cannot read: several units, a range of units, and a sign before a string.

use sqlparser::ast::{Expr, Interval, Value};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::{call, string};

const UNITS: [&str; 9] = ["year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];

/// The arguments of `make_dt_interval`, each with the mark before it in a range's text, and the bound that it has there.
const CLOCK: [(&str, char, f64); 4] =
    [("day", ' ', f64::MAX), ("hour", ' ', 24.0), ("minute", ':', 60.0), ("second", ':', 60.0)];

/// At the word `INTERVAL`. It reads nothing, and gives `None`, for the forms that `sqlparser` knows.
pub(super) fn parse(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let start = parser.index();
    let (mut parts, mut end) = (Vec::new(), start + 1);
    while let Some((amount, length)) = amount_at(parser, end)
        && let Some(unit) = unit_at(parser, end + length)
    {
        parts.push((amount, unit));
        end += length + 1;
    }
    let is_range = matches!(&parser.token_at(end).token, Token::Word(word) if word.keyword == Keyword::TO);
    let interval = match parts.as_slice() {
        [(text, first)] if is_range => {
            end += 2;
            unit_at(parser, end - 1).and_then(|last| range(text, first, last))
        }
        [] => return None,
        [_] if end == start + 3 || matches!(parser.token_at(end - 2).token, Token::Number(..)) => return None,
        _ => sum(&parts),
    };
    let place = parser.token_at(start).span.start;
    (start..end).for_each(|_| parser.advance_token());
    let problem =
        || format!("Expected an interval such as INTERVAL '1 02:30' DAY TO MINUTE or INTERVAL 1 DAY 2 HOURS{place}");
    Some(interval.ok_or_else(|| ParserError::ParserError(problem())))
}

/// With the number of its tokens.
fn amount_at(parser: &Parser, index: usize) -> Option<(String, usize)> {
    let sign = &parser.token_at(index).token;
    let signs = usize::from(matches!(sign, Token::Minus | Token::Plus));
    let (Token::Number(text, _) | Token::SingleQuotedString(text)) = &parser.token_at(index + signs).token else {
        return None;
    };
    let text = text.trim().trim_start_matches('+');
    let negated = || text.strip_prefix('-').map_or_else(|| format!("-{text}"), str::to_owned);
    Some((if *sign == Token::Minus { negated() } else { text.to_owned() }, signs + 1))
}

fn unit_at(parser: &Parser, index: usize) -> Option<&'static str> {
    let Token::Word(word) = &parser.token_at(index).token else { return None };
    UNITS
        .into_iter()
        .find(|unit| word.quote_style.is_none() && word.value.strip_suffix('s').unwrap_or(&word.value) == *unit)
}

fn is_amount(text: &str, unit: &str) -> bool {
    let (whole, fraction) = text.split_once('.').filter(|_| unit == "second").unwrap_or((text, "0"));
    [whole, fraction].iter().all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn sum(parts: &[(String, &str)]) -> Option<Expr> {
    if !parts.iter().all(|(amount, unit)| is_amount(amount.strip_prefix('-').unwrap_or(amount), unit)) {
        return None;
    }
    let amounts = CLOCK.map(|(unit, ..)| parts.iter().find(|(_, own)| *own == unit).map(|(amount, _)| amount.clone()));
    if amounts.iter().flatten().count() == parts.len() && amounts.iter().skip(1).any(Option::is_some) {
        let number = |amount: Option<String>| Expr::value(Value::Number(amount.unwrap_or_else(|| "0".into()), false));
        return Some(call("make_dt_interval", amounts.map(number)));
    }
    let text: Vec<_> = parts.iter().map(|(amount, unit)| format!("{amount} {unit}")).collect();
    Some(Expr::Interval(Interval {
        value: Box::new(string(&text.join(" "))),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

/// Such as `'1 02:30' DAY TO MINUTE`. Only the first unit may be as large as it likes.
fn range(text: &str, first: &str, last: &str) -> Option<Expr> {
    let position = |unit| CLOCK.iter().position(|(own, ..)| *own == unit);
    let fields = match (first, last) {
        ("year", "month") => &[("year", ' ', f64::MAX), ("month", '-', 12.0)],
        _ => CLOCK.get(position(first)?..=position(last)?).filter(|fields| fields.len() > 1)?,
    };
    let (sign, mut rest) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let mut parts = Vec::new();
    for (unit, mark, bound) in fields.iter().skip(1).rev() {
        let (before, amount) = rest.rsplit_once(*mark)?;
        amount.parse().ok().filter(|amount: &f64| amount < bound && amount.is_sign_positive())?;
        parts.push((format!("{sign}{amount}"), *unit));
        rest = before;
    }
    parts.push((format!("{sign}{rest}"), first));
    parts.reverse();
    sum(&parts)
}

#[cfg(test)]
mod tests {
    use crate::sql::Lexed;

    fn read(text: &str) -> Option<String> {
        Lexed::new(text).unwrap().function_body().ok().map(|expr| expr.to_string())
    }

    #[test]
    fn ranges_and_sums_of_units_are_read() {
        assert_eq!(read("INTERVAL -'1 02:03:04.5' DAY TO SECOND").unwrap(), "make_dt_interval(-1, -02, -03, -04.5)");
        assert_eq!(read("INTERVAL 1 DAY -2 HOURS").unwrap(), "make_dt_interval(1, -2, 0, 0)");
        assert_eq!(read("INTERVAL '-2-1' YEAR TO MONTH").unwrap(), "INTERVAL '-2 year -1 month'");
    }

    #[test]
    fn a_field_out_of_its_range_is_refused() {
        for text in ["'1 24' DAY TO HOUR", "'1-12' YEAR TO MONTH", "'1:2' HOUR TO SECOND", "'1 2' HOUR TO DAY"] {
            assert_eq!(read(&format!("INTERVAL {text}")), None, "{text}");
        }
    }
}
