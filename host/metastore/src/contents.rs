use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use lakewarden_policies::*;
use serde::{Deserialize, Serialize};

use crate::lookup::Lookup;
use crate::record::{Membership, now};
use crate::sqlite::Sqlite;
use crate::{Item, Transaction};

/// A whole metastore as plain data, for work that looks at all of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub principals: Vec<Arc<Principal>>,
    pub members: Vec<GroupMember>,
    /// Parents come before their children.
    pub objects: Vec<Arc<Object>>,
    pub grants: Vec<(ObjectId, PrincipalId, Grant)>,
    pub rules: Vec<Rule>,
    pub managed: Vec<(Item, String)>,
    /// By hash.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, ModuleBytes>,
    /// Which column was made from which. It comes from the audit's lineage, and only where invariants may need it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flows: Vec<[(ObjectId, Name); 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ModuleBytes(pub Vec<u8>);

impl TryFrom<String> for ModuleBytes {
    type Error = hex::FromHexError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        hex::decode(digits).map(Self)
    }
}

impl From<ModuleBytes> for String {
    fn from(module: ModuleBytes) -> Self {
        hex::encode(module.0)
    }
}

impl Transaction {
    pub fn contents(&self) -> Result<Contents> {
        let mut members: Vec<_> = self
            .find::<Membership>(Lookup::Memberships)?
            .iter()
            .map(|it| GroupMember(it.group, it.member, it.until))
            .collect();
        members.sort();
        let objects = self.objects()?;
        let hashes: BTreeSet<_> = objects.iter().filter_map(|object| Some(object.wasm()?.module.clone())).collect();
        Ok(Contents {
            modules: hashes
                .into_iter()
                .map(|hash| self.module(&hash).map(|bytes| (hash, ModuleBytes(bytes))))
                .collect::<Result<_>>()?,
            principals: self.principals()?,
            flows: Vec::new(),
            members,
            objects,
            grants: self.sorted_grants(Lookup::Grants)?.iter().map(|it| (it.on, it.to, it.grant)).collect(),
            rules: self.all_rules()?.into_iter().map(Arc::unwrap_or_clone).collect(),
            managed: self.managed()?.into_iter().collect(),
        })
    }
}

impl Contents {
    /// A copy in memory that can be changed without touching any home.
    pub fn scratch(&self) -> Result<Transaction> {
        let ids =
            self.objects.iter().map(|object| object.id.0).chain(self.principals.iter().map(|principal| principal.id.0));
        let copy = Transaction::locked(Sqlite::blank(ids.max().unwrap_or_default())?);
        self.principals.iter().try_for_each(|principal| copy.put_principal(principal))?;
        self.members
            .iter()
            .try_for_each(|GroupMember(group, member, until)| copy.add_member_until(*group, *member, *until))?;
        let mut seen = BTreeSet::new();
        for object in &self.objects {
            if object.parent.is_some_and(|parent| !seen.contains(&parent)) || !seen.insert(object.id) {
                bail!(MetastoreError, "The object {} comes before its parent.", object.name);
            }
            copy.put_object(object)?;
        }
        self.grants.iter().try_for_each(|(object, principal, grant)| copy.add_grant(*object, *principal, *grant))?;
        self.modules.values().try_for_each(|module| copy.put_module(&module.0).map(drop))?;
        copy.set_rules(&self.rules)?;
        copy.set_managed(self.managed.iter().map(|(item, place)| (item, place)))?;

        Ok(copy)
    }

    /// In order of full name, so that what lies below an object follows it.
    pub fn securables(&self) -> Result<Vec<Securable>> {
        let (mut by_id, mut root) = (HashMap::<ObjectId, Securable>::new(), MemoryFacts::default());
        for object in &self.objects {
            let securable = match object.parent.and_then(|parent| by_id.get(&parent)) {
                Some(parent) => parent.child(object.clone()),
                None => {
                    root.put_object(object.clone());
                    Securable::load(&root, object.id)?
                }
            };
            by_id.insert(object.id, securable);
        }
        let mut sorted: Vec<_> = by_id.into_values().collect();
        sorted.sort_by(|left, right| (left.full_name(), left.kind()).cmp(&(right.full_name(), right.kind())));
        Ok(sorted)
    }

    pub fn facts(&self) -> MemoryFacts {
        let mut facts = MemoryFacts::default();
        self.principals.iter().for_each(|principal| facts.put_principal(Principal::clone(principal)));
        let now = now();
        let members = self.members.iter().filter(|member| Until::holds(member.2, now));
        members.for_each(|GroupMember(group, member, _)| facts.add_member(*group, *member));
        self.objects.iter().for_each(|object| facts.put_object(object.clone()));
        let grants = self.grants.iter().filter(|(.., grant)| Until::holds(grant.until, now));
        grants.for_each(|(object, principal, grant)| facts.add_grant(*object, *principal, *grant));
        self.rules.iter().for_each(|rule| facts.add_rule(rule.clone()));
        facts
    }
}
