//! Objects, with their grants, secrets and modules.

use std::sync::Arc;

use lakewarden_policies::*;

use crate::lookup::Lookup;
use crate::record::{Granted, Key, Link, Module, Record, Secret, TableCommit, digest, now};
use crate::transaction::with_stamps;
use crate::{Reference, Transaction, is_system};

impl Transaction {
    pub fn new_object_id(&self) -> Result<ObjectId> {
        self.new_id().map(ObjectId)
    }

    /// Adds an object, or replaces the one with its id.
    pub fn put_object(&self, object: &Object) -> Result<()> {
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
        self.put(Record::Object(Arc::new(self.stamped(object)?)))
    }

    /// Stamps the objects that differ from `before`, for a transaction without an author that has undone and redone much.
    pub fn stamp_changes(&self, before: &[Arc<Object>], author: &Name) -> Result<()> {
        let before: std::collections::HashMap<_, _> = before.iter().map(|object| (object.id, &**object)).collect();
        for object in self.objects()? {
            let old = before.get(&object.id).copied();
            if old != Some(&*object) {
                self.put(Record::Object(with_stamps(&object, old, author).into()))?;
            }
        }
        Ok(())
    }

    /// Removes an object with its grants. Its children must be gone already.
    ///
    /// A table leaves a record behind, which says whose files those are and keeps its folder closed.
    pub fn delete_object(&self, id: ObjectId) -> Result<()> {
        let object = self.object(id)?;
        if object.table().is_some_and(|table| !table.is_foreign()) {
            self.remember_dropped(&object)?;
            self.remember_name(&Securable::load(self, id)?)?;
        }
        self.find_even_ended(Lookup::GrantsOn(id))?
            .into_iter()
            .try_for_each(|granted| self.delete(Key::Grant(granted)))?;
        self.delete(Key::Object(id))
    }

    pub fn holds_object(&self, id: ObjectId) -> Result<bool> {
        Ok(self.find_one::<Arc<Object>>(Lookup::Object(id))?.is_some())
    }

    /// `None` if it has been dropped.
    pub fn load_if_there(&self, id: ObjectId) -> Result<Option<Securable>> {
        self.holds_object(id)?.then(|| Securable::load(self, id)).transpose()
    }

    /// Parents come before their children.
    pub fn objects(&self) -> Result<Vec<Arc<Object>>> {
        let mut objects = self.find::<Arc<Object>>(Lookup::Objects)?;
        // A table that has moved to a younger schema comes just after that.
        objects.sort_by_key(|object| (object.parent.max(Some(object.id)), object.parent > Some(object.id), object.id));
        Ok(objects)
    }

    /// In order of name. The catalog `system` is left out.
    pub fn children(&self, parent: &Securable) -> Result<Vec<Securable>> {
        let mut children = self.find::<Arc<Object>>(Lookup::Children(parent.id))?;
        children.sort_by(|left, right| (&left.name, left.id).cmp(&(&right.name, right.id)));
        let children = children.into_iter().map(|child| parent.child(child));
        Ok(children.filter(|child| parent.id != METASTORE || !is_system(child)).collect())
    }

    /// The object and everything below it, parents first.
    pub fn subtree(&self, root: &Securable) -> Result<Vec<Securable>> {
        let mut found = vec![root.clone()];
        if root.kind().has_children() {
            for child in self.children(root)? {
                found.extend(self.subtree(&child)?);
            }
        }
        Ok(found)
    }

    pub fn owned_by(&self, owner: PrincipalId) -> Result<Vec<ObjectId>> {
        self.sorted_ids(Lookup::OwnedBy(owner))
    }

    pub fn users_of(&self, used: &Reference) -> Result<Vec<ObjectId>> {
        self.sorted_ids(Lookup::UsersOf(used.key()))
    }

    /// The recipient that trusts this sharing identifier.
    pub fn recipient_with_id(&self, sharing_id: &str) -> Result<Option<ObjectId>> {
        Ok(self.sorted_ids(Lookup::RecipientWithId(sharing_id.to_owned()))?.pop())
    }

    fn sorted_ids(&self, lookup: Lookup) -> Result<Vec<ObjectId>> {
        let mut ids: Vec<_> = self.find::<Link>(lookup)?.iter().map(|link| link.id).collect();
        ids.sort();
        Ok(ids)
    }

    /// The objects whose [`Object::url`] is at, above or below a URL that ends in a slash.
    pub fn overlapping(&self, url: &str) -> Result<Vec<Arc<Object>>> {
        let mut found = self.find(Lookup::ObjectsBelow(url.to_owned()))?;
        for above in folders_above(url) {
            found.extend(self.find::<Arc<Object>>(Lookup::ObjectsAt(above))?);
        }
        Ok(found)
    }

