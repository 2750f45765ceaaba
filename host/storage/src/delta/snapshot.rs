//! Opens Delta tables for reading.

use super::columns::Columns;
use super::conflicts::PartitionFilters;
use super::scan::LiveFiles;
use datafusion::arrow::datatypes::Field;
use lakewarden_policies::Name;
use lakewarden_policies::sql::{Lexed, Token};
use object_store::path::Path;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::execution::cache::cache_manager::CacheManager;
use deltalake::kernel::transaction::TransactionError;
use deltalake::kernel::{EagerSnapshot, LogicalFileView, Snapshot};
use deltalake::logstore::LogStoreRef;
use deltalake::{DeltaTable, DeltaTableBuilder, DeltaTableError};
use futures::TryStreamExt;
use lakewarden_functions::lengths::is_char;
use lakewarden_policies::{Column, Error, ErrorClass, ReadGrant, Result, bail};
use lakewarden_sql::sql_type;
use tokio::sync::OnceCell;
use url::Url;

use crate::delta::staged::Staging;
use crate::source::TableSnapshot;
use crate::stores::failures::carried;
use crate::stores::paths::Folder;
use crate::stores::scoped::ScopedStore;

/// A table's folder, under a URL with a random host.
///
/// No other store is registered, and no log can guess the host of another table. So whatever
/// paths a log names, they resolve inside this folder or not at all.
#[derive(Clone)]
pub struct DeltaFolder {
    pub url: Url,
    pub store: ScopedStore,
    pub log: LogStoreRef,
    /// Set in a transaction, which then gets the commits.
    pub(crate) staging: Option<Arc<Staging>>,
}

/// One version of a table.
#[derive(Clone)]
pub struct DeltaSnapshot {
    pub folder: DeltaFolder,
    pub(crate) snapshot: Arc<Snapshot>,
    pub listed: Option<Listed>,
    pub(crate) columns: Arc<Columns>,
    pub(crate) live: Arc<OnceCell<LiveFiles>>,
    /// For each scan so far, its filters on partitions. A write that builds on this version rests on those.
    pub(crate) scanned: Arc<Mutex<Vec<PartitionFilters>>>,
}

/// A version's files, in memory.
#[derive(Clone)]
pub struct Listed {
    pub files: Arc<EagerSnapshot>,
    pub rows: usize,
    pub(crate) footers: Arc<CacheManager>,
}

#[derive(Clone, Copy)]
pub enum AsOf {
    Version(u64),
    Time(DateTime<Utc>),
}

impl DeltaFolder {
    pub fn new(store: ScopedStore) -> Result<Self> {
        let url =
            Url::parse(&format!("memory://{}/", uuid::Uuid::new_v4().simple())).map_err(|error| store.failed(error))?;
        let builder = DeltaTableBuilder::from_url(url.clone());
        let log = builder
            .and_then(|builder| builder.with_storage_backend(Arc::new(store.clone()), url.clone()).build_storage());
        Ok(Self { log: log.map_err(|error| store.failed(error))?, url, store, staging: None })
    }

    pub fn place(&self) -> &Folder {
        &self.store.folder
    }

    pub async fn has_log(&self) -> Result<bool> {
        let files = self.store.some_files("_delta_log", 100).await?;
        Ok(files.iter().any(|file| file.location.filename().is_some_and(|name| !name.starts_with('.'))))
    }

    pub async fn open(self) -> Result<DeltaSnapshot> {
        match Snapshot::try_new(&self.log, None).await {
            Ok(snapshot) => self.opened(Arc::new(snapshot)),
            // The version that the transaction read has been cleaned out of the log since.
            Err(error)
                if carried(&error).is_none() && self.staging.as_ref().is_some_and(|staging| staging.is_pinned()) =>
            {
                Err(crate::stores::failures::conflict())
            }
            Err(error) if carried(&error).is_some() || self.has_log().await? => Err(self.failed(error)),
            Err(_) => bail!(DeltaError, "There is no Delta table at {}: its _delta_log is missing.", self.place()),
        }
    }

