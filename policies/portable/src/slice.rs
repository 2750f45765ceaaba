//! The part of a bundle that answers for some catalogs or some principals.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakewarden_policies::*;
use serde::{Deserialize, Serialize};

use crate::Bundle;

/// An empty list stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slice {
    pub catalogs: Vec<Name>,
    pub principals: Vec<Name>,
}

impl Slice {
    pub fn is_whole(&self) -> bool {
        self.catalogs.is_empty() && self.principals.is_empty()
    }

    pub(crate) fn has_principal(&self, name: &Name) -> bool {
        self.principals.is_empty() || self.principals.contains(name)
    }

    /// A module also holds what its slice rests on, but not all that decides about those objects.
    pub(crate) fn has_object(&self, object: &Securable) -> bool {
        self.catalogs.is_empty()
            || object.kind() == Kind::Workspace
            || object.catalog().is_some_and(|catalog| self.catalogs.contains(&catalog.name))
    }

    pub(crate) fn cut(&self, bundle: &mut Bundle) -> Result<()> {
        let facts: Arc<dyn Facts> = Arc::new(bundle.facts());
        for name in &self.catalogs {
            if Securable::find(&*facts, Kind::Catalog, &FullName(vec![name.clone()]))?.is_none() {
                bail!(NotFound("CATALOG"), "There is no catalog named {name}.");
            }
        }
        let (mut asked, mut pending) = (self.deciders(&facts, bundle)?, Vec::new());
        // Where a denial or a membership ends, they can gain what they lack now.
        let own: BTreeSet<_> = asked.iter().flat_map(Decider::identities).collect();
        let denials = bundle.grants.iter().filter(|(_, to, grant)| grant.effect == Effect::Deny && own.contains(to));
        let memberships = bundle.members.iter().filter(|member| own.contains(&member.1));
        for end in
            BTreeSet::from_iter(denials.map(|(.., grant)| grant.until).chain(memberships.map(|it| it.2)).flatten())
        {
            let mut later = bundle.clone();
            later.grants.retain(|(.., grant)| Until::holds(grant.until, end.seconds()));
            later.members.retain(|member| Until::holds(member.2, end.seconds()));
            asked.extend(self.deciders(&(Arc::new(later.facts()) as Arc<dyn Facts>), bundle)?);
        }
        for object in &bundle.objects {
            let object = Securable::load(&*facts, object.id)?;
            if matches!(object.kind(), Kind::Metastore | Kind::Workspace)
                || self.has_object(&object) && is_usable(&asked, &object)?
            {
                pending.push(object);
            }
        }
        // Those whose grants count: the ones who are asked about, and the owners as whom views and functions read.
        let mut acting: BTreeSet<_> = asked.iter().flat_map(Decider::identities).collect();
        let (mut objects, mut named, mut rules) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        while let Some(object) = pending.pop() {
            if !objects.insert(object.id) {
                continue;
            }
            let anchored = facts.rules(object.full_name())?;
            let own_rules =
                anchored.iter().map(|rule| &**rule).chain(object.inherited.iter().filter_map(TablePolicy::rule));
            let mut names: Vec<_> = Vec::new();
            for rule in own_rules {
                names.extend(rule.mask.iter().map(|name| (Kind::Function, name.clone())));
                for (_, one) in rule.named() {
                    match one {
                        Named::Principal { name, .. } => named.extend(facts.principal_named(&name)?.map(|it| it.id)),
                        Named::Object(kind, name) => names.push((kind, name)),
                        Named::Column(table, _) => names.push((Kind::Table, table)),
                    }
                }
            }
            rules.extend(anchored.iter().map(|rule| rule.id.clone()));
            if let Some(body) = object.body() {
                names.extend(body.relations.iter().map(|name| (Kind::Table, name.clone())));
                names.extend(body.functions.iter().map(|name| (Kind::Function, name.clone())));
                acting.extend(facts.groups_above(object.owner)?.into_iter().chain([object.owner]));
            }
            for (kind, name) in names {
                pending.extend(Securable::find(&*facts, kind, &name)?);
            }
            for id in object.calls().map(|call| call.function).chain(object.parent) {
                pending.push(Securable::load(&*facts, id)?);
            }
            named.extend(object.policies.iter().flat_map(|policy| policy.to.iter().chain(&policy.except)));
            named.extend(object.inherited.iter().flat_map(TablePolicy::principals).chain([object.owner]));
        }
        bundle.objects.retain(|object| objects.contains(&object.id));
        bundle.grants.retain(|(on, to, _)| objects.contains(on) && (self.principals.is_empty() || acting.contains(to)));
        bundle.rules.retain(|rule| rules.contains(&rule.id));
        if !self.principals.is_empty() {
            // A rule can ask which groups an owner is in.
            for id in named.into_iter().filter(|id| facts.principal(*id).is_ok()) {
                acting.extend(facts.groups_above(id)?.into_iter().chain([id]));
            }
            acting.extend([ADMINS, ACCOUNT_USERS]);
            bundle.principals.retain(|principal| acting.contains(&principal.id));
            bundle.members.retain(|GroupMember(_, member, _)| acting.contains(member));
        }
        Ok(())
    }

    /// For each of its principals, in each workspace.
    fn deciders(&self, facts: &Arc<dyn Facts>, bundle: &Bundle) -> Result<Vec<Decider>> {
        let mut deciders = Vec::new();
        for name in &self.principals {
            if facts.require_principal(name)?.is_group() {
                bail!(InvalidArgument, "{name} is a group. Name its members.");
            }
            for workspace in bundle.objects.iter().filter(|object| object.kind() == Kind::Workspace) {
                deciders.push(Decider::new(facts.clone(), name, &workspace.name)?);
            }
        }
        Ok(deciders)
    }
}

/// Whether any of them may do anything with the object. With none, everything counts.
fn is_usable(asked: &[Decider], object: &Securable) -> Result<bool> {
    for privilege in Privilege::ALL.iter().filter(|privilege| privilege.is_asked_of(object.kind())) {
        for decider in asked {
            if decider.check(*privilege, object)?.is_allowed() {
                return Ok(true);
            }
        }
    }
    Ok(asked.is_empty())
}
