//! `SHOW UNPROTECTED COPIES`: what lineage knows to be made from protected data, and has no filter or mask for it.

use std::collections::{BTreeMap, BTreeSet};

use lakewarden_audit::{Dataset, Direction};
use lakewarden_policies::*;

use crate::run::derivation::dataset;
use crate::run::show::Listing;
use crate::run::{Reply, Run};

impl Run {
    pub(in crate::run) fn show_unprotected_copies(&self) -> Result<Reply> {
        self.require_admin()?;
        // Each relation, with the columns that are masked for anyone. `None` stands for a row filter.
        let mut relations = BTreeMap::new();
        for relation in
            self.store().subtree(&self.load(METASTORE)?)?.into_iter().filter(|object| object.kind().is_relation())
        {
            let protected: BTreeSet<_> =
                self.policies_in_force(&relation)?.into_iter().map(|policy| policy.column).collect();
            relations.insert(relation.id.0, (relation, protected));
        }
        let mut found = BTreeSet::new();
        for (source, column) in
            relations.values().flat_map(|(source, protected)| protected.iter().map(move |column| (source, column)))
        {
            let (mut pending, mut seen) = (vec![(dataset(source), column.clone())], BTreeSet::new());
            while let Some((from, from_column)) = pending.pop() {
                for kept in self.engine.audit.flows_at(&[from], Direction::Downstream)? {
                    let into = match (&from_column, &kept.flow.columns) {
                        (None, None) => None,
                        (Some(name), Some((from, into))) if name.is(from) => Some(Name::new(into)?),
                        _ => continue,
                    };
                    let Dataset::Object { id, .. } = kept.target else { continue };
                    // A copy that was dropped has still passed the values on.
                    let copy = relations.get(&id);
                    if copy.is_some_and(|(_, protected)| protected.contains(&into)) || !seen.insert((id, into.clone()))
                    {
                        continue;
                    }
                    if let Some((copy, _)) = copy.filter(|(copy, _)| copy.kind().stores_rows()) {
                        found.insert((copy.full_name(), into.clone(), source.full_name(), column));
                    }
                    pending.push((kept.target, into));
                }
            }
        }
        let mut listing =
            Listing::new(&["table_name", "column_name", "lacks", "source_table_name", "source_column_name"]);
        for (copy, into, source, column) in found {
            let plain = |name: &Option<Name>| name.as_ref().map_or(String::new(), |name| name.as_str().to_owned());
            let lacks = if column.is_some() { "COLUMN_MASK" } else { "ROW_FILTER" };
            listing.add([copy, &plain(&into), &lacks, source, &plain(column)]);
        }
        listing.reply()
    }

    /// Whether lineage knows any of these relations to be made from the table, however indirectly.
    pub(in crate::run) fn descend_from(&self, mut relations: Vec<Dataset>, table: &Securable) -> Result<bool> {
        let mut seen = BTreeSet::new();
        while !relations.is_empty() {
            let flows = self.engine.audit.flows_at(&relations, Direction::Upstream)?.into_iter();
            let moves_values = flows.filter(|kept| kept.flow.columns.is_some());
            relations = moves_values.map(|kept| kept.flow.source).filter(|source| seen.insert(source.key())).collect();
        }
        Ok(seen.contains(&dataset(table).key()))
    }
}
