//! Runs of expressions and keywords: the names in a select list, and the place of NULLs in an order.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_policies::sql::backticked;
use lakewarden_policies::{Result, bail};

use super::draft::{Draft, text_of};
use super::{Kind, Piece, Scope, operators};

const MAX_NAME_CHARS: usize = 255;
const QUERY_STARTS: [&str; 7] = ["select", "values", "insert", "update", "delete", "merge", "execute"];
const NEXT_CLAUSES: &str = "from where group having order limit offset fetch for into union except intersect select";
/// These end a list too, but can also be the names of columns.
const AFTER_SELECT_LIST: [&str; 3] = ["window", "qualify", "minus"];
const AFTER_ORDER: [&str; 5] = ["rows", "range", "groups", "ignore", "respect"];

/// Respells the tokens of a statement, or those between a pair of parentheses.
pub(super) fn sequence(draft: &mut Draft, tokens: Range<usize>, mut scope: Scope) -> Result<Vec<Piece>> {
    let (mut pieces, mut at) = (Vec::new(), tokens.start);
    scope.is_in_query &= !draft.has(at.wrapping_sub(2), "check");
    while at < tokens.end {
        if *draft.token(at) == Token::Caret {
            bail!(
                UnsupportedStatement,
                "a ^ b is a power in PostgreSQL, and an exclusive or in Databricks. Write power(a, b) or a # b."
            );
        }
        scope.is_in_query |= draft.is(at, &QUERY_STARTS) && !scope.is_function();
        if draft.is(at, &["select", "from"]) {
            scope.is_in_select_list = draft.has(at, "select");
        }
        let piece = operators::expression(draft, at, scope)?.unwrap_or(Piece::new(at..at + 1, Kind::Mark));
        // What lies outside would be read again, and at each level of nesting twice as often.
        if piece.end > tokens.end {
            bail!(ParseSyntaxError, "The expression {} is not complete.", draft.written(at..tokens.end, 50));
        }
        pieces.push(piece);
        at = piece.end;
    }
    // An alias goes after all else that its expression gets.
    for (position, piece) in pieces.iter().enumerate() {
        let rest = pieces.get(position + 1..).unwrap_or_default();
        if draft.has(piece.start, "between") {
            between(draft, pieces.get(..position).unwrap_or_default(), rest);
        } else if draft.has(piece.start, "in")
            && draft.has(piece.end + 1, "interval")
            && text_of(draft.token(piece.end + 2)).is_some()
        {
            bail!(UnsupportedStatement, "IN does not take intervals. Compare them with =.");
        } else if draft.has(piece.start, "order by") && !scope.is_function() {
            order(draft, rest.get(1..).unwrap_or_default());
        }
    }
    for (position, piece) in pieces.iter().enumerate() {
        if piece.kind == Kind::Mark && draft.has(piece.start, "select") {
            select_list(draft, pieces.get(position + 1..).unwrap_or_default());
        }
    }
    Ok(pieces)
}

fn between(draft: &mut Draft, before: &[Piece], after: &[Piece]) {
    let value = before.iter().rev().take(2).find(|piece| !draft.has(piece.start, "not"));
    if let (Some(value), [low, and, high, ..]) = (value, after)
        && draft.has(and.start, "and")
    {
        operators::compare(draft, &[*value, *low, *high]);
    }
}

/// The items of the list that these pieces start with.
fn items<'p>(draft: &Draft, pieces: &'p [Piece], unreserved: &[&str]) -> Vec<&'p [Piece]> {
    let ends = |pair: &[Piece]| match pair {
        [last, next] if draft.is(next.start, unreserved) => last.kind != Kind::Mark,
        [last, next] if draft.has(next.start, "except") => *draft.before(last.end) != Token::Mul,
        [last, _] if draft.has(last.start, "distinct from") => false,
        [_, next] => NEXT_CLAUSES.split(' ').any(|word| draft.is(next.start, &[word])),
        _ => false,
    };
    let end = pieces.windows(2).position(ends).map_or(pieces.len(), |last| last + 1);
    pieces.get(..end).unwrap_or_default().split(|piece| *draft.token(piece.start) == Token::Comma).collect()
}

/// PostgreSQL sorts NULLs as the greatest values, and the engine as the least.
fn order(draft: &mut Draft, keys: &[Piece]) {
    for key in items(draft, keys, &AFTER_ORDER).into_iter().filter_map(Piece::of) {
        if !draft.has(key.start, "all") && !draft.has(key.end.wrapping_sub(2), "nulls") {
            let place = if draft.has(key.end - 1, "desc") { " NULLS FIRST" } else { " NULLS LAST" };
            draft.append(key.end, place);
        }
    }
}

/// The engine names a column by its expression, so a respelled one gets the name of what was written.
fn select_list(draft: &mut Draft, pieces: &[Piece]) {
    let quantifier = match pieces.first() {
        Some(first) if draft.has(first.start, "distinct on") => 3,
        Some(first) => usize::from(draft.is(first.start, &["distinct", "all"])),
        None => 0,
    };
    for item in items(draft, pieces.get(quantifier..).unwrap_or_default(), &AFTER_SELECT_LIST) {
        let has_alias = match item {
            [.., last] if draft.has(last.start, "as") => true,
            [.., before, last] => {
                let is_word = last.tokens().len() == 1 && matches!(draft.token(last.start), Token::Word(_));
                draft.has(before.start, "as") || (before.kind != Kind::Mark && is_word)
            }
            _ => false,
        };
        if let Some(item) = Piece::of(item).filter(|item| !has_alias && draft.is_changed(item.tokens())) {
            let name = match item.column.map(|at| draft.token(at)) {
                Some(Token::Word(column)) => column.value.clone(),
                _ => draft.written(item.tokens(), MAX_NAME_CHARS),
            };
            draft.append(item.end, &format!(" AS {}", backticked(&name)));
        }
    }
}
