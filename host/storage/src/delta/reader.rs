//! Reads a table's Parquet files, for queries, writes, the change feed and `OPTIMIZE`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result as FusionResult, ScalarValue, Statistics, internal_datafusion_err};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::parquet::{CachedParquetFileReaderFactory, ParquetRowSelection};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Operator;
use datafusion::parquet::arrow::RowNumber;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, case, is_not_null};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use deltalake::kernel::{Add, DeletionVectorDescriptor, LogicalFileView};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::Result;
use object_store::ObjectMeta;
use roaring::RoaringTreemap;

use super::columns::PartitionValues;
use super::file_columns::FileColumns;
use super::scan_exec::DeltaScanExec;
use super::vectors;
use crate::delta::snapshot::{DeltaFolder, DeltaSnapshot};

const POSITION: &str = "__lakewarden_position";

/// One file, or some of its rows.
#[derive(Clone, Default)]
pub(crate) struct Part {
    /// As the log has it.
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) partition: PartitionValues,
    /// With those that its vector leaves out.
    pub(crate) rows: Option<u64>,
    pub(crate) vector: Option<DeletionVectorDescriptor>,
    /// With it, these rows are read, whatever the vector says.
    pub(crate) only: Option<RoaringTreemap>,
    /// For the outputs that ask for one.
    pub(crate) constants: Vec<ScalarValue>,
}

impl Part {
    pub(crate) fn of(file: &LogicalFileView) -> Self {
        Self {
            path: file.path().into_owned(),
            size: file.size().unsigned_abs(),
            partition: file.partition_values_map(),
            rows: file.num_records().map(|rows| rows as u64),
            vector: file.deletion_vector_descriptor(),
            ..Self::default()
        }
    }

    fn meta(&self, folder: &DeltaFolder) -> Result<ObjectMeta> {
        let (location, size) = (folder.inside(&self.path)?, self.size);
        Ok(ObjectMeta { location, last_modified: Default::default(), size, e_tag: None, version: None })
    }

    pub(crate) async fn footer(&self, folder: &DeltaFolder) -> Result<Arc<ParquetMetaData>> {
        DFParquetMetadata::new(&folder.store, &self.meta(folder)?).fetch_metadata().await.map_err(explain_error)
    }

    pub(crate) async fn count(&self, folder: &DeltaFolder) -> Result<u64> {
        match self.rows {
            Some(rows) => Ok(rows),
            None => Ok(self.footer(folder).await?.file_metadata().num_rows().unsigned_abs()),
        }
    }

    /// With the number of rows that it will give, if that is known.
    async fn selected(self, folder: &DeltaFolder) -> Result<(PartitionedFile, Option<u64>)> {
        let file = PartitionedFile::new_from_meta(self.meta(folder)?);
        let selection = match (&self.only, &self.vector) {
            (None, None) => return Ok((file, self.rows)),
            (Some(positions), _) => vectors::selection(positions, self.count(folder).await?, false)?,
            (None, vector) => {
                vectors::selection(&vectors::read(folder, vector.as_ref()).await?, self.count(folder).await?, true)?
            }
        };
        let rows = selection.row_count() as u64;
        Ok((file.with_extension(ParquetRowSelection::new(selection)), Some(rows)))
    }
}

/// All that the log says of a file.
pub(crate) fn addition(file: &LogicalFileView) -> Add {
    #[expect(deprecated, reason = "nothing else gives a file's tags and row ids")]
    file.add_action()
}

#[derive(Clone)]
pub(crate) enum Output {
    /// By its position in the table.
    Column(usize),
    /// One of each part's constants, with the row's position in its file added if `counts`.
    ///
    /// Where the file has a column that is named `stored`, its value comes first.
    Extra { field: Field, constant: usize, counts: bool, stored: Option<String> },
}

/// What to read of the files of a table.
pub(crate) struct Reader<'a> {
    pub(crate) table: &'a DeltaSnapshot,
    /// The table's columns, in the layout that is wanted.
    pub(crate) schema: SchemaRef,
    pub(crate) outputs: Vec<Output>,
}

/// The three kinds of columns that DataFusion's source has.
#[derive(Default)]
struct Sources {
    in_file: Vec<Field>,
    constants: Vec<Field>,
    counts: bool,
}

