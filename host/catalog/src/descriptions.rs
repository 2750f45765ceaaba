//! What a description of an object may tell the caller.

use std::sync::Arc;

use lakewarden_policies::*;

use crate::caller::Caller;

pub fn table_type(object: &Object) -> &'static str {
    match object.table() {
        Some(Table { materializes: Some(_), .. }) => "MATERIALIZED_VIEW",
        Some(Table { managed: true, .. }) => "MANAGED",
        Some(_) => "EXTERNAL",
        None => "VIEW",
    }
}

/// A body can hold a salt or a list of names, which browsing should not show.
pub fn shown_body<'a>(caller: &Caller, object: &'a Securable) -> Result<Option<&'a str>> {
    let Some(body) = object.body().or_else(|| Some(&object.table()?.materializes.as_ref()?.body)) else {
        return Ok(None);
    };
    let is_shown = caller.decider().may_inspect(object)?.is_allowed()
        || caller.decider().check(object.kind().main_privilege(), object)?.is_allowed();
    Ok(is_shown.then_some(&body.text))
}

/// Empty unless the caller may see the credential.
pub fn credential_name(caller: &Caller, location: &ExternalLocation) -> Result<String> {
    Ok(match location.credential.map(|id| caller.load(id)).transpose()? {
        Some(credential) if caller.is_visible(&credential)? => credential.name.to_string(),
        _ => String::new(),
    })
}

/// Oneself, one's own groups, or for admins anyone.
pub fn inspectable_principal(caller: &Caller, name: &Name) -> Result<Arc<Principal>> {
    let principal = caller.store().require_principal(name)?;
    if !caller.decider().acts_as(principal.id) && !caller.decider().is_metastore_admin()? {
        caller.require_account_admin()?;
    }
    Ok(principal)
}
