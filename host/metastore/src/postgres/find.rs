//! The query for each lookup. In each, `$1` and `$2` name a version that must still be there, and `$3` the one to read.

use lakewarden_policies::{ObjectId, Result};
use lakewarden_postgres::{Row, Value, cell, end_of_prefix, values};

use super::terms::{Number, child, grants_to_on, key_text, start_of, whole};
use crate::backend::bad_record;
use crate::lookup::{Lookup, PAGE, Within};
use crate::record::{Key, Link, Record, digest};
use crate::search::words_of;

const RECORD_IS_SEEN: &str = "r.until > $3 AND r.since <= $3";
const TERM_IS_SEEN: &str = "t.until > $3 AND t.since <= $3";

/// A query for keys, with its parameters from `$4` on.
struct Keys(String, Vec<Value>);

pub(super) struct Query {
    pub(super) sql: String,
    pub(super) values: Vec<Value>,
    pub(super) read: fn(&Row) -> Result<Record>,
}

fn record(row: &Row) -> Result<Record> {
    serde_json::from_str(&cell::<String>(row, 0)?).map_err(bad_record)
}

fn link(row: &Row) -> Result<Record> {
    Ok(Record::Link(Link { id: ObjectId(cell(row, 0)?), parent: cell::<Option<i64>>(row, 1)?.map(ObjectId) }))
}

fn ranges(prefixes: impl IntoIterator<Item = String>) -> Vec<Value> {
    let starts: Vec<_> = prefixes.into_iter().map(|prefix| start_of(&prefix)).collect();
    let ends: Vec<_> = starts.iter().map(|start| end_of_prefix(start)).collect();
    values![starts, ends]
}

fn with_key(key: Key) -> Query {
    Keys("SELECT $4::bytea AS key".to_owned(), values![whole(&key_text(&key))]).records()
}

/// `OFFSET 0` keeps the planner to one look into the index for each row on the left.
fn with_key_prefixes(prefixes: impl IntoIterator<Item = String>) -> Query {
    let sql = format!(
        "SELECT found.record FROM unnest($4::bytea[], $5::bytea[]) wanted (low, high), LATERAL (
            SELECT r.record FROM metastore_records r WHERE r.key >= low AND r.key < high AND {RECORD_IS_SEEN} OFFSET 0
        ) found WHERE metastore_holds($1, $2)"
    );
    Query { sql, values: ranges(prefixes), read: record }
}

fn with_term(term: &str) -> Keys {
    Keys(format!("SELECT key FROM metastore_terms t WHERE term = $4 AND {TERM_IS_SEEN}"), values![whole(term)])
}

/// In order of term. `rest` can limit them.
fn with_terms_between(start: Vec<u8>, end: Vec<u8>, rest: &str) -> Keys {
    let from = "metastore_terms t WHERE term >= $4 AND term < $5";
    Keys(format!("SELECT key FROM {from} AND {TERM_IS_SEEN} ORDER BY term {rest}"), values![start, end])
}

fn with_term_prefix(prefix: &str, rest: &str) -> Keys {
    with_terms_between(start_of(prefix), end_of_prefix(&start_of(prefix)), rest)
}

fn up_to(prefix: &str, time: i64) -> Keys {
    with_terms_between(start_of(prefix), end_of_prefix(format!("{prefix}{}", Number(time)).as_bytes()), "")
}

fn with_words(phrases: &[String], within: Within, as_prefixes: bool, after: ObjectId) -> Keys {
    let (field, mut prefixes) = (if within == Within::Name { "name-word" } else { "word" }, Vec::new());
    for words in phrases.iter().map(|phrase| words_of(phrase)).filter(|words| !words.is_empty()) {
        prefixes.extend(words.windows(words.len().min(2)).map(|pair| format!("{field}/{} ", pair.join(" "))));
        prefixes.last_mut().filter(|_| as_prefixes).map(String::pop);
    }
    let mut values = ranges(prefixes);
    values.extend(values![whole(&key_text(&Key::Object(after)))]);
    let sql = format!(
        "SELECT key FROM unnest($4::bytea[], $5::bytea[]) WITH ORDINALITY wanted (low, high, number), LATERAL (
            SELECT key FROM metastore_terms t WHERE term >= low AND term < high AND {TERM_IS_SEEN} OFFSET 0
        ) found WHERE key > $6 GROUP BY key HAVING count(DISTINCT number) = cardinality($4) ORDER BY key LIMIT {PAGE}"
    );
    Keys(sql, values)
}

impl Keys {
    fn select(self, columns: &str, read: fn(&Row) -> Result<Record>) -> Query {
        let sql = format!(
            "SELECT found.* FROM unnest(ARRAY ({})) WITH ORDINALITY wanted (key, number), LATERAL (
                SELECT {columns} FROM metastore_records r WHERE r.key = wanted.key AND {RECORD_IS_SEEN} OFFSET 0
            ) found WHERE metastore_holds($1, $2) ORDER BY number",
            self.0
        );
        Query { sql, values: self.1, read }
    }

    fn records(self) -> Query {
        self.select("record", record)
    }

    fn links(self) -> Query {
        self.select("object, parent", link)
    }
}

/// The tokens that were made with this one.
pub(super) fn tokens_made_with(id: i64) -> Query {
    with_term(&format!("made-with/{}", Number(id))).records()
}

