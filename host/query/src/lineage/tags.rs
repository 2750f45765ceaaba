//! The tags that follow the columns of a plan.

use std::collections::{BTreeMap, BTreeSet};

use lakewarden_policies::*;

/// By target column and key: the tables that it is made from, each with its value.
#[derive(Clone, Default)]
pub struct Following(pub BTreeMap<(Name, Name), Vec<(Securable, String)>>);

impl Following {
    pub fn add(&mut self, target: &str, source: &Securable, column: &str, keys: &BTreeSet<Name>) -> Result<()> {
        let column = Name::new(column).ok().and_then(|column| source.column(&column));
        for (key, value) in column.iter().flat_map(|column| &column.tags).filter(|(key, _)| keys.contains(key)) {
            self.0.entry((Name::new(target)?, key.clone())).or_default().push((source.clone(), value.clone()));
        }
        Ok(())
    }

    /// Gives the columns the tags that they lack, and says whether there were any.
    pub fn tag(&self, columns: &mut [Column]) -> Result<bool> {
        let mut changed = false;
        for ((name, key), sources) in &self.0 {
            let Some(column) = columns.iter_mut().find(|column| name.is(&column.name)) else {
                bail!(
                    PolicyRestrictsOperation,
                    "The new column {name} would hold its rows before it has its tag {key}. Add the column first, or drop the table."
                )
            };
            // A value that was set stands. Any writer could have planted one that followed.
            let own = column.tags.get(key);
            if own.is_some() && own != column.followed.get(key) {
                continue;
            }
            let mut values: BTreeSet<_> = sources.iter().map(|(_, value)| value).chain(own).cloned().collect();
            let Some(value) = values.pop_first().filter(|_| values.is_empty()) else {
                bail!(
                    PolicyConflict,
                    "The column {name} would be made from columns whose tag {key} has different values. Set that tag on the column of a table, and then INSERT."
                )
            };
            column.followed.insert(key.clone(), value.clone());
            changed |= column.tags.insert(key.clone(), value).is_none();
        }
        Ok(changed)
    }
}
