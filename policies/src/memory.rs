use std::sync::{Arc, OnceLock};

use crate::memo::FastMap;
use crate::*;

/// Facts held in memory, for callers that have no metastore.
#[derive(Clone, Debug)]
pub struct MemoryFacts {
    objects: FastMap<ObjectId, Arc<Object>>,

    children: FastMap<(ObjectId, &'static str, Name), Arc<Object>>,
    principals: FastMap<PrincipalId, Arc<Principal>>,
    principal_ids: FastMap<Name, PrincipalId>,
    groups: FastMap<PrincipalId, Vec<PrincipalId>>,
    /// In order of principal.
    grants: FastMap<ObjectId, Vec<(PrincipalId, Grant)>>,
    rules: FastMap<Vec<Name>, Vec<Arc<Rule>>>,
    /// How many parts the anchors of rules have.
    rule_depths: Vec<usize>,
    /// It is built at its first use, and dropped when an object or a rule changes.
    loaded: OnceLock<Loaded>,
    last_id: i64,
}

/// What many decisions share, with everything above it.
#[derive(Clone, Debug)]
struct Loaded {
    schemas: FastMap<[Name; 2], LoadedSchema>,
    functions: FastMap<ObjectId, Securable>,
}

#[derive(Clone, Debug)]
struct LoadedSchema {
    securable: Securable,
    /// A copy of the rules anchored at this schema.
    rules: Vec<Arc<Rule>>,
}

/// Holds what every metastore has: its root, `admins`, `account users` and the workspace `default`.
impl Default for MemoryFacts {
    fn default() -> Self {
        let mut facts = Self {
            objects: FastMap::default(),
            children: FastMap::default(),
            principals: FastMap::default(),
            principal_ids: FastMap::default(),
            groups: FastMap::default(),
            grants: FastMap::default(),
            rules: FastMap::default(),
            rule_depths: Vec::new(),
            loaded: OnceLock::new(),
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
            self.children.insert((parent, object.kind().namespace(), object.name.clone()), object.clone());
        }
        self.objects.insert(object.id, object);
        self.loaded.take();
    }

    /// Builds now what the first decision would.
    #[must_use]
    pub fn prepared(self) -> Self {
        self.loaded();
        self
    }

    fn grants_on(&self, object: ObjectId) -> &[(PrincipalId, Grant)] {
        self.grants.get(&object).map_or(&[], Vec::as_slice)
    }

    fn loaded(&self) -> &Loaded {
        let all = |kind| {
            let objects = self.objects.values().filter(move |object| object.kind() == kind);
            objects.filter_map(|object| Securable::load(self, object.id).ok())
        };
        self.loaded.get_or_init(|| {
            let mut catalogs = FastMap::default();
            // Schemas share their catalog, which then stays in the processor's cache.
            let schemas = all(Kind::Schema).filter_map(|schema| {
                let catalog = schema.parent()?;
                let catalog: &Securable = catalogs.entry(catalog.id).or_insert_with(|| catalog.clone());
                let securable = catalog.child(self.objects.get(&schema.id)?.clone());
                let name = [catalog.name.clone(), schema.name.clone()];
                let rules = self.rules.get(name.as_slice()).cloned().unwrap_or_default();
                Some((name, LoadedSchema { securable, rules }))
            });
            Loaded {
                schemas: schemas.collect(),
                functions: all(Kind::Function).map(|function| (function.id, function)).collect(),
            }
        })
    }

    fn schema(&self, name: &[Name]) -> Option<&LoadedSchema> {
        let name = <&[Name; 2]>::try_from(name).ok()?;
        self.loaded().schemas.get(name)
    }

    pub fn add_rule(&mut self, rule: Rule) {
        self.loaded.take();
        if !self.rule_depths.contains(&rule.anchor.0.len()) {
            self.rule_depths.push(rule.anchor.0.len());
        }
        self.rules.entry(rule.anchor.0.clone()).or_default().push(Arc::new(rule));
    }

    pub fn add_member(&mut self, group: PrincipalId, member: PrincipalId) {
        self.groups.entry(member).or_default().push(group);
    }

    pub fn add_grant(&mut self, object: ObjectId, principal: PrincipalId, grant: Grant) {
        let grants = self.grants.entry(object).or_default();
        if !given_to(grants, principal).any(|given| given == grant) {
            grants.insert(grants.partition_point(|(to, _)| *to <= principal), (principal, grant));
        }
    }
}

fn given_to(grants: &[(PrincipalId, Grant)], principal: PrincipalId) -> impl Iterator<Item = Grant> {
    let from_first = grants.iter().skip(grants.partition_point(|(to, _)| *to < principal));
    from_first.take_while(move |(to, _)| *to == principal).map(|(_, grant)| *grant)
}

fn dangling(id: impl std::fmt::Debug) -> Error {
    ErrorClass::MetastoreError.error(format_args!("{id:?} is referred to but does not exist."))
}

impl Facts for MemoryFacts {
    fn object(&self, id: ObjectId) -> Result<Arc<Object>> {
        self.objects.get(&id).cloned().ok_or_else(|| dangling(id))
    }

    fn child(&self, parent: ObjectId, kind: Kind, name: &Name) -> Result<Option<Arc<Object>>> {
        Ok(self.children.get(&(parent, kind.namespace(), name.clone())).cloned())
    }

    fn securable(&self, kind: Kind, name: &FullName) -> Result<Option<Securable>> {
        let in_schema = name.0.split_last().filter(|_| kind.parent() == Kind::Schema);
        match in_schema.and_then(|(last, above)| Some((self.schema(above)?, last))) {
            Some((schema, last)) => {
                Ok(self.child(schema.securable.id, kind, last)?.map(|child| schema.securable.child(child)))
            }
            None => Securable::find_level_by_level(self, kind, name),
        }
    }

    fn function(&self, id: ObjectId) -> Option<&Securable> {
        self.loaded().functions.get(&id)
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
        Ok(self.rules.get(&anchor.0).cloned().unwrap_or_default())
    }

    fn rules_above(&self, object: &Securable) -> Result<Vec<Arc<Rule>>> {
        let name = object.full_name().0.as_slice();
        let depths = (0..=name.len()).filter(|depth| self.rule_depths.contains(depth));
        let rules_at = |anchor| self.schema(anchor).map(|schema| &schema.rules).or_else(|| self.rules.get(anchor));
        Ok(depths.filter_map(|depth| rules_at(name.get(..depth)?)).flatten().cloned().collect())
    }

    fn grants(&self, object: ObjectId, principal: PrincipalId) -> Result<Vec<Grant>> {
        Ok(given_to(self.grants_on(object), principal).collect())
    }

    /// It walks the shorter of the two lists.
    fn grants_among(
        &self,
        object: ObjectId,
        principals: &Arc<[PrincipalId]>,
        found: &mut dyn FnMut(usize, Grant),
    ) -> Result<()> {
        let grants = self.grants_on(object);
        if grants.len() <= principals.len() {
            grants.iter().for_each(|(to, grant)| {
                principals.binary_search(to).into_iter().for_each(|position| found(position, *grant))
            });
        } else {
            principals
                .iter()
                .enumerate()
                .for_each(|(position, to)| given_to(grants, *to).for_each(|grant| found(position, grant)));
        }
        Ok(())
    }
}
