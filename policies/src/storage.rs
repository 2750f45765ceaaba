//! What the metastore holds about storage and tables. Their JSON form is part of the metastore's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Name, ObjectId, PrincipalId, View};

/// How to reach a cloud's storage. Its secrets are kept apart, so that no copy of an object holds one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StorageCredential {
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExternalLocation {
    pub url: String,
    pub read_only: bool,
    /// A local folder has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<ObjectId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// A URL, or for a managed table in the home a path inside it, so that a home can be moved.
    pub location: String,
    pub managed: bool,
    pub partition_columns: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Key>,
    /// Set for a materialized view, to the query whose rows it stores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub materializes: Option<View>,
    /// Set for a table that a provider shares, to its schema and name there. Its location then opens nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_as: Option<[String; 2]>,
    /// Who set `lakewarden.inheritPolicies` to false. The table still inherits what they may not lift.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifted_by: Option<PrincipalId>,
    /// Set in a copy for other engines if the log could not be read, so that its policies may be on the wrong columns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unknown_columns: bool,
}

impl Table {
    /// Whether its rows are another system's. It then has no folder that could be backed up, purged or undropped.
    pub fn is_foreign(&self) -> bool {
        self.shared_as.is_some()
    }

    /// `None` for a table in the home.
    pub fn url(&self) -> Option<&str> {
        self.location.contains("://").then_some(&self.location)
    }
}

/// A primary or foreign key. It is recorded, and not enforced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub name: Name,
    pub columns: Vec<Name>,
    /// For a foreign key, the table that it refers to and the columns there.
    pub references: Option<(ObjectId, Vec<Name>)>,
}

/// The options of a storage credential that are encrypted, and never shown.
pub const SECRET_OPTIONS: &[&str] = &[
    "access_key_id",
    "secret_access_key",
    "session_token",
    "account_key",
    "sas_token",
    "client_secret",
    "service_account_key",
];
