//! Gives the columns of a CSV file their types, and reads its rows.

use super::faults::Fault;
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
    skips_empty_rows: Option<bool>,
    is_lenient: bool,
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
    /// Whether its type was given, and not inferred.
    is_declared: bool,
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
    let standard = Quoting { quote: options.quote, escape: options.escape, doubles: true, is_lenient: false };
    let lenient = Quoting { is_lenient: options.is_lenient(), ..standard };
    if options.escape.is_some() || options.quote.is_none() {
        return attempt(lenient);
    }
    // `\"` is Spark's quote, or the end of a Windows path. Read in the wrong way, it breaks the row.
    let sparks = Quoting { escape: Some(b'\\'), doubles: false, ..standard };
    let is_from_spark = file.place.name().starts_with("part-") && file.place.name().contains("-c000.");
    let (first, second) = if is_from_spark { (sparks, standard) } else { (standard, sparks) };
    match attempt(first) {
        Err(_) if options.is_lenient() => attempt(second).or_else(|_| attempt(Quoting { is_lenient: true, ..first })),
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
        declared
            .unwrap_or(&options.hints)
            .iter()
            .find(|field| field.name().to_lowercase() == name.to_lowercase())
            .map(|field| field.data_type())
    };
    let mut guesses: Vec<_> = names.iter().map(|name| Guess::new(wanted(name), options)).collect();
    let mut csv = CsvFile {
        columns: (0..names.len()).map(|position| Column { position, ..Column::default() }).collect(),
        shape,
        skips_empty_rows: options.skips_empty_rows,
        is_lenient: options.is_lenient(),
    };

    let (mut records, mut record) = (csv.records(file, options, None)?, Record::default());
    let (mut skipped, mut guarded) = (0, None);
    for _ in 0..options.sample_rows {
        let Some(line) = csv.next_row(file, &mut records, &mut record, &mut skipped)? else { break };
        for (guess, cell) in guesses.iter_mut().zip(record.iter()).filter(|_| record.flaw.is_none()) {
            if csv.is_lenient && guess.rules_out(cell.trim()) {
                continue;
            }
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

    // The rows after the sample can have such a quote too.
    csv.shape.dialect.quoting.is_lenient = csv.is_lenient;
    let guesses = Guesses::settle(guesses, csv.shape.dialect.separator, options);
    let mut columns = Vec::new();
    csv.columns.clear();
    for (position, (name, guess)) in names.iter().zip(&guesses.columns).enumerate() {
        let (reading, note) = guesses.reading_of(guess).map_err(|(line, cell, problem)| {
            file.invalid_at(line, format_args!("{} in the column {name} {problem}", shown(&cell)))
        })?;
        if let (Some((line, cell)), Some(wanted)) = (&guess.spoiler, wanted(name)) {
            return Err(misfit(file, *line, (name, wanted), cell, true));
        }
        notes.extend(note.map(|cause| format!("{}: the column {name} is text, since {cause}", file.place)));
        let inferred = guess.inferred(reading);
        // Spreadsheets pad rows with empty columns.
        if !matches!(inferred, Inferred::Null)
            || !options.header
            || csv.shape.header.get(position).is_some_and(|name| !name.is_empty())
        {
            columns.push((name.clone(), inferred));
            let is_declared = wanted(name).is_some();
            let is_told = is_declared || options.decimal_point.is_some();
            csv.columns.push(Column {
                position,
                spelling: reading.map(|reading| reading.spelling.clone()),
                rival: reading.and_then(|reading| guesses.rival_of(guess, reading)),
                is_declared,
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

fn misfit(file: &SourceFile, line: u64, (name, wanted): (&str, &DataType), cell: &str, is_declared: bool) -> Error {
    let advice = if is_declared {
        ""
    } else {
        ", as the first rows are. To find types from all rows, set the option sampleRows = 0"
    };
    file.invalid_at(
        line,
        format_args!("{} in the column {name} is not of type {}{advice}.", shown(cell), sql_type(wanted)),
    )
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
            if record.flaw.is_none()
                && !is_whole
                && (self.columns.last().is_some_and(|last| record.len() <= last.position) || has_unread())
            {
                let (cells, separator) = (record.len(), char::from(self.shape.dialect.separator));
                let error = file.invalid_at(line, format_args!(
                    "the row has {cells} cell(s), and the file has {} column(s). A cell that holds {separator:?} goes in quotes. \
                     For another separator or header, set the option sep or skipRows.", self.columns.len()
                ));
                if !self.is_lenient {
                    return Err(error);
                }
                record.flaw = Some((error, record.iter().collect::<Vec<_>>().join(&separator.to_string())));
            }
            return Ok(Some(line));
        }
        Ok(None)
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
            let flaws =
                rows.iter().take(lines.len()).enumerate().filter_map(|(row, record)| Some((row, record.flaw.clone()?)));
            let mut faults: Vec<_> =
                flaws.map(|(row, (error, text))| Fault { row, column: None, text, error }).collect();
            let columns = self.columns.iter().zip(wanted).map(|(column, field)| {
                let cells = rows.iter().take(lines.len()).map(|record| {
                    let cell = record.cell(column.position);
                    let is_null = (cell.is_empty() && !record.is_quoted(column.position))
                        || options.null.as_deref() == Some(cell);
                    (!is_null).then(|| text_of(cell, options))
                });
                let mut misfits = Vec::new();
                let values = self.column(cells, column, field.data_type(), &mut misfits);
                for (row, cell) in misfits {
                    let (line, name) = (lines.get(row).copied().unwrap_or_default(), field.name());
                    if column.read_by_rival(cell).is_some() {
                        let advice = "Set the option dateFormat, or sampleRows = 0.";
                        let cell = shown(cell);
                        return Err(file.invalid_at(
                            line,
                            format_args!(
                                "the first rows do not show how to read {cell} in the column {name}. {advice}"
                            ),
                        ));
                    }
                    let error = misfit(file, line, (name, field.data_type()), cell, column.is_declared);
                    if !self.is_lenient {
                        return Err(error);
                    }
                    faults.push(Fault {
                        row,
                        column: Some(name.clone()),
                        text: serde_json::json!(cell).to_string(),
                        error,
                    });
                }
                Ok(values)
            });
            let columns = columns.collect::<Result<_>>()?;
            if !sink(Chunk { columns, lines, faults, objects: Vec::new() })? || has_ended {
                return Ok(());
            }
        }
    }

    /// In the widest type of its kind. A cell that does not fit is NULL, and goes into `misfits` with its row.
    fn column<'a>(
        &self,
        cells: impl Iterator<Item = Option<&'a str>>,
        column: &Column,
        wanted: &DataType,
        misfits: &mut Vec<(usize, &'a str)>,
    ) -> ArrayRef {
        macro_rules! collected {
            ($array:ty, $usual:expr, $read:expr) => {{
                let mut column = <$array>::new();
                for (row, cell) in cells.map(Option::unwrap_or_default).enumerate() {
                    column.append_option(match $usual(cell) {
                        Some(value) => Some(value),
                        None if is_missing(cell.trim()) => None,
                        None => $read(cell.trim()).or_else(|| {
                            misfits.push((row, cell.trim()));
                            None
                        }),
                    });
                }
                Arc::new(column.finish()) as ArrayRef
            }};
        }
        let (spelling, has_groups, is_declared) = (column.spelling.as_ref(), column.has_groups, column.is_declared);
        let read = |cell: &str| match spelling? {
            Spelling::Number(point) if !has_groups && is_grouped(cell, *point) => None,
            spelling => spelling
                .read(cell, is_declared)
                .filter(|value| column.read_by_rival(cell).is_none_or(|other| other == *value)),
        };
        let has_point = spelling == Some(&Spelling::Number('.'));
        let is_iso = matches!(spelling, Some(Spelling::Date(format)) if **format == *ISO_DATE);
        match (spelling, wanted) {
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
                    Value::Whole(whole) if is_declared || !is_long(whole) => Some(whole as f64),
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
                let mut bytes = |(row, cell): (usize, Option<&'a str>)| {
                    hex::decode(cell?).map_err(|_| misfits.extend(cell.map(|cell| (row, cell)))).ok()
                };
                Arc::new(cells.enumerate().map(&mut bytes).collect::<BinaryArray>())
            }
            // `""` is text only in a text column.
            _ => Arc::new(
                cells.map(|cell| cell.filter(|cell| !cell.is_empty() || wanted.is_string())).collect::<StringArray>(),
            ),
        }
    }
}
