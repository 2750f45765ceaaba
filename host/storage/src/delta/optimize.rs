//! `OPTIMIZE` and `REORG`: write a table's files again, with the same rows.

use lakewarden_sql::Rewrites;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Operator, binary_expr, ident, lit};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::Compression;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};

use datafusion::physical_plan::sorts::sort::SortExec;
use deltalake::kernel::{Action, Add, LogicalFileView};
use deltalake::table::config::TablePropertiesExt;
use futures::TryStreamExt;
use lakewarden_functions::budget;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::{Result, bail};
use serde_json::json;

use super::commit::Terms;
use super::conflicts::partition_keys;
use super::file_columns::has_dropped;
use super::reader::{Output, Part, Reader, addition};
use super::row_ids::{tracked_part, whole_rows};
use super::skipping::may_pass;
use super::zorder::z_value;
use crate::delta::commit::Operation;
use crate::delta::metadata::TableMetadata;
use crate::delta::snapshot::Maintenance;
use crate::delta::write::Write;
use crate::source::TableSnapshot;

/// Delta's thresholds for compacting by itself.
const MANY_FILES: usize = 50;
const SMALL_BYTES: i64 = 16 << 20;
const MAX_KEYS: usize = 16;
/// Our name as a file's `clusteringProvider`, and the tag that says by which columns.
const PROVIDER: &str = "lakewarden";
const CLUSTERED_BY: &str = "lakewarden.clusteredBy";

impl Maintenance {
    /// Gives the numbers of files removed and added. `only` holds partition columns, comparisons and values.
    pub async fn optimize(
        &self,
        only: &[(String, String, String)],
        rewrite: Rewrites,
        state: &SessionState,
        mut operation: Operation,
    ) -> Result<(usize, usize)> {
        let table_metadata = TableMetadata::of(self).await?;
        let (clustering, zorder) =
            (table_metadata.clustered_by(), if let Rewrites::Sort(keys) = &rewrite { &keys[..] } else { &[] });
        if !clustering.is_empty() && !zorder.is_empty() {
            bail!(InvalidArgument, "The table has CLUSTER BY, which a plain OPTIMIZE follows. Leave ZORDER BY out.");
        } else if zorder.len() > MAX_KEYS {
            bail!(LimitExceeded, "ZORDER BY takes at most {MAX_KEYS} columns.");
        }
        let tests: Vec<_> = only.iter().map(|(column, test, value)| format!("{column} {test} '{value}'")).collect();
        let shown =
            |keys: &[Vec<String>]| json!(keys.iter().map(|path| path.join(".")).collect::<Vec<_>>()).to_string();
        operation.parameters = vec![
            ("predicate", json!(tests).to_string()),
            ("zOrderBy", shown(zorder)),
            ("clusterBy", shown(&clustering)),
        ];
        let keys = if matches!(rewrite, Rewrites::Purge) {
            &[]
        } else if zorder.is_empty() {
            &clustering[..]
        } else {
            zorder
        };
        let tag = (!keys.is_empty() && zorder.is_empty()).then(|| json!(table_metadata.clustering).to_string());
        let groups = self.picked(only, &rewrite, tag.as_ref(), &table_metadata, state).await?;

        let codec = Compression::ZSTD(Default::default());
        let mut write = Write::compressed(self.folder.clone(), Some(self.0.0.clone()), table_metadata, codec)?;
        let (mut removed, mut added) = (0, 0);
        let fill = async {
            for files in &groups {
                write.remove_files(files, false).await?;
                self.copy(files, keys, state, &mut write).await?;
                let written = write.data.finish().await.map_err(|error| self.folder.failed(error))?;
                (removed, added) = (removed + files.len(), added + written.len());
                write.actions.extend(written.into_iter().map(|file| {
                    let tags = tag.clone().map(|tag| HashMap::from([(CLUSTERED_BY.to_owned(), Some(tag))]));
                    let clustering_provider = tag.as_ref().map(|_| PROVIDER.to_owned());
                    Action::Add(Add { data_change: false, tags, clustering_provider, ..file })
                }));
            }
            Ok(operation)
        };
        let filled = fill.await;
        write.commit_on(filled, (removed > 0).then(Terms::default)).await.map(|()| (removed, added))
    }

    /// The files to write again, by partition.
    async fn picked(
        &self,
        only: &[(String, String, String)],
        rewrite: &Rewrites,
        tag: Option<&String>,
        table_metadata: &TableMetadata,
        state: &SessionState,
    ) -> Result<Vec<Vec<LogicalFileView>>> {
        let live = self.live().await?;
        let filters =
            only.iter().map(|test| partition_filter(test, &live.partitions, state)).collect::<Result<Vec<_>>>()?;
        let keys = partition_keys(&live.partitions).map_err(|error| self.folder.failed(error))?;
        // A file that is half full would otherwise be written again by every run.
        let enough = (self.snapshot.table_properties().target_file_size().get() / 2).cast_signed();
        let mut groups = BTreeMap::<_, (Vec<_>, bool)>::new();
        for ((file, key), _) in
            live.files.iter().zip(keys).zip(may_pass(&filters, &live.partitions)).filter(|(_, passes)| *passes)
        {
            let (added, has_vector) = (addition(file), file.deletion_vector_descriptor().is_some());
            let is_clustered = added.tags.as_ref().and_then(|tags| tags.get(CLUSTERED_BY)?.as_ref()) == tag;
            // Whether it is worth writing even by itself.
            let is_due = match rewrite {
                Rewrites::Sort(_) => true,
                Rewrites::Purge if has_vector || self.holds_dropped(file, table_metadata).await? => true,
                Rewrites::Purge => continue,
                // The protocol leaves those to the engine that clustered them.
                _ if tag.is_some() && added.clustering_provider.is_some_and(|own| own != PROVIDER) => continue,
                Rewrites::Crowded if file.size() >= SMALL_BYTES => continue,
                _ if has_vector || (tag.is_some() && !is_clustered) => true,
                _ if file.size() >= enough => continue,
                _ => false,
            };
            let (files, is_any_due) = groups.entry(key).or_default();
            files.push(file.clone());
            *is_any_due |= is_due;
        }
        let groups = groups.into_values().filter(|(files, is_due)| *is_due || files.len() > 1).map(|(files, _)| files);
        Ok(match rewrite {
            Rewrites::Crowded => {
                groups.max_by_key(Vec::len).filter(|files| files.len() >= MANY_FILES).into_iter().collect()
            }
            _ => groups.collect(),
        })
    }

