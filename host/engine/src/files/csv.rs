//! Gives the columns of a CSV file their types, and reads its rows.

use std::sync::Arc;

use csv::StringRecord;
use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use lakewarden_interceptor::sql_type;
use lakewarden_policies::{Error, Result};

use super::sniff::{Records, Shape, shape_of};
use super::source::{BATCH_ROWS, Chunk, Sink, shown};
use super::spelling::{Guess, ISO_DATE, Reading, Spelling, Value, is_missing, plain_number, usual};
use super::{Progress, ReadOptions, SourceFile};

const MAX_CHUNK_BYTES: usize = 32 << 20;
const MICROSECONDS_A_DAY: i64 = 86_400_000_000;

#[derive(Clone)]
pub(super) struct CsvFile {
    shape: Shape,
    /// For each column that is read: its position in a record, and how it is spelled unless it is text.
    columns: Vec<(usize, Option<Spelling>)>,
    has_declared_types: bool,
}

/// Gives `None` for an empty file. `declared` holds the columns that it is to be read as.
pub(super) fn inspect(
    file: &SourceFile,
    options: &ReadOptions,
    declared: Option<&Fields>,
    notes: &mut Vec<String>,
) -> Result<Option<(CsvFile, Vec<Field>)>> {
    let Some(shape) = shape_of(file, options)? else { return Ok(None) };
    notes
        .extend(shape.skipped_title.iter().map(|title| format!("{}: skipped the title {}.", file.place, shown(title))));
    let name_of = |(position, name): (usize, &String)| match declared.and_then(|fields| fields.get(position)) {
        Some(field) if !options.header => field.name().clone(),
        _ if name.is_empty() => format!("_c{position}"),
        _ => name.split_whitespace().collect::<Vec<_>>().join(" "),
    };
    let names: Vec<_> = shape.header.iter().enumerate().map(name_of).collect();
    let wanted = |name: &str| {
        declared?.iter().find(|field| field.name().to_lowercase() == name.to_lowercase()).map(|field| field.data_type())
    };
    let mut guesses: Vec<_> = names.iter().map(|name| Guess::new(wanted(name), options)).collect();
    let mut csv = CsvFile {
        columns: (0..names.len()).map(|position| (position, None)).collect(),
        shape,
        has_declared_types: declared.is_some(),
    };

    let (mut records, mut record) = (Records::of(file, &csv.shape, options, None)?, StringRecord::new());
    for _ in 0..options.sample_rows {
        let Some(line) = csv.next_row(file, &mut records, &mut record)? else { break };
        let cells = record.iter().map(|cell| Some(cell.trim()).filter(|cell| options.null.as_deref() != Some(cell)));
        guesses.iter_mut().zip(cells).for_each(|(guess, cell)| guess.see(cell.unwrap_or_default(), line));
    }

    guesses.iter_mut().for_each(Guess::settle);
    let settled: Vec<_> = guesses
        .iter()
        .filter_map(|guess| if let [only] = &*guess.fitting { Some(&only.spelling) } else { None })
        .collect();
    let mut fields = Vec::new();
    csv.columns.clear();
    for (position, (name, guess)) in names.iter().zip(&guesses).enumerate() {
        let reading = csv.reading_of(file, name, guess, &settled, options)?;
        match (&guess.spoiler, wanted(name)) {
            (Some((line, cell)), Some(wanted)) => return Err(csv.misfit(file, *line, name, cell, wanted)),
            (Some((line, cell)), None) => notes.push(format!(
                "{}: the column {name} is text, since line {line} holds {}.",
                file.place,
                shown(cell)
            )),
            (None, _) => {}
        }
        let data_type = guess.data_type(reading);
        // Spreadsheets pad rows with empty columns.
        if data_type != DataType::Null
            || !options.header
            || csv.shape.header.get(position).is_some_and(|name| !name.is_empty())
        {
            fields.push(Field::new(name, data_type, true));
            csv.columns.push((position, reading.map(|reading| reading.spelling.clone())));
        }
    }
    Ok(Some((csv, fields)))
}

