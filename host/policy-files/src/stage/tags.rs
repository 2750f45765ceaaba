//! Checks tags against the policies and rules that read them.

use std::collections::HashSet;

use lakewarden_metastore::Item;
use lakewarden_policies::*;

use super::Stage;
use crate::access::AccessIndex;
use crate::problems::{Place, Problem};

impl Stage<'_> {
    pub(super) fn check_tags(&mut self, index: &AccessIndex) -> Result<()> {
        for scope in index.objects() {
            for policy in &scope.policies {
                let place = self.managed.get(&Item::Policy(scope.id, policy.name.clone())).cloned();
                self.check_near_misses(index, scope.full_name(), &TestedValues::of_policy(policy), place.as_ref());
                self.check_types(index, scope, policy, place.as_ref())?;
            }
        }
        for written in self.directory.rules.values() {
            let tested = TestedValues::of_rule(&written.rule)?;
            self.check_near_misses(index, &written.rule.anchor, &tested, Some(&written.place));
        }
        Ok(())
    }

    /// It is an error if the files hold either side, and a warning if SQL made both.
    fn report_at(&mut self, place: Option<Place>, error: Error) {
        self.problems.add(match place {
            Some(place) => place.blame(error),
            None => Problem::from(error).into_warning(),
        });
    }

    fn check_near_misses(
        &mut self,
        index: &AccessIndex,
        scope: &FullName,
        tested: &TestedValues,
        place: Option<&Place>,
    ) {
        if tested.is_empty() {
            return;
        }
        let below = index.below(scope);
        let above = below.first().and_then(Securable::parent).map(Securable::chain).unwrap_or_default();
        for object in above.into_iter().chain(below) {
            for (column, key, error) in tested.near_misses(object) {
                self.report_at(self.managed.get(&Item::Tag(object.id, column, key)).or(place).cloned(), error);
            }
        }
    }

    /// A function that does not fit a column that its policy finds would close the table.
    fn check_types(
        &mut self,
        index: &AccessIndex,
        scope: &Securable,
        policy: &TagPolicy,
        place: Option<&Place>,
    ) -> Result<()> {
        let (mut reported, keys) = (HashSet::new(), policy.tag_keys());
        for table in index.below(scope.full_name()).iter().filter(|table| table.kind().is_relation()) {
            for found in TablePolicy::of_tag_policy(table, scope, policy)? {
                let Err(cause) = found.require_fit(index.facts(), table) else { continue };
                let tags = found.columns().flat_map(|column| {
                    keys.iter().map(|key| Item::Tag(table.id, Some(column.clone()), (*key).clone()))
                });
                let mut items = tags.chain([Item::Object(policy.call.function)]);
                let place = place.or_else(|| items.find_map(|item| self.managed.get(&item))).cloned();
                if reported.insert(cause.message.clone()) {
                    let message = format!("The policy {} would close {table}. {}", policy.name, cause.message);
                    self.report_at(place, cause.class.error(message));
                }
            }
        }
        Ok(())
    }
}
