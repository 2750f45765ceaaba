//! Spark's tokens. `sqlparser`'s own tokenizer gives other meanings to escapes and double quotes.

use std::ops::Range;

use sqlparser::tokenizer::Token;

use crate::{Error, Result};

/// Longest first.
const OPERATORS: &[(&str, Token)] = &[
    ("<=>", Token::Spaceship),
    ("<=", Token::LtEq),
    (">=", Token::GtEq),
    ("<>", Token::Neq),
    ("!=", Token::Neq),
    ("==", Token::Eq),
    ("=>", Token::RArrow),
    ("->", Token::Arrow),
    ("<<", Token::ShiftLeft),
    (">>", Token::ShiftRight),
    ("||", Token::StringConcat),
    ("|>", Token::VerticalBarRightAngleBracket),
    ("::", Token::DoubleColon),
    ("<", Token::Lt),
    (">", Token::Gt),
    ("=", Token::Eq),
    ("+", Token::Plus),
    ("-", Token::Minus),
    ("*", Token::Mul),
    ("/", Token::Div),
    ("%", Token::Mod),
    ("&", Token::Ampersand),
    ("|", Token::Pipe),
    ("^", Token::Caret),
    ("~", Token::Tilde),
    ("!", Token::ExclamationMark),
    ("(", Token::LParen),
    (")", Token::RParen),
    ("[", Token::LBracket),
    ("]", Token::RBracket),
    (",", Token::Comma),
    (".", Token::Period),
    (":", Token::Colon),
    (";", Token::SemiColon),
];

/// Any character outside ASCII counts, so that scripts with combining marks need no backticks.
pub(super) fn is_word_char(c: char) -> bool {
    c == '_' || c.is_ascii_alphanumeric() || !(c.is_ascii() || c.is_whitespace() || "\u{feff}‘’“”".contains(c))
}

