//! Which tables and columns a rule can restrict, for anyone at all.

use lakewarden_policies::*;

use super::index::{AccessIndex, Memo};

/// A rule's id, and what it can test about a table: the named links of its chain, its owner and its tags.
type TableKey = (String, Vec<ObjectId>, PrincipalId, Vec<Option<String>>);
/// Its name if the rule names the table, and its tags.
type ColumnKey = (Option<String>, Vec<Option<String>>);

#[derive(Default)]
pub(super) struct Memos {
    tables: Memo<TableKey, std::rc::Rc<Memo<Option<ColumnKey>, bool>>>,
}

impl AccessIndex {
    pub(crate) fn may_reach(&self, rule: &Rule, table: &Securable, column: Option<&Column>) -> bool {
        self.reach_test(rule, table)(column)
    }

    pub(crate) fn masked_by<'a>(&self, rule: &Rule, table: &'a Securable) -> impl Iterator<Item = &'a Column> {
        let reaches = self.reach_test(rule, table);
        table.columns.iter().filter(move |column| reaches(Some(column)))
    }

    /// A rule that cannot be evaluated counts as reaching, so that its fault is looked into.
    fn reach_test(&self, rule: &Rule, table: &Securable) -> impl Fn(Option<&Column>) -> bool {
        let chain = table.chain();
        let named = chain
            .iter()
            .filter(|link| self.is_named_by_a_rule(link) && rule.names(link))
            .map(|link| link.id)
            .collect::<Vec<_>>();
        let names_table = named.contains(&table.id);
        let tags = rule.tag_keys.iter().map(|key| chain.iter().rev().find_map(|link| link.tags.get(key)).cloned());
        let known = self
            .reach
            .tables
            .get((rule.id.clone(), named, table.owner, tags.collect()), || Ok(Default::default()))
            .unwrap_or_default();
        move |column| {
            let key = |column: &Column| {
                (
                    names_table.then(|| column.name.clone()),
                    rule.tag_keys.iter().map(|key| column.tags.get(key).cloned()).collect(),
                )
            };
            let evaluate = || Ok(rule.may_reach(&*self.facts, table, column, self.attribute_types()).unwrap_or(true));
            known.get(column.map(key), evaluate).unwrap_or(true)
        }
    }
}
