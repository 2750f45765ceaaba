//! Keeps policies, keys and shares on their columns and tables when those get other names.

use crate::dependents::require_name_unused;
use lakewarden_policies::*;

use crate::caller::Caller;
use crate::dependents::lookup_reader;
use crate::in_force::policies_in_force;
use crate::keys::{is_named, keys_of};
use crate::managed::{refuse_undoing_files, rule_naming_column};

/// Each column's name before and after.
type Renames = [(Name, Name)];

fn renamed(name: &Name, renames: &Renames) -> Name {
    renames.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).clone()
}

/// The columns that have another name in `new`, which is another version of the table.
pub fn renames_between(old: &[Column], new: &[Column]) -> Result<Vec<(Name, Name)>> {
    let pairs = old.iter().filter_map(|own| Some((own, new.iter().find(|other| other.is_stored_as(own))?)));
    let mut names =
        pairs.map(|(old, new)| Ok((Name::new(&old.name)?, Name::new(&new.name)?))).collect::<Result<Vec<_>>>()?;
    names.retain(|(old, new)| old != new);
    Ok(names)
}

/// Refuses unless each filter and mask that reaches `old` does the same on `new`.
pub fn require_policies_to_follow(caller: &Caller, old: &Securable, new: &Securable, renames: &Renames) -> Result<()> {
    let store = caller.store();
    for (name, column) in renames.iter().filter_map(|(name, _)| Some((name, old.column(name)?))) {
        if let Some(reader) = rule_naming_column(store, old, name)?.or(lookup_reader(caller, old, name)?) {
            bail!(DependentObjects, "The column {} of {old} must keep its name, since {reader} uses it.", column.name);
        }
    }
    renames.iter().try_for_each(|(_, name)| require_name_unused(caller, old, name))?;
    refuse_undoing_files(store, old, new)?;
    let after = policies_in_force(store, new)?;
    for policy in policies_in_force(store, old)? {
        let column = policy.column.as_ref().map(|name| renamed(name, renames));
        let arguments =
            policy.arguments.as_ref().map(|names| names.iter().map(|name| renamed(name, renames)).collect());
        let source =
            |policy: &TablePolicy| (policy.source_id, policy.scope, policy.call.as_ref().map(|call| call.function));
        let is_it = |other: &TablePolicy| {
            source(other) == source(&policy)
                && (&other.audience, &other.column, &other.arguments) == (&policy.audience, &column, &arguments)
        };
        if !after.iter().any(is_it) {
            bail!(DependentObjects, "That would lift {} on {old}. Change the policy first.", policy.describe(store)?);
        }
    }
    Ok(())
}

/// The records of the shares, and of the tables with a foreign key, that name the renamed columns, with the new names.
pub fn records_following(caller: &Caller, table: &Securable, renames: &Renames) -> Result<Vec<Object>> {
    let is_renamed = |name: &str| renames.iter().any(|(old, _)| old.is(name));
    let in_key = keys_of(table)
        .iter()
        .filter(|key| is_named(key, None))
        .flat_map(|key| &key.columns)
        .any(|name| is_renamed(name.as_str()));
    let in_partitions =
        table.table().is_some_and(|details| details.partition_columns.iter().any(|name| is_renamed(name)));
    let mut found = Vec::new();
    for object in if in_key || in_partitions { caller.store().objects()? } else { Vec::new() } {
        let (mut record, follow) = (Object::clone(&object), |name: &mut Name| *name = renamed(name, renames));
        match &mut record.details {
            Details::Share(share) => {
                let items = share.items.iter_mut().filter(|item| item.object == table.id);
                items.flat_map(|item| item.partitions.iter_mut().flatten()).for_each(|test| follow(&mut test.column))
            }
            Details::Table(other) if object.id != table.id => {
                let references = other.keys.iter_mut().filter_map(|key| key.references.as_mut());
                references.filter(|(id, _)| *id == table.id).flat_map(|(_, columns)| columns).for_each(follow)
            }
            _ => {}
        }
        if record != *object {
            refuse_undoing_files(caller.store(), &caller.load(object.id)?, &record)?;
            found.push(record);
        }
    }
    Ok(found)
}

/// Refuses to move a table or view out from under a policy, a `DENY` or a rule of its schema.
pub(crate) fn require_protection_to_move(caller: &Caller, old: &Securable, new: &Securable) -> Result<()> {
    let (Some(from), Some(to)) = (old.parent(), new.parent()) else { return Ok(()) };
    let (store, theirs) = (caller.store(), caller.store().grants_on(to.id)?);
    if let Some((principal, grant)) =
        store.grants_on(from.id)?.into_iter().find(|own| own.1.effect == Effect::Deny && !theirs.contains(own))
    {
        let principal = store.principal(principal)?.name.clone();
        bail!(
            DependentObjects,
            "That would lift the DENY of {} to {principal} on {from}. Put the same on {to} first.",
            grant.privilege
        );
    }
    let after = store.rules_above(new)?;
    for rule in store.rules_above(old)? {
        // A rule that reaches both can still tell them apart, in ways that only its text shows.
        if !caller.decider().is_metastore_admin()? || (rule.forbids && after.iter().all(|other| other.id != rule.id)) {
            bail!(
                DependentObjects,
                "The rule {} ({}) covers {old} where it is. Only admins may move it, and not out from under a forbid.",
                rule.id,
                rule.place
            );
        }
    }
    require_policies_to_follow(caller, old, new, &[])
}
