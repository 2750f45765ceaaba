//! What a statement reads and what it makes from that: the audit's columns, and lineage.

use lakewarden_dialect::SessionZone;
use std::collections::{BTreeMap, BTreeSet};

use datafusion::logical_expr::LogicalPlan;
use lakewarden_audit::{Audit, Dataset, Direction, Flow, StoredFlow};
use lakewarden_catalog::Caller;
use lakewarden_interceptor::{Origins, Source};
use lakewarden_policies::*;
use lakewarden_storage::FileSet;

use crate::binder::Binder;
use crate::lineage::offered::{Arrivals, WriteTarget, offered_policies};
use crate::lineage::tags::Following;
use crate::stores::Stores;
use crate::tables::as_found;

#[derive(Clone, Default)]
pub struct Derivation {
    pub flows: BTreeSet<Flow>,
    pub tags: Following,
    /// The filters and masks that the rows bring along.
    pub policies: Vec<TablePolicy>,
    /// The sources that are read through a filter or mask.
    pub restricted: Vec<Dataset>,
}

pub fn dataset(object: &Securable) -> Dataset {
    let name = object.full_name().0.iter().map(|part| part.as_str().to_owned()).collect();
    Dataset::Object { id: object.id.0, kind: object.kind().keyword().to_owned(), name }
}

/// Files as a relation. They can only have been listed for someone who may read them.
pub fn plan_of_files(binder: &Binder, set: FileSet, zone: &SessionZone) -> Result<LogicalPlan> {
    if set.reads_times_from_text() && *zone != SessionZone::Utc {
        bail!(
            UnsupportedStatement,
            "Timestamps in CSV and JSON files are read only in UTC. SET TIME ZONE 'UTC', or read them as strings."
        );
    }
    let (paths, provider) = (set.paths(), set.provider());
    binder.opened().file_sets.push((provider.clone(), paths));
    binder.gate()?.callers_own(provider)
}

/// It also gives the audit the columns that the plan reads.
fn origins_of(binder: &Binder, plan: &LogicalPlan) -> Origins {
    let files: Vec<_> = binder.opened().file_sets.iter().map(|(provider, _)| provider.clone() as _).collect();
    let origins = Origins::of(plan, &files);
    let read = origins.outputs.iter().flatten().chain(&origins.touched).filter(|origin| !origin.is_implied).filter_map(
        |origin| {
            let Source::Relation(name) = &origin.source else { return None };
            Some(
                name.iter()
                    .chain([origin.column.as_ref()?])
                    .map(|part| sql::quote_name(part))
                    .collect::<Vec<_>>()
                    .join("."),
            )
        },
    );
    binder.caller().recorder().note(|action| action.columns.extend(read));
    origins
}

/// The full names of the columns, of tables and views, from which the plan's values are computed.
pub fn columns_behind(plan: &LogicalPlan) -> Result<Vec<FullName>> {
    let mut found = Vec::new();
    for origin in Origins::for_reader(plan).outputs.iter().flatten().filter(|origin| !origin.is_redundant) {
        if let (Source::Relation(table), Some(column)) = (&origin.source, &origin.column) {
            found.push(FullName(table.iter().chain([column]).map(|part| Name::new(part)).collect::<Result<_>>()?));
        }
    }
    Ok(found)
}

/// Which column holds values of which, from these objects on and through those that were dropped.
pub fn column_flows(audit: &Audit, objects: &[Securable]) -> Result<Vec<[(ObjectId, Name); 2]>> {
    let mut frontier: Vec<_> = objects.iter().filter(|object| object.kind().is_relation()).map(dataset).collect();
    let (mut seen, mut found) = (BTreeSet::from_iter(frontier.iter().map(Dataset::key)), BTreeSet::new());
    while !frontier.is_empty() {
        for StoredFlow { flow, target, .. } in audit.flows_at(&std::mem::take(&mut frontier), Direction::Downstream)? {
            if let (Dataset::Object { id: from, .. }, Dataset::Object { id: to, .. }, Some(columns)) =
                (&flow.source, &target, &flow.columns)
                && !flow.masked
            {
                found.insert([(ObjectId(*from), Name::new(&columns.0)?), (ObjectId(*to), Name::new(&columns.1)?)]);
            }
            frontier.extend(seen.insert(target.key()).then_some(target));
        }
    }
    Ok(found.into_iter().collect())
}

