//! Gives the fields of an Avro file their types, and reads its rows.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use arrow_avro::reader::{Reader, ReaderBuilder};
use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Field};
use lakewarden_policies::{Error, Result};
use lakewarden_sql::{arrow_type, sql_type};

use super::inferred::Inferred;
use super::source::{BATCH_ROWS, Chunk, Sink};
use crate::files::source::{Progress, SourceFile};

fn failed(file: &SourceFile, error: impl std::fmt::Display) -> Error {
    file.invalid(format_args!("this is not a whole Avro file ({error})."))
}

fn open(file: &SourceFile, progress: Option<Progress>) -> Result<Reader<impl BufRead>> {
    let bytes = BufReader::new(file.bytes(progress)?);
    ReaderBuilder::new().with_batch_size(BATCH_ROWS).build(bytes).map_err(|error| failed(file, error))
}

/// Arrow reads one as bytes, and Spark as the string that it is.
fn is_uuid(field: &Field) -> bool {
    *field.data_type() == DataType::FixedSizeBinary(16)
        && field.metadata().values().any(|value| value.ends_with("uuid"))
}

pub(super) fn inspect(file: &SourceFile) -> Result<Vec<(String, Inferred)>> {
    let column =
        |field: &Arc<Field>| match arrow_type(&sql_type(field.data_type())) {
            _ if is_uuid(field) => Ok((field.name().clone(), Inferred::TEXT)),
            Ok(own) => Ok((field.name().clone(), Inferred::of(&own))),
            Err(_) => Err(file
                .invalid(format_args!("its column {} holds a union of several types, which SQL lacks.", field.name()))),
        };
    open(file, None)?.schema().fields().iter().map(column).collect()
}

pub(super) fn read(file: &SourceFile, positions: &[usize], progress: Option<Progress>, sink: Sink) -> Result<()> {
    let mut rows = 0;
    for batch in open(file, progress)? {
        let batch = batch.and_then(|batch| batch.project(positions)).map_err(|error| failed(file, error))?;
        let column = |(field, values): (&Arc<Field>, &ArrayRef)| match values
            .as_fixed_size_binary_opt()
            .filter(|_| is_uuid(field))
        {
            Some(ids) => Arc::new(
                ids.iter().map(|id| Some(uuid::Uuid::from_slice(id?).ok()?.to_string())).collect::<StringArray>(),
            ),
            None => values.clone(),
        };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(column).collect();
        let lines = (rows + 1..=rows + batch.num_rows() as u64).collect();
        rows += batch.num_rows() as u64;
        if !sink(Chunk { columns, lines, faults: Vec::new(), objects: Vec::new() })? {
            break;
        }
    }
    Ok(())
}
