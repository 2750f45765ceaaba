//! The metastore holds the columns that a table had at its last change here. Another writer may have renamed them since.

use lakewarden_policies::*;

use super::Run;

impl Run {
    /// Whether another writer can change the columns of the table, and something protects or tags them.
    pub(super) fn may_be_stale(&self, table: &Securable) -> Result<bool> {
        if table.table().is_none_or(|details| details.managed || details.shared_as.is_some()) {
            return Ok(false);
        }
        let restricts = |rule: &std::sync::Arc<Rule>| rule.filters_rows() || rule.masks_columns();
        Ok(table.calls().next().is_some()
            || !table.inherited.is_empty()
            || table.columns.iter().any(|column| !column.tags.is_empty())
            || table.chain().iter().flat_map(|scope| &scope.policies).any(|policy| policy.reaches(table))
            || self.store().rules_above(table)?.iter().any(restricts))
    }

    /// Its record with the log's columns.
    pub(super) async fn refreshed(&self, table: &Securable) -> Result<Securable> {
        if !self.may_be_stale(table)? {
            return Ok(table.clone());
        }
        self.as_found(table, &*self.open_table(table).await?)
    }

    /// As [`Run::refreshed`], for a statement that must work on a broken table too.
    pub(super) async fn with_current_columns(&self, table: &Securable) -> Securable {
        self.refreshed(table).await.unwrap_or_else(|_| table.clone())
    }

    /// Before a drop, since a table passes its policies on by the names of its columns.
    pub(super) async fn store_current_columns(&self, root: &Securable) -> Result<()> {
        for table in self.store().subtree(root)? {
            let current = self.with_current_columns(&table).await;
            if current.columns != table.columns {
                self.store().put_object(&current)?;
            }
        }
        Ok(())
    }
}
