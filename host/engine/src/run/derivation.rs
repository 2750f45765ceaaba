//! What a statement reads and what it makes from that: the audit's columns, and lineage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use lakewarden_audit::{Dataset, Direction, Flow};
use lakewarden_interceptor::{Origins, Source};
use lakewarden_policies::*;

use super::Run;
use super::inheritance::{Arrivals, WriteTarget};
use super::propagation::Following;
use super::row_rules::Destination;
use crate::files::FileSet;

#[derive(Default)]
pub(super) struct Derivation {
    flows: BTreeSet<Flow>,
    pub(super) tags: Following,
    /// The filters and masks that the rows bring along.
    pub(super) policies: Vec<TablePolicy>,
    /// The sources that are read through a filter or mask.
    restricted: Vec<Dataset>,
}

pub(super) fn dataset(object: &Securable) -> Dataset {
    let name = object.full_name().0.iter().map(|part| part.as_str().to_owned()).collect();
    Dataset::Object { id: object.id.0, kind: object.kind().keyword().to_owned(), name }
}

impl Run {
    pub(super) fn provider_of(&self, set: FileSet) -> Arc<dyn TableProvider> {
        let (paths, provider) = (set.paths(), set.provider());
        self.opened().file_sets.push((provider.clone(), paths));
        provider
    }

    /// It also gives the audit the columns that the plan reads.
    fn origins(&self, plan: &LogicalPlan) -> Origins {
        let files: Vec<_> = self.opened().file_sets.iter().map(|(provider, _)| provider.clone()).collect();
        let origins = Origins::of(plan, &files);
        let read =
            origins.outputs.iter().flatten().chain(&origins.touched).filter(|origin| !origin.is_implied).filter_map(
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
        self.trace.note(|action| action.columns.extend(read));
        origins
    }

    pub(super) fn note_columns(&self, plan: &LogicalPlan) {
        if self.trace.is_audited() {
            self.origins(plan);
        }
    }

    /// The plan's first columns go into `targets`. Any others only decide which rows do.
    pub(super) fn derivation<'a>(
        &self,
        plan: &LogicalPlan,
        targets: impl IntoIterator<Item = &'a String>,
    ) -> Result<Derivation> {
        Ok(self.derive(&self.origins(plan), targets)?.0)
    }

    /// As [`Run::derivation`], for a write to a table. Each kind of row has its own targets.
    pub(super) fn derivation_of_write(
        &self,
        table: WriteTarget,
        plan: &LogicalPlan,
        kinds: &[Vec<&String>],
    ) -> Result<Derivation> {
        let origins = self.origins(plan);
        let (mut found, relations) = self.derive(&origins, kinds.iter().flatten().copied())?;
        let (mut outputs, mut arrivals) = (origins.outputs.iter(), Vec::<Arrivals>::new());
        for kind in kinds {
            let columns = kind.iter().zip(outputs.by_ref()).map(|(target, origins)| Ok((Name::new(target)?, origins)));
            arrivals.push(columns.collect::<Result<_>>()?);
        }
        found.policies = self.offered_policies(&origins, &relations, &arrivals, table)?;
        found.restricted = origins.restricted.iter().filter_map(|source| relations.get(source)).map(dataset).collect();
        Ok(found)
    }

