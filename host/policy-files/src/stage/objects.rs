//! Workspaces, owners, bindings, grants and tags.

use lakewarden_metastore::{Item, Reference};
use lakewarden_policies::*;

use super::Stage;
use crate::problems::{At, Placed};
use crate::read::{DeclaredGrants, DeclaredTags};

fn one_part(name: &At<Name>) -> FullName {
    FullName(vec![name.value.clone()])
}

pub(super) fn require_tag(facts: &dyn Facts, key: &Name, value: &str) -> Result<()> {
    require_tag_value(value)?;
    facts.object(METASTORE)?.governed_tags.get(key).map_or(Ok(()), |governed| governed.require_allowed(key, value))
}

impl Stage<'_> {
    pub(super) fn put_workspaces(&mut self) {
        self.each(&self.directory.declared.workspaces, |stage, At { value: name, place }| {
            let id = match stage.store.child(METASTORE, Kind::Workspace, name)? {
                Some(existing) => existing.id,
                None => {
                    let id = stage.store.new_object_id()?;
                    stage.store.put_object(&Object::new(
                        id,
                        Some(METASTORE),
                        name.clone(),
                        ADMINS,
                        Details::Workspace,
                    ))?;
                    id
                }
            };
            if id == DEFAULT_WORKSPACE {
                return Err(place.error("The workspace default is built in, and open to everyone."));
            }
            let catalog = stage.directory.declared.default_catalogs.get(name);
            let catalog = catalog.map(|name| stage.object(Kind::Catalog, &one_part(name), &name.place)).transpose()?;
            let properties = catalog.map(|catalog| (DEFAULT_CATALOG.to_owned(), catalog.name.as_str().to_owned()));
            stage.edit(id, |workspace| workspace.properties = properties.into_iter().collect())?;
            stage.claim(Item::Object(id), place, format_args!("The workspace {name}"))
        });
    }

    pub(super) fn put_owners_and_bindings(&mut self) {
        self.each(&self.directory.declared.owners, |stage, (reference, owner)| {
            let (object, owner) = (stage.resolve(reference)?, stage.principal(owner)?.id);
            if reference.value.column.is_some() || (object.id, owner) == (METASTORE, ACCOUNT_USERS) {
                return Err(reference
                    .place
                    .error("A column has no owner, and the metastore cannot belong to everyone."));
            }
            stage.claim(Item::Owner(object.id), &reference.place, format_args!("The owner of {object}"))?;
            Ok(stage.edit(object.id, |object| object.owner = owner)?)
        });
        self.each(&self.directory.declared.bindings, |stage, declared| {
            let catalog = stage.object(Kind::Catalog, &one_part(&declared.catalog), &declared.catalog.place)?;
            stage.claim(
                Item::Bindings(catalog.id),
                &declared.catalog.place,
                format_args!("The binding of {catalog}"),
            )?;
            let mut bindings = Vec::<WorkspaceBinding>::new();
            stage.each(&declared.workspaces, |stage, (name, read_only)| {
                let workspace = stage.object(Kind::Workspace, &one_part(name), &name.place)?.id;
                if bindings.iter().any(|binding| binding.workspace == workspace) {
                    return Err(name.place.error(format_args!("The workspace {} is listed twice.", name.value)));
                }
                bindings.push(WorkspaceBinding { workspace, read_only: *read_only });
                Ok(())
            });
            Ok(stage.set_bindings(catalog.id, bindings)?)
        });
    }

    pub(super) fn set_bindings(&self, catalog: ObjectId, bindings: Vec<WorkspaceBinding>) -> Result<()> {
        self.edit(catalog, |catalog| {
            if let Details::Catalog(details) = &mut catalog.details {
                details.bindings = bindings;
            }
        })
    }

    pub(super) fn put_grants(&mut self) {
        for DeclaredGrants { effect, to, on, privileges, until } in &self.directory.declared.grants {
            let grantees: Vec<_> = to.iter().map(|name| self.principal(name)).collect();
            let grantees = self.problems.keep_all(grantees);
            self.each(on, |stage, on| {
                let object = stage.resolve(on)?;
                if on.value.column.is_some() || (object.id == DEFAULT_WORKSPACE && !grantees.is_empty()) {
                    return Err(on.place.error("Nothing is granted on a column, nor on the workspace default."));
                }
                stage.each(privileges, |stage, At { value, place }| {
                    let grant = Grant {
                        effect: *effect,
                        privilege: place.of(Privilege::on(value, object.kind()))?,
                        until: *until,
                    };
                    for grantee in &grantees {
                        // One that SQL gave for longer would outlast it unseen.
                        for other in until.map_or(Ok(Vec::new()), |_| stage.store.grants(object.id, grantee.id))? {
                            if (Grant { until: *until, ..other }) == grant
                                && !stage.managed.contains_key(&Item::Grant(object.id, grantee.id, other))
                            {
                                stage.store.remove_grant(object.id, grantee.id, other)?;
                            }
                        }
                        stage.store.add_grant(object.id, grantee.id, grant)?;
                        stage.note(Item::Grant(object.id, grantee.id, grant), &on.place);
                    }
                    Ok(())
                });
                Ok(())
            });
        }
    }

    pub(super) fn put_tags(&mut self) {
        self.each(self.directory.declared.tags.iter().filter(|tags| !tags.is_pattern), Self::put_tags_on);
    }

    fn put_tags_on(&mut self, DeclaredTags { on, tags, .. }: &DeclaredTags) -> Placed<()> {
        let (target, column) = (self.resolve(on)?, &on.value.column);
        let mut object = target.object().clone();
        let current = on.place.of(object.tags_mut(column.as_ref()))?;
        self.each(tags, |stage, (At { value: key, place }, value)| {
            place.of(require_tag(stage.store, key, value))?;
            let item = Item::Tag(target.id, column.clone(), key.clone());
            if current.insert(key.clone(), value.clone()).as_ref() == Some(value) {
                stage.note(item, place);
                return Ok(());
            }
            stage.claim(item, place, format_args!("The tag {key}"))
        });
        Ok(self.store.put_object(&object)?)
    }

    /// For functions, workspaces, shares and recipients that the files declared last time, and no longer do.
    pub(super) fn drop_objects(&mut self, ids: &[ObjectId]) -> Result<()> {
        let mut free = Vec::new();
        for &id in ids {
            let object = Securable::load(self.store, id)?;
            let mut users = self.store.users_of(&Reference::Object(id))?;
            users.extend(self.store.users_of(&Reference::Named(object.kind(), object.full_name()))?);
            let gone = format!("The files no longer declare the {object}");
            match (self.managed.get(&Item::NamedObject(id)), users.into_iter().find(|user| !ids.contains(user))) {
                (Some(place), _) => self.problems.add(place.error(format_args!("{gone}, but this names it."))),
                (_, Some(user)) => {
                    let message =
                        format!("{gone}, but {} uses it. Change that first.", Securable::load(self.store, user)?);
                    self.problems.add(ErrorClass::DependentObjects.error(message).into());
                }
                (None, None) => free.push(id),
            }
        }
        free.into_iter().try_for_each(|id| self.store.delete_object(id))
    }
}
