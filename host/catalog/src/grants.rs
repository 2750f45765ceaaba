//! `GRANT`, `DENY` and `REVOKE`.

use std::sync::Arc;

use lakewarden_metastore::{Item, Transaction, now};
use lakewarden_policies::*;

use crate::alter::require_not_default_workspace;
use crate::authorized::Authorized;
use crate::caller::Caller;
use crate::descriptions::inspectable_principal;
use crate::done::Done;
use crate::managed::require_unmanaged;
use crate::right;

pub fn change_grants(
    caller: &Caller,
    effect: Option<Effect>,
    privileges: &[String],
    on: &Authorized<right::Manage>,
    principals: &[Name],
    until: Option<Until>,
) -> Result<Done> {
    let store = caller.store();
    let privileges = privileges.iter().map(|text| Privilege::on(text, on.kind())).collect::<Result<Vec<_>>>()?;
    require_grantable(caller, effect, &privileges, on)?;
    let mut done = Done::default();
    for name in principals {
        let principal = store.require_principal(name)?.id;
        for &privilege in &privileges {
            let Some(effect) = effect else {
                done.notice = revoke(caller.store(), privilege, on, principal, name)?.or(done.notice);
                continue;
            };
            replace_grant(store, on, principal, Grant { effect, privilege, until })?;
        }
    }
    Ok(if Until::holds(until, now()) {
        done
    } else {
        Done::notice("That time has passed, so this gives nothing.".to_owned())
    })
}

pub(crate) fn require_grantable(
    caller: &Caller,
    effect: Option<Effect>,
    privileges: &[Privilege],
    on: &Authorized<right::Manage>,
) -> Result<()> {
    require_not_default_workspace(on)?;
    let owns_catalog = on.catalog().is_some_and(|catalog| caller.decider().acts_as(catalog.owner));
    if privileges.contains(&Privilege::ExternalUseSchema) && effect == Some(Effect::Allow) && !owns_catalog {
        bail!(PermissionDenied, "Only the catalog's owner may grant EXTERNAL USE SCHEMA.");
    }
    Ok(())
}

/// It takes the place of the same grant with another end.
pub(crate) fn replace_grant(store: &Transaction, on: &Securable, to: PrincipalId, new: Grant) -> Result<()> {
    store.remove_ended_grants(on.id, to)?;
    for old in
        store.grants(on.id, to)?.into_iter().filter(|old| *old != new && Grant { until: new.until, ..*old } == new)
    {
        let what = Reason::Grant { grant: old, on: on.clone(), to: store.principal(to)?.name.clone() };
        require_unmanaged(store, Item::Grant(on.id, to, old), what)?;
        store.remove_grant(on.id, to, old)?;
    }
    store.add_grant(on.id, to, new)
}

/// What a principal and their groups own or were granted, on objects that the caller can see.
pub fn grants_to(caller: &Caller, name: &Name) -> Result<Vec<[String; 5]>> {
    let (store, mut rows) = (caller.store(), Vec::new());
    for id in caller.decider().as_principal(inspectable_principal(caller, name)?.id)?.identities() {
        let owned = store.owned_by(id)?.into_iter().map(|on| (on, "OWN".to_owned(), None));
        let granted = store.grants_to(id)?.into_iter().map(|(on, grant)| (on, action_of(grant), grant.until));
        let holder = store.principal(id)?.name.as_str().to_owned();
        for (on, action, until) in owned.chain(granted) {
            let (on, until) = (caller.load(on)?, until.map(|until| until.to_string()).unwrap_or_default());
            if caller.is_visible(&on)? {
                rows.push([holder.clone(), action, on.kind().keyword().to_owned(), on.full_name().to_string(), until]);
            }
        }
    }
    rows.sort();
    Ok(rows)
}

/// As `SHOW GRANTS` spells it.
pub fn action_of(grant: Grant) -> String {
    format!("{}{}", if grant.effect == Effect::Deny { "DENIED_" } else { "" }, grant.privilege)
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
