//! A table's rows with the files that they are in, for the statements that rewrite files.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result as FusionResult, project_schema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use deltalake::kernel::Remove;
use futures::TryStreamExt;
use lakewarden_policies::{Result, bail};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::OpenTable;

pub(crate) const FILE_COLUMN: &str = "__lakewarden_file";

impl OpenTable {
    /// The rows with [`FILE_COLUMN`] after their own columns, of all files or of those that it has named.
    pub(crate) fn provider_by_file(
        &self,
        state: &SessionState,
        only: Option<&[String]>,
    ) -> Result<Arc<dyn TableProvider>> {
        let only = only.map(<[String]>::to_vec);
        self.resolving(state, move |table, state| {
            let scan = table.scan(state, Some(FILE_COLUMN))?;
            Ok(Arc::new(ByFile(table.mended(match &only {
                Some(files) => scan.with_file_paths(files),
                None => scan,
            })?)))
        })
    }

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
}

/// `deltalake`'s scan of no files lacks the file column, which this puts back.
#[derive(Debug)]
struct ByFile(Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for ByFile {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> FusionResult<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> FusionResult<Arc<dyn ExecutionPlan>> {
        let plan = self.0.scan(session, projection, filters, limit).await?;
        Ok(if plan.is::<EmptyExec>() {
            Arc::new(EmptyExec::new(project_schema(&self.schema(), projection)?))
        } else {
            plan
        })
    }
}
