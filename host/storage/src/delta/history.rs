//! A table's history and details.

use super::protocol::{COLUMN_MAPPING, has_feature};
use super::snapshot::columns_of;
use crate::delta::metadata::TableMetadata;
use crate::stores::failures::conflict;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::Schema;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use deltalake::kernel::{Action, CommitInfo};
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_policies::Column;
use lakewarden_policies::Result;
use serde_json::{Value, json};

use crate::delta::snapshot::History;
use crate::source::TableSnapshot;

impl History {
    /// The newest first.
    pub async fn commits(&self, limit: usize) -> Result<Vec<(u64, DateTime<Utc>, CommitInfo)>> {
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
    pub async fn detail(&self) -> Result<Value> {
        let (files, metadata) = (self.files().await?, self.snapshot.metadata());
        let protocol = json!(self.snapshot.protocol());
        Ok(json!({
            "format": "delta",
            "id": self.id(),
            "location": self.folder.place().to_string(),
            "createdAt": metadata.created_time().and_then(DateTime::from_timestamp_millis).map(|time| time.to_rfc3339()),
            "lastModified": self.versions().await?.last().map(|(_, time)| time.to_rfc3339()),
            "partitionColumns": self.partition_columns(),
            "clusteringColumns": TableMetadata::of(self).await?.clustered_by().iter().map(|path| path.join(".")).collect::<Vec<_>>(),
        "numFiles": files.len(),
            "sizeInBytes": files.iter().map(|file| file.size()).sum::<i64>(),
            "properties": self.properties(),
            "minReaderVersion": protocol.get("minReaderVersion"),
            "minWriterVersion": protocol.get("minWriterVersion"),
            "tableFeatures": protocol.get("writerFeatures").unwrap_or(&json!([])),
        }))
    }
}

impl History {
    /// The columns of each definition after that version, the oldest first. A table that was never mapped gives none.
    pub async fn definitions_after(&self, version: u64) -> Result<Vec<Vec<Column>>> {
        let last = if has_feature(self.snapshot.protocol(), COLUMN_MAPPING) { self.version() } else { version };
        let (mut commits, mut found) =
            (stream::iter(version + 1..=last).map(|version| self.folder.commit_at(version)).buffered(16), Vec::new());
        while let Some(actions) = commits.try_next().await? {
            for action in actions.ok_or_else(conflict)? {
                if let Action::Metadata(metadata) = action {
                    let schema = metadata.parse_schema().and_then(|schema| Ok(Schema::try_from_kernel(&schema)?));
                    found.push(columns_of(&schema.map_err(|error| self.folder.failed(error))?.into()));
                }
            }
        }
        Ok(found)
    }
}
