//! Users, service principals and groups.

use std::sync::Arc;

use lakewarden_metastore::{Item, Reference, Transaction};
use lakewarden_policies::*;
use lakewarden_sql::{Member, PrincipalChange};

use crate::authorized::Authorized;
use crate::done::Done;
use crate::managed::{refuse_undoing_files, require_unmanaged, require_unnamed};
use crate::renaming::require_renamable;
use crate::right;
use crate::visibility::list_of;

pub fn change_principal(
    store: &Transaction,
    _: &Authorized<right::AccountAdmin>,
    kind: PrincipalKind,
    name: Name,
    change: PrincipalChange,
) -> Result<Done> {
    let existing = || require_member(store, &Member { kind, name: name.clone() });
    match change {
        PrincipalChange::Create { if_not_exists, members, comment } => {
            if if_not_exists && existing().is_ok() {
                return Ok(Done::notice(format!("Skipped. The {kind} {name} exists already.")));
            }
            let mut principal = store.create_principal(name, kind)?;
            principal.comment = comment;
            store.put_principal(&principal)?;
            add_members(store, &principal, &members, None)?;
        }
        PrincipalChange::Drop { if_exists: true } if store.principal_named(&name)?.is_none() => {
            return Ok(Done::notice(format!("Skipped. There is no {kind} {name}.")));
        }
        PrincipalChange::Drop { .. } => drop_principal(store, &*existing()?)?,
        PrincipalChange::AddMembers(members, until) => {
            add_members(store, &*existing()?, &members, until)?;
            // It may have put an end to a membership that had none.
            store.require_an_admin()?;
        }
        PrincipalChange::Rename { to, force } => {
            let mut principal = Arc::unwrap_or_clone(existing()?);
            require_renamable(store, &principal, &to, force)?;
            principal.name = to;
            store.put_principal(&principal)?;
        }
        PrincipalChange::DropMembers(members) => {
            let group = existing()?;
            require_unmanaged(store, Item::Members(group.id), format_args!("the members of {name}"))?;
            for member in &members {
                if !store.remove_member(group.id, require_member(store, member)?.id)? {
                    bail!(
                        NotFound("MEMBER"),
                        "{0} is not a direct member of {name}. See SHOW GROUPS WITH USER {0}.",
                        member.name
                    );
                }
            }
            store.require_an_admin()?;
        }
        PrincipalChange::Comment(comment) => {
            let mut principal = Arc::unwrap_or_clone(existing()?);
            principal.comment = comment;
            store.put_principal(&principal)?;
        }
        PrincipalChange::Active(active) => {
            let mut principal = Arc::unwrap_or_clone(existing()?);
            if principal.is_group() {
                bail!(InvalidArgument, "Users and service principals can be deactivated, and {name} is a group.");
            }
            if active && principal.deactivated_by_files {
                require_unmanaged(store, Item::Principal(principal.id), format_args!("that {name} is deactivated"))?;
            }
            (principal.deactivated, principal.deactivated_by_files) = (!active, false);
            store.put_principal(&principal)?;
            store.require_an_admin()?;
        }
        PrincipalChange::Attributes(attributes) => {
            let mut principal = Arc::unwrap_or_clone(existing()?);
            if principal.is_group() {
                bail!(InvalidArgument, "Attributes belong to users and service principals, and {name} is a group.");
            }
            require_unmanaged(store, Item::Principal(principal.id), format_args!("the attributes of {name}"))?;
            for (key, value) in attributes {
                match value {
                    Some(value) => principal.attributes.insert(key.to_lowercase(), value),
                    None => principal.attributes.remove(&key.to_lowercase()),
                };
            }
            store.put_principal(&principal)?;
        }
    }
    Ok(Done::default())
}

/// A principal that is a group if and only if the statement calls it one.
pub(crate) fn require_member(store: &Transaction, Member { kind, name }: &Member) -> Result<Arc<Principal>> {
    let principal = store.require_principal(name)?;
    if principal.is_group() != (*kind == PrincipalKind::Group) {
        bail!(NotFound("PRINCIPAL"), "There is no {kind} {name}: that name is a {}.", principal.kind);
    }
    Ok(principal)
}

fn add_members(store: &Transaction, group: &Principal, members: &[Member], until: Option<Until>) -> Result<()> {
    if !group.is_group() && !members.is_empty() {
        bail!(InvalidArgument, "{} is a {}, and only a group has members.", group.name, group.kind);
    }
    require_unmanaged(store, Item::Members(group.id), format_args!("the members of {}", group.name))?;
    members.iter().try_for_each(|member| store.add_member_until(group.id, require_member(store, member)?.id, until))
}

pub(crate) fn drop_principal(store: &Transaction, principal: &Principal) -> Result<()> {
    let (store, name) = (store, &principal.name);
    if [ADMINS, ACCOUNT_USERS].contains(&principal.id) {
        bail!(InvalidArgument, "The group {name} is built in, and cannot be dropped.");
    }
    require_unmanaged(store, Item::Principal(principal.id), format_args!("{} {name}", principal.kind))?;
    require_unnamed(store, Item::NamedPrincipal(principal.id), name)?;
    let load = |ids: Vec<ObjectId>| ids.into_iter().map(|id| Securable::load(store, id)).collect::<Result<Vec<_>>>();
    let (owned, scopes) =
        (load(store.owned_by(principal.id)?)?, load(store.users_of(&Reference::Principal(principal.id))?)?);
    if !owned.is_empty() {
        bail!(
            DependentObjects,
            "{name} owns {}. Give them another owner with ALTER … OWNER TO, or REASSIGN OWNED.",
            list_of(&owned)
        );
    }
    if !scopes.is_empty() {
        bail!(DependentObjects, "A policy on {} names {name}. Replace or drop it first.", list_of(&scopes));
    }
    store.delete_principal(principal.id)?;
    store.require_an_admin()
}

pub fn reassign_owned(
    store: &Transaction,
    _: &Authorized<right::MetastoreAdmin>,
    from: &Name,
    to: &Name,
) -> Result<Done> {
    let (old, owner) = (store.require_principal(from)?.id, store.require_principal(to)?.id);
    if old == ADMINS {
        bail!(InvalidArgument, "What admins own is handed over one by one, with ALTER … OWNER TO.");
    }
    store.reassign_dropped(old, owner)?;
    let owned = store.owned_by(old)?;
    for id in &owned {
        let object = Securable::load(store, *id)?;
        let new = Object { owner, ..object.object().clone() };
        refuse_undoing_files(store, &object, &new)?;
        store.put_object(&new)?;
    }
    Ok(Done::notice(format!("{to} now owns {} object(s) of {from}.", owned.len())))
}
