//! Things that are valid, but are unlikely to do what their author meant.

use std::collections::HashSet;

use lakewarden_metastore::Item;
use lakewarden_policies::*;

use super::Stage;
use crate::access::AccessIndex;
use crate::invariants::Terms;
use crate::lookup::{Question, Reference};
use crate::problems::Problem;
use crate::read::Expectation;

impl Stage<'_> {
    pub(super) fn warn(&mut self, index: &AccessIndex) -> Result<()> {
        self.warn_of_useless_grants(index)?;
        self.warn_of_idle_policies(index)?;
        self.warn_of_closed_tables(index)?;
        for invariant in &self.directory.declared.invariants {
            let warning = Terms::new(invariant, self.store).map(|terms| {
                terms
                    .tagged(index)
                    .is_empty()
                    .then(|| invariant.place.warning("No column has this invariant's tag yet."))
            });
            warning
                .unwrap_or_else(|problem| Some(problem.into_warning()))
                .into_iter()
                .for_each(|it| self.problems.add(it));
        }
        for test in &self.directory.tests {
            let mut results =
                vec![test.principal.place.of(crate::lookup::principal(self.store, &test.principal.value)).map(drop)];
            if let Expectation::Decision { action, on, .. } = &test.expects {
                results.push(on.place.of(Question::new(self.store, action, on.value.clone())).map(drop));
            }
            results.into_iter().filter_map(Result::err).for_each(|problem| self.problems.add(problem.into_warning()));
        }
        Ok(())
    }

    fn warn_of_useless_grants(&mut self, index: &AccessIndex) -> Result<()> {
        let mut given = Vec::new();
        for (item, place) in &self.managed {
            if let Item::Grant(on, to, Grant { effect: Effect::Allow, privilege, .. }) = item
                && !matches!(privilege, Privilege::Browse)
            {
                given.push((index.object(*on)?, *to, Some(*privilege), place));
            }
        }
        for written in self.directory.rules.values().filter(|written| !written.rule.forbids) {
            let on = Reference { kind: None, name: written.rule.anchor.clone(), column: None }.find(self.store);
            if let (Ok(on), Some(Ok(to))) =
                (on, written.rule.principal.as_ref().map(|name| self.store.require_principal(name)))
            {
                given.push((on, to.id, None, &written.place));
            }
        }
        let mut seen = HashSet::new();
        for (on, to, privilege, place) in given {
            let Some(parent) = on.chain().into_iter().rfind(|link| link.kind().use_privilege().is_some()) else {
                continue;
            };
            let is_owner = privilege == Some(Privilege::Manage) && parent.chain().iter().any(|link| link.owner == to);
            if !is_owner
                && seen.insert((parent.id, to))
                && let Some((who, Missing { privilege, on, .. })) = index.lacks_use(to, parent)?
            {
                self.problems.add(place.warning(format_args!("This gives {who} nothing without {privilege} on {on}.")));
            }
        }
        Ok(())
    }

    fn warn_of_idle_policies(&mut self, index: &AccessIndex) -> Result<()> {
        for (item, place) in &self.managed {
            let Item::Policy(scope, name) = item else { continue };
            let scope = index.object(*scope)?;
            let Some(policy) = scope.policies.iter().find(|policy| policy.name == *name) else { continue };
            if !index.below(scope.full_name()).iter().any(|table| !table.columns.is_empty() && policy.reaches(table)) {
                self.problems.add(place.warning(format_args!(
                    "The policy {name} reaches nothing yet: no table in {scope} has the tags that it tests."
                )));
            }
        }
        Ok(())
    }

    /// Two masks on one column, and the like. One table is named for each cause.
    fn warn_of_closed_tables(&mut self, index: &AccessIndex) -> Result<()> {
        if self.problems.errors() > 0 {
            return Ok(());
        }
        let (mut asked, mut causes) = (HashSet::new(), HashSet::new());
        for table in index.objects().iter().filter(|object| !object.columns.is_empty()) {
            for workspace in index.workspaces_for(table)? {
                let class = index.class_of(table, &workspace)?;
                let readers = class.may_conflict.then(|| index.readers(table, &workspace)).transpose()?;
                let Some(readers) = readers.filter(|readers| asked.insert((class.id(), readers.id()))) else {
                    continue;
                };
                for reader in readers.iter() {
                    if let Some(cause) =
                        index.visibility(&class, reader)?.closed.clone().filter(|cause| causes.insert(cause.clone()))
                    {
                        let warning =
                            ErrorClass::InvalidPolicy.error(format_args!("{reader} cannot read {table}: {cause}"));
                        self.problems.add(Problem::from(warning).into_warning());
                    }
                }
            }
        }
        Ok(())
    }
}
