//! A table's definition and files as its log has them, for those whom it is shared with.

use std::collections::HashMap;
use std::sync::Arc;

use deltalake::kernel::{Action, DeletionVectorDescriptor, Metadata, Protocol};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use lakewarden_policies::{ErrorClass, Result, bail};
use object_store::path::Path;
use serde_json::{Value, json};

use super::changes::Commit;
use super::properties::{CHANGE_FEED, MAPPING_MODE};
use super::protocol::is_on;
use crate::delta::metadata::TableMetadata;
use crate::delta::snapshot::{DeltaSnapshot, History};
use crate::source::TableSnapshot;
use crate::stores::paths::{Folder, vector_path};

const MAX_CHANGED_FILES: usize = 1_000_000;
/// With these alone, a Parquet file holds just its rows, under the columns' names.
const HARMLESS_FEATURES: [&str; 4] = ["timestampntz", "v2checkpoint", "vacuumprotocolcheck", "columnmapping"];

/// Its protocol and metadata actions, with only what a reader needs.
pub struct LoggedDefinition {
    pub protocol: Value,
    pub metadata: Value,
    /// The reader features in `protocol`, in lower case.
    pub features: Vec<String>,
    /// False if its files can hold deleted rows or dropped columns.
    pub is_plain: bool,
    pub has_feed: bool,
}

impl LoggedDefinition {
    fn new(protocol: &Protocol, metadata: &Metadata) -> Self {
        let (mut protocol, mut configuration) = (json!(protocol), metadata.configuration().clone());
        let listed = protocol.get("readerFeatures").and_then(Value::as_array).into_iter().flatten();
        let mut features: Vec<_> = listed.filter_map(Value::as_str).map(str::to_lowercase).collect();
        let is_mapped = configuration.get(MAPPING_MODE).is_some_and(|mode| !mode.eq_ignore_ascii_case("none"));
        let is_plain = !is_mapped && features.iter().all(|feature| HARMLESS_FEATURES.contains(&feature.as_str()));
        if is_plain {
            features.retain(|feature| feature == "timestampntz");
            protocol = match features.is_empty() {
                true => json!({"minReaderVersion": 1, "minWriterVersion": 4}),
                false => json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["timestampNtz"],
                    "writerFeatures": ["timestampNtz", "changeDataFeed"]}),
            };
        }
        features.extend(is_mapped.then(|| "columnmapping".to_owned()));
        configuration.retain(|key, _| {
            key == CHANGE_FEED
                || (!is_plain && (key.starts_with("delta.columnMapping.") || key.starts_with("delta.enable")))
        });
        let shown = json!({
            "id": metadata.id(),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": metadata.schema_string(),
            "partitionColumns": metadata.partition_columns(),
            "configuration": configuration,
        });
        Self { protocol, metadata: shown, features, is_plain, has_feed: is_on(metadata, CHANGE_FEED) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A file of one version.
    Held,
    Added,
    Removed,
    /// Rows of the change feed.
    Changes,
}

pub struct LoggedFile {
    pub role: Role,
    folder: Arc<Folder>,
    path: String,
    pub size: i64,
    pub partition_values: HashMap<String, Option<String>>,
    pub stats: Option<String>,
    pub vector: Option<DeletionVectorDescriptor>,
    /// For a change: its version, and that version's Unix milliseconds.
    pub commit: Option<(u64, i64)>,
}

impl LoggedFile {
    fn inside(&self, path: &str) -> Result<Path> {
        let outside = || ErrorClass::DeltaError.error("The log names a file outside the table's folder.");
        self.folder.file_named(path).ok_or_else(outside)
    }

    pub fn path(&self) -> Result<Path> {
        self.inside(&self.path)
    }

    /// `None` unless its deletion vector is in a file.
    pub fn vector_path(&self) -> Result<Option<Path>> {
        self.vector.as_ref().and_then(vector_path).map(|path| self.inside(&path)).transpose()
    }

    pub fn rows(&self) -> Option<u64> {
        let written = serde_json::from_str::<Value>(self.stats.as_ref()?).ok()?.get("numRecords")?.as_u64()?;
        written.checked_sub(self.vector.as_ref().map_or(0, |vector| vector.cardinality.unsigned_abs()))
    }

