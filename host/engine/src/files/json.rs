//! JSON files: objects one after another, or an array of them.

use std::io::{BufReader, Bytes, Read};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::arrow::json::reader::infer_json_schema_from_iterator;
use lakewarden_policies::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::source::{BATCH_ROWS, Chunk, MAX_COLUMNS, MAX_ROW_BYTES, Sink};
use super::{Progress, ReadOptions, SourceFile};

/// Cuts the text into objects, unparsed, so that a decimal keeps all its digits.
struct Objects<'a> {
    file: &'a SourceFile,
    bytes: Bytes<BufReader<Box<dyn Read>>>,
    taken: Vec<u8>,
    line: u64,
    in_array: bool,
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
    fn of(file: &'a SourceFile, options: &ReadOptions, progress: Option<Progress>) -> Result<Self> {
        let bytes = BufReader::new(file.text(options, progress)?).bytes();
        Ok(Self { file, bytes, taken: Vec::new(), line: 1, in_array: false })
    }

    fn byte(&mut self) -> std::io::Result<Option<u8>> {
        self.bytes.next().transpose().inspect(|byte| self.line += u64::from(*byte == Some(b'\n')))
    }

    /// The next object, and the line that it starts on.
    fn next(&mut self) -> Result<Option<(u64, Vec<u8>)>> {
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
        match IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(b"{".chain(&mut *self))) {
            Ok(_) => Ok(Some((line, std::mem::take(&mut self.taken)))),
            Err(error) if error.is_io() => Err(file.unreadable(&error.into())),
            Err(error) => Err(malformed(file, line, &error)),
        }
    }
}

fn malformed(file: &SourceFile, line: u64, error: &serde_json::Error) -> lakewarden_policies::Error {
    let text = error.to_string();
    file.invalid_at(
        line,
        format_args!("the row is not valid JSON: {}.", text.split(" at line").next().unwrap_or(&text)),
    )
}

/// From all rows, since any row may bring a new key.
pub(super) fn inspect(file: &SourceFile, options: &ReadOptions) -> Result<Vec<Field>> {
    let (mut objects, mut failure, mut last_line) = (Objects::of(file, options, None)?, None, 0);
    let rows = std::iter::from_fn(|| {
        let parsed = |(line, bytes): (u64, Vec<u8>)| {
            last_line = line;
            serde_json::from_slice::<Value>(&bytes).map_err(|error| malformed(file, line, &error))
        };
        objects.next().transpose()?.and_then(parsed).map_err(|error| failure = Some(error)).ok().map(Ok)
    });
    let schema = infer_json_schema_from_iterator(rows);
    let schema = schema.map_err(|_| {
        file.invalid_at(
            last_line,
            "a key holds an object or an array here, and another kind of value in an earlier row.",
        )
    });
    let fields = failure.map_or(schema, Err)?.fields;
    if fields.len() > MAX_COLUMNS {
        return Err(file.invalid(format_args!("a file may have at most {MAX_COLUMNS} columns.")));
    }
    Ok(fields.iter().map(|field| (**field).clone()).collect())
}

/// `wanted` holds each key, with the type to read it as.
pub(super) fn read(
    file: &SourceFile,
    options: &ReadOptions,
    wanted: &[Field],
    progress: Option<Progress>,
    sink: Sink,
) -> Result<()> {
    // Arrow would cut 1.5 down to 1. As text, a value that does not fit is found when it is cast.
    let as_read = |field: &Field| {
        if field.data_type().is_nested() { field.clone() } else { field.clone().with_data_type(DataType::Utf8) }
    };
    let schema = Arc::new(Schema::new(wanted.iter().map(as_read).collect::<Fields>()));
    let decode = |rows: &[Vec<u8>]| {
        let builder = ReaderBuilder::new(schema.clone()).with_coerce_primitive(true).with_strict_mode(true);
        let mut decoder = builder.with_batch_size(rows.len() + 1).build_decoder()?;
        rows.iter().try_for_each(|row| decoder.decode(row).map(drop))?;
        Ok::<_, ArrowError>(decoder.flush()?.map(|batch| batch.columns().to_vec()).unwrap_or_default())
    };
    let mut objects = Objects::of(file, options, progress)?;
    loop {
        let rows = std::iter::from_fn(|| objects.next().transpose()).take(BATCH_ROWS);
        let (lines, rows): (Vec<_>, Vec<_>) = rows.collect::<Result<_>>()?;
        let columns = decode(&rows).map_err(|error| {
            let culprit = lines.iter().zip(rows.chunks(1)).find_map(|(line, row)| Some((*line, decode(row).err()?)));
            culprit.map_or_else(|| file.invalid(error), |(line, error)| file.invalid_at(line, error))
        })?;
        if lines.is_empty() || !sink(Chunk { columns, lines })? {
            return Ok(());
        }
    }
}
