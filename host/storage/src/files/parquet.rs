//! Gives the columns of a Parquet file their types, and reads them through DataFusion's source.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, FileSource, FileStream, FileStreamBuilder, ParquetSource,
};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::basic::Type;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use futures::TryStreamExt;
use lakewarden_policies::{Error, Result};
use lakewarden_sql::{arrow_type, sql_type};
use tokio::runtime::Handle;

use super::calendar::{is_julian, rebased};
use super::footer::FileReader;
use super::inferred::{Columns, Inferred, is_long, timestamp};
use super::scan::Request;
use super::source::{BATCH_ROWS, Chunk, Sink};
use crate::files::source::{Progress, SourceFile};

pub(super) struct ParquetFile {
    /// The types that its columns are decoded to.
    pub(super) schema: SchemaRef,
    /// For each column, which of its leaves are in the Julian calendar.
    julian: Vec<Vec<bool>>,
    rows: i64,
}

fn failed(file: &SourceFile, error: impl std::error::Error + 'static) -> Error {
    let causes = || std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |error| error.source());
    if causes().any(|cause| cause.is::<object_store::Error>()) {
        return file.store.failed(error);
    }
    let cause = causes().last().map(ToString::to_string).unwrap_or_default();
    let cause = cause.trim_start_matches("Parquet error: ");
    file.invalid(format_args!("this is not a whole Parquet file ({cause})."))
}

pub(super) fn inspect(file: &SourceFile) -> Result<(ParquetFile, Vec<(String, Inferred)>)> {
    let mut reader = FileReader::of(file);
    let found = Handle::current()
        .block_on(ArrowReaderMetadata::load_async(&mut reader, ArrowReaderOptions::new()))
        .map_err(|error| failed(file, error))?;
    let mut leaves = Leaves { footer: found.metadata(), next: 0, julian: Vec::new() };
    let (mut fields, mut julian, mut columns) = (Vec::new(), Vec::new(), Vec::new());
    for field in found.schema().fields() {
        let (field, inferred) = leaves.field(field).map_err(|error| {
            file.invalid(format_args!("its column {} cannot be read. {}", field.name(), error.message))
        })?;
        columns.push((field.name().clone(), inferred));
        fields.push(field);
        julian.push(std::mem::take(&mut leaves.julian));
    }
    let rows = found.metadata().file_metadata().num_rows();
    Ok((ParquetFile { schema: Arc::new(Schema::new(fields)), julian, rows }, columns))
}

/// Walks a schema beside the file's leaf columns, which come in the same order.
struct Leaves<'a> {
    footer: &'a ParquetMetaData,
    next: usize,
    julian: Vec<bool>,
}

impl Leaves<'_> {
    /// The field to decode it as, and its type in SQL.
    fn field(&mut self, field: &FieldRef) -> Result<(FieldRef, Inferred)> {
        use DataType::*;
        let mut list = |element: &FieldRef, layout: &dyn Fn(FieldRef) -> DataType| {
            self.field(element).map(|(element, inferred)| (layout(element), Inferred::List(inferred.into())))
        };
        let (decoded, inferred) = match field.data_type() {
            List(element) => list(element, &List)?,
            LargeList(element) => list(element, &LargeList)?,
            ListView(element) => list(element, &ListView)?,
            LargeListView(element) => list(element, &LargeListView)?,
            FixedSizeList(element, size) => list(element, &|element| FixedSizeList(element, *size))?,
            Struct(fields) => {
                let (mut decoded, mut columns) = (Vec::new(), Columns::default());
                for field in fields {
                    let (field, inferred) = self.field(field)?;
                    columns.merge(field.name(), inferred);
                    decoded.push(field);
                }
                (Struct(Fields::from(decoded)), Inferred::Struct(columns))
            }
            Map(entries, is_sorted) => {
                let (entries, pair) = self.field(entries)?;
                let pair = if let Inferred::Struct(pair) = pair { pair.into_vec() } else { Vec::new() };
                let mut parts = pair.into_iter().map(|(_, part)| Box::new(part));
                let (key, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
                (Map(entries, *is_sorted), Inferred::Map(key, value))
            }
            leaf => self.leaf(leaf)?,
        };
        Ok((Arc::new((**field).clone().with_data_type(decoded)), inferred))
    }

    fn leaf(&mut self, found: &DataType) -> Result<(DataType, Inferred)> {
        use DataType::*;
        let (file, position) = (self.footer.file_metadata(), self.next);
        let physical = file.schema_descr().columns().get(position).map_or(Type::BOOLEAN, |leaf| leaf.physical_type());
        let decoded = match if let Dictionary(_, values) = found { &**values } else { found } {
            // In nanoseconds, it would wrap around outside the years 1678 to 2262.
            Timestamp(..) if physical == Type::INT96 => timestamp(),
            LargeUtf8 | Utf8View => Utf8,
            other => other.clone(),
        };
        self.next += 1;
        self.julian.push(matches!(decoded, Date32 | Timestamp(_, Some(_))) && is_julian(file, physical));
        let inferred = match decoded {
            Null => Inferred::Null,
            Int64 => Inferred::whole(self.may_be_long(position)),
            UInt64 => Inferred::Scalar(Decimal128(20, 0)),
            Decimal256(39.., _) => Inferred::TEXT,
            _ => Inferred::Scalar(arrow_type(&sql_type(&decoded))?),
        };
        Ok((decoded, inferred))
    }

    fn may_be_long(&self, leaf: usize) -> bool {
        self.footer.row_groups().iter().any(|group| {
            match group.columns().get(leaf).and_then(|chunk| chunk.statistics()) {
                Some(Statistics::Int64(range)) => {
                    range.min_opt().into_iter().chain(range.max_opt()).any(|end| is_long(*end))
                }
                _ => true,
            }
        })
    }
}

