//! `DROP`, which is refused while anything rests on the object.

use lakewarden_metastore::{Item, Reference, Transaction};
use lakewarden_policies::*;

use super::alter::require_not_default_workspace;
use crate::authorized::Authorized;
use crate::caller::Caller;
use crate::dependents::policies_using;
use crate::done::Done;
use crate::managed::{require_unmanaged, require_unnamed};
use crate::resolve::require_changeable;
use crate::right;

/// What has its files in a location.
fn stored_in(store: &Transaction, url: &str) -> Result<Vec<Securable>> {
    let around = store.overlapping(url)?;
    around
        .iter()
        .filter(|object| object.kind() != Kind::ExternalLocation)
        .map(|object| Securable::load(store, object.id))
        .collect()
}

pub fn drop_object(caller: &Caller, object: &Authorized<right::Manage>, named_as: Kind, cascade: bool) -> Result<Done> {
    if object.kind() != named_as {
        bail!(InvalidArgument, "{} is a {}. Use DROP {}.", object.full_name(), object.kind(), object.as_sql());
    }
    require_not_default_workspace(object)?;
    (object.kind() == Kind::Workspace).then(|| caller.require_account_admin()).transpose()?;
    require_changeable(object)?;
    let doomed = caller.store().subtree(object)?;
    // Every catalog comes with this schema, so an empty one is not in the way.
    let is_default_schema = |inner: &Securable| inner.kind() == Kind::Schema && inner.name.as_str() == "default";
    let children: Vec<_> = doomed.iter().skip(1).filter(|inner| !is_default_schema(inner)).cloned().collect();
    if !cascade && !children.is_empty() {
        bail!(
            DependentObjects,
            "The {object} holds {}. Drop them first, or add CASCADE.",
            caller.visible_list(children)?
        );
    }
    for inner in &doomed {
        if inner.id != object.id {
            caller.require(Privilege::Manage, inner)?;
        }
        require_unmanaged(caller.store(), Item::Object(inner.id), inner)?;
        require_unnamed(caller.store(), Item::NamedObject(inner.id), inner)?;
        let users = || {
            caller
                .store()
                .users_of(&Reference::Object(inner.id))?
                .into_iter()
                .map(|id| caller.load(id))
                .collect::<Result<Vec<_>>>()
        };
        let (mut dependents, relation) = match &inner.details {
            Details::Workspace => (users()?, "is bound to"),
            Details::Provider(_) => (users()?, "supplies"),
            Details::StorageCredential(_) => (users()?, "opens"),
            Details::ExternalLocation(location) => (stored_in(caller.store(), &location.url)?, "holds the files of"),
            Details::Metastore
            | Details::Catalog(_)
            | Details::Schema
            | Details::Table(_)
            | Details::View(_)
            | Details::Function(_)
            | Details::Share(_)
            | Details::Recipient(_) => (policies_using(caller.store(), inner, false)?, "is used by a policy on"),
        };
        dependents.retain(|dependent| dependent.chain().iter().all(|link| link.id != object.id));
        if !dependents.is_empty() {
            bail!(DependentObjects, "The {inner} {relation} {}. Change that first.", caller.visible_list(dependents)?);
        }
    }
    doomed.iter().rev().try_for_each(|inner| caller.store().delete_object(inner.id))?;
    Ok(Done::default())
}
