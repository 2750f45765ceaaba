use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ErrorClass, Kind, Result, Until};

macro_rules! privileges {
    ($($(#[$doc:meta])* $variant:ident $action:literal on $($kind:ident)|*;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Privilege {
            $($(#[$doc])* #[serde(rename = $action)] $variant,)+
        }

        impl Privilege {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name in lower snake case, as Cedar and the metastore spell it.
            pub fn action(self) -> &'static str {
                match self {
                    $(Self::$variant => $action,)+
                }
            }

            /// Whether it can be granted on an object of this kind.
            pub fn applies_to(self, kind: Kind) -> bool {
                match self {
                    $(Self::$variant => matches!(kind, $(Kind::$kind)|*),)+
                }
            }
        }
    };
}

privileges! {
    CreateCatalog "create_catalog" on Metastore;
    CreateStorageCredential "create_storage_credential" on Metastore;
    CreateExternalLocation "create_external_location" on Metastore | StorageCredential;
    CreateShare "create_share" on Metastore;
    CreateRecipient "create_recipient" on Metastore;
    CreateProvider "create_provider" on Metastore;
    UseProvider "use_provider" on Metastore;
    /// Downloading the policy module from a server, and asking it about other principals.
    ReadPolicies "read_policies" on Metastore;
    ReadMetrics "read_metrics" on Metastore;
    /// Membership of a workspace.
    UseWorkspace "use_workspace" on Workspace;
    UseCatalog "use_catalog" on Catalog;
    CreateSchema "create_schema" on Catalog;
    Browse "browse" on Catalog;
    UseSchema "use_schema" on Catalog | Schema;
    CreateTable "create_table" on Catalog | Schema;
    CreateFunction "create_function" on Catalog | Schema;
    CreateMaterializedView "create_materialized_view" on Catalog | Schema;
    ExternalUseSchema "external_use_schema" on Catalog | Schema;
    Select "select" on Catalog | Schema | Table | View | MaterializedView;
    Modify "modify" on Catalog | Schema | Table;
    ApplyTag "apply_tag" on Catalog | Schema | Table | View | MaterializedView;
    Refresh "refresh" on Catalog | Schema | MaterializedView;
    Execute "execute" on Catalog | Schema | Function;
    CreateExternalTable "create_external_table" on ExternalLocation;
    CreateManagedStorage "create_managed_storage" on ExternalLocation;
    ReadFiles "read_files" on ExternalLocation;
    WriteFiles "write_files" on ExternalLocation;
    AllPrivileges "all_privileges"
        on Catalog | Schema | Table | View | MaterializedView | Function | ExternalLocation | StorageCredential;
    Manage "manage" on Catalog | Schema | Table | View | MaterializedView | Function | ExternalLocation | StorageCredential;
}

impl Privilege {
    /// Reads `USE CATALOG`, `use_catalog` and so on. `USAGE` depends on the object's kind.
    pub fn parse(text: &str, kind: Kind) -> Option<Self> {
        let words: Vec<_> = text.split([' ', '_']).filter(|word| !word.is_empty()).collect();
        match words.join("_").to_lowercase().as_str() {
            "usage" => kind.use_privilege(),
            "all" => Some(Self::AllPrivileges),
            "use_database" => Some(Self::UseSchema),
            "create_database" => Some(Self::CreateSchema),
            "create_view" => Some(Self::CreateTable),
            action => Self::ALL.iter().copied().find(|privilege| privilege.action() == action),
        }
    }

    /// As [`Privilege::parse`], and fails unless it can be granted on that kind.
    pub fn on(text: &str, kind: Kind) -> Result<Self> {
        Self::parse(text, kind).filter(|privilege| privilege.applies_to(kind)).ok_or_else(|| {
            let choices: Vec<_> =
                Self::ALL.iter().filter(|choice| choice.applies_to(kind)).map(Self::to_string).collect();
            let (text, choices) = (text.to_uppercase(), choices.join(", "));
            ErrorClass::InvalidPrivilege
                .error(format_args!("{text} is not a privilege on a {kind}. Those are: {choices}."))
        })
    }

    /// Whether a statement asks for it on an object of this kind, rather than on what that object holds.
    pub fn is_asked_of(self, kind: Kind) -> bool {
        match (self, kind) {
            (Self::AllPrivileges, _) => false,
            (Self::Manage, _) => kind != Kind::Workspace,
            (Self::ApplyTag, _) => self.applies_to(kind),
            (_, Kind::Catalog) if self.applies_to(Kind::Schema) => false,
            (_, Kind::Schema) if Kind::ALL.iter().any(|inner| inner.parent() == kind && self.applies_to(*inner)) => {
                false
            }
            _ => self.applies_to(kind),
        }
    }

    /// Whether granting or denying `self` also grants or denies `other`.
    pub fn covers(self, other: Self) -> bool {
        self == other || (self == Self::AllPrivileges && !matches!(other, Self::Manage | Self::ExternalUseSchema))
    }

    /// Whether a read-only workspace binding withholds it.
    pub(crate) fn changes_catalog(self) -> bool {
        use Privilege::*;
        matches!(
            self,
            CreateSchema | CreateTable | CreateFunction | CreateMaterializedView | Modify | ApplyTag | Refresh | Manage
        )
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.action().replace('_', " ").to_uppercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Allow,
    Deny,
}

impl Effect {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Allow => "GRANT",
            Self::Deny => "DENY",
        }
    }
}

/// One privilege granted or denied. The facts file it under an object and a principal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub effect: Effect,
    pub privilege: Privilege,
    /// Facts give no grant that has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
}

impl Grant {
    pub fn allow(privilege: Privilege) -> Self {
        Self { effect: Effect::Allow, privilege, until: None }
    }

    pub fn deny(privilege: Privilege) -> Self {
        Self { effect: Effect::Deny, privilege, until: None }
    }
}
