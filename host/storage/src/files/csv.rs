//! Gives the columns of a CSV file their types, and reads its rows.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use lakewarden_policies::{Error, ErrorClass, Result};
use lakewarden_sql::sql_type;

use super::guess::{Guess, Guesses};
use super::inferred::{Inferred, is_long};
use super::records::{BadQuoting, Quoting, Record, Records};
use super::sniff::{Shape, shape_of};
use super::source::{BATCH_ROWS, Chunk, MAX_CHUNK_BYTES, Sink, shown};
use super::spelling::{ISO_DATE, Spelling, Value, is_grouped, is_missing, plain_number, usual};
use crate::encode::csv::{is_formula, unguarded};
use crate::files::options::ReadOptions;
use crate::files::source::{Progress, SourceFile};

const MICROSECONDS_A_DAY: i64 = 86_400_000_000;

pub(super) struct CsvFile {
    shape: Shape,
    columns: Vec<Column>,
    has_declared_types: bool,
    skips_empty_rows: Option<bool>,
}

/// A column that is read.
#[derive(Default)]
struct Column {
    /// In a record.
    position: usize,
    /// `None` for text.
    spelling: Option<Spelling>,
    /// A spelling that the sampled rows have not ruled out.
    rival: Option<Spelling>,
    /// Whether a number may have marks between its thousands.
    has_groups: bool,
}

impl Column {
    fn read_by_rival(&self, cell: &str) -> Option<Value> {
        self.rival.as_ref()?.read(cell, false)
    }
}

type Inspected = (CsvFile, Vec<(String, Inferred)>);

/// Gives `None` for an empty file. `declared` holds the columns that it is to be read as.
pub(super) fn inspect(
    file: &SourceFile,
    options: &ReadOptions,
    declared: Option<&Fields>,
    notes: &mut Vec<String>,
) -> Result<Option<Inspected>> {
    let mut attempt = |quoting: Quoting| {
        let mut own = Vec::new();
        sample(file, options, quoting, declared, &mut own).inspect(|_| notes.append(&mut own))
    };
    let standard = Quoting { quote: options.quote, escape: options.escape, doubles: true };
    if options.escape.is_some() || options.quote.is_none() {
        return attempt(standard);
    }
    // `\"` is Spark's quote, or the end of a Windows path. Read in the wrong way, it breaks the row.
    let sparks = Quoting { escape: Some(b'\\'), doubles: false, ..standard };
    let is_from_spark = file.place.name().starts_with("part-") && file.place.name().contains("-c000.");
    let (first, second) = if is_from_spark { (sparks, standard) } else { (standard, sparks) };
    match attempt(first) {
        Err(error) if error.class == ErrorClass::InvalidFile => attempt(second).map_err(|other| {
            // The reading that got past the quotes has found the true fault.
            if error.cause::<BadQuoting>().is_some() && other.cause::<BadQuoting>().is_none() { other } else { error }
        }),
        outcome => outcome,
    }
}

fn sample(
    file: &SourceFile,
    options: &ReadOptions,
    quoting: Quoting,
    declared: Option<&Fields>,
    notes: &mut Vec<String>,
) -> Result<Option<Inspected>> {
    let Some(shape) = shape_of(file, options, quoting)? else { return Ok(None) };
    notes.extend(shape.note.clone());
    let name_of = |(position, name): (usize, &String)| match declared.and_then(|fields| fields.get(position)) {
        Some(field) if !options.header => field.name().clone(),
        _ if name.is_empty() => format!("_c{position}"),
        _ => text_of(name, options).split_whitespace().collect::<Vec<_>>().join(" "),
    };
    let names: Vec<_> = shape.header.iter().enumerate().map(name_of).collect();
    let wanted = |name: &str| {
        declared?.iter().find(|field| field.name().to_lowercase() == name.to_lowercase()).map(|field| field.data_type())
    };
    let mut guesses: Vec<_> = names.iter().map(|name| Guess::new(wanted(name), options)).collect();
    let mut csv = CsvFile {
        columns: (0..names.len()).map(|position| Column { position, ..Column::default() }).collect(),
        shape,
        has_declared_types: declared.is_some(),
        skips_empty_rows: options.skips_empty_rows,
    };

    let (mut records, mut record) = (csv.records(file, options, None)?, Record::default());
    let (mut skipped, mut guarded) = (0, None);
    for _ in 0..options.sample_rows {
        let Some(line) = csv.next_row(file, &mut records, &mut record, &mut skipped)? else { break };
        for (guess, cell) in guesses.iter_mut().zip(record.iter()) {
            guarded = guarded.or(without_apostrophe(cell).map(|_| line));
            guess.see(if options.null.as_deref() == Some(cell) { "" } else { cell.trim() }, line);
        }
    }
    if skipped > 0 && options.skips_empty_rows.is_none() {
        let advice = "If they are rows of NULLs, set the option skipEmptyRows = false.";
        notes.push(format!("{}: skipped {skipped} empty row(s) up to line {}. {advice}", file.place, records.line));
    }
    notes.extend(guarded.filter(|_| options.has_guarded_formulas.is_none()).map(|line| {
        let advice = "If they were added for spreadsheets, set the option escapeFormulas = true.";
        format!("{}: apostrophes before formulas, as in line {line}, are kept. {advice}", file.place)
    }));

    let guesses = Guesses::settle(guesses, csv.shape.dialect.separator, options);
    let mut columns = Vec::new();
    csv.columns.clear();
    for (position, (name, guess)) in names.iter().zip(&guesses.columns).enumerate() {
        let (reading, note) = guesses.reading_of(guess).map_err(|(line, cell, problem)| {
            file.invalid_at(line, format_args!("{} in the column {name} {problem}", shown(&cell)))
        })?;
        if let (Some((line, cell)), Some(wanted)) = (&guess.spoiler, wanted(name)) {
            return Err(csv.misfit(file, *line, name, cell, wanted));
        }
        notes.extend(note.map(|cause| format!("{}: the column {name} is text, since {cause}", file.place)));
        let inferred = guess.inferred(reading);
        // Spreadsheets pad rows with empty columns.
        if !matches!(inferred, Inferred::Null)
            || !options.header
            || csv.shape.header.get(position).is_some_and(|name| !name.is_empty())
        {
            columns.push((name.clone(), inferred));
            let is_told = declared.is_some() || options.decimal_point.is_some();
            csv.columns.push(Column {
                position,
                spelling: reading.map(|reading| reading.spelling.clone()),
                rival: reading.and_then(|reading| guesses.rival_of(guess, reading)),
                has_groups: is_told || reading.is_some_and(|reading| reading.has_groups),
            });
        }
    }
    Ok(Some((csv, columns)))
}

