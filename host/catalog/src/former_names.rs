//! What the tables that had a name in the last 7 days pass on to its present holder.

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

use crate::in_force::{forget_dropped_functions, policies_in_force};

/// The other tables that have had this table's name, the last one first.
pub fn former_holders(store: &Transaction, table: &Securable) -> Result<Vec<Securable>> {
    let Some(schema) = table.parent() else { return Ok(Vec::new()) };
    let holders = store.former_holders(table.full_name())?.into_iter().filter(|former| former.id != table.id);
    let current =
        |former: std::sync::Arc<Object>| Ok(store.load_if_there(former.id)?.unwrap_or_else(|| schema.child(former)));
    holders.map(current).collect()
}

/// The masks of the table's columns that `known` lacks. Each comes from the last holder that had such a column.
pub fn former_masks(store: &Transaction, table: &Securable, known: &Object) -> Result<Vec<TablePolicy>> {
    let mut columns = table.columns.iter().map(|column| Name::new(&column.name)).collect::<Result<Vec<_>>>()?;
    columns.retain(|name| known.column(name).is_none());
    let mut masks = Vec::new();
    for former in if columns.is_empty() { Vec::new() } else { former_holders(store, table)? } {
        let had: Vec<_> = columns.extract_if(.., |name| former.column(name).is_some()).collect();
        if !had.is_empty() {
            let policies = policies_in_force(store, &former)?.into_iter();
            masks.extend(policies.filter(|policy| policy.column.as_ref().is_some_and(|name| had.contains(name))));
        }
    }
    forget_dropped_functions(store, &mut masks).map(|()| masks)
}

/// As [`former_masks`], in the form in which the table inherits them.
pub fn masks_of_new_columns(store: &Transaction, table: &Securable, known: &Object) -> Result<Vec<TablePolicy>> {
    let moved = |policy: TablePolicy| {
        let mut moved = policy.moved(policy.column.clone(), |name| table.column(name).map(|_| name.clone()));
        (moved.writer, moved.by_name) = (None, true);
        moved
    };
    Ok(former_masks(store, table, known)?.into_iter().map(moved).collect())
}
