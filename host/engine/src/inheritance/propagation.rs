//! Tags that follow the data.

use std::collections::HashSet;

use lakewarden_catalog::{readers_of_tag, require_no_near_misses};
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_query::{Binder, Following, restricts};

use crate::context::StatementContext;
use crate::records::record_to_update;

/// Whether a change of columns' tags takes one out of a tag policy's reach.
fn escapes_a_policy(before: &Securable, after: &Securable) -> bool {
    let policies = before.chain().into_iter().flat_map(|scope| &scope.policies);
    policies.flat_map(|policy| &policy.matches).any(|found| {
        let mut pairs = before.columns.iter().zip(&after.columns);
        pairs.any(|(old, new)| found.condition.holds(&old.tags) && !found.condition.holds(&new.tags))
    })
}

fn keeps_all(before: &Restrictions, after: &Restrictions) -> bool {
    let has_mask = |old: &Mask| after.masks.iter().any(|new| new.column == old.column && new.with.same_as(&old.with));
    before.masks.iter().all(has_mask)
        && before.filters.iter().all(|old| after.filters.iter().any(|new| new.same_as(old)))
}

/// A policy that reaches the source too has masked the values already, and must not mask them twice.
pub(crate) fn tag_view(
    store: &Transaction,
    view: &Securable,
    columns: &mut [Column],
    following: &Following,
) -> Result<()> {
    for column in columns.iter_mut() {
        let followed = std::mem::take(&mut column.followed);
        column.tags.retain(|key, value| followed.get(key) != Some(value));
    }
    let mut needed = Following::default();
    for ((column, key), sources) in &following.0 {
        let scopes = readers_of_tag(store, view, key)?;
        if sources.iter().any(|(source, _)| scopes.iter().any(|scope| !source.full_name().0.starts_with(&scope.0))) {
            needed.0.insert((column.clone(), key.clone()), sources.clone());
        }
    }
    needed.tag(columns).map(drop)
}

/// The tags land before the rows do, and stay if the write fails. Call it after the last check.
pub(crate) async fn tag_before_writing(
    context: &StatementContext,
    table: &Securable,
    following: &Following,
) -> Result<()> {
    let mut tagged = table.object().clone();
    if following.0.is_empty() || !following.tag(&mut tagged.columns)? {
        return Ok(());
    }
    require_no_near_misses(context.store(), &table.with(tagged.clone()))?;
    let readers =
        following.0.keys().map(|(_, key)| readers_of_tag(context.store(), table, key)).collect::<Result<Vec<_>>>()?;
    if !readers.concat().is_empty() && !only_restricts(context.binder(), table, &table.with(tagged)).await? {
        bail!(
            PolicyRestrictsOperation,
            "The tags that follow these rows would lift a filter or mask of {table}, or bring one that does not fit. Nothing was written."
        );
    }
    let (writing, table) = record_to_update(context, table.id).await?;
    context.require_same_decisions_in(&writing)?;
    let mut record = table.object().clone();
    following.tag(&mut record.columns)?;
    let changes =
        following.0.keys().map(|(column, key)| format!("the tag {key} follows into {}.{column}", table.full_name()));
    context.caller().recorder().note(|action| action.changes.extend(changes));
    writing.keep_record(&record).map(|()| context.store().catch_up(record))
}

/// A writer needs no right to set these tags, so they must neither show anyone more nor close the table to them.
pub(crate) async fn only_restricts(binder: &Binder, before: &Securable, after: &Securable) -> Result<bool> {
    let mut fitting = HashSet::new();
    for principal in binder.store().principals()?.iter().filter(|principal| !principal.is_group()) {
        let reader = binder.unobserved_as(principal.id)?;
        let Ok(old) = reader.caller().decider().restrictions(before) else { continue };
        let Some(new) = reader.caller().decider().restrictions(after).ok().filter(|new| keeps_all(&old, new)) else {
            return Ok(false);
        };
        let calls: Vec<_> =
            new.filters.iter().chain(new.masks.iter().map(|mask| &mask.with)).map(ToString::to_string).collect();
        if fitting.insert(calls) && restricts(&reader, after, &new).await.is_err() {
            return Ok(false);
        }
        tokio::task::consume_budget().await;
    }
    Ok(!escapes_a_policy(before, after))
}
