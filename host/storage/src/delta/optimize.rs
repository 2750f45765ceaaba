//! `OPTIMIZE`. `deltalake` rewrites the files of a stand-in, and what it commits there is committed here as any write is.

use crate::source::TableSnapshot;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use deltalake::kernel::Action;
use deltalake::operations::optimize::OptimizeType;
use deltalake::{FilterValue, filter_literal};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::Result;
use serde_json::json;

use super::commit::Terms;
use crate::delta::commit::Operation;
use crate::delta::encoding::compact_encoding;
use crate::delta::metadata::TableMetadata;
use crate::delta::snapshot::Maintenance;
use crate::delta::write::Write;

/// Delta's thresholds for compacting by itself.
const MANY_FILES: usize = 50;
const SMALL_BYTES: i64 = 16 << 20;

impl Maintenance {
    /// What picks the partition with the most small files for [`Maintenance::optimize`], if it has many.
    pub async fn crowded_partition(&self) -> Result<Option<Vec<(String, String, String)>>> {
        let (mut counts, columns) = (BTreeMap::<Vec<_>, usize>::new(), self.partition_columns());
        for file in self.files().await?.iter().filter(|file| file.size() < SMALL_BYTES) {
            let values = file.partition_values_map();
            // A NULL cannot be asked for, so the test on its column is left out.
            let test = |column: &String| Some((column.clone(), "=".to_owned(), values.get(column)?.clone()?));
            *counts.entry(columns.iter().filter_map(test).collect()).or_default() += 1;
        }
        Ok(counts
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .filter(|(_, count)| *count >= MANY_FILES)
            .map(|(tests, _)| tests))
    }

    /// Gives the numbers of files removed and added. `only` holds partition columns, comparisons and values.
    pub async fn optimize(
        &self,
        only: &[(String, String, String)],
        zorder: Vec<String>,
        runtime: Arc<RuntimeEnv>,
        mut operation: Operation,
    ) -> Result<(usize, usize)> {
        let tests: Vec<_> = only.iter().map(|(column, test, value)| format!("{column} {test} '{value}'")).collect();
        operation.parameters = vec![("predicate", json!(tests).to_string()), ("zOrderBy", json!(zorder).to_string())];
        let mut write = Write::onto(self, TableMetadata::of(self).await?)?;
        write.spellings = self.odd_spellings().await?;
        match self.rewrite(only, zorder, runtime).await {
            Ok(actions) if actions.is_empty() => Ok((0, 0)),
            Ok(actions) => {
                let added = actions.iter().filter(|action| matches!(action, Action::Add(_))).count();
                let counts = (actions.len() - added, added);
                write.actions.extend(actions);
                write.commit_on(Ok(operation), Some(Terms::default())).await.map(|()| counts)
            }
            Err(error) => {
                write.discard().await;
                Err(error)
            }
        }
    }

    /// Writes the new files. Gives their additions, and the removals of those that they replace.
    async fn rewrite(
        &self,
        only: &[(String, String, String)],
        zorder: Vec<String>,
        runtime: Arc<RuntimeEnv>,
    ) -> Result<Vec<Action>> {
        let filters = only.iter().map(|(column, test, value)| filter_literal(column, test, FilterValue::Scalar(value)));
        let filters = filters.collect::<Result<Vec<_>, _>>().map_err(|error| self.folder.failed(error))?;
        let files = self.files().await?;
        let stand_in = self.stand_in(&files).await?;
        let kind = if zorder.is_empty() { OptimizeType::Compact } else { OptimizeType::ZOrder(zorder) };
        let optimize = stand_in.loaded().await?.optimize().with_type(kind).with_filters(&filters);
        let (optimize, session) =
            (optimize.with_writer_properties(compact_encoding(self)?), Arc::new(self.session(runtime)?));
        // `deltalake` keeps only the text of DataFusion's errors.
        optimize.with_session_state(session).await.map_err(|error| match error.to_string() {
            text if text.contains("Resources exhausted") => explain_error(DataFusionError::ResourcesExhausted(text)),
            _ => stand_in.folder.failed(error),
        })?;

        let (mut actions, mut replaced) = (Vec::new(), HashSet::new());
        for action in stand_in.folder.commit_at(1).await?.unwrap_or_default() {
            match action {
                Action::Add(_) => actions.push(action),
                Action::Remove(file) => replaced.extend([file.path]),
                _ => {}
            }
        }
        for file in files {
            if self.folder.place().file_named(&file.path()).is_some_and(|path| replaced.contains(path.as_ref())) {
                actions.push(Action::Remove(file.remove_action(false)));
            }
        }
        Ok(actions)
    }
}
