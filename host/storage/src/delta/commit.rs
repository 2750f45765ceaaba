//! Makes a write the table's next version, among other writers.

use super::conflicts::{ReadScope, Reads, conflicts};
use super::stamps::Stamps;
use crate::stores::failures::conflict;
use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use deltalake::kernel::transaction::TransactionError;
use deltalake::kernel::{Action, CommitInfo};
use deltalake::logstore::{CommitOrBytes, get_actions};
use deltalake::table::config::TablePropertiesExt;
use deltalake::{DeltaResult, DeltaTable, checkpoints};
use futures::TryStreamExt;
use lakewarden_audit::Audited;
use lakewarden_policies::{ErrorClass, Name, Result, bail};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::vacuum::{ORPHAN_AGE, before, retention_of_vacuum};
use crate::delta::snapshot::{AsOf, DeltaFolder, History};
use crate::delta::staged::StagedCommit;
use crate::delta::write::Write;
use crate::source::TableSnapshot;
use crate::stores::paths::vector_path;

/// Spark's default. A reader replays every commit since the last checkpoint.
const CHECKPOINT_INTERVAL: u64 = 10;
const MAX_VERSIONS_PASSED: u64 = 10_000;
const MAY_HAVE_LANDED: &str = "which may have landed. See DESCRIBE HISTORY before you write again.";

