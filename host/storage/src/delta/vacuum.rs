//! `VACUUM`: deletes the files that no version within the retention needs.

use std::collections::HashSet;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use deltalake::kernel::{CommitInfo, DeletionVectorDescriptor};
use deltalake::table::config::TablePropertiesExt;
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_policies::{ErrorClass, Result, bail};
use object_store::ObjectMeta;
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::commit::Terms;
use super::properties::FILE_RETENTION;
use crate::delta::commit::Operation;
use crate::delta::metadata::TableMetadata;
use crate::delta::snapshot::Maintenance;
use crate::delta::write::Write;
use crate::source::TableSnapshot;
use crate::stores::paths::{Folder, vector_path};

/// A file that no commit names and that is younger may belong to a write that is still running.
pub(crate) const ORPHAN_AGE: Duration = Duration::from_secs(86_400);
pub const VACUUM_START: &str = "VACUUM START";
pub const VACUUM_END: &str = "VACUUM END";
const SPECIFIED_RETENTION: &str = "specifiedRetentionMillis";
const DEFAULT_RETENTION: &str = "defaultRetentionMillis";

/// How long `VACUUM` keeps files that the table no longer holds.
pub struct Retention {
    /// Without it, the table's own.
    pub period: Option<Duration>,
    /// Whether a period under the table's own is refused.
    pub checked: bool,
}

pub struct Vacuum {
    /// Those to delete.
    pub files: Vec<Path>,
    bytes: u64,
    retention: Retention,
}

/// Of a line in a commit, only what names a file.
#[derive(Deserialize)]
struct Line {
    add: Option<Named>,
    remove: Option<Named>,
    cdc: Option<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Named {
    path: String,
    deletion_vector: Option<DeletionVectorDescriptor>,
    deletion_timestamp: Option<i64>,
}

/// What the log says of the folder's files. One reason to keep a file beats any number of reasons to delete it.
struct Uses<'a> {
    folder: &'a Folder,
    needed: HashSet<Path>,
    /// The last parts of paths that are needed and seem to be elsewhere, which may be this folder under another name.
    needed_names: HashSet<String>,
    /// A commit has named them, so they are no running write's.
    committed: HashSet<Path>,
}

impl Uses<'_> {
    /// With links resolved, as the inventory has it.
    fn real(&self, path: &str) -> Option<Path> {
        let inside = self.folder.file_named(path)?;
        match self.folder.local() {
            Some(root) => self.folder.file_named(root.join(inside.as_ref()).to_str()?),
            None => Some(inside),
        }
    }

    fn note(&mut self, path: &str, is_needed: bool) {
        match (self.real(path), is_needed) {
            (Some(file), true) => self.needed.extend([file]),
            (Some(file), false) => self.committed.extend([file]),
            (None, true) => self.needed_names.extend(path.rsplit('/').next().map(str::to_owned)),
            (None, false) => {}
        }
    }

    fn needs(&self, file: &Path) -> bool {
        self.needed.contains(file) || file.filename().is_some_and(|name| self.needed_names.contains(name))
    }
}

/// The log and other tools' folders, by Spark's rule. `metadata` is where a table keeps its Iceberg form.
fn is_hidden(file: &Path) -> bool {
    let path = file.as_ref();
    let mut parts = path.strip_prefix("_change_data/").unwrap_or(path).split('/');
    path.starts_with("metadata/") || parts.any(|part| part.starts_with(['.', '_']) && !part.contains('='))
}

pub(crate) fn before(time: DateTime<Utc>, period: Duration) -> DateTime<Utc> {
    let earlier = TimeDelta::from_std(period).ok().and_then(|period| time.checked_sub_signed(period));
    earlier.unwrap_or(DateTime::<Utc>::MIN_UTC)
}