    /// It also gives the tables and views among the sources.
    fn derive<'a, 'o>(
        &self,
        origins: &'o Origins,
        targets: impl IntoIterator<Item = &'a String>,
    ) -> Result<(Derivation, BTreeMap<&'o Source, Securable>)> {
        let (mut found, mut sources, propagating) =
            (Derivation::default(), BTreeMap::new(), self.store().propagating_tags()?);
        for origin in origins.touched.iter().filter(|origin| origin.column.is_none()) {
            let (relation, datasets) = self.datasets(&origin.source)?;
            found.flows.extend(datasets.iter().map(|source| Flow {
                source: source.clone(),
                columns: None,
                direct: origin.direct,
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
                }));
                if let Some(relation) = relation {
                    found.tags.add(target, relation, column, &propagating)?;
                }
            }
        }
        Ok((found, sources.into_iter().filter_map(|(source, (relation, _))| Some((source, relation?))).collect()))
    }

    /// With the columns that this statement found in its log.
    fn as_opened(&self, relation: Securable) -> Result<Securable> {
        let open = self.opened().tables.get(&relation.id).cloned();
        open.map_or(Ok(relation.clone()), |open| self.as_found(&relation, &open))
    }

    fn datasets(&self, source: &Source) -> Result<(Option<Securable>, Vec<Dataset>)> {
        Ok(match source {
            Source::Relation(name) => {
                let name = FullName(name.iter().map(|part| Name::new(part)).collect::<Result<_>>()?);
                let relation = Securable::find(self.store(), Kind::Table, &name)?;
                let relation = relation.map(|relation| self.as_opened(relation)).transpose()?;
                (relation.clone(), relation.iter().map(dataset).collect())
            }
            Source::Files(position) => {
                let paths = self.opened().file_sets.get(*position).map(|(_, paths)| paths.clone());
                (None, paths.into_iter().flatten().map(Dataset::Path).collect())
            }
        })
    }

    pub(super) fn note_lineage(&self, target: Dataset, replaces: bool, derivation: Derivation) {
        let (key, mut flows) = (target.key(), Vec::from_iter(derivation.flows));
        let is_own = |flow: &Flow| flow.source.key() == key;
        let moves_values = |flow: &Flow| flow.columns.as_ref().is_some_and(|(from, to)| from != to);
        // A table that is made from its own rows keeps what those were made from.
        let (replaces, feeds_itself) =
            (replaces && !flows.iter().any(is_own), flows.iter().any(|flow| is_own(flow) && moves_values(flow)));
        flows.retain(|flow| !is_own(flow) || moves_values(flow) || (feeds_itself && flow.columns.is_none()));
        self.trace.wrote(target, replaces, flows);
    }

    /// For rows that are about to go into a table.
    pub(super) async fn follow(&self, table: &Securable, replaces: bool, derivation: Derivation) -> Result<()> {
        self.protect_for(table, &derivation).await?;
        self.note_lineage(dataset(table), replaces, derivation);
        self.decided()
    }

    /// Gives a table the tags that follow the rows, and readies the filters and masks.
    pub(super) async fn protect_for(&self, table: &Securable, derivation: &Derivation) -> Result<()> {
        if derivation.policies.is_empty() {
            return self.tag_before_writing(table, &derivation.tags).await;
        }
        let mut tagged = self.as_opened(table.clone())?.object().clone();
        derivation.tags.tag(&mut tagged.columns)?;
        let tagged = table.with(tagged);
        self.inherit_before_commit(&tagged, &tagged, &derivation.policies)?;
        self.tag_before_writing(table, &derivation.tags).await
    }

    /// Masked values would be stored over the real ones, and the hidden rows would be lost.
    pub(super) fn refuse_replacing_with_less(&self, table: &Securable, derivation: &Derivation) -> Result<()> {
        let mut suspects = derivation.restricted.clone();
        if self.is_restricted_on(table)? {
            suspects.extend(derivation.flows.iter().map(|flow| flow.source.clone()));
        }
        if suspects.iter().any(|source| source.key() == dataset(table).key()) || self.descend_from(suspects, table)? {
            bail!(
                PolicyRestrictsOperation,
                "These rows come from {table} through a row filter or mask, so they cannot replace it. Store them under another name."
            );
        }
        Ok(())
    }

    /// For a plan whose columns are the table's.
    pub(super) async fn follow_rows(
        &self,
        destination: &Destination,
        replaces: bool,
        rows: &LogicalPlan,
    ) -> Result<()> {
        let (table, columns) =
            (destination.verdict.object(), destination.rules.schema.fields().iter().map(|field| field.name()));
        let derivation = self.derivation_of_write(WriteTarget::Existing(table.id), rows, &[columns.collect()])?;
        self.follow(table, replaces, derivation).await
    }

    /// A view reads its sources by name, so those that name this new or renamed relation are now made from it.
    pub(super) fn relink_views(&self, relation: &Securable) -> Result<()> {
        let new = dataset(relation);
        let has_its_name = |source: &Dataset| matches!((source, &new), (Dataset::Object { name, .. }, Dataset::Object { name: own, .. }) if name == own);
        let named = lakewarden_metastore::Target::Named(relation.kind(), relation.full_name());
        for id in self.store().users_of(&named)?.into_iter().filter(|_| self.trace.is_audited()) {
            let view = dataset(&self.load(id)?);
            let kept = self.engine.audit.flows_at(std::slice::from_ref(&view), Direction::Upstream)?;
            let mut flows: Vec<_> = kept.into_iter().map(|kept| kept.flow).collect();
            let stale = flows.iter_mut().filter(|flow| has_its_name(&flow.source) && flow.source != new);
            if stale.map(|flow| flow.source = new.clone()).count() > 0 {
                self.trace.wrote(view, true, flows);
            }
        }
        Ok(())
    }
}
