//! The small pieces that statements are made of.

use std::collections::HashMap;

use lakewarden_policies::sql::ast::{Expr, Query};
use lakewarden_policies::sql::keywords::Keyword;
use lakewarden_policies::sql::{Lexed, Parser, Token, syntax_error};
use lakewarden_policies::*;

use crate::lengths::declared_type;
use crate::statement::{Member, NamedCall, Target};
use crate::types::{arrow_type, sql_type};

/// How a statement spelled its words, by their lower case. Results get their column names from it.
#[derive(Clone, Default)]
pub struct Spellings {
    pub aliases: HashMap<String, String>,
    pub words: HashMap<String, String>,
}

impl Spellings {
    pub fn of(lexed: &Lexed) -> Self {
        // For each open parenthesis, whether it is a cast's, in which a type follows `AS`.
        let (mut spellings, mut casts) = (Self::default(), Vec::new());
        let (mut previous, mut pivots) = (Keyword::NoKeyword, false);
        for token in lexed.tokens() {
            // Its values name its columns.
            pivots |= matches!(token, Token::Word(word) if word.keyword == Keyword::PIVOT);
            if pivots && let Token::SingleQuotedString(value) = token {
                spellings.words.entry(value.to_lowercase()).or_insert_with(|| value.clone());
            }
            match token {
                Token::LParen => casts.push(matches!(previous, Keyword::CAST | Keyword::TRY_CAST)),
                Token::RParen => drop(casts.pop()),
                _ => {}
            }
            let after_as = previous == Keyword::AS
                && casts.last() != Some(&true)
                && !matches!(token, Token::Word(word) if word.keyword == Keyword::SELECT);
            if let Token::Word(word) = token {
                let key = word.value.to_lowercase();
                if after_as && (casts.is_empty() || !spellings.aliases.contains_key(&key)) {
                    spellings.aliases.insert(key.clone(), word.value.clone());
                }
                spellings.words.entry(key).or_insert_with(|| word.value.clone());
            }
            previous = if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
        }
        spellings
    }
}

pub(crate) struct Cursor<'a> {
    pub(crate) lexed: &'a Lexed<'a>,
    pub(crate) parser: Parser<'static>,
}