impl CsvFile {
    /// Where spellings that fit disagree, the file's other columns decide. Failing that, the user must.
    fn reading_of<'a>(
        &self,
        file: &SourceFile,
        name: &str,
        guess: &'a Guess,
        settled: &[&Spelling],
        options: &ReadOptions,
    ) -> Result<Option<&'a Reading>> {
        let Some(first) = guess.fitting.first() else { return Ok(None) };
        let rival = guess.fitting.iter().find(|other| other.digest != first.digest);
        let known: Vec<_> = guess.fitting.iter().filter(|reading| settled.contains(&&reading.spelling)).collect();
        let problem = match (&guess.disputed, rival, &*known) {
            (None, _, [known]) => return Ok(Some(known)),
            (None, ..) => return Ok(Some(first)),
            _ if first.spelling.lacks_century() && options.date_format.is_none() => "has no century",
            (_, None, _) => return Ok(Some(first)),
            (_, _, [known]) => return Ok(Some(known)),
            // Where commas separate cells, a point is a decimal point.
            (Some((_, cell)), ..)
                if self.shape.separator == b',' && first.spelling == Spelling::Number('.') && !cell.contains(',') =>
            {
                return Ok(Some(first));
            }
            _ => "can be read in two ways",
        };
        let (line, cell) = guess.disputed.clone().unwrap_or_default();
        let choices: Vec<_> = [first].into_iter().chain(rival).map(|reading| reading.spelling.as_option()).collect();
        Err(file.invalid_at(
            line,
            format_args!("{} in the column {name} {problem}. Set the option {}.", shown(&cell), choices.join(" or ")),
        ))
    }

    fn next_row(&self, file: &SourceFile, records: &mut Records, record: &mut StringRecord) -> Result<Option<u64>> {
        let width = self.shape.header.len();
        while let Some(line) = records.next(record)? {
            if line <= self.shape.header_line {
                continue;
            }
            let is_read = |position| self.columns.iter().any(|(read, _)| *read == position);
            let is_whole = record.len() == width && self.columns.len() == width;
            let has_unread =
                || record.iter().enumerate().any(|(position, cell)| !is_read(position) && !cell.trim().is_empty());
            if !is_whole && (self.columns.last().is_some_and(|(last, _)| record.len() <= *last) || has_unread()) {
                let (cells, separator) = (record.len(), char::from(self.shape.separator));
                return Err(file.invalid_at(line, format_args!(
                    "the row has {cells} cell(s), and the file has {} column(s). A cell that holds {separator:?} goes in quotes.", self.columns.len()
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
        let mut records = Records::of(file, &self.shape, options, progress)?;
        let mut rows = vec![StringRecord::new(); BATCH_ROWS];
        loop {
            let (mut lines, mut bytes, mut has_ended) = (Vec::with_capacity(BATCH_ROWS), 0, false);
            for record in &mut rows {
                let line = self.next_row(file, &mut records, record)?;
                (has_ended, bytes) = (line.is_none(), bytes + record.as_slice().len());
                lines.extend(line);
                if has_ended || bytes > MAX_CHUNK_BYTES {
                    break;
                }
            }
            let columns = self.columns.iter().zip(wanted).map(|((position, spelling), field)| {
                let cells = rows.iter().zip(&lines).map(|(record, line)| {
                    let cell = record.get(*position).unwrap_or_default();
                    let cell =
                        if position + 1 == record.len() { cell.strip_suffix('\r').unwrap_or(cell) } else { cell };
                    let cell = if self.shape.is_spaced { cell.trim_start() } else { cell };
                    (if options.null.as_deref() == Some(cell) { "" } else { cell }, *line)
                });
                self.column(cells, spelling.as_ref(), field.data_type())
                    .map_err(|(cell, line)| self.misfit(file, line, field.name(), cell, field.data_type()))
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
        cells: impl Iterator<Item = (&'a str, u64)>,
        spelling: Option<&Spelling>,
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
                for cell in cells {
                    column.append_option(value(cell)?);
                }
                Arc::new(column.finish()) as ArrayRef
            }};
        }
        let read = |cell| spelling?.read(cell, self.has_declared_types);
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
                    Value::Whole(whole) => Some(whole as f64),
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
            _ => Arc::new(
                cells
                    .map(|(cell, _)| (!cell.is_empty()).then(|| crate::encode::unguarded(cell)))
                    .collect::<StringArray>(),
            ),
        })
    }
}
