//! `ALTER` and `COMMENT ON`, for an object that the caller may change.

use lakewarden_catalog::{
    Authorized, Done, admit_members, bind_workspace, first_misfit, new_name, new_owner, refuse_undoing_files,
    require_owner, right, set_tags,
};
use lakewarden_policies::*;
use lakewarden_query::with_current_columns;
use lakewarden_query::{Binder, alter_credential, current_record, new_managed_location, relink_views, use_credential};
use lakewarden_sql::Change;

use crate::commands::attach::{attachable, create_policy, recheck_policies_using};
use crate::commands::bodies::define_view;
use crate::inheritance::lifting::{lift, replace_inherited};
use crate::inheritance::names::follow_rename;

pub(crate) async fn alter(binder: &Binder, authorized: &Authorized<right::Alter>, change: Change) -> Result<Done> {
    let caller = binder.caller();
    let mut target = authorized.securable().clone();
    let names_columns = matches!(
        change,
        Change::RowFilter(Some(_))
            | Change::Mask { call: Some(_), .. }
            | Change::Tags { column: Some(_), .. }
            | Change::Comment { column: Some(_), .. }
    );
    if names_columns && target.kind().stores_rows() {
        // Another writer may have added the column.
        target = current_record(binder, &target).await?;
    } else if matches!(change, Change::Mask { .. }) && target.kind().stores_rows() {
        // Or renamed it. A mask can be dropped even if the log cannot be read.
        target = current_record(binder, &target).await.unwrap_or(target);
    }
    let mut object = target.object().clone();
    let may_misfit = matches!(change, Change::Tags { .. } | Change::CreatePolicy { .. });
    let redefines = matches!(change, Change::ViewBody(_));
    match change {
        Change::Owner(name) => object.owner = new_owner(caller, &target, &name)?,
        Change::Rename(name) => {
            let (parent, name) = new_name(caller, &with_current_columns(binder, &target).await, name)?;
            (object.parent, object.name) = (Some(parent), name)
        }
        Change::Comment { column: None, text } => object.comment = text,
        Change::Comment { column: Some(column), text } => object.column_mut(&column)?.comment = text,
        Change::Tags { column, tags } => set_tags(caller, &target, &mut object, column, tags)?,
        Change::RowFilter(None) => {
            object.row_filter = None;
            lift(binder, &target, &mut object, None)?
        }
        Change::RowFilter(Some(call)) => {
            object.row_filter = Some(attachable(binder, &target, None, &call).await?);
            replace_inherited(binder, &target, &mut object, None)?
        }
        Change::Mask { column, call: None } => {
            object.column_mut(&column)?.mask = None;
            lift(binder, &target, &mut object, Some(&column))?
        }
        Change::Mask { column, call: Some(call) } => {
            let column_record = object.column_mut(&column)?;
            column_record.mask = Some(attachable(binder, &target, Some(&column), &call).await?);

            replace_inherited(binder, &target, &mut object, Some(&column))?
        }
        Change::CreatePolicy { if_exists, policy } => {
            create_policy(binder, &target, &mut object, *policy, if_exists).await?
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
        Change::Bind { workspace, read_only } => bind_workspace(caller, &mut object, workspace, Some(read_only))?,
        Change::Unbind { workspace } => bind_workspace(caller, &mut object, workspace, None)?,
        Change::Admit(members) => admit_members(binder.store(), &target, &members, true)?,
        Change::Expel(members) => admit_members(binder.store(), &target, &members, false)?,
        Change::DefaultCatalog(None) => drop(object.properties.remove(DEFAULT_CATALOG)),
        Change::DefaultCatalog(Some(catalog)) => {
            object.properties.insert(DEFAULT_CATALOG.to_owned(), caller.visible(&catalog)?.name.as_str().to_owned());
        }
        Change::ViewBody(text) if target.kind() == Kind::View => {
            require_owner(caller, &target)?;
            object = define_view(binder, &target, &[], &text).await?;
        }
        Change::ViewBody(_) => bail!(InvalidArgument, "The {target} is not a view."),
        Change::Credential(credential) => alter_credential(binder.stores(), &mut object, &credential)?,
        Change::UseCredential(credential) => use_credential(binder.stores(), &mut object, &credential)?,
        Change::ManagedLocation(url) => {
            object.managed_location = url.map(|url| new_managed_location(binder.stores(), &url)).transpose()?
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
    refuse_undoing_files(binder.store(), &target, &object)?;
    binder.store().put_object(&object)?;
    let is_renamed = (object.parent, &object.name) != (target.object().parent, &target.name);
    if is_renamed {
        follow_rename(binder, &target).await?;
    }
    if is_renamed && object.kind().is_relation() {
        relink_views(binder.stores(), &caller.load(object.id)?)?;
    }
    if may_misfit {
        return Ok(Done { notice: first_misfit(caller, &target.with(object))?, ..Done::default() });
    } else if redefines {
        recheck_policies_using(binder, &target.with(object)).await?;
    } else if object.bindings().is_empty() && !target.bindings().is_empty() {
        return Ok(Done::notice(format!("The {target} has no binding left, so every workspace can use it.")));
    }
    Ok(Done::default())
}