impl Reader<'_> {
    fn field(&self, output: &Output) -> Field {
        match output {
            Output::Column(position) => self.schema.field(*position).clone(),
            Output::Extra { field, .. } => field.clone(),
        }
    }

    /// With `in_order` it has one stream, which gives the rows as the parts have them.
    pub(crate) async fn plan(
        &self,
        session: &dyn Session,
        parts: Vec<Part>,
        in_order: bool,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (folder, columns) = (&self.table.folder, &self.table.columns);
        if parts.is_empty() {
            let fields: Vec<_> = self.outputs.iter().map(|output| self.field(output)).collect();
            return Ok(Arc::new(EmptyExec::new(Schema::new(fields).into())));
        }
        let partitions: Vec<_> = parts.iter().map(|part| &part.partition).collect();
        let partitions = columns.partitions_of(&self.schema, &partitions).map_err(|error| folder.failed(error))?;
        let values = parts.iter().enumerate().map(|(row, part)| self.constants(part, &partitions, row));
        let values = values.collect::<FusionResult<Vec<_>>>().map_err(explain_error)?;
        let selected: Vec<_> = parts.into_iter().map(|part| part.selected(folder)).collect();
        let selected: Vec<_> = stream::iter(selected).buffered(16).try_collect().await?;

        let (count, streams) = (selected.len(), if in_order { 1 } else { session.config().target_partitions() });
        let (mut groups, mut rows) = (vec![FileGroup::default(); streams.min(count)], Some(0_u64));
        for (number, ((file, own), values)) in selected.into_iter().zip(values).enumerate() {
            rows = rows.zip(own).and_then(|(rows, own)| rows.checked_add(own));
            if let Some(group) = groups.get_mut(number % streams) {
                group.push(file.with_partition_values(values));
            }
        }
        let source = self.source(session, groups, rows).map_err(explain_error)?;
        Ok(Arc::new(DeltaScanExec::new(source, count)))
    }

    pub(crate) async fn rows(
        &self,
        session: &dyn Session,
        parts: Vec<Part>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let rows = self.plan(session, parts, true).await?.execute(0, session.task_ctx());
        Ok(rows.map_err(explain_error)?.map_err(explain_error).boxed())
    }

    /// One for each output that is no column of the files.
    fn constants(&self, part: &Part, partitions: &RecordBatch, row: usize) -> FusionResult<Vec<ScalarValue>> {
        let value = |output: &Output| match output {
            Output::Column(position) => {
                let index = self.table.columns.partitions.iter().position(|own| own == position)?;
                Some(ScalarValue::try_from_array(partitions.column(index), row))
            }
            Output::Extra { constant, .. } => Some(
                part.constants.get(*constant).cloned().ok_or_else(|| internal_datafusion_err!("A constant is missing")),
            ),
        };
        self.outputs.iter().filter_map(value).collect()
    }

    fn source(
        &self,
        session: &dyn Session,
        groups: Vec<FileGroup>,
        rows: Option<u64>,
    ) -> FusionResult<Arc<dyn ExecutionPlan>> {
        let (folder, columns, mut sources) = (&self.table.folder, &self.table.columns, Sources::default());
        // For each output, its place among the columns of the files and among the constants.
        let mut places = Vec::new();
        for output in &self.outputs {
            let (stored, is_constant) = match output {
                Output::Column(position) if columns.partitions.contains(position) => (None, true),
                Output::Column(position) => (Some(columns.physical_name(*position)), false),
                Output::Extra { stored, counts, .. } => {
                    sources.counts |= counts;
                    (stored.as_deref(), true)
                }
            };
            places.push((stored.map(|_| sources.in_file.len()), is_constant.then_some(sources.constants.len())));
            sources.in_file.extend(stored.map(|name| self.field(output).with_name(name)));
            let name = format!("__lakewarden_constant_{}", places.len());
            sources.constants.extend(is_constant.then(|| self.field(output).with_name(name)));
        }
        let first_constant = sources.in_file.len();
        let position = Field::new(POSITION, DataType::Int64, true).with_extension_type(RowNumber);
        let schema = TableSchema::builder(Schema::new(sources.in_file).into())
            .with_table_partition_cols(sources.constants)
            .with_virtual_columns(Vec::from_iter(sources.counts.then_some(position)))
            .build();
        let all = schema.table_schema().clone();
        let column = |index: usize| Arc::new(Column::new(all.field(index).name(), index)) as Arc<dyn PhysicalExpr>;
        let projected = |(output, (stored, constant)): (&Output, (Option<usize>, Option<usize>))| {
            let mut constant = constant.map(|index| column(first_constant + index));
            if matches!(output, Output::Extra { counts: true, .. }) {
                let position = column(all.fields().len() - 1);
                constant = constant.map(|first| Arc::new(BinaryExpr::new(first, Operator::Plus, position)) as _);
            }
            let value = match (stored.map(column), constant) {
                (Some(stored), Some(constant)) => {
                    case(None, vec![(is_not_null(stored.clone())?, stored)], Some(constant))?
                }
                (stored, constant) => {
                    stored.or(constant).ok_or_else(|| internal_datafusion_err!("A column is missing"))?
                }
            };
            Ok(ProjectionExpr::new(value, self.field(output).name()))
        };
        let projection = self.outputs.iter().zip(places).map(projected).collect::<FusionResult<Vec<_>>>()?;

        let mut options =
            TableParquetOptions { global: session.config_options().execution.parquet.clone(), ..Default::default() };
        // In nanoseconds, it would wrap around outside the years 1678 to 2262.
        options.global.coerce_int96 = Some("us".to_owned());
        let (runtime, store) = (session.runtime_env(), Arc::new(folder.store.clone()));
        runtime.register_object_store(&folder.url, store.clone());
        let footers = self.table.listed.as_ref().map_or(&runtime.cache_manager, |listed| &listed.footers);
        let readers = CachedParquetFileReaderFactory::new(store, footers.get_file_metadata_cache());
        let hint = options.global.metadata_size_hint;
        let source = ParquetSource::new(schema).with_table_parquet_options(options);
        let source = hint.into_iter().fold(source, ParquetSource::with_metadata_size_hint);
        let source = source.with_parquet_file_reader_factory(Arc::new(readers));
        let source = source.try_pushdown_projection(&ProjectionExprs::new(projection))?;
        let source = source.ok_or_else(|| internal_datafusion_err!("Parquet's source takes no projection"))?;
        // A log's minimum and maximum are only bounds, and DataFusion would take them for values.
        let rows = rows.map_or(Precision::Absent, |rows| Precision::Exact(rows as usize));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::parse(&folder.url)?, source)
            .with_file_groups(groups)
            .with_statistics(Statistics::new_unknown(&all).with_num_rows(rows))
            .with_expr_adapter(Some(Arc::new(FileColumns(columns.clone()))));
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}
