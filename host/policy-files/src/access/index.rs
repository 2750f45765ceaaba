use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use lakewarden_metastore::Contents;
use lakewarden_policies::*;

/// One whole metastore in memory, with the answers worked out so far.
pub(crate) struct AccessIndex {
    pub(crate) facts: Arc<MemoryFacts>,
    /// In order of full name, so that what lies below an object follows it.
    objects: Vec<Securable>,
    pub(super) principals: Vec<Arc<Principal>>,
    pub(super) people: BTreeMap<Name, Person>,
    /// For a principal, the people who act as it, in order of name.
    pub(crate) members: HashMap<PrincipalId, Vec<Name>>,
    pub(super) grants: HashMap<ObjectId, Vec<(PrincipalId, Grant)>>,
    /// For a table, view or function, the views and functions whose bodies name it.
    pub(super) users: HashMap<(&'static str, FullName), Vec<Securable>>,
    named_by_rules: HashSet<FullName>,
    /// The keys that any rule or policy reads.
    tag_keys: HashSet<Name>,
    attribute_types: AttributeTypes,
    pub(crate) workspaces: Vec<Securable>,
    rules_read_workspace: bool,
    interned: RefCell<HashSet<Rc<[Name]>>>,
    deciders: Memo<(PrincipalId, Option<ObjectId>), Rc<Decider>>,
    pub(super) holders: Memo<super::holders::Key, People>,
    pub(super) reach: super::reach::Memos,
    pub(super) sights: super::visibility::Memos,
}

/// A user or service principal.
pub(super) struct Person {
    pub(super) principal: Arc<Principal>,
    /// Its own id and its groups'.
    pub(super) identities: Vec<PrincipalId>,
}

/// Names in order. A census holds each set once, so that equal sets have one id.
#[derive(Clone, Default)]
pub(crate) struct People(Rc<[Name]>);

impl People {
    pub(crate) fn id(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub(super) fn holds(&self, name: &Name) -> bool {
        self.0.binary_search(name).is_ok()
    }
}

impl std::ops::Deref for People {
    type Target = [Name];

    fn deref(&self) -> &[Name] {
        &self.0
    }
}

/// What policies can test about an object, other than its grants and columns.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Outline {
    /// Set when its name can matter.
    id: Option<ObjectId>,
    parent: Option<ObjectId>,
    kind: Kind,
    owner: PrincipalId,
    tags: Tags,
}

/// What a set of policies can test about a principal.
#[derive(Default)]
pub(super) struct Tested {
    pub(super) identities: HashSet<PrincipalId>,
    attributes: BTreeSet<String>,
}

/// People with the same traits get the same answers.
pub(super) type Traits = (Vec<PrincipalId>, Vec<Option<Attribute>>);

impl Tested {
    pub(super) fn add_rule(&mut self, rule: &Rule, facts: &dyn Facts) -> Result<()> {
        self.attributes.extend(rule.attributes.iter().cloned());
        for (_, named) in rule.named() {
            if let Named::Principal { name, .. } = named {
                self.identities.extend(facts.principal_named(&name)?.map(|principal| principal.id));
            }
        }
        Ok(())
    }

    pub(super) fn traits(&self, person: &Person) -> Traits {
        let identities = person.identities.iter().copied().filter(|id| self.identities.contains(id));
        (
            identities.collect(),
            self.attributes.iter().map(|key| person.principal.attributes.get(key).cloned()).collect(),
        )
    }
}

pub(super) struct Memo<K, V>(RefCell<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// `compute` may use the same memo.
    pub(super) fn get(&self, key: K, compute: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(known) = self.0.borrow().get(&key) {
            return Ok(known.clone());
        }
        let value = compute()?;
        self.0.borrow_mut().insert(key, value.clone());
        Ok(value)
    }
}

impl AccessIndex {
    pub(crate) fn new(contents: &Contents) -> Result<Self> {
        let facts = Arc::new(contents.facts());
        let objects = contents.securables()?;
        let (mut people, mut members) = (BTreeMap::new(), HashMap::<_, Vec<_>>::new());
        for principal in contents.principals.iter().filter(|principal| !principal.is_group()) {
            let identities = [vec![principal.id, ACCOUNT_USERS], facts.groups_above(principal.id)?].concat();
            people.insert(principal.name.clone(), Person { principal: principal.clone(), identities });
        }
        let mut attribute_types = AttributeTypes::new();
        for (name, person) in &people {
            person.identities.iter().for_each(|id| members.entry(*id).or_default().push(name.clone()));
            attribute_types.extend(person.principal.attributes.clone());
        }
        let (mut grants, mut users) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        contents.grants.iter().for_each(|(on, to, grant)| grants.entry(*on).or_default().push((*to, *grant)));
        for (user, body) in objects.iter().filter_map(|object| Some((object, object.body()?))) {
            for (kind, names) in [(Kind::Table, &body.relations), (Kind::Function, &body.functions)] {
                names
                    .iter()
                    .for_each(|name| users.entry((kind.namespace(), name.clone())).or_default().push(user.clone()));
            }
        }
        let named_by_rules = contents.rules.iter().flat_map(Rule::named).filter_map(|(_, named)| match named {
            Named::Object(_, name) | Named::Column(name, _) => Some(name),
            Named::Principal { .. } => None,
        });
        let policy_keys = objects.iter().flat_map(|object| &object.policies).flat_map(TagPolicy::tag_keys);
        Ok(Self {
            named_by_rules: named_by_rules.collect(),
            tag_keys: contents.rules.iter().flat_map(|rule| &rule.tag_keys).chain(policy_keys).cloned().collect(),
            workspaces: objects.iter().filter(|object| object.kind() == Kind::Workspace).cloned().collect(),
            rules_read_workspace: contents.rules.iter().any(|rule| rule.reads_workspace),
            principals: contents.principals.clone(),
            facts,
            objects,
            people,
            members,
            grants,
            users,
            attribute_types,
            interned: RefCell::default(),
            deciders: Memo::default(),
            holders: Memo::default(),
            reach: Default::default(),
            sights: Default::default(),
        })
    }

