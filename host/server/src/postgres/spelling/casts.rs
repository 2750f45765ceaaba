//! `CAST(x AS type)`, `x::type` and `type 'text'`.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_policies::sql::quote_string;
use lakewarden_policies::{Result, bail};

use super::draft::{Draft, text_of};
use super::type_names::{self, INTERVAL_UNITS, Type};
use super::{Kind, Piece, Scope, clauses};
use crate::postgres::values::{decimal_parts, text_items};

/// The call starts at `at`, and `inside` is between its parentheses.
pub(super) fn call(draft: &mut Draft, at: usize, inside: Range<usize>, scope: Scope) -> Result<Piece> {
    let whole = Piece::new(at..inside.end + 1, Kind::Unknown);
    let mut keyword = inside.start;
    while keyword < inside.end && !draft.has(keyword, "as") {
        keyword = draft.partner(keyword).unwrap_or(keyword).max(keyword) + 1;
    }
    let operand = Piece::of(&clauses::sequence(draft, inside.start..keyword.min(inside.end), scope)?);
    let name = type_names::read(draft, keyword + 1, scope).filter(|name| name.end == inside.end);
    let (Some(operand), Some(name)) = (operand, name) else {
        return Ok(Piece { column: operand.and_then(|operand| operand.column), ..whole });
    };
    let to = name.supported()?;
    // Only Databricks has TRY_CAST, so only the type's name is PostgreSQL's.
    if draft.has(at, "try_cast") {
        draft.replace(keyword + 1..inside.end, &to.in_engine());
        return Ok(Piece { column: operand.column, ..whole });
    }
    convert(draft, whole.tokens(), operand, &to, scope)
}

/// The operand is followed by `::`.
pub(super) fn suffix(draft: &mut Draft, operand: Piece, scope: Scope) -> Result<Piece> {
    let at = operand.end + 1;
    let Some(name) = type_names::read(draft, at, scope) else {
        return Ok(Piece { end: end_of_other_type(draft, at), kind: Kind::Unknown, ..operand });
    };
    let (end, to) = (name.end, name.supported()?);
    if to == Type::Interval && draft.is(end, &INTERVAL_UNITS) {
        bail!(UnsupportedStatement, "A cast to an interval takes no unit. Write it in the text, as in '3 days'.");
    }
    convert(draft, operand.start..end, operand, &to, scope)
}

/// Such as `STRING` or `MAP<STRING, ARRAY<INT>>`.
fn end_of_other_type(draft: &Draft, at: usize) -> usize {
    if !matches!(draft.token(at), Token::Word(_)) {
        return at;
    }
    if !draft.is(at, &["array", "map", "struct"]) || *draft.token(at + 1) != Token::Lt {
        return draft.parenthesized(at + 1).map_or(at, |inside| inside.end) + 1;
    }
    let mut depth = 0_isize;
    let closes = |end: &usize| {
        depth += match draft.token(*end) {
            Token::Lt => 1,
            Token::Gt => -1,
            Token::ShiftRight => -2,
            _ => 0,
        };
        depth <= 0
    };
    (at + 1..draft.len()).find(closes).map_or(draft.len(), |last| last + 1)
}

/// `None` if no type and string start here.
pub(super) fn literal(draft: &mut Draft, at: usize, scope: Scope) -> Result<Option<Piece>> {
    if draft.has(at, "interval") && *draft.token(at + 1) != Token::LParen {
        return interval(draft, at);
    }
    // `name` is rather an option's.
    let is_literal = |end: usize| text_of(draft.token(end)).is_some() && !draft.has(at, "name");
    let Some(name) = type_names::read(draft, at, scope).filter(|name| is_literal(name.end)) else { return Ok(None) };
    let text = Piece::new(name.end..name.end + 1, Kind::Text);
    Ok(Some(match name.supported()? {
        // Some clauses take a constant and no cast.
        Type::Date if is_plain_time(draft, text, &Type::Date, scope) => Piece::new(at..text.end, Kind::Date),
        time @ Type::Plain(_) if time.is_time() && is_plain_time(draft, text, &time, scope) => {
            draft.replace(at..text.start, &time.in_engine());
            Piece::new(at..text.end, Kind::Unknown)
        }
        // Without a length, this one is not cut.
        Type::Padded(_) if text.start == at + 1 => convert(draft, at..text.end, text, &Type::Text(None), scope)?,
        other => convert(draft, at..text.end, text, &other, scope)?,
    }))
}

