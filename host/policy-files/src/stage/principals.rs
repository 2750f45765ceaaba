//! Users, service principals, groups and their members.

use std::collections::BTreeMap;

use lakewarden_metastore::{Item, Reference};
use lakewarden_policies::*;

use super::Stage;
use crate::problems::{At, Placed};
use crate::read::DeclaredPrincipal;

/// A principal as it was, with what renames it.
pub(super) type Renamed<'a> = (Principal, &'a DeclaredPrincipal);

impl<'a> Stage<'a> {
    /// Once the former name is gone, `renamed_from` has done its work.
    pub(super) fn rename_principals(&mut self) -> Vec<Renamed<'a>> {
        let (declared, mut renamed) = (&self.directory.declared.principals, Vec::new());
        self.each(declared, |stage, new| {
            let Some((At { value: former, place }, _)) = &new.renamed_from else { return Ok(()) };
            let is_declared = declared.iter().any(|other| other.name.value == *former);
            let old = stage.store.principal_named(former)?;
            if is_declared || old.is_some() && stage.store.principal_named(&new.name.value)?.is_some() {
                return Err(place.error(format_args!(
                    "Both {former} and {} exist. Remove renamed_from, or drop one.",
                    new.name.value
                )));
            }
            let Some(old) = old else { return Ok(()) };
            new.name.place.of(stage.store.require_free_principal_name(&new.name.value))?;
            stage.store.put_principal(&Principal { name: new.name.value.clone(), ..Principal::clone(&old) })?;
            renamed.push((Principal::clone(&old), new));
            Ok(())
        });
        renamed
    }

    /// It comes last, since the same change can bring the functions up to date.
    pub(super) fn check_renames(&mut self, renamed: Vec<Renamed>) {
        self.each(renamed, |stage, (old, new)| {
            let Some((former, is_forced)) = &new.renamed_from else { return Ok(()) };
            let how = format!("write: renamed_from = {{ name = {:?}, force = true }}", old.name.as_str());
            former.place.of(stage.host.check_rename(&old, &new.name.value, Some(how.as_str()).filter(|_| !is_forced)))
        });
    }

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
            let mut listed = BTreeMap::new();
            self.each(members, |stage, (name, until)| {
                let member = stage.principal(name)?;
                if listed.insert(member.id, until).is_some_and(|other| other != until) {
                    return Err(name.place.error(format_args!("{} is listed twice, with different ends.", name.value)));
                }
                name.place.of(stage.store.add_member_until(group, member.id, *until))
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
        if principal.deactivated_by_files && !declared.deactivated {
            (principal.deactivated, principal.deactivated_by_files) = (false, false);
            self.problems.add(place.warning(format_args!(
                "{name} comes back, with the grants and tokens of before. If this is someone else, run DROP {} {name} first.",
                principal.kind.to_string().to_uppercase()
            )));
        } else if declared.deactivated && !principal.deactivated {
            (principal.deactivated, principal.deactivated_by_files) = (true, true);
        }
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

    /// For a principal that the files declared last time, and no longer do. It keeps what a revert could not bring back.
    pub(super) fn retire_principal(&mut self, id: PrincipalId, had_members: bool) -> Result<()> {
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
            _ if !principal.is_group() => {
                principal.deactivated_by_files |= !std::mem::replace(&mut principal.deactivated, true);
                return self.store.put_principal(&principal);
            }
            (_, Some(owned), _) => refusal(format!("it owns {owned}. Give that another owner.")),
            (_, _, Some(scope)) => refusal(format!("a policy on {scope} names it. Replace or drop that.")),
            // SQL has given it something.
            _ if had_members && !(self.store.grants_to(id)?.is_empty() && self.store.groups_of(id)?.is_empty()) => {
                return self
                    .store
                    .members(id)?
                    .iter()
                    .try_for_each(|member| self.store.remove_member(id, member.id).map(drop));
            }
            (None, None, None) => return self.store.delete_principal(id),
        };
        self.problems.add(problem);
        Ok(())
    }
}
