use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lakewarden_policies::*;
use rusqlite::{Connection, Params, Row, params};
use serde::de::DeserializeOwned;

use crate::answers::{Answers, Grants};
use crate::{Metastore, bad_record, failure};

/// One version of the metastore, with the changes made to it so far.
pub struct Transaction {
    pub(crate) store: Metastore,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    connection: Option<Connection>,
    pub(crate) objects: HashMap<ObjectId, Arc<Object>>,
    pub(crate) principals: HashMap<PrincipalId, Arc<Principal>>,
    pub(crate) rules: HashMap<FullName, Vec<Arc<Rule>>>,
    pub(crate) answers: Answers,
}

impl State {
    pub(crate) fn connection(&self) -> Result<&Connection> {
        self.connection.as_ref().ok_or_else(|| ErrorClass::InternalError.error("The transaction has ended."))
    }
}

impl Transaction {
    pub(crate) fn new(store: Metastore, connection: Connection) -> Self {
        let state = State { connection: Some(connection), ..State::default() };
        Self { store, state: Mutex::new(state) }
    }

    /// Grows with each committed change.
    pub fn version(&self) -> Result<i64> {
        Ok(self.rows("SELECT version FROM counters", [], |row| row.get(0))?.pop().unwrap_or_default())
    }

    /// Ends the transaction and keeps its changes.
    pub fn commit(&self) -> Result<()> {
        self.forget_unused_modules()?;
        self.execute("UPDATE counters SET version = version + 1", [])?;
        self.execute("COMMIT", [])?;
        self.end();
        Ok(())
    }

    /// Writes the version that a reading transaction sees into a new file.
    pub fn copy_to(&self, file: &std::path::Path) -> Result<()> {
        let (state, mut copy) = (self.lock(), Connection::open(file).map_err(failure)?);
        let backup = rusqlite::backup::Backup::new(state.connection()?, &mut copy).map_err(failure)?;
        backup.run_to_completion(i32::MAX, std::time::Duration::from_millis(10), None).map_err(failure)
    }

    /// Ends the transaction, and undoes what was not committed.
    pub fn end(&self) {
        if let Some(connection) = self.lock().connection.take() {
            self.store.release(connection);
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.lock()
            .connection()?
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map_err(failure)
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let state = self.lock();
        let mut statement = state.connection()?.prepare_cached(sql).map_err(failure)?;
        statement.query_map(params, read).and_then(Iterator::collect).map_err(failure)
    }

    /// Runs a query whose one column is JSON.
    pub(crate) fn records<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<Arc<T>>> {
        let texts = self.rows(sql, params, |row| row.get::<_, String>(0))?;
        texts.iter().map(|text| serde_json::from_str(text).map(Arc::new).map_err(bad_record)).collect()
    }

    /// It reads the shorter of two lists, as far as it can tell without counting.
    pub(crate) fn grants_to_any(&self, object: ObjectId, principals: &[PrincipalId]) -> Result<Grants> {
        let enough = 4 * principals.len();
        let mut grants = self.grants_where("object = ? LIMIT ?", [object.0, enough as i64])?;
        if grants.len() == enough {
            let of =
                |principal: &PrincipalId| self.grants_where("object = ? AND principal = ?", [object.0, principal.0]);
            grants = principals.iter().map(of).collect::<Result<Vec<_>>>()?.concat();
        }
        // In the order of `Contents`, so that a module gives the same reasons.
        grants.sort_by_key(|(_, to, grant)| (*to, grant.privilege.action(), grant.effect));
        Ok(grants.into_iter().filter_map(|(_, to, grant)| Some((principals.binary_search(&to).ok()?, grant))).collect())
    }

    pub(crate) fn new_id(&self) -> Result<i64> {
        let ids = self.rows("UPDATE counters SET last_id = last_id + 1 RETURNING last_id", [], |row| row.get(0))?;
        ids.first().copied().ok_or_else(|| dangling("counter", 1))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.end();
    }
}

fn dangling(what: &str, id: i64) -> Error {
    ErrorClass::MetastoreError.error(format_args!("The metastore refers to the {what} {id}, which it does not hold."))
}

impl Facts for Transaction {
    fn object(&self, id: ObjectId) -> Result<Arc<Object>> {
        if let Some(object) = self.lock().objects.get(&id) {
            return Ok(object.clone());
        }
        let found = self.records::<Object>("SELECT record FROM objects WHERE id = ?", [id.0])?.pop();
        let object = found.ok_or_else(|| dangling("object", id.0))?;
        self.lock().objects.insert(id, object.clone());
        Ok(object)
    }

    fn child(&self, parent: ObjectId, kind: Kind, name: &Name) -> Result<Option<Arc<Object>>> {
        let sql = "SELECT id FROM objects WHERE parent = ? AND namespace = ? AND name = ?";
        let id = self.rows(sql, params![parent.0, kind.namespace(), name.as_str()], |row| row.get(0))?.pop();
        self.lock().answers.children.insert((parent, kind, name.clone()), id.map(ObjectId));
        id.map(|id| self.object(ObjectId(id))).transpose()
    }

    fn principal(&self, id: PrincipalId) -> Result<Arc<Principal>> {
        if let Some(principal) = self.lock().principals.get(&id) {
            return Ok(principal.clone());
        }
        let found = self.records::<Principal>("SELECT record FROM principals WHERE id = ?", [id.0])?.pop();
        let principal = found.ok_or_else(|| dangling("principal", id.0))?;
        self.lock().principals.insert(id, principal.clone());
        Ok(principal)
    }

    fn principal_named(&self, name: &Name) -> Result<Option<Arc<Principal>>> {
        let found = self.records("SELECT record FROM principals WHERE name = ?", [name.as_str()])?.pop();
        self.lock().answers.named.insert(name.clone(), found.clone());
        Ok(found)
    }

    fn groups_of(&self, member: PrincipalId) -> Result<Vec<PrincipalId>> {
        let groups =
            self.rows("SELECT group_id FROM members WHERE member = ?", [member.0], |row| row.get(0).map(PrincipalId))?;
        self.lock().answers.groups.insert(member, groups.clone());
        Ok(groups)
    }

    fn rules(&self, anchor: &FullName) -> Result<Vec<Arc<Rule>>> {
        if let Some(rules) = self.lock().rules.get(anchor) {
            return Ok(rules.clone());
        }
        let rules = self.records("SELECT record FROM rules WHERE anchor = ? ORDER BY id", [anchor.plain()])?;
        self.lock().rules.insert(anchor.clone(), rules.clone());
        Ok(rules)
    }

    fn grants_among(
        &self,
        object: ObjectId,
        principals: &[PrincipalId],
        found: &mut dyn FnMut(usize, Grant),
    ) -> Result<()> {
        let grants = self.grants_to_any(object, principals)?;
        grants.iter().for_each(|(position, grant)| found(*position, *grant));
        self.lock().answers.note_grants(object, principals, grants);
        Ok(())
    }

    fn grants(&self, object: ObjectId, principal: PrincipalId) -> Result<Vec<Grant>> {
        let grants = self.grants_where("object = ? AND principal = ?", [object.0, principal.0])?;
        Ok(grants.into_iter().map(|(_, _, grant)| grant).collect())
    }
}