impl<'a> Cursor<'a> {
    pub(crate) fn ahead(&self, distance: usize) -> &'a Token {
        self.lexed.token(self.parser.index() + distance).unwrap_or(&Token::EOF)
    }

    /// Whether these words, separated by spaces, come next.
    pub(crate) fn sees(&self, words: &str) -> bool {
        self.sees_at(0, words)
    }

    pub(crate) fn sees_at(&self, start: usize, words: &str) -> bool {
        (start..).zip(words.split(' ')).all(|(distance, expected)| {
            matches!(self.ahead(distance), Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
        })
    }

    pub(crate) fn eat(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        if seen {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        seen
    }

    pub(crate) fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub(crate) fn eat_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub(crate) fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { self.expected(words) }
    }

    pub(crate) fn expect_token(&mut self, token: Token) -> Result<()> {
        if self.eat_token(token.clone()) { Ok(()) } else { self.expected(&token.to_string()) }
    }

    pub(crate) fn expected<T>(&self, what: &str) -> Result<T> {
        match self.ahead(0) {
            Token::EOF => bail!(ParseSyntaxError, "Expected {what}, but the statement ends."),
            found => {
                let position = self.position();
                Err(SyntaxError { problem: format!("Expected {what}"), found: Some(found.to_string()), position }
                    .into())
            }
        }
    }

    /// Refuses clauses that Databricks has and Lakewarden lacks, so they are not taken for typos.
    pub(crate) fn refuse(&self, clauses: &[&str]) -> Result<()> {
        match clauses.iter().find(|words| self.sees(words)) {
            Some(words) => {
                let mut lines = include_str!("unsupported.txt").lines().filter_map(|line| line.split_once(": "));
                let way_round = lines.find(|(clauses, _)| clauses.split(", ").any(|clause| clause == *words));
                self.unsupported(words, way_round.map_or("Leave it out.", |(_, way_round)| way_round))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn unsupported<T>(&self, what: &str, way_round: &str) -> Result<T> {
        let error = ErrorClass::UnsupportedStatement.error(format_args!("{what} is not supported. {way_round}"));
        Err(self.position().into_iter().fold(error, Error::caused_by))
    }

    fn position(&self) -> Option<Position> {
        let start = self.parser.peek_token_ref().span.start;
        (start.line > 0).then_some(Position { line: start.line as usize, column: start.column as usize })
    }

    pub(crate) fn at_end(&self) -> bool {
        matches!(self.ahead(0), Token::EOF | Token::SemiColon)
    }

    /// A name in the case that it was typed in.
    pub(crate) fn word(&mut self) -> Result<String> {
        let Token::Word(word) = self.ahead(0).clone() else { return self.expected("a name") };
        self.parser.advance_token();
        Ok(word.value)
    }

    pub(crate) fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.ahead(0).clone() else { return self.expected("a string") };
        self.parser.advance_token();
        Ok(text)
    }

    pub(crate) fn word_or_string(&mut self) -> Result<String> {
        if matches!(self.ahead(0), Token::SingleQuotedString(_)) { self.string() } else { self.word() }
    }

    pub(crate) fn name(&mut self) -> Result<Name> {
        Name::new(&self.word()?)
    }

    pub(crate) fn principal(&mut self) -> Result<Name> {
        let name = Name::of_principal(&self.word_or_string()?)?;
        if matches!(self.ahead(0), Token::Char('@') | Token::Minus | Token::Period) {
            bail!(
                ParseSyntaxError,
                "A principal's name with @, - or . in it goes in backticks, as in `ann@example.org`."
            );
        }
        Ok(name)
    }

    pub(crate) fn full_name(&mut self) -> Result<FullName> {
        let mut parts = vec![self.name()?];
        while self.eat_token(Token::Period) {
            parts.push(self.name()?);
        }
        Ok(FullName(parts))
    }

    pub(crate) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(crate) fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(Token::LParen)?;
        let items = if *self.ahead(0) == Token::RParen { Vec::new() } else { self.list(item)? };
        self.expect_token(Token::RParen)?;
        Ok(items)
    }

    pub(crate) fn kind(&mut self) -> Option<Kind> {
        if *self.ahead(1) == Token::Period {
            return None;
        }
        // A table can be called `share`.
        let is_named = matches!(self.ahead(1), Token::Word(_))
            && ["TO", "FROM", "IS", "AS", "WITH", "WITHOUT"].iter().all(|word| !self.sees_at(1, word));
        let mut kinds = Kind::ALL.iter().copied().filter(|kind| is_named || !kind.is_for_sharing());
        kinds.find(|kind| self.eat(kind.keyword())).or_else(|| self.eat("DATABASE").then_some(Kind::Schema))
    }

    pub(crate) fn principal_kind(&mut self) -> Option<PrincipalKind> {
        let kinds = [
            ("USER", PrincipalKind::User),
            ("GROUP", PrincipalKind::Group),
            ("SERVICE PRINCIPAL", PrincipalKind::ServicePrincipal),
        ];
        kinds.into_iter().find(|(words, _)| self.eat(words)).map(|(_, kind)| kind)
    }

    pub(crate) fn named(&mut self, kind: Kind) -> Result<Target> {
        Ok(Target { kind, name: if kind == Kind::Metastore { FullName::default() } else { self.full_name()? } })
    }

    /// `[kind] name`, where the kind defaults to a table or view.
    pub(crate) fn target(&mut self) -> Result<Target> {
        let kind = self.kind().unwrap_or(Kind::Table);
        self.named(kind)
    }

    /// `USER a, b [GROUP c, …]`
    pub(crate) fn members(&mut self) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        let Some(mut kind) = self.principal_kind() else { return self.expected("USER, GROUP or SERVICE PRINCIPAL") };
        loop {
            members.push(Member { kind, name: self.principal()? });
            match (self.eat_token(Token::Comma), self.principal_kind()) {
                (false, None) => return Ok(members),
                (_, next) => kind = next.unwrap_or(kind),
            }
        }
    }

    pub(crate) fn comment(&mut self) -> Result<Option<String>> {
        self.eat("COMMENT").then(|| self.string()).transpose()
    }

    /// The text that `read` consumes.
    pub(crate) fn source_of<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<&'a str> {
        let start = self.parser.index();
        read(self)?;
        Ok(self.lexed.source(start..self.parser.index()))
    }

    pub(crate) fn rest(&mut self) -> Result<String> {
        let skip = |cursor: &mut Self| {
            while !cursor.at_end() {
                cursor.parser.advance_token();
            }
            Ok(())
        };
        self.source_of(skip).map(str::to_owned)
    }

    /// A type in the spelling that the metastore keeps.
    pub(crate) fn data_type(&mut self) -> Result<String> {
        Ok(self.column_type()?.0)
    }

    /// A type, and how it was declared if that limits the length of its strings.
    pub(crate) fn column_type(&mut self) -> Result<(String, Option<String>)> {
        let text = self.source_of(|cursor| cursor.parser.parse_data_type().map_err(syntax_error))?;
        Ok((sql_type(&arrow_type(text)?), declared_type(&Lexed::new(text)?.data_type()?)?))
    }

    pub(crate) fn query(&mut self) -> Result<Box<Query>> {
        Ok(self.lexed.respell(self.parser.parse_query().map_err(syntax_error)?))
    }

    pub(crate) fn expression(&mut self) -> Result<Expr> {
        Ok(self.lexed.respell(self.parser.parse_expr().map_err(syntax_error)?))
    }

    /// A string, a word or a number, as text.
    pub(crate) fn plain_value(&mut self) -> Result<String> {
        let sign = if self.eat_token(Token::Minus) { "-" } else { "" };
        match self.ahead(0) {
            Token::Number(digits, _) => {
                self.parser.advance_token();
                Ok(format!("{sign}{digits}"))
            }
            _ if sign.is_empty() => self.word_or_string(),
            _ => self.expected("a number"),
        }
    }

    pub(crate) fn number<T: std::str::FromStr>(&mut self, what: &str) -> Result<T> {
        self.plain_value()?.parse().map_err(|_| ErrorClass::ParseSyntaxError.error(format_args!("Expected {what}.")))
    }

    pub(crate) fn property_key(&mut self) -> Result<String> {
        let mut key = self.word_or_string()?;
        while self.eat_token(Token::Period) {
            key = format!("{key}.{}", self.word()?);
        }
        Ok(key)
    }

    /// `key [=] value`
    pub(crate) fn property(&mut self) -> Result<(String, String)> {
        let key = self.property_key()?;
        let _ = self.eat_token(Token::Eq) || self.eat_token(Token::RArrow);
        Ok((key, self.plain_value()?))
    }

    pub(crate) fn argument(&mut self) -> Result<Argument> {
        let is_constant = ["NULL", "TRUE", "FALSE"].iter().any(|word| self.sees(word));
        if !is_constant && matches!((self.ahead(0), self.ahead(1)), (Token::Word(_), Token::Comma | Token::RParen)) {
            return self.name().map(Argument::Column);
        }
        let text = self.source_of(Self::expression)?;
        Ok(Argument::Constant(text.to_owned()))
    }

    /// `f ON (arguments)`
    pub(crate) fn row_filter(&mut self) -> Result<NamedCall> {
        let function = self.full_name()?;
        self.expect("ON")?;
        Ok(NamedCall { function, arguments: self.parenthesized(Self::argument)? })
    }

    /// `f [USING COLUMNS (arguments)]`
    pub(crate) fn mask(&mut self) -> Result<NamedCall> {
        Ok(NamedCall { function: self.full_name()?, arguments: self.using_columns()? })
    }

    pub(crate) fn using_columns(&mut self) -> Result<Vec<Argument>> {
        if self.eat("USING COLUMNS") { self.parenthesized(Self::argument) } else { Ok(Vec::new()) }
    }
}