/// Yields each token with its bytes in the text, and skips comments and white space.
pub(super) struct Lexer<'a> {
    text: &'a str,
    rest: &'a str,
    /// After a name, `.5` is a dot and a name rather than a number.
    after_name: bool,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, rest: text, after_name: false }
    }

    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn bump(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn unclosed(&self, what: &str, start: usize) -> Error {
        let mut lines = self.text.get(..start).unwrap_or_default().split('\n');
        let (line, column) = (lines.clone().count(), lines.next_back().unwrap_or_default().chars().count() + 1);
        crate::SyntaxError {
            problem: format!("A {what} is not closed"),
            found: None,
            position: Some(crate::Position { line, column }),
        }
        .into()
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.take_while(|c| c.is_whitespace() || c == '\u{feff}');
            let start = self.offset();
            if self.eat("--") {
                self.take_while(|c| c != '\n' && c != '\r');
            } else if self.eat("/*") {
                let mut depth = 1_usize;
                while depth > 0 {
                    if self.eat("/*") {
                        depth += 1;
                    } else if self.eat("*/") {
                        depth -= 1;
                    } else if self.bump().is_none() {
                        return Err(self.unclosed("comment", start));
                    }
                }
            } else {
                return Ok(());
            }
        }
    }

    fn token(&mut self, first: char) -> Result<Token> {
        let second = self.rest.chars().nth(1);
        Ok(match (first, second) {
            ('`', _) => Token::make_word(&self.quoted(false)?, Some('`')),
            ('\'' | '"', _) => Token::SingleQuotedString(self.quoted(true)?),
            ('r' | 'R', Some('\'' | '"')) => {
                self.bump();
                Token::SingleQuotedString(self.quoted(false)?)
            }
            ('x' | 'X', Some('\'')) => {
                self.bump();
                Token::HexStringLiteral(self.quoted(false)?)
            }
            ('$', Some('0'..='9')) | ('?', _) => {
                self.bump();
                Token::Placeholder(format!("{first}{}", self.take_while(|c| c.is_ascii_digit())))
            }
            ('0'..='9', _) => self.number(),
            ('.', Some('0'..='9')) if !self.after_name => self.number(),
            _ if is_word_char(first) => Token::make_word(self.take_while(is_word_char), None),
            _ => match OPERATORS.iter().find(|(text, _)| self.eat(text)) {
                Some((_, token)) => token.clone(),
                None => Token::Char(self.bump().unwrap_or(first)),
            },
        })
    }

    /// A number keeps its type suffix. Digits followed by other letters are a name.
    fn number(&mut self) -> Token {
        let start = self.rest;
        let digits = |c: char| c.is_ascii_digit();
        self.take_while(digits);
        if self.eat(".") {
            self.take_while(digits);
        }
        let exponent = self.rest.strip_prefix(['e', 'E']).map(|rest| rest.strip_prefix(['+', '-']).unwrap_or(rest));
        if let Some(exponent) = exponent.filter(|rest| rest.starts_with(digits)) {
            self.rest = exponent;
            self.take_while(digits);
        }
        let suffix = self.take_while(is_word_char).to_ascii_lowercase();
        let text = start.strip_suffix(self.rest).unwrap_or(start);
        if ["", "l", "s", "y", "d", "f", "bd"].contains(&suffix.as_str()) {
            return Token::Number(text.to_ascii_lowercase(), false);
        }
        self.rest = start;
        match self.take_while(is_word_char) {
            "" => Token::Char(self.bump().unwrap_or('.')),
            word => Token::make_word(word, None),
        }
    }

    fn quoted(&mut self, escapes: bool) -> Result<String> {
        let (start, quote) = (self.offset(), self.bump());
        let mut text = String::new();
        loop {
            match self.bump() {
                None => return Err(self.unclosed(if quote == Some('`') { "name" } else { "string" }, start)),
                Some(c) if Some(c) == quote && !self.rest.starts_with(c) => return Ok(text),
                Some(c) if Some(c) == quote => text.extend(self.bump()),
                Some('\\') if escapes => self.escape(&mut text),
                Some(c) => text.push(c),
            }
        }
    }

    fn escape(&mut self, text: &mut String) {
        if let Some(c) = self.numeric_escape() {
            return text.push(c);
        }
        match self.bump() {
            Some('0') => text.push('\0'),
            Some('b') => text.push('\u{8}'),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            Some('Z') => text.push('\u{1a}'),
            // LIKE needs these backslashes.
            Some(c @ ('%' | '_')) => text.extend(['\\', c]),
            other => text.extend(other),
        }
    }

    fn numeric_escape(&mut self) -> Option<char> {
        let code = |range: Range<usize>, radix| {
            let digits = self.rest.get(range).filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
            u32::from_str_radix(digits, radix).ok()
        };
        let (c, length) = match self.rest.chars().next()? {
            'u' if self.rest.get(5..7) == Some("\\u") && (0xd800..0xdc00).contains(&code(1..5, 16)?) => {
                let pair = [u16::try_from(code(1..5, 16)?).ok()?, u16::try_from(code(7..11, 16)?).ok()?];
                (char::decode_utf16(pair).next()?.ok()?, 11)
            }
            'u' => (char::from_u32(code(1..5, 16)?)?, 5),
            'U' => (char::from_u32(code(1..9, 16)?)?, 9),
            '0' | '1' => (char::from_u32(code(0..3, 8)?)?, 3),
            _ => return None,
        };
        self.rest = self.rest.get(length..)?;
        Some(c)
    }
}

impl Iterator for Lexer<'_> {
    type Item = Result<(Token, Range<usize>)>;

    fn next(&mut self) -> Option<Self::Item> {
        let before = self.offset();
        if let Err(error) = self.skip_blanks() {
            return Some(Err(error));
        }
        let start = self.offset();
        self.after_name &= start == before;
        let token = self.token(self.rest.chars().next()?);
        self.after_name = matches!(token, Ok(Token::Word(_) | Token::RParen | Token::RBracket));
        Some(token.map(|token| (token, start..self.offset())))
    }
}
