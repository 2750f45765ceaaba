use std::collections::HashMap;
use std::sync::Arc;

use crate::*;

/// Facts held in memory, for callers that have no metastore.
#[derive(Clone, Debug)]
pub struct MemoryFacts {
    objects: HashMap<ObjectId, Arc<Object>>,
    children: HashMap<(ObjectId, &'static str, Name), ObjectId>,
    principals: HashMap<PrincipalId, Arc<Principal>>,
    principal_ids: HashMap<Name, PrincipalId>,
    groups: HashMap<PrincipalId, Vec<PrincipalId>>,
    grants: HashMap<(ObjectId, PrincipalId), Vec<Grant>>,
    rules: HashMap<FullName, Vec<Arc<Rule>>>,
    last_id: i64,
}

/// Holds what every metastore has: its root, `admins`, `account users` and the workspace `default`.
impl Default for MemoryFacts {
    fn default() -> Self {
        let mut facts = Self {
            objects: HashMap::new(),
            children: HashMap::new(),
            principals: HashMap::new(),
            principal_ids: HashMap::new(),
            groups: HashMap::new(),
            grants: HashMap::new(),
            rules: HashMap::new(),
            last_id: 0,
        };
        for (id, name) in [(ADMINS, "admins"), (ACCOUNT_USERS, "account users")] {
            facts.put_principal(Principal::new(id, Name::built_in(name), PrincipalKind::Group));
        }
        facts.put_object(Object::new(METASTORE, None, Name::built_in("metastore"), ADMINS, Details::Metastore));
        let default = Name::built_in("default");
        facts.put_object(Object::new(DEFAULT_WORKSPACE, Some(METASTORE), default, ADMINS, Details::Workspace));
        facts.add_grant(DEFAULT_WORKSPACE, ACCOUNT_USERS, Grant::allow(Privilege::UseWorkspace));
        facts
    }
}

impl MemoryFacts {
    pub fn add_principal(&mut self, name: &str, kind: PrincipalKind) -> Result<PrincipalId> {
        let id = PrincipalId(self.last_id + 1);
        self.put_principal(Principal::new(id, Name::new(name)?, kind));
        Ok(id)
    }

    pub fn add_object(
        &mut self,
        parent: ObjectId,
        name: &str,
        details: Details,
        owner: PrincipalId,
    ) -> Result<ObjectId> {
        let id = ObjectId(self.last_id + 1);
        self.put_object(Object::new(id, Some(parent), Name::new(name)?, owner, details));
        Ok(id)
    }

    /// Adds a principal under its own id, or replaces the one that has that id and name.
    pub fn put_principal(&mut self, principal: Principal) {
        self.last_id = self.last_id.max(principal.id.0);
        self.principal_ids.insert(principal.name.clone(), principal.id);
        self.principals.insert(principal.id, Arc::new(principal));
    }

    /// Adds an object under its own id, or replaces the one that has that id and name.
    pub fn put_object(&mut self, object: impl Into<Arc<Object>>) {
        let object = object.into();
        self.last_id = self.last_id.max(object.id.0);
        if let Some(parent) = object.parent {
            self.children.insert((parent, object.kind().namespace(), object.name.clone()), object.id);
        }
        self.objects.insert(object.id, object);
    }

    pub fn add_rule(&mut self, rule: Rule) {
        self.rules.entry(rule.anchor.clone()).or_default().push(Arc::new(rule));
    }

    pub fn add_member(&mut self, group: PrincipalId, member: PrincipalId) {
        self.groups.entry(member).or_default().push(group);
    }

    pub fn add_grant(&mut self, object: ObjectId, principal: PrincipalId, grant: Grant) {
        let grants = self.grants.entry((object, principal)).or_default();
        if !grants.contains(&grant) {
            grants.push(grant);
        }
    }
}

fn dangling(id: impl std::fmt::Debug) -> Error {
    ErrorClass::MetastoreError.error(format_args!("{id:?} is referred to but does not exist."))
}

impl Facts for MemoryFacts {
    fn object(&self, id: ObjectId) -> Result<Arc<Object>> {
        self.objects.get(&id).cloned().ok_or_else(|| dangling(id))
    }

    fn child(&self, parent: ObjectId, kind: Kind, name: &Name) -> Result<Option<Arc<Object>>> {
        self.children.get(&(parent, kind.namespace(), name.clone())).map(|id| self.object(*id)).transpose()
    }

    fn principal(&self, id: PrincipalId) -> Result<Arc<Principal>> {
        self.principals.get(&id).cloned().ok_or_else(|| dangling(id))
    }

    fn principal_named(&self, name: &Name) -> Result<Option<Arc<Principal>>> {
        self.principal_ids.get(name).map(|id| self.principal(*id)).transpose()
    }

    fn groups_of(&self, member: PrincipalId) -> Result<Vec<PrincipalId>> {
        Ok(self.groups.get(&member).cloned().unwrap_or_default())
    }

    fn rules(&self, anchor: &FullName) -> Result<Vec<Arc<Rule>>> {
        Ok(self.rules.get(anchor).cloned().unwrap_or_default())
    }

    fn grants(&self, object: ObjectId, principal: PrincipalId) -> Result<Vec<Grant>> {
        Ok(self.grants.get(&(object, principal)).cloned().unwrap_or_default())
    }
}