/// `None` unless the commit begins a `VACUUM`, ours or another writer's.
pub(crate) fn retention_of_vacuum(commit: &CommitInfo) -> Option<Duration> {
    let millis = |name: &str| {
        let value = commit.operation_parameters.as_ref()?.get(name)?;
        value.as_u64().or_else(|| value.as_str()?.parse().ok())
    };
    (commit.operation.as_deref() == Some(VACUUM_START))
        .then(|| Duration::from_millis(millis(SPECIFIED_RETENTION).or(millis(DEFAULT_RETENTION)).unwrap_or_default()))
}

impl Maintenance {
    fn own_retention(&self) -> Duration {
        self.snapshot.table_properties().deleted_file_retention_duration()
    }

    /// Whether `VACUUM` with it removes what the table's own retention keeps.
    pub fn is_shortened_by(&self, hours: f64) -> bool {
        hours * 3_600.0 < self.own_retention().as_secs_f64()
    }

    pub async fn plan_vacuum(&self, retention: Retention) -> Result<Vacuum> {
        let unknown = &self.snapshot.table_properties().unknown_properties;
        if unknown.keys().any(|key| key.eq_ignore_ascii_case(FILE_RETENTION)) {
            bail!(
                DeltaError,
                "The table's {FILE_RETENTION} cannot be read. Set it again with ALTER TABLE … SET TBLPROPERTIES."
            );
        }
        let (own, now) = (self.own_retention(), Utc::now());
        let period = retention.period.unwrap_or(own);
        if period < own && retention.checked {
            bail!(
                InvalidArgument,
                "The table keeps removed files for {} hours, and a shorter time can break readers of older versions. Lower its \
                 delta.deletedFileRetentionDuration, or first run: SET spark.databricks.delta.retentionDurationCheck.enabled = false",
                own.as_secs_f64() / 3_600.0
            );
        }
        let mut found = self.folder.store.inventory().await?;
        let uses = self.uses(&found, before(now, period)).await?;
        // Another table, or a home, can have been made inside this one's folder.
        let other_owner = |file: &ObjectMeta| {
            let path = file.location.as_ref();
            let home = || path.rsplit_once('/').or(Some(("", path))).filter(|(_, name)| crate::marks_a_home(name));
            path.split_once("/_delta_log/")
                .or_else(home)
                .map(|(folder, _)| format!("{folder}/").trim_start_matches('/').to_owned())
        };
        let inner_tables: HashSet<String> = found.iter().filter_map(other_owner).collect();
        let orphaned = before(now, period.max(ORPHAN_AGE));
        found.retain(|ObjectMeta { location, last_modified, .. }| {
            !uses.needs(location)
                && !is_hidden(location)
                && !inner_tables.iter().any(|table| location.as_ref().starts_with(table.as_str()))
                && (uses.committed.contains(location) || *last_modified <= orphaned)
        });
        let bytes = found.iter().map(|file| file.size).sum();
        Ok(Vacuum { files: found.into_iter().map(|file| file.location).collect(), bytes, retention })
    }

    /// A version that was the newest at any time after `cutoff` holds only files that are live, or that a commit since then names.
    async fn uses(&self, found: &[ObjectMeta], cutoff: DateTime<Utc>) -> Result<Uses<'_>> {
        let (folder, log) = (&self.folder, &self.folder.log);
        let mut uses = Uses {
            folder: folder.place(),
            needed: HashSet::new(),
            needed_names: HashSet::new(),
            committed: HashSet::new(),
        };
        let present: HashSet<_> = found.iter().map(|file| &file.location).collect();
        for file in self.files().await? {
            let vector = file.deletion_vector_descriptor().as_ref().and_then(vector_path);
            for path in [file.path().into_owned()].into_iter().chain(vector) {
                let Some(file) = uses.real(&path).filter(|file| present.contains(file)) else {
                    // A URL can end in a key.
                    let path = path.split('?').next().unwrap_or_default();
                    bail!(
                        DeltaError,
                        "The log at {} names {path}, which is no file in that folder. VACUUM cannot tell which files the table needs, and has removed none.",
                        folder.place()
                    );
                };
                uses.needed.insert(file);
            }
        }

