use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::{
    ErrorClass, FullName, Grant, Identities, Kind, METASTORE, Name, Object, ObjectId, Principal, PrincipalId, Result,
    Rule, Tags,
};

/// One unchanging version of the metastore, as far as decisions read it.
///
/// Every method is a lookup by key, so a decision costs the same in a metastore of any size.
pub trait Facts: Send + Sync {
    /// An id that names nothing is an error: facts never point at what is not there.
    fn object(&self, id: ObjectId) -> Result<Arc<Object>>;
    /// Finds a child in the namespace of `kind`, so asking for a table can give a view.
    fn child(&self, parent: ObjectId, kind: Kind, name: &Name) -> Result<Option<Arc<Object>>>;
    fn principal(&self, id: PrincipalId) -> Result<Arc<Principal>>;
    fn principal_named(&self, name: &Name) -> Result<Option<Arc<Principal>>>;
    /// The groups that list this principal as a member.
    fn groups_of(&self, member: PrincipalId) -> Result<Vec<PrincipalId>>;
    fn grants(&self, object: ObjectId, principal: PrincipalId) -> Result<Vec<Grant>>;
    /// The rules with exactly this anchor.
    fn rules(&self, anchor: &FullName) -> Result<Vec<Arc<Rule>>>;

    /// Tells `found` the grants on an object to any of these principals, who come in order of id, with the principal's position.
    fn grants_among(
        &self,
        object: ObjectId,
        principals: &Arc<[PrincipalId]>,
        found: &mut dyn FnMut(usize, Grant),
    ) -> Result<()> {
        for (position, principal) in principals.iter().enumerate() {
            self.grants(object, *principal)?.into_iter().for_each(|grant| found(position, grant));
        }
        Ok(())
    }

    /// The principal with all its groups. Facts that many deciders share can cache it.
    fn identities(&self, principal: Arc<Principal>) -> Result<Arc<Identities>> {
        Identities::load(self, principal)
    }

    /// What [`Securable::find`] gives. Facts that keep their catalogs and schemas can save it the walk.
    fn securable(&self, kind: Kind, name: &FullName) -> Result<Option<Securable>> {
        Securable::find_level_by_level(self, kind, name)
    }

    /// What [`Securable::load`] gives for a function, which facts may have at hand.
    fn function(&self, _: ObjectId) -> Option<&Securable> {
        None
    }

    /// The rules whose scope can hold this object.
    fn rules_above(&self, object: &Securable) -> Result<Vec<Arc<Rule>>> {
        let mut found = Vec::new();
        for link in object.chain() {
            found.extend(self.rules(link.full_name())?);
        }
        Ok(found)
    }

    /// The groups that hold this principal, directly or through other groups.
    fn groups_above(&self, member: PrincipalId) -> Result<Vec<PrincipalId>> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![member]);
        while let Some(next) = pending.pop() {
            pending.extend(self.groups_of(next)?.into_iter().filter(|group| found.insert(*group)));
        }
        Ok(found.into_iter().collect())
    }

    fn require_principal(&self, name: &Name) -> Result<Arc<Principal>> {
        self.principal_named(name)?.ok_or_else(|| {
            ErrorClass::NotFound("PRINCIPAL")
                .error(format_args!("There is no user, service principal or group named {name}."))
        })
    }
}

/// The functions that the filters, masks and policies of these objects and rules run, however indirectly.
pub fn policy_functions<'a>(
    facts: &dyn Facts,
    objects: impl Iterator<Item = &'a Object>,
    rules: &[Rule],
) -> Result<BTreeSet<ObjectId>> {
    let find = |name: &FullName| {
        Securable::find(facts, Kind::Function, name).map(|found| found.map(|function| function.id)).transpose()
    };
    let masks = rules.iter().filter_map(|rule| find(rule.mask.as_ref()?));
    let mut pending =
        objects.flat_map(Object::calls).map(|call| Ok(call.function)).chain(masks).collect::<Result<Vec<_>>>()?;
    let mut used = BTreeSet::new();
    while let Some(id) = pending.pop() {
        let function = facts.object(id)?;
        for called in function.body().filter(|_| used.insert(id)).into_iter().flat_map(|body| &body.functions) {
            pending.extend(find(called).transpose()?);
        }
    }
    Ok(used)
}

