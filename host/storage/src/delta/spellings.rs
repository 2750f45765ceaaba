//! A log can spell one file's path in many ways, and `deltalake` takes each for another file.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use deltalake::kernel::{Action, DeletionVectorDescriptor, LogicalFileView, Remove};
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_policies::{Result, bail};
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::delta::snapshot::DeltaSnapshot;
use crate::delta::write::Write;
use crate::source::TableSnapshot;

/// How far back the last checkpoint is looked for, before the whole log is listed.
const NEAR_VERSIONS: u64 = 100;

/// What Spark tells files apart by.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    file: Path,
    is_absolute: bool,
    vector: Option<(String, Option<i32>)>,
}

impl Identity {
    /// The same file by an absolute path instead of a relative one, or the reverse.
    fn twin(&self) -> Self {
        Self { is_absolute: !self.is_absolute, ..self.clone() }
    }
}

impl DeltaSnapshot {
    /// The log's own spelling of each file that `deltalake` would percent-encode in another way, by its decoded path.
    ///
    /// A removal cancels a file only if both are spelled alike. Otherwise its rows would stay beside their new copies.
    pub(crate) async fn odd_spellings(&self) -> Result<HashMap<String, String>> {
        let (mut batches, mut odd) = (self.snapshot.files(&self.folder.log, None), HashMap::new());
        while let Some(batch) = batches.try_next().await.map_err(|error| self.folder.failed(error))? {
            let Some(paths) = batch.column_by_name("path") else {
                bail!(InternalError, "The list of files has no paths.")
            };
            let paths = cast(paths, &DataType::Utf8).map_err(|error| self.folder.failed(error))?;
            for written in paths.as_string::<i32>().iter().flatten() {
                let removal =
                    Remove { path: percent_decode_str(written).decode_utf8_lossy().into_owned(), ..Remove::default() };
                if json!(removal).get("path").is_none_or(|ours| ours != written) {
                    odd.insert(removal.path, written.to_owned());
                }
            }
        }
        Ok(odd)
    }

    fn identity(&self, path: &str, vector: Option<DeletionVectorDescriptor>) -> Option<Identity> {
        Some(Identity {
            file: self.folder.place().file_named(path)?,
            is_absolute: path.starts_with('/') || path.contains(":/"),
            vector: vector.map(|vector| (vector.path_or_inline_dv, vector.offset)),
        })
    }

    /// The files that a commit since the last checkpoint removes.
    async fn removed_lately(&self) -> Result<HashSet<Identity>> {
        let (mut first, near) = (0, self.version().saturating_sub(NEAR_VERSIONS));
        for from in [near, 0] {
            let log = self.folder.log_from(from).await?;
            let checkpoint = log.iter().rfind(|file| !file.is_commit && file.version <= self.version());
            first = checkpoint.map_or(0, |file| file.version + 1);
            if first > 0 || from == 0 {
                break;
            }
        }
        let commits = stream::iter(first..=self.version()).map(|version| self.folder.log.read_commit_entry(version));
        let (mut commits, mut removed) = (commits.buffered(16), HashSet::new());
        while let Some(bytes) = commits.try_next().await.map_err(|error| self.folder.failed(error))? {
            let bytes = bytes.unwrap_or_default();
            for line in String::from_utf8_lossy(&bytes).lines().filter(|line| line.contains("\"remove\"")) {
                if let Ok(Action::Remove(file)) = serde_json::from_str(line) {
                    removed.extend(self.identity(&file.path, file.deletion_vector));
                }
            }
        }
        Ok(removed)
    }

    /// Splits the files that `deltalake` lists into the live ones, and those that were removed under another spelling.
    pub(crate) async fn split_removed(
        &self,
        files: Vec<LogicalFileView>,
    ) -> Result<(Vec<LogicalFileView>, Vec<LogicalFileView>)> {
        let lately = self.removed_lately().await?;
        let suspect = |file: &LogicalFileView| {
            let path = file.path();
            self.identity(&path, file.deletion_vector_descriptor()).filter(|identity| {
                identity.file.as_ref() != &*path || lately.contains(identity) || lately.contains(&identity.twin())
            })
        };
        let mut open: HashSet<_> = files.iter().filter_map(suspect).collect();
        let (mut removed, mut by_twin) = (HashSet::new(), HashSet::new());
        for version in (0..=self.version()).rev() {
            if open.is_empty() && by_twin.is_empty() {
                break;
            }
            let Some(mut actions) = self.folder.commit_at(version).await? else { break };
            // A commit that does both has only changed the spelling.
            actions.sort_by_key(|action| !matches!(action, Action::Add(_)));
            for action in actions {
                match action {
                    Action::Add(file) if let Some(added) = self.identity(&file.path, file.deletion_vector.clone()) => {
                        open.remove(&added);
                        // Spark can hold a file under both, and then a removal means only the one that it names.
                        by_twin.remove(&added.twin());
                    }
                    Action::Remove(file)
                        if let Some(gone) = self.identity(&file.path, file.deletion_vector.clone()) =>
                    {
                        removed.extend(open.take(&gone));
                        by_twin.extend(open.take(&gone.twin()));
                    }
                    _ => {}
                }
            }
        }
        removed.extend(by_twin);
        Ok(files
            .into_iter()
            .partition(|file| removed.is_empty() || suspect(file).is_none_or(|identity| !removed.contains(&identity))))
    }
}

impl Write {
    /// Removes again, under the spelling of its `add`, each file that `deltalake` would otherwise keep in a checkpoint.
    pub(crate) async fn repeat_removals(&mut self) -> Result<()> {
        let Some(base) = &self.base else { return Ok(()) };
        let (_, removed) = base.live_and_removed().await?;
        self.remove_files(&removed, false).await
    }
}
