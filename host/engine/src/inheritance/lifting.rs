//! Who may take an inherited filter or mask away.

use std::collections::{BTreeMap, HashSet};

use lakewarden_catalog::{Caller, dropped_as_seen_by, forget_dropped_functions, policies_in_force};
use lakewarden_metastore::{Reference, Transaction};
use lakewarden_policies::*;
use lakewarden_query::{Binder, is_restricted_by};

pub(crate) const INHERIT_POLICIES: &str = "lakewarden.inheritPolicies";

/// Whether the properties turn inheritance off. A slip in the key or the value is an error.
pub(crate) fn stops_inheriting(properties: &BTreeMap<String, String>) -> Result<bool> {
    let mut stops = false;
    for (key, value) in properties.iter().filter(|(key, _)| key.to_lowercase().starts_with("lakewarden.inherit")) {
        if key != INHERIT_POLICIES {
            bail!(InvalidArgument, "There is no property {key}. Write '{INHERIT_POLICIES}'.");
        }
        stops = match value.trim().to_lowercase().parse::<bool>() {
            Ok(inherits) => !inherits,
            Err(_) => bail!(InvalidArgument, "The property {INHERIT_POLICIES} is true or false."),
        };
    }
    Ok(stops)
}

/// A policy of a schema, a catalog or a file binds the source's owner too, so it takes the manager of that.
pub(crate) fn manages_policy(store: &Transaction, principal: &Decider, policy: &TablePolicy) -> Result<bool> {
    Ok(match store.holds_object(policy.scope)? {
        true => principal.may_inspect(&Securable::load(store, policy.scope)?)?.is_allowed(),
        false => principal.acts_as(policy.scope_owner) || principal.is_metastore_admin()?,
    })
}

pub(crate) fn may_lift(binder: &Binder, principal: &Decider, policy: &TablePolicy) -> Result<bool> {
    let manages = manages_policy(binder.store(), principal, policy)?;
    if manages || is_restricted_by(binder, principal, policy) {
        return Ok(manages);
    }
    if let Some(source) = binder.store().load_if_there(policy.source_id)? {
        return reads_all_of(binder, principal, source);
    }
    if let Some((decider, source)) = dropped_as_seen_by(binder.caller(), principal, policy.source_id)?
        && reads_all_of(binder, &decider, source)?
    {
        return Ok(true);
    }
    // Whoever may create a table could take the name, so its owner must be one who could lift the policy.
    let Some(successor) = Securable::find(binder.store(), Kind::Table, &policy.source)? else { return Ok(false) };
    Ok(manages_policy(binder.store(), &principal.as_principal(successor.owner)?, policy)?
        && reads_all_of(binder, principal, successor)?)
}

fn reads_all_of(binder: &Binder, principal: &Decider, source: Securable) -> Result<bool> {
    let mut policies = policies_in_force(binder.store(), &source)?;
    forget_dropped_functions(binder.store(), &mut policies)?;
    Ok(policies.iter().all(|other| !is_restricted_by(binder, principal, other))
        && may_read(binder.store(), principal, source)?)
}

/// By itself or through a view. A policy that does not name someone without any access has not exempted them.
fn may_read(store: &Transaction, principal: &Decider, source: Securable) -> Result<bool> {
    let (mut pending, mut seen) = (vec![source], HashSet::new());
    while let Some(relation) = pending.pop() {
        if principal.check(Privilege::Select, &relation)?.is_allowed() {
            return Ok(true);
        }
        for id in store.users_of(&Reference::Named(relation.kind(), relation.full_name()))? {
            pending
                .extend(Some(Securable::load(store, id)?).filter(|user| user.kind() == Kind::View && seen.insert(id)));
        }
    }
    Ok(false)
}

/// Whoever set the table's property speaks only for the policies that they may lift.
pub(crate) fn is_lifted_for(binder: &Binder, table: &Securable, policy: &TablePolicy) -> Result<bool> {
    let is_set = stops_inheriting(&table.properties) == Ok(true);
    let Some(id) = table.table().and_then(|table| table.lifted_by).filter(|_| is_set) else { return Ok(false) };
    let is_active = binder.store().holds_principal(id)? && !binder.store().principal(id)?.deactivated;
    let is_lifted = is_active && may_lift(binder, &binder.caller().decider().as_principal(id)?, policy)?;
    if is_lifted {
        note_lifted(binder.caller(), table, policy)?;
    }
    Ok(is_lifted)
}

