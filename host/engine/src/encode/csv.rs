use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::SchemaRef;

use super::{cells, failed};
use crate::Result;

pub(crate) struct Csv {
    schema: SchemaRef,
    pub(crate) separator: u8,
    /// Whether the header is still to be written.
    pub(crate) header: bool,
    pub(crate) guards_formulas: bool,
}

/// Apostrophes before it count too, so that [`unguarded`] can take exactly one off.
fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.len() > 1 && text.parse::<f64>().is_err()
}

pub(crate) fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| is_formula(text)).unwrap_or(cell)
}

impl Csv {
    pub(super) fn new(schema: SchemaRef) -> Self {
        Self { schema, separator: b',', header: true, guards_formulas: true }
    }

    pub(super) fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        // A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text.
        let guarded = |text: String| if self.guards_formulas && is_formula(&text) { format!("'{text}") } else { text };
        let mut columns = Vec::new();
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            let texts: StringArray = cells(column)?.into_iter().map(|cell| cell.map(guarded)).collect();
            columns.push((guarded(field.name().clone()), Arc::new(texts) as ArrayRef));
        }
        let (mut bytes, batch) = (Vec::new(), RecordBatch::try_from_iter(columns).map_err(failed)?);
        let builder = WriterBuilder::new().with_header(std::mem::take(&mut self.header)).with_delimiter(self.separator);
        builder.build(&mut bytes).write(&batch).map_err(failed)?;
        Ok(bytes)
    }

    pub(super) fn finish(mut self) -> Result<Vec<u8>> {
        self.encode(&RecordBatch::new_empty(self.schema.clone()))
    }
}
