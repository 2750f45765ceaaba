//! Shows the client where in its statement an error is. The audit and the log never get that line, which can hold values.

use lakewarden_audit::may_hold_secret;
use lakewarden_policies::sql::{Lexed, Token};
use lakewarden_policies::{Error, Position, SyntaxError};

/// How many characters are shown on each side of the caret.
const REACH: usize = 60;

/// A place that is known without the statement's text.
#[derive(Debug, thiserror::Error)]
pub enum Spot {
    #[error("{0} bytes before the end of the statement")]
    BeforeEnd(usize),
    #[error("at the first call of {0}")]
    Call(String),
}

fn offset(text: &str, Position { line, column }: Position) -> Option<usize> {
    let start: usize = text.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
    Some(start + text.get(start..)?.char_indices().nth(column.checked_sub(1)?)?.0)
}

/// For an error in the body that a statement ends with, which is read apart from it.
pub fn in_last_part(error: Error, body: &str) -> Error {
    match error.position().and_then(|position| offset(body, position)) {
        Some(offset) => error.caused_by(Spot::BeforeEnd(body.len() - offset)),
        None => error,
    }
}

/// For an error after parsing. The place of a syntax error is then in some other text, such as a schema in a string.
pub fn without_syntax_place(error: Error) -> Error {
    if error.cause::<SyntaxError>().is_some() { error.class.error(error.message) } else { error }
}

fn place(error: &Error, statement: &str) -> Option<usize> {
    let Some(spot) = error.cause::<Spot>() else { return offset(statement, error.position()?) };
    let lexed = Lexed::new(statement).ok()?;
    let mut tokens = lexed.tokens().zip(lexed.extents()).enumerate();
    match spot {
        Spot::BeforeEnd(bytes) => {
            tokens.filter(|(_, (token, _))| **token != Token::SemiColon).last()?.1.1.end.checked_sub(*bytes)
        }
        Spot::Call(name) => tokens.find_map(|(index, (token, extent))| {
            let is_named = matches!(token, Token::Word(word) if word.value.eq_ignore_ascii_case(name));
            (is_named && lexed.token(index + 1) == Some(&Token::LParen)).then_some(extent.start)
        }),
    }
}

pub fn with_caret(mut error: Error, statement: &str) -> Error {
    let halves = place(&error, statement).and_then(|place| statement.split_at_checked(place));
    if let Some((before, after)) = halves.filter(|_| !may_hold_secret(statement)) {
        let shown = |c: char| if c.is_control() { ' ' } else { c };
        let before: Vec<_> = before.chars().rev().take_while(|c| *c != '\n').take(REACH).map(shown).collect();
        let line: String = before
            .iter()
            .rev()
            .copied()
            .chain(after.chars().take_while(|c| *c != '\n').take(REACH).map(shown))
            .collect();
        error.message += &format!("\n  {}\n  {}^", line.trim_end(), " ".repeat(before.len()));
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_stands_under_the_place_in_a_body() {
        let error =
            lakewarden_policies::ErrorClass::InvalidQuery.error("No.").caused_by(Position { line: 2, column: 4 });
        let shown = with_caret(in_last_part(error, "SELECT\né, x"), "CREATE VIEW v AS SELECT\né, x; -- end");
        assert_eq!(shown.message, "No.\n  é, x; -- end\n     ^");
    }
}