impl ParquetFile {
    /// Reads its columns at these positions, and skips the row groups that the request's filters rule out.
    pub(super) fn read(
        &self,
        file: &SourceFile,
        positions: &[usize],
        request: &Request,
        progress: Option<Progress>,
        sink: Sink,
    ) -> Result<()> {
        let predicate = conjunction_opt(request.filters.iter().filter_map(|filter| self.own_filter(filter, request)));
        let (is_pruned, mut rows) = (predicate.is_some(), 0);
        let mut batches = self.stream(file, positions, predicate).map_err(|error| failed(file, error))?;
        let bytes_a_row = file.meta.size as f64 / self.rows.max(1) as f64;
        while let Some(batch) = Handle::current().block_on(batches.try_next()).map_err(|error| failed(file, error))? {
            let lines =
                (rows + 1..=rows + batch.num_rows() as u64).map(|row| if is_pruned { 0 } else { row }).collect();
            rows += batch.num_rows() as u64;
            progress.iter().for_each(|progress| progress((batch.num_rows() as f64 * bytes_a_row) as u64));
            let columns =
                batch.columns().iter().zip(positions).map(|(column, position)| match self.julian(*position) {
                    Some(leaves) => rebased(column, &mut leaves.iter().copied()).map_err(|error| failed(file, error)),
                    None => Ok(column.clone()),
                });
            if !sink(Chunk {
                columns: columns.collect::<Result<_>>()?,
                lines,
                faults: Vec::new(),
                objects: Vec::new(),
            })? {
                break;
            }
        }
        Ok(())
    }

    fn julian(&self, column: usize) -> Option<&Vec<bool>> {
        self.julian.get(column).filter(|leaves| leaves.contains(&true))
    }

    /// Statistics speak of a filter's columns only if their values are read unchanged.
    fn own_filter(&self, filter: &Arc<dyn PhysicalExpr>, request: &Request) -> Option<Arc<dyn PhysicalExpr>> {
        for column in collect_columns(filter) {
            let (position, own) = self.schema.column_with_name(column.name())?;
            let (_, wanted) = request.schema.column_with_name(column.name())?;
            if own.data_type() != wanted.data_type() || self.julian(position).is_some() {
                return None;
            }
        }
        reassign_expr_columns(filter.clone(), &self.schema).ok()
    }

    /// The store is handed over directly, so that no other part of the plan can reach it by a URL.
    fn stream(
        &self,
        file: &SourceFile,
        positions: &[usize],
        predicate: Option<Arc<dyn PhysicalExpr>>,
    ) -> datafusion::common::Result<FileStream> {
        let mut source = ParquetSource::new(self.schema.clone())
            .with_parquet_file_reader_factory(Arc::new(FileReader::of(file)))
            .with_enable_page_index(false)
            .with_bloom_filter_on_read(false);
        if let Some(predicate) = predicate {
            source = source.with_predicate(predicate);
        }
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source.with_batch_size(BATCH_ROWS))
            .with_file(PartitionedFile::new_from_meta(file.meta.clone()).with_arrow_schema(self.schema.clone()))
            .with_projection_indices(Some(positions.to_vec()))?
            .build();
        let source = config.file_source();
        let morselizer = source.create_morselizer(Arc::new(file.store.clone()), &config, 0)?;
        FileStreamBuilder::new(&config)
            .with_partition(0)
            .with_morselizer(morselizer)
            .with_metrics(source.metrics())
            .build()
    }
}
