//! `RESTORE`: makes an earlier version of a table the next one.

use super::identity::Identity;
use super::reader::{Part, addition};
use super::vectors::with_statistic;
use std::collections::HashSet;

use chrono::{DateTime, Utc};
use deltalake::kernel::{Action, Add, CommitInfo, LogicalFileView};
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_policies::{ErrorClass, Result, bail};

use super::commit::Terms;
use super::vacuum::{ORPHAN_AGE, VACUUM_END, before, retention_of_vacuum};
use crate::delta::commit::Operation;
use crate::delta::metadata::TableMetadata;
use crate::delta::snapshot::{AsOf, History, Maintenance};
use crate::delta::write::Write;
use crate::source::TableSnapshot;
use crate::stores::paths::vector_path;

/// Spark's `timestamp` is of no use, since it has no zone.
fn restored_moment(restore: &CommitInfo) -> Option<AsOf> {
    let number = |name: &str| {
        let value = restore.operation_parameters.as_ref()?.get(name)?;
        value.as_u64().or_else(|| value.as_str()?.parse().ok())
    };
    let time = || DateTime::from_timestamp_millis(number("datetime")?.cast_signed());
    number("version").map(AsOf::Version).or_else(|| time().map(AsOf::Time))
}

impl Maintenance {
    /// Each of `marks` goes back to what it was then, or to 0.
    pub async fn restore(&self, earlier: &History, marks: &[&str], mut operation: Operation) -> Result<()> {
        self.refuse_if_append_only()?;
        let mut write = Write::onto(self, self.restored_metadata(earlier).await?)?;
        let (now, then) = (self.files().await?, earlier.files().await?);
        let (added, removed) = (self.not_among(&then, &now), self.not_among(&now, &then));
        let mut added: Vec<Add> = added.into_iter().map(addition).collect();
        self.require_files(&added, earlier.version()).await?;

        // A commit gives ids to the rows of a file that has none, and must know how many those are.
        for file in added.iter_mut().filter(|file| write.table_metadata.stamps().row_ids && file.base_row_id.is_none())
        {
            let rows = Part { path: file.path.clone(), size: file.size.unsigned_abs(), ..Part::default() }
                .count(&self.folder)
                .await?;
            *file = with_statistic(file.clone(), "numRecords", rows);
        }
        write.remove_files(&removed.into_iter().cloned().collect::<Vec<_>>(), true).await?;
        write.actions.extend(added.into_iter().map(Action::Add));
        for name in marks {
            if self.mark(name).await?.is_some() {
                write.mark(name, earlier.restored_mark(name).await?);
            }
        }
        operation.parameters.push(("version", earlier.version().to_string()));
        let terms = Terms { added_as: earlier.odd_spellings().await?, follows_nothing: true, ..Terms::default() };
        write.commit_on(Ok(operation), Some(terms)).await
    }

    /// A file is the same under any spelling, but not with another deletion vector.
    fn not_among<'a>(&self, files: &'a [LogicalFileView], others: &[LogicalFileView]) -> Vec<&'a LogicalFileView> {
        let identity = |file: &LogicalFileView| {
            let path = file.path();
            let vector = file.deletion_vector_descriptor().map(|vector| (vector.path_or_inline_dv, vector.offset));
            (self.folder.place().file_named(&path).ok_or_else(|| path.into_owned()), vector)
        };
        let others: HashSet<_> = others.iter().map(identity).collect();
        files.iter().filter(|file| !others.contains(&identity(file))).collect()
    }

    /// No id of a column and no value of an identity that was given out since may be given out again.
    async fn restored_metadata(&self, earlier: &History) -> Result<TableMetadata> {
        let (now, then) = (TableMetadata::of(self).await?, TableMetadata::of(earlier).await?);
        for own in then.identities() {
            let name = then.columns.physical_name(own.position);
            let later = now.identities().iter().find(|later| now.columns.physical_name(later.position) == name);
            later.and_then(Identity::last).into_iter().for_each(|last| own.pass(last));
        }
        let mut definition = then.draft()?;
        definition.protocol = Some(self.snapshot.protocol().clone());
        definition.carry_on_from(self.snapshot.metadata());
        TableMetadata::defined(definition, now.clustering).await
    }

    async fn require_files(&self, added: &[Add], version: u64) -> Result<()> {
        if added.is_empty() {
            return Ok(());
        }
        let mut looks = Vec::new();
        for file in added {
            looks.push(self.require_file(file.path.clone(), version));
            if let Some(path) = file.deletion_vector.as_ref().and_then(vector_path) {
                looks.push(self.require_file(path, version));
            }
        }
        stream::iter(looks).buffered(16).try_collect::<()>().await?;
        self.refuse_during_vacuum(version).await
    }

    async fn require_file(&self, path: String, version: u64) -> Result<()> {
        let Some(file) = self.folder.place().file_named(&path) else {
            bail!(DeltaError, "Version {version} names a file outside the table's folder.")
        };
        if self.folder.store.file(&file).await?.is_none() {
            bail!(DeltaError, "Version {version} cannot be restored: its file {file} is missing, as after a VACUUM.");
        }
        Ok(())
    }

    /// Files that are there now may be gone in a moment. After a day, that `VACUUM` is taken for killed.
    async fn refuse_during_vacuum(&self, version: u64) -> Result<()> {
        let mut later = self.versions().await?;
        later.retain(|(number, _)| *number > version);
        let Some((_, outdated)) = later.first().copied() else { return Ok(()) };
        let yesterday = before(Utc::now(), ORPHAN_AGE);
        for (number, time, commit) in self.commits(later.iter().filter(|(_, time)| *time > yesterday).count()).await? {
            if commit.operation.as_deref() == Some(VACUUM_END) {
                break;
            } else if retention_of_vacuum(&commit).is_some_and(|retention| outdated <= before(time, retention)) {
                bail!(
                    DeltaError,
                    "The VACUUM that began as version {number} has not ended, and may remove the files of version {version}."
                );
            }
        }
        Ok(())
    }
}

impl History {
    /// A mark that goes back with every `RESTORE`, also with another engine's, which leaves marks as they are.
    ///
    /// It is 0 if it was never set, and -1 if the log no longer tells.
    pub async fn restored_mark(&self, name: &str) -> Result<i64> {
        let mut table = self.clone();
        loop {
            let Some(mark) = table.mark(name).await? else { return Ok(0) };
            let Some(restore) = table.restore_since_mark(name).await? else { return Ok(mark) };
            let Some(moment) = restored_moment(&restore) else { return Ok(-1) };
            match table.as_of(moment).await {
                Ok(earlier) if earlier.version() < table.version() => table = earlier,
                Err(error) if error.class != ErrorClass::InvalidArgument => return Err(error),
                _ => return Ok(-1),
            }
        }
    }

    /// The last `RESTORE`, unless the mark was set by it or after it.
    async fn restore_since_mark(&self, name: &str) -> Result<Option<CommitInfo>> {
        for version in (0..=self.version()).rev() {
            let Some(actions) = self.folder.commit_at(version).await? else { break };
            if actions.iter().any(|action| matches!(action, Action::Txn(mark) if mark.app_id == name)) {
                break;
            }
            for action in actions {
                if let Action::CommitInfo(info) = action
                    && info.operation.as_deref() == Some("RESTORE")
                {
                    return Ok(Some(info));
                }
            }
        }
        Ok(None)
    }
}
