//! Tags that follow the data.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use lakewarden_policies::*;

use super::Run;
use super::attach::arrow_schema;

/// By target column and key: the tables that it is made from, each with its value.
#[derive(Clone, Default)]
pub(super) struct Following(BTreeMap<(Name, Name), Vec<(Securable, String)>>);

impl Following {
    pub(super) fn add(&mut self, target: &str, source: &Securable, column: &str, keys: &BTreeSet<Name>) -> Result<()> {
        let column = Name::new(column).ok().and_then(|column| source.column(&column));
        for (key, value) in column.iter().flat_map(|column| &column.tags).filter(|(key, _)| keys.contains(key)) {
            self.0.entry((Name::new(target)?, key.clone())).or_default().push((source.clone(), value.clone()));
        }
        Ok(())
    }

    /// Gives the columns the tags that they lack, and says whether there were any.
    pub(super) fn tag(&self, columns: &mut [Column]) -> Result<bool> {
        let mut changed = false;
        for ((name, key), sources) in &self.0 {
            let Some(column) = columns.iter_mut().find(|column| name.is(&column.name)) else {
                bail!(
                    PolicyRestrictsOperation,
                    "The new column {name} would hold its rows before it has its tag {key}. Add the column first, or drop the table."
                )
            };
            // A value that was set stands. Any writer could have planted one that followed.
            let own = column.tags.get(key);
            if own.is_some() && own != column.followed.get(key) {
                continue;
            }
            let mut values: BTreeSet<_> = sources.iter().map(|(_, value)| value).chain(own).cloned().collect();
            let Some(value) = values.pop_first().filter(|_| values.is_empty()) else {
                bail!(
                    PolicyConflict,
                    "The column {name} would be made from columns whose tag {key} has different values. Set that tag on the column of a table, and then INSERT."
                )
            };
            column.followed.insert(key.clone(), value.clone());
            changed |= column.tags.insert(key.clone(), value).is_none();
        }
        Ok(changed)
    }
}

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

impl Run {
    /// The scopes whose policies or rules read this key on the table.
    pub(super) fn readers_of_tag(&self, table: &Securable, key: &Name) -> Result<Vec<FullName>> {
        let reads = |scope: &&Securable| scope.policies.iter().any(|policy| policy.tag_keys().contains(&key));
        let scopes = table.chain().into_iter().filter(reads).map(|scope| scope.full_name().clone());
        let rules = self.store().rules_above(table)?;
        Ok(scopes
            .chain(rules.iter().filter(|rule| rule.tag_keys.contains(key)).map(|rule| rule.anchor.clone()))
            .collect())
    }

    /// A policy that reaches the source too has masked the values already, and must not mask them twice.
    pub(super) fn tag_view(&self, view: &Securable, columns: &mut [Column], following: &Following) -> Result<()> {
        for column in columns.iter_mut() {
            let followed = std::mem::take(&mut column.followed);
            column.tags.retain(|key, value| followed.get(key) != Some(value));
        }
        let mut needed = Following::default();
        for ((column, key), sources) in &following.0 {
            let scopes = self.readers_of_tag(view, key)?;
            if sources.iter().any(|(source, _)| scopes.iter().any(|scope| !source.full_name().0.starts_with(&scope.0)))
            {
                needed.0.insert((column.clone(), key.clone()), sources.clone());
            }
        }
        needed.tag(columns).map(drop)
    }

    /// The tags land before the rows do, and stay if the write fails. Call it after the last check.
    pub(super) async fn tag_before_writing(&self, table: &Securable, following: &Following) -> Result<()> {
        let mut tagged = table.object().clone();
        if following.0.is_empty() || !following.tag(&mut tagged.columns)? {
            return Ok(());
        }
        self.require_no_near_misses(&table.with(tagged.clone()))?;
        let readers = following.0.keys().map(|(_, key)| self.readers_of_tag(table, key)).collect::<Result<Vec<_>>>()?;
        if !readers.concat().is_empty() && !self.only_restricts(table, &table.with(tagged)).await? {
            bail!(
                PolicyRestrictsOperation,
                "The tags that follow these rows would lift a filter or mask of {table}, or bring one that does not fit. Nothing was written."
            );
        }
        let (writing, table) = self.record_to_update(table.id).await?;
        self.require_same_decisions_in(&writing)?;
        let mut record = table.object().clone();
        following.tag(&mut record.columns)?;
        let changes = following
            .0
            .keys()
            .map(|(column, key)| format!("the tag {key} follows into {}.{column}", table.full_name()));
        self.trace.note(|action| action.changes.extend(changes));
        writing.keep_record(&record).map(|()| self.store().catch_up(record))
    }

    /// A writer needs no right to set these tags, so they must neither show anyone more nor close the table to them.
    pub(super) async fn only_restricts(&self, before: &Securable, after: &Securable) -> Result<bool> {
        let (columns, mut fitting) = (arrow_schema(&after.columns)?, HashSet::new());
        for principal in self.store().principals()?.iter().filter(|principal| !principal.is_group()) {
            let reader = self.unobserved_as(principal.id)?;
            let Ok(old) = reader.caller.restrictions(before) else { continue };
            let Some(new) = reader.caller.restrictions(after).ok().filter(|new| keeps_all(&old, new)) else {
                return Ok(false);
            };
            let calls: Vec<_> =
                new.filters.iter().chain(new.masks.iter().map(|mask| &mask.with)).map(ToString::to_string).collect();
            if fitting.insert(calls) {
                let names = reader.policy_names(after, &new).await;
                if names.and_then(|names| reader.gate().is_restricted(&new, &names, &columns)).is_err() {
                    return Ok(false);
                }
            }
            tokio::task::consume_budget().await;
        }
        Ok(!escapes_a_policy(before, after))
    }
}
