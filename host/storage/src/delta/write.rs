//! Collects one change to a Delta table: new files, removed files and a new definition.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, PoisonError};

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::parquet::basic::Compression;
use deltalake::kernel::{Action, Add, AddCDCFile, LogicalFileView, Transaction};
use deltalake::table::config::TablePropertiesExt;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakewarden_policies::Result;
use object_store::prefix::PrefixStore;
use roaring::RoaringTreemap;

use super::conflicts::{ReadScope, partition_keys};
use super::new_files::NewFiles;
use super::reader::{Part, addition};
use super::row_ids::removal;
use super::vectors::{self, with_statistic};
use crate::delta::metadata::TableMetadata;
use crate::delta::snapshot::{DeltaFolder, DeltaSnapshot};

/// The change feed's name for what happened to a row.
pub(crate) const CHANGE_TYPE: &str = "_change_type";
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
    /// How the log spells files that are removed, where `deltalake` would spell them otherwise. `None` until one is.
    pub(crate) spellings: Option<HashMap<String, String>>,
    pub(crate) data: NewFiles,
    changes: NewFiles,
    /// Files that stay, each with all the rows that it has lost.
    vectors: Vec<(Add, RoaringTreemap)>,
    /// The partitions that it replaces, beside those that were scanned. `None` stands for all.
    replaced: Option<HashSet<Vec<u8>>>,
}

impl Write {
    pub fn new(folder: DeltaFolder, base: Option<DeltaSnapshot>, table_metadata: TableMetadata) -> Result<Self> {
        Self::compressed(folder, base, table_metadata, Compression::SNAPPY)
    }

    /// `usual` counts unless the table names a codec.
    pub(crate) fn compressed(
        folder: DeltaFolder,
        base: Option<DeltaSnapshot>,
        table_metadata: TableMetadata,
        usual: Compression,
    ) -> Result<Self> {
        folder.require_writable(table_metadata.snapshot.protocol())?;
        let files =
            |store, extra| NewFiles::new(&table_metadata, store, extra, usual).map_err(|error| folder.failed(error));
        let data = files(Arc::new(folder.store.clone()), table_metadata.row_id_fields())?;
        let feed = Arc::new(PrefixStore::new(folder.store.clone(), CHANGE_FOLDER));
        let changes = files(feed, vec![Field::new(CHANGE_TYPE, DataType::Utf8, true)])?;
        let (actions, vectors, replaced) = (Vec::new(), Vec::new(), Some(HashSet::new()));
        Ok(Self {
            folder,
            base,
            table_metadata,
            actions,
            rows_added: 0,
            spellings: None,
            data,
            changes,
            vectors,
            replaced,
        })
    }

    pub fn onto(table: &DeltaSnapshot, table_metadata: TableMetadata) -> Result<Self> {
        Self::new(table.folder.clone(), Some(table.clone()), table_metadata)
    }

    pub(crate) fn records_changes(&self) -> bool {
        self.table_metadata.snapshot.table_properties().enable_change_data_feed()
    }

