use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use lakewarden_engine::cells;
use unicode_width::UnicodeWidthStr;

use crate::Failure;

/// The first rows set the widths. A later, wider value juts out rather than being cut.
const ROWS_TO_MEASURE: usize = 1_000;

pub(super) struct Table {
    header: Vec<String>,
    numeric: Vec<bool>,
    waiting: Vec<Vec<String>>,
    widths: Option<Vec<usize>>,
}

/// Data must not be able to steer the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|c| if c.is_control() && c != '\n' { c.escape_default().collect() } else { vec![c] })
        .collect()
}

impl Table {
    pub(super) fn new(schema: &Schema) -> Self {
        let (header, numeric) =
            schema.fields().iter().map(|field| (printable(field.name()), field.data_type().is_numeric())).unzip();
        Self { header, numeric, waiting: Vec::new(), widths: None }
    }

    fn flush(&mut self, out: &mut dyn Write) -> std::io::Result<()> {
        if self.widths.is_none() {
            let width = |column: usize| {
                let cells = self.waiting.iter().chain([&self.header]).filter_map(|row| row.get(column));
                cells.flat_map(|cell| cell.lines()).map(UnicodeWidthStr::width).max().unwrap_or_default()
            };
            self.widths = Some((0..self.header.len()).map(width).collect());
            self.rule(out)?;
            self.row(&self.header, out)?;
            self.rule(out)?;
        }
        std::mem::take(&mut self.waiting).iter().try_for_each(|row| self.row(row, out))
    }

    fn rule(&self, out: &mut dyn Write) -> std::io::Result<()> {
        self.widths.iter().flatten().try_for_each(|width| write!(out, "+{}", "-".repeat(width + 2)))?;
        writeln!(out, "+")
    }

    fn row(&self, row: &[String], out: &mut dyn Write) -> std::io::Result<()> {
        for line in 0..row.iter().map(|cell| cell.lines().count()).max().unwrap_or_default().max(1) {
            for ((cell, width), numeric) in row.iter().zip(self.widths.iter().flatten()).zip(&self.numeric) {
                let text = cell.lines().nth(line).unwrap_or_default();
                let padding = " ".repeat(width.saturating_sub(text.width()));
                if *numeric { write!(out, "| {padding}{text} ")? } else { write!(out, "| {text}{padding} ")? }
            }
            writeln!(out, "|")?;
        }
        Ok(())
    }
}

impl Table {
    pub(super) fn batch(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<(), Failure> {
        let mut rows = vec![Vec::new(); batch.num_rows()];
        for column in batch.columns() {
            for (row, cell) in rows.iter_mut().zip(cells(column)?) {
                row.push(printable(cell.as_deref().unwrap_or("NULL")));
            }
        }
        self.waiting.append(&mut rows);
        if self.widths.is_some() || self.waiting.len() >= ROWS_TO_MEASURE {
            self.flush(out)?;
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, out: &mut dyn Write) -> Result<(), Failure> {
        self.flush(out)?;
        Ok(self.rule(out)?)
    }
}
