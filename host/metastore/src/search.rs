//! Finds objects a page at a time, by parent or by their words.

use lakewarden_policies::*;
use rusqlite::params;

use crate::Transaction;

const PAGE: i64 = 200;

/// Where the words must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Within {
    Name,
    Anywhere,
}

impl Transaction {
    /// The next children in order of name, and of id where a function shares a table's name.
    pub fn children_after(&self, parent: &Securable, after: (&str, ObjectId)) -> Result<Vec<Securable>> {
        let sql = "SELECT record FROM objects WHERE parent = ?1 AND name >= ?2 AND (name > ?2 OR id > ?3) ORDER BY name, id LIMIT ?4";
        let children = self.records::<Object>(sql, params![parent.id.0, after.0, after.1.0, PAGE])?;
        Ok(children.into_iter().map(|child| parent.child(child)).collect())
    }

    /// Whether it has more than a page of children.
    pub fn is_long(&self, parent: ObjectId) -> Result<bool> {
        Ok(!self
            .rows("SELECT 1 FROM objects WHERE parent = ? LIMIT 1 OFFSET ?", [parent.0, PAGE], |_| Ok(()))?
            .is_empty())
    }

    /// The objects that a principal owns or has a grant on, each with its parent.
    pub fn held_by(&self, principal: PrincipalId) -> Result<Vec<[ObjectId; 2]>> {
        let sql = "SELECT id, parent FROM objects WHERE owner = ?1 AND parent IS NOT NULL UNION ALL
            SELECT id, parent FROM grants CROSS JOIN objects ON id = object WHERE principal = ?1 AND parent IS NOT NULL";
        self.rows(sql, [principal.0], |row| Ok([row.get(0)?, row.get(1)?].map(ObjectId)))
    }

    /// Whether a rule that permits is limited to something in this schema.
    pub fn has_permits_below(&self, schema: &Securable) -> Result<bool> {
        let sql =
            "SELECT 1 FROM rules WHERE anchor > ?1 || '.' AND anchor < ?1 || '/' AND NOT record ->> 'forbids' LIMIT 1";
        Ok(!self.rows(sql, [schema.full_name().plain()], |_| Ok(()))?.is_empty())
    }

    /// The next objects, in order of id, that have all the words, or with `as_prefixes` words that begin with them.
    /// Each comes with its parent.
    pub fn search(
        &self,
        words: &[&str],
        within: Within,
        as_prefixes: bool,
        after: ObjectId,
    ) -> Result<Vec<[ObjectId; 2]>> {
        let (field, suffix) =
            (if within == Within::Name { "name : " } else { "" }, if as_prefixes { " *" } else { "" });
        let phrases = words.iter().map(|word| format!("{field}\"{}\"{suffix}", word.replace(['"', '\0'], " ")));
        let sql = "SELECT id, parent FROM words CROSS JOIN objects ON id = words.rowid
            WHERE words MATCH ? AND words.rowid > ? ORDER BY words.rowid LIMIT ?";
        self.rows(sql, params![phrases.collect::<Vec<_>>().join(" "), after.0, PAGE], |row| {
            Ok([row.get(0)?, row.get(1)?].map(ObjectId))
        })
    }

    pub(crate) fn index_words(&self, object: &Object) -> Result<()> {
        let is_listed =
            matches!(object.kind(), Kind::Catalog | Kind::Schema | Kind::Function) || object.kind().is_relation();
        // Nobody searches a scratch copy.
        if !is_listed || self.store.is_in_memory() {
            return Ok(());
        }
        let columns = || object.columns.iter();
        let tags = object.tags.iter().chain(columns().flat_map(|column| &column.tags));
        let comments = object.comment.iter().chain(columns().filter_map(|column| column.comment.as_ref()));
        let [names, tags, comments] = [
            columns().map(|column| column.name.as_str()).collect::<Vec<_>>(),
            tags.flat_map(|(key, value)| [key.as_str(), value]).collect(),
            comments.map(String::as_str).collect(),
        ]
        .map(|texts| texts.join("\n"));
        let sql = "INSERT OR REPLACE INTO words (rowid, name, columns, tags, comments) VALUES (?, ?, ?, ?, ?)";
        self.execute(sql, params![object.id.0, object.name.as_str(), names, tags, comments]).map(drop)
    }
}
