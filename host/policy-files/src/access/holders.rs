//! Who holds a privilege.

use std::collections::{BTreeSet, HashMap, HashSet};

use lakewarden_policies::*;

use super::index::{AccessIndex, Outline, People, Tested};

/// A workspace, a privilege, and all that can matter about an object.
pub(super) type Key = (ObjectId, Privilege, Outline, Vec<(PrincipalId, Grant)>);

impl AccessIndex {
    fn grants_of(&self, object: &Securable, privilege: Privilege) -> Vec<(PrincipalId, Grant)> {
        let matters = |grant: &Grant| needed(privilege).any(|needed| grant.privilege.covers(needed));
        self.grants.get(&object.id).into_iter().flatten().filter(|(_, grant)| matters(grant)).copied().collect()
    }

    /// The people who may enter the workspace, and use the privilege there.
    pub(crate) fn holders(&self, object: &Securable, privilege: Privilege, workspace: &Securable) -> Result<People> {
        let key = (workspace.id, privilege, self.outline(object), self.grants_of(object, privilege));
        self.holders.get(key, || self.find_holders(object, privilege, workspace))
    }

    fn find_holders(&self, object: &Securable, privilege: Privilege, workspace: &Securable) -> Result<People> {
        // Only those whom something permits are candidates. `gates` are the other privileges that it takes.
        let (mut tested, mut permitted, mut gates) = (Tested::default(), HashSet::from([object.owner]), Vec::new());
        if object.kind() != Kind::Workspace {
            gates.push(self.holders(workspace, Privilege::UseWorkspace, workspace)?);
        } else {
            permitted.insert(ADMINS);
            tested.identities.insert(ADMINS);
        }
        for link in object.chain() {
            tested.identities.insert(link.owner);
            permitted.extend((privilege == Privilege::Manage).then_some(link.owner));
            for (to, grant) in self.grants_of(link, privilege) {
                tested.identities.insert(to);
                permitted.extend((grant.effect == Effect::Allow).then_some(to));
            }
            if let Some(gate) = link.kind().use_privilege().filter(|gate| (link.id, *gate) != (object.id, privilege)) {
                gates.push(self.holders(link, gate, workspace)?);
            }
        }
        for rule in
            self.facts.rules_above(object)?.iter().filter(|rule| needed(privilege).any(|needed| rule.covers(needed)))
        {
            tested.add_rule(rule, &*self.facts)?;
            match &rule.principal {
                _ if rule.forbids => {}
                Some(name) => permitted.extend(self.facts.principal_named(name)?.map(|principal| principal.id)),
                None => permitted.extend([ACCOUNT_USERS]),
            }
        }

        let candidates: BTreeSet<_> = permitted.iter().filter_map(|id| self.members.get(id)).flatten().collect();
        let (mut answers, mut holders) = (HashMap::new(), Vec::new());
        for name in candidates {
            let person = self.person(name)?;
            if self.facts.require_principal(name)?.deactivated {
                continue;
            }
            let class = (gates.iter().map(|gate| gate.holds(name)).collect::<Vec<_>>(), tested.traits(person));
            let allowed = match answers.get(&class) {
                Some(allowed) => *allowed,
                None => {
                    let may_enter = class.0.first().is_none_or(|enters| *enters);
                    let allowed = may_enter
                        && self.decider(&person.principal, Some(workspace))?.check(privilege, object)?.is_allowed();
                    *answers.entry(class).or_insert(allowed)
                }
            };
            holders.extend(allowed.then(|| name.clone()));
        }
        Ok(self.intern(holders))
    }

    /// The people who can read a table, directly or through a view or function. Its filters bind them all.
    pub(crate) fn readers(&self, table: &Securable, workspace: &Securable) -> Result<People> {
        let direct = self.holders(table, Privilege::Select, workspace)?;
        let mut readers = Vec::new();
        for user in self.users_of(table, &|_| true) {
            readers.extend_from_slice(&self.holders(user, user.kind().main_privilege(), workspace)?);
        }
        Ok(if readers.is_empty() { direct } else { self.intern([readers.as_slice(), &direct].concat()) })
    }

    /// The views and functions that read a table, however indirectly, by way of those that pass the test.
    pub(crate) fn users_of(&self, table: &Securable, passes: &dyn Fn(&Securable) -> bool) -> Vec<&Securable> {
        let (mut pending, mut seen, mut found) = (vec![table], HashSet::new(), Vec::new());
        while let Some(used) = pending.pop() {
            let users = self.users.get(&(used.kind().namespace(), used.full_name().clone())).into_iter().flatten();
            for user in users.filter(|user| passes(user) && seen.insert(user.id)) {
                found.push(user);
                pending.push(user);
            }
        }
        found
    }

    /// A grantee, or one of its members, who cannot use a catalog or schema, and what they lack.
    pub(crate) fn lacks_use(&self, grantee: PrincipalId, parent: &Securable) -> Result<Option<(Name, Missing)>> {
        let Some(privilege) = parent.kind().use_privilege() else { return Ok(None) };
        let lacks = |principal: &Principal| {
            let verdict = self.decider(principal, None)?.check(privilege, parent)?;
            Result::<_>::Ok(verdict.missing().map(|missing| (principal.name.clone(), missing.clone())))
        };
        let Some(group_lacks) = lacks(&*self.facts.principal(grantee)?)? else { return Ok(None) };
        let members = self.members.get(&grantee).map(Vec::as_slice).unwrap_or_default();
        let users = self
            .workspaces_for(parent)?
            .iter()
            .map(|workspace| self.holders(parent, privilege, workspace))
            .collect::<Result<Vec<_>>>()?;
        // A grant to a wide group is often meant for just those of it who have USE.
        let helps_someone = members.iter().any(|member| users.iter().any(|users| users.holds(member)));
        Ok((!helps_someone).then_some(group_lacks))
    }
}

/// Writing takes `SELECT` too.
fn needed(privilege: Privilege) -> impl Iterator<Item = Privilege> {
    [privilege].into_iter().chain((privilege == Privilege::Modify).then_some(Privilege::Select))
}
