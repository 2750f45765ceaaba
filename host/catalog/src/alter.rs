//! The parts of `ALTER` that change only the catalog: owners, names, bindings and the members of workspaces.

use crate::moves::require_protection_to_move;
use crate::resolve::require_changeable;
use lakewarden_metastore::{Item, Transaction};
use lakewarden_policies::*;
use lakewarden_sql::{Member, Target};

use super::resolve::complete;
use crate::caller::Caller;
use crate::dependents::refuse_breaking_rename;
use crate::grants::replace_grant;
use crate::managed::require_unmanaged;
use crate::placement::require_unreserved;
use crate::principals::require_member;

pub fn new_owner(caller: &Caller, object: &Securable, name: &Name) -> Result<PrincipalId> {
    let owner = caller.store().require_principal(name)?.id;
    if object.kind() == Kind::Metastore && owner == ACCOUNT_USERS {
        bail!(InvalidArgument, "That would let everyone manage every object. Name a smaller group.");
    }
    // A group may be free of its member's filters and masks.
    if object.kind() == Kind::Share
        && owner != caller.decider().principal().id
        && !caller.decider().is_metastore_admin()?
    {
        bail!(PermissionDenied, "The {object} reads as its owner, so only admins may hand it to {name}.");
    }
    let runs_as_owner = object.body().is_some() || object.kind() == Kind::MaterializedView;
    if runs_as_owner && !caller.decider().acts_as(owner) && !caller.decider().is_metastore_admin()? {
        bail!(
            PermissionDenied,
            "The {object} runs with its owner's rights, so only admins may hand it to {name}. You may take it, or give it to a group of yours."
        );
    }
    Ok(owner)
}

/// With the parent that it has then. A table or view can move to another schema of its catalog.
pub fn new_name(caller: &Caller, object: &Securable, name: FullName) -> Result<(ObjectId, Name)> {
    let Some(mut parent) = object.parent().filter(|_| object.id != DEFAULT_WORKSPACE).cloned() else {
        bail!(InvalidArgument, "The {object} is built in, and keeps its name.");
    };
    let mut path = complete(&Target { kind: object.kind(), name }, parent.full_name())?;
    let Some(name) = path.0.pop() else { bail!(ParseSyntaxError, "The {object} needs a name.") };
    let moves = path != *parent.full_name();
    if moves && (!object.kind().is_relation() || path.0.first() != parent.full_name().0.first()) {
        bail!(
            UnsupportedStatement,
            "Only a table or view can move, and only within its catalog, whose grants and policies cover it."
        );
    } else if moves {
        let privilege = if object.kind() == Kind::MaterializedView {
            Privilege::CreateMaterializedView
        } else {
            Privilege::CreateTable
        };
        parent = caller.require_named(&Target { kind: Kind::Schema, name: path }, privilege)?;
        require_changeable(&parent).and_then(|()| caller.refuse_if_foreign(&parent))?;
    }
    require_unreserved(object.kind(), &name)?;
    if let Some(existing) = caller.store().child(parent.id, object.kind(), &name)? {
        bail!(AlreadyExists(object.kind().namespace()), "The {} exists already.", parent.child(existing));
    }
    refuse_breaking_rename(caller, object)?;
    if moves {
        let moved = Object { parent: Some(parent.id), name: name.clone(), ..object.object().clone() };
        require_protection_to_move(caller, object, &parent.child(moved))?;
    }
    Ok((parent.id, name))
}

/// Binds with `Some(read_only)`, and unbinds with `None`.
pub fn bind_workspace(caller: &Caller, catalog: &mut Object, workspace: Name, read_only: Option<bool>) -> Result<()> {
    let target = Target { kind: Kind::Workspace, name: FullName(vec![workspace]) };
    let workspace = caller.find_named(&target, Privilege::UseWorkspace)?.id;
    if let Details::Catalog(catalog) = &mut catalog.details {
        catalog.bindings.retain(|binding| binding.workspace != workspace);
        catalog.bindings.extend(read_only.map(|read_only| WorkspaceBinding { workspace, read_only }));
    }
    Ok(())
}

pub fn admit_members(store: &Transaction, workspace: &Securable, members: &[Member], admit: bool) -> Result<()> {
    require_not_default_workspace(workspace)?;
    let (store, grant) = (store, Grant::allow(Privilege::UseWorkspace));
    members.iter().try_for_each(|member| {
        let member = require_member(store, member)?;
        if admit {
            return replace_grant(store, workspace, member.id, grant);
        }
        let what = format_args!("that {} is in {workspace}", member.name);
        store
            .grants(workspace.id, member.id)?
            .into_iter()
            .filter(|held| Grant { until: None, ..*held } == grant)
            .try_for_each(|held| {
                require_unmanaged(store, Item::Grant(workspace.id, member.id, held), what)?;
                store.remove_grant(workspace.id, member.id, held)
            })
    })
}

pub(crate) fn require_not_default_workspace(object: &Securable) -> Result<()> {
    if object.id == DEFAULT_WORKSPACE {
        bail!(InvalidArgument, "The workspace default is built in, and open to everyone.");
    }
    Ok(())
}
