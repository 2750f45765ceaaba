//! Makes a write the table's next version, among other writers.

use std::collections::{HashMap, HashSet};

use deltalake::kernel::transaction::TransactionError;
use deltalake::kernel::{Action, CommitInfo};
use deltalake::logstore::{CommitOrBytes, get_actions};
use deltalake::table::config::TablePropertiesExt;
use deltalake::{DeltaResult, DeltaTable, checkpoints};
use lakewarden_policies::{Error, ErrorClass, Name, Result};
use serde_json::{Value, json};

use super::{DeltaFolder, Write};

/// Spark's default. A reader replays every commit since the last checkpoint.
const CHECKPOINT_INTERVAL: u64 = 10;
const MAX_VERSIONS_PASSED: u64 = 10_000;

/// What a commit rests on, and so which commits of others it cannot follow. This is Delta's `WriteSerializable`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reads {
    Nothing,
    /// It can follow plain appends, since it could have run before them.
    Rows,
    /// It vouches for every row, as a new constraint does.
    AllRows,
}

/// What the history says of a commit.
pub(crate) struct Operation {
    pub(crate) name: &'static str,
    pub(crate) user: Name,
    pub(crate) reads: Reads,
    pub(crate) parameters: Vec<(&'static str, String)>,
    pub(crate) metrics: Vec<(&'static str, u64)>,
}

pub(super) fn conflict() -> Error {
    ErrorClass::ConcurrentWrite
        .error("Other writers kept changing the table, so nothing was written. Run the statement again.")
}

impl Write {
    /// Commits if `filled` is no error. Otherwise, or on a conflict, the files that were written are removed.
    pub(crate) async fn commit(mut self, filled: Result<Operation>) -> Result<()> {
        let operation = match filled {
            Ok(operation) => operation,
            Err(error) => {
                self.discard().await;
                return Err(error);
            }
        };
        let (folder, blueprint, rows) = (self.folder.clone(), self.blueprint.snapshot.clone(), self.rows_added);
        let (read, spellings) = (self.base.as_ref().map(|base| base.version()), std::mem::take(&mut self.spellings));
        let land = async {
            let mut actions = self.close().await?;
            if actions.is_empty() {
                return Ok(None);
            }
            actions.insert(0, Action::CommitInfo(operation.describe(read, rows, &actions)));
            folder.append_to_log(read, actions, &spellings, operation.reads).await.map(Some)
        };
        let landed = land.await;
        if landed.is_err() {
            folder.store.discard_uncommitted().await;
        }
        let interval = blueprint.table_properties().checkpoint_interval.map_or(CHECKPOINT_INTERVAL, Into::into);
        if let Some(version) = landed?.filter(|version| *version > 0 && version.is_multiple_of(interval)) {
            // The commit stands without it, and a reported failure would have the rows written twice.
            let _ = folder.checkpoint(version).await;
        }
        Ok(())
    }
}

impl Operation {
    fn describe(&self, read: Option<u64>, rows: u64, actions: &[Action]) -> CommitInfo {
        let count = |wanted: fn(&Action) -> bool| actions.iter().filter(|action| wanted(action)).count() as u64;
        let (added, removed) =
            (count(|action| matches!(action, Action::Add(_))), count(|action| matches!(action, Action::Remove(_))));
        let sizes = [("numOutputRows", rows), ("numAddedFiles", added), ("numRemovedFiles", removed)];
        let metrics = sizes.iter().filter(|_| added + removed > 0).chain(&self.metrics);
        let metrics = metrics.map(|(name, number)| (name.to_string(), json!(number.to_string())));
        CommitInfo {
            timestamp: Some(chrono::Utc::now().timestamp_millis()),
            user_name: Some(self.user.as_str().to_owned()),
            operation: Some(self.name.to_owned()),
            operation_parameters: Some(
                self.parameters.iter().map(|(name, text)| (name.to_string(), json!(text))).collect(),
            ),
            read_version: read,
            is_blind_append: Some(self.reads == Reads::Nothing && added > 0 && removed == 0),
            engine_info: Some(format!("Lakewarden/{}", env!("CARGO_PKG_VERSION"))),
            info: HashMap::from([
                ("operationMetrics".to_owned(), Value::Object(metrics.collect())),
                ("txnId".to_owned(), json!(uuid::Uuid::new_v4().to_string())),
            ]),
            ..CommitInfo::default()
        }
    }
}

impl DeltaFolder {
    /// Takes the first free version after `read`, unless a commit on the way conflicts.
    async fn append_to_log(
        &self,
        read: Option<u64>,
        actions: Vec<Action>,
        spellings: &HashMap<String, String>,
        reads: Reads,
    ) -> Result<u64> {
        let line = |action: &Action| {
            let mut line = json!(action);
            if let (Action::Remove(file), Some(path)) = (action, line.pointer_mut("/remove/path"))
                && let Some(written) = spellings.get(&file.path)
            {
                *path = json!(written);
            }
            format!("{line}\n")
        };
        let bytes = bytes::Bytes::from(actions.iter().map(line).collect::<String>());
        let mut version = read.map_or(0, |read| read + 1);
        for _ in 0..MAX_VERSIONS_PASSED {
            match self.log.write_commit_entry(version, CommitOrBytes::LogBytes(bytes.clone()), uuid::Uuid::nil()).await
            {
                Ok(()) => return Ok(version),
                Err(TransactionError::VersionAlreadyExists(_)) => {}
                Err(error) => {
                    let mut error = self.failed(error);
                    error.message += " It happened during the commit, which may have landed. See DESCRIBE HISTORY before you write again.";
                    return Err(error);
                }
            }
            while let Some(theirs) = self.commit_at(version).await? {
                if conflicts(&actions, reads, &theirs) {
                    return Err(conflict());
                }
                version += 1;
            }
        }
        Err(conflict())
    }

    pub(super) async fn commit_at(&self, version: u64) -> Result<Option<Vec<Action>>> {
        let bytes = self.log.read_commit_entry(version).await;
        bytes
            .and_then(|bytes| bytes.map(|bytes| get_actions(version, &bytes)).transpose())
            .map_err(|error| self.failed(error))
    }

    async fn checkpoint(&self, version: u64) -> DeltaResult<()> {
        let mut table = DeltaTable::new(self.log.clone());
        table.load_version(version).await?;
        checkpoints::create_checkpoint(&table, None).await?;
        let properties = table.snapshot()?.table_config();
        if properties.enable_expired_log_cleanup()
            && !properties.unknown_properties.keys().any(|key| super::is_retention(key))
        {
            checkpoints::cleanup_metadata(&table, None).await?;
        }
        Ok(())
    }
}

fn conflicts(ours: &[Action], reads: Reads, theirs: &[Action]) -> bool {
    let claim = |action: &Action| match action {
        Action::Remove(file) => Some(("file", file.path.clone())),
        Action::Txn(mark) => Some(("mark", mark.app_id.clone())),
        _ => None,
    };
    let claimed: HashSet<_> = ours.iter().filter_map(claim).collect();
    let is_plain_append =
        theirs.iter().any(|action| matches!(action, Action::CommitInfo(info) if info.is_blind_append == Some(true)));
    theirs.iter().any(|action| match action {
        Action::Metadata(_) | Action::Protocol(_) => true,
        _ if claim(action).is_some_and(|claim| claimed.contains(&claim)) => true,
        Action::Add(file) if file.data_change => reads == Reads::AllRows || (reads == Reads::Rows && !is_plain_append),
        Action::Remove(file) if file.data_change => reads != Reads::Nothing,
        _ => false,
    })
}
