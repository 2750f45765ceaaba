//! A table's history, and the operations that keep its files in order.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use deltalake::kernel::transaction::CommitProperties;
use deltalake::kernel::{Action, CommitInfo};
use deltalake::operations::optimize::OptimizeType;
use deltalake::operations::vacuum::VacuumMode;
use deltalake::table::config::TablePropertiesExt;
use deltalake::{FilterValue, filter_literal};
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_interceptor::explain_error;
use lakewarden_policies::{Name, Result, bail};
use serde_json::{Value, json};

use super::OpenTable;
use super::properties::FILE_RETENTION;

/// A file that no commit names and that is younger may belong to a write that is still running.
const ORPHAN_AGE: Duration = Duration::from_secs(86_400);

/// How long `VACUUM` keeps files that the table no longer holds.
pub(crate) struct Retention {
    /// Without it, the table's own.
    pub(crate) period: Option<Duration>,
    /// Whether a period under the table's own is refused.
    pub(crate) checked: bool,
}

fn by(user: &Name) -> CommitProperties {
    CommitProperties::default().with_metadata([("userName".to_owned(), json!(user.as_str()))])
}

impl OpenTable {
    /// The newest first.
    pub(crate) async fn history(&self, limit: usize) -> Result<Vec<(u64, DateTime<Utc>, CommitInfo)>> {
        let entries = self.versions().await?.into_iter().rev().take(limit).map(async |(version, time)| {
            let info = self.folder.commit_at(version).await?.into_iter().flatten().find_map(|action| match action {
                Action::CommitInfo(info) => Some(info),
                _ => None,
            });
            Ok((version, time, info.unwrap_or_default()))
        });
        stream::iter(entries.collect::<Vec<_>>()).buffered(16).try_collect().await
    }

    /// With the names that Databricks gives the columns of `DESCRIBE DETAIL`.
    pub(crate) async fn detail(&self) -> Result<Value> {
        let (files, metadata) = (self.files().await?, self.snapshot.metadata());
        let protocol = json!(self.snapshot.protocol());
        Ok(json!({
            "format": "delta",
            "id": self.id(),
            "location": self.folder.place().to_string(),
            "createdAt": metadata.created_time().and_then(DateTime::from_timestamp_millis).map(|time| time.to_rfc3339()),
            "lastModified": self.versions().await?.last().map(|(_, time)| time.to_rfc3339()),
            "partitionColumns": self.partition_columns(),
            "numFiles": files.len(),
            "sizeInBytes": files.iter().map(|file| file.size()).sum::<i64>(),
            "properties": self.properties(),
            "minReaderVersion": protocol.get("minReaderVersion"),
            "minWriterVersion": protocol.get("minWriterVersion"),
            "tableFeatures": protocol.get("writerFeatures").unwrap_or(&json!([])),
        }))
    }

    /// `deltalake` commits these operations itself, and would leave such files in the table.
    async fn refuse_odd_spellings(&self) -> Result<()> {
        if !self.odd_spellings().await?.is_empty() {
            bail!(
                DeltaError,
                "Another writer has spelled file names in a way that OPTIMIZE and RESTORE cannot keep. INSERT OVERWRITE t SELECT * FROM t rewrites them."
            );
        }
        Ok(())
    }

    /// Whether `VACUUM` with it removes what the table's own retention keeps.
    pub(crate) fn is_shortened_by(&self, hours: f64) -> bool {
        hours * 3_600.0 < self.snapshot.table_properties().deleted_file_retention_duration().as_secs_f64()
    }

    /// Makes an earlier version the next one.
    pub(crate) async fn restore(&self, earlier: &Self, user: &Name) -> Result<()> {
        self.refuse_if_append_only()?;
        self.refuse_odd_spellings().await?;
        let restore = self.loaded().await?.restore().with_version_to_restore(earlier.version());
        restore.with_commit_properties(by(user)).await.map(drop).map_err(|error| self.folder.failed(error))
    }

    /// Gives the numbers of files removed and added. `only` holds partition columns, comparisons and values.
    pub(crate) async fn optimize(
        &self,
        only: &[(String, String, String)],
        zorder: Vec<String>,
        runtime: Arc<RuntimeEnv>,
        user: &Name,
    ) -> Result<(u64, u64)> {
        let filters = only.iter().map(|(column, test, value)| filter_literal(column, test, FilterValue::Scalar(value)));
        let filters = filters.collect::<Result<Vec<_>, _>>().map_err(|error| self.folder.failed(error))?;
        self.refuse_odd_spellings().await?;
        let kind = if zorder.is_empty() { OptimizeType::Compact } else { OptimizeType::ZOrder(zorder) };
        let optimize = self.loaded().await?.optimize().with_type(kind).with_filters(&filters);
        let (optimize, session) =
            (optimize.with_writer_properties(self.compact_encoding()?), Arc::new(self.session(runtime)?));
        match optimize.with_session_state(session).with_commit_properties(by(user)).await {
            Ok((_, metrics)) => Ok((metrics.num_files_removed, metrics.num_files_added)),
            Err(error) => {
                self.folder.store.discard_uncommitted().await;
                // `deltalake` keeps only the text of DataFusion's errors.
                Err(match error.to_string() {
                    text if text.contains("Resources exhausted") => {
                        explain_error(DataFusionError::ResourcesExhausted(text))
                    }
                    _ => self.folder.failed(error),
                })
            }
        }
    }

    /// Gives the files that it removes, or with `dry_run` would remove.
    pub(crate) async fn vacuum(&self, retention: Retention, dry_run: bool, user: &Name) -> Result<Vec<String>> {
        if self
            .snapshot
            .table_properties()
            .unknown_properties
            .keys()
            .any(|key| key.eq_ignore_ascii_case(FILE_RETENTION))
        {
            bail!(
                DeltaError,
                "The table's {FILE_RETENTION} cannot be read. Set it again with ALTER TABLE … SET TBLPROPERTIES."
            );
        }
        let own = self.snapshot.table_properties().deleted_file_retention_duration();
        let period = retention.period.unwrap_or(own);
        if period < own && retention.checked {
            bail!(
                InvalidArgument,
                "The table keeps removed files for {} hours, and a shorter time can break readers of older versions. Lower its \
                 delta.deletedFileRetentionDuration, or first run: SET spark.databricks.delta.retentionDurationCheck.enabled = false",
                own.as_secs_f64() / 3_600.0
            );
        }
        let Ok(kept) = chrono::Duration::from_std(period) else { bail!(InvalidArgument, "That time is too long.") };
        let (table, mode) =
            (self.loaded().await?, if period >= ORPHAN_AGE { VacuumMode::Full } else { VacuumMode::Lite });
        let vacuum = table.vacuum().with_retention_period(kept).with_enforce_retention_duration(false).with_mode(mode);
        let done = vacuum.with_dry_run(dry_run).with_commit_properties(by(user)).await;
        done.map(|(_, metrics)| metrics.files_deleted).map_err(|error| self.folder.failed(error))
    }
}
