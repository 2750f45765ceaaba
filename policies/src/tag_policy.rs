use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sql::quote_string;
use crate::{Call, Name, PrincipalId};

/// What `CREATE POLICY` stores: a filter or mask that finds its tables and columns by their tags.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TagCondition {
    Has(Name),
    HasValue(Name, String),
    Not(Box<TagCondition>),
    All(Vec<TagCondition>),
    Any(Vec<TagCondition>),
}

impl TagCondition {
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