fn interval(draft: &mut Draft, at: usize) -> Result<Option<Piece>> {
    let amount_and_unit = |from: usize| {
        let amount = from + usize::from(matches!(draft.token(from), Token::Minus | Token::Plus));
        let is_amount = matches!(draft.token(amount), Token::Number(..)) || text_of(draft.token(amount)).is_some();
        (is_amount && draft.is(amount + 1, &INTERVAL_UNITS)).then_some(amount + 2)
    };
    let text = text_of(draft.token(at + 1));
    let Some(end) = std::iter::successors(amount_and_unit(at + 1), |end| amount_and_unit(*end)).last() else {
        // The bound of a window's frame must stay a constant.
        if text.is_some() && !draft.is(at + 2, &["preceding", "following"]) {
            draft.replace(at..at + 1, "");
            draft.pass_to("pg_interval", at..at + 2);
        }
        return Ok(text.map(|_| Piece::new(at..at + 2, Kind::Interval)));
    };
    let is_range = draft.has(end, "to") && draft.is(end + 1, &INTERVAL_UNITS);
    if !is_range && !draft.is(end - 1, &["second", "seconds"]) && text.is_some_and(|text| text.parse::<i64>().is_err())
    {
        bail!(UnsupportedStatement, "Before its unit, an interval takes a whole number. Write INTERVAL '1.5 hours'.");
    }
    // Only Databricks has `INTERVAL 3 DAYS`, so a date beside it stays a date.
    let kind = if text.is_some() { Kind::Interval } else { Kind::Unknown };
    Ok(Some(Piece::new(at..if is_range { end + 2 } else { end }, kind)))
}

