//! Cuts JSON into its parts and leaves each as text, so that a number keeps all its digits.

use std::borrow::Cow;
use std::io::{BufReader, Bytes, Read};

use lakewarden_policies::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::source::{MAX_ROW_BYTES, NOT_UTF8, SPANS_LINES};
use crate::files::options::ReadOptions;
use crate::files::source::{Progress, SourceFile};

/// The rows of a file: objects one after another, or an array of them.
pub(super) struct Objects<'a> {
    file: &'a SourceFile,
    bytes: Bytes<BufReader<Box<dyn Read>>>,
    taken: Vec<u8>,
    line: u64,
    in_array: bool,
    multi_line: bool,
}

impl Read for Objects<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.taken.len() as u64 > MAX_ROW_BYTES {
            return Err(std::io::Error::other(format!("an object has over {} MiB.", MAX_ROW_BYTES >> 20)));
        }
        let (Some(slot), Some(byte)) = (buffer.first_mut(), self.byte()?) else { return Ok(0) };
        self.taken.push(byte);
        *slot = byte;
        Ok(1)
    }
}

impl<'a> Objects<'a> {
    pub(super) fn of(file: &'a SourceFile, options: &ReadOptions, progress: Option<Progress>) -> Result<Self> {
        let bytes = BufReader::new(file.text(options, progress)?).bytes();
        Ok(Self { file, bytes, taken: Vec::new(), line: 1, in_array: false, multi_line: options.multi_line })
    }

    fn byte(&mut self) -> std::io::Result<Option<u8>> {
        self.bytes.next().transpose().inspect(|byte| self.line += u64::from(*byte == Some(b'\n')))
    }

    /// The next object, which is valid JSON, and the line that it starts on.
    pub(super) fn next(&mut self) -> Result<Option<(u64, String)>> {
        loop {
            match (self.byte().map_err(|error| self.file.unreadable(&error))?, self.in_array) {
                (Some(b'{'), _) => break,
                (Some(b' ' | b'\t' | b'\r' | b'\n' | b','), _) => {}
                (Some(b'['), false) | (Some(b']'), true) => self.in_array = !self.in_array,
                (None, false) => return Ok(None),
                (None, true) => return Err(self.file.invalid_at(self.line, "the file ends before its array does.")),
                _ => return Err(self.file.invalid_at(self.line, "a row must be a JSON object, such as {\"id\": 1}.")),
            }
        }
        let (file, line) = (self.file, self.line);
        self.taken.push(b'{');
        let checked = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(b"{".chain(&mut *self)));
        match checked.map(|_| String::from_utf8(std::mem::take(&mut self.taken))) {
            Ok(_) if self.line > line && !self.multi_line => Err(file.invalid_at(line, SPANS_LINES)),
            Ok(Ok(object)) => Ok(Some((line, object))),
            Ok(Err(_)) => Err(file.invalid_at(line, NOT_UTF8)),
            Err(error) if error.is_io() => Err(file.unreadable(&error.into())),
            Err(error) => {
                let text = error.to_string();
                let cause = text.split(" at line").next().unwrap_or(&text);
                Err(file.invalid_at(line, format_args!("the row is not valid JSON: {cause}.")))
            }
        }
    }
}

/// The elements of a valid array, or the keys and values of a valid object in turn.
pub(super) fn elements(json: &str) -> impl Iterator<Item = &str> {
    let mut rest = json.get(1..json.len().saturating_sub(1)).unwrap_or_default();
    std::iter::from_fn(move || {
        let start = rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        let mut values = serde_json::Deserializer::from_str(start).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (element, after) = start.split_at_checked(values.byte_offset())?;
        rest = after;
        Some(element)
    })
}

/// The keys and values of a valid object.
pub fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let mut parts = elements(object);
    std::iter::from_fn(move || Some((text_of(parts.next()?), parts.next()?)))
}

/// What a string says. Any other value, and a string with half a surrogate pair, stays JSON.
pub(super) fn text_of(json: &str) -> Cow<'_, str> {
    match json.strip_prefix('"').and_then(|inside| inside.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => plain.into(),
        Some(_) => serde_json::from_str::<String>(json).map_or(Cow::Borrowed(json), Cow::Owned),
        None => json.into(),
    }
}
