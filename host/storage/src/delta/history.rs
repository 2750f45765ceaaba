//! A table's history and details.

use crate::delta::metadata::TableMetadata;
use chrono::{DateTime, Utc};
use deltalake::kernel::{Action, CommitInfo};
use futures::{StreamExt, TryStreamExt, stream};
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
