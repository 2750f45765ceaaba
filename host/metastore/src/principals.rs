//! Principals, the members of groups, and requests for access.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakewarden_policies::*;

use crate::Transaction;
use crate::lookup::Lookup;
use crate::record::{AccessRequest, Key, Membership, Profile, Record};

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
        self.find_even_ended(Lookup::GrantsTo(id))?
            .into_iter()
            .try_for_each(|granted| self.delete(Key::Grant(granted)))?;
        for lookup in [Lookup::GroupsOf(id), Lookup::MembersOf(id)] {
            self.find_even_ended::<Membership>(lookup)?
                .iter()
                .try_for_each(|it| self.delete(Key::Membership(it.group, it.member)))?;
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

    /// When each of the group's memberships ends, for those that do.
    pub fn member_ends(&self, group: PrincipalId) -> Result<BTreeMap<PrincipalId, Until>> {
        let members = self.find::<Membership>(Lookup::MembersOf(group))?;
        Ok(members.iter().filter_map(|it| Some((it.member, it.until?))).collect())
    }

    pub fn add_member(&self, group: PrincipalId, member: PrincipalId) -> Result<()> {
        self.add_member_until(group, member, None)
    }

    /// It replaces the membership that there is.
    pub fn add_member_until(&self, group: PrincipalId, member: PrincipalId, until: Option<Until>) -> Result<()> {
        if group == ACCOUNT_USERS || member == ACCOUNT_USERS {
            bail!(InvalidArgument, "`account users` is everyone. It takes no members and joins no group.");
        }
        if group == member || self.groups_above(group)?.contains(&member) {
            let (group, member) = (self.principal(group)?, self.principal(member)?);
            bail!(InvalidArgument, "Adding {} to {} would make a cycle of groups.", member.name, group.name);
        }
        self.put(Record::Membership(Membership { group, member, until }))
    }

    /// Says whether it was a direct member.
    pub fn remove_member(&self, group: PrincipalId, member: PrincipalId) -> Result<bool> {
        let was_member = self.groups_of(member)?.contains(&group);
        self.delete(Key::Membership(group, member)).map(|()| was_member)
    }

    /// What an identity provider has said of a principal.
    pub fn profile(&self, id: PrincipalId) -> Result<serde_json::Map<String, serde_json::Value>> {
        Ok(self.find_one::<Profile>(Lookup::Profile(id))?.map(|profile| profile.fields).unwrap_or_default())
    }

    pub fn put_profile(&self, id: PrincipalId, profile: &serde_json::Map<String, serde_json::Value>) -> Result<()> {
        self.put(Record::Profile(Profile { principal: id, fields: profile.clone() }))
    }

    /// Fails when no active user or service principal is left in `admins` for good, which nobody could then repair.
    pub fn require_an_admin(&self) -> Result<()> {
        let mut pending = vec![ADMINS];
        while let Some(id) = pending.pop() {
            let member = self.principal(id)?;
            if !member.is_group() && !member.deactivated {
                return Ok(());
            }
            let members = self.find::<Membership>(Lookup::MembersOf(id))?;
            pending.extend(members.iter().filter(|it| it.until.is_none()).map(|it| it.member));
        }
        bail!(InvalidArgument, "That would leave nobody in admins for good. Add another admin first.")
    }
}

fn by_name(mut principals: Vec<Arc<Principal>>) -> Vec<Arc<Principal>> {
    principals.sort_by(|left, right| left.name.cmp(&right.name));
    principals
}

/// Their requests for access.
impl Transaction {
    /// In order of number.
    pub fn access_requests(&self) -> Result<Vec<AccessRequest>> {
        let mut requests: Vec<_> =
            self.find::<Box<AccessRequest>>(Lookup::AccessRequests)?.into_iter().map(|request| *request).collect();
        requests.sort_by_key(|request| request.number);
        Ok(requests)
    }

    pub fn put_access_request(&self, request: AccessRequest) -> Result<()> {
        self.put(Record::AccessRequest(request.into()))
    }

    pub fn delete_access_request(&self, number: i64) -> Result<()> {
        self.delete(Key::AccessRequest(number))
    }
}
