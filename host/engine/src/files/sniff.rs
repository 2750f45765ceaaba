//! Finds a CSV file's separator and header, and reads its records with their lines.

use std::collections::HashMap;
use std::io::{Read, Take};

use csv::{ErrorKind, Reader, ReaderBuilder, StringRecord, Terminator};
use lakewarden_policies::Result;

use super::source::{MAX_COLUMNS, MAX_ROW_BYTES};
use super::{Progress, ReadOptions, SourceFile};

const SEPARATORS: [u8; 4] = *b",;\t|";
const HEAD_BYTES: u64 = 256 << 10;
const HEAD_ROWS: usize = 200;
/// Follows the file as a record of its own, unless an open quote swallows it.
const END: &str = "\u{1}end of file\u{1}";

#[derive(Clone)]
pub(super) struct Shape {
    pub(super) separator: u8,
    line_end: u8,
    /// Whether a space follows each separator.
    pub(super) is_spaced: bool,
    /// The header's cells, or without one as many empty cells as a row has.
    pub(super) header: Vec<String>,
    /// Rows begin after this line.
    pub(super) header_line: u64,
    pub(super) skipped_title: Option<String>,
}

pub(super) struct Records<'a> {
    file: &'a SourceFile,
    reader: Reader<Take<Box<dyn Read>>>,
    counts_lines: bool,
    line: u64,
}

impl<'a> Records<'a> {
    fn new(file: &'a SourceFile, text: Box<dyn Read>, separator: u8, line_end: u8, options: &ReadOptions) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(separator).terminator(Terminator::Any(line_end));
        builder
            .quote(options.quote)
            .escape(options.escape.filter(|escape| *escape != options.quote))
            .buffer_capacity(256 << 10);
        let end = std::io::Cursor::new(format!("{0}{END}{0}", char::from(line_end)));
        Self {
            file,
            reader: builder.from_reader((Box::new(text.chain(end)) as Box<dyn Read>).take(0)),
            counts_lines: line_end == b'\n',
            line: 0,
        }
    }

    pub(super) fn of(
        file: &'a SourceFile,
        shape: &Shape,
        options: &ReadOptions,
        progress: Option<Progress>,
    ) -> Result<Self> {
        Ok(Self::new(file, file.text(options, progress)?, shape.separator, shape.line_end, options))
    }

    /// Reads the next record that holds anything, and gives the line that it starts on. A last cell may end in `\r`.
    pub(super) fn next(&mut self, record: &mut StringRecord) -> Result<Option<u64>> {
        loop {
            self.reader.get_mut().set_limit(MAX_ROW_BYTES);
            let read = self.reader.read_record(record);
            let after = self.reader.position().line();
            let is_cut = self.reader.get_ref().limit() == 0;
            match read.as_ref().map_err(csv::Error::kind) {
                Ok(true) if record.as_slice() == END => return Ok(None),
                Ok(true) if !is_cut && !swallowed_end(record.as_slice()) => {}
                Err(ErrorKind::Io(error)) => return Err(self.file.unreadable(error)),
                Err(_) if !is_cut => {
                    let problem = "this is not UTF-8 text. Save the file as UTF-8, or set an option such as encoding = 'windows-1252'.";
                    return Err(self.file.invalid_at(after.saturating_sub(1).max(self.line + 1), problem));
                }
                _ => {
                    let inside = record.as_slice().matches('\n').count() as u64;
                    let problem = format_args!(
                        "a quote is opened and never closed, or the row has over {} MiB.",
                        MAX_ROW_BYTES >> 20
                    );
                    return Err(self.file.invalid_at(after.saturating_sub(inside).max(self.line + 1), problem));
                }
            }
            let start = match self.counts_lines && after > self.line + 2 {
                true => after - 1 - record.as_slice().matches('\n').count() as u64,
                false => self.line + 1,
            };
            self.line = if self.counts_lines { after - 1 } else { start };
            if record.as_slice().as_bytes().first().is_some_and(u8::is_ascii_graphic)
                || !record.as_slice().trim_start().is_empty()
            {
                return Ok(Some(start));
            }
        }
    }
}

/// An open quote has taken in the line end after it too.
fn swallowed_end(record: &str) -> bool {
    matches!(record.as_bytes(), [.., 1, b'\n' | b'\r']) && record.trim_end().ends_with(END)
}

type Rows = Vec<(u64, Vec<String>)>;

