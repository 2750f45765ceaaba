//! Collects one change to a Delta table: new files, removed files and a new definition.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, make_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::parquet::basic::Compression;
use deltalake::datafile::writer::{DeltaWriter, WriterConfig};
use deltalake::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake::kernel::{Action, Add, AddCDCFile, LogicalFileView, Transaction};
use deltalake::operations::write::WriterStatsConfig;
use deltalake::table::config::TablePropertiesExt;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakewarden_policies::{Result, bail};
use object_store::ObjectStore;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use url::Url;

use super::encoding::{encoding, fit_for_nan, has_nan};
use super::file_columns::renamed;
use crate::delta::metadata::TableMetadata;
use crate::delta::snapshot::{DeltaFolder, DeltaSnapshot};

/// The change feed's name for what happened to a row.
pub const CHANGE_TYPE: &str = "_change_type";
const CHANGE_FOLDER: &str = "_change_data";

/// Rows that a verified plan gives, already in the table's columns and types.
pub type NewRows = BoxStream<'static, Result<RecordBatch>>;

/// Nothing of it can be seen until [`Write::commit`].
pub struct Write {
    pub folder: DeltaFolder,
    /// The version that it builds on. A new table has none.
    pub base: Option<DeltaSnapshot>,
    pub table_metadata: TableMetadata,
    pub(crate) actions: Vec<Action>,
    pub(crate) rows_added: u64,
    /// How the log spells files that are removed, where `deltalake` would spell them otherwise.
    pub spellings: HashMap<String, String>,
    data: Files,
    changes: Files,
}

/// Parquet files, under the names that the table gives its columns in them.
struct Files {
    schema: SchemaRef,
    writer: DeltaWriter,
    /// Takes each batch that holds a NaN, so that the other files keep their statistics.
    nan_writer: DeltaWriter,
}

impl Write {
    pub fn new(folder: DeltaFolder, base: Option<DeltaSnapshot>, table_metadata: TableMetadata) -> Result<Self> {
        let (snapshot, configuration) = (&table_metadata.snapshot, table_metadata.snapshot.table_configuration());
        folder.require_writable(&table_metadata)?;
        let physical: Schema =
            configuration.physical_schema().as_ref().try_into_arrow().map_err(|error| folder.failed(error))?;
        let logical = table_metadata.schema();
        let stored_as = |name: &String| Some(physical.fields().get(logical.index_of(name).ok()?)?.name().clone());
        let partitions: Vec<_> = table_metadata.partition_columns().iter().filter_map(stored_as).collect();
        let files = |store: Arc<dyn ObjectStore>, schema: Schema| -> Result<Files> {
            let (schema, usual) = (Arc::new(schema), encoding(snapshot.metadata(), Compression::SNAPPY));
            let writer = |encoding| {
                let statistics = WriterStatsConfig::from_config(configuration);
                let config = WriterConfig::new(
                    schema.clone(),
                    partitions.clone(),
                    Some(encoding),
                    Some(snapshot.table_properties().target_file_size()),
                    None,
                    statistics.num_indexed_cols,
                    statistics.stats_columns,
                );
                DeltaWriter::new(store.clone(), config)
            };
            let nan_writer = writer(fit_for_nan(usual.clone(), &schema).map_err(|error| folder.failed(error))?);
            Ok(Files { writer: writer(usual), nan_writer, schema })
        };
        let with_type = physical.fields().iter().cloned().chain([Field::new(CHANGE_TYPE, DataType::Utf8, true).into()]);
        let changes = files(
            Arc::new(PrefixStore::new(folder.store.clone(), CHANGE_FOLDER)),
            Schema::new(with_type.collect::<Vec<_>>()),
        )?;
        let data = files(Arc::new(folder.store.clone()), physical.clone())?;

        let before = base.as_ref().map(|base| (base.snapshot.protocol(), base.snapshot.metadata()));
        let mut actions = Vec::new();
        if before.is_none_or(|(protocol, _)| protocol != snapshot.protocol()) {
            actions.push(Action::Protocol(snapshot.protocol().clone()));
        }
        if before.is_none_or(|(_, metadata)| metadata != snapshot.metadata()) {
            actions.push(Action::Metadata(snapshot.metadata().clone()));
        }
        Ok(Self { folder, base, table_metadata, actions, rows_added: 0, spellings: HashMap::new(), data, changes })
    }

