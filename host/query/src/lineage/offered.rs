//! Works out what a plan's rows bring along into a table.

use crate::as_opened;
use std::collections::{BTreeMap, BTreeSet};

use lakewarden_catalog::{policies_in_force, superseded_of};
use lakewarden_interceptor::{Origin, Origins, Passage, Source};
use lakewarden_policies::*;
use lakewarden_storage::{TableMetadata, TableSnapshot};

use crate::binder::Binder;
use crate::restrictions::is_restricted_by;

/// The columns that one kind of row gets, each with its origins. Each clause of a `MERGE` is a kind of its own.
pub(crate) type Arrivals<'a> = Vec<(Name, &'a BTreeSet<Origin>)>;

/// The table that a statement writes to.
#[derive(Clone, Copy)]
pub enum WriteTarget<'a> {
    New,
    Existing(ObjectId),
    /// The plan reads it first, and changes those rows in place. These columns are set while others keep their values.
    Merged(ObjectId, &'a [Name]),
}

impl WriteTarget<'_> {
    fn is(self, table: ObjectId) -> bool {
        matches!(self, Self::Existing(id) | Self::Merged(id, _) if id == table)
    }
}

/// How the columns of one reading of a source arrive in one kind of row.
struct Moves<'a> {
    /// From which column, into which, and how.
    moves: Vec<(&'a str, &'a Name, &'a Passage)>,
    /// Those that only show which column equals which, and bring no values of their own.
    equalities: Vec<(&'a str, &'a Name, &'a Passage)>,
    /// A column's name today, and in an earlier version that the statement reads.
    renames: &'a [(Name, Name)],
}

impl<'a> Moves<'a> {
    fn of(reading: &Origin, arrivals: &'a Arrivals, renames: &'a [(Name, Name)]) -> Self {
        let moves = |is_redundant: bool| {
            let moves = arrivals.iter().flat_map(|(target, origins)| {
                let own = origins
                    .iter()
                    .filter(|origin| origin.reading == reading.reading && origin.source == reading.source);
                let own = own.filter(move |origin| origin.is_redundant == is_redundant);
                own.filter_map(move |origin| Some((origin.column.as_deref()?, target, &origin.passage)))
            });
            moves.filter(|(.., passage)| **passage != Passage::Counted).collect()
        };
        Self { moves: moves(false), equalities: moves(true), renames }
    }

    /// The target that holds a column unchanged. Its namesake is the first choice.
    fn unchanged(&self, column: &Name) -> Option<Name> {
        let kept = self
            .moves
            .iter()
            .chain(&self.equalities)
            .filter(|(from, _, passage)| column.is(from) && **passage == Passage::Unchanged);
        let is_certain = self.renames.iter().all(|(today, earlier)| today != column && earlier != column);
        kept.map(|(_, target, _)| *target).min_by_key(|target| *target != column).filter(|_| is_certain).cloned()
    }

    /// Whether each value from another row is from one that agrees with this row in the column.
    fn stays_within(&self, column: &Name) -> bool {
        self.moves.iter().all(|(.., passage)| match passage {
            Passage::Blended { within, .. } => within.contains(column.as_str()),
            _ => true,
        })
    }

    fn filter(&self, policy: &TablePolicy) -> TablePolicy {
        policy.moved(None, |column| self.unchanged(column).filter(|_| self.stays_within(column)))
    }

    /// One for each target that the masked column's raw values reach.
    fn masks(&self, policy: &TablePolicy, masked: &Name) -> Vec<TablePolicy> {
        let is_masked = |from: &str| {
            masked.is(from) || self.renames.iter().any(|(today, earlier)| today == masked && earlier.is(from))
        };
        let raw = self.moves.iter().filter(|(from, _, passage)| passage.is_raw() && is_masked(from));
        let mask = |(_, target, passage): &(&str, &Name, &Passage)| {
            let is_unchanged = matches!(passage, Passage::Unchanged | Passage::PartlyUnchanged);
            let arrives = |name: &Name| if name == masked { Some((*target).clone()) } else { self.unchanged(name) };
            policy.moved(Some((*target).clone()), |name| arrives(name).filter(|_| is_unchanged))
        };
        raw.map(mask).collect()
    }
}

/// What the sources offer to the target, which may be among them.
pub(crate) fn offered_policies(
    binder: &Binder,
    origins: &Origins,
    relations: &BTreeMap<&Source, Securable>,
    kinds: &[Arrivals],
    target: WriteTarget,
) -> Result<Vec<TablePolicy>> {
    let (mut offered, mut only_picking) = (Vec::new(), Vec::new());
    for (source, relation) in relations.iter().filter(|_| !kinds.is_empty()) {
        let (mut policies, renames) =
            (policies_in_force(binder.store(), relation)?, binder.opened().renames.get(&relation.id).cloned());
        if renames.is_some() {
            policies.extend(superseded_of(binder.store(), relation)?);
        }
        let renames = renames.unwrap_or_default();
        policies.extend(on_generated(binder, relation, &policies, &renames)?);
        let readings = origins.touched.iter().filter(|origin| origin.column.is_none() && origin.source == **source);
        for reading in readings.filter(|_| !policies.is_empty()) {
            let moves = kinds.iter().map(|kind| Moves::of(reading, kind, &renames));
            let moves: Vec<_> = moves.filter(|moves| !moves.moves.is_empty()).collect();
            let is_in_place = matches!(target, WriteTarget::Merged(id, _) if id == relation.id) && reading.reading == 1;
            for policy in &policies {
                let is_own = target.is(relation.id) || target.is(policy.source_id);
                match &policy.column {
                    None if is_in_place => {}
                    None if is_own => offered.extend(own_filter(
                        binder,
                        policy,
                        &moves,
                        target.is(policy.source_id) || stands_for_source(relation, policy),
                    )),
                    None if moves.is_empty() => only_picking.push(policy.moved(None, |_| None)),
                    None => offered.extend(moves.iter().map(|moves| moves.filter(policy))),
                    Some(masked) => {
                        // A column that takes its own values keeps its mask, and gets no other.
                        let home =
                            if target.is(relation.id) { policy.column.clone() } else { masked_at_source(policy) };
                        let masks = moves.iter().flat_map(|moves| moves.masks(policy, masked));
                        // After a replacement, a column is no longer generated.
                        offered.extend(masks.filter(|mask| !is_own || mask.column != home || mask.is_fallback));
                    }
                }
            }
        }
    }
    // As in `WHERE day > (SELECT max(day) FROM t)`, where the filter goes along with the rows themselves.
    only_picking.retain(|picking| !offered.iter().any(|other| other.is_same_policy(picking)));
    offered.extend(only_picking);
    if let WriteTarget::Merged(id, edited) = target {
        // With another `region`, a row that was copied would pass the filter with its old values.
        let is_edited = |policy: &&TablePolicy| {
            let reads = |name: &Name| policy.column.as_ref() != Some(name) && edited.contains(name);
            policy.columns().any(reads)
        };
        let copied = relations
            .values()
            .filter(|relation| relation.id == id)
            .flat_map(|table| table.inherited.iter().filter(|policy| !stands_for_source(table, policy)));
        let broken = copied.filter(is_edited).filter(|policy| !offered.iter().any(|other| other.repeats(policy)));
        let broken: Vec<_> = broken.map(|policy| policy.moved(policy.column.clone(), |_| None)).collect();
        offered.extend(broken);
    }
    for policy in &mut offered {
        let spares_writer = match policy.column {
            Some(_) => is_restricted_by(binder, binder.caller().decider(), policy),
            None => policy.arguments.is_none(),
        };
        policy.writer = policy.writer.or(spares_writer.then_some(binder.caller().decider().principal().id));
        policy.by_name = false;
    }
    Ok(offered)
}

/// What the masks come to on the generated columns of each version that is read.
fn on_generated(
    binder: &Binder,
    table: &Securable,
    policies: &[TablePolicy],
    renames: &[(Name, Name)],
) -> Result<Vec<TablePolicy>> {
    let (today, mut found) = (as_opened(binder, table.clone())?, Vec::new());
    let earlier = binder.opened().generated_earlier.get(&table.id).cloned().unwrap_or_default();
    for column in today.columns.iter().chain(&earlier).filter(|column| !column.generated_from.is_empty()) {
        let is_input = |masked: &Name| {
            let former = renames.iter().filter(|(today, _)| today == masked).map(|(_, earlier)| earlier);
            former.chain([masked]).any(|name| column.generated_from.contains(name))
        };
        let name = Name::new(&column.name)?;
        let masks = policies.iter().filter(|policy| policy.column.as_ref().is_some_and(is_input));
        found.extend(masks.map(|mask| mask.on_generated(name.clone())));
    }
    Ok(found)
}

/// A table's filter covers the rows that it takes from itself. It is offered only where that is not enough.
fn own_filter(binder: &Binder, policy: &TablePolicy, moves: &[Moves], is_source: bool) -> Vec<TablePolicy> {
    // Such a writer moves only values that they see, into rows that they see.
    if is_restricted_by(binder, binder.caller().decider(), policy) {
        return Vec::new();
    }
    // Whoever edits the source itself decides which rows pass, as long as no row gets another's values.
    let is_edit = |moves: &&Moves| is_source && policy.columns().all(|column| moves.stays_within(column));
    let moved = moves.iter().filter(|moves| !is_edit(moves)).map(|moves| moves.filter(policy));
    moved.filter(|moved| moved.arguments != policy.arguments).collect()
}

/// Whether another table that this statement reads has a filter or mask which looks at a column beside its own.
pub(crate) fn reads_policy_arguments(binder: &Binder, beside: &TableMetadata) -> Result<bool> {
    let is_other = |open: &dyn TableSnapshot| open.writable().is_none_or(|open| open.id() != beside.table_id());
    let tables: Vec<_> =
        binder.opened().tables.iter().filter(|(_, open)| is_other(&***open)).map(|(id, _)| *id).collect();
    for id in tables {
        let policies = policies_in_force(binder.store(), &binder.caller().load(id)?)?;
        if policies.iter().any(|policy| policy.inputs.len() > usize::from(policy.column.is_some())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the table is the policy's source, or has taken its place, and so is no copy.
fn stands_for_source(table: &Securable, policy: &TablePolicy) -> bool {
    policy.by_name || policy.source_id == table.id || policy.source == *table.full_name()
}

fn masked_at_source(mask: &TablePolicy) -> Option<Name> {
    Name::new(&mask.inputs.first()?.name).ok()
}
