//! The key of each record, and the terms by which it is found. Their spelling is part of the database's format.

use std::collections::BTreeSet;
use std::fmt;

use lakewarden_policies::{Object, ObjectId, PrincipalId};
use serde_json::json;

use crate::record::*;
use crate::search::{searched_texts, words_of};
use crate::uses::uses_of;

/// An entry of PostgreSQL's index holds about 2,700 bytes.
const MAX_BYTES: usize = 2_200;
/// A search finds an object by its first words. They are written while every other change waits.
const MAX_WORDS: usize = 20_000;

/// It has a fixed width, so that ids and times sort as text.
pub(super) struct Number(pub(super) i64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0.max(0))
    }
}

/// A long text keeps its start, for lookups by prefix, and ends in its digest, for exact ones.
pub(super) fn whole(text: &str) -> Vec<u8> {
    let ending = if text.len() > MAX_BYTES { digest(text.as_bytes()) } else { String::new() };
    [start_of(text), ending.into_bytes()].concat()
}

pub(super) fn start_of(text: &str) -> Vec<u8> {
    text.bytes().take(MAX_BYTES).collect()
}

pub(super) fn key_text(key: &Key) -> String {
    match key {
        Key::Principal(id) => format!("principal/{}", Number(id.0)),
        Key::Profile(id) => format!("profile/{}", Number(id.0)),
        Key::Membership(group, member) => format!("member/{}/{}", Number(member.0), Number(group.0)),
        Key::Object(id) => format!("object/{}", Number(id.0)),
        Key::Secret(id) => format!("secret/{}", Number(id.0)),
        Key::Grant(Granted { on, to, grant }) => {
            let until = grant.until.map(|until| format!("/{}", Number(until.seconds()))).unwrap_or_default();
            format!("{}{}/{}{until}", grants_to_on(*to, *on), grant.privilege.action(), json!(grant.effect))
        }
        Key::Rule(id) => format!("rule/{id}"),
        Key::Managed(item) => format!("managed/{}", json!(item)),
        Key::Module(hash) => format!("module/{hash}"),
        Key::Token(id) => format!("token/{}", Number(*id)),
        Key::RecipientToken(id) => format!("recipient-token/{}", Number(*id)),
        Key::PropagatingTag(key) => format!("propagating-tag/{}", key.as_str()),
        Key::FormerName(name, id) => format!("former-name/{}/{}", digest(name.plain().as_bytes()), Number(id.0)),
        Key::Dropped(id) => format!("dropped/{}", Number(id.0)),
        Key::TableCommit(id) => format!("table-commit/{}", Number(id.0)),
        Key::AccessRequest(number) => format!("access-request/{}", Number(*number)),
        Key::Restored => "restored".to_owned(),
    }
}

/// What the keys of one principal's grants on one object start with.
pub(super) fn grants_to_on(to: PrincipalId, on: ObjectId) -> String {
    format!("grant/{}/{}/", Number(on.0), Number(to.0))
}

/// It sorts by name, and then by id.
pub(super) fn child(parent: ObjectId, name: &str, id: ObjectId) -> String {
    format!("child/{}/{name}\0{}", Number(parent.0), Number(id.0))
}

/// Each word comes with the one after it, so that a search can ask for `first_name` and not only for both words.
fn word_terms(field: &str, text: &str) -> Vec<String> {
    let words = words_of(text);
    let next = words.iter().skip(1).map(String::as_str).chain([""]);
    words.iter().zip(next).map(|(word, next)| format!("{field}/{word} {next} ")).collect()
}

