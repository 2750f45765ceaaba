//! `ALTER` and `COMMENT ON`, for an object that the caller may change.

use lakewarden_metastore::Item;
use lakewarden_policies::*;

use super::Run;
use super::create::require_unreserved;
use super::resolve::complete;
use crate::Done;
use crate::statement::{Change, Member, Target};

impl Run {
    pub(super) async fn alter(&self, mut target: Securable, change: Change) -> Result<Done> {
        let names_columns = matches!(
            change,
            Change::RowFilter(Some(_))
                | Change::Mask { call: Some(_), .. }
                | Change::Tags { column: Some(_), .. }
                | Change::Comment { column: Some(_), .. }
        );
        if names_columns && target.kind().stores_rows() {
            // Another writer may have added the column.
            target = self.table_data(&target).await?.0;
        } else if matches!(change, Change::Mask { .. }) && target.kind().stores_rows() {
            // Or renamed it. A mask can be dropped even if the log cannot be read.
            target = self.table_data(&target).await.map_or(target, |(found, _)| found);
        }
        let mut object = target.object().clone();
        let may_misfit = matches!(change, Change::Tags { .. } | Change::CreatePolicy { .. });
        let redefines = matches!(change, Change::ViewBody(_));
        match change {
            Change::Owner(name) => object.owner = self.new_owner(&target, &name)?,
            Change::Rename(name) => object.name = self.new_name(&target, name)?,
            Change::Comment { column: None, text } => object.comment = text,
            Change::Comment { column: Some(column), text } => object.column_mut(&column)?.comment = text,
            Change::Tags { column, tags } => self.set_tags(&target, &mut object, column, tags)?,
            Change::RowFilter(None) => {
                object.row_filter = None;
                self.lift(&target, &mut object, None)?
            }
            Change::RowFilter(Some(call)) => {
                object.row_filter = Some(self.attachable(&target, None, &call).await?);
                self.replace_inherited(&target, &mut object, None)?
            }
            Change::Mask { column, call: None } => {
                object.column_mut(&column)?.mask = None;
                self.lift(&target, &mut object, Some(&column))?
            }
            Change::Mask { column, call: Some(call) } => {
                let column_record = object.column_mut(&column)?;
                column_record.mask = Some(self.attachable(&target, Some(&column), &call).await?);
                self.replace_inherited(&target, &mut object, Some(&column))?
            }
            Change::CreatePolicy { if_exists, policy } => {
                self.create_policy(&target, &mut object, *policy, if_exists).await?
            }
            Change::DropPolicy { name, if_exists } => {
                object.policies.retain(|policy| policy.name != name);
                if object.policies.len() == target.policies.len() && !if_exists {
                    bail!(
                        NotFound("POLICY"),
                        "There is no policy {name} on {target}. See SHOW POLICIES ON {}.",
                        target.as_sql()
                    );
                }
            }
            Change::Bind { workspace, read_only } => self.bind(&mut object, workspace, Some(read_only))?,
            Change::Unbind { workspace } => self.bind(&mut object, workspace, None)?,
            Change::Admit(members) => self.admit(&target, &members, true)?,
            Change::Expel(members) => self.admit(&target, &members, false)?,
            Change::ViewBody(text) if target.kind() == Kind::View => {
                self.require_owner(&target)?;
                object = self.define_view(&target, &[], &text).await?;
            }
            Change::ViewBody(_) => bail!(InvalidArgument, "The {target} is not a view."),
            Change::Credential(credential) => self.alter_credential(&mut object, &credential)?,
            Change::UseCredential(credential) => self.use_credential(&mut object, &credential)?,
            Change::ManagedLocation(url) => {
                object.managed_location = url.map(|url| self.new_managed_location(&url)).transpose()?
            }
            Change::Properties(_) if target.kind().stores_rows() => {
                bail!(InvalidArgument, "The {target} is not a view.")
            }
            Change::Properties(changes) => {
                object.properties.retain(|key, _| !changes.contains_key(key));
                object.properties.extend(changes.into_iter().filter_map(|(key, value)| Some((key, value?))));
            }
            Change::ReadOnly(read_only) => {
                if let Details::ExternalLocation(location) = &mut object.details {
                    location.read_only = read_only;
                }
            }
        }
        self.refuse_undoing_files(&target, &object)?;
        self.store().put_object(&object)?;
        if object.name != target.name {
            self.follow_rename(&target).await?;
        }
        if object.name != target.name && object.kind().is_relation() {
            self.relink_views(&self.load(object.id)?)?;
        }
        if may_misfit {
            return Ok(Done { notice: self.first_misfit(&target.with(object))?, ..Done::default() });
        } else if redefines {
            self.recheck_policies_using(&target.with(object)).await?;
        } else if object.bindings().is_empty() && !target.bindings().is_empty() {
            return Ok(Done::notice(format!("The {target} has no binding left, so every workspace can use it.")));
        }
        Ok(Done::default())
    }

