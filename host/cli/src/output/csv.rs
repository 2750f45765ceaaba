use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::SchemaRef;

use super::{Printer, cells};
use crate::Failure;

pub(super) struct Csv {
    schema: SchemaRef,
    started: bool,
}

impl Csv {
    pub(super) fn new(schema: SchemaRef) -> Self {
        Self { schema, started: false }
    }
}

/// A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text.
fn as_text(text: String) -> String {
    let is_formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.len() > 1 && text.parse::<f64>().is_err();
    if is_formula { format!("'{text}") } else { text }
}

impl Printer for Csv {
    fn batch(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<(), Failure> {
        let mut columns = Vec::new();
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            let texts: StringArray = cells(column)?.into_iter().map(|cell| cell.map(as_text)).collect();
            columns.push((as_text(field.name().clone()), Arc::new(texts) as ArrayRef));
        }
        let mut bytes = Vec::new();
        WriterBuilder::new()
            .with_header(!self.started)
            .build(&mut bytes)
            .write(&RecordBatch::try_from_iter(columns)?)?;
        self.started = true;
        Ok(out.write_all(&bytes)?)
    }

    fn finish(&mut self, out: &mut dyn Write) -> Result<(), Failure> {
        if self.started { Ok(()) } else { self.batch(&RecordBatch::new_empty(self.schema.clone()), out) }
    }
}
