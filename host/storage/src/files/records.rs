//! Cuts CSV text into records.
//!
//! The `csv` crate does not tell `""` from an empty cell, and reads on past a misplaced quote.

use std::io::{BufRead, BufReader, Read};

use lakewarden_policies::{Error, Result};

use super::source::{MAX_ROW_BYTES, NOT_UTF8, SPANS_LINES};
use crate::files::options::ReadOptions;
use crate::files::source::SourceFile;

/// All its characters are ASCII.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    pub(super) line_end: u8,
    pub(super) quoting: Quoting,
    /// Whether a space follows each separator.
    pub(super) is_spaced: bool,
    /// The number of lines before the first record.
    pub(super) skipped_lines: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Quoting {
    pub(super) quote: Option<u8>,
    /// In quotes, it escapes a quote or itself. Before anything else it is text, as in Spark.
    pub(super) escape: Option<u8>,
    /// Whether two quotes stand for one.
    pub(super) doubles: bool,
    /// Whether text after a closing quote spoils only its own record.
    pub(super) is_lenient: bool,
}

#[derive(Clone, Default)]
pub(super) struct Record {
    text: String,
    /// Where each cell ends in the text, and whether it was in quotes.
    cells: Vec<(usize, bool)>,
    pub(super) ends_in_crlf: bool,
    /// Set for one that is passed on in spite of that: why it is malformed, and its text.
    pub(super) flaw: Option<(Error, String)>,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    /// All its cells, run together.
    pub(super) fn text(&self) -> &str {
        &self.text
    }

    #[inline]
    pub(super) fn cell(&self, position: usize) -> &str {
        let end = |position: usize| self.cells.get(position).map(|(end, _)| *end);
        let start = position.checked_sub(1).and_then(end).unwrap_or(0);
        end(position).and_then(|end| self.text.get(start..end)).unwrap_or_default()
    }

    pub(super) fn is_quoted(&self, position: usize) -> bool {
        self.cells.get(position).is_some_and(|(_, is_quoted)| *is_quoted)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|position| self.cell(position))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.text.trim_start().is_empty() && self.flaw.is_none()
    }

    #[inline]
    fn end_cell(&mut self, rest: &str, is_quoted: bool) {
        self.text.push_str(rest);
        self.cells.push((self.text.len(), is_quoted));
    }
}

pub(super) struct Records<'a> {
    file: &'a SourceFile,
    text: BufReader<Box<dyn Read>>,
    dialect: Dialect,
    multi_line: bool,
    buffer: Vec<u8>,
    /// The last line that has been read.
    pub(super) line: u64,
}

impl<'a> Records<'a> {
    pub(super) fn new(file: &'a SourceFile, text: Box<dyn Read>, dialect: Dialect, options: &ReadOptions) -> Self {
        let text = BufReader::with_capacity(256 << 10, text);
        Self { file, text, dialect, multi_line: options.multi_line, buffer: Vec::new(), line: 0 }
    }

    /// Reads the next record, and gives the line that it starts on. An empty line has one empty cell.
    pub(super) fn next(&mut self, record: &mut Record) -> Result<Option<u64>> {
        let (file, line_end) = (self.file, self.dialect.line_end);
        while self.line < self.dialect.skipped_lines {
            if self.text.skip_until(line_end).map_err(|error| file.unreadable(&error))? == 0 {
                return Ok(None);
            }
            self.line += 1;
        }
        record.text.clear();
        record.cells.clear();
        record.flaw = None;
        let (start, mut room, mut is_open) = (self.line + 1, MAX_ROW_BYTES, false);
        loop {
            self.buffer.clear();
            let read = self.text.by_ref().take(room).read_until(line_end, &mut self.buffer);
            let read = read.map_err(|error| file.unreadable(&error))?;
            room -= read as u64;
            if read == 0 && !is_open {
                return Ok(None);
            } else if read == 0 || room == 0 {
                let most = MAX_ROW_BYTES >> 20;
                return Err(file
                    .invalid_at(
                        start,
                        format_args!(
                            "a quote is opened and never closed, or the row has over {most} MiB. {BadQuoting}"
                        ),
                    )
                    .caused_by(BadQuoting));
            }
            self.line += 1;
            let line = str::from_utf8(&self.buffer).map_err(|_| file.invalid_at(self.line, NOT_UTF8))?;
            let Some(goes_on) = self.dialect.split(line, is_open, record) else {
                let error =
                    file.invalid_at(start, format_args!("text follows the quote that closes a cell. {BadQuoting}"));
                // After a line break in quotes, it is not clear where the next record starts.
                if is_open || !self.dialect.quoting.is_lenient {
                    return Err(error.caused_by(BadQuoting));
                }
                record.flaw = Some((error, line.trim_end_matches(['\r', '\n']).to_owned()));
                return Ok(Some(start));
            };
            is_open = goes_on;
            if !is_open {
                record.ends_in_crlf = line.ends_with("\r\n");
                return Ok(Some(start));
            } else if !self.multi_line {
                return Err(file.invalid_at(start, SPANS_LINES));
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("If a backslash escapes quotes, set the option escape to it. If quotes are plain text, set quote = ''.")]
pub(super) struct BadQuoting;

impl Dialect {
    /// Adds a line to a record, and says whether it ends inside quotes. `None` if text follows a closing quote.
    fn split(&self, mut rest: &str, mut is_open: bool, record: &mut Record) -> Option<bool> {
        let separator = char::from(self.separator);
        loop {
            if !is_open {
                rest = if self.is_spaced { rest.trim_start_matches(' ') } else { rest };
                if self.quoting.quote.is_some_and(|quote| rest.as_bytes().first() == Some(&quote)) {
                    rest = rest.get(1..)?;
                } else if let Some(end) = rest.bytes().position(|byte| byte == self.separator) {
                    record.end_cell(rest.get(..end)?, false);
                    rest = rest.get(end + 1..)?;
                    continue;
                } else {
                    record.end_cell(rest.trim_end_matches(['\r', '\n']), false);
                    return Some(false);
                }
            }
            let Some(after) = self.quoting.unquote(rest, &mut record.text) else { return Some(true) };
            record.end_cell("", true);
            match after.trim_start_matches(|c: char| c != separator && c.is_ascii_whitespace()) {
                "" => return Some(false),
                after => (rest, is_open) = (after.strip_prefix(separator)?, false),
            }
        }
    }
}

impl Quoting {
    /// Adds the text up to the closing quote to `cell`, and gives what follows. `None` if the line ends first.
    fn unquote<'a>(&self, mut rest: &'a str, cell: &mut String) -> Option<&'a str> {
        let is_quote = |byte: u8| Some(byte) == self.quote;
        let is_mark = |byte: u8| is_quote(byte) || Some(byte) == self.escape;
        while let Some(at) = rest.bytes().position(is_mark) {
            let (plain, marked) = rest.split_at_checked(at)?;
            cell.push_str(plain);
            let (byte, length) = match *marked.as_bytes() {
                [first, second, ..] if self.doubles && is_quote(first) && is_quote(second) => (second, 2),
                [first, ..] if is_quote(first) => return marked.get(1..),
                [_, second, ..] if is_mark(second) => (second, 2),
                _ => (self.escape?, 1),
            };
            cell.push(char::from(byte));
            rest = marked.get(length..)?;
        }
        cell.push_str(rest);
        None
    }
}