    pub(crate) fn objects(&self) -> &[Securable] {
        &self.objects
    }

    pub(crate) fn facts(&self) -> &dyn Facts {
        &*self.facts
    }

    pub(crate) fn object(&self, id: ObjectId) -> Result<Securable> {
        Securable::load(&*self.facts, id)
    }

    /// The objects with this name, and all below them.
    pub(crate) fn below(&self, name: &FullName) -> &[Securable] {
        let rest =
            self.objects.get(self.objects.partition_point(|object| object.full_name() < name)..).unwrap_or_default();
        rest.get(..rest.partition_point(|object| object.full_name().0.starts_with(&name.0))).unwrap_or_default()
    }

    pub(crate) fn people(&self) -> impl Iterator<Item = &Principal> {
        self.people.values().map(|person| &*person.principal)
    }

    pub(crate) fn attribute_types(&self) -> &AttributeTypes {
        &self.attribute_types
    }

    /// Whether access to the object can differ from one workspace to another.
    pub(super) fn varies_by_workspace(&self, object: &Securable) -> Result<bool> {
        let is_bound = object.catalog().is_some_and(|catalog| !catalog.bindings().is_empty());
        let is_tested =
            self.rules_read_workspace && self.facts.rules_above(object)?.iter().any(|rule| rule.reads_workspace);
        let inherits_test = object.inherited.iter().filter_map(TablePolicy::rule).any(|rule| rule.reads_workspace);
        Ok(object.kind() != Kind::Workspace && (is_bound || is_tested || inherits_test))
    }

    /// Enough workspaces to see all access to the object.
    pub(crate) fn workspaces_for(&self, object: &Securable) -> Result<Vec<Securable>> {
        Ok(match object.kind() {
            _ if self.varies_by_workspace(object)? => self.workspaces.clone(),
            Kind::Workspace => vec![object.clone()],
            _ => vec![self.object(DEFAULT_WORKSPACE)?],
        })
    }

    pub(super) fn person(&self, name: &Name) -> Result<&Person> {
        self.people.get(name).ok_or_else(|| {
            ErrorClass::InvalidArgument.error(format_args!("{name} is not a user or service principal."))
        })
    }

    pub(super) fn intern(&self, mut names: Vec<Name>) -> People {
        names.sort();
        names.dedup();
        let mut interned = self.interned.borrow_mut();
        let names = interned.get(names.as_slice()).cloned().unwrap_or_else(|| names.into());
        interned.insert(names.clone());
        People(names)
    }

    /// Without a workspace, it answers as if every catalog were bound to `default`.
    pub(super) fn decider(&self, principal: &Principal, workspace: Option<&Securable>) -> Result<Rc<Decider>> {
        self.deciders.get((principal.id, workspace.map(|workspace| workspace.id)), || {
            Ok(Rc::new(match workspace {
                Some(workspace) => Decider::new(self.facts.clone(), &principal.name, &workspace.name)?,
                None => Decider::new(self.facts.clone(), &principal.name, &Name::new("default")?)?.ignoring_bindings(),
            }))
        })
    }

    pub(super) fn tested_tags(&self, tags: &Tags) -> Tags {
        tags.iter()
            .filter(|(key, _)| self.tag_keys.contains(*key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    pub(super) fn is_named_by_a_rule(&self, object: &Securable) -> bool {
        self.named_by_rules.contains(object.full_name())
    }

    pub(super) fn outline(&self, object: &Securable) -> Outline {
        let is_unique = object.full_name().0.len() < 3
            || self.is_named_by_a_rule(object)
            || !object.policies.is_empty()
            || !object.inherited.is_empty();
        let (kind, tags) = (object.kind(), self.tested_tags(&object.tags));
        Outline { id: is_unique.then_some(object.id), parent: object.parent, kind, owner: object.owner, tags }
    }
}
