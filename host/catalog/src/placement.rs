//! Where a new object goes, and what creating it takes.

use lakewarden_policies::*;
use lakewarden_sql::{Create, Definition, IfExists, Target};

use super::resolve::complete;
use crate::authorized::Authorized;
use crate::caller::Caller;
use crate::resolve::require_changeable;
use crate::right;

/// Where a new object goes, once the caller may put it there.
pub struct Place {
    pub parent: Securable,
    pub name: Name,
    /// The object that `OR REPLACE` replaces.
    pub replaces: Option<Authorized<right::Manage>>,
}

pub fn require_unreserved(kind: Kind, name: &Name) -> Result<()> {
    if matches!((kind, name.as_str()), (Kind::Catalog, "system") | (Kind::Schema, "information_schema")) {
        bail!(AlreadyExists(kind.namespace()), "The {kind} name {name} is reserved.");
    }
    Ok(())
}

pub fn require_distinct<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if !seen.insert(Name::new(name)?) {
            bail!(AlreadyExists("COLUMN"), "The name {name} appears twice. Give each its own name.");
        }
    }
    Ok(())
}

/// Gives `None` when `IF NOT EXISTS` finds the object.
pub fn place_of(caller: &Caller, create: &Create) -> Result<Option<Place>> {
    let (kind, mut path) = (create.target.kind, complete(&create.target, &caller.settings().schema)?);
    let Some(name) = path.0.pop() else { bail!(ParseSyntaxError, "The object needs a name.") };
    let parent_kind = kind.parent();
    let parent = match kind {
        Kind::Workspace => caller.require_account_admin().and_then(|()| caller.load(METASTORE))?,
        _ => caller.require_named(&Target { kind: parent_kind, name: path }, creation_privilege(&create.definition))?,
    };
    require_changeable(&parent)?;
    caller.refuse_if_foreign(&parent)?;
    require_unreserved(kind, &name)?;
    let existing = caller.store().child(parent.id, kind, &name)?.map(|existing| parent.child(existing));
    let replaces = match (existing, create.if_exists) {
        (None, _) => None,
        (Some(_), IfExists::Skip) => return Ok(None),
        (Some(existing), IfExists::Replace) if existing.kind() == kind => Some(caller.authorize_on(&existing)?),
        (Some(existing), _) => bail!(AlreadyExists(kind.namespace()), "The {existing} exists already."),
    };
    Ok(Some(Place { parent, name, replaces }))
}

/// A replaced object keeps its id, and so its owner, grants and tags.
pub fn draft_record(
    caller: &Caller,
    place: &Place,
    create: &Create,
    id: impl FnOnce() -> Result<ObjectId>,
) -> Result<Object> {
    let mut object = match &place.replaces {
        Some(existing) => existing.object().clone(),
        None => Object::new(
            id()?,
            Some(place.parent.id),
            place.name.clone(),
            caller.decider().principal().id,
            Details::Schema,
        ),
    };
    (object.comment, object.properties) = (create.comment.clone(), create.properties.clone());
    Ok(object)
}

/// A body runs with its owner's rights, so nobody else may write it.
pub fn require_owner(caller: &Caller, object: &Securable) -> Result<()> {
    if !caller.decider().acts_as(object.owner) {
        bail!(PermissionDenied, "Only the owner of {object} may change its body, which runs with the owner's rights.");
    }
    Ok(())
}

/// What creating an object needs on its parent.
fn creation_privilege(definition: &Definition) -> Privilege {
    match definition {
        Definition::Catalog => Privilege::CreateCatalog,
        Definition::Schema => Privilege::CreateSchema,
        Definition::Table(_) | Definition::View { .. } => Privilege::CreateTable,
        Definition::Function { .. } => Privilege::CreateFunction,
        Definition::MaterializedView(_) => Privilege::CreateMaterializedView,
        Definition::Sharing(privilege) => *privilege,
        Definition::Credential(_) => Privilege::CreateStorageCredential,
        Definition::Location { credential: Some(_), .. } => Privilege::CreateExternalLocation,
        // A local folder is opened with the machine's own rights, so only admins register one.
        Definition::Workspace | Definition::Location { credential: None, .. } => Privilege::Manage,
    }
}
