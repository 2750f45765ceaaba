//! All that decisions read of one version, in memory. The next version shares whatever its changes leave alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use foldhash::fast::RandomState;
use imbl::shared_ptr::DefaultSharedPtr;
use lakewarden_policies::{FullName, Identities, Name, Object, ObjectId, Principal, PrincipalId, Result, Rule};
use moka::sync::Cache;

use crate::backend::View;
use crate::lookup::Lookup;
use crate::record::{Granted, Key, Link, Membership, Record, Stored};

type Map<K, V> = imbl::GenericHashMap<K, V, RandomState, DefaultSharedPtr>;
type RulesByAnchor = Arc<HashMap<FullName, Vec<Arc<Rule>>, RandomState>>;

/// How many principals' groups are cached.
const MAX_IDENTITIES: u64 = 100_000;

#[derive(Clone)]
pub(crate) struct Index {
    pub(crate) version: i64,
    principals: Map<PrincipalId, Arc<Principal>>,
    principals_by_name: Map<Name, Arc<Principal>>,
    groups: Map<PrincipalId, Arc<[Membership]>>,
    objects: Map<ObjectId, Arc<Object>>,
    children: Map<(ObjectId, &'static str, Name), Arc<Object>>,
    /// In [`Granted::order`].
    grants: Map<ObjectId, Arc<[Granted]>>,
    rules: RulesByAnchor,
    /// Versions share it for as long as no principal or membership changes. It holds none that rest on a membership which ends.
    pub(crate) identities: Cache<PrincipalId, Arc<Identities>, RandomState>,
}

/// Whether an index holds such records. The change log names only those.
pub(crate) fn holds(key: &Key) -> bool {
    matches!(key, Key::Principal(_) | Key::Membership(..) | Key::Object(_) | Key::Grant(_) | Key::Rule(_))
}

fn find<T: Stored>(view: &dyn View, lookup: Lookup) -> Result<Vec<T>> {
    Ok(view.find(&lookup)?.into_iter().filter_map(T::from_record).collect())
}

fn no_identities() -> Cache<PrincipalId, Arc<Identities>, RandomState> {
    Cache::builder().max_capacity(MAX_IDENTITIES).build_with_hasher(RandomState::default())
}

fn rules_of(view: &dyn View) -> Result<RulesByAnchor> {
    let mut by_anchor = HashMap::<_, Vec<_>, _>::default();
    let mut rules = find::<Arc<Rule>>(view, Lookup::Rules)?;
    rules.sort_by(|left, right| left.id.cmp(&right.id));
    for rule in rules {
        by_anchor.entry(rule.anchor.clone()).or_default().push(rule);
    }
    Ok(by_anchor.into())
}

fn place_of(object: &Object) -> Option<(ObjectId, &'static str, Name)> {
    Some((object.parent?, object.kind().namespace(), object.name.clone()))
}

impl Index {
    pub(crate) fn load(view: &dyn View) -> Result<Self> {
        let mut memberships = find::<Membership>(view, Lookup::Memberships)?;
        memberships.sort_by_key(|it| it.member);
        let groups = memberships.chunk_by(|left, right| left.member == right.member);
        let mut grants = find::<Granted>(view, Lookup::Grants)?;
        grants.sort_by_key(Granted::order);
        let grants = grants.chunk_by(|left, right| left.on == right.on);
        let mut index = Self {
            version: view.version(),
            principals: Map::default(),
            principals_by_name: Map::default(),
            groups: groups.filter_map(|all| Some((all.first()?.member, Arc::<[_]>::from(all)))).collect(),
            objects: Map::default(),
            children: Map::default(),
            grants: grants.filter_map(|all| Some((all.first()?.on, Arc::<[_]>::from(all)))).collect(),
            rules: rules_of(view)?,
            identities: no_identities(),
        };
        view.find(&Lookup::Principals)?
            .into_iter()
            .chain(view.find(&Lookup::Objects)?)
            .for_each(|record| index.add(record));
        Ok(index)
    }

