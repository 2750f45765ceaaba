//! Writes results as they arrive, one batch in memory at a time.

mod table;

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use futures::TryStreamExt;
use lakewarden_engine::{Encoder, FileFormat};
use tempfile::NamedTempFile;

use crate::Failure;
use crate::connection::Rows;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Table,
    Csv,
    Json,
}

/// Gives the number of rows. Nothing is written before the first batch, so a query that fails at once prints nothing.
pub(crate) async fn print(mut rows: Rows<'_>, format: Format, out: &mut dyn Write) -> Result<usize, Failure> {
    match format {
        Format::Csv => return encode(rows, FileFormat::Csv, out).await,
        Format::Json => return encode(rows, FileFormat::Json, out).await,
        Format::Table => {}
    }
    let (mut table, mut out, mut count) = (table::Table::new(&rows.schema), std::io::BufWriter::new(out), 0);
    while let Some(batch) = rows.batches.try_next().await? {
        count += batch.num_rows();
        table.batch(&batch, &mut out)?;
        out.flush()?;
    }
    table.finish(&mut out)?;
    out.flush()?;
    Ok(count)
}

async fn encode(mut rows: Rows<'_>, format: FileFormat, out: &mut dyn Write) -> Result<usize, Failure> {
    let (mut encoder, mut count) = (Encoder::new(format, rows.schema.clone())?, 0);
    while let Some(batch) = rows.batches.try_next().await? {
        count += batch.num_rows();
        out.write_all(&encoder.encode(&batch)?)?;
        out.flush()?;
    }
    let notice = encoder.notice();
    out.write_all(&encoder.finish()?)?;
    out.flush()?;
    notice.iter().for_each(crate::failure::tell);
    Ok(count)
}

/// The file of `--output`. It appears only once the whole script has run.
pub(crate) struct OutputFile {
    path: PathBuf,
    format: FileFormat,
    draft: NamedTempFile,
    written: bool,
}

impl OutputFile {
    pub(crate) fn new(path: PathBuf) -> Result<Self, Failure> {
        let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "csv" => FileFormat::Csv,
            "json" => FileFormat::Json,
            "parquet" => FileFormat::Parquet,
            _ => return Err(Failure::Usage("--output takes a file that ends in .csv, .json or .parquet.")),
        };
        Ok(Self { draft: Self::draft(&path)?, path, format, written: false })
    }

    fn draft(path: &Path) -> Result<NamedTempFile, Failure> {
        NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).map_err(Failure::at(path))
    }

    /// Replaces any earlier result.
    pub(crate) async fn write(&mut self, rows: Rows<'_>) -> Result<usize, Failure> {
        (self.draft, self.written) = (Self::draft(&self.path)?, true);
        encode(rows, self.format, &mut self.draft).await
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