fn object_terms(object: &Object) -> Vec<String> {
    let (name, mut terms) = (object.name.as_str(), vec![format!("owner/{}", Number(object.owner.0))]);
    if let Some(parent) = object.parent {
        terms.push(child(parent, name, object.id));
        terms.push(format!("!name/{}/{}/{name}", Number(parent.0), object.kind().namespace()));
    }
    terms.extend(object.url().map(|url| format!("url/{url}")));
    terms.extend(object.table().map(|table| format!("location/{}", table.location)));
    terms.extend(object.recipient().and_then(|it| it.sharing_id.as_ref()).map(|id| format!("sharing-id/{id}")));
    terms.extend(uses_of(object).iter().map(|used| format!("uses/{used}")));
    if object.kind().is_in_catalog() {
        terms.extend(word_terms("name-word", name));
        terms.extend(searched_texts(object).iter().flat_map(|text| word_terms("word", text)).take(MAX_WORDS));
    }
    terms
}

pub(super) fn terms_of(record: &Record) -> BTreeSet<Vec<u8>> {
    let terms = match record {
        Record::Principal(principal) => vec![format!("!principal/{}", principal.name.as_str())],
        Record::Membership(membership) => vec![format!("group/{}", Number(membership.group.0))],
        Record::Object(object) => object_terms(object),
        Record::Grant(granted) => vec![format!("grantee/{}", Number(granted.to.0))],
        Record::Rule(rule) => {
            let permit = (!rule.forbids).then(|| format!("permit/{}", rule.anchor.plain()));
            permit.into_iter().chain([format!("anchor/{}", rule.anchor.plain())]).collect()
        }
        Record::Token(token) => {
            let parent = token.parent.map(|parent| format!("made-with/{}", Number(parent)));
            let own = [format!("!token/{}", token.hash), format!("token-of/{}", Number(token.principal.0))];
            parent.into_iter().chain(own).collect()
        }
        Record::RecipientToken(token) => {
            vec![format!("!recipient-token/{}", token.hash), format!("recipient/{}", Number(token.recipient.0))]
        }
        Record::FormerName(former) => {
            vec![format!("former-of/{}", Number(former.table.id.0)), format!("left-at/{}", Number(former.left_at))]
        }
        Record::Dropped(dropped) => {
            let parent = dropped.table.parent.map(|parent| format!("dropped-in/{}", Number(parent.0)));
            let url = dropped.table.url().map(|url| format!("dropped-url/{url}"));
            parent.into_iter().chain(url).chain([format!("purge-at/{}", Number(dropped.purge_at))]).collect()
        }
        Record::TableCommit(commit) => commit.pending.iter().map(|_| "pending".to_owned()).collect(),
        Record::Profile(_)
        | Record::Link(_)
        | Record::Secret(_)
        | Record::Managed(_)
        | Record::Module(_)
        | Record::PropagatingTag(_)
        | Record::AccessRequest(_)
        | Record::Restored(_) => Vec::new(),
    };
    terms.iter().map(|term| whole(term)).collect()
}

/// The records that must be there before this one, as SQLite's foreign keys have it.
pub(super) fn needs_of(record: &Record) -> Vec<Key> {
    match record {
        Record::Profile(profile) => vec![Key::Principal(profile.principal)],
        Record::Membership(it) => vec![Key::Principal(it.group), Key::Principal(it.member)],
        Record::Object(it) => it.parent.map(Key::Object).into_iter().chain([Key::Principal(it.owner)]).collect(),
        Record::Secret(secret) => vec![Key::Object(secret.object)],
        Record::Grant(it) => vec![Key::Object(it.on), Key::Principal(it.to)],
        Record::Token(it) => it.parent.map(Key::Token).into_iter().chain([Key::Principal(it.principal)]).collect(),
        Record::RecipientToken(token) => vec![Key::Object(token.recipient)],
        Record::Principal(_)
        | Record::Link(_)
        | Record::Rule(_)
        | Record::Managed(_)
        | Record::Module(_)
        | Record::PropagatingTag(_)
        | Record::FormerName(_)
        | Record::Dropped(_)
        | Record::TableCommit(_)
        | Record::AccessRequest(_)
        | Record::Restored(_) => Vec::new(),
    }
}
