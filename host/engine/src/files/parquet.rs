use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::Field;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::{AsyncFileReader, ParquetRecordBatchStreamBuilder};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use lakewarden_policies::{Error, Result};
use object_store::ObjectStoreExt;
use tokio::runtime::Handle;

use super::source::{BATCH_ROWS, Chunk, Sink};
use super::{Progress, SourceFile};

impl AsyncFileReader for SourceFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.store.get_range(&self.meta.location, range).map_err(|error| ParquetError::External(error.into())).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let size = self.meta.size;
        ParquetMetaDataReader::new().load_and_finish(self, size).map_ok(Arc::new).boxed()
    }
}

fn failed(file: &SourceFile, error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) if cause.is::<object_store::Error>() => {
            file.store.failed(ParquetError::External(cause))
        }
        other => file.invalid(format_args!("this is not a whole Parquet file ({other}).")),
    }
}

fn open(file: &SourceFile) -> Result<ParquetRecordBatchStreamBuilder<SourceFile>> {
    Handle::current().block_on(ParquetRecordBatchStreamBuilder::new(file.clone())).map_err(|error| failed(file, error))
}

pub(super) fn inspect(file: &SourceFile) -> Result<Vec<Field>> {
    Ok(open(file)?.schema().fields().iter().map(|field| (**field).clone()).collect())
}

pub(super) fn read(file: &SourceFile, progress: Option<Progress>, sink: Sink) -> Result<()> {
    let builder = open(file)?;
    let bytes_a_row = file.meta.size as f64 / builder.metadata().file_metadata().num_rows().max(1) as f64;
    let (mut batches, mut rows) =
        (builder.with_batch_size(BATCH_ROWS).build().map_err(|error| failed(file, error))?, 0);
    while let Some(batch) = Handle::current().block_on(batches.try_next()).map_err(|error| failed(file, error))? {
        let lines = (rows + 1..=rows + batch.num_rows() as u64).collect();
        rows += batch.num_rows() as u64;
        progress.iter().for_each(|progress| progress((batch.num_rows() as f64 * bytes_a_row) as u64));
        if !sink(Chunk { columns: batch.columns().to_vec(), lines })? {
            break;
        }
    }
    Ok(())
}