    async fn holds_dropped(&self, file: &LogicalFileView, table_metadata: &TableMetadata) -> Result<bool> {
        if !self.columns.is_mapped() {
            return Ok(false);
        }
        let footer = Part::of(file).footer(&self.folder).await?;
        let own = parquet_to_arrow_schema(footer.file_metadata().schema_descr(), None)
            .map_err(|error| self.folder.failed(error))?;
        let ids = table_metadata.row_id_fields().into_iter().map(Arc::new);
        let known: Vec<_> = self.columns.physical.iter().cloned().chain(ids).collect();
        has_dropped(own.fields(), &known, self.columns.mapping == "id").map_err(explain_error)
    }

    async fn copy(
        &self,
        files: &[LogicalFileView],
        keys: &[Vec<String>],
        state: &SessionState,
        write: &mut Write,
    ) -> Result<()> {
        // Rows that were written together stay together.
        let mut files: Vec<_> = files.iter().collect();
        files.sort_by_key(|file| file.modification_time());
        let parts: Vec<_> = files.into_iter().map(tracked_part).collect();
        let outputs = whole_rows(self.columns.physical.len(), &write.table_metadata.row_id_fields());
        let mut plan = Reader { table: self, schema: self.schema(), outputs }.plan(state, parts.clone(), true).await?;
        let mut order = key_values(keys, &plan.schema(), state)?;
        if order.len() > 1 {
            order = vec![self.z_value(keys, parts, &plan.schema(), state).await?];
        }
        if let Some(key) = order.pop() {
            plan = Arc::new(SortExec::new([PhysicalSortExpr::new_default(key)].into(), plan));
        }
        let mut rows = plan.execute(0, state.task_ctx()).map_err(explain_error)?;
        while let Some(rows) = rows.try_next().await.map_err(explain_error)? {
            budget::check().map_err(explain_error)?;
            write.add_copies(rows.columns()).await?;
        }
        Ok(())
    }

    /// It reads the keys once, to learn how their values are spread.
    async fn z_value(
        &self,
        keys: &[Vec<String>],
        parts: Vec<Part>,
        whole: &Schema,
        state: &SessionState,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let schema = self.schema();
        let is_key = |position: &usize| keys.iter().any(|path| path.first() == Some(schema.field(*position).name()));
        let outputs = (0..schema.fields().len()).filter(is_key).map(Output::Column).collect();
        let plan = Reader { table: self, schema, outputs }.plan(state, parts, true).await?;
        let sampled = key_values(keys, &plan.schema(), state)?;
        let key =
            z_value(sampled, plan.execute(0, state.task_ctx()).map_err(explain_error)?).await.map_err(explain_error)?;
        key.with_new_children(key_values(keys, whole, state)?).map_err(explain_error)
    }
}

fn key_values(keys: &[Vec<String>], schema: &Schema, state: &SessionState) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    let schema = DFSchema::try_from(schema.clone()).map_err(explain_error)?;
    let value = |path: &Vec<String>| {
        let column = ident(path.first().map_or("", String::as_str));
        state.create_physical_expr(path.iter().skip(1).fold(column, |value, name| value.field(name.as_str())), &schema)
    };
    keys.iter().map(value).collect::<Result<_, _>>().map_err(explain_error)
}

fn partition_filter(
    (column, test, value): &(String, String, String),
    partitions: &RecordBatch,
    state: &SessionState,
) -> Result<Arc<dyn PhysicalExpr>> {
    let Some(values) = partitions.column_by_name(column) else {
        bail!(InvalidArgument, "WHERE takes only columns that the table is partitioned by, and {column} is none.")
    };
    let Ok(constant) = ScalarValue::from(value.as_str()).cast_to(values.data_type()) else {
        bail!(InvalidArgument, "'{value}' is no value of the column {column}.")
    };
    let operators = [Operator::Eq, Operator::NotEq, Operator::Lt, Operator::LtEq, Operator::Gt, Operator::GtEq];
    let Some(operator) = operators.into_iter().find(|operator| operator.to_string() == *test) else {
        bail!(InvalidArgument, "{test} is no comparison.")
    };
    let filter = binary_expr(ident(column), operator, lit(constant));
    DFSchema::try_from(partitions.schema())
        .and_then(|schema| state.create_physical_expr(filter, &schema))
        .map_err(explain_error)
}
