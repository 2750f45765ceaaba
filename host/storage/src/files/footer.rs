//! Gives a Parquet reader a file's bytes, and its footer without the mistakes that some writers make.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::basic::Type;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader,
};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::thrift::without_private_fields;
use crate::files::source::SourceFile;
use crate::stores::scoped::ScopedStore;

/// It can read one file, and nothing else.
#[derive(Clone, Debug)]
pub(super) struct FileReader {
    store: ScopedStore,
    meta: ObjectMeta,
}

impl FileReader {
    pub(super) fn of(file: &SourceFile) -> Self {
        Self { store: file.store.clone(), meta: file.meta.clone() }
    }

    async fn footer(&mut self) -> Result<ParquetMetaData> {
        let too_short = || ParquetError::General("it is too short".into());
        let size = self.meta.size;
        let end = size.checked_sub(FOOTER_SIZE as u64).ok_or_else(too_short)?;
        let tail = self.get_bytes(end..size).await?;
        let tail = FooterTail::try_from(&*tail)?;
        if tail.is_encrypted_footer() {
            return Err(ParquetError::General("it is encrypted".into()));
        }
        let start = end.checked_sub(tail.metadata_length() as u64).ok_or_else(too_short)?;
        let bytes = self.get_bytes(start..end).await?;
        let footer = ParquetMetaDataReader::decode_metadata(&bytes).or_else(|error| {
            without_private_fields(&bytes)
                .and_then(|bytes| ParquetMetaDataReader::decode_metadata(&bytes).ok())
                .ok_or(error)
        })?;
        mended(&footer, i64::try_from(start).unwrap_or(i64::MAX))
    }
}

fn external(error: object_store::Error) -> ParquetError {
    ParquetError::External(error.into())
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.store.get_range(&self.meta.location, range).map_err(external).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move { self.store.get_ranges(&self.meta.location, &ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        self.footer().map_ok(Arc::new).boxed()
    }
}

impl ParquetFileReaderFactory for FileReader {
    fn create_reader(
        &self,
        _: usize,
        _: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::common::Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(self.clone()))
    }
}

/// `end` is where the pages end.
fn mended(footer: &ParquetMetaData, end: i64) -> Result<ParquetMetaData> {
    let (file, mut groups) = (footer.file_metadata(), footer.row_groups().to_vec());
    // The first versions of parquet-mr, which gave no number, left a dictionary's header out of a chunk's length.
    let (has_short_lengths, mut next) = (file.created_by() == Some("parquet-mr"), end);
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).rev() {
        // No page can start at 0, where the file's mark is.
        let dictionary = chunk.dictionary_page_offset().filter(|offset| *offset > 0);
        let start = dictionary.unwrap_or(chunk.data_page_offset());
        let length = if has_short_lengths { next.saturating_sub(start) } else { chunk.compressed_size() };
        if start < 0 || length < 0 || length > end - start {
            return Err(ParquetError::General("a column lies outside the file".into()));
        }
        next = start;
        let builder =
            chunk.clone().into_builder().set_dictionary_page_offset(dictionary).set_total_compressed_size(length);
        *chunk = if has_sound_statistics(chunk) { builder } else { builder.clear_statistics() }.build()?;
    }
    // The reader takes no more rows at a time than the file's total, which some writers leave at 0.
    let rows =
        groups.iter().try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()).filter(|sum| *sum >= rows));
    let file = FileMetaData::new(
        file.version(),
        rows.ok_or_else(|| ParquetError::General("its number of rows is impossible".into()))?,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

/// Minimum and maximum leave out NaN, `INT96` has no order, and old writers compared bytes as signed numbers.
fn has_sound_statistics(chunk: &ColumnChunkMetaData) -> bool {
    let Some(statistics) = chunk.statistics() else { return false };
    statistics.null_count_opt().is_some()
        && match chunk.column_type() {
            Type::FLOAT | Type::DOUBLE | Type::INT96 => false,
            Type::BOOLEAN | Type::INT32 | Type::INT64 => true,
            _ => !statistics.is_min_max_deprecated(),
        }
}
