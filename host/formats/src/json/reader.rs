//! Reads JSON as Spark does. Unlike `serde_json`, it can take single quotes and raw control characters, and it keeps
//! each value's own text, repeated keys, and numbers of any length.

use std::borrow::Cow;

/// Spark takes a deeper document for malformed.
const MAX_DEPTH: usize = 1000;

pub(crate) const ESCAPES: [(char, char); 7] =
    [('b', '\x08'), ('f', '\x0c'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('"', '"'), ('\\', '\\')];

pub(crate) struct Node<'a> {
    /// As it stands in the document.
    pub(crate) text: &'a str,
    pub(crate) kind: Kind<'a>,
}

pub(crate) enum Kind<'a> {
    Null,
    Bool(bool),
    Whole,
    /// A number with a point or an exponent.
    Fraction,
    Text(Cow<'a, str>),
    Array(Vec<Node<'a>>),
    Object(Vec<(Cow<'a, str>, Node<'a>)>),
}

/// What is taken beyond the standard.
#[derive(Clone, Copy, Default)]
pub(crate) struct Leniency {
    pub(crate) single_quotes: bool,
    pub(crate) control_characters: bool,
    pub(crate) leading_zeros: bool,
    /// `NaN` and `Infinity`.
    pub(crate) non_numbers: bool,
}

/// The first value of the text, and what follows it.
pub(crate) fn read(text: &str, leniency: Leniency) -> Option<(Node<'_>, &str)> {
    let mut reader = Reader { rest: text, leniency };
    reader.value(0).map(|node| (node, reader.rest))
}

/// Each method gives `None` where the text is malformed.
struct Reader<'a> {
    rest: &'a str,
    leniency: Leniency,
}

impl<'a> Reader<'a> {
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
        self.rest.chars().next()
    }

    fn advance(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let c = chars.next();
        self.rest = chars.as_str();
        c
    }

    fn expect(&mut self, wanted: char) -> Option<()> {
        self.peek()?;
        (self.advance()? == wanted).then_some(())
    }

    fn members<T>(&mut self, closing: char, mut member: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut members = Vec::new();
        self.advance();
        while self.peek()? != closing {
            if !members.is_empty() {
                self.expect(',')?;
            }
            members.push(member(self)?);
        }
        self.advance().map(|_| members)
    }

    fn string(&mut self) -> Option<Cow<'a, str>> {
        let quote = self.peek().filter(|quote| *quote == '"' || (*quote == '\'' && self.leniency.single_quotes))?;
        self.advance();
        let mut text = Cow::Borrowed("");
        loop {
            let (plain, rest) = self.rest.split_at(self.rest.find([quote, '\\'])?);
            if !self.leniency.control_characters && plain.bytes().any(|byte| byte < b' ') {
                return None;
            }
            text += plain;
            self.rest = rest;
            if self.advance()? == quote {
                return Some(text);
            }
            let escaped = match self.advance()? {
                'u' => self.character()?,
                c @ ('"' | '\\' | '/') => c,
                '\'' if self.leniency.single_quotes => '\'',
                letter => ESCAPES.iter().find(|(own, _)| *own == letter)?.1,
            };
            text.to_mut().push(escaped);
        }
    }

    /// After `\u`. Java writes half a character as a question mark.
    fn character(&mut self) -> Option<char> {
        let unit = |text: &str| u16::from_str_radix(text.get(..4).filter(|digits| !digits.starts_with('+'))?, 16).ok();
        let first = unit(self.rest)?;
        self.rest = self.rest.get(4..)?;
        let second = self.rest.strip_prefix("\\u").and_then(unit);
        let c = char::decode_utf16([first].into_iter().chain(second)).next()?.unwrap_or('?');
        self.rest = self.rest.get(6 * (c.len_utf16() - 1)..)?;
        Some(c)
    }

    fn value(&mut self, depth: usize) -> Option<Node<'a>> {
        let (first, start) = (self.peek()?, self.rest);
        let kind = match first {
            '{' | '[' if depth >= MAX_DEPTH => return None,
            '[' => Kind::Array(self.members(']', |reader| reader.value(depth + 1))?),
            '{' => Kind::Object(self.members('}', |reader| {
                let key = reader.string()?;
                reader.expect(':').and_then(|()| Some((key, reader.value(depth + 1)?)))
            })?),
            '"' | '\'' => Kind::Text(self.string()?),
            _ => self.word()?,
        };
        Some(Node { text: start.get(..start.len() - self.rest.len())?, kind })
    }

    /// A number or a keyword.
    fn word(&mut self) -> Option<Kind<'a>> {
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c));
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let unsigned = word.strip_prefix('-').unwrap_or(word);
        let mantissa = unsigned.split(['e', 'E']).next()?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        match word {
            "null" => Some(Kind::Null),
            "true" | "false" => Some(Kind::Bool(word == "true")),
            "NaN" | "Infinity" | "+Infinity" | "-Infinity" | "+INF" | "-INF" => {
                self.leniency.non_numbers.then_some(Kind::Fraction)
            }
            _ if !is_digits(whole) || !is_digits(fraction) => None,
            _ if whole.starts_with('0') && whole != "0" && !self.leniency.leading_zeros => None,
            _ if whole == unsigned => Some(Kind::Whole),
            _ => word.parse::<f64>().ok().map(|_| Kind::Fraction),
        }
    }
}
