//! Reads a field of a JSON object as Spark does. Unlike `serde_json`, it takes single quotes and raw control
//! characters, keeps whole numbers of any length, and prints the others as Java does.

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;

use super::native::{Native, each_row, text_at};
use crate::casts::show::java_float;
use crate::scalar::parameters::takes;

/// Spark takes a deeper document for malformed.
const MAX_DEPTH: usize = 1000;

pub(super) const ALL: &[&Native] = &[&Native::nullable(
    "_json_field",
    takes![OnlyText, OnlyText],
    |_| Ok(DataType::Utf8),
    |arguments| {
        each_row::<StringArray, _>(arguments, |row| Ok(field(text_at(arguments, 0, row)?, text_at(arguments, 1, row)?)))
    },
)];

/// The key's last value that is not null. Whatever follows the object is ignored.
fn field(json: &str, key: &str) -> Option<String> {
    let (mut reader, mut found) = (Reader(json), None);
    reader.expect('{')?;
    let mut is_first = true;
    while reader.has_more('}', std::mem::take(&mut is_first))? {
        let is_wanted = reader.string()?.into_iter().eq(key.encode_utf16());
        reader.expect(':')?;
        let mut value = String::new();
        if is_wanted && matches!(reader.peek()?, '"' | '\'') {
            found = Some(String::from_utf16(&reader.string()?).ok()?);
            continue;
        }
        reader.copy(&mut value, 1)?;
        if is_wanted && value != "null" {
            found = Some(value);
        }
    }
    found
}

/// The text that is left. Each method gives `None` where it is malformed.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn peek(&mut self) -> Option<char> {
        self.0 = self.0.trim_start_matches([' ', '\t', '\n', '\r']);
        self.0.chars().next()
    }

    fn advance(&mut self) -> Option<char> {
        let mut chars = self.0.chars();
        let c = chars.next();
        self.0 = chars.as_str();
        c
    }

    fn expect(&mut self, wanted: char) -> Option<()> {
        self.peek()?;
        (self.advance()? == wanted).then_some(())
    }

    /// Passes the comma before a member, or the closing bracket.
    fn has_more(&mut self, closing: char, is_first: bool) -> Option<bool> {
        match self.peek()? {
            c if c == closing => self.advance().map(|_| false),
            _ if is_first => Some(true),
            _ => self.expect(',').map(|()| true),
        }
    }

    /// In UTF-16, since an escape can give half a character.
    fn string(&mut self) -> Option<Vec<u16>> {
        let quote = self.peek().filter(|quote| matches!(quote, '"' | '\''))?;
        self.advance();
        let mut units = Vec::new();
        loop {
            let c = match self.advance()? {
                c if c == quote => return Some(units),
                '\\' => match self.advance()? {
                    'u' => {
                        let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + self.advance()?.to_digit(16)?))?;
                        units.push(u16::try_from(unit).ok()?);
                        continue;
                    }
                    c @ ('"' | '\'' | '\\' | '/') => c,
                    letter => ESCAPES.iter().find(|(own, _)| *own == letter)?.1,
                },
                c => c,
            };
            units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
        }
    }

    fn word(&mut self) -> &'a str {
        let end = self.0.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c));
        let (word, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest;
        word
    }

    /// Appends the next value, without spaces.
    fn copy(&mut self, out: &mut String, depth: usize) -> Option<()> {
        let closing = match self.peek()? {
            '{' => '}',
            '[' => ']',
            '"' | '\'' => return self.string().map(|units| quote(&units, out)),
            _ => return plain(self.word()).map(|word| out.push_str(&word)),
        };
        out.push(self.advance().filter(|_| depth < MAX_DEPTH)?);
        let mut is_first = true;
        while self.has_more(closing, is_first)? {
            out.extend((!std::mem::take(&mut is_first)).then_some(','));
            if closing == '}' {
                quote(&self.string()?, out);
                self.expect(':')?;
                out.push(':');
            }
            self.copy(out, depth + 1)?;
        }
        out.push(closing);
        Some(())
    }
}

const ESCAPES: [(char, char); 7] =
    [('b', '\x08'), ('f', '\x0c'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('"', '"'), ('\\', '\\')];

fn quote(units: &[u16], out: &mut String) {
    out.push('"');
    for unit in units {
        let c = char::from_u32(u32::from(*unit));
        match (c, ESCAPES.iter().find(|(_, own)| Some(*own) == c)) {
            (_, Some((letter, _))) => out.extend(['\\', *letter]),
            (Some(c @ ' '..), _) => out.push(c),
            _ => out.push_str(&format!("\\u{unit:04X}")),
        }
    }
    out.push('"');
}

/// A number or a keyword.
fn plain(word: &str) -> Option<String> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let mantissa = unsigned.split(['e', 'E']).next()?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    match word {
        "true" | "false" | "null" => Some(word.to_owned()),
        "-0" => Some("0".to_owned()),
        _ if !is_digits(whole) || !is_digits(fraction) || (whole.starts_with('0') && whole != "0") => None,
        _ if whole == unsigned => Some(word.to_owned()),
        _ => {
            let number = word.parse::<f64>().ok()?;
            Some(if number.is_finite() { java_float(number) } else { format!("\"{}\"", java_float(number)) })
        }
    }
}
