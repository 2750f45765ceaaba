use std::ops::Range;

use sqlparser::ast::{DataType, Expr, Query, VisitMut};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use super::dialect::Grammar;
use super::lexer::Lexer;
use super::limits::{self, MAX_NESTING, MAX_STATEMENT_BYTES, MAX_TOKENS};
use super::typed_case;
use crate::{Error, ErrorClass, Position, Result, SyntaxError, bail};

/// The byte range of each statement in a script, without its `;` and the comments around it.
pub fn split_script(script: &str) -> Result<Vec<Range<usize>>> {
    let (mut statements, mut current) = (Vec::new(), None::<Range<usize>>);
    for token in Lexer::new(script) {
        match token? {
            (Token::SemiColon, _) => statements.extend(current.take()),
            (_, bytes) => current.get_or_insert(bytes.clone()).end = bytes.end,
        }
    }
    statements.extend(current);
    Ok(statements)
}

pub fn syntax_error(error: ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => {
            ErrorClass::LimitExceeded.error(format_args!("Expressions may nest at most {MAX_NESTING} deep."))
        }
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => parts_of(&message).into(),
    }
}

/// `sqlparser` gives its errors only as text.
fn parts_of(message: &str) -> SyntaxError {
    let located = message.rsplit_once(" at Line: ").and_then(|(rest, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((rest, Some(Position { line: line.parse().ok()?, column: column.parse().ok()? })))
    });
    let (rest, position) = located.unwrap_or((message, None));
    let (problem, found) = match rest.split_once(", found") {
        Some((problem, found)) => (problem, Some(found.trim_start_matches([':', ' ']).to_owned())),
        None => (rest, None),
    };
    SyntaxError { problem: problem.to_owned(), found, position }
}

/// The tokens of one statement, within the limits on size and nesting.
pub struct Lexed<'a> {
    text: &'a str,
    tokens: Vec<TokenWithSpan>,
    bytes: Vec<Range<usize>>,
}