fn text_of<'a>(cell: &'a str, options: &ReadOptions) -> &'a str {
    match options.has_guarded_formulas {
        Some(true) => unguarded(cell).or_else(|| without_apostrophe(cell)).unwrap_or(cell),
        Some(false) => cell,
        None => unguarded(cell).unwrap_or(cell),
    }
}

/// As other programs guard a formula. Some give one more to a formula that has apostrophes of its own.
fn without_apostrophe(cell: &str) -> Option<&str> {
    cell.strip_prefix('\'').filter(|text| is_formula(text.trim_start_matches('\'')))
}

impl CsvFile {
    fn records<'a>(
        &self,
        file: &'a SourceFile,
        options: &ReadOptions,
        progress: Option<Progress>,
    ) -> Result<Records<'a>> {
        Ok(Records::new(file, file.text(options, progress)?, self.shape.dialect, options))
    }

    /// `skipped` counts the empty rows that may be meant as NULLs, since they have a cell for each column.
    fn next_row(
        &self,
        file: &SourceFile,
        records: &mut Records,
        record: &mut Record,
        skipped: &mut u64,
    ) -> Result<Option<u64>> {
        let width = self.shape.header.len();
        while let Some(line) = records.next(record)? {
            let is_marked = self.shape.marks_null_rows && record.ends_in_crlf;
            if record.is_blank() && (record.len() != width || self.skips_empty_rows.unwrap_or(!is_marked)) {
                *skipped += u64::from(record.len() == width);
                continue;
            }
            let is_read = |position| self.columns.iter().any(|column| column.position == position);
            let is_whole = record.len() == width && self.columns.len() == width;
            let has_unread =
                || record.iter().enumerate().any(|(position, cell)| !is_read(position) && !cell.trim().is_empty());
            if !is_whole && (self.columns.last().is_some_and(|last| record.len() <= last.position) || has_unread()) {
                let (cells, separator) = (record.len(), char::from(self.shape.dialect.separator));
                return Err(file.invalid_at(line, format_args!(
                    "the row has {cells} cell(s), and the file has {} column(s). A cell that holds {separator:?} goes in quotes. \
                     For another separator or header, set the option sep or skipRows.", self.columns.len()
                )));
            }
            return Ok(Some(line));
        }
        Ok(None)
    }

    fn misfit(&self, file: &SourceFile, line: u64, name: &str, cell: &str, wanted: &DataType) -> Error {
        let advice = if self.has_declared_types {
            ""
        } else {
            ", as the first rows are. To find types from all rows, set the option sampleRows = 0"
        };
        file.invalid_at(
            line,
            format_args!("{} in the column {name} is not of type {}{advice}.", shown(cell), sql_type(wanted)),
        )
    }

    /// `wanted` holds the name and type of each of its columns.
    pub(super) fn read(
        &self,
        file: &SourceFile,
        options: &ReadOptions,
        wanted: &[Field],
        progress: Option<Progress>,
        sink: Sink,
    ) -> Result<()> {
        let mut records = self.records(file, options, progress)?;
        let mut rows = vec![Record::default(); BATCH_ROWS];
        loop {
            let (mut lines, mut bytes, mut has_ended) = (Vec::with_capacity(BATCH_ROWS), 0, false);
            for record in &mut rows {
                let line = self.next_row(file, &mut records, record, &mut 0)?;
                (has_ended, bytes) = (line.is_none(), bytes + record.text().len());
                lines.extend(line);
                if has_ended || bytes > MAX_CHUNK_BYTES {
                    break;
                }
            }
            let columns = self.columns.iter().zip(wanted).map(|(column, field)| {
                let cells = rows.iter().zip(&lines).map(|(record, line)| {
                    let cell = record.cell(column.position);
                    let is_null = (cell.is_empty() && !record.is_quoted(column.position))
                        || options.null.as_deref() == Some(cell);
                    ((!is_null).then(|| text_of(cell, options)), *line)
                });
                self.column(cells, column, field.data_type()).map_err(|(cell, line)| {
                    if column.read_by_rival(cell).is_none() {
                        return self.misfit(file, line, field.name(), cell, field.data_type());
                    }
                    let (cell, name, advice) =
                        (shown(cell), field.name(), "Set the option dateFormat, or sampleRows = 0.");
                    file.invalid_at(
                        line,
                        format_args!("the first rows do not show how to read {cell} in the column {name}. {advice}"),
                    )
                })
            });
            let columns = columns.collect::<Result<_>>()?;
            if !sink(Chunk { columns, lines })? || has_ended {
                return Ok(());
            }
        }
    }

    /// In the widest type of its kind. Fails with a cell that does not fit, and its line.
    fn column<'a>(
        &self,
        cells: impl Iterator<Item = (Option<&'a str>, u64)>,
        column: &Column,
        wanted: &DataType,
    ) -> Result<ArrayRef, (&'a str, u64)> {
        macro_rules! collected {
            ($array:ty, $usual:expr, $read:expr) => {{
                let value = |(cell, line): (&'a str, u64)| match $usual(cell) {
                    Some(value) => Ok(Some(value)),
                    None if is_missing(cell.trim()) => Ok(None),
                    None => $read(cell.trim()).map(Some).ok_or((cell.trim(), line)),
                };
                let mut column = <$array>::new();
                for (cell, line) in cells {
                    column.append_option(value((cell.unwrap_or_default(), line))?);
                }
                Arc::new(column.finish()) as ArrayRef
            }};
        }
        let (spelling, has_groups) = (column.spelling.as_ref(), column.has_groups);
        let read = |cell: &str| match spelling? {
            Spelling::Number(point) if !has_groups && is_grouped(cell, *point) => None,
            spelling => spelling
                .read(cell, self.has_declared_types)
                .filter(|value| column.read_by_rival(cell).is_none_or(|other| other == *value)),
        };
        let has_point = spelling == Some(&Spelling::Number('.'));
        let is_iso = matches!(spelling, Some(Spelling::Date(format)) if **format == *ISO_DATE);
        Ok(match (spelling, wanted) {
            (Some(Spelling::Number(point)), DataType::Decimal128(..)) => {
                collected!(StringBuilder, |_| None, |cell| plain_number(cell, *point).map(String::from))
            }
            (Some(_), DataType::Boolean) => {
                collected!(BooleanBuilder, usual::flag, |cell| Some(read(cell)? == Value::Flag(true)))
            }
            (Some(_), whole) if whole.is_integer() => {
                collected!(Int64Builder, usual::whole, |cell| match read(cell)? {
                    Value::Whole(whole) => Some(whole),
                    Value::Real(real) if real.fract() == 0.0 && real.abs() < 1e15 => Some(real as i64),
                    _ => None,
                })
            }
            (Some(_), real) if real.is_floating() => {
                collected!(Float64Builder, |cell| has_point.then(|| usual::real(cell))?, |cell| match read(cell)? {
                    Value::Whole(whole) if self.has_declared_types || !is_long(whole) => Some(whole as f64),
                    Value::Real(real) => Some(real),
                    _ => None,
                })
            }
            (Some(_), DataType::Date32) => {
                collected!(Date32Builder, |cell| is_iso.then(|| usual::day(cell))?, |cell| match read(cell)? {
                    Value::Day(day) => Some(day),
                    Value::Instant(time) if time % MICROSECONDS_A_DAY == 0 =>
                        i32::try_from(time / MICROSECONDS_A_DAY).ok(),
                    _ => None,
                })
            }
            (Some(_), DataType::Timestamp(..)) => {
                collected!(TimestampMicrosecondBuilder, |_| None, |cell| match read(cell)? {
                    Value::Day(day) => i64::from(day).checked_mul(MICROSECONDS_A_DAY),
                    Value::Instant(time) => Some(time),
                    _ => None,
                })
            }
            (_, DataType::Binary) => {
                let bytes =
                    cells.map(|(cell, line)| cell.map(|cell| hex::decode(cell).map_err(|_| (cell, line))).transpose());
                Arc::new(bytes.collect::<Result<BinaryArray, _>>()?)
            }
            // `""` is text only in a text column.
            _ => Arc::new(
                cells
                    .map(|(cell, _)| cell.filter(|cell| !cell.is_empty() || wanted.is_string()))
                    .collect::<StringArray>(),
            ),
        })
    }
}
