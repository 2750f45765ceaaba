//! Works out what a plan's rows bring along into a table.

use std::collections::{BTreeMap, BTreeSet};

use lakewarden_interceptor::{Origin, Origins, Passage, Source};
use lakewarden_policies::*;

use crate::run::Run;

/// The columns that one kind of row gets, each with its origins. Each clause of a `MERGE` is a kind of its own.
pub(in crate::run) type Arrivals<'a> = Vec<(Name, &'a BTreeSet<Origin>)>;

/// How the columns of one reading of a source arrive in one kind of row: from which, into which, and how.
struct Moves<'a>(Vec<(&'a str, &'a Name, &'a Passage)>);

impl<'a> Moves<'a> {
    fn of(reading: &Origin, arrivals: &'a Arrivals) -> Self {
        let moves = arrivals.iter().flat_map(|(target, origins)| {
            let own =
                origins.iter().filter(|origin| origin.reading == reading.reading && origin.source == reading.source);
            own.filter_map(move |origin| Some((origin.column.as_deref()?, target, &origin.passage)))
        });
        Self(moves.filter(|(.., passage)| **passage != Passage::Counted).collect())
    }

    /// The target that holds a column unchanged. Its namesake is the first choice.
    fn unchanged(&self, column: &Name) -> Option<Name> {
        let kept = self.0.iter().filter(|(from, _, passage)| column.is(from) && **passage == Passage::Unchanged);
        kept.map(|(_, target, _)| *target).min_by_key(|target| *target != column).cloned()
    }

    /// A value from another row may stay only if that row passes the filter whenever this one does.
    fn filter(&self, policy: &TablePolicy) -> TablePolicy {
        let is_shared = |column: &Name| {
            self.0.iter().all(|(.., passage)| match passage {
                Passage::Blended { within, .. } => within.contains(column.as_str()),
                _ => true,
            })
        };
        policy.moved(None, |column| self.unchanged(column).filter(|_| is_shared(column)))
    }

    /// One for each target that the masked column's raw values reach.
    fn masks(&self, policy: &TablePolicy, masked: &Name, source: &Object) -> Vec<TablePolicy> {
        // An earlier version can have the masked column under another name.
        let is_unknown =
            |from: &str| !from.starts_with('_') && Name::new(from).is_ok_and(|from| source.column(&from).is_none());
        let may_be_it =
            |from: &str| source.column(masked).is_some_and(|column| column.id.is_some()) && is_unknown(from);
        let raw = self.0.iter().filter(|(from, _, passage)| passage.is_raw() && (masked.is(from) || may_be_it(from)));
        let mask = |(from, target, passage): &(&str, &Name, &Passage)| {
            let is_unchanged = masked.is(from) && matches!(passage, Passage::Unchanged | Passage::PartlyMasked);
            let arrives = |name: &Name| if name == masked { Some((*target).clone()) } else { self.unchanged(name) };
            policy.moved(Some((*target).clone()), |name| arrives(name).filter(|_| is_unchanged))
        };
        raw.map(mask).collect()
    }
}

impl Run {
    /// What the sources offer to the table `target`, which may be among them. A new table has no id.
    pub(in crate::run) fn offered_policies(
        &self,
        origins: &Origins,
        relations: &BTreeMap<&Source, Securable>,
        kinds: &[Arrivals],
        target: Option<ObjectId>,
    ) -> Result<Vec<TablePolicy>> {
        let (mut offered, mut only_picking) = (Vec::new(), Vec::new());
        for (source, relation) in relations.iter().filter(|_| !kinds.is_empty()) {
            let policies = self.policies_in_force(relation)?;
            let readings = origins.touched.iter().filter(|origin| origin.column.is_none() && origin.source == **source);
            for reading in readings.filter(|_| !policies.is_empty()) {
                let moves: Vec<_> =
                    kinds.iter().map(|kind| Moves::of(reading, kind)).filter(|moves| !moves.0.is_empty()).collect();
                for policy in &policies {
                    // What a table takes from itself stays under its own filter, and in place under its own mask.
                    let is_own = [relation.id, policy.source_id].map(Some).contains(&target);
                    let home =
                        if target == Some(relation.id) { policy.column.clone() } else { masked_at_source(policy) };
                    match &policy.column {
                        None if is_own => {}
                        None if moves.is_empty() => only_picking.push(policy.moved(None, |_| None)),
                        None => offered.extend(moves.iter().map(|moves| moves.filter(policy))),
                        Some(masked) => {
                            let masks = moves.iter().flat_map(|moves| moves.masks(policy, masked, relation));
                            offered.extend(masks.filter(|mask| !is_own || mask.column != home));
                        }
                    }
                }
            }
        }
        // As in `WHERE day > (SELECT max(day) FROM t)`, where the filter goes along with the rows themselves.
        only_picking.retain(|picking| !offered.iter().any(|other| other.is_same_policy(picking)));
        offered.extend(only_picking);
        for policy in &mut offered {
            let spares_writer = match policy.column {
                Some(_) => self.is_restricted_by(&self.caller, policy),
                None => policy.arguments.is_none(),
            };
            policy.writer = policy.writer.or(spares_writer.then_some(self.caller.principal().id));
            policy.by_name = false;
        }
        Ok(offered)
    }
}

fn masked_at_source(mask: &TablePolicy) -> Option<Name> {
    Name::new(&mask.inputs.first()?.name).ok()
}
