use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sql::quote_string;
use crate::{Call, Facts, Name, PrincipalId, Result, Securable, Tags};

/// What `CREATE POLICY` stores: a filter or mask that finds its tables and columns by their tags.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TagPolicy {
    pub name: Name,
    pub call: Call,
    /// The alias of the columns to mask. A row filter has none.
    pub on_column: Option<Name>,
    pub to: Vec<PrincipalId>,
    pub except: Vec<PrincipalId>,
    pub when: Option<TagCondition>,
    pub matches: Vec<ColumnMatch>,
    pub comment: Option<String>,
}

impl TagPolicy {
    /// A row filter that reaches nobody yet.
    pub fn new(name: Name, call: Call) -> Self {
        Self { name, call, on_column: None, to: vec![], except: vec![], when: None, matches: vec![], comment: None }
    }

    /// The statement that would create it on `scope`.
    pub fn as_sql(&self, facts: &dyn Facts, scope: &Securable) -> Result<String> {
        let names = |ids: &[PrincipalId]| -> Result<String> {
            Ok(ids.iter().map(|id| Ok(facts.principal(*id)?.name.to_string())).collect::<Result<Vec<_>>>()?.join(", "))
        };
        let role = if self.on_column.is_some() { "COLUMN MASK" } else { "ROW FILTER" };
        let matches: Vec<_> =
            self.matches.iter().map(|found| format!("{} AS {}", found.condition, found.alias)).collect();
        let clauses = [
            Some(format!("CREATE POLICY {} ON {}", self.name, scope.as_sql())),
            self.comment.as_ref().map(|comment| format!("COMMENT {}", quote_string(comment))),
            Some(format!("{role} {}", Securable::load(facts, self.call.function)?.full_name())),
            Some(format!("TO {}", names(&self.to)?)),
            Some(format!("EXCEPT {}", names(&self.except)?)).filter(|_| !self.except.is_empty()),
            Some("FOR TABLES".to_owned()),
            self.when.as_ref().map(|when| format!("WHEN {when}")),
            Some(format!("MATCH COLUMNS {}", matches.join(", "))).filter(|_| !matches.is_empty()),
            self.on_column.as_ref().map(|alias| format!("ON COLUMN {alias}")),
            Some(format!("USING COLUMNS ({})", self.call.argument_list())).filter(|_| !self.call.arguments.is_empty()),
        ];
        Ok(clauses.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }

    /// Whether a table has the tags that it tests. For listings: decisions evaluate the Cedar form instead.
    pub fn reaches(&self, table: &Securable) -> bool {
        let is_needed = |found: &&ColumnMatch| self.on_column.as_ref().is_none_or(|alias| *alias == found.alias);
        let finds = |found: &ColumnMatch| table.columns.iter().any(|column| found.condition.holds(&column.tags));
        self.when.as_ref().is_none_or(|when| when.holds(&table.effective_tags()))
            && self.matches.iter().filter(is_needed).all(finds)
    }

    /// The tag keys that it reads, on tables or columns.
    pub fn tag_keys(&self) -> Vec<&Name> {
        let conditions = self.when.iter().chain(self.matches.iter().map(|found| &found.condition));
        conditions.flat_map(TagCondition::keys).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnMatch {
    pub condition: TagCondition,
    pub alias: Name,
}

/// It prints as SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TagCondition {
    Has(Name),
    HasValue(Name, String),
    Not(Box<TagCondition>),
    All(Vec<TagCondition>),
    Any(Vec<TagCondition>),
}

impl TagCondition {
    /// For finding what a change would affect. Decisions evaluate the Cedar form instead.
    pub fn holds(&self, tags: &Tags) -> bool {
        match self {
            Self::Has(key) => tags.contains_key(key),
            Self::HasValue(key, value) => tags.get(key) == Some(value),
            Self::Not(inner) => !inner.holds(tags),
            Self::All(parts) => parts.iter().all(|part| part.holds(tags)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(tags)),
        }
    }

    fn keys(&self) -> Vec<&Name> {
        match self {
            Self::Has(key) | Self::HasValue(key, _) => vec![key],
            Self::Not(inner) => inner.keys(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::keys).collect(),
        }
    }
}

impl fmt::Display for TagCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |parts: &[Self], word| parts.iter().map(Self::to_string).collect::<Vec<_>>().join(word);
        match self {
            Self::Has(key) => write!(f, "has_tag({})", quote_string(key.as_str())),
            Self::HasValue(key, value) => {
                write!(f, "has_tag_value({}, {})", quote_string(key.as_str()), quote_string(value))
            }
            Self::Not(inner) => write!(f, "NOT {inner}"),
            Self::All(parts) if parts.is_empty() => f.write_str("true"),
            Self::Any(parts) if parts.is_empty() => f.write_str("false"),
            Self::All(parts) => write!(f, "({})", join(parts, " AND ")),
            Self::Any(parts) => write!(f, "({})", join(parts, " OR ")),
        }
    }
}
