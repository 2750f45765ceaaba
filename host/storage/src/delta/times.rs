//! When each version of a table was made.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use deltalake::kernel::{Action, Snapshot};
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_policies::{ErrorClass, Result, bail};
use object_store::ObjectStore;

use super::properties::COMMIT_TIMES;
use super::protocol::{has_feature, is_on};
use crate::delta::snapshot::{AsOf, History};
use crate::source::TableSnapshot;
use crate::stores::failures::carried;

impl History {
    /// An earlier version.
    pub async fn as_of(&self, moment: AsOf) -> Result<Self> {
        let (latest, version) = (self.version(), self.version_at(moment).await?);
        if version > latest {
            bail!(InvalidArgument, "There is no version {version}: the newest is {latest}. See DESCRIBE HISTORY.");
        }
        let snapshot = Snapshot::try_new(&self.folder.log, Some(version)).await.map_err(|error| {
            let gone = format_args!("Version {version} can no longer be read, as the log does not reach back to it.");
            carried(&error).unwrap_or(ErrorClass::InvalidArgument.error(gone))
        })?;
        self.folder.clone().opened(Arc::new(snapshot)).map(Self)
    }

    /// Each version that the log still holds, the oldest first, with its in-commit timestamp or else its file's time.
    pub async fn versions(&self) -> Result<Vec<(u64, DateTime<Utc>)>> {
        let (mut versions, since) = (self.file_times().await?, self.first_timed_commit());
        let timed = versions.split_off(versions.partition_point(|(version, _)| *version < since));
        let times: Vec<_> = timed.into_iter().map(|(version, _)| self.timed_commit(version)).collect();
        versions.extend(stream::iter(times).buffered(16).try_collect::<Vec<_>>().await?);
        Ok(versions)
    }

    /// As in Spark, they never fall.
    async fn file_times(&self) -> Result<Vec<(u64, DateTime<Utc>)>> {
        let store = &self.folder.store;
        let files: Vec<_> =
            store.list(Some(&"_delta_log".into())).try_collect().await.map_err(|error| store.failed(error))?;
        let mut versions: Vec<(u64, DateTime<Utc>)> = Vec::new();
        for file in files {
            let digits = file.location.as_ref().strip_prefix("_delta_log/").and_then(|name| name.strip_suffix(".json"));
            if let Some(version) =
                digits.and_then(|digits| digits.parse().ok()).filter(|version| *version <= self.version())
            {
                let earliest = versions.last().map_or(i64::MIN, |(_, time)| time.timestamp_millis() + 1);
                let time = DateTime::from_timestamp_millis(file.last_modified.timestamp_millis().max(earliest));
                versions.push((version, time.unwrap_or_default()));
            }
        }
        Ok(versions)
    }

    /// The version from which commits hold their own time, or the greatest number if none does.
    fn first_timed_commit(&self) -> u64 {
        match has_feature(self.snapshot.protocol(), "inCommitTimestamp")
            && is_on(self.snapshot.metadata(), COMMIT_TIMES)
        {
            true => self.snapshot.table_properties().in_commit_timestamp_enablement_version.unwrap_or_default(),
            false => u64::MAX,
        }
    }

    async fn timed_commit(&self, version: u64) -> Result<(u64, DateTime<Utc>)> {
        let time = self.folder.commit_at(version).await?.into_iter().flatten().find_map(|action| match action {
            Action::CommitInfo(info) => DateTime::from_timestamp_millis(info.in_commit_timestamp?),
            _ => None,
        });
        match time {
            Some(time) => Ok((version, time)),
            None => bail!(DeltaError, "The table has in-commit timestamps, and version {version} lacks one."),
        }
    }

    /// Those that a time can mean. Copying a table makes the files of its untimed commits younger than the timed ones.
    async fn versions_around(&self, time: DateTime<Utc>) -> Result<Vec<(u64, DateTime<Utc>)>> {
        let (mut versions, since) = (self.versions().await?, self.first_timed_commit());
        if versions.iter().any(|(version, made)| *version >= since && *made <= time) {
            versions.retain(|(version, _)| *version >= since);
        }
        Ok(versions)
    }

    pub(crate) async fn version_at(&self, moment: AsOf) -> Result<u64> {
        let time = match moment {
            AsOf::Version(version) => return Ok(version),
            AsOf::Time(time) => time,
        };
        let versions = self.versions_around(time).await?;
        match (versions.iter().rfind(|(_, made)| *made <= time), versions.iter().map(|(_, made)| made).min()) {
            (Some((version, _)), _) => Ok(*version),
            (None, Some(made)) => {
                bail!(InvalidArgument, "The table's history begins at {made}, which is after {time}.")
            }
            (None, None) => bail!(InvalidArgument, "The table's log holds no commit, and so no time."),
        }
    }

    pub async fn first_version_since(&self, time: DateTime<Utc>) -> Result<u64> {
        let versions = self.versions_around(time).await?;
        Ok(versions.iter().find(|(_, made)| *made >= time).map_or(self.version() + 1, |(version, _)| *version))
    }
}
