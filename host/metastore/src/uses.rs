//! What each object refers to, so that a drop finds its dependents by key.

use lakewarden_policies::{Audience, Details, FullName, Kind, Name, Object, ObjectId, PrincipalId};

/// Something that an object can refer to.
pub enum Reference<'a> {
    /// A function that a filter, mask or policy calls, a catalog's workspace or provider, or a location's credential.
    Object(ObjectId),
    /// A principal that a tag policy names.
    Principal(PrincipalId),
    /// A table, view or function that a stored body names.
    Named(Kind, &'a FullName),
    /// A tag key that a tag policy reads.
    Tag(&'a Name),
    /// The hash of a Wasm function's module.
    Module(&'a str),
}

impl Reference<'_> {
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Object(id) => format!("object {}", id.0),
            Self::Principal(id) => format!("principal {}", id.0),
            Self::Named(kind, name) => format!("{} {}", kind.namespace(), name.plain()),
            Self::Tag(key) => format!("tag {}", key.as_str()),
            Self::Module(hash) => format!("module {hash}"),
        }
    }
}

/// The key of each thing that the object refers to.
pub(crate) fn uses_of(object: &Object) -> Vec<String> {
    let mut used: Vec<_> = object.calls().map(|call| Reference::Object(call.function)).collect();
    match &object.details {
        Details::Catalog(catalog) => {
            used.extend(catalog.bindings.iter().map(|binding| Reference::Object(binding.workspace)));
            used.extend(catalog.share.iter().map(|(provider, _)| Reference::Object(*provider)));
        }
        Details::ExternalLocation(location) => used.extend(location.credential.map(Reference::Object)),
        Details::Function(function) => used.extend(function.wasm.iter().map(|code| Reference::Module(&code.module))),
        // A share passes over what has been dropped.
        Details::Share(_) => {}
        Details::Metastore
        | Details::Workspace
        | Details::Schema
        | Details::Table(_)
        | Details::View(_)
        | Details::StorageCredential(_)
        | Details::Recipient(_)
        | Details::Provider(_) => {}
    }
    for policy in &object.policies {
        used.extend(policy.to.iter().chain(&policy.except).map(|id| Reference::Principal(*id)));
        used.extend(policy.tag_keys().into_iter().map(Reference::Tag));
    }
    for policy in &object.inherited {
        // Cedar cannot be asked without them.
        if let Audience::Rule { owners, .. } = &policy.audience {
            used.extend(owners.iter().copied().map(Reference::Principal));
        }
    }
    if let Some(body) = object.body() {
        used.extend(body.relations.iter().map(|name| Reference::Named(Kind::Table, name)));
        used.extend(body.functions.iter().map(|name| Reference::Named(Kind::Function, name)));
    }
    used.iter().map(Reference::key).collect()
}