pub fn note_columns(binder: &Binder, plan: &LogicalPlan) {
    if binder.caller().recorder().is_audited() {
        origins_of(binder, plan);
    }
}

/// The plan's first columns go into `targets`. Any others only decide which rows do.
pub fn derivation_of<'a>(
    binder: &Binder,
    plan: &LogicalPlan,
    targets: impl IntoIterator<Item = &'a String>,
) -> Result<Derivation> {
    Ok(derive(binder, &origins_of(binder, plan), targets)?.0)
}

/// Whether a stored table with these rows would inherit a policy or a tag.
pub fn is_protected(binder: &Binder, plan: &LogicalPlan, columns: &[Column]) -> Result<bool> {
    let has_protected_source = !std::mem::take(&mut binder.opened().protected_rows).is_empty();
    let found =
        derivation_of_write(binder, WriteTarget::New, plan, &[columns.iter().map(|column| &column.name).collect()]);
    // Such as two masks that could not both be inherited.
    Ok(has_protected_source
        || found.map_or(true, |found| found.policies.len() + found.tags.0.len() + found.restricted.len() > 0))
}

/// As [`derivation_of`], for a write to a table. Each kind of row has its own targets.
pub fn derivation_of_write(
    binder: &Binder,
    table: WriteTarget,
    plan: &LogicalPlan,
    kinds: &[Vec<&String>],
) -> Result<Derivation> {
    if let Some(name) = binder.opened().protected_rows.first() {
        bail!(
            PolicyRestrictsOperation,
            "The {name} holds data whose policies and tags could not follow it into a stored table. Use a temporary view or a subquery."
        );
    }
    let origins = origins_of(binder, plan);
    let (mut found, relations) = derive(binder, &origins, kinds.iter().flatten().copied())?;
    let (mut outputs, mut arrivals) = (origins.outputs.iter(), Vec::<Arrivals>::new());
    for kind in kinds {
        let columns = kind.iter().zip(outputs.by_ref()).map(|(target, origins)| Ok((Name::new(target)?, origins)));
        arrivals.push(columns.collect::<Result<_>>()?);
    }
    found.policies = offered_policies(binder, &origins, &relations, &arrivals, table)?;
    found.restricted = origins.restricted.iter().filter_map(|source| relations.get(source)).map(dataset).collect();
    Ok(found)
}

/// It also gives the tables and views among the sources.
pub fn derive<'a, 'o>(
    binder: &Binder,
    origins: &'o Origins,
    targets: impl IntoIterator<Item = &'a String>,
) -> Result<(Derivation, BTreeMap<&'o Source, Securable>)> {
    let (mut found, mut sources, propagating) =
        (Derivation::default(), BTreeMap::new(), binder.store().propagating_tags()?);
    for origin in origins.touched.iter().filter(|origin| origin.column.is_none()) {
        let (relation, datasets) = datasets_of(binder, &origin.source)?;
        found.flows.extend(datasets.iter().map(|source| Flow {
            source: source.clone(),
            columns: None,
            direct: origin.direct,
            masked: false,
        }));
        sources.insert(&origin.source, (relation, datasets));
    }
    for (target, origins) in targets.into_iter().zip(&origins.outputs) {
        for (origin, column) in origins
            .iter()
            .filter(|origin| !origin.is_implied)
            .filter_map(|origin| Some((origin, origin.column.as_deref()?)))
        {
            let Some((relation, datasets)) = sources.get(&origin.source) else { continue };
            let columns = Some((column.to_owned(), target.to_lowercase()));
            found.flows.extend(datasets.iter().map(|source| Flow {
                source: source.clone(),
                columns: columns.clone(),
                direct: origin.direct,
                masked: !origin.passage.is_raw(),
            }));
            if let Some(relation) = relation {
                let renames = binder.opened().renames.get(&relation.id).cloned().unwrap_or_default();
                let today = renames.iter().filter(|(_, earlier)| earlier.is(column)).map(|(today, _)| today.as_str());
                today.chain([column]).try_for_each(|column| found.tags.add(target, relation, column, &propagating))?;
            }
        }
    }
    Ok((found, sources.into_iter().filter_map(|(source, (relation, _))| Some((source, relation?))).collect()))
}

