//! An index of what each object refers to.

use lakewarden_policies::*;
use rusqlite::params;

use crate::Transaction;

/// Something that an object can refer to.
pub enum Target<'a> {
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

impl Target<'_> {
    fn key(&self) -> String {
        match self {
            Self::Object(id) => format!("object {}", id.0),
            Self::Principal(id) => format!("principal {}", id.0),
            Self::Named(kind, name) => format!("{} {}", kind.namespace(), name.plain()),
            Self::Tag(key) => format!("tag {}", key.as_str()),
            Self::Module(hash) => format!("module {hash}"),
        }
    }
}

impl Transaction {
    pub fn users_of(&self, target: &Target) -> Result<Vec<ObjectId>> {
        self.rows("SELECT object FROM uses WHERE target = ?", [target.key()], |row| row.get(0).map(ObjectId))
    }

    pub(crate) fn index_uses(&self, object: &Object) -> Result<()> {
        let mut targets: Vec<_> = object.calls().map(|call| Target::Object(call.function)).collect();
        targets.extend(object.bindings().iter().map(|binding| Target::Object(binding.workspace)));
        targets.extend(object.taken_share().map(|(provider, _)| Target::Object(*provider)));
        targets.extend(object.wasm().map(|code| Target::Module(&code.module)));
        if let Details::ExternalLocation(location) = &object.details {
            targets.extend(location.credential.map(Target::Object));
        }
        for policy in &object.policies {
            targets.extend(policy.to.iter().chain(&policy.except).map(|id| Target::Principal(*id)));
            targets.extend(policy.tag_keys().into_iter().map(Target::Tag));
        }
        for policy in &object.inherited {
            // Cedar cannot be asked without them.
            if let Audience::Rule { owners, .. } = &policy.audience {
                targets.extend(owners.iter().copied().map(Target::Principal));
            }
        }
        if let Some(body) = object.body() {
            targets.extend(body.relations.iter().map(|name| Target::Named(Kind::Table, name)));
            targets.extend(body.functions.iter().map(|name| Target::Named(Kind::Function, name)));
        }
        self.execute("DELETE FROM uses WHERE object = ?", [object.id.0])?;
        for target in targets {
            self.execute("INSERT OR IGNORE INTO uses VALUES (?, ?)", params![target.key(), object.id.0])?;
        }
        Ok(())
    }
}
