//! Cuts JSON into its parts and leaves each as text, so that a number keeps all its digits.

use lakewarden_policies::Error;
use std::borrow::Cow;
use std::collections::VecDeque;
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
    /// Whether a malformed line is passed on. That ends once a row has more than its own line.
    is_lenient: bool,
    /// What was read beyond a malformed line.
    unread: VecDeque<u8>,
}

/// The line that it starts on, its text, and unless that is a valid object the reason.
pub(super) type Row = (u64, String, Option<Error>);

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
        Ok(Self {
            file,
            bytes,
            taken: Vec::new(),
            line: 1,
            in_array: false,
            multi_line: options.multi_line,
            is_lenient: options.is_lenient(),
            unread: VecDeque::new(),
        })
    }

    fn byte(&mut self) -> std::io::Result<Option<u8>> {
        self.unread
            .pop_front()
            .map(Ok)
            .or_else(|| self.bytes.next())
            .transpose()
            .inspect(|byte| self.line += u64::from(*byte == Some(b'\n')))
    }

    /// What has been taken is no row. It gives that row's line, after which the next one starts.
    fn malformed(&mut self, line: u64, problem: impl std::fmt::Display) -> Result<Option<Row>> {
        let error = self.file.invalid_at(line, problem);
        let (mut text, mut later) = (Vec::new(), std::mem::take(&mut self.taken));
        if !self.is_lenient || self.in_array {
            return Err(error);
        }
        later.extend(self.unread.drain(..));
        self.unread = later.into();
        while let Some(byte) = self.byte().map_err(|error| self.file.unreadable(&error))?.filter(|byte| *byte != b'\n')
        {
            text.push(byte);
            if text.len() as u64 > MAX_ROW_BYTES {
                return Err(error);
            }
        }
        self.line = line + 1;
        match String::from_utf8_lossy(&text).trim_end() {
            // The lines that follow are parts of this row, and would be taken for rows.
            "{" => Err(error),
            text => Ok(Some((line, text.to_owned(), Some(error)))),
        }
    }

    pub(super) fn next(&mut self) -> Result<Option<Row>> {
        loop {
            match (self.byte().map_err(|error| self.file.unreadable(&error))?, self.in_array) {
                (Some(b'{'), _) => break,
                (Some(b' ' | b'\t' | b'\r' | b'\n' | b','), _) => {}
                (Some(b'['), false) | (Some(b']'), true) => self.in_array = !self.in_array,
                (None, false) => return Ok(None),
                (None, true) => return Err(self.file.invalid_at(self.line, "the file ends before its array does.")),
                (Some(other), _) => {
                    self.taken.push(other);
                    return self.malformed(self.line, "a row must be a JSON object, such as {\"id\": 1}.");
                }
            }
        }
        let (file, line) = (self.file, self.line);
        self.taken.push(b'{');
        let checked = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(b"{".chain(&mut *self)));
        match checked.map(|_| str::from_utf8(&self.taken).map(str::to_owned)) {
            Ok(_) if self.line > line && !self.multi_line => Err(file.invalid_at(line, SPANS_LINES)),
            Ok(Ok(object)) => {
                self.taken.clear();
                self.is_lenient &= self.line == line;
                Ok(Some((line, object, None)))
            }
            Ok(Err(_)) => self.malformed(line, NOT_UTF8),
            Err(error) if error.is_io() => Err(file.unreadable(&error.into())),
            Err(error) => {
                let text = error.to_string();
                let cause = text.split(" at line").next().unwrap_or(&text);
                self.malformed(line, format_args!("the row is not valid JSON: {cause}."))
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
