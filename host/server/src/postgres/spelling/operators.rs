//! Operators, with PostgreSQL's precedence, from comparisons up.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_policies::{Result, bail};

use super::draft::Draft;
use super::{Kind, Piece, Scope, clauses, operands};

const COMPARISON: u8 = 1;
/// All that PostgreSQL has no rank of its own for.
const OTHER: u8 = 2;
const SUM: u8 = 3;
const PRODUCT: u8 = 4;
const TIME_ZONE: u8 = 5;
const SIGN: u8 = 6;

/// The rank of the operator that starts here, and its tokens.
fn operator(draft: &Draft, at: usize) -> Option<(u8, Range<usize>)> {
    use Token::*;
    let rank = match draft.token(at) {
        Eq | Neq | Lt | Gt | LtEq | GtEq => COMPARISON,
        StringConcat | Tilde | TildeAsterisk | ExclamationMarkTilde | ExclamationMarkTildeAsterisk => OTHER,
        DoubleTilde | DoubleTildeAsterisk | ExclamationMarkDoubleTilde | ExclamationMarkDoubleTildeAsterisk => OTHER,
        bitwise if is_bitwise(bitwise) => OTHER,
        Plus | Minus => SUM,
        Mul | Div | Mod => PRODUCT,
        _ if draft.has(at, "div") => PRODUCT,
        _ if draft.has(at, "at time zone") => return Some((TIME_ZONE, at..at + 3)),
        _ => return None,
    };
    Some((rank, at..at + 1))
}

fn is_bitwise(token: &Token) -> bool {
    matches!(token, Token::Ampersand | Token::Pipe | Token::Sharp | Token::ShiftLeft | Token::ShiftRight)
}

/// `None` if none starts here.
pub(super) fn expression(draft: &mut Draft, at: usize, scope: Scope) -> Result<Option<Piece>> {
    from_rank(draft, at, COMPARISON, scope)
}

fn from_rank(draft: &mut Draft, at: usize, least: u8, scope: Scope) -> Result<Option<Piece>> {
    let scope = scope.deeper()?;
    let signed = |operand: Piece| Piece::new(at..operand.end, operand.kind);
    let first = match draft.token(at) {
        Token::Plus | Token::Minus => from_rank(draft, at + 1, SIGN, scope)?.map(signed),
        Token::Tilde => from_rank(draft, at + 1, SUM, scope)?.map(|operand| {
            draft.wrap(operand.tokens(), "(", ")");
            signed(operand)
        }),
        _ => operands::read(draft, at, scope)?,
    };
    let Some(mut left) = first else { return Ok(None) };
    let mut previous = None::<&Token>;
    while let Some((rank, tokens)) = operator(draft, left.end).filter(|(rank, _)| *rank >= least) {
        if *draft.token(tokens.start) == Token::Eq
            && draft.is(tokens.end, &["any", "some"])
            && let Some(array) = draft.parenthesized(tokens.end + 1)
            && !draft.is(array.start, &["select", "with", "values"])
        {
            return equals_any(draft, left, array, scope).map(Some);
        }
        let Some(right) = from_rank(draft, tokens.end, rank + 1, scope)? else { break };
        let token = draft.token(tokens.start);
        if let Some(previous) = previous
            && is_bitwise(previous)
            && is_bitwise(token)
            && previous != token
        {
            bail!(
                UnsupportedStatement,
                "PostgreSQL and Databricks rank {previous} and {token} differently. Write parentheses around one."
            );
        }
        (left, previous) = (Piece::new(left.start..right.end, combine(draft, left, right, scope)), Some(token));
    }
    Ok(Some(left))
}

/// The engine's `= ANY` is false where a NULL in the array makes it unknown. Its `<> ALL` is right.
fn equals_any(draft: &mut Draft, left: Piece, array: Range<usize>, scope: Scope) -> Result<Piece> {
    clauses::sequence(draft, array.clone(), scope)?;
    // The engine repeats the operands of `ALL`.
    if left.tokens().chain(array.clone()).any(|at| draft.is(at, &["any", "some"])) {
        bail!(UnsupportedStatement, "An operand of = ANY cannot hold another ANY. Compute it in a subquery.");
    }
    let whole = Piece::new(left.start..array.end + 1, Kind::Unknown);
    draft.replace(left.end..left.end + 2, " <> ALL");
    draft.wrap(whole.tokens(), "(NOT ", ")");
    Ok(whole)
}

