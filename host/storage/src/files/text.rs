//! Reads a text file as one column, with a row for each line.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use lakewarden_policies::Result;

use super::source::{BATCH_ROWS, Chunk, MAX_CHUNK_BYTES, MAX_ROW_BYTES, NOT_UTF8, Sink};
use crate::files::options::ReadOptions;
use crate::files::source::{Progress, SourceFile};

/// Spark's name for it.
pub(super) const COLUMN: &str = "value";

pub(super) fn read(file: &SourceFile, options: &ReadOptions, progress: Option<Progress>, sink: Sink) -> Result<()> {
    let (mut text, mut line) = (BufReader::new(file.text(options, progress)?), 1);
    loop {
        let (mut values, mut lines, mut bytes) = (Vec::new(), Vec::new(), 0);
        while values.len() < BATCH_ROWS && bytes < MAX_CHUNK_BYTES {
            let (mut row, mut room) = (Vec::new(), text.by_ref().take(MAX_ROW_BYTES));
            let read =
                if options.is_whole_text { room.read_to_end(&mut row) } else { room.read_until(b'\n', &mut row) };
            match read.map_err(|error| file.unreadable(&error))? {
                0 => break,
                _ if room.limit() == 0 => {
                    return Err(file.invalid_at(line, format_args!("a row has over {} MiB.", MAX_ROW_BYTES >> 20)));
                }
                read => bytes += read,
            }
            let row = String::from_utf8(row).map_err(|_| file.invalid_at(line, NOT_UTF8))?;
            let own = row.strip_suffix('\n').unwrap_or(&row);
            // A carriage return by itself ends a line too.
            let own = if options.is_whole_text {
                vec![row.as_str()]
            } else {
                own.strip_suffix('\r').unwrap_or(own).split('\r').collect()
            };
            for value in own {
                values.push(value.to_owned());
                lines.push(line);
                line += 1;
            }
        }
        if lines.is_empty()
            || !sink(Chunk {
                columns: vec![Arc::new(StringArray::from(values))],
                lines,
                faults: Vec::new(),
                objects: Vec::new(),
            })?
        {
            return Ok(());
        }
    }
}