        let is_fresh = |removed: Option<i64>| removed.is_some_and(|millis| millis > cutoff.timestamp_millis());
        // A checkpoint keeps some tombstones whose commits are gone, and drops others whose commits are there.
        if !self.columns.physical.is_empty() {
            let table = self.loaded().await?;
            let mut tombstones = table.snapshot().map_err(|error| folder.failed(error))?.all_tombstones(log);
            while let Some(tombstone) = tombstones.try_next().await.map_err(|error| folder.failed(error))? {
                uses.note(&tombstone.path(), is_fresh(tombstone.deletion_timestamp()));
            }
        }
        let (mut reads, mut is_recent) = (Vec::new(), false);
        for commit in folder.log_from(0).await? {
            if commit.is_commit && commit.version <= self.version() {
                is_recent |= commit.written > cutoff;
                reads.push(self.named_in(commit.version, is_recent));
            }
        }
        let mut commits = stream::iter(reads).buffered(16);
        while let Some((files, is_recent)) = commits.try_next().await? {
            for file in files {
                let path = percent_decode_str(&file.path).decode_utf8_lossy().into_owned();
                for path in [path].into_iter().chain(file.deletion_vector.as_ref().and_then(vector_path)) {
                    uses.note(&path, is_recent || is_fresh(file.deletion_timestamp));
                }
            }
        }
        Ok(uses)
    }

    /// A commit that was cleaned up meanwhile names none. `is_recent` is handed through.
    async fn named_in(&self, version: u64, is_recent: bool) -> Result<(Vec<Named>, bool)> {
        let bytes = self.folder.log.read_commit_entry(version).await.map_err(|error| self.folder.failed(error))?;
        let (bytes, mut files) = (bytes.unwrap_or_default(), Vec::new());
        for line in serde_json::Deserializer::from_slice(&bytes).into_iter::<Line>() {
            let Ok(line) = line else {
                bail!(DeltaError, "Version {version} in the log at {} cannot be read.", self.folder.place())
            };
            files.extend([line.add, line.remove, line.cdc].into_iter().flatten());
        }
        Ok((files, is_recent))
    }

    /// The commit before the deletion tells other writers of it, and fails if one of them has made such a file live.
    pub async fn vacuum(&self, plan: &Vacuum, mut start: Operation, mut end: Operation) -> Result<()> {
        let (Retention { period, checked }, count) = (&plan.retention, plan.files.len() as u64);
        if count == 0 {
            return Ok(());
        }
        start.parameters.push(("retentionCheckEnabled", checked.to_string()));
        start.parameters.push((DEFAULT_RETENTION, self.own_retention().as_millis().to_string()));
        start.parameters.extend(period.map(|period| (SPECIFIED_RETENTION, period.as_millis().to_string())));
        start.metrics = vec![("numFilesToDelete", count), ("sizeOfDataToDelete", plan.bytes)];
        self.tell(start, Terms { doomed: plan.files.iter().cloned().collect(), ..Terms::default() }).await?;

        let removed = self.folder.store.remove(plan.files.clone()).await;
        end.parameters.push(("status", if removed.is_ok() { "COMPLETED" } else { "FAILED" }.to_owned()));
        end.metrics.extend(removed.is_ok().then_some(("numDeletedFiles", count)));
        match Self(self.folder.clone().open().await?.into()).tell(end, Terms::default()).await {
            // The files are gone, and another run would find nothing to tell.
            Err(error) if error.class == ErrorClass::ConcurrentWrite => removed,
            told => removed.and(told),
        }
    }

    async fn tell(&self, operation: Operation, terms: Terms) -> Result<()> {
        Write::onto(self, TableMetadata::of(self).await?)?.commit_on(Ok(operation), Some(terms)).await
    }
}
