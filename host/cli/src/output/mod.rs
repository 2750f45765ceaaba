//! Writes results as they arrive, one batch in memory at a time.

mod csv;
mod json;
mod table;

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::parquet::arrow::ArrowWriter;
use futures::TryStreamExt;
use lakewarden_engine::Rows;
use tempfile::NamedTempFile;

use crate::Failure;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Table,
    Csv,
    Json,
}

trait Printer {
    fn batch(&mut self, batch: &RecordBatch, out: &mut dyn Write) -> Result<(), Failure>;
    fn finish(&mut self, out: &mut dyn Write) -> Result<(), Failure>;
}

/// Gives the number of rows. Nothing is written before the first batch, so a query that fails at once prints nothing.
pub(crate) async fn print(mut rows: Rows, format: Format, out: &mut dyn Write) -> Result<usize, Failure> {
    let schema: SchemaRef = rows.schema();
    let mut printer: Box<dyn Printer> = match format {
        Format::Table => Box::new(table::Table::new(&schema)),
        Format::Csv => Box::new(csv::Csv::new(schema)),
        Format::Json => Box::new(json::Json::default()),
    };
    let (mut out, mut count) = (std::io::BufWriter::new(out), 0);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows();
        printer.batch(&batch, &mut out)?;
        out.flush()?;
    }
    printer.finish(&mut out)?;
    out.flush()?;
    Ok(count)
}

/// One column's values as text, with `None` for NULL.
fn cells(column: &dyn Array) -> Result<Vec<Option<String>>, Failure> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("null"))?;
    let nulls = column.logical_nulls();
    let cell = |row| {
        nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| formatter.value(row).try_to_string()).transpose()
    };
    Ok((0..column.len()).map(cell).collect::<Result<_, _>>()?)
}

/// The file of `--output`. It appears only once the whole script has run.
pub(crate) struct OutputFile {
    path: PathBuf,
    /// `None` is Parquet.
    format: Option<Format>,
    draft: NamedTempFile,
    written: bool,
}

impl OutputFile {
    pub(crate) fn new(path: PathBuf) -> Result<Self, Failure> {
        let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "csv" => Some(Format::Csv),
            "json" => Some(Format::Json),
            "parquet" => None,
            _ => return Err(Failure::Usage("--output takes a file that ends in .csv, .json or .parquet.")),
        };
        Ok(Self { draft: Self::draft(&path)?, path, format, written: false })
    }

    fn draft(path: &Path) -> Result<NamedTempFile, Failure> {
        NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).map_err(Failure::at(path))
    }

    /// Replaces any earlier result.
    pub(crate) async fn write(&mut self, mut rows: Rows) -> Result<usize, Failure> {
        (self.draft, self.written) = (Self::draft(&self.path)?, true);
        if let Some(format) = self.format {
            return print(rows, format, &mut self.draft).await;
        }
        let (mut writer, mut count) = (ArrowWriter::try_new(&mut self.draft, rows.schema(), None)?, 0);
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows();
            writer.write(&batch)?;
        }
        writer.close()?;
        Ok(count)
    }

    pub(crate) fn keep(self) -> Result<(), Failure> {
        if !self.written {
            crate::failure::tell(format_args!(
                "No statement gave a result, so {} was not written.",
                self.path.display()
            ));
            return Ok(());
        }
        self.draft.persist(&self.path).map(drop).map_err(|error| Failure::at(&self.path)(error.error))
    }
}