/// An object with everything above it. It prints as its kind and full name.
#[derive(Clone, Debug)]
pub struct Securable(Arc<Link>);

#[derive(Debug)]
struct Link {
    object: Arc<Object>,
    parent: Option<Securable>,
    name: FullName,
    printed_name: OnceLock<Box<str>>,
}

impl Securable {
    pub fn load(facts: &dyn Facts, id: ObjectId) -> Result<Self> {
        let object = facts.object(id)?;
        Ok(match object.parent {
            Some(parent) => Self::load(facts, parent)?.child(object),
            None => Self::root(object),
        })
    }

    fn root(object: Arc<Object>) -> Self {
        Self(Arc::new(Link { object, parent: None, name: FullName::default(), printed_name: OnceLock::new() }))
    }

    /// Looks up a complete name. It checks no privilege.
    pub fn find(facts: &dyn Facts, kind: Kind, name: &FullName) -> Result<Option<Self>> {
        facts.securable(kind, name)
    }

    pub(crate) fn find_level_by_level<F: Facts + ?Sized>(
        facts: &F,
        kind: Kind,
        name: &FullName,
    ) -> Result<Option<Self>> {
        let lineage = kind.lineage();
        if lineage.len() != name.0.len() {
            return Ok(None);
        }
        let mut found = Self::root(facts.object(METASTORE)?);
        for (kind, part) in lineage.into_iter().zip(&name.0) {
            match facts.child(found.id, kind, part)? {
                Some(object) => found = found.child(object),
                None => return Ok(None),
            }
        }
        Ok(Some(found))
    }

    pub fn child(&self, object: impl Into<Arc<Object>>) -> Self {
        let object = object.into();
        let name = self.0.name.child(&object.name);
        Self(Arc::new(Link { object, parent: Some(self.clone()), name, printed_name: OnceLock::new() }))
    }

    /// The same place in the tree with other contents.
    pub fn with(&self, object: Object) -> Self {
        match self.parent() {
            Some(parent) => parent.child(object),
            None => Self::root(Arc::new(object)),
        }
    }

    pub fn object(&self) -> &Object {
        &self.0.object
    }

    pub fn parent(&self) -> Option<&Self> {
        self.0.parent.as_ref()
    }

    pub fn full_name(&self) -> &FullName {
        &self.0.name
    }

    pub(crate) fn printed_name(&self) -> &str {
        self.0.printed_name.get_or_init(|| self.full_name().to_string().into())
    }

    /// From the metastore down to this object.
    pub fn chain(&self) -> Vec<&Self> {
        let mut chain = Vec::with_capacity(4);
        chain.extend(std::iter::successors(Some(self), |link| link.parent()));
        chain.reverse();
        chain
    }

    pub fn catalog(&self) -> Option<&Self> {
        std::iter::successors(Some(self), |link| link.parent()).find(|link| link.kind() == Kind::Catalog)
    }

    /// Its own tags and those it inherits. The nearest value wins.
    pub fn effective_tags(&self) -> Tags {
        self.chain().into_iter().flat_map(|link| link.tags.clone()).collect()
    }

    /// The nearest value.
    pub(crate) fn effective_tag(&self, key: &Name) -> Option<&String> {
        std::iter::successors(Some(self), |link| link.parent()).find_map(|link| link.0.object.tags.get(key))
    }

    /// How a statement names it, such as `TABLE main.hr.staff`.
    pub fn as_sql(&self) -> String {
        format!("{} {}", self.kind().keyword(), self.full_name()).trim_end().to_owned()
    }
}

impl std::ops::Deref for Securable {
    type Target = Object;

    fn deref(&self) -> &Object {
        self.object()
    }
}

impl fmt::Display for Securable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            Kind::Metastore => f.write_str("the metastore"),
            kind => write!(f, "{kind} {}", self.printed_name()),
        }
    }
}
