//! A result, as PostgreSQL's description and rows. A type that PostgreSQL lacks is sent as JSON.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, DurationMicrosecondType, FieldRef, IntervalMonthDayNano, IntervalMonthDayNanoType, Schema, TimeUnit,
};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakewarden_engine::{Encoder, FileFormat};
use lakewarden_policies::{Error, ErrorClass, Result};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};

use super::cells;
use super::types::{DAY_MICROS, modifier, pg_type, sent_as};
use super::wire::{Fault, Outcome, Output};
use crate::errors::internal;

/// Each column's name, type, modifier and format.
#[derive(Clone)]
pub(super) struct Columns(Vec<(String, u32, i32, i16)>);

impl Columns {
    pub(super) fn new(schema: &Schema, formats: &[i16]) -> Outcome<Self> {
        let count = schema.fields().len();
        if ![0, 1, count].contains(&formats.len())
            || formats.iter().any(|code| !(0..=1).contains(code))
            || count > i16::MAX as usize
        {
            return Err(Fault::Statement("08P01", format!("The result has {count} column(s), each in one format.")));
        }
        let column = |(position, field): (usize, &FieldRef)| {
            let format = formats.get(position).or(formats.first()).copied().unwrap_or_default();
            (field.name().replace('\0', ""), pg_type(field.data_type()).oid(), modifier(field.data_type()), format)
        };
        Ok(Self(schema.fields().iter().enumerate().map(column).collect()))
    }

    pub(super) fn message(&self) -> Backend {
        let field = |(name, oid, modifier, format): &(String, u32, i32, i16)| {
            FieldDescription::new(name.clone(), 0, 0, *oid, -1, *modifier, *format)
        };
        Backend::RowDescription(RowDescription::new(self.0.iter().map(field).collect()))
    }

    /// Whether a client that was told `earlier` reads these rightly. A name can hold a parameter's value, and so may differ.
    pub(super) fn fit(&self, earlier: &Self) -> bool {
        let is_moved = |name: &String, was: &String| name != was && earlier.0.iter().any(|(other, ..)| other == name);
        self.0.len() == earlier.0.len()
            && self.0.iter().zip(&earlier.0).all(|(now, was)| now.1 == was.1 && !is_moved(&now.0, &was.0))
    }
}

fn json(column: &ArrayRef) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter([("v", column.clone())]).map_err(internal)?;
    let text = String::from_utf8(Encoder::new(FileFormat::Json, batch.schema())?.encode(&batch)?).map_err(internal)?;
    let values = text
        .lines()
        .map(|row| row.split_once(':')?.1.trim_end_matches(',').strip_suffix('}').filter(|value| *value != "null"));
    Ok(Arc::new(values.collect::<StringArray>()))
}

fn out_of_range() -> Error {
    ErrorClass::ExecutionError.error("A value is out of the range of its PostgreSQL type. Cast it to a string.")
}

fn encodable(column: &ArrayRef) -> Result<ArrayRef> {
    let Some(sent) = sent_as(column.data_type()) else { return json(column) };
    let options = CastOptions { safe: false, ..CastOptions::default() };
    let cast = |to: &DataType| cast_with_options(column, to, &options).map_err(|_| out_of_range());
    if !matches!(column.data_type(), DataType::Duration(_)) {
        return cast(&sent);
    }
    // PostgreSQL counts the whole days between two timestamps.
    let in_days = |micros: i64| IntervalMonthDayNano::new(0, (micros / DAY_MICROS) as i32, micros % DAY_MICROS * 1_000);
    let micros = cast(&DataType::Duration(TimeUnit::Microsecond))?;
    Ok(Arc::new(micros.as_primitive::<DurationMicrosecondType>().unary::<_, IntervalMonthDayNanoType>(in_days)))
}

/// A result, with the place that has been reached in it.
pub(super) struct Cursor {
    pub(super) columns: Columns,
    pub(super) has_sent: bool,
    batches: BoxStream<'static, Result<RecordBatch>>,
    batch: Vec<ArrayRef>,
    rows: std::ops::Range<usize>,
}

impl Cursor {
    pub(super) fn new(columns: Columns, batches: BoxStream<'static, Result<RecordBatch>>) -> Self {
        Self { columns, has_sent: false, batches, batch: Vec::new(), rows: 0..0 }
    }

    /// Gives the number of rows sent, which is less than `most` only at the end.
    pub(super) async fn send(&mut self, output: &mut Output, most: usize) -> Outcome<usize> {
        let (mut sent, mut bytes) = (0, Vec::new());
        self.has_sent = true;
        while sent < most {
            if let Some(row) = self.rows.next() {
                bytes.clear();
                for (column, (.., format)) in self.batch.iter().zip(&self.columns.0) {
                    cells::put(&mut bytes, column, row, *format == 1).ok_or_else(out_of_range)?;
                }
                output.put(Backend::DataRow(DataRow::new(bytes.as_slice().into(), self.batch.len() as i16)))?;
                output.flush_if_full().await?;
                sent += 1;
            } else if let Some(batch) = self.batches.try_next().await? {
                (self.batch, self.rows) =
                    (batch.columns().iter().map(encodable).collect::<Result<_>>()?, 0..batch.num_rows());
            } else {
                break;
            }
        }
        Ok(sent)
    }
}