impl<'a> Lexed<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        if text.len() > MAX_STATEMENT_BYTES {
            bail!(LimitExceeded, "A statement may have at most {} MiB. Split it.", MAX_STATEMENT_BYTES >> 20);
        }
        let mut lexed = Self { text, tokens: Vec::new(), bytes: Vec::new() };
        let (mut location, mut located) = (Location::new(1, 1), 0);
        for token in Lexer::new(text) {
            let (token, bytes) = token?;
            if lexed.tokens.len() == MAX_TOKENS {
                bail!(LimitExceeded, "A statement may have at most {MAX_TOKENS} tokens. Split it.");
            }
            for c in text.get(located..bytes.start).unwrap_or_default().chars() {
                location = if c == '\n' {
                    Location::new(location.line + 1, 1)
                } else {
                    Location::new(location.line, location.column + 1)
                };
            }
            located = bytes.start;
            let previous = lexed.tokens.last_mut().map(|last| &mut last.token).zip(lexed.bytes.last_mut());
            if let (Some((Token::SingleQuotedString(head), extent)), Token::SingleQuotedString(tail)) =
                (previous, &token)
            {
                // Adjacent strings are one string.
                head.push_str(tail);
                extent.end = bytes.end;
                continue;
            }
            lexed.tokens.push(TokenWithSpan::new(token, Span::new(location, location)));
            lexed.bytes.push(bytes);
        }
        limits::check(lexed.tokens())?;
        lexed.enclose_reshaped_values();
        Ok(lexed)
    }

    /// `sqlparser` takes `FROM VALUES (1) t(n) PIVOT …` only with the rows in parentheses. Those that this adds have no text.
    fn enclose_reshaped_values(&mut self) {
        let keyword = |token: &Token| if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
        if !self.tokens().any(|token| matches!(keyword(token), Keyword::PIVOT | Keyword::UNPIVOT)) {
            return;
        }
        let (mut previous, mut depth, mut open) = (Token::EOF, 0_usize, Vec::new());
        for (token, bytes) in std::mem::take(&mut self.tokens).into_iter().zip(std::mem::take(&mut self.bytes)) {
            let ends_rows =
                previous == Token::RParen && token.token != Token::Comma && open.pop_if(|own| *own == depth).is_some();
            let starts_rows =
                keyword(&token.token) == Keyword::VALUES && matches!(keyword(&previous), Keyword::FROM | Keyword::JOIN);
            open.extend(starts_rows.then_some(depth));
            for (added, _) in
                [(Token::RParen, ends_rows), (Token::LParen, starts_rows)].into_iter().filter(|(_, is_due)| *is_due)
            {
                self.tokens.push(TokenWithSpan::new(
                    added,
                    Span::new(Location::new(token.span.start.line, token.span.start.column - 1), token.span.end),
                ));
                self.bytes.push(bytes.start..bytes.start);
            }
            depth = (depth + usize::from(token.token == Token::LParen))
                .saturating_sub(usize::from(token.token == Token::RParen));
            previous = token.token.clone();
            self.tokens.push(token);
            self.bytes.push(bytes);
        }
        for _ in open {
            self.tokens
                .push(TokenWithSpan::new(Token::RParen, self.tokens.last().map_or(Span::empty(), |last| last.span)));
            self.bytes.push(self.text.len()..self.text.len());
        }
    }

    /// With words in the case that they were typed in.
    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.iter().map(|token| &token.token)
    }

    pub fn token(&self, index: usize) -> Option<&Token> {
        self.tokens.get(index).map(|token| &token.token)
    }

    /// The text of a range of tokens, as [`Parser::index`] counts them.
    pub fn source(&self, tokens: Range<usize>) -> &'a str {
        let bytes = self.bytes.get(tokens.start..tokens.end.min(self.bytes.len())).unwrap_or_default();
        bytes
            .first()
            .zip(bytes.last())
            .and_then(|(first, last)| self.text.get(first.start..last.end))
            .unwrap_or_default()
    }

    /// Where each token is in the text.
    pub fn extents(&self) -> &[Range<usize>] {
        &self.bytes
    }

    /// A parser that sees every name in lower case, which is how names come to ignore case.
    pub fn parser(&self) -> Parser<'static> {
        let mut tokens = self.tokens.clone();
        typed_case::fold(&mut tokens);
        parser_of(tokens)
    }

    /// For a tree from its parser. New structs' fields, and the labels of `UNPIVOT`, get the case that was typed.
    pub fn respell<T: VisitMut>(&self, mut tree: T) -> T {
        let _ = tree.visit(&mut typed_case::Respell(&self.tokens));
        tree
    }

    pub fn query(&self) -> Result<Box<Query>> {
        whole(self.parser(), Parser::parse_query).map(|query| self.respell(query))
    }

    pub fn expression(&self) -> Result<Expr> {
        whole(self.parser(), Parser::parse_expr).map(|expr| self.respell(expr))
    }

    /// An expression, or a query that gives one value.
    pub fn function_body(&self) -> Result<Expr> {
        match self.token(0) {
            Some(Token::Word(word)) if matches!(word.keyword, Keyword::SELECT | Keyword::WITH) => {
                whole(self.parser(), Parser::parse_query).map(Expr::Subquery)
            }
            _ => whole(self.parser(), Parser::parse_expr),
        }
    }

    /// A type, whose struct fields keep their case.
    pub fn data_type(&self) -> Result<DataType> {
        whole(parser_of(self.tokens.clone()), Parser::parse_data_type)
    }
}

fn parser_of(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    // A level of nesting costs the parser up to three levels of recursion.
    Parser::new(&Grammar).with_recursion_limit(3 * MAX_NESTING + 10).with_tokens_with_locations(tokens)
}

fn whole<T>(mut parser: Parser<'static>, read: fn(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
    let parsed = read(&mut parser).map_err(syntax_error)?;
    parser.expect_token(&Token::EOF).map_err(syntax_error)?;
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{as_string, quote_string};

    #[test]
    fn a_semicolon_in_a_string_name_or_comment_does_not_split() {
        let script = "\u{feff}SELECT 'a;\\';' ;\r\n-- b;\r\n/* c; /* d; */ */ SELECT `e;`, r'\\';;";
        let statements: Vec<_> = split_script(script).unwrap().into_iter().map(|bytes| &script[bytes]).collect();
        assert_eq!(statements, ["SELECT 'a;\\';'", "SELECT `e;`, r'\\'"]);
    }

    #[test]
    fn a_quoted_string_reads_back_unchanged() {
        for text in ["", "'", "''", "\\", "\\'", "\\%", "\\u0041", "a\nb", "\"; --"] {
            let parsed = Lexed::new(&quote_string(text)).unwrap().function_body().unwrap();
            assert_eq!(as_string(&parsed), Some(text));
        }
    }

    #[test]
    fn deep_and_long_expressions_are_refused() {
        for text in ["(".repeat(101), "1+".repeat(5_001), "SELECT 1 UNION ".repeat(1_001)] {
            assert_eq!(Lexed::new(&text).err().map(|error| error.class), Some(ErrorClass::LimitExceeded));
        }
        assert!(Lexed::new(&format!("x IN ({}1)", "1,".repeat(50_000))).is_ok());
    }
}
