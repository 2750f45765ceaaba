//! Finds a tag whose value nearly matches what a policy tests, such as `'Name'` for `'name'`, and so escapes it.

use crate::*;

/// The keys and values that one policy or rule compares tags with.
pub struct TestedValues {
    /// Such as `the policy names`.
    tester: String,
    values: Vec<(Name, String)>,
}

fn bare(value: &str) -> String {
    value.split_whitespace().collect::<String>().to_lowercase()
}

impl TestedValues {
    pub fn of_policy(policy: &TagPolicy) -> Self {
        let mut pending: Vec<_> =
            policy.when.iter().chain(policy.matches.iter().map(|found| &found.condition)).collect();
        let mut values = Vec::new();
        while let Some(condition) = pending.pop() {
            match condition {
                TagCondition::Has(_) => {}
                TagCondition::HasValue(key, value) => values.push((key.clone(), value.clone())),
                TagCondition::Not(inner) => pending.push(inner),
                TagCondition::All(parts) | TagCondition::Any(parts) => pending.extend(parts),
            }
        }
        Self { tester: format!("the policy {}", policy.name), values }
    }

    pub fn of_rule(rule: &Rule) -> Result<Self> {
        Ok(Self { tester: format!("the rule {}", rule.id), values: rule.tag_values()? })
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Fails if the tag, on what `place` names, differs only in case or spaces from a value that is tested.
    pub fn require_no_near_miss(&self, key: &Name, value: &str, place: &dyn std::fmt::Display) -> Result<()> {
        let tested = || self.values.iter().filter(|(tested, _)| tested == key).map(|(_, tested)| tested);
        match tested().find(|tested| bare(tested) == bare(value)).filter(|_| tested().all(|tested| tested != value)) {
            Some(near) => bail!(
                InvalidArgument,
                "The tag {key} = {} on {place} would escape {}, which tests {}. Spell them alike.",
                sql::quote_string(value),
                self.tester,
                sql::quote_string(near)
            ),
            None => Ok(()),
        }
    }

    /// An error for each such tag on the object or its columns, with the column and the key.
    pub fn near_misses(&self, object: &Securable) -> Vec<(Option<Name>, Name, Error)> {
        let columns = object.columns.iter().filter(|column| !column.tags.is_empty());
        let tagged = [(None, &object.tags)]
            .into_iter()
            .chain(columns.map(|column| (Name::new(&column.name).ok(), &column.tags)));
        let mut found = Vec::new();
        for (column, tags) in tagged {
            let place =
                column.as_ref().map_or_else(|| object.full_name().clone(), |name| object.full_name().child(name));
            let miss = |(key, value): (&Name, &String)| {
                Some((column.clone(), key.clone(), self.require_no_near_miss(key, value, &place).err()?))
            };
            found.extend(tags.iter().filter_map(miss));
        }
        found
    }
}
