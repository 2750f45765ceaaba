//! Objects and the grants on them.

use std::sync::Arc;

use lakewarden_policies::*;
use rusqlite::{Params, params};

use crate::{Transaction, bad_record};

impl Transaction {
    pub fn new_object_id(&self) -> Result<ObjectId> {
        self.new_id().map(ObjectId)
    }

    /// Adds an object, or replaces the one with its id.
    pub fn put_object(&self, object: &Object) -> Result<()> {
        let url = object.url();
        if let Some(recipient) = object.recipient() {
            recipient.check()?;
            Recipient::caller(&object.name)?;
            let namesake = recipient.sharing_id.as_deref().map(|id| self.recipient_with_id(id)).transpose()?.flatten();
            if namesake.is_some_and(|other| other != object.id) {
                bail!(AlreadyExists("RECIPIENT"), "Another recipient has that sharing identifier.");
            }
        } else if object.kind() == Kind::Share {
            Share::require_name(&object.name)?;
        }
        let record = serde_json::to_string(object).map_err(bad_record)?;
        let parent = object.parent.map(|parent| parent.0);
        self.execute(
            "INSERT INTO objects VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT (id) DO UPDATE SET name = ?4, owner = ?5, url = ?6, record = ?7",
            params![object.id.0, parent, object.kind().namespace(), object.name.as_str(), object.owner.0, url, record],
        )?;
        self.lock().objects.remove(&object.id);
        self.index_words(object)?;
        self.index_uses(object)
    }

    /// Removes an object with its grants. Its children must be gone already.
    ///
    /// A table leaves a record behind, which says whose files those are and keeps its folder closed.
    pub fn delete_object(&self, id: ObjectId) -> Result<()> {
        let object = self.object(id)?;
        if object.kind().stores_rows() && object.shared_as().is_none() {
            self.remember_dropped(id)?;
            self.remember_name(&Securable::load(self, id)?)?;
        }
        self.lock().objects.remove(&id);
        self.execute("DELETE FROM words WHERE rowid = ?", [id.0])?;
        self.execute("DELETE FROM objects WHERE id = ?", [id.0]).map(drop)
    }

    /// In order of name. The catalog `system` is left out.
    pub fn children(&self, parent: &Securable) -> Result<Vec<Securable>> {
        let children =
            self.records::<Object>("SELECT record FROM objects WHERE parent = ? ORDER BY name", [parent.id.0])?;
        let children = children.into_iter().map(|child| parent.child(child));
        Ok(children.filter(|child| parent.id != METASTORE || !crate::is_system(child)).collect())
    }

    /// The object and everything below it, parents first.
    pub fn subtree(&self, root: &Securable) -> Result<Vec<Securable>> {
        let mut found = vec![root.clone()];
        if matches!(root.kind(), Kind::Metastore | Kind::Catalog | Kind::Schema) {
            for child in self.children(root)? {
                found.extend(self.subtree(&child)?);
            }
        }
        Ok(found)
    }

    pub fn owned_by(&self, owner: PrincipalId) -> Result<Vec<ObjectId>> {
        self.rows("SELECT id FROM objects WHERE owner = ?", [owner.0], |row| row.get(0).map(ObjectId))
    }

    /// The objects whose [`Object::url`] is at, above or below a URL that ends in a slash.
    pub fn overlapping(&self, url: &str) -> Result<Vec<Arc<Object>>> {
        self.overlapping_in("objects WHERE true", url)
    }

    /// The external location that holds a URL which ends in a slash.
    pub fn location_of(&self, url: &str) -> Result<Option<ObjectId>> {
        for above in folders_above(url) {
            let sql = "SELECT id FROM objects WHERE url = ? AND namespace = ?";
            let found = self.rows(sql, [above, Kind::ExternalLocation.namespace()], |row| row.get(0).map(ObjectId))?;
            if let Some(id) = found.first() {
                return Ok(Some(*id));
            }
        }
        Ok(None)
    }

    pub(crate) fn overlapping_in(&self, rows: &str, url: &str) -> Result<Vec<Arc<Object>>> {
        let below = format!("SELECT record FROM {rows} AND url > ?1 AND url < ?1 || char(1114111)");
        let mut found = self.records(&below, [url])?;
        for above in folders_above(url) {
            found.extend(self.records(&format!("SELECT record FROM {rows} AND url = ?"), [above])?);
        }
        Ok(found)
    }

    pub fn put_secret(&self, credential: ObjectId, sealed: &[u8]) -> Result<()> {
        self.execute("INSERT OR REPLACE INTO secrets VALUES (?, ?)", params![credential.0, sealed]).map(drop)
    }

    /// Still encrypted. No copy of the metastore's contents holds it.
    pub fn secret(&self, credential: ObjectId) -> Result<Option<Vec<u8>>> {
        Ok(self.rows("SELECT sealed FROM secrets WHERE object = ?", [credential.0], |row| row.get(0))?.pop())
    }

    pub fn holds_object(&self, id: ObjectId) -> Result<bool> {
        Ok(!self.rows("SELECT 1 FROM objects WHERE id = ?", [id.0], |_| Ok(()))?.is_empty())
    }

    pub fn holds_principal(&self, id: PrincipalId) -> Result<bool> {
        Ok(!self.rows("SELECT 1 FROM principals WHERE id = ?", [id.0], |_| Ok(()))?.is_empty())
    }

    pub fn add_grant(&self, object: ObjectId, principal: PrincipalId, grant: Grant) -> Result<()> {
        let values = params![object.0, principal.0, grant.privilege.action(), grant.effect == Effect::Deny];
        self.execute("INSERT OR IGNORE INTO grants VALUES (?, ?, ?, ?)", values).map(drop)
    }

    pub fn remove_grant(&self, object: ObjectId, principal: PrincipalId, grant: Grant) -> Result<()> {
        let values = params![object.0, principal.0, grant.privilege.action(), grant.effect == Effect::Deny];
        self.execute("DELETE FROM grants WHERE (object, principal, privilege, denied) = (?, ?, ?, ?)", values).map(drop)
    }

    pub fn grants_on(&self, object: ObjectId) -> Result<Vec<(PrincipalId, Grant)>> {
        let grants = self.grants_where("object = ?", [object.0])?;
        Ok(grants.into_iter().map(|(_, principal, grant)| (principal, grant)).collect())
    }

    pub fn grants_to(&self, principal: PrincipalId) -> Result<Vec<(ObjectId, Grant)>> {
        let grants = self.grants_where("principal = ?", [principal.0])?;
        Ok(grants.into_iter().map(|(object, _, grant)| (object, grant)).collect())
    }

    pub(crate) fn grants_where(&self, test: &str, params: impl Params) -> Result<Vec<(ObjectId, PrincipalId, Grant)>> {
        let sql = format!("SELECT object, principal, privilege, denied FROM grants WHERE {test}");
        let rows = self.rows(&sql, params, |row| <(i64, i64, String, bool)>::try_from(row))?;
        let grant = |(object, principal, privilege, denied): (i64, i64, String, bool)| {
            let privilege = serde_json::from_value(privilege.into()).map_err(bad_record)?;
            let grant = if denied { Grant::deny(privilege) } else { Grant::allow(privilege) };
            Ok((ObjectId(object), PrincipalId(principal), grant))
        };
        rows.into_iter().map(grant).collect()
    }
}

/// With the folder itself.
fn folders_above(url: &str) -> impl Iterator<Item = &str> {
    url.match_indices('/').filter_map(|(slash, _)| url.get(..=slash))
}
