//! The statements for each change, and the indexes that are derived from objects.

use lakewarden_policies::{Effect, Object, Result, Until, bail};
use rusqlite::{ToSql, params};
use serde::Serialize;

use super::connection::Pooled;
use super::find::name_parts;
use crate::backend::bad_record;
use crate::record::*;
use crate::search::searched_texts;
use crate::uses::uses_of;

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(bad_record)
}

/// `INSERT OR REPLACE` deletes the old row and all that cascades from it, so rows that others refer to are updated.
pub(super) fn put(connection: &Pooled, record: &Record) -> Result<()> {
    let replace = |table: &str, values: &[&dyn ToSql]| {
        connection
            .execute(&format!("INSERT OR REPLACE INTO {table} VALUES ({})", vec!["?"; values.len()].join(", ")), values)
    };
    match record {
        Record::Principal(principal) => connection.execute(
            "INSERT INTO principals VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET name = ?2, record = ?3",
            params![principal.id.0, principal.name.as_str(), json(principal)?],
        ),
        Record::Profile(profile) => replace("profiles", params![profile.principal.0, json(&profile.fields)?]),
        Record::Membership(Membership { group, member, until }) => {
            replace("members", params![member.0, group.0, until.map(Until::seconds)])
        }
        Record::Object(object) => put_object(connection, object),
        Record::Link(_) => bail!(InternalError, "A link is not stored by itself."),
        Record::Secret(Secret { object, sealed }) => replace("secrets", params![object.0, sealed]),
        Record::Grant(Granted { on, to, grant }) => replace(
            "grants",
            params![
                on.0,
                to.0,
                grant.privilege.action(),
                grant.effect == Effect::Deny,
                grant.until.map_or(-1, Until::seconds)
            ],
        ),
        Record::Rule(rule) => replace("rules", params![rule.id, rule.anchor.plain(), json(rule)?]),
        Record::Managed(Managed { item, place }) => replace("managed", params![json(item)?, place]),
        Record::Module(Module { hash, bytes }) => replace("modules", params![hash, bytes]),
        Record::Token(Token { id, principal, created_at, expires_at, comment, hash, parent }) => connection.execute(
            "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![id, hash, principal.0, created_at, expires_at, comment, parent],
        ),
        Record::RecipientToken(RecipientToken { id, recipient, is_active, expires_at, hash }) => {
            replace("recipient_tokens", params![id, hash, is_active, recipient.0, expires_at])
        }
        Record::PropagatingTag(key) => replace("propagating_tags", params![key.as_str()]),
        Record::FormerName(FormerName { name, left_at, turn, table }) => {
            let [catalog, schema, name] = name_parts(name);
            replace("former_names", params![catalog, schema, name, table.id.0, left_at, turn, json(table)?])
        }
        Record::Dropped(dropped) => {
            let Dropped { table, dropped_at, grants, purge_at } = &**dropped;
            replace("dropped", params![table.id.0, table.url(), dropped_at, json(table)?, json(grants)?, purge_at])
        }
        Record::TableCommit(TableCommit { table, version, pending }) => {
            replace("table_commits", params![table.0, version, pending])
        }
        Record::AccessRequest(request) => replace("access_requests", params![request.number, json(request)?]),
        Record::Restored(Restored { last_id }) => {
            delete(connection, &Key::Restored).and_then(|()| replace("restored", params![last_id]))
        }
    }
}

pub(super) fn delete(connection: &Pooled, key: &Key) -> Result<()> {
    let delete = |rows: &str, values: &[&dyn ToSql]| connection.execute(&format!("DELETE FROM {rows}"), values);
    match key {
        Key::Principal(id) => delete("principals WHERE id = ?", params![id.0]),
        Key::Profile(id) => delete("profiles WHERE principal = ?", params![id.0]),
        Key::Membership(group, member) => {
            delete("members WHERE (member, group_id) = (?, ?)", params![member.0, group.0])
        }
        Key::Object(id) => {
            delete("words WHERE rowid = ?", params![id.0]).and_then(|()| delete("objects WHERE id = ?", params![id.0]))
        }
        Key::Secret(id) => delete("secrets WHERE object = ?", params![id.0]),
        Key::Grant(Granted { on, to, grant }) => delete(
            "grants WHERE (object, principal, privilege, denied, until) = (?, ?, ?, ?, ?)",
            params![
                on.0,
                to.0,
                grant.privilege.action(),
                grant.effect == Effect::Deny,
                grant.until.map_or(-1, Until::seconds)
            ],
        ),
        Key::Rule(id) => delete("rules WHERE id = ?", params![id]),
        Key::Managed(item) => delete("managed WHERE item = ?", params![json(item)?]),
        Key::Module(hash) => delete("modules WHERE hash = ?", params![hash]),
        Key::Token(id) => delete("tokens WHERE id = ?", params![id]),
        Key::RecipientToken(id) => delete("recipient_tokens WHERE id = ?", params![id]),
        Key::PropagatingTag(key) => delete("propagating_tags WHERE key = ?", params![key.as_str()]),
        Key::FormerName(name, id) => {
            let [catalog, schema, name] = name_parts(name);
            delete(
                "former_names WHERE (catalog, schema, name, object) = (?, ?, ?, ?)",
                params![catalog, schema, name, id.0],
            )
        }
        Key::Dropped(id) => delete("dropped WHERE id = ?", params![id.0]),
        Key::TableCommit(id) => delete("table_commits WHERE object = ?", params![id.0]),
        Key::AccessRequest(number) => delete("access_requests WHERE number = ?", params![number]),
        Key::Restored => delete("restored", params![]),
    }
}

fn put_object(connection: &Pooled, object: &Object) -> Result<()> {
    let (id, parent) = (object.id.0, object.parent.map(|parent| parent.0));
    connection.execute(
        "INSERT INTO objects VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE SET parent = ?2, name = ?4, owner = ?5, url = ?6, record = ?7",
        params![id, parent, object.kind().namespace(), object.name.as_str(), object.owner.0, object.url(), json(object)?],
    )?;
    connection.execute("DELETE FROM uses WHERE object = ?", [id])?;
    uses_of(object)
        .iter()
        .try_for_each(|used| connection.execute("INSERT OR IGNORE INTO uses VALUES (?, ?)", params![used, id]))?;
    // Nobody searches a scratch copy.
    if object.kind().is_in_catalog() && !connection.is_in_memory() { index_words(connection, object) } else { Ok(()) }
}

fn index_words(connection: &Pooled, object: &Object) -> Result<()> {
    let [name, columns, tags, comments] = searched_texts(object);
    let sql = "INSERT OR REPLACE INTO words (rowid, name, columns, tags, comments) VALUES (?, ?, ?, ?, ?)";
    connection.execute(sql, params![object.id.0, name, columns, tags, comments])
}
