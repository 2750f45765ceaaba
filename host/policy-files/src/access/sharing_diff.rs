//! What recipients get through shares.

use std::collections::{BTreeMap, BTreeSet};

use lakewarden_policies::*;
use serde::Serialize;

use super::AccessIndex;

/// A table that a recipient gains, loses, or sees otherwise.
#[derive(Debug, Serialize)]
pub struct SharingChange {
    pub recipient: Name,
    /// `share.schema.table`
    pub shared_as: String,
    /// What is sent. `None` is nothing.
    pub before: Option<String>,
    pub after: Option<String>,
}

pub(super) fn changes(before: &AccessIndex, after: &AccessIndex) -> Result<Vec<SharingChange>> {
    let (before, after) = (before.sharing_diff()?, after.sharing_diff()?);
    let change = |key: &(Name, String)| {
        let ((recipient, shared_as), before, after) = (key.clone(), before.get(key).cloned(), after.get(key).cloned());
        (before != after).then_some(SharingChange { recipient, shared_as, before, after })
    };
    Ok(before.keys().chain(after.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect())
}

impl AccessIndex {
    fn sharing_diff(&self) -> Result<BTreeMap<(Name, String), String>> {
        let mut found = BTreeMap::new();
        for (share, details) in self.objects().iter().filter_map(|object| Some((object, object.share()?))) {
            let tables = details.tables(
                |item| Ok(self.object(item.object).ok()),
                |schema| Ok(self.below(schema.full_name()).to_vec()),
            )?;
            for recipient in details.recipients.iter().filter_map(|id| self.object(*id).ok()) {
                let Some(properties) = recipient.recipient() else { continue };
                let caller = Decider::of_recipient(self.facts.clone(), &recipient)?;
                let owner = caller.as_principal(share.owner)?;
                for ([schema, name], (table, item)) in &tables {
                    if !owner.enter()?.is_allowed() || !owner.check(Privilege::Select, table)?.is_allowed() {
                        continue;
                    }
                    let mut parts = vec![table.to_string()];
                    parts.extend(item.history.then(|| "with history".to_owned()));
                    parts.extend(match item.partition_filter(table, properties) {
                        Ok(filter) => filter.map(|filter| format!("where {}", filter.expression)),
                        Err(error) => Some(error.to_string()),
                    });
                    self.add_limits(&caller, &owner, table, &mut BTreeSet::new(), &mut parts)?;
                    if parts.iter().any(|part| part.contains("current_recipient")) {
                        parts.push(format!("properties {}", serde_json::json!(properties.properties)));
                    }
                    found.insert((recipient.name.clone(), format!("{}.{schema}.{name}", share.name)), parts.join("; "));
                }
            }
        }
        Ok(found)
    }

    /// The filters and masks that bind the recipient and the share's owner, on a table and on a view's sources.
    fn add_limits(
        &self,
        caller: &Decider,
        owner: &Decider,
        table: &Securable,
        seen: &mut BTreeSet<ObjectId>,
        parts: &mut Vec<String>,
    ) -> Result<()> {
        if !seen.insert(table.id) {
            return Ok(());
        }
        let binds_owner = !owner.may_inspect(table)?.is_allowed();
        for reader in [caller].into_iter().chain(binds_owner.then_some(owner)) {
            let found = match reader.restrictions(table) {
                Ok(found) => found,
                Err(error) => {
                    parts.push(error.to_string());
                    continue;
                }
            };
            let filters = found.filters.iter().map(|filter| (None, filter));
            for (column, with) in filters.chain(found.masks.iter().map(|mask| (Some(&mask.column), &mask.with))) {
                let what = column.map_or_else(
                    || format!("filter on {}", table.name),
                    |column| format!("mask on {}.{column}", table.name),
                );
                let part = self.spell(with, column, reader)?.map(|text| format!("{what}: {text}"));
                parts.extend(part.filter(|part| !parts.contains(part)));
            }
        }
        for source in table.body().into_iter().flat_map(|body| &body.relations) {
            if let Some(source) = Securable::find(&*self.facts, Kind::Table, source)? {
                self.add_limits(caller, owner, &source, seen, parts)?;
            }
        }
        Ok(())
    }
}
