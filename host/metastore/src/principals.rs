//! Principals and the members of groups.

use std::sync::Arc;

use lakewarden_policies::*;

use crate::Transaction;
use crate::lookup::Lookup;
use crate::record::{Key, Membership, Profile, Record};

impl Transaction {
    pub fn create_principal(&self, name: Name, kind: PrincipalKind) -> Result<Principal> {
        self.require_free_principal_name(&name)?;
        let principal = Principal::new(PrincipalId(self.new_id()?), name, kind);
        self.put_principal(&principal)?;
        Ok(principal)
    }

    pub fn require_free_principal_name(&self, name: &Name) -> Result<()> {
        if let Some(existing) = self.principal_named(name)? {
            bail!(AlreadyExists("PRINCIPAL"), "There is already a {} named {name}.", existing.kind);
        }
        if name.as_str().starts_with("recipient:") {
            bail!(InvalidArgument, "Names that start with `recipient:` are kept for the recipients of shares.");
        }
        Ok(())
    }

    pub fn put_principal(&self, principal: &Principal) -> Result<()> {
        self.put(Record::Principal(Arc::new(principal.clone())))
    }

    pub fn holds_principal(&self, id: PrincipalId) -> Result<bool> {
        Ok(self.find_one::<Arc<Principal>>(Lookup::Principal(id))?.is_some())
    }

    /// Removes a principal with its grants and memberships. It must own nothing.
    pub fn delete_principal(&self, id: PrincipalId) -> Result<()> {
        self.sorted_grants(Lookup::GrantsTo(id))?
            .into_iter()
            .try_for_each(|granted| self.delete(Key::Grant(granted)))?;
        for lookup in [Lookup::GroupsOf(id), Lookup::MembersOf(id)] {
            self.find(lookup)?.into_iter().try_for_each(|membership| self.delete(Key::Membership(membership)))?;
        }
        self.delete(Key::Principal(id))
    }

    /// In order of name.
    pub fn principals(&self) -> Result<Vec<Arc<Principal>>> {
        self.find(Lookup::Principals).map(by_name)
    }

    /// Direct members, in order of name.
    pub fn members(&self, group: PrincipalId) -> Result<Vec<Arc<Principal>>> {
        let members = self.find::<Membership>(Lookup::MembersOf(group))?;
        members.iter().map(|it| self.principal(it.member)).collect::<Result<_>>().map(by_name)
    }

    pub fn add_member(&self, group: PrincipalId, member: PrincipalId) -> Result<()> {
        if group == ACCOUNT_USERS || member == ACCOUNT_USERS {
            bail!(InvalidArgument, "`account users` is everyone. It takes no members and joins no group.");
        }
        if group == member || self.groups_above(group)?.contains(&member) {
            let (group, member) = (self.principal(group)?, self.principal(member)?);
            bail!(InvalidArgument, "Adding {} to {} would make a cycle of groups.", member.name, group.name);
        }
        self.put(Record::Membership(Membership { group, member }))
    }

    /// Says whether it was a direct member.
    pub fn remove_member(&self, group: PrincipalId, member: PrincipalId) -> Result<bool> {
        let was_member = self.groups_of(member)?.contains(&group);
        self.delete(Key::Membership(Membership { group, member })).map(|()| was_member)
    }

    /// What an identity provider has said of a principal.
    pub fn profile(&self, id: PrincipalId) -> Result<serde_json::Map<String, serde_json::Value>> {
        Ok(self.find_one::<Profile>(Lookup::Profile(id))?.map(|profile| profile.fields).unwrap_or_default())
    }

    pub fn put_profile(&self, id: PrincipalId, profile: &serde_json::Map<String, serde_json::Value>) -> Result<()> {
        self.put(Record::Profile(Profile { principal: id, fields: profile.clone() }))
    }

    /// Fails when no active user or service principal is left in `admins`, which nobody could then repair.
    pub fn require_an_admin(&self) -> Result<()> {
        let mut pending = self.members(ADMINS)?;
        while let Some(member) = pending.pop() {
            if !member.is_group() && !member.deactivated {
                return Ok(());
            }
            pending.extend(self.members(member.id)?);
        }
        bail!(InvalidArgument, "That would leave nobody in admins. Add another admin first.")
    }
}

fn by_name(mut principals: Vec<Arc<Principal>>) -> Vec<Arc<Principal>> {
    principals.sort_by(|left, right| left.name.cmp(&right.name));
    principals
}
