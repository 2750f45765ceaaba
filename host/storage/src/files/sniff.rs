//! Finds a CSV file's separator and header. Where the evidence is thin, it names the option that settles it.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use lakewarden_policies::Result;

use super::records::{Dialect, Quoting, Record, Records};
use super::source::{MAX_COLUMNS, shown};
use super::spelling::has_a_type;
use crate::files::options::ReadOptions;
use crate::files::source::SourceFile;

pub(crate) const SEPARATORS: [u8; 4] = *b",;\t|";
const HEAD_BYTES: u64 = 256 << 10;
const HEAD_ROWS: usize = 200;

pub(super) struct Shape {
    /// It skips the title and the header.
    pub(super) dialect: Dialect,
    /// The header's cells, or without one as many empty cells as a row has.
    pub(super) header: Vec<String>,
    /// Says which title was skipped.
    pub(super) note: Option<String>,
    /// Whether rows with values end in LF alone. Then CRLF is our writer's mark on a row of NULLs.
    pub(super) marks_null_rows: bool,
}

/// A record that holds something.
struct Row {
    line: u64,
    last_line: u64,
    cells: Record,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| cell.trim().parse::<f64>().is_ok())
    }
}

/// The first rows, up to any error, and the width of the widest blank record.
fn first_rows(mut records: Records) -> (Vec<Row>, Result<usize>) {
    let (mut rows, mut cells, mut blank_width) = (Vec::new(), Record::default(), 0);
    while rows.len() < HEAD_ROWS {
        match records.next(&mut cells) {
            Ok(Some(_)) if cells.is_blank() => blank_width = blank_width.max(cells.len()),
            Ok(Some(line)) => rows.push(Row { line, last_line: records.line, cells: cells.clone() }),
            Ok(None) => break,
            Err(error) => return (rows, Err(error)),
        }
    }
    (rows, Ok(blank_width))
}

/// The number of cells that most of the split rows have, and how many have it.
fn usual_width(rows: &[Row]) -> (usize, usize) {
    let mut counts = HashMap::<usize, usize>::new();
    rows.iter().filter(|row| row.cells.len() > 1).for_each(|row| *counts.entry(row.cells.len()).or_default() += 1);
    counts.into_iter().max_by_key(|(width, count)| (*count, *width)).unwrap_or_default()
}

/// The position of the row that the table begins with, and whether that is beyond doubt.
fn table_start(rows: &[Row], options: &ReadOptions) -> (usize, bool) {
    if !options.header || options.skip_rows.is_some() {
        return (0, true);
    }
    let (width, most_filled) = (usual_width(rows).0, rows.iter().map(Row::filled).max().unwrap_or_default());
    let is_lone = |row: &&Row| most_filled > 1 && row.cells.iter().skip(1).all(|cell| cell.trim().is_empty());
    let is_narrow = |row: &&Row| is_lone(row) || row.cells.len() < width || row.filled() * 2 <= most_filled;
    // A title has one cell. Rows that are only narrow are one if an empty line sets them off.
    let narrow = rows.iter().take_while(is_narrow).count();
    let stands_apart =
        |end: &usize| matches!(rows.get(end - 1..=*end), Some([above, below]) if below.line > above.last_line + 1);
    let apart = (1..=narrow).rfind(stands_apart).unwrap_or(0);
    let start = apart + rows.iter().skip(apart).take_while(is_lone).count();
    let Some([header, body @ ..]) = rows.get(start..) else { return (0, true) };

    // Headings over groups of columns, with the names of the columns below them.
    let is_group_row = matches!(body, [names, values, ..]
        if header.filled() + 1 < names.filled() && !names.has_number() && values.has_number());
    if start == 0 {
        return (0, !is_group_row);
    }
    // Lines are only given up for a row of words that stands above numbers or dates. Two cells can be chance.
    let is_typed =
        |column: usize| body.iter().filter(|row| has_a_type(row.cells.cell(column))).count() * 2 > body.len();
    let is_header = header.cells.len() >= width
        && !header.cells.iter().any(has_a_type)
        && (0..header.cells.len()).any(is_typed)
        && (apart > 0 || start == 1 || (width > 2 && body.len() >= start));
    let is_even = !body.is_empty() && body.iter().all(|row| row.cells.len() == header.cells.len());
    match rows.iter().take(start).all(|row| row.cells.len() == 1) {
        // One column, in which some cells hold the separator.
        true if !is_header && !is_even => (0, true),
        _ => (start, is_header && !is_group_row),
    }
}

