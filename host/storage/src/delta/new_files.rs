//! Writes rows as Parquet files, under the names that the table gives its columns in them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, ArrayRef, RecordBatch, make_array};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::parquet::basic::Compression;
use delta_kernel::table_properties::DataSkippingNumIndexedCols;
use deltalake::datafile::writer::{DeltaWriter, WriterConfig};
use deltalake::kernel::Add;
use deltalake::operations::write::WriterStatsConfig;
use deltalake::table::config::TablePropertiesExt;
use deltalake::{DeltaResult, DeltaTableError};
use lakewarden_functions::nested::parts;
use lakewarden_policies::ErrorClass;
use lakewarden_policies::sql::backticked;
use object_store::ObjectStore;

use super::encoding::{encoding, fit_for_nan, has_nan};
use crate::delta::metadata::TableMetadata;

pub(crate) struct NewFiles {
    schema: SchemaRef,
    store: Arc<dyn ObjectStore>,
    /// The second takes each batch that holds a NaN, so that the other files keep their statistics.
    writers: [(WriterConfig, Option<DeltaWriter>); 2],
}

/// Those that the table asks for, and those that it is clustered by.
fn statistics_of(table: &TableMetadata) -> WriterStatsConfig {
    let (mut config, columns) = (WriterStatsConfig::from_config(table.snapshot.table_configuration()), &table.columns);
    let count = match config.num_indexed_cols {
        DataSkippingNumIndexedCols::AllColumns => usize::MAX,
        DataSkippingNumIndexedCols::NumColumns(count) => count as usize,
    };
    if !table.clustering.is_empty() || !table.row_id_fields().is_empty() {
        let in_files = (0..columns.physical.len()).filter(|position| !columns.partitions.contains(position));
        let first = || in_files.take(count).map(|position| backticked(columns.physical_name(position))).collect();
        let paths =
            table.clustering.iter().map(|path| path.iter().map(|name| backticked(name)).collect::<Vec<_>>().join("."));
        config.stats_columns.get_or_insert_with(first).extend(paths);
    }
    config
}

impl NewFiles {
    /// `extra` follows the table's own columns.
    pub(crate) fn new(
        table: &TableMetadata,
        store: Arc<dyn ObjectStore>,
        extra: Vec<Field>,
        usual: Compression,
    ) -> DeltaResult<Self> {
        let fields = table.columns.physical.iter().cloned().chain(extra.into_iter().map(Arc::new));
        let (schema, statistics) = (Arc::new(Schema::new(fields.collect::<Vec<_>>())), statistics_of(table));
        let partitions =
            table.columns.partitions.iter().map(|position| table.columns.physical_name(*position).to_owned());
        let writer = |encoding| {
            let size = table.snapshot.table_properties().target_file_size();
            let (count, named) = (statistics.num_indexed_cols, statistics.stats_columns.clone());
            (
                WriterConfig::new(
                    schema.clone(),
                    partitions.clone().collect(),
                    Some(encoding),
                    Some(size),
                    None,
                    count,
                    named,
                ),
                None,
            )
        };
        let usual = encoding(table.snapshot.metadata(), usual);
        let writers = [writer(usual.clone()), writer(fit_for_nan(usual, &schema)?)];
        Ok(Self { schema, store, writers })
    }

    pub(crate) async fn write(&mut self, columns: &[ArrayRef]) -> DeltaResult<()> {
        if columns.first().is_none_or(|column| column.is_empty()) {
            return Ok(());
        }
        let stored = |(column, field): (&ArrayRef, &Arc<Field>)| {
            renamed(column.to_data(), field).map(make_array).map_err(|_| {
                let problem = "A value has a NULL inside it, where its column's type allows none. Nothing was written.";
                DeltaTableError::GenericError { source: ErrorClass::ConstraintViolation.error(problem).into() }
            })
        };
        let columns = columns.iter().zip(self.schema.fields()).map(stored).collect::<DeltaResult<_>>()?;
        let (rows, [usual, for_nan]) = (RecordBatch::try_new(self.schema.clone(), columns)?, &mut self.writers);
        let (config, writer) =
            if rows.columns().iter().any(|column| has_nan(&column.to_data())) { for_nan } else { usual };
        writer.get_or_insert_with(|| DeltaWriter::new(self.store.clone(), config.clone())).write(&rows).await
    }

    /// Ends the files that are open. Later rows start new ones.
    pub(crate) async fn finish(&mut self) -> DeltaResult<Vec<Add>> {
        let mut files = Vec::new();
        for (_, writer) in &mut self.writers {
            if let Some(writer) = writer.take() {
                files.extend(writer.close().await?);
            }
        }
        Ok(files)
    }

    /// An upload that cannot be stopped never becomes a file.
    pub(crate) async fn abort(self) {
        for writer in self.writers.into_iter().filter_map(|(_, writer)| writer) {
            let _ = writer.abort().await;
        }
    }
}

/// The same values under a type that differs only in the names of its fields, and in which of them may be NULL.
fn renamed(data: ArrayData, to: &Field) -> Result<ArrayData, ArrowError> {
    if data.data_type() == to.data_type() || !to.data_type().is_nested() {
        return Ok(data);
    }
    let children =
        data.child_data().iter().zip(parts(to.data_type())).map(|(child, field)| renamed(child.clone(), field));
    let children = children.collect::<Result<_, _>>()?;
    data.into_builder().data_type(to.data_type().clone()).child_data(children).build()
}
