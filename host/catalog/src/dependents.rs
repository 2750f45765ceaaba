//! Finds the policies that a drop, a rename or a change of columns would break.

use crate::readers::subquery_naming;
use std::collections::{BTreeMap, HashSet};

use lakewarden_metastore::{Item, Reference, Transaction};
use lakewarden_policies::sql::{Lexed, Token};
use lakewarden_policies::*;

use crate::caller::Caller;
use crate::governed_tags::require_may_assign;
use crate::managed::{file_using_column, masks_for_a_rule, require_unnamed};
use crate::placement::require_distinct;

/// Objects whose filters, masks or policies rest on this one, however indirectly.
///
/// Attachments hold their function by id, so with `by_name_only` they do not count as direct users.
pub fn policies_using(store: &Transaction, object: &Securable, by_name_only: bool) -> Result<Vec<Securable>> {
    let (mut holders, mut seen) = (BTreeMap::new(), HashSet::new());
    let mut pending = vec![object.clone()];
    while let Some(used) = pending.pop() {
        if used.kind() == Kind::Function && !(by_name_only && used.id == object.id) {
            for id in store.users_of(&Reference::Object(used.id))? {
                holders.insert(id, Securable::load(store, id)?);
            }
            if masks_for_a_rule(store, &used)? {
                holders.insert(used.id, used.clone());
            }
        }
        for id in store.users_of(&Reference::Named(used.kind(), used.full_name()))? {
            if seen.insert(id) {
                pending.push(Securable::load(store, id)?);
            }
        }
    }
    Ok(holders.into_values().collect())
}

pub(crate) fn refuse_breaking_rename(caller: &Caller, object: &Securable) -> Result<()> {
    for renamed in caller.store().subtree(object)? {
        for item in [Item::NamedObject(renamed.id), Item::Object(renamed.id)] {
            if caller.store().managed_at(&item)?.is_some() {
                require_unnamed(caller.store(), item, caller.visible_list(vec![renamed.clone()])?)?;
            }
        }
        let holders = policies_using(caller.store(), &renamed, true)?;
        if !holders.is_empty() {
            bail!(
                DependentObjects,
                "A policy on {} uses {renamed} by its name. Change the policy first.",
                caller.visible_list(holders)?
            );
        }
    }
    Ok(())
}

/// New columns for an existing table or view, with the masks and tags that their namesakes had.
pub fn carry_over(caller: &Caller, old: &Securable, mut columns: Vec<Column>) -> Result<Vec<Column>> {
    require_distinct(columns.iter().map(|column| column.name.as_str()))?;
    if !old.columns.is_empty() && !policies_using(caller.store(), old, false)?.is_empty() {
        for column in &columns {
            let name = Name::new(&column.name)?;
            if old.column(&name).is_none() {
                require_name_unused(caller, old, &name)?;
            }
        }
    }
    for before in &old.columns {
        let name = Name::new(&before.name)?;
        match columns.iter_mut().find(|column| name.is(&column.name)) {
            Some(after) => {
                (after.mask, after.tags) = (before.mask.clone(), before.tags.clone());
                after.followed.clone_from(&before.followed);
            }
            None => {
                // Older versions would give its values without the tag.
                let propagating = caller.store().propagating_tags()?;
                if let Some(key) = before.tags.keys().find(|key| old.kind().stores_rows() && propagating.contains(key))
                {
                    bail!(
                        DependentObjects,
                        "The column {name} of {old} must stay while it has the propagating tag {key}. Unset that, or drop the table."
                    );
                }
                for key in before.tags.keys().filter(|_| old.kind().stores_rows()) {
                    require_may_assign(caller, key, None)?;
                }
                if let Some(reader) = reader_of(caller, old, before, &name)? {
                    bail!(DependentObjects, "The column {name} of {old} must stay: {reader} reads or masks it.");
                }
            }
        }
    }
    Ok(columns)
}

fn reader_of(caller: &Caller, table: &Securable, column: &Column, name: &Name) -> Result<Option<String>> {
    let attached = table.row_filter.iter().chain(table.columns.iter().filter_map(|column| column.mask.as_ref()));
    let mut readers =
        column.mask.iter().chain(attached.filter(|call| call.arguments.contains(&Argument::Column(name.clone()))));
    if let Some(call) = readers.next() {
        return Ok(Some(caller.load(call.function)?.to_string()));
    }
    if let Some(policy) = table.inherited.iter().find(|policy| policy.columns().any(|used| used == name)) {
        let lift = if policy.column.is_some() { "DROP MASK" } else { "DROP ROW FILTER" };
        return Ok(Some(format!("until {lift} lifts it, {}", policy.describe(caller.store())?)));
    }
    if let Some(reader) = file_using_column(caller.store(), table, column, name)? {
        return Ok(Some(reader));
    }
    for scope in table.chain() {
        let mut policies = scope.policies.iter();
        if let Some(policy) =
            policies.find(|policy| policy.matches.iter().any(|found| found.condition.holds(&column.tags)))
        {
            return Ok(Some(format!("the policy {} on {scope}", policy.name)));
        }
    }
    lookup_reader(caller, table, name)
}

/// In a subquery of a policy or view, a new column would take the place of a parameter or another table's column of that name.
pub fn require_name_unused(caller: &Caller, table: &Securable, name: &Name) -> Result<()> {
    match lookup_reader(caller, table, name)?.or(subquery_naming(caller, table, name)?) {
        Some(reader) => bail!(
            DependentObjects,
            "The {table} cannot get a column {name}, since {reader} reads it and uses that name for something else."
        ),
        None => Ok(()),
    }
}

/// A policy that looks rows up in the table, and names the column.
pub(crate) fn lookup_reader(caller: &Caller, table: &Securable, name: &Name) -> Result<Option<String>> {
    for id in caller.store().users_of(&Reference::Named(table.kind(), table.full_name()))? {
        let user = caller.load(id)?;
        let body = Lexed::new(user.body().map_or("", |body| &body.text))?;
        let names_it = user.column(name).is_some()
            || body.tokens().any(|token| matches!(token, Token::Word(word) if name.is(&word.value)));
        if names_it && !policies_using(caller.store(), &user, false)?.is_empty() {
            return Ok(Some(format!("a policy, through {},", caller.visible_list(vec![user])?)));
        }
    }
    Ok(None)
}