/// The separator splits the header, and most rows alike.
fn separator_of(file: &SourceFile, options: &ReadOptions, rows_with: impl Fn(u8) -> Vec<Row>) -> Result<u8> {
    let mut fits = Vec::new();
    for separator in SEPARATORS.into_iter().rev() {
        let rows = rows_with(separator);
        let start = table_start(&rows, options).0;
        if let Some(table @ [header, ..]) = rows.get(start..)
            && header.cells.len() > 1
        {
            let count = usual_width(table).1;
            fits.push((separator, (count, start == 0), count == rows.len()));
        }
    }
    if file.is_tsv() && (fits.is_empty() || fits.iter().any(|(separator, ..)| *separator == b'\t')) {
        return Ok(b'\t');
    }
    let Some(&(best, score, splits_all)) = fits.iter().max_by_key(|(_, score, _)| *score) else { return Ok(b',') };
    match fits.iter().find(|other| splits_all && other.0 != best && (other.1, other.2) == (score, true)) {
        Some((rival, ..)) => Err(file.invalid(format_args!(
            "both {:?} and {:?} split its rows evenly. Set the option sep to the one that separates cells.",
            char::from(best),
            char::from(*rival)
        ))),
        None => Ok(best),
    }
}

/// `None` for a file that holds nothing.
pub(super) fn shape_of(file: &SourceFile, options: &ReadOptions, quoting: Quoting) -> Result<Option<Shape>> {
    let mut head = Vec::new();
    file.text(options, None)?.take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| file.unreadable(&error))?;
    if head.starts_with(b"PK\x03\x04") || head.starts_with(b"PAR1") {
        return Err(file.invalid("this is a workbook, an archive or a Parquet file, and not CSV text."));
    }
    // Excel's way to name the separator.
    let named = match *head {
        [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] if SEPARATORS.contains(&separator) => Some(separator),
        _ => None,
    };
    let mut dialect = Dialect {
        separator: b',',
        line_end: if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' },
        quoting,
        is_spaced: false,
        skipped_lines: options.skip_rows.unwrap_or(u64::from(named.is_some())),
    };
    let in_head = move |separator| {
        first_rows(Records::new(file, Box::new(Cursor::new(head.clone())), Dialect { separator, ..dialect }, options)).0
    };
    dialect.separator = options.separator.or(named).map_or_else(|| separator_of(file, options, in_head), Ok)?;
    let rows_in = |dialect: Dialect| -> Result<(Vec<Row>, usize)> {
        let (rows, outcome) = first_rows(Records::new(file, file.text(options, None)?, dialect, options));
        outcome.map(|blank_width| (rows, blank_width))
    };
    let (mut rows, blank_width) = rows_in(dialect)?;
    dialect.is_spaced = rows.get(table_start(&rows, options).0).is_some_and(|Row { cells, .. }| {
        cells.len() > 1
            && (1..cells.len()).all(|position| cells.cell(position).starts_with(' ') && !cells.is_quoted(position))
    });
    if dialect.is_spaced {
        rows = rows_in(dialect)?.0;
    }

    let marks_null_rows = !rows.iter().any(|row| row.cells.ends_in_crlf);
    let (start, is_clear) = table_start(&rows, options);
    let Some(Row { line, last_line, cells }) = rows.get(start) else {
        let header = vec![String::new(); blank_width];
        return Ok((!options.header && blank_width > 0).then_some(Shape {
            dialect,
            header,
            note: None,
            marks_null_rows,
        }));
    };
    if !is_clear {
        let problem = "it is not clear which line is the header. Set the option skipRows to the number of lines above it, \
                       and sep if the separator is not found.";
        return Err(file.invalid_at(*line, problem));
    } else if cells.len() > MAX_COLUMNS {
        return Err(file.invalid_at(*line, format_args!("a file may have at most {MAX_COLUMNS} columns.")));
    } else if options.header {
        dialect.skipped_lines = *last_line;
    }
    let note = rows.first().filter(|_| start > 0).map(|title| {
        let (title, lines) = (shown(title.cells.text().trim()), line - 1);
        format!(
            "{}: skipped the title {title}, {lines} line(s) in all. The option skipRows overrides that.",
            file.place
        )
    });
    let header = cells.iter().map(|cell| if options.header { cell.trim().to_owned() } else { String::new() }).collect();
    Ok(Some(Shape { dialect, header, note, marks_null_rows }))
}
