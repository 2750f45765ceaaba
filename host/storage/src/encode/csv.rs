//! Arrow's writer cannot tell `''` from NULL, so this one writes `""` and nothing, as PostgreSQL and Spark do.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use lakewarden_policies::Result;

use super::cells;
use crate::files::sniff::SEPARATORS;

pub struct Csv {
    schema: SchemaRef,
    pub separator: u8,
    /// Whether the header is still to be written.
    pub header: bool,
    pub guards_formulas: bool,
    /// Whether a row of NULLs ends in CRLF, by which our reader tells it from a spreadsheet's empty row.
    pub marks_null_rows: bool,
    /// How many cells have got the guard.
    pub(super) guarded: u64,
}

/// The apostrophe keeps a spreadsheet from running the cell. The backslash tells it from one that belongs to the text.
pub(super) const GUARD: &str = r"'\";

/// Guards before it count too, so that [`unguarded`] can take exactly one off.
pub(crate) fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches(GUARD);
    text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.len() > 1 && text.parse::<f64>().is_err()
}

/// `None` unless our writer has guarded the cell.
pub(crate) fn unguarded(cell: &str) -> Option<&str> {
    cell.strip_prefix(GUARD).filter(|text| is_formula(text))
}

/// The sign of a number, a year or an interval is no formula.
fn may_hold_formulas(data_type: &DataType) -> bool {
    !data_type.is_numeric() && !data_type.is_temporal()
}

impl Csv {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, separator: b',', header: true, guards_formulas: true, marks_null_rows: true, guarded: 0 }
    }

    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if std::mem::take(&mut self.header) {
            let schema = self.schema.clone();
            self.row(schema.fields().iter().map(|field| (Some(field.name().as_str()), true)), &mut bytes);
        }
        let columns = batch.columns().iter().map(|column| Ok((cells(column)?, may_hold_formulas(column.data_type()))));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let cells = columns.iter().map(|(cells, is_text)| (cells.get(row).and_then(Option::as_deref), *is_text));
            self.row(cells, &mut bytes);
        }
        Ok(bytes)
    }

    fn row<'a>(&mut self, cells: impl Iterator<Item = (Option<&'a str>, bool)>, out: &mut Vec<u8>) {
        let mut is_blank = true;
        for (position, (cell, is_text)) in cells.enumerate() {
            out.extend((position > 0).then_some(self.separator));
            let Some(text) = cell else { continue };
            let is_guarded = is_text && self.guards_formulas && is_formula(text);
            self.guarded += u64::from(is_guarded);
            is_blank &= !is_guarded && text.trim_start().is_empty();
            // A reader may take any of the usual separators for the file's.
            let is_special =
                |byte: u8| byte == self.separator || b"\"\r\n".contains(&byte) || SEPARATORS.contains(&byte);
            let is_quoted = text.is_empty() || text.starts_with([' ', '\u{feff}']) || text.bytes().any(is_special);
            out.extend(is_quoted.then_some(b'"'));
            out.extend(GUARD.bytes().filter(|_| is_guarded));
            match is_quoted {
                true => out.extend(text.replace('"', "\"\"").bytes().chain(*b"\"")),
                false => out.extend_from_slice(text.as_bytes()),
            }
        }
        out.extend((is_blank && self.marks_null_rows).then_some(b'\r'));
        out.push(b'\n');
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.encode(&RecordBatch::new_empty(self.schema.clone()))
    }
}
