//! The metastore holds the columns that a table had at its last change here. Another writer may have renamed them since.

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_sql::Target;

use crate::binder::Binder;
use crate::system::information::information_view;
use crate::tables::current_record;

/// Whether another writer can change the columns of the table, and something protects or tags them.
pub fn may_be_stale(store: &Transaction, table: &Securable) -> Result<bool> {
    if table.table().is_none_or(|details| details.managed || details.is_foreign()) {
        return Ok(false);
    }
    let restricts = |rule: &std::sync::Arc<Rule>| rule.filters_rows() || rule.masks_columns();
    Ok(table.calls().next().is_some()
        || !table.inherited.is_empty()
        || table.columns.iter().any(|column| !column.tags.is_empty())
        || table.chain().iter().flat_map(|scope| &scope.policies).any(|policy| policy.reaches(table))
        || store.rules_above(table)?.iter().any(restricts))
}

/// Its record with the log's columns.
pub async fn refreshed(binder: &Binder, table: &Securable) -> Result<Securable> {
    if !may_be_stale(binder.store(), table)? {
        return Ok(table.clone());
    }
    current_record(binder, table).await
}

/// As [`refreshed`], for a statement that must work on a broken table too.
pub async fn with_current_columns(binder: &Binder, table: &Securable) -> Securable {
    refreshed(binder, table).await.unwrap_or_else(|_| table.clone())
}

/// Before a drop, since a table passes its policies on by the names of its columns.
pub async fn store_current_columns(binder: &Binder, root: &Securable) -> Result<()> {
    for table in binder.store().subtree(root)? {
        let current = with_current_columns(binder, &table).await;
        if current.columns != table.columns {
            binder.store().put_object(&current)?;
        }
    }
    Ok(())
}

/// A table whose log is broken can still be described, with the columns last seen.
pub async fn described(binder: &Binder, target: &Target) -> Result<Securable> {
    let caller = binder.caller();
    if let Some(view) = information_view(caller, target, &caller.settings().schema)? {
        return view.described();
    }
    let object = caller.visible(target)?;
    Ok(if object.kind().stores_rows() { current_record(binder, &object).await.unwrap_or(object) } else { object })
}
