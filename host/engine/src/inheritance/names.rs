//! A table that takes the name of one that was dropped or renamed gets its filter, masks and tags.

use lakewarden_catalog::{
    forget_dropped_functions, former_holders, former_masks, policies_in_force, readers_of_tag, require_no_near_misses,
};
use lakewarden_policies::*;
use lakewarden_query::{Binder, current_record, with_current_columns};

use crate::inheritance::inherit::{inherit, require_policies_to_fit};
use crate::inheritance::lifting::may_lift;
use crate::inheritance::propagation::only_restricts;

/// Once a table, schema or catalog is stored under its new name. `old` still has the earlier one.
pub(crate) async fn follow_rename(binder: &Binder, old: &Securable) -> Result<()> {
    let tables = binder.store().subtree(old)?;
    for table in tables.iter().filter(|table| table.table().is_some_and(|details| !details.is_foreign())) {
        binder.store().remember_name(&with_current_columns(binder, table).await)?;
        let mut renamed = binder.caller().load(table.id)?;
        if !former_holders(binder.store(), &renamed)?.is_empty() {
            // Another writer may have added a column.
            renamed = current_record(binder, &renamed).await.unwrap_or(renamed);
            binder.store().put_object(&with_former_protection(binder, &renamed, &[], false).await?)?;
        }
    }
    Ok(())
}

/// The record of a table that has just taken its name. `coming` is what its first rows bring along.
pub(crate) async fn with_former_protection(
    binder: &Binder,
    table: &Securable,
    coming: &[TablePolicy],
    is_adopted: bool,
) -> Result<Object> {
    let Some(former) = former_holders(binder.store(), table)?.into_iter().next() else {
        return Ok(table.object().clone());
    };
    let former =
        if binder.store().holds_object(former.id)? { with_current_columns(binder, &former).await } else { former };
    let mut offered = Vec::new();
    let mut policies = policies_in_force(binder.store(), &former)?;
    forget_dropped_functions(binder.store(), &mut policies)?;
    policies.extend(former_masks(binder.store(), table, &former)?);
    let namesake = |name: &Name| table.column(name).map(|_| name.clone());
    for policy in policies.iter().filter(|policy| policy.column.iter().all(|name| namesake(name).is_some())) {
        let mut moved = policy.moved(policy.column.clone(), namesake);
        // The new rows have brought it along, on their own terms.
        let is_brought =
            table.inherited.iter().chain(coming).any(|own| own.has_origin_of(policy) && own.writer.is_none());
        // The earlier table's rows had closed it. An adopted table may have those very rows.
        let is_spent = policy.column.is_none() && policy.arguments.is_none() && !policy.by_name && !is_adopted;
        if is_brought || is_spent {
            continue;
        } else if policy.by_name && policy.column.is_none() && moved.arguments.is_none() {
            moved.arguments = policy.inputs.iter().map(|input| namesake(&Name::new(&input.name).ok()?)).collect();
        }
        // Without its function it cannot tell who is exempt, and would close the table to its maker too.
        let is_orphan =
            moved.call.is_none() && moved.rule().is_none() && may_lift(binder, binder.caller().decider(), policy)?;
        (moved.writer, moved.by_name) = (is_orphan.then_some(binder.caller().decider().principal().id), true);
        offered.push(moved);
    }
    let table = with_former_tags(binder, table, &former).await?;
    require_no_near_misses(binder.store(), &table)?;
    // What the earlier table had in spite of its property was put there on purpose.
    inherit(binder, &table, &offered, former.table().is_none_or(|details| details.lifted_by.is_none()))
}

/// A tag that would lift a policy, or bring a mask that does not fit, stays behind. The policies come either way.
async fn with_former_tags(binder: &Binder, table: &Securable, former: &Securable) -> Result<Securable> {
    let tagged = |comes: &dyn Fn(&Name) -> bool| {
        let add = |own: &mut Tags, old: &Tags| {
            for (key, value) in old.iter().filter(|(key, _)| comes(key)) {
                own.entry(key.clone()).or_insert_with(|| value.clone());
            }
        };
        let mut record = table.object().clone();
        add(&mut record.tags, &former.tags);
        for column in &mut record.columns {
            if let Some(old) = former.columns.iter().find(|old| old.name.to_lowercase() == column.name.to_lowercase()) {
                add(&mut column.tags, &old.tags);
            }
        }
        table.with(record)
    };
    let is_unread = |key: &Name| readers_of_tag(binder.store(), table, key).is_ok_and(|readers| readers.is_empty());
    let (all, unread) = (tagged(&|_| true), tagged(&is_unread));
    let is_safe = all.object() == unread.object()
        || (require_policies_to_fit(binder.store(), table, &all).is_ok()
            && (binder.caller().decider().is_metastore_admin()? || only_restricts(binder, table, &all).await?));
    Ok(if is_safe { all } else { unread })
}
