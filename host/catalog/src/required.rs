//! The privilege that a change needs, where that depends on what it changes.

use lakewarden_policies::*;
use lakewarden_sql::FieldChange;
use lakewarden_sql::{Change, MaintenanceTask, SchemaChange, Target};

use crate::authorized::Authorized;
use crate::caller::Caller;
use crate::resolve::require_changeable;
use crate::right;

pub fn authorize_maintenance(
    caller: &Caller,
    table: &Target,
    task: &MaintenanceTask,
) -> Result<Authorized<right::Maintain>> {
    let object = caller.find_named(table, Privilege::Modify)?;
    match task {
        MaintenanceTask::Optimize { .. } | MaintenanceTask::Vacuum { .. }
            if object.kind() == Kind::MaterializedView =>
        {
            caller.accept(caller.decider().check(Privilege::Refresh, &object)?)
        }
        MaintenanceTask::Optimize { .. }
        | MaintenanceTask::Vacuum { .. }
        | MaintenanceTask::Truncate
        | MaintenanceTask::Restore(_) => caller.authorize(table),
    }
}

pub fn authorize_schema_change(
    caller: &Caller,
    table: &Target,
    change: &SchemaChange,
) -> Result<Authorized<right::Alter>> {
    let object = caller.find_named(table, Privilege::Manage)?;
    require_changeable(&object)?;
    caller.refuse_if_foreign(&object)?;
    let writers_may = match change {
        SchemaChange::Add(added) => added.masks.is_empty() && added.constraints.is_empty(),
        SchemaChange::Properties(_) => true,
        SchemaChange::Fields { edits, .. } => edits.iter().all(|(_, change)| {
            matches!(change, FieldChange::Type(..) | FieldChange::Position(_) | FieldChange::Comment(_))
        }),
        SchemaChange::DropConstraint { .. } | SchemaChange::Cluster(_) => false,
    };
    let as_writer = writers_may
        && object.kind() == Kind::Table
        && !caller.decider().check(Privilege::Manage, &object)?.is_allowed();
    caller.accept(caller.decider().check(if as_writer { Privilege::Modify } else { Privilege::Manage }, &object)?)
}

pub fn authorize_change(caller: &Caller, target: &Target, change: &Change) -> Result<Authorized<right::Alter>> {
    let object = caller.find_named(target, Privilege::Manage)?;
    require_changeable(&object)?;
    let manage = caller.decider().check(Privilege::Manage, &object)?;
    let or_else = |privilege: Privilege| match manage.is_allowed() || !privilege.applies_to(object.kind()) {
        true => Ok(manage.clone()),
        false => caller.decider().check(privilege, &object),
    };
    caller.accept(match change {
        Change::Bind { .. } | Change::Unbind { .. } => caller.decider().may_rebind(&object)?,
        Change::Owner(_) | Change::Rename(_) if matches!(object.kind(), Kind::Metastore | Kind::Workspace) => {
            caller.require_account_admin()?;
            caller.decider().check_as_if_admins_owned(Privilege::Manage, &object)?
        }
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
        | Change::DefaultCatalog(_)
        | Change::ViewBody(_)
        | Change::Credential(_)
        | Change::UseCredential(_)
        | Change::ManagedLocation(_)
        | Change::Properties(_)
        | Change::ReadOnly(_) => manage.clone(),
    })
}
