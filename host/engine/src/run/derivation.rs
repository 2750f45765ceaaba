//! What a statement reads and what it makes from that: the audit's columns, and lineage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use lakewarden_audit::{Dataset, Direction, Flow};
use lakewarden_interceptor::{Origins, Source};
use lakewarden_policies::*;

use super::Run;
use super::propagation::Following;
use super::row_rules::Destination;
use crate::files::FileSet;

#[derive(Default)]
pub(super) struct Derivation {
    flows: BTreeSet<Flow>,
    pub(super) tags: Following,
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
        let read = origins.outputs.iter().flatten().chain(&origins.touched).filter_map(|origin| {
            let Source::Relation(name) = &origin.source else { return None };
            Some(
                name.iter()
                    .chain([origin.column.as_ref()?])
                    .map(|part| sql::quote_name(part))
                    .collect::<Vec<_>>()
                    .join("."),
            )
        });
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
        let (origins, propagating) = (self.origins(plan), self.store().propagating_tags()?);
        let (mut found, mut sources) = (Derivation::default(), BTreeMap::new());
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
            for (origin, column) in origins.iter().filter_map(|origin| Some((origin, origin.column.as_deref()?))) {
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
        Ok(found)
    }

    fn datasets(&self, source: &Source) -> Result<(Option<Securable>, Vec<Dataset>)> {
        Ok(match source {
            Source::Relation(name) => {
                let name = FullName(name.iter().map(|part| Name::new(part)).collect::<Result<_>>()?);
                let relation = Securable::find(self.store(), Kind::Table, &name)?;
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
        self.tag_before_writing(table, &derivation.tags).await?;
        self.note_lineage(dataset(table), replaces, derivation);
        self.trace.decided(None)
    }

    /// For a plan whose columns are the table's.
    pub(super) async fn follow_rows(
        &self,
        destination: &Destination,
        replaces: bool,
        rows: &LogicalPlan,
    ) -> Result<()> {
        let derivation = self.derivation(rows, destination.rules.schema.fields().iter().map(|field| field.name()))?;
        self.follow(destination.verdict.object(), replaces, derivation).await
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
