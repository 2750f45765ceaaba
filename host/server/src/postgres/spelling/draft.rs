//! A statement's tokens, the changes to them, and the text that results.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::{Token, Whitespace};
use lakewarden_policies::sql::{backticked, quote_string};

static END: Token = Token::EOF;

pub(in crate::postgres) fn text_of(token: &Token) -> Option<&str> {
    match token {
        Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::NationalStringLiteral(text) => Some(text),
        Token::DollarQuotedString(text) => Some(&text.value),
        _ => None,
    }
}

fn spelled(token: &Token) -> String {
    match token {
        _ if let Some(string) = text_of(token) => quote_string(string),
        Token::Whitespace(Whitespace::SingleLineComment { .. }) => "\n".to_owned(),
        Token::Whitespace(Whitespace::MultiLineComment(_)) => " ".to_owned(),
        Token::Word(word) if word.quote_style.is_some() => backticked(&word.value),
        other => other.to_string(),
    }
}

#[derive(Default)]
struct Edit {
    /// From the inside out.
    before: Vec<String>,
    instead: Option<String>,
    after: String,
}

/// Positions count the tokens that are no white space. Past the last one there is `Token::EOF`.
pub(super) struct Draft<'a> {
    /// Each with the white space before it.
    tokens: Vec<(&'a [Token], &'a Token)>,
    last_space: &'a [Token],
    /// From `(`, `[` and `CASE` to what closes them, and back.
    partners: HashMap<usize, usize>,
    edits: BTreeMap<usize, Edit>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(all: &'a [Token]) -> Self {
        let (mut tokens, mut space) = (Vec::new(), 0);
        for (position, token) in all.iter().enumerate() {
            let is_space = match token {
                // Every string is raw here.
                Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("r") => {
                    all.get(position + 1).and_then(text_of).is_some()
                }
                other => matches!(other, Token::Whitespace(_)),
            };
            if !is_space {
                tokens.push((all.get(space..position).unwrap_or_default(), token));
                space = position + 1;
            }
        }
        let last_space = all.get(space..).unwrap_or_default();
        let mut draft = Self { tokens, last_space, partners: HashMap::new(), edits: BTreeMap::new() };
        draft.pair();
        draft
    }

    /// What does not pair is left for the engine to refuse.
    fn pair(&mut self) {
        let mut open = Vec::new();
        for at in 0..self.len() {
            let is_keyword = *self.before(at) != Token::Period;
            let opener = match self.token(at) {
                Token::LParen | Token::LBracket => {
                    open.push(at);
                    None
                }
                Token::RParen | Token::RBracket => {
                    std::iter::from_fn(|| open.pop()).find(|opener| !self.has(*opener, "case"))
                }
                _ if is_keyword && self.has(at, "case") => {
                    open.push(at);
                    None
                }
                _ if is_keyword && self.has(at, "end") => open.pop_if(|opener| self.has(*opener, "case")),
                _ => None,
            };
            self.partners.extend(opener.into_iter().flat_map(|opener| [(opener, at), (at, opener)]));
        }
    }

    pub(super) fn len(&self) -> usize {
        self.tokens.len()
    }

    pub(super) fn token(&self, at: usize) -> &'a Token {
        self.tokens.get(at).map_or(&END, |(_, token)| *token)
    }

    pub(super) fn before(&self, at: usize) -> &'a Token {
        self.token(at.wrapping_sub(1))
    }

    pub(super) fn follows_space(&self, at: usize) -> bool {
        self.tokens.get(at).is_some_and(|(space, _)| !space.is_empty())
    }

    /// Whether it is one of these words, without quotes.
    pub(super) fn is(&self, at: usize, words: &[&str]) -> bool {
        matches!(self.token(at), Token::Word(word)
            if word.quote_style.is_none() && words.iter().any(|known| word.value.eq_ignore_ascii_case(known)))
    }

    /// Whether these words stand here, one after the other.
    pub(super) fn has(&self, at: usize, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(offset, word)| self.is(at.saturating_add(offset), &[word]))
    }

    /// In lower case, and empty if it is no word.
    pub(super) fn name(&self, at: usize) -> String {
        if let Token::Word(word) = self.token(at) { word.value.to_lowercase() } else { String::new() }
    }

    pub(super) fn partner(&self, at: usize) -> Option<usize> {
        self.partners.get(&at).copied()
    }

    /// The tokens between the parentheses that open here.
    pub(super) fn parenthesized(&self, at: usize) -> Option<Range<usize>> {
        (*self.token(at) == Token::LParen).then(|| self.partner(at)).flatten().map(|close| at + 1..close)
    }

    /// The value, if these tokens are one string.
    pub(super) fn string(&self, tokens: Range<usize>) -> Option<&'a str> {
        text_of(self.token(tokens.start)).filter(|_| tokens.len() == 1)
    }

    /// The value, if these tokens are one whole number without a sign.
    pub(super) fn count(&self, tokens: Range<usize>) -> Option<u32> {
        match self.token(tokens.start) {
            Token::Number(digits, _) if tokens.len() == 1 => digits.parse().ok(),
            _ => None,
        }
    }

    /// Inner expressions are wrapped first.
    pub(super) fn wrap(&mut self, tokens: Range<usize>, open: &str, close: &str) {
        self.edits.entry(tokens.start).or_default().before.push(open.to_owned());
        self.append(tokens.end, close);
    }

    pub(super) fn pass_to(&mut self, function: &str, tokens: Range<usize>) {
        self.wrap(tokens, &format!("{function}("), ")");
    }

    /// Adds text to what ends at `end`.
    pub(super) fn append(&mut self, end: usize, text: &str) {
        self.edits.entry(end.saturating_sub(1)).or_default().after.push_str(text);
    }

    pub(super) fn replace(&mut self, tokens: Range<usize>, mut text: &str) {
        for at in tokens {
            self.edits.entry(at).or_default().instead = Some(std::mem::take(&mut text).to_owned());
        }
    }

    pub(super) fn is_changed(&self, tokens: Range<usize>) -> bool {
        self.edits.range(tokens).next().is_some()
    }

    /// The first characters of these tokens as they were written, on one line.
    pub(super) fn written(&self, tokens: Range<usize>, most: usize) -> String {
        let characters = tokens.clone().flat_map(|at| {
            let space = if at > tokens.start && self.follows_space(at) { " " } else { "" };
            space.chars().chain(spelled(self.token(at)).chars().take(most)).collect::<Vec<_>>()
        });
        characters.take(most).collect()
    }

    pub(super) fn finish(mut self) -> String {
        let blanks = |space: &[Token]| -> String {
            space.iter().filter(|token| matches!(token, Token::Whitespace(_))).map(spelled).collect()
        };
        let is_wordy = |c: char| c.is_alphanumeric() || "_'`".contains(c);
        let (mut out, mut follows_edit) = (String::new(), false);
        for (at, (space, token)) in self.tokens.iter().enumerate() {
            let Edit { before, instead, after } = self.edits.remove(&at).unwrap_or_default();
            let is_seam = follows_edit || instead.is_some() || !before.is_empty();
            follows_edit = instead.is_some() || !after.is_empty();
            let mut text: String = before.into_iter().rev().collect();
            text += &instead.unwrap_or_else(|| spelled(token));
            if !(text.is_empty() || is_seam && text.starts_with(',')) {
                out += &blanks(space);
            }
            // Words that were apart must not grow together.
            if is_seam && out.ends_with(is_wordy) && text.starts_with(is_wordy) {
                out.push(' ');
            }
            out.extend([text, after]);
        }
        out + &blanks(self.last_space)
    }
}
