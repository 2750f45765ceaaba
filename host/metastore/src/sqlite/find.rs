//! The query for each lookup.

use lakewarden_policies::{FullName, Grant, Name, ObjectId, PrincipalId, Result, Until};
use rusqlite::{Row, ToSql, params};
use serde::de::DeserializeOwned;

use super::connection::{Pooled, failure};
use crate::backend::bad_record;
use crate::lookup::{Lookup, PAGE, Within};
use crate::record::*;

/// The start of a query, and what each of its rows gives.
struct Table(&'static str, fn(&Cells) -> Result<Record>);

struct Cells<'a>(&'a Row<'a>);

impl Cells<'_> {
    fn get<T: rusqlite::types::FromSql>(&self, column: usize) -> Result<T> {
        self.0.get(column).map_err(failure)
    }

    fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_str(&self.get::<String>(column)?).map_err(bad_record)
    }

    fn name(&self, column: usize) -> Result<Name> {
        Name::new(&self.get::<String>(column)?)
    }
}

const PRINCIPALS: Table = Table("SELECT record FROM principals", |row| row.json(0).map(Record::Principal));
const OBJECTS: Table = Table("SELECT record FROM objects", |row| row.json(0).map(Record::Object));
const RULES: Table = Table("SELECT record FROM rules", |row| row.json(0).map(Record::Rule));
const ACCESS_REQUESTS: Table =
    Table("SELECT record FROM access_requests", |row| row.json(0).map(Record::AccessRequest));
const TAGS: Table = Table("SELECT key FROM propagating_tags", |row| row.name(0).map(Record::PropagatingTag));
const RESTORED: Table =
    Table("SELECT last_id FROM restored", |row| Ok(Record::Restored(Restored { last_id: row.get(0)? })));
const TABLE_COMMITS: Table = Table("SELECT object, version, pending FROM table_commits", |row| {
    Ok(Record::TableCommit(TableCommit { table: ObjectId(row.get(0)?), version: row.get(1)?, pending: row.get(2)? }))
});
const PROFILES: Table = Table("SELECT principal, profile FROM profiles", |row| {
    Ok(Record::Profile(Profile { principal: PrincipalId(row.get(0)?), fields: row.json(1)? }))
});
const MEMBERS: Table = Table("SELECT group_id, member, until FROM members", |row| {
    let until = row.get::<Option<i64>>(2)?.map(Until::from);
    Ok(Record::Membership(Membership { group: PrincipalId(row.get(0)?), member: PrincipalId(row.get(1)?), until }))
});
const LINKS: Table = Table("SELECT id, parent FROM", |row| {
    Ok(Record::Link(Link { id: ObjectId(row.get(0)?), parent: row.get::<Option<_>>(1)?.map(ObjectId) }))
});
const SECRETS: Table = Table("SELECT object, sealed FROM secrets", |row| {
    Ok(Record::Secret(Secret { object: ObjectId(row.get(0)?), sealed: row.get(1)? }))
});
const GRANTS: Table = Table("SELECT object, principal, privilege, denied, until FROM grants", |row| {
    let privilege = serde_json::from_value(row.get::<String>(2)?.into()).map_err(bad_record)?;
    let grant = if row.get(3)? { Grant::deny(privilege) } else { Grant::allow(privilege) };
    let grant = Grant { until: Some(row.get::<i64>(4)?).filter(|until| *until >= 0).map(Until::from), ..grant };
    Ok(Record::Grant(Granted { on: ObjectId(row.get(0)?), to: PrincipalId(row.get(1)?), grant }))
});
const MANAGED: Table = Table("SELECT item, place FROM managed", |row| {
    Ok(Record::Managed(Managed { item: row.json(0)?, place: row.get(1)? }))
});
const MODULES: Table = Table("SELECT hash, bytes FROM modules", |row| {
    Ok(Record::Module(Module { hash: row.get(0)?, bytes: row.get(1)? }))
});
const TOKENS: Table = Table("SELECT id, principal, created_at, expires_at, comment, hash, parent FROM tokens", |row| {
    let (id, principal, created_at, expires_at, comment, hash, parent) = row.0.try_into().map_err(failure)?;
    Ok(Record::Token(Token { id, principal: PrincipalId(principal), created_at, expires_at, comment, hash, parent }))
});
const RECIPIENT_TOKENS: Table =
    Table("SELECT id, recipient, is_active, expires_at, hash FROM recipient_tokens", |row| {
        let (id, recipient, is_active, expires_at, hash) = row.0.try_into().map_err(failure)?;
        Ok(Record::RecipientToken(RecipientToken { id, recipient: ObjectId(recipient), is_active, expires_at, hash }))
    });
