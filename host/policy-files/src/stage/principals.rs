//! Users, service principals, groups and their members.

use lakewarden_metastore::{Item, Reference};
use lakewarden_policies::*;

use super::Stage;
use crate::problems::Placed;
use crate::read::DeclaredPrincipal;

impl Stage<'_> {
    pub(super) fn put_principals(&mut self) -> Result<()> {
        let declared = &self.directory.declared.principals;
        let mut groups = Vec::new();
        self.each(declared, |stage, declared| {
            let id = stage.put_principal(declared)?;
            if let Some(members) =
                declared.members.as_ref().filter(|members| id != ACCOUNT_USERS || !members.is_empty())
            {
                stage.note(Item::Members(id), &declared.name.place);
                groups.push((id, members));
            }
            Ok(())
        });
        // All are emptied first, or a group that moves inside its former member would look like a cycle.
        for (group, _) in &groups {
            for member in self.store.members(*group)? {
                self.store.remove_member(*group, member.id)?;
            }
        }
        for (group, members) in groups {
            self.each(members, |stage, name| {
                let member = stage.principal(name)?;
                name.place.of(stage.store.add_member(group, member.id))
            });
        }
        Ok(())
    }

    fn put_principal(&mut self, declared: &DeclaredPrincipal) -> Placed<PrincipalId> {
        let (name, place) = (&declared.name.value, &declared.name.place);
        let mut principal = match self.store.principal_named(name)? {
            Some(existing) => Principal::clone(&existing),
            None => place.of(self.store.create_principal(name.clone(), declared.kind))?,
        };
        self.claim(Item::Principal(principal.id), place, name)?;
        if principal.is_group() != (declared.kind == PrincipalKind::Group) {
            return Err(place.error(format_args!(
                "{name} is a {}, and cannot become a {}. Choose another name.",
                principal.kind, declared.kind
            )));
        }
        (principal.kind, principal.attributes) = (declared.kind, declared.attributes.clone());
        for (key, value) in principal.attributes.iter_mut().filter(|(_, value)| **value == Attribute::Texts(Vec::new()))
        {
            // TOML cannot say what an empty list would hold.
            let mut others = self.directory.declared.principals.iter().filter_map(|other| other.attributes.get(key));
            if others.any(|other| matches!(other, Attribute::Numbers(_))) {
                *value = Attribute::Numbers(Vec::new());
            }
        }
        self.store.put_principal(&principal)?;
        Ok(principal.id)
    }

    /// For a principal that the files declared last time, and no longer do.
    pub(super) fn drop_principal(&mut self, id: PrincipalId) -> Result<()> {
        let mut principal = Principal::clone(&*self.store.principal(id)?);
        if [ADMINS, ACCOUNT_USERS].contains(&id) || principal.name.is("admin") {
            principal.attributes.clear();
            return self.store.put_principal(&principal);
        }
        let gone = format!("The files no longer declare the {} {}", principal.kind, principal.name);
        let refusal = |cause: String| ErrorClass::DependentObjects.error(format_args!("{gone}, but {cause}")).into();
        let first = |ids: Vec<ObjectId>| ids.first().map(|id| Securable::load(self.store, *id)).transpose();
        let problem = match (
            self.managed.get(&Item::NamedPrincipal(id)),
            first(self.store.owned_by(id)?)?,
            first(self.store.users_of(&Reference::Principal(id))?)?,
        ) {
            (Some(place), _, _) => place.error(format_args!("{gone}, but this names it.")),
            (_, Some(owned), _) => refusal(format!("it owns {owned}. Give that another owner.")),
            (_, _, Some(scope)) => refusal(format!("a policy on {scope} names it. Replace or drop that.")),
            (None, None, None) => return self.store.delete_principal(id),
        };
        self.problems.add(problem);
        Ok(())
    }
}
