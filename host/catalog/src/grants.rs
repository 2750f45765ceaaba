//! `GRANT`, `DENY` and `REVOKE`.

use std::sync::Arc;

use lakewarden_metastore::{Item, Transaction};
use lakewarden_policies::*;

use crate::alter::require_not_default_workspace;
use crate::authorized::Authorized;
use crate::caller::Caller;
use crate::done::Done;
use crate::managed::require_unmanaged;
use crate::right;

pub fn change_grants(
    caller: &Caller,
    effect: Option<Effect>,
    privileges: &[String],
    on: &Authorized<right::Manage>,
    principals: &[Name],
) -> Result<Done> {
    let store = caller.store();
    require_not_default_workspace(on)?;
    let privileges = privileges.iter().map(|text| Privilege::on(text, on.kind())).collect::<Result<Vec<_>>>()?;
    let owns_catalog = on.catalog().is_some_and(|catalog| caller.decider().acts_as(catalog.owner));
    if privileges.contains(&Privilege::ExternalUseSchema) && effect == Some(Effect::Allow) && !owns_catalog {
        bail!(PermissionDenied, "Only the catalog's owner may grant EXTERNAL USE SCHEMA.");
    }
    let mut done = Done::default();
    for name in principals {
        let principal = store.require_principal(name)?.id;
        for &privilege in &privileges {
            let Some(effect) = effect else {
                done.notice = revoke(caller.store(), privilege, on, principal, name)?.or(done.notice);
                continue;
            };
            store.add_grant(on.id, principal, Grant { effect, privilege })?;
        }
    }
    Ok(done)
}

/// Gives a notice when the principal's own grants or rules still cover the privilege.
fn revoke(
    store: &Transaction,
    privilege: Privilege,
    on: &Securable,
    principal: PrincipalId,
    name: &Name,
) -> Result<Option<String>> {
    for grant in store.grants(on.id, principal)?.into_iter().filter(|grant| privilege.covers(grant.privilege)) {
        let what = Reason::Grant { grant, on: on.clone(), to: name.clone() };
        require_unmanaged(store, Item::Grant(on.id, principal, grant), what)?;
        store.remove_grant(on.id, principal, grant)?;
    }
    for link in on.chain().into_iter().filter(|link| link.kind() != Kind::Metastore) {
        let mut grants = store.grants(link.id, principal)?.into_iter();
        if let Some(grant) = grants.find(|grant| grant.effect == Effect::Allow && grant.privilege.covers(privilege)) {
            return Ok(Some(format!("{name} still holds {} on {link}.", grant.privilege)));
        }
    }
    let permits = |rule: &&Arc<Rule>| !rule.forbids && rule.covers(privilege) && rule.principal.as_ref() == Some(name);
    let rules = store.rules_above(on)?;
    Ok(rules.iter().find(permits).map(|rule| format!("The rule {} ({}) may still permit {name}.", rule.id, rule.place)))
}