/// With the columns that this statement found in its log.
pub fn as_opened(binder: &Binder, relation: Securable) -> Result<Securable> {
    let open = binder.opened().tables.get(&relation.id).cloned();
    open.map_or(Ok(relation.clone()), |open| as_found(binder.store(), &relation, &*open))
}

fn datasets_of(binder: &Binder, source: &Source) -> Result<(Option<Securable>, Vec<Dataset>)> {
    Ok(match source {
        Source::Relation(name) => {
            let name = FullName(name.iter().map(|part| Name::new(part)).collect::<Result<_>>()?);
            let relation = Securable::find(binder.store(), Kind::Table, &name)?;
            let relation = relation.map(|relation| as_opened(binder, relation)).transpose()?;
            (relation.clone(), relation.iter().map(dataset).collect())
        }
        Source::Files(position) => {
            let paths = binder.opened().file_sets.get(*position).map(|(_, paths)| paths.clone());
            (None, paths.into_iter().flatten().map(Dataset::Path).collect())
        }
    })
}

/// Every other statement waits while they are written, and their number can be the square of the columns'.
const MAX_COLUMN_FLOWS: usize = 5_000;

pub fn note_lineage(caller: &Caller, target: Dataset, replaces: bool, derivation: Derivation) {
    let (key, mut flows) = (target.key(), Vec::from_iter(derivation.flows));
    let is_own = |flow: &Flow| flow.source.key() == key;
    let moves_values = |flow: &Flow| flow.columns.as_ref().is_some_and(|(from, to)| from != to);
    // A table that is made from its own rows keeps what those were made from.
    let (replaces, feeds_itself) =
        (replaces && !flows.iter().any(is_own), flows.iter().any(|flow| is_own(flow) && moves_values(flow)));
    flows.retain(|flow| !is_own(flow) || moves_values(flow) || (feeds_itself && flow.columns.is_none()));
    // Rows that stay may be raw, and a view is masked only for some.
    let is_whole = replaces && !matches!(&target, Dataset::Object { kind, .. } if kind == Kind::View.keyword());
    flows.iter_mut().for_each(|flow| flow.masked &= is_whole);
    // They are in order, so of two that differ only in this, the raw one comes first and stays.
    flows.dedup_by(|later, first| {
        (&later.source, &later.columns, later.direct) == (&first.source, &first.columns, first.direct)
    });
    if flows.iter().filter(|flow| flow.columns.is_some()).count() > MAX_COLUMN_FLOWS {
        flows.retain(|flow| flow.columns.is_none());
        caller.notice(format!(
            "Its columns have over {MAX_COLUMN_FLOWS} sources in all, so lineage records only whole tables."
        ));
    }
    caller.recorder().wrote(target, replaces, flows);
}

/// A view reads its sources by name, so those that name this new or renamed relation are now made from it.
pub fn relink_views(stores: &Stores, relation: &Securable) -> Result<()> {
    let caller = stores.caller();
    let new = dataset(relation);
    let has_its_name = |source: &Dataset| matches!((source, &new), (Dataset::Object { name, .. }, Dataset::Object { name: own, .. }) if name == own);
    let named = lakewarden_metastore::Reference::Named(relation.kind(), relation.full_name());
    for id in stores.store().users_of(&named)?.into_iter().filter(|_| caller.recorder().is_audited()) {
        let view = dataset(&caller.load(id)?);
        let kept = stores.resources().audit.flows_at(std::slice::from_ref(&view), Direction::Upstream)?;
        let mut flows: Vec<_> = kept.into_iter().map(|kept| kept.flow).collect();
        let stale = flows.iter_mut().filter(|flow| has_its_name(&flow.source) && flow.source != new);
        if stale.map(|flow| flow.source = new.clone()).count() > 0 {
            caller.recorder().wrote(view, true, flows);
        }
    }
    Ok(())
}
