//! From each statement to the privilege that it needs. No `match` here has a catch-all arm.

use lakewarden_policies::*;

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
            Statement::Query(query) => return self.query(query).await,
            Statement::Explain { analyze, query } => return self.explain(query, analyze).await,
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
            Statement::Insert(insert) => {
                let table = self.authorized(&insert.table, Privilege::Modify)?;
                self.insert(table, insert).await?
            }
            Statement::Principal { kind, name, change } => {
                self.require_admin()?;
                self.change_principal(kind, name, change)?
            }
            Statement::Create(create) => self.create(create).await?,
            Statement::Grant { effect, privileges, on, principals } => {
                self.grant(effect, &privileges, &self.authorized(&on, Privilege::Manage)?, &principals)?
            }
            Statement::Drop { target, if_exists, cascade } => match self.authorized(&target, Privilege::Manage) {
                Ok(object) => self.drop_object(&object, target.kind, cascade)?,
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
            // A local folder is opened with the machine's own rights, so only admins register one.
            Definition::Workspace | Definition::Location { .. } => Privilege::Manage,
        }
    }

    fn authorized_to_alter(&self, target: &Target, change: &Change) -> Result<Securable> {
        let object = self.find(&self.caller, target, &self.settings.schema, Privilege::Manage)?;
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