/// What the history says of a commit. No commit can be made without one, and so none before the statement's audit record.
///
/// ```compile_fail,E0061
/// use lakewarden_storage::{Operation, Reads};
///
/// fn unaudited(user: lakewarden_policies::Name) -> Operation {
///     Operation::new("WRITE", user, Reads::Nothing)
/// }
/// ```
#[derive(Clone)]
pub struct Operation {
    pub name: &'static str,
    pub(crate) user: Name,
    pub reads: Reads,
    pub parameters: Vec<(&'static str, String)>,
    pub metrics: Vec<(&'static str, u64)>,
    _audited: Audited,
}

/// What more holds for a commit than its actions say.
#[derive(Default)]
pub(crate) struct Terms {
    /// How the log spelled files that come back, where `deltalake` would spell them otherwise.
    pub(crate) added_as: HashMap<String, String>,
    /// Whether any other commit is a conflict.
    pub(crate) follows_nothing: bool,
    /// Files that are about to be deleted, so that a commit which adds one is a conflict.
    pub(crate) doomed: HashSet<Path>,
    /// Whether another process may be publishing the same commit, which is then a conflict.
    pub(crate) may_be_there: bool,
    pub(crate) scope: Option<ReadScope>,
    pub(crate) stamps: Stamps,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Checkpoints {
    interval: u64,
    /// Whether no file of the log may be removed.
    keeps_log: bool,
}

/// A commit or a checkpoint.
pub(crate) struct LogFile {
    pub(crate) version: u64,
    pub(crate) is_commit: bool,
    pub(crate) written: DateTime<Utc>,
}

pub(crate) fn commit_path(version: u64) -> Path {
    format!("_delta_log/{version:020}.json").into()
}

impl Write {
    /// Commits if `filled` is no error. Otherwise, or on a conflict, the files that were written are removed.
    pub async fn commit(self, filled: Result<Operation>) -> Result<()> {
        self.commit_on(filled, None).await
    }

    /// With `terms` it commits even if it changes nothing.
    pub(crate) async fn commit_on(mut self, filled: Result<Operation>, terms: Option<Terms>) -> Result<()> {
        let mut operation = match filled {
            Ok(operation) => operation,
            Err(error) => {
                self.discard().await;
                return Err(error);
            }
        };
        let (folder, table_metadata, rows) =
            (self.folder.clone(), self.table_metadata.snapshot.clone(), self.rows_added);
        let read = self.base.as_ref().map(|base| base.version());
        let interval = table_metadata.table_properties().checkpoint_interval.map_or(CHECKPOINT_INTERVAL, Into::into);
        // Before a checkpoint, and before `VACUUM` deletes the files. A `RESTORE` may be adding them again.
        let repeats_at = read.map(|read| read + 1).filter(|next| match &terms {
            Some(terms) if terms.follows_nothing => false,
            Some(terms) if !terms.doomed.is_empty() => true,
            _ => next.is_multiple_of(interval),
        });
        let keeps_log = self.base.as_ref().is_some_and(|base| base.keeps_whole_log());
        let level = table_metadata.metadata().configuration().get(super::properties::ISOLATION_LEVEL);
        let is_serializable = level.is_some_and(|level| level.eq_ignore_ascii_case("Serializable"));
        let reads = if is_serializable && operation.reads == Reads::Rows { Reads::AllRows } else { operation.reads };
        let reads = if self.starts_tracking() { Reads::AllRows } else { reads };
        let (checkpoints, stamps) = (Checkpoints { interval, keeps_log }, self.table_metadata.stamps());
        let scope = self.read_scope().filter(|_| operation.reads == Reads::Rows);
        let land = async {
            if repeats_at.is_some() && folder.staging.is_none() {
                self.repeat_removals().await?;
            }
            let mut actions = self.close().await?;
            let spellings = self.spellings.take().unwrap_or_default();
            if actions.is_empty() && terms.is_none() {
                return Ok(None);
            }
            if let Some(staging) = &folder.staging {
                let (Some(read), None) = (read, terms) else {
                    bail!(InternalError, "This commit cannot wait for a transaction.")
                };
                let reshapes = [
                    operation.name == "RENAME COLUMN",
                    ["CREATE OR REPLACE", "CLONE"].iter().any(|start| operation.name.starts_with(start)),
                ];
                staging.require_traceable(reshapes)?;
                let files = folder.store.take_uncommitted().await?;
                operation.reads = reads;
                staging.add(
                    read,
                    StagedCommit {
                        operation,
                        rows,
                        actions,
                        spellings,
                        checkpoints,
                        stamps,
                        files,
                        replaced: Vec::new(),
                        reshapes,
                    },
                );
                return Ok(None);
            }
            let rows = terms.is_none().then_some(rows);
            actions.insert(0, Action::CommitInfo(operation.describe(read, rows, &actions)));
            let terms = Terms { scope, stamps, ..terms.unwrap_or_default() };
            let text = commit_text(&actions, &spellings, &terms);
            folder.append_to_log(read, &actions, text, reads, &terms).await.map(Some)
        };
        let landed = land.await;
        if landed.is_err() {
            folder.store.discard_uncommitted().await;
        }
        if let Some(version) = landed? {
            folder.checkpoint_if_due(version, checkpoints, repeats_at == Some(version)).await;
        }
        Ok(())
    }
}

impl Operation {
    pub fn new(audited: Audited, name: &'static str, user: Name, reads: Reads) -> Self {
        Self { name, user, reads, parameters: Vec::new(), metrics: Vec::new(), _audited: audited }
    }

    /// Becomes what the history says of both, as one commit.
    pub(crate) fn followed_by(&mut self, later: Self) {
        if self.name != later.name {
            self.name = "TRANSACTION";
        }
        self.reads = self.reads.max(later.reads);
        self.parameters.retain(|parameter| later.parameters.contains(parameter));
        for (name, number) in later.metrics {
            match self.metrics.iter_mut().find(|(known, _)| *known == name) {
                Some((_, sum)) => *sum += number,
                None => self.metrics.push((name, number)),
            }
        }
    }

    pub(crate) fn describe(&self, read: Option<u64>, rows: Option<u64>, actions: &[Action]) -> CommitInfo {
        let count = |wanted: fn(&Action) -> bool| actions.iter().filter(|action| wanted(action)).count() as u64;
        let (added, removed) =
            (count(|action| matches!(action, Action::Add(_))), count(|action| matches!(action, Action::Remove(_))));
        let sizes = rows.map(|rows| ("numOutputRows", rows)).into_iter();
        let sizes = sizes.chain([("numAddedFiles", added), ("numRemovedFiles", removed)]);
        let metrics = sizes.filter(|_| added + removed > 0).chain(self.metrics.iter().copied());
        let metrics = metrics.map(|(name, number)| (name.to_string(), json!(number.to_string())));
        CommitInfo {
            timestamp: Some(Utc::now().timestamp_millis()),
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

pub(crate) fn commit_text<'a>(
    actions: impl IntoIterator<Item = &'a Action>,
    spellings: &HashMap<String, String>,
    terms: &Terms,
) -> String {
    let line = |action: &Action| {
        let mut line = json!(action);
        let (place, written) = match action {
            Action::Remove(file) => ("/remove/path", spellings.get(&file.path)),
            Action::Add(file) => ("/add/path", terms.added_as.get(&file.path).or(spellings.get(&file.path))),
            _ => ("", None),
        };
        if let Some((path, written)) = line.pointer_mut(place).zip(written) {
            *path = json!(written);
        }
        format!("{line}\n")
    };
    actions.into_iter().map(line).collect()
}

pub(crate) fn id_of(actions: &[Action]) -> Option<&Value> {
    actions
        .iter()
        .find_map(|action| if let Action::CommitInfo(about) = action { about.info.get("txnId") } else { None })
}

impl DeltaFolder {
    /// The first version from this one on that the log does not have, unless a commit on the way conflicts.
    pub(crate) async fn first_free(
        &self,
        mut version: u64,
        actions: &[Action],
        reads: Reads,
        terms: &Terms,
    ) -> Result<u64> {
        // A free name does not show that a version is the next: the log's clean-up frees the names of old ones.
        let newest = self.log_from(version.saturating_sub(1)).await?.last().map(|file| file.version);
        if newest < version.checked_sub(1) {
            return Err(conflict());
        }
        while Some(version) <= newest {
            let theirs = self.commit_at(version).await?.ok_or_else(conflict)?;
            let is_own = terms.may_be_there && id_of(actions).is_some_and(|own| id_of(&theirs) == Some(own));
            if is_own
                || conflicts(actions, reads, terms.scope.as_ref(), &theirs)
                || self.breaks(terms, actions, &theirs).await?
            {
                return Err(conflict());
            }
            version += 1;
        }
        Ok(version)
    }

    /// Takes the first free version after `read`. `text` spells the actions.
    pub(crate) async fn append_to_log(
        &self,
        read: Option<u64>,
        actions: &[Action],
        text: String,
        reads: Reads,
        terms: &Terms,
    ) -> Result<u64> {
        let mut version = read.map_or(0, |read| read + 1);
        for _ in 0..MAX_VERSIONS_PASSED {
            version = self.first_free(version, actions, reads, terms).await?;
            let bytes = terms.stamps.put_on(self, &text, version).await?.into();
            match self.log.write_commit_entry(version, CommitOrBytes::LogBytes(bytes), uuid::Uuid::nil()).await {
                Ok(()) => return self.require_in_history(version, actions).await.map(|()| version),
                Err(TransactionError::VersionAlreadyExists(_)) => {}
                Err(error) => {
                    let mut error = self.failed(error);
                    // Any other failure is a refusal that came before it.
                    if matches!(error.class, ErrorClass::IoError | ErrorClass::DeltaError) {
                        error.message += &format!(" It happened during the commit, {MAY_HAVE_LANDED}");
                    }
                    return Err(error);
                }
            }
        }
        Err(conflict())
    }

    /// Whether another's commit breaks the terms, or begins a `VACUUM` that can take our files for a killed write's.
    async fn breaks(&self, terms: &Terms, ours: &[Action], theirs: &[Action]) -> Result<bool> {
        if terms.follows_nothing
            || (!terms.doomed.is_empty() && self.added_by(theirs).iter().any(|file| terms.doomed.contains(file)))
        {
            return Ok(true);
        }
        let retention = theirs.iter().find_map(|action| match action {
            Action::CommitInfo(info) => retention_of_vacuum(info),
            _ => None,
        });
        let Some(retention) = retention else { return Ok(false) };
        let oldest = before(Utc::now(), retention.max(ORPHAN_AGE));
        for file in self.added_by(ours) {
            if self.store.file(&file).await?.is_none_or(|file| file.last_modified <= oldest) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn added_by(&self, actions: &[Action]) -> Vec<Path> {
        let paths = actions.iter().flat_map(|action| match action {
            Action::Add(file) => [Some(file.path.clone()), file.deletion_vector.as_ref().and_then(vector_path)],
            Action::Cdc(file) => [Some(file.path.clone()), None],
            _ => [None, None],
        });
        paths.flatten().filter_map(|path| self.place().file_named(&path)).collect()
    }

    /// A writer can stall between its look at the log and its commit, while that version is written and cleaned up.
    async fn require_in_history(&self, version: u64, actions: &[Action]) -> Result<()> {
        // The look before the commit makes that most unlikely, and an error would have the rows written twice.
        let Ok(log) = self.log_from(version.saturating_sub(1)).await else { return Ok(()) };
        let ours = log.iter().find(|file| file.is_commit && file.version == version).map(|file| file.written);
        let is_late = log.iter().any(|file| !file.is_commit && file.version >= version && Some(file.written) < ours);
        // The clean-up goes from the oldest version on.
        let follows = version == 0 || log.iter().any(|file| file.version < version);
        if (follows && !is_late) || self.holds_any(self.added_by(actions)).await.unwrap_or_default() {
            return Ok(());
        } else if is_late && (version == 0 || !follows) {
            // No reader looks at it, since a later checkpoint was there first.
            let _ = self.store.delete(&commit_path(version)).await;
            return Err(conflict());
        }
        bail!(DeltaError, "The table's log was cleaned up during the commit, {MAY_HAVE_LANDED}")
    }

    async fn holds_any(&self, files: Vec<Path>) -> Result<bool> {
        let (held, files) = (self.clone().open().await?.files().await?, HashSet::<Path>::from_iter(files));
        Ok(held.iter().filter_map(|file| self.place().file_named(&file.path())).any(|file| files.contains(&file)))
    }

    /// Those of this version and of later ones, the oldest first.
    pub(crate) async fn log_from(&self, first: u64) -> Result<Vec<LogFile>> {
        let (log, offset) = (Path::from("_delta_log"), Path::from(format!("_delta_log/{first:020}")));
        let files: Vec<ObjectMeta> =
            self.store.list_with_offset(Some(&log), &offset).try_collect().await.map_err(|e| self.store.failed(e))?;
        let known = files.iter().filter_map(|file| {
            let (digits, kind) = file.location.as_ref().strip_prefix("_delta_log/")?.split_once('.')?;
            let version = digits.parse().ok().filter(|version| digits.len() == 20 && *version >= first)?;
            let is_commit = kind == "json";
            (is_commit || kind.starts_with("checkpoint.")).then_some(LogFile {
                version,
                is_commit,
                written: file.last_modified,
            })
        });
        Ok(known.collect())
    }

    pub(crate) async fn commit_at(&self, version: u64) -> Result<Option<Vec<Action>>> {
        let bytes = self.log.read_commit_entry(version).await;
        bytes
            .and_then(|bytes| bytes.map(|bytes| get_actions(version, &bytes)).transpose())
            .map_err(|error| self.failed(error))
    }

    /// Whether a checkpoint of this version would hold only live files.
    async fn is_settled(&self, version: u64) -> Result<bool> {
        let table = History(self.clone().open().await?).as_of(AsOf::Version(version)).await?;
        Ok(table.live_and_removed().await?.1.is_empty())
    }

    /// The commit stands without it, and a reported failure would have the rows written twice.
    pub(crate) async fn checkpoint_if_due(&self, version: u64, due: Checkpoints, is_settled: bool) {
        if version > 0
            && version.is_multiple_of(due.interval)
            && (is_settled || self.is_settled(version).await.unwrap_or_default())
            && let Err(error) = self.checkpoint(version, due.keeps_log).await
        {
            // The cause is left out, since it can quote the statistics of hidden rows.
            tracing::warn!(table = %self.place(), version, class = %self.failed(error).class, "A checkpoint could not be written");
        }
    }

    async fn checkpoint(&self, version: u64, keeps_log: bool) -> DeltaResult<()> {
        let mut table = DeltaTable::new(self.log.clone());
        table.load_version(version).await?;
        checkpoints::create_checkpoint(&table, None).await?;
        if !keeps_log && table.snapshot()?.table_config().enable_expired_log_cleanup() {
            checkpoints::cleanup_metadata(&table, None).await?;
        }
        Ok(())
    }
}