    pub async fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        let ids = self
            .table_metadata
            .row_id_fields()
            .into_iter()
            .map(|field| new_null_array(field.data_type(), rows.num_rows()));
        self.add_copies(&rows.columns().iter().cloned().chain(ids).collect::<Vec<_>>()).await
    }

    /// The table's columns, and then the rows' ids and versions if it keeps those.
    pub(crate) async fn add_copies(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.rows_added += columns.first().map_or(0, |column| column.len() as u64);
        self.data.write(columns).await.map_err(|error| self.folder.failed(error))
    }

    /// Gives the number of rows.
    pub async fn add_all(&mut self, mut rows: NewRows) -> Result<u64> {
        while let Some(batch) = rows.try_next().await? {
            self.add(&batch).await?;
        }
        Ok(self.rows_added)
    }

    /// Rows for the change feed, if the table has one. Without any, the feed shows whole files as added and removed.
    pub async fn add_changes(&mut self, rows: &RecordBatch, kind: &str) -> Result<()> {
        if !self.records_changes() {
            return Ok(());
        }
        let kinds: ArrayRef = Arc::new(StringArray::new_repeated(kind, rows.num_rows()));
        let columns: Vec<_> = rows.columns().iter().cloned().chain([kinds]).collect();
        self.changes.write(&columns).await.map_err(|error| self.folder.failed(error))
    }

    pub async fn remove_all(&mut self) -> Result<()> {
        self.replaced = None;
        let Some(base) = self.base.clone() else { return Ok(()) };
        self.remove_files(&base.live().await?.files, true).await
    }

    /// Removes the files of each partition that rows have been added to.
    pub async fn replace_partitions(&mut self) -> Result<()> {
        let Some(base) = self.base.clone() else { return Ok(()) };
        let added = self.data.finish().await.map_err(|error| self.folder.failed(error))?;
        let (live, values) = (base.live().await?, added.iter().map(|file| &file.partition_values).collect::<Vec<_>>());
        let keys = base.columns.partitions_of(&base.scan_schema(), &values).and_then(|rows| partition_keys(&rows));
        let keys = keys.and_then(|new| Ok((HashSet::from_iter(new), partition_keys(&live.partitions)?)));
        let (written, old) = keys.map_err(|error| self.folder.failed(error))?;
        let files = live.files.iter().zip(old).filter(|(_, key)| written.contains(key)).map(|(file, _)| file.clone());
        self.remove_files(&files.collect::<Vec<_>>(), true).await?;
        self.actions.extend(added.into_iter().map(Action::Add));
        self.replaced = Some(written);
        Ok(())
    }

    pub(crate) async fn remove_files(&mut self, files: &[LogicalFileView], changes_data: bool) -> Result<()> {
        let Some(base) = self.base.as_ref().filter(|_| !files.is_empty()) else { return Ok(()) };
        changes_data.then(|| base.refuse_if_append_only()).transpose()?;
        self.actions.extend(files.iter().map(|file| Action::Remove(removal(file, changes_data))));
        self.learn_spellings().await
    }

    pub(crate) async fn learn_spellings(&mut self) -> Result<()> {
        if let (Some(base), None) = (&self.base, &self.spellings) {
            self.spellings = Some(base.odd_spellings().await?);
        }
        Ok(())
    }

    /// Adds a removed file with so many rows again, unless all of those are gone.
    pub(crate) fn keep_without(&mut self, file: &LogicalFileView, rows: u64, gone: RoaringTreemap) {
        if gone.len() < rows {
            self.vectors.push((with_statistic(addition(file), "numRecords", rows), gone));
        }
    }

    /// Before row tracking is on, every file must have ids. The commit gives them to those that it adds.
    async fn add_untracked_files(&mut self) -> Result<()> {
        let Some(base) = self.base.clone() else { return Ok(()) };
        let removed = self
            .actions
            .iter()
            .filter_map(|action| if let Action::Remove(file) = action { Some(file.path.clone()) } else { None });
        let removed: HashSet<_> = removed.collect();
        for file in base.live().await?.files.iter().filter(|file| !removed.contains(&*file.path())) {
            let added = Add { data_change: false, ..addition(file) };
            if added.base_row_id.is_none() || added.default_row_commit_version.is_none() {
                let rows = Part::of(file).count(&self.folder).await?;
                self.actions.push(Action::Add(with_statistic(Add { base_row_id: None, ..added }, "numRecords", rows)));
                self.learn_spellings().await?;
            }
        }
        Ok(())
    }

    /// Keeps a number under a name, in the same commit. Two commits that set one mark conflict.
    pub fn mark(&mut self, name: &str, value: i64) {
        self.actions.push(Action::Txn(Transaction::new(name, value)));
    }

    /// The partitions that it rests on. `None` stands for all.
    pub(crate) fn read_scope(&self) -> Option<ReadScope> {
        let base = self.base.as_ref().filter(|base| !base.columns.partitions.is_empty())?;
        let (scans, replaced) =
            (base.scanned.lock().unwrap_or_else(PoisonError::into_inner).clone(), self.replaced.clone()?);
        let (columns, schema) = (base.columns.clone(), base.scan_schema());
        (scans.len() + replaced.len() > 0).then_some(ReadScope { columns, schema, scans, replaced })
    }

    /// Whether it switches row tracking on.
    pub(crate) fn starts_tracking(&self) -> bool {
        let was_on = |base: &DeltaSnapshot| {
            !super::row_ids::stored_fields(base.snapshot.protocol(), base.snapshot.metadata()).is_empty()
        };
        !self.table_metadata.row_id_fields().is_empty() && !self.base.as_ref().is_none_or(was_on)
    }

    /// Ends the files, and gives all that the commit says.
    pub(crate) async fn close(&mut self) -> Result<Vec<Action>> {
        if self.starts_tracking() {
            self.add_untracked_files().await?;
        }
        let failed = |error| self.folder.failed(error);
        let mut actions = self.table_metadata.actions_after(self.base.as_ref()).map_err(failed)?;
        actions.append(&mut self.actions);
        actions.extend(
            vectors::write(&self.folder, std::mem::take(&mut self.vectors)).await?.into_iter().map(Action::Add),
        );
        actions.extend(self.data.finish().await.map_err(failed)?.into_iter().map(Action::Add));
        actions.extend(self.changes.finish().await.map_err(failed)?.into_iter().map(|file| {
            let (path, partition_values) = (format!("{CHANGE_FOLDER}/{}", file.path), file.partition_values);
            Action::Cdc(AddCDCFile { path, size: file.size, partition_values, data_change: false, tags: None })
        }));
        Ok(actions)
    }

    /// Removes the files that were written.
    pub async fn discard(self) {
        self.data.abort().await;
        self.changes.abort().await;
        self.folder.store.discard_uncommitted().await;
    }
}
