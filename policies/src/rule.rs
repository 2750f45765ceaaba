use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{FullName, Kind, Name, Privilege, Securable};

/// A Cedar policy from a file, with what an index and a check need to know about it.
///
/// [`Rule::read_file`] makes them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub id: String,
    /// Cedar, with every name in lower case.
    pub text: String,
    /// The file and line that it came from.
    pub place: String,
    pub forbids: bool,
    /// The catalog, schema, table or function that its scope is limited to. Empty when it has no limit.
    pub anchor: FullName,
    /// The user or group that its scope is limited to.
    pub principal: Option<Name>,
    /// The actions and groups of actions in its scope. Empty means all.
    pub actions: BTreeSet<String>,
    /// The function in `@mask`.
    pub mask: Option<FullName>,
    /// The type and id of each entity that it names.
    pub entities: BTreeSet<(String, String)>,
    pub tag_keys: BTreeSet<Name>,
    pub attributes: BTreeSet<String>,
    pub row_columns: BTreeSet<Name>,
    pub reads_workspace: bool,
    #[serde(skip)]
    pub(crate) prepared: crate::cedar::Prepared,
}

/// Something that a rule names.
#[derive(Clone, Debug, PartialEq)]
pub enum Named {
    Principal { name: Name, is_group: Option<bool> },
    Object(Kind, FullName),
    Column(FullName, Name),
}

impl Rule {
    pub fn covers(&self, privilege: Privilege) -> bool {
        self.has_action(privilege.action())
            || (self.has_action("all_privileges") && Privilege::AllPrivileges.covers(privilege))
            || (privilege.changes_catalog() && self.has_action("changes"))
    }

    pub fn filters_rows(&self) -> bool {
        self.forbids && self.has_action(crate::cedar::READ_ROW)
    }

    pub fn masks_columns(&self) -> bool {
        self.forbids && self.has_action(crate::cedar::UNMASK)
    }

    fn has_action(&self, action: &str) -> bool {
        self.actions.is_empty() || self.actions.iter().any(|named| named == action)
    }

    /// Each principal and object that it names, with the id that names it.
    pub fn named(&self) -> impl Iterator<Item = (&str, Named)> {
        self.entities.iter().filter_map(|(entity_type, id)| {
            let principal = |is_group| Some(Named::Principal { name: Name::new(id).ok()?, is_group });
            let object = |kind| Some(Named::Object(kind, FullName::parse(id).ok()?));
            let named = match entity_type.as_str() {
                "User" => principal(Some(false)),
                "Group" => principal(Some(true)),
                "Owner" => principal(None),

                "Column" => FullName::parse(id)
                    .ok()
                    .and_then(|mut table| table.0.pop().map(|column| Named::Column(table, column))),
                other => Kind::ALL.iter().find(|kind| kind.entity_type() == other).and_then(|kind| object(*kind)),
            };
            Some((id.as_str(), named?))
        })
    }

    /// Whether it names this object, or one of its columns.
    pub fn names(&self, object: &Securable) -> bool {
        self.named().any(|(_, named)| match named {
            Named::Object(kind, name) => kind.namespace() == object.kind().namespace() && name == *object.full_name(),
            Named::Column(table, _) => table == *object.full_name(),
            Named::Principal { .. } => false,
        })
    }

    /// Whether it reads or names this column of a table that it reaches.
    pub fn uses_column(&self, table: &FullName, column: &Name) -> bool {
        self.row_columns.contains(column) || self.entities.contains(&("Column".to_owned(), table.child(column).plain()))
    }
}
