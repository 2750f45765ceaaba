//! Rows as the bytes of a CSV, JSON or Parquet file.

pub(crate) mod csv;
mod json;

use std::fmt::Display;

pub(crate) use csv::Csv;
use csv::GUARD;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use lakewarden_policies::{Error, ErrorClass, Result};
use lakewarden_sql::FileFormat;

use crate::delta::encoding::fit_for_nan;

/// Takes batches one at a time, and gives the bytes that are ready.
///
/// CSV has a header, and JSON is one array of objects with explicit nulls.
pub struct Encoder(Kind);

enum Kind {
    Csv(Csv),
    Json(json::Json),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

fn failed(error: impl Display) -> Error {
    ErrorClass::IoError.error(format_args!("The result cannot be written: {error}"))
}

impl Encoder {
    pub fn new(format: FileFormat, schema: SchemaRef) -> Result<Self> {
        Ok(Self(match format {
            FileFormat::Text | FileFormat::Avro => {
                return Err(ErrorClass::UnsupportedStatement.error("Files are written as csv, json or parquet."));
            }
            FileFormat::Csv => Kind::Csv(Csv::new(schema)),
            FileFormat::Json => Kind::Json(json::Json::default()),
            FileFormat::Parquet => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let properties = fit_for_nan(properties, &schema).map_err(failed)?;
                Kind::Parquet(Box::new(ArrowWriter::try_new(Vec::new(), schema, Some(properties)).map_err(failed)?))
            }
        }))
    }

    pub fn csv(&mut self) -> Option<&mut Csv> {
        if let Kind::Csv(csv) = &mut self.0 { Some(csv) } else { None }
    }

    /// Makes JSON one object on each line, with no array around them.
    pub fn write_lines(&mut self) {
        if let Kind::Json(json) = &mut self.0 {
            json.is_lines = true;
        }
    }

    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        match &mut self.0 {
            Kind::Csv(csv) => csv.encode(batch),
            Kind::Json(json) => json.encode(batch).map_err(failed),
            Kind::Parquet(writer) => writer.write(batch).map(|()| std::mem::take(writer.inner_mut())).map_err(failed),
        }
    }

    /// Says so if values have been written with a change.
    pub fn notice(&self) -> Option<String> {
        let Kind::Csv(csv) = &self.0 else { return None };
        let advice = "Lakewarden takes it off when it reads the file.";
        (csv.guarded > 0).then(|| {
            format!("{} value(s) got a leading {GUARD}, so that no spreadsheet runs them. {advice}", csv.guarded)
        })
    }

    /// The bytes that end the file.
    pub fn finish(self) -> Result<Vec<u8>> {
        match self.0 {
            Kind::Csv(csv) => csv.finish(),
            Kind::Json(json) => Ok(json.finish()),
            Kind::Parquet(writer) => writer.into_inner().map_err(failed),
        }
    }
}

/// One column's values as text, with `None` for NULL.
pub fn cells(column: &dyn Array) -> Result<Vec<Option<String>>> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("null")).map_err(failed)?;
    let nulls = column.logical_nulls();
    let cell = |row| {
        nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| formatter.value(row).try_to_string()).transpose()
    };
    (0..column.len()).map(cell).collect::<Result<_, _>>().map_err(failed)
}