/// A lookup by the start of a URL can give too much, which [`Lookup::select`] then leaves out.
pub(super) fn query_for(lookup: &Lookup) -> Query {
    let all = |kind: &str| with_key_prefixes([format!("{kind}/")]);
    let of = |term: &str, id: i64| with_term(&format!("{term}/{}", Number(id)));
    let children = |parent: &ObjectId| format!("child/{}/", Number(parent.0));
    match lookup {
        Lookup::Principal(id) => with_key(Key::Principal(*id)),
        Lookup::PrincipalNamed(name) => with_term(&format!("!principal/{}", name.as_str())).records(),
        Lookup::Principals => all("principal"),
        Lookup::Profile(id) => with_key(Key::Profile(*id)),
        Lookup::GroupsOf(member) => all(&format!("member/{}", Number(member.0))),
        Lookup::MembersOf(group) => of("group", group.0).records(),
        Lookup::Memberships => all("member"),
        Lookup::Object(id) => with_key(Key::Object(*id)),
        Lookup::Children(parent) => with_term_prefix(&children(parent), "").records(),
        Lookup::ChildrenAfter { parent, name, id } => {
            let start = end_of_prefix(&start_of(&child(*parent, name, *id)));
            with_terms_between(start, end_of_prefix(children(parent).as_bytes()), &format!("LIMIT {PAGE}")).records()
        }
        Lookup::Objects => all("object"),
        Lookup::ObjectsAt(url) => with_term(&format!("url/{url}")).records(),
        Lookup::ObjectsBelow(url) => with_term_prefix(&format!("url/{url}"), "").records(),
        Lookup::Child { parent, namespace, name } => {
            with_term(&format!("!name/{}/{namespace}/{}", Number(parent.0), name.as_str())).links()
        }
        Lookup::ChildPastPage(parent) => with_term_prefix(&children(parent), &format!("LIMIT 1 OFFSET {PAGE}")).links(),
        Lookup::OwnedBy(owner) => of("owner", owner.0).links(),
        Lookup::GrantedTo(id) => {
            // A grant's key starts with its object's id.
            let Keys(grants, values) = of("grantee", id.0);
            Keys(format!("SELECT 'object/' || substr(key, 7, 16) FROM ({grants}) grants"), values).links()
        }
        Lookup::UsersOf(used) => with_term(&format!("uses/{used}")).links(),
        Lookup::TableWithLocation(location) => with_term(&format!("location/{location}")).links(),
        Lookup::RecipientWithId(id) => with_term(&format!("sharing-id/{id}")).links(),
        Lookup::Search { words, within, as_prefixes, after } => {
            with_words(words, *within, *as_prefixes, *after).links()
        }
        Lookup::Secret(id) => with_key(Key::Secret(*id)),
        Lookup::GrantsAmong(on, principals) => with_key_prefixes(principals.iter().map(|to| grants_to_on(*to, *on))),
        Lookup::GrantsOn(id) => all(&format!("grant/{}", Number(id.0))),
        Lookup::GrantsTo(id) => of("grantee", id.0).records(),
        Lookup::Grants => all("grant"),
        Lookup::RulesAt(anchor) => with_term(&format!("anchor/{}", anchor.plain())).records(),
        Lookup::PermitBelow(name) => with_term_prefix(&format!("permit/{}.", name.plain()), "LIMIT 1").records(),
        Lookup::Rules => all("rule"),
        Lookup::Managed(item) => with_key(Key::Managed(item.clone())),
        Lookup::AllManaged => all("managed"),
        Lookup::Module(hash) => with_key(Key::Module(hash.clone())),
        Lookup::Token(id) => with_key(Key::Token(*id)),
        Lookup::TokenWithHash(hash) => with_term(&format!("!token/{hash}")).records(),
        Lookup::Tokens(Some(id)) => of("token-of", id.0).records(),
        Lookup::Tokens(None) => all("token"),
        Lookup::RecipientTokenWithHash(hash) => with_term(&format!("!recipient-token/{hash}")).records(),
        Lookup::RecipientTokens(Some(id)) => of("recipient", id.0).records(),
        Lookup::RecipientTokens(None) => all("recipient-token"),
        Lookup::PropagatingTags => all("propagating-tag"),
        Lookup::FormerHolders(name) => all(&format!("former-name/{}", digest(name.plain().as_bytes()))),
        Lookup::FormerNamesOf(id) => of("former-of", id.0).records(),
        Lookup::FormerNamesLeftBy(time) => up_to("left-at/", *time).records(),
        Lookup::Dropped(id) => with_key(Key::Dropped(*id)),
        Lookup::DroppedIn(schema) => of("dropped-in", schema.0).records(),
        Lookup::DroppedAt(url) => with_term(&format!("dropped-url/{url}")).records(),
        Lookup::DroppedBelow(url) => with_term_prefix(&format!("dropped-url/{url}"), "").records(),
        Lookup::DroppedToPurgeBy(time) => up_to("purge-at/", *time).records(),
        Lookup::TableCommit(id) => with_key(Key::TableCommit(*id)),
        Lookup::TableCommits => all("table-commit"),
        Lookup::PendingCommits => with_term("pending").records(),
        Lookup::AccessRequests => all("access-request"),
        Lookup::Restored => with_key(Key::Restored),
    }
}
