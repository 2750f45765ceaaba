//! Which of the offered filters and masks a table inherits, and how that is told.

use lakewarden_catalog::{Caller, policies_in_force, policies_using};
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_query::{Binder, is_restricted_on};

use crate::context::StatementContext;
use crate::inheritance::lifting::{INHERIT_POLICIES, is_lifted_for, manages_policy};
use crate::unit::Inheritance;

const MAX_NAMED: usize = 10;

/// Those of `offered` that the table lacks, and that its `lakewarden.inheritPolicies` does not lift.
fn to_inherit(
    binder: &Binder,
    table: &Securable,
    offered: &[TablePolicy],
    property_applies: bool,
) -> Result<Vec<TablePolicy>> {
    if offered.is_empty() {
        return Ok(Vec::new());
    }
    let mut own = policies_in_force(binder.store(), table)?;
    own.truncate(own.len() - table.inherited.len());
    // The table's own policies may not read what an inherited one masks.
    let masked: Vec<_> = offered.iter().chain(&table.inherited).filter_map(|policy| policy.column.as_ref()).collect();
    let reads_masked = |policy: &TablePolicy| {
        policy.columns().any(|name| policy.column.as_ref() != Some(name) && masked.contains(&name))
    };
    let mut new = Vec::<TablePolicy>::new();
    for policy in offered {
        let is_known = table.inherited.iter().chain(&new).any(|known| known.repeats(policy));
        let is_covered = own.iter().any(|own| policy.is_covered_by(own)) && !reads_masked(policy);
        if !(is_known || is_covered || (property_applies && is_lifted_for(binder, table, policy)?)) {
            new.push(policy.clone());
        }
    }
    Ok(new)
}

/// Tells the caller and the audit.
pub(crate) fn announce(caller: &Caller, table: &Securable, policies: &[TablePolicy]) -> Result<()> {
    let line = |policy: &TablePolicy| {
        let policy_name = policy.describe(caller.store())?;
        Ok(match (&policy.column, policy.runs_on(caller.store(), table)) {
            (Some(column), true) => format!("{policy_name}, on {column}"),
            (Some(column), false) => {
                format!("{policy_name}, which makes {column} NULL for those whom it restricts")
            }
            (None, true) => policy_name,
            (None, false) => format!("{policy_name}, which closes the table to those whom it restricts"),
        })
    };
    let mut lines = policies.iter().map(line).collect::<Result<Vec<_>>>()?;
    lines.dedup();
    caller.recorder().note(|action| action.changes.extend(lines.iter().map(|line| format!("{table} inherits {line}"))));
    if let Some(more) = lines.len().checked_sub(MAX_NAMED).filter(|more| *more > 0) {
        lines.truncate(MAX_NAMED);
        lines.push(format!("and {more} more, which DESCRIBE EXTENDED lists"));
    }
    if !lines.is_empty() {
        caller.notice_first(format!("The {table} inherits {}.", lines.join("; ")));
    }
    Ok(())
}

/// Gives a record that is not stored yet what it lacks of `offered`.
pub(crate) fn inherit(
    binder: &Binder,
    table: &Securable,
    offered: &[TablePolicy],
    property_applies: bool,
) -> Result<Object> {
    let (new, mut record) = (to_inherit(binder, table, offered, property_applies)?, table.object().clone());
    announce(binder.caller(), table, &new)?;
    record.inherited.extend(new);
    Ok(record)
}

/// For an existing table: its record until the commit, and the table as it will be afterwards.
pub(crate) fn inherit_before_commit(
    context: &StatementContext,
    present: &Object,
    table: &Securable,
    offered: &[TablePolicy],
) -> Result<()> {
    let caller = context.caller();
    let policies = to_inherit(context.binder(), table, offered, true)?;
    if policies.is_empty() {
        return Ok(());
    }
    let dependents = policies_using(context.store(), table, false)?;
    if !dependents.is_empty() {
        bail!(
            InvalidPolicy,
            "A policy on {} looks rows up in {table}, so it cannot inherit the filters or masks of these rows. \
             To publish them there, set its property '{INHERIT_POLICIES}' to 'false'.",
            caller.visible_list(dependents)?
        );
    }
    // Their own function would run on rows that are hidden from them, and decide what others see of those.
    if is_restricted_on(context.binder(), table)? && !caller.decider().may_inspect(table)?.is_allowed() {
        for policy in &policies {
            let function = policy.call.as_ref().map(|call| caller.load(call.function)).transpose()?;
            if function.is_some_and(|function| caller.decider().acts_as(function.owner))
                || manages_policy(context.store(), caller.decider(), policy)?
            {
                bail!(
                    PolicyRestrictsOperation,
                    "These rows would bring {}, which you control, to {table}, of which you do not see all. Lift it first.",
                    policy.describe(context.store())?
                );
            }
        }
    }
    announce(caller, table, &policies)?;
    let mut inheritance = Inheritance(present.clone());
    inheritance.0.inherited.extend(policies);
    if context.is_in_transaction() {
        return inheritance.store_in(context.store()).map(drop);
    }
    *context.unit().inheritance() = Some(inheritance);
    Ok(())
}

/// A new type for a column must not close the table to those whom a tag policy or rule reaches.
pub(crate) fn require_policies_to_fit(store: &Transaction, before: &Securable, after: &Securable) -> Result<()> {
    let (old, store) = (policies_in_force(store, before)?, store);
    for policy in policies_in_force(store, after)?.iter().filter(|policy| policy.source_id == after.id) {
        let is_it = |known: &&TablePolicy| (&known.audience, &known.column) == (&policy.audience, &policy.column);
        let has_fitted = old.iter().filter(is_it).all(|known| known.require_fit(store, before).is_ok());
        if let Some(cause) = policy.require_fit(store, after).err().filter(|_| has_fitted) {
            bail!(InvalidPolicy, "That would close {after} to those whom {policy} reaches. {}", cause.message);
        }
    }
    Ok(())
}