    fn new_owner(&self, object: &Securable, name: &Name) -> Result<PrincipalId> {
        let owner = self.store().require_principal(name)?.id;
        if object.kind() == Kind::Workspace {
            bail!(InvalidArgument, "Workspaces belong to admins.");
        }
        // A group may be free of its member's filters and masks.
        if object.kind() == Kind::Share && owner != self.caller.principal().id && !self.caller.acts_as(ADMINS) {
            bail!(PermissionDenied, "The {object} reads as its owner, so only admins may hand it to {name}.");
        }
        let runs_as_owner = object.body().is_some() || object.kind() == Kind::MaterializedView;
        if runs_as_owner && !self.caller.acts_as(owner) && !self.caller.acts_as(ADMINS) {
            bail!(
                PermissionDenied,
                "The {object} runs with its owner's rights, so only admins may hand it to {name}. You may take it, or give it to a group of yours."
            );
        }
        Ok(owner)
    }

    fn new_name(&self, object: &Securable, name: FullName) -> Result<Name> {
        let Some(parent) = object.parent().filter(|_| object.id != DEFAULT_WORKSPACE) else {
            bail!(InvalidArgument, "The {object} is built in, and keeps its name.");
        };
        let mut path = complete(&Target { kind: object.kind(), name }, parent.full_name())?;
        let Some(name) = path.0.pop().filter(|_| path == *parent.full_name()) else {
            bail!(
                UnsupportedStatement,
                "A rename stays within {parent}, whose grants and policies cover the {object}."
            );
        };
        require_unreserved(object.kind(), &name)?;
        if let Some(existing) = self.store().child(parent.id, object.kind(), &name)? {
            bail!(AlreadyExists(object.kind().namespace()), "The {} exists already.", parent.child(existing));
        }
        self.refuse_breaking_rename(object)?;
        Ok(name)
    }

    /// Binds with `Some(read_only)`, and unbinds with `None`.
    fn bind(&self, catalog: &mut Object, workspace: Name, read_only: Option<bool>) -> Result<()> {
        let target = Target { kind: Kind::Workspace, name: FullName(vec![workspace]) };
        let workspace = self.find(&self.caller, &target, &self.settings.schema, Privilege::UseWorkspace)?.id;
        if let Details::Catalog(catalog) = &mut catalog.details {
            catalog.bindings.retain(|binding| binding.workspace != workspace);
            catalog.bindings.extend(read_only.map(|read_only| WorkspaceBinding { workspace, read_only }));
        }
        Ok(())
    }

    fn admit(&self, workspace: &Securable, members: &[Member], admit: bool) -> Result<()> {
        require_not_default_workspace(workspace)?;
        let (store, grant) = (self.store(), Grant::allow(Privilege::UseWorkspace));
        members.iter().try_for_each(|member| {
            let member = self.member(member)?;
            if admit {
                return store.add_grant(workspace.id, member.id, grant);
            }
            let what = format_args!("that {} is in {workspace}", member.name);
            self.require_unmanaged(Item::Grant(workspace.id, member.id, grant), what)?;
            store.remove_grant(workspace.id, member.id, grant)
        })
    }
}

pub(super) fn require_not_default_workspace(object: &Securable) -> Result<()> {
    if object.id == DEFAULT_WORKSPACE {
        bail!(InvalidArgument, "The workspace default is built in, and open to everyone.");
    }
    Ok(())
}
