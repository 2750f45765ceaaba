//! Which commits of other writers a commit cannot follow.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::physical_expr::PhysicalExpr;
use deltalake::DeltaResult;
use deltalake::kernel::Action;
use serde::{Deserialize, Serialize};

use super::columns::{Columns, PartitionValues};
use super::skipping::may_pass;
use super::stamps::ROW_ID_DOMAIN;

/// What a commit rests on, and so which commits of others it cannot follow. This is Delta's `WriteSerializable`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reads {
    Nothing,
    /// It can follow plain appends, since it could have run before them.
    Rows,
    /// It vouches for every row, as a new constraint does.
    AllRows,
}

pub(crate) type PartitionFilters = Vec<Arc<dyn PhysicalExpr>>;

/// The partitions whose rows a commit rests on.
pub(crate) struct ReadScope {
    pub(crate) columns: Arc<Columns>,
    pub(crate) schema: Schema,
    /// For each scan of the table, its filters on partitions.
    pub(crate) scans: Vec<PartitionFilters>,
    pub(crate) replaced: HashSet<Vec<u8>>,
}

/// For each row, bytes that are equal if the values are, however the log spelled them.
pub(crate) fn partition_keys(partitions: &RecordBatch) -> DeltaResult<Vec<Vec<u8>>> {
    if partitions.num_columns() == 0 {
        return Ok(vec![Vec::new(); partitions.num_rows()]);
    }
    let converter = RowConverter::new(
        partitions.columns().iter().map(|column| SortField::new(column.data_type().clone())).collect(),
    )?;
    Ok(converter.convert_columns(partitions.columns())?.iter().map(|row| row.data().to_vec()).collect())
}

impl ReadScope {
    fn may_hold(&self, partition: &PartitionValues) -> bool {
        let Ok(values) = self.columns.partitions_of(&self.schema, &[partition]) else { return true };
        self.scans.iter().any(|filters| may_pass(filters, &values).contains(&true))
            || partition_keys(&values).map_or(true, |keys| keys.iter().any(|key| self.replaced.contains(key)))
    }
}

/// Without a scope, it rests on every partition.
pub(crate) fn conflicts(ours: &[Action], reads: Reads, scope: Option<&ReadScope>, theirs: &[Action]) -> bool {
    let claim = |action: &Action| match action {
        Action::Remove(file) => Some(("file", file.path.clone())),
        Action::Add(file) => Some(("file", file.path.clone())),
        Action::Txn(mark) => Some(("mark", mark.app_id.clone())),
        // Row ids are given out once the version is known.
        Action::DomainMetadata(domain) if domain.domain != ROW_ID_DOMAIN => Some(("domain", domain.domain.clone())),
        _ => None,
    };
    let claimed: HashSet<_> = ours.iter().filter_map(claim).collect();
    let is_plain_append =
        theirs.iter().any(|action| matches!(action, Action::CommitInfo(info) if info.is_blind_append == Some(true)));
    let is_read =
        |partition: Option<&PartitionValues>| scope.zip(partition).is_none_or(|(scope, own)| scope.may_hold(own));
    theirs.iter().any(|action| match action {
        Action::Metadata(_) | Action::Protocol(_) => true,
        _ if claim(action).is_some_and(|claim| claimed.contains(&claim)) => true,
        Action::Add(file) if file.data_change => {
            (reads == Reads::AllRows || (reads == Reads::Rows && !is_plain_append))
                && is_read(Some(&file.partition_values))
        }
        Action::Remove(file) if file.data_change => reads != Reads::Nothing && is_read(file.partition_values.as_ref()),
        _ => false,
    })
}
