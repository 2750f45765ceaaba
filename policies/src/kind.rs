//! The one table that describes every kind of object.

use std::fmt;

use crate::Privilege;

/// What objects of a kind are for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It holds other objects. Reaching those takes its main privilege.
    Container,
    /// It has rows of its own, and so can have a row filter and masks.
    Rows,
    /// A query can read it, but it stores nothing.
    View,
    /// Nothing is granted to principals on it.
    Sharing,
    Other,
}

struct Description {
    keyword: &'static str,
    namespace: &'static str,
    entity_type: &'static str,
    parent: Kind,
    role: Role,
    main_privilege: Privilege,
}

macro_rules! kinds {
    ($($kind:ident: $keyword:literal, $namespace:literal, $entity_type:literal, in $parent:ident, $role:ident, $privilege:ident;)+) => {
        /// The kind of a securable object.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)+
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            const fn description(self) -> &'static Description {
                match self {
                    $(Self::$kind => &Description {
                        keyword: $keyword,
                        namespace: $namespace,
                        entity_type: $entity_type,
                        parent: Self::$parent,
                        role: Role::$role,
                        main_privilege: Privilege::$privilege,
                    },)+
                }
            }
        }
    };
}

// Its keyword in SQL, its namespace, its type in Cedar, its parent, its role, and the privilege that using it takes.
kinds! {
    Metastore: "METASTORE", "METASTORE", "Metastore", in Metastore, Container, Manage;
    Workspace: "WORKSPACE", "WORKSPACE", "Workspace", in Metastore, Other, UseWorkspace;
    ExternalLocation: "EXTERNAL LOCATION", "EXTERNAL_LOCATION", "ExternalLocation", in Metastore, Other, ReadFiles;
    Catalog: "CATALOG", "CATALOG", "Catalog", in Metastore, Container, UseCatalog;
    Schema: "SCHEMA", "SCHEMA", "Schema", in Catalog, Container, UseSchema;
    Table: "TABLE", "TABLE_OR_VIEW", "Table", in Schema, Rows, Select;
    View: "VIEW", "TABLE_OR_VIEW", "Table", in Schema, View, Select;
    Function: "FUNCTION", "FUNCTION", "Function", in Schema, Other, Execute;
    StorageCredential: "STORAGE CREDENTIAL", "STORAGE_CREDENTIAL", "StorageCredential", in Metastore, Other, CreateExternalLocation;
    MaterializedView: "MATERIALIZED VIEW", "TABLE_OR_VIEW", "Table", in Schema, Rows, Select;
    Share: "SHARE", "SHARE", "Share", in Metastore, Sharing, Manage;
    Recipient: "RECIPIENT", "RECIPIENT", "Recipient", in Metastore, Sharing, Manage;
    Provider: "PROVIDER", "PROVIDER", "Provider", in Metastore, Sharing, Manage;
}

impl Kind {
    pub fn keyword(self) -> &'static str {
        self.description().keyword
    }

    /// Siblings in one namespace have different names. It also names the kind in error classes.
    pub fn namespace(self) -> &'static str {
        self.description().namespace
    }

    /// Its type in Cedar. Kinds that share a namespace share that too.
    pub fn entity_type(self) -> &'static str {
        self.description().entity_type
    }

    /// The kind that holds it. The metastore counts as its own parent.
    pub fn parent(self) -> Self {
        self.description().parent
    }

    /// The privilege that using such an object takes, such as `SELECT` for a table.
    pub fn main_privilege(self) -> Privilege {
        self.description().main_privilege
    }

    /// The kinds on the way down from the metastore, ending with this one.
    pub fn lineage(self) -> Vec<Self> {
        let upwards = std::iter::successors(Some(self), |kind| Some(kind.parent()));
        let mut kinds: Vec<_> = upwards.take_while(|kind| *kind != Self::Metastore).collect();
        kinds.reverse();
        kinds
    }

    pub fn has_children(self) -> bool {
        self.description().role == Role::Container
    }

    /// Whether it is a catalog, or lies in one.
    pub fn is_in_catalog(self) -> bool {
        self == Self::Catalog || self.parent() != Self::Metastore
    }

    /// Whether a query can read it.
    pub fn is_relation(self) -> bool {
        matches!(self.description().role, Role::Rows | Role::View)
    }

    /// Whether it has rows of its own, and so can have a row filter and masks.
    pub fn stores_rows(self) -> bool {
        self.description().role == Role::Rows
    }

    /// Whether it is a share, a recipient or a provider. Nothing is granted to principals on those.
    pub fn is_for_sharing(self) -> bool {
        self.description().role == Role::Sharing
    }

    /// What a principal needs on an object of this kind to reach anything inside it.
    pub fn use_privilege(self) -> Option<Privilege> {
        (self.has_children() && self != Self::Metastore).then(|| self.main_privilege())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.keyword().to_lowercase())
    }
}
