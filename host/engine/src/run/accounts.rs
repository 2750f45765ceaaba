//! Principals, for an identity provider.

use std::sync::Arc;

use lakewarden_metastore::Item;
use lakewarden_policies::*;

use super::Run;
use crate::{Account, AccountKind};

const MAX_PROFILE_BYTES: usize = 64 << 10;

fn principal_kind(kind: AccountKind) -> PrincipalKind {
    match kind {
        AccountKind::User => PrincipalKind::User,
        AccountKind::Group => PrincipalKind::Group,
    }
}

fn is_account(principal: &Principal, kind: AccountKind) -> bool {
    principal.kind == principal_kind(kind) && principal.id != ACCOUNT_USERS
}

fn changes(old: &Account, new: &Account) -> Vec<String> {
    let mut changes = vec![format!("{} is {}", new.name, if new.active { "active" } else { "deactivated" })];
    for (verb, with, without) in [("add", new, old), ("remove", old, new)] {
        let members = with.members.iter().filter(|(id, _)| !without.members.contains_key(id));
        changes.extend(members.map(|(_, member)| format!("{verb} the member {member}")));
    }
    changes
}

impl Run {
    pub(crate) fn accounts(&self, kind: AccountKind, named: Option<String>) -> Result<Vec<Account>> {
        self.require_admin()?;
        let mut found = match named.map(|name| Name::of_principal(&name)) {
            Some(Ok(name)) => self.store().principal_named(&name)?.into_iter().collect(),
            Some(Err(_)) => Vec::new(),
            None => self.store().principals()?,
        };
        found.sort_by_key(|principal| principal.id);
        found.iter().filter(|principal| is_account(principal, kind)).map(|found| self.as_account(found)).collect()
    }

    pub(crate) fn account(&self, kind: AccountKind, id: i64) -> Result<Account> {
        self.as_account(&*self.account_holder(kind, id)?)
    }

    pub(crate) fn create_account(&self, kind: AccountKind, name: &str) -> Result<i64> {
        self.require_admin()?;
        Ok(self.store().create_principal(Name::of_principal(name)?, principal_kind(kind))?.id.0)
    }

    pub(crate) fn edit_account(
        &self,
        kind: AccountKind,
        id: i64,
        edit: impl FnOnce(&mut Account) -> Result<()>,
    ) -> Result<Account> {
        let (store, mut principal) = (self.store(), Arc::unwrap_or_clone(self.account_holder(kind, id)?));
        let old = self.as_account(&principal)?;
        let mut new = old.clone();
        edit(&mut new)?;
        if Name::of_principal(&new.name)? != principal.name {
            bail!(UnsupportedStatement, "A principal cannot be renamed: filters and masks may hold its name as text.");
        }
        if serde_json::json!(new.profile).to_string().len() > MAX_PROFILE_BYTES {
            bail!(LimitExceeded, "A principal's profile may have at most {} KiB.", MAX_PROFILE_BYTES >> 10);
        }
        if principal.is_group() && !new.active {
            bail!(InvalidArgument, "A group cannot be deactivated. Remove its members.");
        } else if !principal.is_group() && !new.members.is_empty() {
            bail!(InvalidArgument, "Only a group has members.");
        }
        principal.deactivated = !new.active;
        store.put_principal(&principal)?;
        store.put_profile(principal.id, &new.profile)?;
        if !old.members.keys().eq(new.members.keys()) {
            self.require_unmanaged(Item::Members(principal.id), format_args!("the members of {}", principal.name))?;
            for gone in old.members.keys().filter(|member| !new.members.contains_key(member)) {
                store.remove_member(principal.id, PrincipalId(*gone))?;
            }
            for added in new.members.keys().filter(|member| !old.members.contains_key(member)) {
                if !store.holds_principal(PrincipalId(*added))? {
                    bail!(InvalidArgument, "No user or group has the id {added}.");
                }
                store.add_member(principal.id, PrincipalId(*added))?;
            }
        }
        store.require_an_admin()?;
        let kept = self.as_account(&principal)?;
        self.trace.note(|action| action.changes = changes(&old, &kept));
        Ok(kept)
    }

    pub(crate) fn drop_account(&self, kind: AccountKind, id: i64) -> Result<()> {
        let principal = self.account_holder(kind, id)?;
        self.trace.note(|action| action.changes.push(format!("drop {}", principal.name)));
        self.drop_principal(&principal)
    }

    fn account_holder(&self, kind: AccountKind, id: i64) -> Result<Arc<Principal>> {
        self.require_admin()?;
        let id = PrincipalId(id);
        match self.store().holds_principal(id)?.then(|| self.store().principal(id)).transpose()? {
            Some(principal) if is_account(&principal, kind) => Ok(principal),
            _ => bail!(NotFound("PRINCIPAL"), "No {} has the id {}.", principal_kind(kind), id.0),
        }
    }

    fn as_account(&self, principal: &Principal) -> Result<Account> {
        let members = self.store().members(principal.id)?;
        Ok(Account {
            id: principal.id.0,
            name: principal.name.as_str().to_owned(),
            active: !principal.deactivated,
            profile: self.store().profile(principal.id)?,
            members: members.iter().map(|member| (member.id.0, member.name.as_str().to_owned())).collect(),
        })
    }
}