/// As in `2024-1-2`.
pub(in crate::postgres) fn starts_with_date(text: &str) -> bool {
    let parts: Vec<_> = text.trim_start().splitn(3, '-').collect();
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit());
    matches!(parts.as_slice(), [year, month, rest]
        if year.len() == 4 && is_number(year) && is_number(month) && rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The engine would ignore `BC`, give `CET` a summer time, turn `UTC+2` around, cut what PostgreSQL rounds, and take the
/// earlier of two times that a place's clocks show alike.
fn is_read_alike(text: &str, scope: Scope) -> bool {
    let text = text.trim().to_lowercase();
    let is_place = |word: &str| scope.is_function() && word.contains('/') && word.starts_with(char::is_alphabetic);
    let zone = text.rsplit(' ').next().filter(|word| ["utc", "gmt"].contains(word) || is_place(word));
    let rest = text.strip_suffix(zone.unwrap_or("z")).unwrap_or(&text);
    let fraction = rest.split_once('.').map_or("", |(_, fraction)| fraction);
    !rest.contains(|c: char| c.is_alphabetic() && c != 't')
        && fraction.chars().take_while(char::is_ascii_digit).nth(6) < Some('5')
}

/// Only what stands beside a string tells whether it is a time, or bytes.
pub(super) fn mark_text(draft: &mut Draft, piece: Piece, scope: Scope) {
    use Token::{Eq, Gt, GtEq, Lt, LtEq, Neq};
    let Some(text) = draft.string(piece.tokens()).filter(|_| scope.is_in_query) else { return };
    let is_compared = matches!(draft.before(piece.start), Eq | Neq | Lt | LtEq | Gt | GtEq);
    if (starts_with_date(text) && !is_read_alike(text, scope)) || (is_compared && text.starts_with(r"\x")) {
        draft.pass_to("pg_value", piece.tokens());
    }
}

/// Whether the engine's own cast to a date or time would do.
fn is_plain_time(draft: &Draft, operand: Piece, to: &Type, scope: Scope) -> bool {
    let is_clock = matches!(to, Type::Plain(name) if name == "TIME");
    match draft.string(operand.tokens()) {
        Some(text) => is_read_alike(text, scope) && (is_clock || starts_with_date(text) || scope.is_function()),
        None => !scope.is_in_query || operand.kind == Kind::Date,
    }
}

/// A constant as a decimal with its own digits.
fn exact(draft: &Draft, operand: Piece) -> Option<String> {
    let text = match draft.token(operand.start) {
        Token::Number(digits, _) if operand.tokens().len() == 1 => digits.as_str(),
        _ => draft.string(operand.tokens())?,
    };
    let (sign, whole, fraction) = decimal_parts(text).ok()?;
    let is_number = whole.chars().chain(fraction.chars()).all(|c| c.is_ascii_digit())
        && text.contains(|c: char| c.is_ascii_digit());
    let (digits, scale) = ((whole.len() + fraction.len()).max(1), fraction.len());
    is_number.then(|| format!("CAST('{sign}0{whole}.{fraction}0' AS DECIMAL({digits}, {scale}))"))
}

/// `whole` is the cast, of whose tokens only the operand's stay.
fn convert(draft: &mut Draft, whole: Range<usize>, operand: Piece, to: &Type, scope: Scope) -> Result<Piece> {
    let (tokens, is_text) = (operand.tokens(), operand.kind == Kind::Text);
    let cast = |draft: &mut Draft| draft.wrap(operand.tokens(), "CAST(", &format!(" AS {})", to.in_engine()));
    let kind = match to {
        Type::Whole(_) => {
            if !is_text && operand.kind != Kind::Whole {
                draft.pass_to("pg_whole", tokens);
            }
            cast(draft);
            Kind::Whole
        }
        Type::Numeric => {
            match exact(draft, operand) {
                Some(constant) => draft.replace(tokens, &constant),
                None => draft.pass_to("pg_numeric", tokens),
            }
            if scope.types_are_kept {
                cast(draft);
            }
            Kind::Numeric
        }
        Type::Decimal { digits, places } => {
            // For the digits that PostgreSQL takes from a float.
            if !is_text && !scope.is_function() && *places <= 18 && *digits <= places + 20 {
                draft.pass_to("pg_numeric", tokens);
            }
            cast(draft);
            Kind::Numeric
        }
        Type::Text(length) => {
            draft.pass_to("pg_text", tokens.clone());
            if let Some(length) = length {
                draft.wrap(tokens, "left(", &format!(", {length})"));
            }
            Kind::Text
        }
        Type::Padded(length) => bail!(
            UnsupportedStatement,
            "A cast to char({length}) is not supported. varchar({length}) cuts a text, and rpad(x, {length}) also \
             fills it with blanks."
        ),
        Type::Bytes => {
            draft.pass_to("pg_bytea", tokens);
            Kind::Unknown
        }
        Type::Interval => {
            draft.pass_to("pg_interval", tokens);
            Kind::Interval
        }
        Type::Date | Type::Plain(_) => {
            if to.is_time() && !is_plain_time(draft, operand, to, scope) {
                draft.pass_to("pg_value", tokens);
            }
            cast(draft);
            if *to == Type::Date { Kind::Date } else { Kind::Unknown }
        }
        Type::Array(item) => {
            array(draft, operand, item)?;
            if scope.is_in_query {
                draft.pass_to("pg_value", tokens);
            }
            cast(draft);
            Kind::Unknown
        }
    };
    draft.replace(whole.start..operand.start, "");
    draft.replace(operand.end..whole.end, "");
    Ok(Piece { column: operand.column, ..Piece::new(whole, kind) })
}

/// The engine would convert the items by its own rules, so they must be ones that both dialects convert alike.
fn array(draft: &mut Draft, operand: Piece, item: &Type) -> Result<()> {
    let is_plain = |at: usize| {
        let token = draft.token(at);
        matches!(token, Token::Placeholder(_) | Token::LBracket | Token::RBracket | Token::Comma | Token::Minus)
            || text_of(token).is_some()
            || draft.count(at..at + 1).is_some()
            || draft.is(at, &["array", "null"])
    };
    if matches!(item, Type::Text(Some(_)) | Type::Padded(_) | Type::Bytes | Type::Interval)
        || !operand.tokens().all(is_plain)
    {
        bail!(UnsupportedStatement, "This cast to an array is not supported. Write transform(a, x -> x::type).");
    }
    if let Some(text) = draft.string(operand.tokens()) {
        let Ok(items) = text_items(text) else { bail!(InvalidArgument, "Write an array as '{{a,b}}' or ARRAY[a, b].") };
        let items: Vec<_> = items.iter().map(|item| item.as_deref().map_or("NULL".to_owned(), quote_string)).collect();
        draft.replace(operand.tokens(), &format!("array({})", items.join(", ")));
    }
    Ok(())
}
