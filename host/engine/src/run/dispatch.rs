//! From each statement to the privilege that it needs. No `match` here has a catch-all arm.

use lakewarden_policies::*;

use super::system::require_changeable;
use super::{Reply, Run};
use crate::Done;
use crate::session::Settings;
use crate::statement::*;

/// The settings after `SET SESSION AUTHORIZATION` or `SET WORKSPACE`. They need nothing of the old identity.
pub(super) fn switch_identity(statement: &Statement, settings: &Settings) -> Option<Result<Settings>> {
    let switched = match statement {
        Statement::SetAuthorization(principal) => Settings { principal: principal.clone(), ..settings.clone() },
        Statement::SetWorkspace(workspace) => Settings { workspace: workspace.clone(), ..settings.clone() },
        _ => return None,
    };
    let refused =
        || ErrorClass::PermissionDenied.error("This session keeps the principal and workspace that it began with.");
    Some(if settings.may_switch_identity { Ok(switched) } else { Err(refused()) })
}

impl Run {
    pub(super) async fn dispatch(&mut self, statement: Statement) -> Result<Reply> {
        let done = match statement {
            // A query needs SELECT or EXECUTE on each name in it, which `read` enforces.
            Statement::Query(query) => return self.use_kept_tables()?.query(query).await,
            Statement::Explain { analyze, query } => return self.use_kept_tables()?.explain(query, analyze).await,
            Statement::Execute { name, arguments } => {
                let bound = self.bind_prepared(&name, arguments)?;
                return Box::pin(self.dispatch(bound)).await;
            }
            Statement::Prepare { name, prepared } => self.prepare(name, prepared).await?,
            Statement::Deallocate(name) => self.deallocate(name)?,
            // Listings show what is visible, and describing needs visibility.
            Statement::Show(show) => return self.show(show).await,
            Statement::Use(target) => {
                let mut name = self.visible(&target)?.full_name().clone();
                name.0.resize(2, Name::new("default")?);
                self.settings.schema = name;
                Done::default()
            }
            Statement::SetAuthorization(_) | Statement::SetWorkspace(_) => {
                bail!(InternalError, "The identity is set earlier.")
            }
            Statement::SetRetentionCheck(on) => {
                self.settings.checks_retention = on;
                Done::default()
            }
            // Those who are restricted on the table may only add rows, which each of these enforces.
            Statement::Insert(insert) => {
                Box::pin(self.insert(self.verdict_on(&insert.table, Privilege::Modify)?, insert)).await?
            }
            Statement::Merge(merge) => {
                Box::pin(self.merge(self.verdict_on(&merge.table, Privilege::Modify)?, *merge)).await?
            }
            Statement::Upkeep { table, task } => {
                return Box::pin(self.upkeep(self.authorized_to_keep_up(&table, &task)?, task)).await;
            }
            // These also need a privilege on the location of their path.
            Statement::CopyInto(copy) => {
                Box::pin(self.copy_into(self.verdict_on(&copy.table, Privilege::Modify)?, copy)).await?
            }
            Statement::CopyTo { query, path, options } => Box::pin(self.copy_to(query, &path, options)).await?,
            Statement::Import(import) => Box::pin(self.import(import)).await?,
            Statement::Sync { schema, url, dry_run } => {
                return Box::pin(self.sync(&self.authorized(&schema, Privilege::CreateTable)?, &url, dry_run)).await;
            }
            Statement::ValidateLocation(location) => {
                return self.validate_location(&self.authorized(&location, Privilege::Manage)?).await;
            }
            Statement::ValidateCredential { credential, url, read_only } => {
                return self.validate_credential(&credential, &url, read_only).await;
            }
            Statement::Refresh { view, full } => {
                Box::pin(self.refresh(&self.authorized(&view, Privilege::Refresh)?, full)).await?
            }
            Statement::Reshape { table, if_exists, change } => match self.authorized_to_reshape(&table, &change) {
                Ok(table) => Box::pin(self.reshape(table, change)).await?,
                Err(error) => skip_missing(error, if_exists)?,
            },
            // It needs management of the dropped table, and CREATE TABLE.
            Statement::Undrop(which) => self.undrop(&which)?,
            Statement::Purge { dry_run } => {
                self.require_admin()?;
                if self.atomic {
                    bail!(
                        UnsupportedStatement,
                        "An atomic script cannot remove files, since that could not be undone."
                    );
                }
                self.decided()?;
                let abandoned = crate::storage::Abandoned::find(&self.engine.home, false);
                return self.purge(self.store().expired(false)?, abandoned, dry_run).await;
            }
            Statement::Principal { kind, name, change } => {
                self.require_admin()?;
                self.change_principal(kind, name, change)?
            }
            Statement::Sharing(statement) => return Box::pin(self.sharing(*statement)).await,
            // Others' tokens are for admins.
            Statement::CreateToken(token) => return self.create_token(token),
            Statement::DropToken(id) => self.drop_token(id)?,
            Statement::TakeOver { with_tokens } => {
                self.require_admin()?;
                self.take_over(with_tokens)?
            }
            Statement::Propagate { key, propagates } => {
                self.require_admin()?;
                self.store().set_propagating(&key, propagates).map(|()| Done::default())?
            }
            Statement::Create(create) => Box::pin(self.create(create)).await?,
            Statement::Grant { effect, privileges, on, principals } => {
                self.grant(effect, &privileges, &self.authorized(&on, Privilege::Manage)?, &principals)?
            }
            Statement::Drop { target, if_exists, cascade } => match self.authorized(&target, Privilege::Manage) {
                Ok(object) => {
                    self.store_current_columns(&object).await?;
                    self.drop_object(&object, target.kind, cascade)?
                }
                Err(error) => skip_missing(error, if_exists)?,
            },
            Statement::Alter { target, if_exists, change } => match self.authorized_to_alter(&target, &change) {
                Ok(object) => self.alter(object, change).await?,
                Err(error) => skip_missing(error, if_exists)?,
            },
        };
        Ok(Reply::Done(done))
    }

