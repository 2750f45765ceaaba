//! Where an operand starts and ends: a constant, a name, a call or a group, with its casts and subscripts.

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_policies::{Result, bail};

use super::draft::{Draft, text_of};
use super::{Kind, Piece, Scope, Statement, calls, casts, clauses};
use crate::postgres::values::decimal_parts;

/// The words that an expression can follow, or that end one.
const KEYWORDS: &str = "all and any as between both by case check distinct div else end escape except fetch for from \
    group having ilike in intersect into is join leading like limit minus not of offset on or order placing qualify \
    regexp return rlike select set some then trailing union using values when where";

/// After these, a name and parentheses are no call.
const BEFORE_NAMES: [&str; 13] = [
    "as",
    "copy",
    "execute",
    "exists",
    "function",
    "into",
    "overwrite",
    "prepare",
    "recursive",
    "references",
    "table",
    "view",
    "with",
];

fn is_keyword(draft: &Draft, at: usize) -> bool {
    // Not all of them are reserved.
    let is_name = matches!(draft.token(at + 1), Token::DoubleColon | Token::Period | Token::LBracket)
        || matches!(draft.token(at + 1), Token::Div | Token::Mod)
        || (*draft.token(at + 1) == Token::Mul && !draft.is(at, &["select", "distinct", "all", "set", "on"]));
    !is_name && KEYWORDS.split(' ').any(|keyword| draft.is(at, &[keyword]))
}

/// Whether the name and parentheses that start at `at` and end at `close` are a table or an alias, and its columns.
fn names_columns(draft: &Draft, at: usize, close: usize) -> bool {
    let before = at.wrapping_sub(1);
    let follows_relation = *draft.token(before) == Token::RParen
        && !draft.partner(before).is_some_and(|open| draft.has(open.wrapping_sub(2), "distinct on"));
    let is_cte = draft.has(close + 1, "as") && *draft.token(close + 2) == Token::LParen;
    (draft.is(before, &BEFORE_NAMES) && *draft.before(before) != Token::Period) || follows_relation || is_cte
}

pub(super) fn read(draft: &mut Draft, at: usize, scope: Scope) -> Result<Option<Piece>> {
    let Some(mut operand) = primary(draft, at, scope)? else { return Ok(None) };
    loop {
        let end = operand.end;
        operand = match (draft.token(end), draft.partner(end)) {
            (Token::DoubleColon, _) => casts::suffix(draft, operand, scope)?,
            (Token::LBracket, Some(close)) => subscript(draft, operand, close, scope)?,
            (Token::Period, _) if matches!(draft.token(end + 1), Token::Word(_) | Token::Mul) => {
                Piece { column: Some(end + 1), ..Piece::new(at..end + 2, Kind::Unknown) }
            }
            // The call of a user's function, with its schema.
            (Token::LParen, Some(close)) if *draft.before(end - 1) == Token::Period => {
                clauses::sequence(draft, end + 1..close, scope)?;
                Piece::new(at..close + 1, Kind::Unknown)
            }
            _ => return Ok(Some(operand)),
        };
    }
}

fn primary(draft: &mut Draft, at: usize, scope: Scope) -> Result<Option<Piece>> {
    let until = |end: usize, kind: Kind| Piece::new(at..end, kind);
    Ok(Some(match (draft.token(at), draft.partner(at).filter(|close| *close > at)) {
        // With a suffix of Databricks', as in `1.5BD`.
        (Token::Number(..), _) if !draft.follows_space(at + 1) && draft.is(at + 1, &["y", "s", "d", "f", "bd"]) => {
            until(at + 2, Kind::Unknown)
        }
        (Token::Number(digits, _), _) if digits.parse::<i64>().is_ok() => until(at + 1, Kind::Whole),
        // To the engine, an exponent makes a double.
        (Token::Number(digits, false), _) if scope.is_in_query && is_short_with_exponent(digits) => {
            draft.replace(at..at + 1, &format!("{digits}BD"));
            until(at + 1, Kind::Unknown)
        }
        (Token::Number(..) | Token::Placeholder(_) | Token::HexStringLiteral(_), _) => until(at + 1, Kind::Unknown),
        (token, _) if text_of(token).is_some() => {
            let end = (at..draft.len()).find(|at| text_of(draft.token(*at)).is_none());
            let text = until(end.unwrap_or(draft.len()), Kind::Text);
            casts::mark_text(draft, text, scope);
            text
        }
        (Token::LParen, Some(close)) => match clauses::sequence(draft, at + 1..close, scope)?.as_slice() {
            [only] if only.kind != Kind::Mark => Piece { start: at, end: close + 1, ..*only },
            [first, comma, ..]
                if first.kind != Kind::Mark
                    && *draft.token(comma.start) == Token::Comma
                    && (draft.has(close + 1, "is null") || draft.has(close + 1, "is not null")) =>
            {
                bail!(
                    UnsupportedStatement,
                    "PostgreSQL and Databricks test a row for NULL differently. Test each field."
                )
            }
            _ => until(close + 1, Kind::Unknown),
        },
        // `CASE`, or brackets.
        (_, Some(close)) => {
            clauses::sequence(draft, at + 1..close, scope)?;
            until(close + 1, Kind::Unknown)
        }
        (Token::Word(_), None) if !is_keyword(draft, at) => word(draft, at, scope)?,
        _ => return Ok(None),
    }))
}

