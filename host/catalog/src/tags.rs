//! Changes to tags, which policies may read.

use lakewarden_metastore::{Reference, Transaction};
use lakewarden_policies::*;

use crate::caller::Caller;
use crate::governed_tags::require_may_assign;
use crate::managed::file_reading_tag;

/// The scopes whose policies or rules read this key on the table.
pub fn readers_of_tag(store: &Transaction, table: &Securable, key: &Name) -> Result<Vec<FullName>> {
    let reads = |scope: &&Securable| scope.policies.iter().any(|policy| policy.tag_keys().contains(&key));
    let scopes = table.chain().into_iter().filter(reads).map(|scope| scope.full_name().clone());
    let rules = store.rules_above(table)?;
    Ok(scopes.chain(rules.iter().filter(|rule| rule.tag_keys.contains(key)).map(|rule| rule.anchor.clone())).collect())
}

pub fn set_tags(
    caller: &Caller,
    target: &Securable,
    object: &mut Object,
    column: Option<Name>,
    changes: Vec<(Name, Option<String>)>,
) -> Result<()> {
    if let Some(column) = &column {
        object.column_mut(column)?.followed.retain(|key, _| changes.iter().all(|(changed, _)| changed != key));
    }
    let tags = object.tags_mut(column.as_ref())?;
    for (key, value) in changes {
        require_may_assign(caller, &key, value.as_deref())?;
        let scopes = scopes_reading_tag(caller.store(), target, &key)?;
        if let Some(place) = file_reading_tag(caller.store(), target, &key, &scopes)? {
            caller.require_metastore_admin().map_err(|error| {
                error.class.error(format_args!("A policy file ({place}) reads the tag {key}, and {}", error.message))
            })?;
        }
        if let Some(value) = &value {
            require_no_near_miss(caller.store(), target, &scopes, &key, value)?;
        }
        for scope in scopes {
            let verdict = caller.decider().check(Privilege::Manage, &scope)?;
            caller.enforce(verdict).map_err(|error| {
                error.class.error(format_args!("A policy on {scope} reads the tag {key}, and {}", error.message))
            })?;
        }
        match value {
            Some(value) => require_tag_value(&value).map(|()| tags.insert(key, value))?,
            None => tags.remove(&key),
        };
    }
    Ok(())
}

/// For tags that nobody has typed here, since they came with the rows or the name.
pub fn require_no_near_misses(store: &Transaction, table: &Securable) -> Result<()> {
    let rules = store.rules_above(table)?;
    let of_rules = rules.iter().filter(|rule| !rule.tag_keys.is_empty()).map(|rule| TestedValues::of_rule(rule));
    let of_policies =
        table.chain().into_iter().flat_map(|scope| &scope.policies).map(|policy| Ok(TestedValues::of_policy(policy)));
    of_policies
        .chain(of_rules)
        .try_for_each(|tested| tested?.near_misses(table).pop().map_or(Ok(()), |(.., error)| Err(error)))
}

/// `scopes` are those with a policy that reads the key.
fn require_no_near_miss(
    store: &Transaction,
    object: &Securable,
    scopes: &[Securable],
    key: &Name,
    value: &str,
) -> Result<()> {
    let overlaps = |rule: &Rule| rule.anchor.0.iter().zip(&object.full_name().0).all(|(left, right)| left == right);
    let rules = store.all_rules()?;
    let of_rules = rules
        .iter()
        .filter(|rule| rule.tag_keys.contains(key) && overlaps(rule))
        .map(|rule| TestedValues::of_rule(rule));
    let of_policies = scopes.iter().flat_map(|scope| &scope.policies).map(|policy| Ok(TestedValues::of_policy(policy)));
    of_policies.chain(of_rules).try_for_each(|tested| tested?.require_no_near_miss(key, value, object.full_name()))
}

/// Scopes above the object, or below it since tags inherit, with a policy that reads this key.
fn scopes_reading_tag(store: &Transaction, object: &Securable, key: &Name) -> Result<Vec<Securable>> {
    let holds = |outer: &Securable, inner: &Securable| inner.chain().iter().any(|link| link.id == outer.id);
    let scopes = store.users_of(&Reference::Tag(key))?.into_iter().map(|id| Securable::load(store, id));
    Ok(scopes
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .filter(|scope| holds(scope, object) || holds(object, scope))
        .collect())
}

/// A notice, if a tag policy reaches a column at or below the object that its function does not fit.
pub fn first_misfit(caller: &Caller, changed: &Securable) -> Result<Option<String>> {
    if changed.chain().iter().all(|scope| scope.policies.is_empty()) {
        return Ok(None);
    }
    for table in caller.store().subtree(changed)?.iter().filter(|object| object.kind().is_relation()) {
        for (scope, policy) in
            table.chain().into_iter().flat_map(|scope| scope.policies.iter().map(move |policy| (scope, policy)))
        {
            let found = TablePolicy::of_tag_policy(table, scope, policy)?;
            if let Some(cause) = found.iter().find_map(|found| found.require_fit(caller.store(), table).err())
                && caller.decider().may_inspect(scope)?.is_allowed()
            {
                return Ok(Some(format!(
                    "The policy {} closes {table} to those whom it reaches. {}",
                    policy.name, cause.message
                )));
            }
        }
    }
    Ok(None)
}