    pub fn opened(self, snapshot: Arc<Snapshot>) -> Result<DeltaSnapshot> {
        self.require_readable(snapshot.protocol(), snapshot.metadata())?;
        let columns = Columns::of(&snapshot).map_err(|error| self.failed(error))?;
        Ok(DeltaSnapshot {
            folder: self,
            snapshot,
            listed: None,
            columns,
            live: Arc::default(),
            scanned: Arc::default(),
        })
    }

    /// The file that the log means by a path.
    pub(crate) fn inside(&self, path: &str) -> Result<Path> {
        let outside = "The log names a file outside the table's folder, as a shallow clone's does.";
        self.place().file_named(path).ok_or_else(|| ErrorClass::DeltaError.error(outside))
    }

    pub fn failed(&self, error: impl Into<DeltaTableError>) -> Error {
        use TransactionError::DeltaTableAppendOnly;
        match error.into() {
            error if let Some(ours) = carried(&error) => ours,
            DeltaTableError::Transaction { source: DeltaTableAppendOnly } => ErrorClass::ConstraintViolation
                .error("The table has delta.appendOnly set, so its rows cannot be changed or removed."),
            error => {
                let mut cause = error.to_string().replace(self.url.as_str(), "");
                // The kernel can add a backtrace, or its own record of a file.
                cause.truncate(
                    ["\n   0: ", ": ParsedLogPath"]
                        .iter()
                        .filter_map(|start| cause.find(start))
                        .min()
                        .unwrap_or(cause.len()),
                );
                // A commit or checkpoint that was listed has been cleaned up since.
                if cause.contains("File not found") && cause.contains("_delta_log/0") {
                    return crate::stores::failures::conflict();
                }
                ErrorClass::DeltaError
                    .error(format_args!("The Delta table at {} cannot be used: {cause}", self.place()))
            }
        }
    }
}

impl DeltaSnapshot {
    /// Delta's own id, which differs when a folder holds another table than before.
    pub fn id(&self) -> &str {
        self.snapshot.metadata().id()
    }

    /// Spark reads the value in any letter case.
    pub(crate) fn refuse_if_append_only(&self) -> Result<()> {
        match super::protocol::is_on(self.snapshot.metadata(), super::properties::APPEND_ONLY) {
            true => Err(self.folder.failed(TransactionError::DeltaTableAppendOnly)),
            false => Ok(()),
        }
    }

    pub async fn files(&self) -> Result<Vec<LogicalFileView>> {
        match self.listed {
            // The list in memory may lack some of what an `add` says.
            Some(_) => Ok(self.live_and_removed().await?.0),
            None => Ok(self.live().await?.files.clone()),
        }
    }

    pub(crate) async fn live(&self) -> Result<&LiveFiles> {
        let list = async {
            let Some(listed) = &self.listed else { return self.with_partitions(self.live_and_removed().await?.0) };
            let files = listed.files.file_views(&self.folder.log, None).try_collect().await;
            self.with_partitions(self.split_removed(files.map_err(|error| self.folder.failed(error))?).await?.0)
        };
        self.live.get_or_try_init(|| list).await
    }

    /// Its files, and those that were removed under another spelling than they were added by.
    pub(crate) async fn live_and_removed(&self) -> Result<(Vec<LogicalFileView>, Vec<LogicalFileView>)> {
        // The kernel lists no file of a table without columns, and such a table has none.
        if self.columns.physical.is_empty() {
            return Ok(Default::default());
        }
        let files = self.snapshot.file_views(&self.folder.log, None).try_collect::<Vec<_>>().await;
        self.split_removed(files.map_err(|error| self.folder.failed(error))?).await
    }

    /// This version with its list of files in memory, as `deltalake`'s own operations take it.
    pub async fn loaded(&self) -> Result<DeltaTable> {
        let mut table = DeltaTable::new(self.folder.log.clone());
        table.load_version(self.version()).await.map(|()| table).map_err(|error| self.folder.failed(error))
    }

