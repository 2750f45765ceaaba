//! What holds for the whole metastore: the rules and items of policy files, and the tags that follow the data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakewarden_policies::{Name, Result, Rule, bail};

use crate::Transaction;
use crate::lookup::Lookup;
use crate::record::{Item, Key, Managed, Record};

impl Transaction {
    /// The file and line that declare an item, if files manage it.
    pub fn managed_at(&self, item: &Item) -> Result<Option<String>> {
        Ok(self.find_one::<Managed>(Lookup::Managed(item.clone()))?.map(|managed| managed.place))
    }

    pub fn managed(&self) -> Result<BTreeMap<Item, String>> {
        Ok(self.find::<Managed>(Lookup::AllManaged)?.into_iter().map(|managed| (managed.item, managed.place)).collect())
    }

    pub fn set_managed<'a>(&self, items: impl IntoIterator<Item = (&'a Item, &'a String)>) -> Result<()> {
        let mut old = self.managed()?;
        for (item, place) in items {
            if old.remove(item).as_ref() != Some(place) {
                self.put(Record::Managed(Managed { item: item.clone(), place: place.clone() }))?;
            }
        }
        old.into_keys().try_for_each(|item| self.delete(Key::Managed(item)))
    }

    /// In order of id.
    pub fn all_rules(&self) -> Result<Vec<Arc<Rule>>> {
        let mut rules = self.find::<Arc<Rule>>(Lookup::Rules)?;
        rules.sort_by(|left, right| left.id.cmp(&right.id));
        Ok(rules)
    }

    pub fn set_rules<'a>(&self, rules: impl IntoIterator<Item = &'a Rule>) -> Result<()> {
        self.all_rules()?.iter().try_for_each(|rule| self.delete(Key::Rule(rule.id.clone())))?;
        let mut ids = BTreeSet::new();
        for rule in rules {
            if !ids.insert(&rule.id) {
                bail!(InvalidPolicy, "Two rules have the id {}.", rule.id);
            }
            self.put(Record::Rule(Arc::new(rule.clone())))?;
        }
        Ok(())
    }

    pub fn propagating_tags(&self) -> Result<BTreeSet<Name>> {
        self.find(Lookup::PropagatingTags).map(BTreeSet::from_iter)
    }

    pub fn set_propagating(&self, key: &Name, propagates: bool) -> Result<()> {
        if propagates {
            self.put(Record::PropagatingTag(key.clone()))
        } else {
            self.delete(Key::PropagatingTag(key.clone()))
        }
    }
}
