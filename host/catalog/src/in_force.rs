//! The filters and masks that can reach anyone on a table.

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

/// Whether a rule could filter the table or mask one of its columns, for anyone.
pub fn rule_may_reach(store: &Transaction, rule: &Rule, table: &Securable) -> Result<bool> {
    for column in [None].into_iter().chain(table.columns.iter().map(Some)) {
        if may_reach(store, rule, table, column)? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) fn may_reach(store: &Transaction, rule: &Rule, table: &Securable, column: Option<&Column>) -> Result<bool> {
    if !(if column.is_some() { rule.masks_columns() } else { rule.filters_rows() }) {
        return Ok(false);
    }
    let principals = if rule.attributes.is_empty() { Vec::new() } else { store.principals()? };
    let attributes = principals.iter().flat_map(|principal| principal.attributes.clone()).collect();
    Ok(rule.may_reach(store, table, column, &attributes).unwrap_or(true))
}

pub fn superseded_of(store: &Transaction, table: &Object) -> Result<Vec<TablePolicy>> {
    let mut policies = table.superseded.clone();
    forget_dropped_functions(store, &mut policies).map(|()| policies)
}

/// A policy whose function is gone hides all that it covered.
pub fn forget_dropped_functions(store: &Transaction, policies: &mut [TablePolicy]) -> Result<()> {
    for policy in policies {
        if let Some(call) = &policy.call
            && !store.holds_object(call.function)?
        {
            policy.call = None;
        }
    }
    Ok(())
}

pub fn policies_in_force(store: &Transaction, table: &Securable) -> Result<Vec<TablePolicy>> {
    TablePolicy::in_force(store, table, &|rule, column| may_reach(store, rule, table, column))
}