/// The number of cells that most rows have, and how many rows have it.
fn usual_width(rows: &Rows) -> (usize, usize) {
    let mut counts = HashMap::<usize, usize>::new();
    rows.iter().for_each(|(_, cells)| *counts.entry(cells.len()).or_default() += 1);
    counts.into_iter().max_by_key(|(width, count)| (*count, *width)).unwrap_or_default()
}

/// `None` for a file that holds nothing.
pub(super) fn shape_of(file: &SourceFile, options: &ReadOptions) -> Result<Option<Shape>> {
    let mut head = Vec::new();
    file.text(options, None)?.take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| file.unreadable(&error))?;
    if head.starts_with(b"PK\x03\x04") || head.starts_with(b"PAR1") {
        return Err(file.invalid("this is a workbook, an archive or a Parquet file, and not CSV text."));
    }
    let line_end = if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' };
    let rows_with = |separator, text: Box<dyn Read>| {
        let (mut records, mut record) = (Records::new(file, text, separator, line_end, options), StringRecord::new());
        let mut rows = Rows::new();
        while rows.len() < HEAD_ROWS {
            match records.next(&mut record) {
                Ok(Some(line)) if line <= options.skip_rows.unwrap_or(0) => {}
                Ok(Some(line)) => rows.push((line, record.iter().map(str::to_owned).collect())),
                Ok(None) => break,
                Err(error) => return (rows, Err(error)),
            }
        }
        (rows, Ok(()))
    };
    // The separator splits most rows alike, and the first row best of all: `1,5;2,5` has more commas.
    let fit = |separator: &u8| {
        let (rows, _) = rows_with(*separator, Box::new(std::io::Cursor::new(head.clone())));
        let (width, count) = usual_width(&rows);
        (width > 1).then(|| (count, rows.first().is_some_and(|(_, cells)| cells.len() == width), width))
    };
    let separator = options.separator.or_else(|| SEPARATORS.into_iter().rev().max_by_key(fit)).unwrap_or(b',');
    let (rows, outcome) = rows_with(separator, file.text(options, None)?);
    outcome?;

    let (width, filled) =
        (usual_width(&rows).0, |cells: &[String]| cells.iter().filter(|cell| !cell.trim().is_empty()).count());
    let stands_apart =
        |position: usize| matches!(rows.get(position..position + 2), Some([(line, _), (next, _)]) if *next > line + 1);
    let usual_filled = rows.iter().map(|(_, cells)| filled(cells)).max().unwrap_or_default();
    let is_lone = |cells: &[String]| usual_filled > 1 && filled(cells.get(1..).unwrap_or_default()) == 0;
    let is_narrow = |cells: &[String]| cells.len() < width || filled(cells) * 2 <= usual_filled;
    let mut first = 0;
    if options.header && options.skip_rows.is_none() {
        // A title has one cell. Rows that are only narrow are one if an empty line sets them off.
        let narrow = rows.iter().take_while(|(_, cells)| is_lone(cells) || is_narrow(cells)).count();
        first = (0..narrow).rfind(|position| stands_apart(*position)).map_or(0, |position| position + 1);
        first += rows.iter().skip(first).take_while(|(_, cells)| is_lone(cells)).count();
    }
    let Some((line, cells)) = rows.get(first) else { return Ok(None) };
    let is_number = |cell: &String| cell.trim().parse::<f64>().is_ok();
    let is_doubtful =
        if width == 1 { stands_apart(0) } else { first > 0 && (cells.iter().any(is_number) || cells.len() < width) };
    // Headings over groups of columns, with the names of the columns below them.
    let is_group_row = matches!(rows.get(first + 1..first + 3), Some([(_, names), (_, values)])
        if filled(cells) + 1 < filled(names) && !names.iter().any(is_number) && values.iter().any(is_number));
    if (is_doubtful || is_group_row) && options.header && options.skip_rows.is_none() {
        let problem =
            "it is not clear which line is the header. Set the option skipRows to the number of lines above it.";
        return Err(file.invalid_at(*line, problem));
    } else if cells.len() > MAX_COLUMNS {
        return Err(file.invalid_at(*line, format_args!("a file may have at most {MAX_COLUMNS} columns.")));
    }
    Ok(Some(Shape {
        separator,
        line_end,
        is_spaced: cells.len() > 1 && cells.iter().skip(1).all(|cell| cell.starts_with(' ')),
        header: cells.iter().map(|cell| if options.header { cell.trim().to_owned() } else { String::new() }).collect(),
        header_line: if options.header { *line } else { line - 1 },
        skipped_title: rows.first().filter(|_| first > 0).map(|(_, cells)| cells.concat().trim().to_owned()),
    }))
}