fn note_lifted(caller: &Caller, table: &Securable, policy: &TablePolicy) -> Result<()> {
    let change = format!("{} is lifted on {table}", policy.describe(caller.store())?);
    caller
        .recorder()
        .note(|action| action.changes.extend(Some(change).filter(|change| !action.changes.contains(change))));
    Ok(())
}

pub(crate) fn require_may_lift(binder: &Binder, table: &Securable, policies: &[TablePolicy]) -> Result<()> {
    for policy in policies {
        if !may_lift(binder, binder.caller().decider(), policy)? {
            bail!(
                PermissionDenied,
                "The {table} inherits {}. Only someone who manages that source's policy, or whom nothing there restricts, may lift it.",
                policy.describe(binder.store())?
            );
        }
    }
    policies.iter().try_for_each(|policy| note_lifted(binder.caller(), table, policy))
}

/// Takes off the inherited masks of a column, or with none the inherited row filters.
pub(crate) fn lift(binder: &Binder, table: &Securable, record: &mut Object, column: Option<&Name>) -> Result<()> {
    let lifted: Vec<_> = record.inherited.extract_if(.., |policy| policy.column.as_ref() == column).collect();
    require_may_lift(binder, table, &lifted)
}

/// A new mask replaces an inherited one, and a new filter one that came with the name, if the caller may lift that.
pub(crate) fn replace_inherited(
    binder: &Binder,
    table: &Securable,
    record: &mut Object,
    column: Option<&Name>,
) -> Result<()> {
    let caller = binder.caller();
    let mut staying = Vec::new();
    for policy in std::mem::take(&mut record.inherited) {
        let is_rival = policy.column.as_ref() == column;
        if is_rival && (column.is_some() || policy.by_name) && may_lift(binder, caller.decider(), &policy)? {
            note_lifted(caller, table, &policy)?;
        } else {
            staying.extend(is_rival.then(|| policy.describe(binder.store())).transpose()?);
            record.inherited.push(policy);
        }
    }
    if !staying.is_empty() {
        caller.notice(format!("The {table} has inherited {}, which applies as well.", staying.join(" and ")));
    }
    Ok(())
}

/// Once all rows are replaced, a source's policy as it came this time takes the place of what came before.
pub(crate) fn supersede(binder: &Binder, record: &mut Object, offered: &[TablePolicy]) -> Result<()> {
    // Whoever the new one spares could otherwise read the earlier versions.
    let spares_no_other =
        |policy: &&TablePolicy| policy.writer.is_none_or(|writer| writer == binder.caller().decider().principal().id);
    for policy in std::mem::take(&mut record.inherited) {
        let is_outdated = offered.iter().filter(spares_no_other).any(|other| other.has_origin_of(&policy))
            && !offered.iter().any(|other| other.repeats(&policy));
        if !is_outdated || !may_lift(binder, binder.caller().decider(), &policy)? {
            record.inherited.push(policy);
        } else if !record.superseded.iter().any(|known| known.repeats(&policy)) {
            record.superseded.push(policy);
        }
    }
    Ok(())
}

/// For a statement that sets the property to false, or that sets or unsets it otherwise.
pub(crate) fn set_inheriting(binder: &Binder, table: &Securable, record: &mut Object, stops: bool) -> Result<()> {
    if stops {
        // What came with the name in spite of the property stays when a replacement repeats that.
        let is_repeated = table.table().is_some_and(|details| details.lifted_by.is_some());
        let lifted: Vec<_> = record.inherited.extract_if(.., |policy| !(is_repeated && policy.by_name)).collect();
        require_may_lift(binder, table, &lifted)?;
    }
    if let Details::Table(details) = &mut record.details {
        details.lifted_by = stops.then_some(binder.caller().decider().principal().id);
    }
    Ok(())
}