const FORMER_NAMES: Table = Table("SELECT catalog, schema, name, left_at, turn, record FROM former_names", |row| {
    let name = FullName(vec![row.name(0)?, row.name(1)?, row.name(2)?]);
    Ok(Record::FormerName(FormerName { name, left_at: row.get(3)?, turn: row.get(4)?, table: row.json(5)? }))
});
const DROPPED: Table = Table("SELECT record, dropped_at, grants, purge_at FROM dropped", |row| {
    Ok(Record::Dropped(Box::new(Dropped {
        table: row.json(0)?,
        dropped_at: row.get(1)?,
        grants: row.json(2)?,
        purge_at: row.get(3)?,
    })))
});

const URL_IS_BELOW: &str = "WHERE url > ?1 AND url < ?1 || char(1114111)";

pub(super) fn name_parts(name: &FullName) -> [Option<&str>; 3] {
    [0, 1, 2].map(|level| name.0.get(level).map(Name::as_str))
}

pub(super) fn find(connection: &Pooled, lookup: &Lookup) -> Result<Vec<Record>> {
    let query = |Table(select, read), rest: &str, values: &[&dyn ToSql]| -> Result<Vec<Record>> {
        connection.rows(&format!("{select} {rest}"), values, |row| Ok(read(&Cells(row))))?.into_iter().collect()
    };
    match lookup {
        Lookup::Principal(id) => query(PRINCIPALS, "WHERE id = ?", params![id.0]),
        Lookup::PrincipalNamed(name) => query(PRINCIPALS, "WHERE name = ?", params![name.as_str()]),
        Lookup::Principals => query(PRINCIPALS, "", params![]),
        Lookup::Profile(id) => query(PROFILES, "WHERE principal = ?", params![id.0]),
        Lookup::GroupsOf(member) => query(MEMBERS, "WHERE member = ?", params![member.0]),
        Lookup::MembersOf(group) => query(MEMBERS, "WHERE group_id = ?", params![group.0]),
        Lookup::Memberships => query(MEMBERS, "", params![]),
        Lookup::Object(id) => query(OBJECTS, "WHERE id = ?", params![id.0]),
        Lookup::Children(parent) => query(OBJECTS, "WHERE parent = ?", params![parent.0]),
        Lookup::ChildrenAfter { parent, name, id } => {
            let rest = "WHERE parent = ?1 AND name >= ?2 AND (name > ?2 OR id > ?3) ORDER BY name, id LIMIT ?4";
            query(OBJECTS, rest, params![parent.0, name, id.0, PAGE])
        }
        Lookup::Objects => query(OBJECTS, "", params![]),
        Lookup::ObjectsAt(url) => query(OBJECTS, "WHERE url = ?", params![url]),
        Lookup::ObjectsBelow(url) => query(OBJECTS, URL_IS_BELOW, params![url]),
        Lookup::Child { parent, namespace, name } => query(
            LINKS,
            "objects WHERE parent = ? AND namespace = ? AND name = ?",
            params![parent.0, namespace, name.as_str()],
        ),
        Lookup::ChildPastPage(parent) => {
            query(LINKS, "objects WHERE parent = ? LIMIT 1 OFFSET ?", params![parent.0, PAGE])
        }
        Lookup::OwnedBy(owner) => query(LINKS, "objects WHERE owner = ?", params![owner.0]),
        Lookup::GrantedTo(id) => {
            query(LINKS, "grants CROSS JOIN objects ON id = object WHERE principal = ?", params![id.0])
        }
        Lookup::UsersOf(used) => query(LINKS, "uses CROSS JOIN objects ON id = object WHERE target = ?", params![used]),
        Lookup::TableWithLocation(location) => {
            query(LINKS, "objects WHERE record ->> '$.details.table.location' = ?", params![location])
        }
        Lookup::RecipientWithId(id) => {
            let rest = "objects WHERE parent = 1 AND namespace = 'RECIPIENT' AND record ->> '$.details.recipient.sharing_id' = ?";
            query(LINKS, rest, params![id])
        }
        Lookup::Search { words, within, as_prefixes, after } => {
            let field = if *within == Within::Name { "name : " } else { "" };
            let suffix = if *as_prefixes { " *" } else { "" };
            let phrases: Vec<_> =
                words.iter().map(|word| format!("{field}\"{}\"{suffix}", word.replace(['"', '\0'], " "))).collect();
            let rest = "words CROSS JOIN objects ON id = words.rowid WHERE words MATCH ? AND words.rowid > ? ORDER BY words.rowid LIMIT ?";
            query(LINKS, rest, params![phrases.join(" "), after.0, PAGE])
        }
        Lookup::Secret(id) => query(SECRETS, "WHERE object = ?", params![id.0]),
        Lookup::GrantsAmong(on, principals) => {
            // It reads the shorter of two lists, as far as it can tell without counting.
            let enough = 4 * principals.len();
            let mut grants = query(GRANTS, "WHERE object = ? LIMIT ?", params![on.0, enough as i64])?;
            if grants.len() < enough {
                grants
                    .retain(|it| matches!(it, Record::Grant(granted) if principals.binary_search(&granted.to).is_ok()));
                return Ok(grants);
            }
            let of = |to: &PrincipalId| query(GRANTS, "WHERE object = ? AND principal = ?", params![on.0, to.0]);
            Ok(principals.iter().map(of).collect::<Result<Vec<_>>>()?.concat())
        }
        Lookup::GrantsOn(id) => query(GRANTS, "WHERE object = ?", params![id.0]),
        Lookup::GrantsTo(id) => query(GRANTS, "WHERE principal = ?", params![id.0]),
        Lookup::Grants => query(GRANTS, "", params![]),
        Lookup::RulesAt(anchor) => query(RULES, "WHERE anchor = ?", params![anchor.plain()]),
        Lookup::PermitBelow(name) => {
            let rest = "WHERE anchor > ?1 || '.' AND anchor < ?1 || '/' AND NOT record ->> 'forbids' LIMIT 1";
            query(RULES, rest, params![name.plain()])
        }
        Lookup::Rules => query(RULES, "", params![]),
        Lookup::Managed(item) => {
            query(MANAGED, "WHERE item = ?", params![serde_json::to_string(item).map_err(bad_record)?])
        }
        Lookup::AllManaged => query(MANAGED, "", params![]),
        Lookup::Module(hash) => query(MODULES, "WHERE hash = ?", params![hash]),
        Lookup::Token(id) => query(TOKENS, "WHERE id = ?", params![id]),
        Lookup::TokenWithHash(hash) => query(TOKENS, "WHERE hash = ?", params![hash]),
        Lookup::Tokens(Some(id)) => query(TOKENS, "WHERE principal = ?", params![id.0]),
        Lookup::Tokens(None) => query(TOKENS, "", params![]),
        Lookup::RecipientTokenWithHash(hash) => query(RECIPIENT_TOKENS, "WHERE hash = ?", params![hash]),
        Lookup::RecipientTokens(Some(id)) => query(RECIPIENT_TOKENS, "WHERE recipient = ?", params![id.0]),
        Lookup::RecipientTokens(None) => query(RECIPIENT_TOKENS, "", params![]),
        Lookup::PropagatingTags => query(TAGS, "", params![]),
        Lookup::FormerHolders(name) => {
            let [catalog, schema, name] = name_parts(name);
            query(FORMER_NAMES, "WHERE (catalog, schema, name) = (?, ?, ?)", params![catalog, schema, name])
        }
        Lookup::FormerNamesOf(id) => query(FORMER_NAMES, "WHERE object = ?", params![id.0]),
        Lookup::FormerNamesLeftBy(time) => query(FORMER_NAMES, "WHERE left_at <= ?", params![time]),
        Lookup::Dropped(id) => query(DROPPED, "WHERE id = ?", params![id.0]),
        Lookup::DroppedIn(schema) => query(DROPPED, "WHERE record ->> 'parent' = ?", params![schema.0]),
        Lookup::DroppedAt(url) => query(DROPPED, "WHERE url = ?", params![url]),
        Lookup::DroppedBelow(url) => query(DROPPED, URL_IS_BELOW, params![url]),
        Lookup::DroppedToPurgeBy(time) => query(DROPPED, "WHERE purge_at <= ?", params![time]),
        Lookup::TableCommit(id) => query(TABLE_COMMITS, "WHERE object = ?", params![id.0]),
        Lookup::TableCommits => query(TABLE_COMMITS, "", params![]),
        Lookup::PendingCommits => query(TABLE_COMMITS, "WHERE pending IS NOT NULL", params![]),
        Lookup::AccessRequests => query(ACCESS_REQUESTS, "", params![]),
        Lookup::Restored => query(RESTORED, "", params![]),
    }
}