fn is_short_with_exponent(digits: &str) -> bool {
    digits.contains(['e', 'E'])
        && decimal_parts(digits).is_ok_and(|(_, whole, fraction)| whole.len() <= 20 && fraction.len() <= 9)
}

fn word(draft: &mut Draft, at: usize, scope: Scope) -> Result<Piece> {
    if let Some(literal) = casts::literal(draft, at, scope)? {
        return Ok(literal);
    }
    if draft.has(at, "similar to") {
        bail!(UnsupportedStatement, "SIMILAR TO is not supported. Use LIKE, or ~ with a regular expression.");
    }
    if let Some(inside) = draft.parenthesized(at + 1).filter(|inside| !names_columns(draft, at, inside.end)) {
        return match draft.is(at, &["cast", "try_cast"]) {
            true => casts::call(draft, at, inside, scope),
            false => calls::read(draft, at, inside, scope),
        };
    }
    if draft.has(at, "array")
        && *draft.token(at + 1) == Token::LBracket
        && let Some(items) = primary(draft, at + 1, scope)?
    {
        return Ok(Piece { start: at, ..items });
    }
    let is_alias = draft.has(at.wrapping_sub(1), "as");
    if draft.has(at, "localtimestamp") && !is_alias {
        draft.replace(at..at + 1, "CAST(now() AS TIMESTAMP_NTZ)");
    }
    // The engine would take these for an alias.
    if draft.is(at, &["isnull", "notnull"]) && !is_alias {
        bail!(UnsupportedStatement, "ISNULL and NOTNULL are not supported. Write IS NULL or IS NOT NULL.");
    }
    let kind = if draft.has(at, "current_date") { Kind::Date } else { Kind::Unknown };
    Ok(Piece { column: Some(at), ..Piece::new(at..at + 1, kind) })
}

fn subscript(draft: &mut Draft, array: Piece, close: usize, scope: Scope) -> Result<Piece> {
    let (whole, inside) = (Piece::new(array.start..close + 1, Kind::Unknown), array.end + 1..close);
    let index = clauses::sequence(draft, inside.clone(), scope)?;
    // A field or a map's key, the `[]` of a type, or a slice, which the engine refuses.
    if !matches!(index.as_slice(), [only] if only.kind != Kind::Text) {
        if index.len() > 1 {
            bail!(UnsupportedStatement, "A subscript cannot be a range. Use slice(a, start, length).");
        }
        return Ok(whole);
    }
    let starts_with = |names: &[&str]| {
        array
            .tokens()
            .find(|at| *draft.token(*at) != Token::LParen)
            .is_some_and(|at| draft.is(at, names) && matches!(draft.token(at + 1), Token::LParen | Token::LBracket))
    };
    let is_literal = starts_with(&["array"]) && *draft.before(array.end) == Token::RBracket
        || draft.has(array.start + 1, "array") && *draft.token(array.start + 2) == Token::LBracket;
    let is_postgresql = is_literal || starts_with(&["string_to_array", "regexp_match"]);
    let is_databricks = starts_with(&["array", "split", "regexp_extract_all", "collect_list", "sort_array"]);
    // A stored body may be a ported mask, which with another element would show what it should hide.
    if draft.count(inside) == Some(0) || (!is_postgresql && (is_databricks || scope.statement != Statement::Other)) {
        bail!(
            UnsupportedStatement,
            "PostgreSQL counts a[n] from 1, and Databricks from 0. Write try_element_at(a, 1) or get(a, 0) for the \
             first element."
        );
    }
    draft.replace(array.end..array.end + 1, ", ");
    draft.replace(close..close + 1, "");
    draft.pass_to("pg_element", whole.tokens());
    Ok(whole)
}