    /// What the last commit that used this name for a mark set it to.
    pub async fn mark(&self, name: &str) -> Result<Option<i64>> {
        if self.columns.physical.is_empty() {
            return Ok(None);
        }
        let table = self.loaded().await?;
        async { table.snapshot()?.transaction_version(&self.folder.log, name).await }
            .await
            .map_err(|error| self.folder.failed(error))
    }
}

/// A Delta table's columns, without tags and masks.
pub fn columns_of(schema: &SchemaRef) -> Vec<Column> {
    let columns = schema.fields().iter().map(|field| {
        let (mut column, fact) =
            (Column::new(field.name(), sql_type(field.data_type())), |key| field.metadata().get(key));
        (column.nullable, column.comment, column.padded) =
            (field.is_nullable(), fact("comment").cloned(), is_char(field));
        let id = fact(super::fields::ID).and_then(|id| id.parse().ok());
        column.id = id.zip(fact(super::fields::PHYSICAL_NAME).cloned());
        column.generated_from =
            fact(super::fields::GENERATED).map(|sql| inputs_of(sql, field, schema)).unwrap_or_default();
        column
    });
    columns.collect()
}

/// The other columns that a generated column's SQL names. If that cannot be read, it may name any.
fn inputs_of(sql: &str, own: &Field, schema: &SchemaRef) -> Vec<Name> {
    let others = schema.fields().iter().filter(|field| field.name() != own.name());
    let others = others.filter_map(|field| Name::new(field.name()).ok());
    let Ok(lexed) = Lexed::new(sql) else { return others.collect() };
    let tokens: Vec<_> = lexed.tokens().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    let is_named = |name: &Name| {
        tokens.iter().enumerate().any(|(at, token)| {
            // Neither a function nor a type is a column.
            let is_cast_to = at.checked_sub(1).and_then(|at| tokens.get(at)).is_some_and(
                |before| matches!(before, Token::Word(word) if word.value == "as" && word.quote_style.is_none()),
            );
            matches!(token, Token::Word(word) if name.is(&word.value))
                && !is_cast_to
                && tokens.get(at + 1) != Some(&&Token::LParen)
        })
    };
    others.filter(is_named).collect()
}

impl TableSnapshot for DeltaSnapshot {
    fn version(&self) -> u64 {
        self.snapshot.version()
    }

    fn schema(&self) -> SchemaRef {
        self.columns.logical.clone()
    }

    fn partition_columns(&self) -> Vec<String> {
        self.snapshot.metadata().partition_columns().to_vec()
    }

    fn properties(&self) -> BTreeMap<String, String> {
        self.snapshot.metadata().configuration().clone().into_iter().collect()
    }

    fn columns(&self) -> Vec<Column> {
        columns_of(&self.schema())
    }

    fn fingerprint(&self) -> String {
        match self.folder.staging.as_ref().is_some_and(|staging| staging.has_writes()) {
            // The transaction's later writes will have the same version.
            true => uuid::Uuid::new_v4().to_string(),
            false => format!("{} {}", self.id(), self.version()),
        }
    }

    fn scan(&self, _: &ReadGrant) -> Result<Arc<dyn TableProvider>> {
        self.provider(None)
    }

    fn writable(&self) -> Option<&Self> {
        Some(self)
    }

    fn history(&self) -> Option<History> {
        Some(History(self.clone()))
    }

    fn maintenance(&self) -> Option<Maintenance> {
        Some(Maintenance(History(self.clone())))
    }
}

/// A version of a table, with the log that leads up to it.
#[derive(Clone)]
pub struct History(pub DeltaSnapshot);

/// A version of a table on which `OPTIMIZE`, `VACUUM` and `RESTORE` can run.
pub struct Maintenance(pub History);

impl Deref for History {
    type Target = DeltaSnapshot;

    fn deref(&self) -> &DeltaSnapshot {
        &self.0
    }
}

impl Deref for Maintenance {
    type Target = History;

    fn deref(&self) -> &History {
        &self.0
    }
}

impl From<DeltaSnapshot> for History {
    fn from(snapshot: DeltaSnapshot) -> Self {
        Self(snapshot)
    }
}