    /// What creating an object needs on its parent.
    pub(super) fn creation_privilege(definition: &Definition) -> Privilege {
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

    fn authorized_to_keep_up(&self, table: &Target, task: &Upkeep) -> Result<Verdict> {
        let object = self.find(&self.caller, table, &self.settings.schema, Privilege::Modify)?;
        match task {
            Upkeep::Optimize { .. } | Upkeep::Vacuum { .. } if object.kind() == Kind::MaterializedView => {
                self.allowed(Privilege::Refresh, &object)
            }
            Upkeep::Optimize { .. } | Upkeep::Vacuum { .. } | Upkeep::Truncate | Upkeep::Restore(_) => {
                self.verdict_on(table, Privilege::Modify)
            }
        }
    }

    fn authorized_to_reshape(&self, table: &Target, change: &Reshape) -> Result<Securable> {
        let object = self.find(&self.caller, table, &self.settings.schema, Privilege::Manage)?;
        require_changeable(&object)?;
        self.refuse_if_taken(&object)?;
        let writers_may = match change {
            Reshape::Add(added) => added.masks.is_empty() && added.constraints.is_empty(),
            Reshape::Properties(_) => true,
            Reshape::DropConstraint { .. } | Reshape::Nullable(..) => false,
        };
        let as_writer =
            writers_may && object.kind() == Kind::Table && !self.caller.check(Privilege::Manage, &object)?.is_allowed();
        self.require(if as_writer { Privilege::Modify } else { Privilege::Manage }, &object).map(|()| object)
    }

    fn authorized_to_alter(&self, target: &Target, change: &Change) -> Result<Securable> {
        let object = self.find(&self.caller, target, &self.settings.schema, Privilege::Manage)?;
        require_changeable(&object)?;
        let manage = self.caller.check(Privilege::Manage, &object)?;
        let or_else = |privilege: Privilege| match manage.is_allowed() || !privilege.applies_to(object.kind()) {
            true => Ok(manage.clone()),
            false => self.caller.check(privilege, &object),
        };
        self.enforce(match change {
            Change::Bind { .. } | Change::Unbind { .. } => self.caller.may_rebind(&object)?,
            Change::Tags { .. } => or_else(Privilege::ApplyTag)?,
            Change::Comment { .. } if object.kind() == Kind::Table => or_else(Privilege::Modify)?,
            Change::Comment { .. }
            | Change::Owner(_)
            | Change::Rename(_)
            | Change::RowFilter(_)
            | Change::Mask { .. }
            | Change::CreatePolicy { .. }
            | Change::DropPolicy { .. }
            | Change::Admit(_)
            | Change::Expel(_)
            | Change::ViewBody(_)
            | Change::Credential(_)
            | Change::UseCredential(_)
            | Change::ManagedLocation(_)
            | Change::Properties(_)
            | Change::ReadOnly(_) => manage.clone(),
        })?;
        Ok(object)
    }
}

fn skip_missing(error: Error, if_exists: bool) -> Result<Done> {
    match error.class {
        ErrorClass::NotFound(_) if if_exists => Ok(Done::notice(format!("Skipped. {}", error.message))),
        _ => Err(error),
    }
}