    fn of_change(folder: Arc<Folder>, action: Action, commit: (u64, i64)) -> Result<Option<Self>> {
        let (role, path, size, values, stats, vector) = match action {
            Action::Add(add) if add.data_change => {
                (Role::Added, add.path, Some(add.size), Some(add.partition_values), add.stats, add.deletion_vector)
            }
            Action::Remove(gone) if gone.data_change => {
                (Role::Removed, gone.path, gone.size, gone.partition_values, None, gone.deletion_vector)
            }
            Action::Cdc(rows) => (Role::Changes, rows.path, Some(rows.size), Some(rows.partition_values), None, None),
            _ => return Ok(None),
        };
        let Some((size, partition_values)) = size.zip(values) else {
            bail!(SharingError, "Version {} removes a file without saying what it held. Start after it.", commit.0)
        };
        Ok(Some(Self { role, folder, path, size, partition_values, stats, vector, commit: Some(commit) }))
    }
}

impl TableMetadata {
    pub fn definition(&self) -> LoggedDefinition {
        LoggedDefinition::new(self.snapshot.protocol(), self.snapshot.metadata())
    }
}

impl History {
    /// This version with only some of its files, which are named as the log spells them.
    pub async fn with_only(&self, paths: &[String]) -> Result<DeltaSnapshot> {
        let (mut files, wanted) =
            (self.files().await?, std::collections::HashSet::<&str>::from_iter(paths.iter().map(String::as_str)));
        files.retain(|file| wanted.contains(&*file.path()));
        if files.len() != wanted.len() {
            lakewarden_policies::bail!(
                InvalidArgument,
                "Version {} of the table lacks a file that was asked for.",
                self.version()
            );
        }
        let live = tokio::sync::OnceCell::from(self.with_partitions(files)?);
        Ok(DeltaSnapshot { live: live.into(), ..self.0.clone() })
    }

    pub fn definition(&self) -> LoggedDefinition {
        LoggedDefinition::new(self.snapshot.protocol(), self.snapshot.metadata())
    }

    pub fn held_files(&self) -> BoxStream<'_, Result<LoggedFile>> {
        let files = self.files().map_ok(|files| stream::iter(files).map(Ok)).try_flatten_stream();
        let files = files.map_ok(|file| LoggedFile {
            role: Role::Held,
            folder: self.folder.store.folder.clone(),
            path: file.path().into_owned(),
            size: file.size(),
            partition_values: file.partition_values_map(),
            stats: file.stats(),
            vector: file.deletion_vector_descriptor(),
            commit: None,
        });
        files.boxed()
    }

    /// What changed up to this version, and the definition at `first` and wherever it changes, each with its version.
    ///
    /// With `as_feed`, a commit's change files stand for its others.
    pub async fn changed_files(
        &self,
        first: u64,
        as_feed: bool,
    ) -> Result<(Vec<LoggedFile>, Vec<(u64, LoggedDefinition)>)> {
        let (mut files, mut definitions) = (Vec::<LoggedFile>::new(), Vec::<(u64, LoggedDefinition)>::new());
        let note = |commit: Commit<'_>| -> Result<()> {
            let Commit { version, time, metadata, actions } = commit;
            if let Some(new) = metadata.map(|metadata| LoggedDefinition::new(self.snapshot.protocol(), metadata))
                && definitions.last().is_none_or(|(_, old)| old.metadata != new.metadata)
            {
                definitions.push((version, new));
            }
            let only_feed = as_feed && actions.iter().any(|action| matches!(action, Action::Cdc(_)));
            for action in actions.into_iter().filter(|action| matches!(action, Action::Cdc(_)) == only_feed) {
                files.extend(LoggedFile::of_change(self.folder.store.folder.clone(), action, (version, time))?);
            }
            if files.len() > MAX_CHANGED_FILES {
                bail!(SharingError, "Those versions change more than {MAX_CHANGED_FILES} files. Ask for fewer.");
            }
            Ok(())
        };
        self.each_commit(first, as_feed, ErrorClass::SharingError, note).await?;
        Ok((files, definitions))
    }
}