    /// The index of a later version. It reads only what the change log names, unless that does not reach back to this one.
    pub(crate) fn caught_up(&self, view: &dyn View) -> Result<Self> {
        let Some(keys) = view.changed_since(self.version)? else { return Self::load(view) };
        let mut next = Self { version: view.version(), ..self.clone() };
        let (mut records, mut grantees) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new());
        if keys.iter().any(|key| matches!(key, Key::Principal(_) | Key::Membership(..))) {
            next.identities = no_identities();
        }
        if keys.iter().any(|key| matches!(key, Key::Rule(_))) {
            next.rules = rules_of(view)?;
        }
        for key in BTreeSet::from_iter(keys) {
            match key {
                Key::Principal(id) => {
                    next.principals.remove(&id).and_then(|old| next.principals_by_name.remove(&old.name));
                    records.extend(view.find(&Lookup::Principal(id))?);
                }
                Key::Object(id) => {
                    next.objects.remove(&id).and_then(|old| next.children.remove(&place_of(&old)?));
                    records.extend(view.find(&Lookup::Object(id))?);
                }
                Key::Membership(_, member) => {
                    let groups: Arc<[_]> = find::<Membership>(view, Lookup::GroupsOf(member))?.into();
                    if groups.is_empty() {
                        next.groups.remove(&member)
                    } else {
                        next.groups.insert(member, groups)
                    };
                }
                Key::Grant(Granted { on, to, .. }) => drop(grantees.entry(on).or_default().insert(to)),
                _ => {}
            }
        }
        // Only now, since one record may have taken the name of another.
        records.into_iter().for_each(|record| next.add(record));
        for (on, changed) in grantees {
            let mut grants = next.grants.remove(&on).map(|old| old.to_vec()).unwrap_or_default();
            grants.retain(|granted| !changed.contains(&granted.to));
            grants.extend(find::<Granted>(view, Lookup::GrantsAmong(on, changed.into_iter().collect()))?);
            grants.sort_by_key(Granted::order);
            if !grants.is_empty() {
                next.grants.insert(on, grants.into());
            }
        }
        Ok(next)
    }

    fn add(&mut self, record: Record) {
        if let Record::Principal(principal) = record {
            self.principals_by_name.insert(principal.name.clone(), principal.clone());
            self.principals.insert(principal.id, principal);
        } else if let Record::Object(object) = record {
            place_of(&object).map(|place| self.children.insert(place, object.clone()));
            self.objects.insert(object.id, object);
        }
    }

    pub(crate) fn child(&self, parent: ObjectId, namespace: &'static str, name: &Name) -> Option<Arc<Object>> {
        self.children.get(&(parent, namespace, name.clone())).cloned()
    }

    /// One that has ended counts for a while, since a transaction that began earlier may still see it.
    pub(crate) fn has_membership_that_ends(&self, member: PrincipalId, now: i64) -> bool {
        let ends = |it: &Membership| it.until.is_some_and(|until| until.seconds() > now - 86_400);
        self.groups.get(&member).is_some_and(|groups| groups.iter().any(ends))
    }

    /// In order of id.
    pub(crate) fn rules_at(&self, anchor: &FullName) -> Vec<Arc<Rule>> {
        self.rules.get(anchor).cloned().unwrap_or_default()
    }

    /// Hands over each record that the lookup finds. It gives `false` for a lookup that only the backend can answer.
    pub(crate) fn find(&self, lookup: &Lookup, mut found: &mut dyn FnMut(Record)) -> bool {
        match lookup {
            Lookup::Principal(id) => {
                self.principals.get(id).cloned().map(Record::Principal).into_iter().for_each(found)
            }
            Lookup::PrincipalNamed(name) => {
                self.principals_by_name.get(name).cloned().map(Record::Principal).into_iter().for_each(found)
            }
            &Lookup::GroupsOf(member) => {
                let groups = self.groups.get(&member).into_iter().flat_map(|groups| groups.iter());
                groups.copied().map(Record::Membership).for_each(found);
            }
            Lookup::Object(id) => self.objects.get(id).cloned().map(Record::Object).into_iter().for_each(found),
            Lookup::Child { parent, namespace, name } => {
                let child = self.child(*parent, namespace, name);
                child.into_iter().for_each(|child| found(Record::Link(Link { id: child.id, parent: child.parent })));
            }
            Lookup::GrantsAmong(on, principals) => {
                // It walks the shorter of the two lists.
                let grants = self.grants.get(on).map_or(&[][..], |grants| grants);
                if grants.len() <= principals.len() {
                    let given = grants.iter().filter(|granted| principals.binary_search(&granted.to).is_ok());
                    given.copied().map(Record::Grant).for_each(found);
                } else {
                    for to in principals.iter() {
                        let from_first = grants.iter().skip(grants.partition_point(|granted| granted.to < *to));
                        from_first
                            .take_while(|granted| granted.to == *to)
                            .copied()
                            .map(Record::Grant)
                            .for_each(&mut found);
                    }
                }
            }
            Lookup::RulesAt(anchor) => self.rules_at(anchor).into_iter().map(Record::Rule).for_each(found),
            _ => return false,
        }
        true
    }
}
