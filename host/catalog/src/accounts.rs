//! Principals, for an identity provider.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakewarden_metastore::{Item, Transaction};
use lakewarden_policies::*;
use serde_json::{Map, Value};

use crate::caller::Caller;
use crate::managed::require_unmanaged;
use crate::principals::drop_principal;
use crate::renaming::require_renamable;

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

pub fn changes(old: &Account, new: &Account) -> Vec<String> {
    let mut changes = vec![format!("{} is {}", new.name, if new.active { "active" } else { "deactivated" })];
    changes.extend((old.name != new.name).then(|| format!("rename {} to {}", old.name, new.name)));
    for (verb, with, without) in [("add", new, old), ("remove", old, new)] {
        let members = with.members.iter().filter(|(id, _)| !without.members.contains_key(id));
        changes.extend(members.map(|(_, member)| format!("{verb} the member {member}")));
    }
    changes
}

pub fn list_accounts(caller: &Caller, kind: AccountKind, named: Option<String>) -> Result<Vec<Account>> {
    caller.require_account_admin()?;
    let mut found = match named.map(|name| Name::of_principal(&name)) {
        Some(Ok(name)) => caller.store().principal_named(&name)?.into_iter().collect(),
        Some(Err(_)) => Vec::new(),
        None => caller.store().principals()?,
    };
    found.sort_by_key(|principal| principal.id);
    found
        .iter()
        .filter(|principal| is_account(principal, kind))
        .map(|found| as_account(caller.store(), found))
        .collect()
}

pub fn find_account(caller: &Caller, kind: AccountKind, id: i64) -> Result<Account> {
    as_account(caller.store(), &*account_holder(caller, kind, id)?)
}

pub fn create_account(caller: &Caller, kind: AccountKind, name: &str) -> Result<i64> {
    caller.require_account_admin()?;
    Ok(caller.store().create_principal(Name::of_principal(name)?, principal_kind(kind))?.id.0)
}

pub fn edit_account(
    caller: &Caller,
    kind: AccountKind,
    id: i64,
    edit: impl FnOnce(&mut Account) -> Result<()>,
) -> Result<Account> {
    let (store, mut principal) = (caller.store(), Arc::unwrap_or_clone(account_holder(caller, kind, id)?));
    let old = as_account(caller.store(), &principal)?;
    let mut new = old.clone();
    edit(&mut new)?;
    let name = Name::of_principal(&new.name)?;
    if name != principal.name {
        require_renamable(store, &principal, &name, false)?;
        principal.name = name;
    }
    if serde_json::json!(new.profile).to_string().len() > MAX_PROFILE_BYTES {
        bail!(LimitExceeded, "A principal's profile may have at most {} KiB.", MAX_PROFILE_BYTES >> 10);
    }
    if principal.is_group() && !new.active {
        bail!(InvalidArgument, "A group cannot be deactivated. Remove its members.");
    } else if !principal.is_group() && !new.members.is_empty() {
        bail!(InvalidArgument, "Only a group has members.");
    }
    if new.active && principal.deactivated_by_files {
        require_unmanaged(
            store,
            Item::Principal(principal.id),
            format_args!("that {} is deactivated", principal.name),
        )?;
    }
    (principal.deactivated, principal.deactivated_by_files) = (!new.active, false);
    store.put_principal(&principal)?;
    store.put_profile(principal.id, &new.profile)?;
    if !old.members.keys().eq(new.members.keys()) {
        require_unmanaged(
            caller.store(),
            Item::Members(principal.id),
            format_args!("the members of {}", principal.name),
        )?;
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
    let kept = as_account(caller.store(), &principal)?;
    caller.recorder().note(|action| action.changes = changes(&old, &kept));
    Ok(kept)
}

pub fn drop_account(caller: &Caller, kind: AccountKind, id: i64) -> Result<()> {
    let principal = account_holder(caller, kind, id)?;
    caller.recorder().note(|action| action.changes.push(format!("drop {}", principal.name)));
    drop_principal(caller.store(), &principal)
}

fn account_holder(caller: &Caller, kind: AccountKind, id: i64) -> Result<Arc<Principal>> {
    caller.require_account_admin()?;
    let id = PrincipalId(id);
    match caller.store().holds_principal(id)?.then(|| caller.store().principal(id)).transpose()? {
        Some(principal) if is_account(&principal, kind) => Ok(principal),
        _ => bail!(NotFound("PRINCIPAL"), "No {} has the id {}.", principal_kind(kind), id.0),
    }
}

fn as_account(store: &Transaction, principal: &Principal) -> Result<Account> {
    let members = store.members(principal.id)?;
    Ok(Account {
        id: principal.id.0,
        name: principal.name.as_str().to_owned(),
        active: !principal.deactivated,
        profile: store.profile(principal.id)?,
        members: members.iter().map(|member| (member.id.0, member.name.as_str().to_owned())).collect(),
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccountKind {
    User,
    Group,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub id: i64,
    pub name: String,
    pub active: bool,
    /// Whatever else the provider wants kept. No decision reads it.
    pub profile: Map<String, Value>,
    /// A group's direct members: their names, by id. An edit need give only the ids.
    pub members: BTreeMap<i64, String>,
}
