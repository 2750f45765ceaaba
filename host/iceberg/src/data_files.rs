//! Writes rows as Parquet files with Iceberg's field ids.

use std::fs::File;
use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use lakewarden_policies::Result;
use serde::{Deserialize, Serialize};

use crate::unwritten;

const ROW_GROUP_BYTES: usize = 32 << 20;
const FILE_BYTES: usize = 128 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DataFile {
    pub(crate) name: String,
    pub(crate) rows: i64,
    pub(crate) bytes: i64,
}

struct Open {
    name: String,
    writer: ArrowWriter<File>,
}

impl Open {
    fn new(folder: &Path, schema: &SchemaRef) -> Result<Self> {
        let name = format!("{}.parquet", uuid::Uuid::new_v4());
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let file = File::create_new(folder.join(&name)).map_err(unwritten)?;
        Ok(Self { name, writer: ArrowWriter::try_new_with_options(file, schema.clone(), options).map_err(unwritten)? })
    }

    fn close(mut self) -> Result<DataFile> {
        let rows = self.writer.finish().map_err(unwritten)?.file_metadata().num_rows();
        Ok(DataFile { name: self.name, rows, bytes: self.writer.bytes_written() as i64 })
    }
}

fn conformed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    // A value that does not fit must fail, and not become NULL.
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strictly));
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>().map_err(unwritten)?).map_err(unwritten)
}

/// `has_grown` is called whenever more bytes are on the disk, and can stop the writing.
pub(crate) fn write_data_files(
    folder: &Path,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    has_grown: impl Fn() -> Result<()>,
) -> Result<Vec<DataFile>> {
    let (mut files, mut open) = (Vec::new(), None);
    for batch in batches {
        let batch = conformed(&batch?, schema)?;
        if batch.num_rows() == 0 {
            continue;
        }
        let mut file = open.take().map_or_else(|| Open::new(folder, schema), Ok)?;
        let before = file.writer.flushed_row_groups().len();
        file.writer.write(&batch).map_err(unwritten)?;
        if file.writer.memory_size() >= ROW_GROUP_BYTES {
            file.writer.flush().map_err(unwritten)?;
        }
        if file.writer.flushed_row_groups().len() > before {
            has_grown()?;
        }
        match file.writer.bytes_written() >= FILE_BYTES {
            true => files.push(file.close()?),
            false => open = Some(file),
        }
    }
    files.extend(open.map(Open::close).transpose()?);
    has_grown().map(|()| files)
}