    /// The external location that holds a URL which ends in a slash.
    pub fn location_of(&self, url: &str) -> Result<Option<Securable>> {
        for above in folders_above(url) {
            let found = self.find::<Arc<Object>>(Lookup::ObjectsAt(above))?;
            if let Some(location) = found.iter().find(|object| object.kind() == Kind::ExternalLocation) {
                return Securable::load(self, location.id).map(Some);
            }
        }
        Ok(None)
    }

    pub fn put_secret(&self, object: ObjectId, sealed: &[u8]) -> Result<()> {
        self.put(Record::Secret(Secret { object, sealed: sealed.to_vec() }))
    }

    /// Still encrypted. No copy of the metastore's contents holds it.
    pub fn secret(&self, object: ObjectId) -> Result<Option<Vec<u8>>> {
        Ok(self.find_one::<Secret>(Lookup::Secret(object))?.map(|secret| secret.sealed))
    }

    /// Stores the module of a Wasm function, and gives its hash. It stays for as long as a function uses it.
    pub fn put_module(&self, bytes: &[u8]) -> Result<String> {
        let hash = digest(bytes);
        self.put(Record::Module(Module { hash: hash.clone(), bytes: bytes.to_vec() })).map(|()| hash)
    }

    pub fn module(&self, hash: &str) -> Result<Vec<u8>> {
        let found = self.find_one::<Module>(Lookup::Module(hash.to_owned()))?.map(|module| module.bytes);
        found.ok_or_else(|| ErrorClass::MetastoreError.error(format_args!("The metastore lacks the module {hash}.")))
    }

    pub fn add_grant(&self, on: ObjectId, to: PrincipalId, grant: Grant) -> Result<()> {
        self.put(Record::Grant(Granted { on, to, grant }))
    }

    pub fn remove_grant(&self, on: ObjectId, to: PrincipalId, grant: Grant) -> Result<()> {
        self.delete(Key::Grant(Granted { on, to, grant }))
    }

    /// Deletes the grants on an object to a principal that have ended.
    pub fn remove_ended_grants(&self, on: ObjectId, to: PrincipalId) -> Result<()> {
        let mut all = self.find_even_ended::<Granted>(Lookup::GrantsAmong(on, [to].into()))?;
        all.retain(|granted| !Until::holds(granted.grant.until, now()));
        all.into_iter().try_for_each(|granted| self.delete(Key::Grant(granted)))
    }

    pub fn grants_on(&self, object: ObjectId) -> Result<Vec<(PrincipalId, Grant)>> {
        Ok(self.sorted_grants(Lookup::GrantsOn(object))?.iter().map(|granted| (granted.to, granted.grant)).collect())
    }

    pub fn grants_to(&self, principal: PrincipalId) -> Result<Vec<(ObjectId, Grant)>> {
        Ok(self.sorted_grants(Lookup::GrantsTo(principal))?.iter().map(|granted| (granted.on, granted.grant)).collect())
    }

    pub(crate) fn sorted_grants(&self, lookup: Lookup) -> Result<Vec<Granted>> {
        let mut grants = self.find::<Granted>(lookup)?;
        grants.sort_by_key(Granted::order);
        Ok(grants)
    }
}

/// With the folder itself.
pub(crate) fn folders_above(url: &str) -> impl Iterator<Item = String> {
    url.match_indices('/').filter_map(|(slash, _)| url.get(..=slash)).map(str::to_owned)
}

/// The record by which a transaction over several tables lands in all of them, even after a crash.
impl Transaction {
    pub fn table_commit(&self, table: ObjectId) -> Result<Option<TableCommit>> {
        self.find_one(Lookup::TableCommit(table))
    }

    pub fn pending_commits(&self) -> Result<Vec<TableCommit>> {
        self.find(Lookup::PendingCommits)
    }

    /// Makes a commit to a table's log a part of this transaction. It takes the write lock.
    pub fn promise_commit(&self, table: ObjectId, pending: String) -> Result<()> {
        self.lock()?;
        self.put(Record::TableCommit(TableCommit { table, version: self.version() + 1, pending: Some(pending) }))
    }

    /// Notes that the commit which was promised at that version is in the log.
    pub fn mark_published(&self, table: ObjectId, version: i64) -> Result<()> {
        match self.table_commit(table)? {
            Some(commit) if commit.version == version => {
                self.put(Record::TableCommit(TableCommit { pending: None, ..commit }))
            }
            _ => Ok(()),
        }
    }
}
