use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sql::quote_string;
use crate::{Name, Until};

/// Ids are never used twice, so a principal that is created again starts with nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PrincipalId(pub i64);

/// The group that owns the metastore and manages principals.
pub const ADMINS: PrincipalId = PrincipalId(1);
/// The group that everyone is in.
pub const ACCOUNT_USERS: PrincipalId = PrincipalId(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PrincipalKind {
    User,
    ServicePrincipal,
    Group,
    /// The caller behind a share. No metastore holds one.
    Recipient,
}

impl fmt::Display for PrincipalKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::User => "user",
            Self::ServicePrincipal => "service principal",
            Self::Group => "group",
            Self::Recipient => "recipient",
        })
    }
}

/// A value that rules can read from a principal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attribute {
    Flag(bool),
    Number(i64),
    Text(String),
    Numbers(Vec<i64>),
    Texts(Vec<String>),
}

/// As SQL.
impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = match self {
            Self::Flag(flag) => return flag.fmt(f),
            Self::Number(number) => return number.fmt(f),
            Self::Text(text) => return f.write_str(&quote_string(text)),
            Self::Numbers(numbers) => numbers.iter().map(i64::to_string).collect(),
            Self::Texts(texts) => texts.iter().map(|text| quote_string(text)).collect(),
        };
        write!(f, "array({})", items.join(", "))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Principal {
    pub id: PrincipalId,
    pub name: Name,
    pub kind: PrincipalKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, Attribute>,
    /// It enters no workspace. It keeps its grants, and what it owns keeps working.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deactivated: bool,
    /// Whether policy files have deactivated it, and so may activate it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deactivated_by_files: bool,
}

impl Principal {
    pub fn new(id: PrincipalId, name: Name, kind: PrincipalKind) -> Self {
        Self {
            id,
            name,
            kind,
            comment: None,
            attributes: BTreeMap::new(),
            deactivated: false,
            deactivated_by_files: false,
        }
    }

    pub fn is_group(&self) -> bool {
        self.kind == PrincipalKind::Group
    }
}

/// A group, a direct member of it, and when that ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupMember(
    pub PrincipalId,
    pub PrincipalId,
    #[serde(default, skip_serializing_if = "Option::is_none")] pub Option<Until>,
);

/// Every token starts with it, so that scanners for secrets can find one.
pub const TOKEN_PREFIX: &str = "lwt_";