    pub fn onto(table: &DeltaSnapshot, table_metadata: TableMetadata) -> Result<Self> {
        Self::new(table.folder.clone(), Some(table.clone()), table_metadata)
    }

    pub fn records_changes(&self) -> bool {
        self.table_metadata.snapshot.table_properties().enable_change_data_feed()
    }

    pub async fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        self.rows_added += rows.num_rows() as u64;
        self.data.write(rows).await.map_err(|error| self.folder.failed(error))
    }

    /// Gives the number of rows.
    pub async fn add_all(&mut self, mut rows: NewRows) -> Result<u64> {
        while let Some(batch) = rows.try_next().await? {
            self.add(&batch).await?;
        }
        Ok(self.rows_added)
    }

    /// Rows for the change feed, with [`CHANGE_TYPE`] last. Without any, the feed shows whole files as added and removed.
    pub async fn add_changes(&mut self, rows: &RecordBatch) -> Result<()> {
        self.changes.write(rows).await.map_err(|error| self.folder.failed(error))
    }

    /// Removes all files, or those that a scan has named.
    pub async fn remove(&mut self, only: Option<&[String]>) -> Result<()> {
        let Some(base) = &self.base else { return Ok(()) };
        let mut files = base.files().await?;
        if let Some(only) = only {
            let path_of = |url: &String| Path::from_url_path(Url::parse(url).ok()?.path()).ok();
            let paths: HashSet<_> = only.iter().filter_map(path_of).collect();
            let named = |file: &LogicalFileView| base.folder.place().file_named(&file.path());
            files.retain(|file| named(file).is_some_and(|path| paths.contains(&path)));
            // A file that is rewritten and stays would double its rows.
            if files.len() != only.len() {
                bail!(
                    DeltaError,
                    "The log at {} names its files in a way that cannot be rewritten.",
                    self.folder.place()
                );
            }
        }
        if !files.is_empty() {
            base.refuse_if_append_only()?;
            self.spellings = base.odd_spellings().await?;
        }
        self.actions.extend(files.iter().map(|file| Action::Remove(file.remove_action(true))));
        Ok(())
    }

    /// Keeps a number under a name, in the same commit. Two commits that set one mark conflict.
    pub fn mark(&mut self, name: &str, value: i64) {
        self.actions.push(Action::Txn(Transaction::new(name, value)));
    }

    /// Ends the files, and gives all that the commit says.
    pub(crate) async fn close(mut self) -> Result<Vec<Action>> {
        let failed = |error| self.folder.failed(error);
        self.actions.extend(self.data.close().await.map_err(failed)?.into_iter().map(Action::Add));
        self.actions.extend(self.changes.close().await.map_err(failed)?.into_iter().map(|file| {
            let path = format!("{CHANGE_FOLDER}/{}", file.path);
            Action::Cdc(AddCDCFile {
                path,
                size: file.size,
                partition_values: file.partition_values,
                data_change: false,
                tags: None,
            })
        }));
        Ok(self.actions)
    }

    /// Removes the files that were written.
    pub async fn discard(self) {
        // An upload that cannot be stopped never becomes a file.
        for files in [self.data, self.changes] {
            let _ = (files.writer.abort().await, files.nan_writer.abort().await);
        }
        self.folder.store.discard_uncommitted().await;
    }
}

impl Files {
    async fn write(&mut self, rows: &RecordBatch) -> deltalake::DeltaResult<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let columns = rows.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| renamed(column.to_data(), field.data_type()).map(make_array));
        let rows = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;
        match rows.columns().iter().any(|column| has_nan(&column.to_data())) {
            true => self.nan_writer.write(&rows).await,
            false => self.writer.write(&rows).await,
        }
    }

    async fn close(self) -> deltalake::DeltaResult<Vec<Add>> {
        let mut files = self.writer.close().await?;
        files.extend(self.nan_writer.close().await?);
        Ok(files)
    }
}
