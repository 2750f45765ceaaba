//! Every way in which records are found. A backend answers each from an index.

use std::sync::Arc;

use lakewarden_policies::{FullName, Name, Object, ObjectId, PrincipalId};

use crate::record::{Item, Link, Record};
use crate::uses::uses_of;

/// How many objects a page holds.
pub(crate) const PAGE: i64 = 200;

/// Where the words of a search must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Within {
    Name,
    Anywhere,
}

/// The results come in no order, unless the lookup asks for a page.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Lookup {
    Principal(PrincipalId),
    PrincipalNamed(Name),
    Principals,
    Profile(PrincipalId),
    GroupsOf(PrincipalId),
    MembersOf(PrincipalId),
    Memberships,
    Object(ObjectId),
    Children(ObjectId),
    /// A page of children, in order of name and id.
    ChildrenAfter {
        parent: ObjectId,
        name: String,
        id: ObjectId,
    },
    Objects,
    ObjectsAt(String),
    ObjectsBelow(String),
    /// This one, and those down to `Search`, give a [`Link`] for each object.
    Child {
        parent: ObjectId,
        namespace: &'static str,
        name: Name,
    },
    /// One child, if there is more than a page of them.
    ChildPastPage(ObjectId),
    OwnedBy(PrincipalId),
    GrantedTo(PrincipalId),
    UsersOf(String),
    TableWithLocation(String),
    RecipientWithId(String),
    /// A page of objects, in order of id.
    Search {
        words: Vec<String>,
        within: Within,
        as_prefixes: bool,
        after: ObjectId,
    },
    Secret(ObjectId),
    /// The principals are in order of id.
    GrantsAmong(ObjectId, Arc<[PrincipalId]>),
    GrantsOn(ObjectId),
    GrantsTo(PrincipalId),
    Grants,
    RulesAt(FullName),
    /// One rule that permits and is limited to something below this name, if there is any.
    PermitBelow(FullName),
    Rules,
    Managed(Item),
    AllManaged,
    Module(String),
    Token(i64),
    TokenWithHash(String),
    /// Those of one principal, or of all.
    Tokens(Option<PrincipalId>),
    RecipientTokenWithHash(String),
    /// Those of one recipient, or of all.
    RecipientTokens(Option<ObjectId>),
    PropagatingTags,
    FormerHolders(FullName),
    FormerNamesOf(ObjectId),
    FormerNamesLeftBy(i64),
    Dropped(ObjectId),
    DroppedIn(ObjectId),
    DroppedAt(String),
    DroppedBelow(String),
    /// Those whose next purge is due by this time.
    DroppedToPurgeBy(i64),
    TableCommit(ObjectId),
    TableCommits,
    PendingCommits,
    AccessRequests,
    Restored,
}

impl Lookup {
    /// Whether a decision can rest on the answer.
    pub(crate) fn is_for_decisions(&self) -> bool {
        matches!(
            self,
            Self::Principal(_)
                | Self::PrincipalNamed(_)
                | Self::GroupsOf(_)
                | Self::Object(_)
                | Self::Child { .. }
                | Self::GrantsAmong(..)
                | Self::RulesAt(_)
                // Files may be read by path only while no table owns them.
                | Self::ObjectsAt(_)
                | Self::ObjectsBelow(_)
                | Self::DroppedAt(_)
                | Self::DroppedBelow(_)
        )
    }

    /// What the lookup gives for a record that no backend holds yet. Pages and searches see only what is stored.
    pub(crate) fn select(&self, record: &Record) -> Option<Record> {
        let is_below = |object: &Object, url: &str| object.url().is_some_and(|own| own != url && own.starts_with(url));
        let is_selected = match record {
            Record::Principal(principal) => match self {
                Self::Principal(id) => principal.id == *id,
                Self::PrincipalNamed(name) => principal.name == *name,
                other => *other == Self::Principals,
            },
            Record::Profile(profile) => *self == Self::Profile(profile.principal),
            Record::Membership(it) => {
                [Self::GroupsOf(it.member), Self::MembersOf(it.group), Self::Memberships].contains(self)
            }
            Record::Object(object) if self.links_to(object) => {
                return Some(Record::Link(Link { id: object.id, parent: object.parent }));
            }
            Record::Object(object) => match self {
                Self::Object(id) => object.id == *id,
                Self::Children(parent) => object.parent == Some(*parent),
                Self::ObjectsAt(url) => object.url() == Some(url),
                Self::ObjectsBelow(url) => is_below(object, url),
                other => *other == Self::Objects,
            },
            Record::Link(_) => false,
            Record::Secret(secret) => *self == Self::Secret(secret.object),
            Record::Grant(it) => match self {
                Self::GrantsAmong(on, principals) => it.on == *on && principals.contains(&it.to),
                other => [Self::GrantsOn(it.on), Self::GrantsTo(it.to), Self::Grants].contains(other),
            },
            Record::Rule(rule) => match self {
                Self::RulesAt(anchor) => rule.anchor == *anchor,
                Self::PermitBelow(name) => !rule.forbids && rule.anchor != *name && rule.anchor.0.starts_with(&name.0),
                other => *other == Self::Rules,
            },
            Record::Managed(managed) => [Self::Managed(managed.item.clone()), Self::AllManaged].contains(self),
            Record::Module(module) => matches!(self, Self::Module(hash) if module.hash == *hash),
            Record::Token(token) => match self {
                Self::TokenWithHash(hash) => token.hash == *hash,
                other => {
                    [Self::Token(token.id), Self::Tokens(Some(token.principal)), Self::Tokens(None)].contains(other)
                }
            },
            Record::RecipientToken(token) => match self {
                Self::RecipientTokenWithHash(hash) => token.hash == *hash,
                other => [Self::RecipientTokens(Some(token.recipient)), Self::RecipientTokens(None)].contains(other),
            },
            Record::PropagatingTag(_) => *self == Self::PropagatingTags,
            Record::FormerName(former) => match self {
                Self::FormerHolders(name) => former.name == *name,
                Self::FormerNamesLeftBy(time) => former.left_at <= *time,
                other => *other == Self::FormerNamesOf(former.table.id),
            },
            Record::Dropped(dropped) => match self {
                Self::DroppedIn(schema) => dropped.table.parent == Some(*schema),
                Self::DroppedAt(url) => dropped.table.url() == Some(url),
                Self::DroppedBelow(url) => is_below(&dropped.table, url),
                Self::DroppedToPurgeBy(time) => dropped.purge_at <= *time,
                other => *other == Self::Dropped(dropped.table.id),
            },
            Record::TableCommit(commit) => {
                [Self::TableCommit(commit.table), Self::TableCommits].contains(self)
                    || (*self == Self::PendingCommits && commit.pending.is_some())
            }
            Record::AccessRequest(_) => *self == Self::AccessRequests,
            Record::Restored(_) => *self == Self::Restored,
        };
        is_selected.then(|| record.clone())
    }

    fn links_to(&self, object: &Object) -> bool {
        match self {
            Self::Child { parent, namespace, name } => {
                (object.parent, object.kind().namespace(), &object.name) == (Some(*parent), namespace, name)
            }
            Self::OwnedBy(owner) => object.owner == *owner,
            Self::UsersOf(used) => uses_of(object).contains(used),
            Self::TableWithLocation(location) => object.table().is_some_and(|table| table.location == *location),
            Self::RecipientWithId(id) => {
                object.recipient().is_some_and(|recipient| recipient.sharing_id.as_ref() == Some(id))
            }
            _ => false,
        }
    }
}
