//! `SHOW UNPROTECTED COPIES`: what lineage knows to be made from protected data, and has no filter or mask for it.

use std::collections::{BTreeMap, BTreeSet};

use lakewarden_audit::{Dataset, Direction};
use lakewarden_catalog::policies_in_force;
use lakewarden_policies::*;
use lakewarden_query::{Stores, dataset};

use crate::reply::{Listing, Reply};

/// A relation's id, and one of its columns or with `None` its rows.
type Node = (i64, Option<Name>);

pub(crate) fn show_unprotected_copies(stores: &Stores) -> Result<Reply> {
    stores.caller().require_metastore_admin()?;
    // Each relation, with the columns that are masked for anyone. `None` stands for a row filter.
    let mut relations = BTreeMap::new();
    for relation in stores
        .store()
        .subtree(&stores.caller().load(METASTORE)?)?
        .into_iter()
        .filter(|object| object.kind().is_relation())
    {
        let mut protected: BTreeSet<_> =
            policies_in_force(stores.store(), &relation)?.into_iter().map(|policy| policy.column).collect();
        // A generated column is hidden with its inputs.
        for column in &relation.columns {
            if column.generated_from.iter().any(|input| protected.contains(&Some(input.clone()))) {
                protected.insert(Some(Name::new(&column.name)?));
            }
        }
        relations.insert(relation.id.0, (relation, protected));
    }
    let (flows, mut found) = (flows_into(stores, &relations)?, BTreeSet::new());
    for (source, column) in
        relations.values().flat_map(|(source, protected)| protected.iter().map(move |column| (source, column)))
    {
        let (mut pending, mut seen) = (vec![(source.id.0, column.clone())], BTreeSet::new());
        while let Some(from) = pending.pop() {
            for to @ (id, into) in flows.get(&from).into_iter().flatten() {
                // A copy that was dropped has still passed the values on.
                let copy = relations.get(id);
                if copy.is_some_and(|(_, protected)| protected.contains(into)) || !seen.insert(to) {
                    continue;
                }
                if let Some((copy, _)) = copy.filter(|(copy, _)| copy.kind().stores_rows()) {
                    found.insert((copy.full_name(), into.clone(), source.full_name(), column));
                }
                pending.push(to.clone());
            }
        }
    }
    let mut listing = Listing::new(&["table_name", "column_name", "lacks", "source_table_name", "source_column_name"]);
    for (copy, into, source, column) in found {
        let plain = |name: &Option<Name>| name.as_ref().map_or(String::new(), |name| name.as_str().to_owned());
        let lacks = if column.is_some() { "COLUMN_MASK" } else { "ROW_FILTER" };
        listing.add([copy, &plain(&into), &lacks, source, &plain(column)]);
    }
    listing.reply()
}

/// All that leads into these relations. A source that is gone also counts as the one that has its name now.
fn flows_into<T>(stores: &Stores, relations: &BTreeMap<i64, (Securable, T)>) -> Result<BTreeMap<Node, Vec<Node>>> {
    let (mut flows, mut pending) =
        (BTreeMap::<_, Vec<_>>::new(), Vec::from_iter(relations.values().map(|(relation, _)| dataset(relation))));
    let mut seen: BTreeSet<_> = relations.keys().copied().collect();
    while !pending.is_empty() {
        for kept in stores.resources().audit.flows_at(&std::mem::take(&mut pending), Direction::Upstream)? {
            let (Dataset::Object { id, name, .. }, Dataset::Object { id: target, .. }) =
                (&kept.flow.source, &kept.target)
            else {
                continue;
            };
            let (from, into) = match &kept.flow.columns {
                Some((from, into)) => (Some(Name::new(from)?), Some(Name::new(into)?)),
                None => (None, None),
            };
            let name = FullName(name.iter().map(|part| Name::new(part)).collect::<Result<_>>()?);
            let successor = (!relations.contains_key(id)).then(|| Securable::find(stores.store(), Kind::Table, &name));
            for source in successor.transpose()?.flatten().map(|table| table.id.0).into_iter().chain([*id]) {
                flows.entry((source, from.clone())).or_default().push((*target, into.clone()));
            }
            pending.extend(seen.insert(*id).then(|| kept.flow.source.clone()));
        }
    }
    Ok(flows)
}

/// Whether lineage knows any of these relations to be made from the table, however indirectly.
pub(crate) fn descend_from(stores: &Stores, mut relations: Vec<Dataset>, table: &Securable) -> Result<bool> {
    let mut seen = BTreeSet::new();
    while !relations.is_empty() {
        let flows = stores.resources().audit.flows_at(&relations, Direction::Upstream)?.into_iter();
        let mut flows: Vec<_> = flows.map(|stored| stored.flow).collect();
        for staged in stores.tables().lineage().iter() {
            if relations.iter().any(|relation| relation.key() == staged.target.key()) {
                flows.extend(staged.flows.iter().cloned());
            }
        }
        let moves_values = flows.into_iter().filter(|flow| flow.columns.is_some());
        relations = moves_values.map(|flow| flow.source).filter(|source| seen.insert(source.key())).collect();
    }
    Ok(seen.contains(&dataset(table).key()))
}