/// Respells the operator between two operands, and gives the result's kind.
fn combine(draft: &mut Draft, left: Piece, right: Piece, scope: Scope) -> Kind {
    let (whole, between, token) = (left.start..right.end, left.end..right.start, draft.token(left.end));
    let mut call = |open: &str, close: &str, kind: Kind| {
        draft.replace(between.clone(), ",");
        draft.wrap(whole.clone(), open, close);
        kind
    };
    let either = |kind: Kind| left.kind == kind || right.kind == kind;
    let both = |kind: Kind| left.kind == kind && right.kind == kind;
    let scaled = [Kind::Interval, Kind::Numeric].into_iter().find(|kind| either(*kind));
    // Products of plain decimals stay in a function's body, which other engines may have to run.
    let scaled = scaled.filter(|kind| *kind == Kind::Interval || !scope.is_function());
    // Only their types tell whether other operands are decimals.
    let scaled = scaled.or((scope.is_in_query && !both(Kind::Whole)).then_some(Kind::Unknown));
    let subtracts_from_date = match scope.is_function() {
        true => both(Kind::Date),
        false => either(Kind::Date) && !matches!(right.kind, Kind::Whole | Kind::Interval),
    };
    match (token, scaled) {
        (Token::Tilde, _) => call("pg_regexp_like(", ", '')", Kind::Unknown),
        (Token::TildeAsterisk, _) => call("pg_regexp_like(", ", 'i')", Kind::Unknown),
        (Token::ExclamationMarkTilde, _) => call("(NOT pg_regexp_like(", ", ''))", Kind::Unknown),
        (Token::ExclamationMarkTildeAsterisk, _) => call("(NOT pg_regexp_like(", ", 'i'))", Kind::Unknown),
        (Token::Word(_), _) if between.len() == 3 => call("pg_at_time_zone(", ")", Kind::Unknown),
        (Token::Mul, Some(kind)) => call("pg_multiply(", ")", kind),
        (Token::Div, Some(kind)) => call("pg_divide(", ")", kind),
        (Token::Minus, _) if subtracts_from_date => {
            call("pg_date_minus(", ")", if both(Kind::Date) { Kind::Whole } else { Kind::Unknown })
        }
        (Token::Plus | Token::Minus, _) => sum(draft, left, right, scope),
        (Token::Mul | Token::Mod, _) if both(Kind::Whole) => Kind::Whole,
        (Token::StringConcat, _) => {
            for operand in [left, right] {
                if operand.kind != Kind::Text && !scope.is_function() {
                    draft.pass_to("pg_operand", operand.tokens());
                }
            }
            // Bytes and arrays too, which need no more converting than text does.
            Kind::Text
        }
        (Token::Eq | Token::Neq | Token::Lt | Token::Gt | Token::LtEq | Token::GtEq, _) => {
            compare(draft, &[left, right]);
            Kind::Unknown
        }
        (other, _) => {
            let ours = match other {
                Token::Sharp => " ^ ",
                Token::DoubleTilde => " LIKE ",
                Token::DoubleTildeAsterisk => " ILIKE ",
                Token::ExclamationMarkDoubleTilde => " NOT LIKE ",
                Token::ExclamationMarkDoubleTildeAsterisk => " NOT ILIKE ",
                _ => return Kind::Unknown,
            };
            draft.replace(between, ours);
            draft.wrap(whole, "(", ")");
            Kind::Unknown
        }
    }
}

fn sum(draft: &mut Draft, left: Piece, right: Piece, scope: Scope) -> Kind {
    let moment = match (left.kind, right.kind) {
        (Kind::Date, Kind::Whole) | (Kind::Whole, Kind::Date) => return Kind::Date,
        (same, other) if same == other && !matches!(same, Kind::Date | Kind::Text) => return same,
        (_, Kind::Interval) => left,
        (Kind::Interval, _) => right,
        (Kind::Numeric, _) | (_, Kind::Numeric) => return Kind::Numeric,
        _ => return Kind::Unknown,
    };
    if !scope.is_function() {
        draft.pass_to("pg_moment", moment.tokens());
    }
    Kind::Unknown
}

/// PostgreSQL compares intervals by their length.
pub(super) fn compare(draft: &mut Draft, operands: &[Piece]) {
    if operands.iter().any(|operand| operand.kind == Kind::Interval) {
        for operand in operands {
            draft.pass_to("pg_interval_length", operand.tokens());
        }
    }
}
