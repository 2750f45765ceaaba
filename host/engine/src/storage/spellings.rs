//! A log can spell one file's path in many ways, and `deltalake` takes each for another file.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use deltalake::kernel::{Action, DeletionVectorDescriptor, LogicalFileView, Remove};
use futures::TryStreamExt;
use lakewarden_policies::{Result, bail};
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::OpenTable;

/// What Spark tells files apart by.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    file: Path,
    is_absolute: bool,
    vector: Option<(String, Option<i32>)>,
}

impl OpenTable {
    /// The log's own spelling of each file that `deltalake` would percent-encode in another way, by its decoded path.
    ///
    /// A removal cancels a file only if both are spelled alike. Otherwise its rows would stay beside their new copies.
    pub(super) async fn odd_spellings(&self) -> Result<HashMap<String, String>> {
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

    /// Leaves out the files that were removed under another spelling, as Spark removes `./x` by `x`, and `/x` by `file:/x`.
    pub(super) async fn without_removed(&self, mut files: Vec<LogicalFileView>) -> Result<Vec<LogicalFileView>> {
        let odd = |file: &LogicalFileView| {
            let (path, vector) = (file.path(), file.deletion_vector_descriptor());
            self.identity(&path, vector).filter(|identity| identity.file.to_string() != path)
        };
        let (mut open, mut removed) = (files.iter().filter_map(odd).collect::<HashSet<_>>(), HashSet::new());
        for version in (0..=self.version()).rev() {
            if open.is_empty() {
                break;
            }
            let Some(mut actions) = self.folder.commit_at(version).await? else { break };
            // A commit that does both has only changed the spelling.
            actions.sort_by_key(|action| !matches!(action, Action::Add(_)));
            for action in actions {
                let (identity, is_removal) = match action {
                    Action::Add(file) => (self.identity(&file.path, file.deletion_vector), false),
                    Action::Remove(file) => (self.identity(&file.path, file.deletion_vector), true),
                    _ => continue,
                };
                removed.extend(identity.and_then(|identity| open.take(&identity)).filter(|_| is_removal));
            }
        }
        files.retain(|file| removed.is_empty() || odd(file).is_none_or(|identity| !removed.contains(&identity)));
        Ok(files)
    }
}
