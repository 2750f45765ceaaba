//! Keeps SQL from undoing what policy files manage, or from slipping out of their reach.

use std::fmt::Display;

use lakewarden_metastore::{Item, Transaction};
use lakewarden_policies::*;

use crate::in_force::may_reach;

pub fn require_unmanaged(store: &Transaction, item: Item, what: impl Display) -> Result<()> {
    match store.managed_at(&item)? {
        Some(place) => {
            bail!(ManagedByFiles, "Policy files manage this: {what}. Edit {place}, and run `lakewarden policy apply`.")
        }
        None => Ok(()),
    }
}

pub(crate) fn require_unnamed(store: &Transaction, item: Item, what: impl Display) -> Result<()> {
    match store.managed_at(&item)? {
        Some(place) => bail!(
            DependentObjects,
            "A policy file names {what}. Edit {place} first, and run `lakewarden policy apply`."
        ),
        None => Ok(()),
    }
}

/// Compares whole records, so that no statement can be overlooked.
pub fn refuse_undoing_files(store: &Transaction, old: &Securable, new: &Object) -> Result<()> {
    let (id, mut changed) = (old.id, Vec::new());
    let mut note =
        |differs: bool, item: Item, what: &dyn Display| changed.extend(differs.then(|| (item, what.to_string())));
    note(old.owner != new.owner, Item::Owner(id), &"the owner");
    note(old.bindings() != new.bindings(), Item::Bindings(id), &"the bindings");
    note(old.kind() == Kind::Workspace && old.properties != new.properties, Item::Object(id), &"the default catalog");
    note(old.row_filter != new.row_filter, Item::RowFilter(id), &"the row filter");
    note(old.kind() == Kind::Function && old.object() != new, Item::Object(id), &"the definition");
    note(old.kind().is_for_sharing() && old.details != new.details, Item::Object(id), &"the definition");
    for policy in &old.policies {
        note(
            !new.policies.contains(policy),
            Item::Policy(id, policy.name.clone()),
            &format_args!("the policy {}", policy.name),
        );
    }
    for (key, value) in &old.tags {
        note(new.tags.get(key) != Some(value), Item::Tag(id, None, key.clone()), &format_args!("the tag {key}"));
    }
    for before in old.columns.iter().filter(|column| column.mask.is_some() || !column.tags.is_empty()) {
        let name = Name::new(&before.name)?;
        let after = new.column(&name);
        let mask = after.and_then(|column| column.mask.as_ref());
        note(
            before.mask.as_ref() != mask,
            if before.id.is_some() && before.mask.as_ref() != mask {
                declared_mask(store, old, &name)?
            } else {
                Item::Mask(id, name.clone())
            },
            &format_args!("the mask on the column {name}"),
        );
        for (key, value) in &before.tags {
            let differs = after.and_then(|column| column.tags.get(key)) != Some(value);
            note(
                differs,
                Item::Tag(id, Some(name.clone()), key.clone()),
                &format_args!("the tag {key} on the column {name}"),
            );
        }
    }
    changed.into_iter().try_for_each(|(item, what)| require_unmanaged(store, item, format_args!("{what} of {old}")))
}

/// Files name a mask by its column. If that has no mask now, another writer has renamed it, and it may be this one.
fn declared_mask(store: &Transaction, table: &Securable, column: &Name) -> Result<Item> {
    let has_moved = |item: &Item| matches!(item, Item::Mask(id, name) if *id == table.id && table.column(name).is_none_or(|found| found.mask.is_none()));
    Ok(store.managed()?.into_keys().find(has_moved).unwrap_or_else(|| Item::Mask(table.id, column.clone())))
}

/// The place of a rule that reads this key on the object or below it, or of such a policy on one of `scopes`.
pub(crate) fn file_reading_tag(
    store: &Transaction,
    object: &Securable,
    key: &Name,
    scopes: &[Securable],
) -> Result<Option<String>> {
    for scope in scopes {
        for policy in scope.policies.iter().filter(|policy| policy.tag_keys().contains(&key)) {
            if let Some(place) = store.managed_at(&Item::Policy(scope.id, policy.name.clone()))? {
                return Ok(Some(place));
            }
        }
    }
    let overlaps = |rule: &Rule| rule.anchor.0.iter().zip(&object.full_name().0).all(|(left, right)| left == right);
    let rules = store.all_rules()?;
    Ok(rules.iter().find(|rule| rule.tag_keys.contains(key) && overlaps(rule)).map(|rule| rule.place.clone()))
}

pub(crate) fn rule_naming_column(store: &Transaction, table: &Securable, name: &Name) -> Result<Option<String>> {
    for rule in store.rules_above(table)? {
        if rule.uses_column(table.full_name(), name) && (rule.names(table) || may_reach(store, &rule, table, None)?) {
            return Ok(Some(format!("the rule {} ({})", rule.id, rule.place)));
        }
    }
    Ok(None)
}

/// What in the files reads, masks or tags a column.
pub(crate) fn file_using_column(
    store: &Transaction,
    table: &Securable,
    column: &Column,
    name: &Name,
) -> Result<Option<String>> {
    if let Some(rule) = rule_naming_column(store, table, name)? {
        return Ok(Some(rule));
    }
    for rule in store.rules_above(table)? {
        if may_reach(store, &rule, table, Some(column))? {
            return Ok(Some(format!("the rule {} ({})", rule.id, rule.place)));
        }
    }
    for key in column.tags.keys() {
        if let Some(place) = store.managed_at(&Item::Tag(table.id, Some(name.clone()), key.clone()))? {
            return Ok(Some(format!("a policy file ({place}) tags,")));
        }
    }
    Ok(None)
}

pub(crate) fn masks_for_a_rule(store: &Transaction, function: &Securable) -> Result<bool> {
    Ok(store.managed_at(&Item::NamedObject(function.id))?.is_some()
        && store.all_rules()?.iter().any(|rule| rule.mask.as_ref() == Some(function.full_name())))
}
