//! What a metastore holds, whichever backend stores it.

use std::sync::Arc;
use std::time::SystemTime;

use lakewarden_policies::{FullName, Grant, Name, Object, ObjectId, Principal, PrincipalId, Privilege, Rule, Until};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The time in Unix seconds, as records hold it.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed()
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// What identifies a record. Its JSON form is part of the change log's format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Key {
    Principal(PrincipalId),
    Profile(PrincipalId),
    /// A group, and a member.
    Membership(PrincipalId, PrincipalId),
    Object(ObjectId),
    Secret(ObjectId),
    Grant(Granted),
    Rule(String),
    Managed(Item),
    Module(String),
    Token(i64),
    RecipientToken(i64),
    PropagatingTag(Name),
    FormerName(FullName, ObjectId),
    Dropped(ObjectId),
    TableCommit(ObjectId),
    AccessRequest(i64),
    Restored,
}

/// One step of a transaction.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// Adds the record, or replaces the one with its key.
    Put(Record),
    /// The secrets, profiles and tokens that belong to the record go with it.
    Delete(Key),
}

impl Change {
    pub(crate) fn key(&self) -> Key {
        match self {
            Self::Put(record) => record.key(),
            Self::Delete(key) => key.clone(),
        }
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        if let Self::Put(record) = self { Some(record) } else { None }
    }
}

/// A type that one variant of [`Record`] holds.
pub(crate) trait Stored: Sized {
    fn from_record(record: Record) -> Option<Self>;
}

macro_rules! records {
    ($($variant:ident($record:ident: $type:ty) => $key:expr,)+) => {
        /// Its JSON form is part of the format of a metastore in PostgreSQL.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum Record {
            $($variant($type),)+
        }

        impl Record {
            pub(crate) fn key(&self) -> Key {
                match self {
                    $(Self::$variant($record) => $key,)+
                }
            }
        }

        $(impl Stored for $type {
            fn from_record(record: Record) -> Option<Self> {
                if let Record::$variant(inner) = record { Some(inner) } else { None }
            }
        })+
    };
}

records! {
    Principal(principal: Arc<Principal>) => Key::Principal(principal.id),
    Profile(profile: Profile) => Key::Profile(profile.principal),
    Membership(membership: Membership) => Key::Membership(membership.group, membership.member),
    Object(object: Arc<Object>) => Key::Object(object.id),
    Link(link: Link) => Key::Object(link.id),
    Secret(secret: Secret) => Key::Secret(secret.object),
    Grant(granted: Granted) => Key::Grant(*granted),
    Rule(rule: Arc<Rule>) => Key::Rule(rule.id.clone()),
    Managed(managed: Managed) => Key::Managed(managed.item.clone()),
    Module(module: Module) => Key::Module(module.hash.clone()),
    Token(token: Token) => Key::Token(token.id),
    RecipientToken(token: RecipientToken) => Key::RecipientToken(token.id),
    PropagatingTag(key: Name) => Key::PropagatingTag(key.clone()),
    FormerName(former: FormerName) => Key::FormerName(former.name.clone(), former.table.id),
    Dropped(dropped: Box<Dropped>) => Key::Dropped(dropped.table.id),
    TableCommit(commit: TableCommit) => Key::TableCommit(commit.table),
    AccessRequest(request: Box<AccessRequest>) => Key::AccessRequest(request.number),
    Restored(_restored: Restored) => Key::Restored,
}

impl Record {
    pub(crate) fn until(&self) -> Option<Until> {
        match self {
            Self::Grant(granted) => granted.grant.until,
            Self::Membership(membership) => membership.until,
            _ => None,
        }
    }
}

/// What an identity provider has said of a principal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub(crate) principal: PrincipalId,
    pub(crate) fields: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) group: PrincipalId,
    pub(crate) member: PrincipalId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<Until>,
}

/// Where an object is, for a lookup that need not read the whole object. It is never stored by itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) id: ObjectId,
    pub(crate) parent: Option<ObjectId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Secret {
    pub(crate) object: ObjectId,
    #[serde(with = "in_hexadecimal")]
    pub(crate) sealed: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Granted {
    pub(crate) on: ObjectId,
    pub(crate) to: PrincipalId,
    pub(crate) grant: Grant,
}

impl Granted {
    /// Every reader sees grants in this order, so that the engine and a module give the same reasons.
    pub(crate) fn order(&self) -> impl Ord + use<> {
        (self.on, self.to, self.grant.privilege.action(), self.grant.effect, self.grant.until)
    }
}

/// One thing that files manage, and that SQL therefore may not undo.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    /// That it exists, and its attributes.
    Principal(PrincipalId),
    /// A group's whole list of members.
    Members(PrincipalId),
    /// A function, a workspace, a share or a recipient.
    Object(ObjectId),
    Owner(ObjectId),
    Bindings(ObjectId),
    Grant(ObjectId, PrincipalId, Grant),
    /// On an object or one of its columns, with this key.
    Tag(ObjectId, Option<Name>, Name),
    Policy(ObjectId, Name),
    RowFilter(ObjectId),
    Mask(ObjectId, Name),
    /// A file names it, so it must keep its name.
    NamedObject(ObjectId),
    NamedPrincipal(PrincipalId),
    /// The table has matched this pattern for tags, and goes on matching it under any name.
    Matched(ObjectId, String),
    /// A variable that was set on the command line, and its value.
    Variable(String, String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Managed {
    pub(crate) item: Item,
    /// The file and line that declare it.
    pub(crate) place: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Module {
    pub(crate) hash: String,
    #[serde(with = "in_hexadecimal")]
    pub(crate) bytes: Vec<u8>,
}

/// Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub id: i64,
    pub principal: PrincipalId,
    pub created_at: i64,
    pub expires_at: i64,
    pub comment: Option<String>,
    pub(crate) hash: String,
    /// The token that it was made with.
    pub(crate) parent: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecipientToken {
    pub id: i64,
    pub recipient: ObjectId,
    /// Until then, its secret is the code of an activation link.
    pub is_active: bool,
    /// In Unix seconds.
    pub expires_at: i64,
    pub(crate) hash: String,
}

/// A name that a table has left, by a drop or a rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FormerName {
    pub(crate) name: FullName,
    pub(crate) left_at: i64,
    /// A later holder of the name has a higher one.
    pub(crate) turn: i64,
    pub(crate) table: Arc<Object>,
}

/// Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dropped {
    pub table: Object,
    pub dropped_at: i64,
    pub grants: Vec<(PrincipalId, Grant)>,
    /// When to try next to remove what is left of it.
    pub(crate) purge_at: i64,
}

/// The last transaction that changed a table together with something else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableCommit {
    pub table: ObjectId,
    /// The version of the metastore that it made.
    pub version: i64,
    /// Its commit to the table's log, until that is known to be there. Whoever opens the table must see to that first.
    pub pending: Option<String>,
}

/// Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessRequest {
    pub number: i64,
    pub principal: PrincipalId,
    pub object: ObjectId,
    pub privileges: Vec<Privilege>,
    /// How long the grant is to last from its approval.
    pub seconds: Option<i64>,
    pub comment: String,
    pub made_at: i64,
    pub answer: Option<Answer>,
    /// It grows with each request that is made or answered, so that a receiver can be told of each change once.
    pub turn: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub approves: bool,
    pub by: Name,
    pub at: i64,
}

/// It is there in a restored home that has not taken over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Restored {
    /// The ids up to this one came from the backup.
    pub(crate) last_id: i64,
}

mod in_hexadecimal {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(bytes))
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        hex::decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
