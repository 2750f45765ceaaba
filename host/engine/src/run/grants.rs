//! `GRANT`, `DENY` and `REVOKE`.

use std::sync::Arc;

use lakewarden_metastore::Item;
use lakewarden_policies::*;

use super::Run;
use crate::Done;

impl Run {
    pub(super) fn grant(
        &self,
        effect: Option<Effect>,
        privileges: &[String],
        on: &Securable,
        principals: &[Name],
    ) -> Result<Done> {
        let store = self.store();
        super::alter::require_not_default_workspace(on)?;
        let privileges = privileges.iter().map(|text| Privilege::on(text, on.kind())).collect::<Result<Vec<_>>>()?;
        let owns_catalog = on.catalog().is_some_and(|catalog| self.caller.acts_as(catalog.owner));
        if privileges.contains(&Privilege::ExternalUseSchema) && effect == Some(Effect::Allow) && !owns_catalog {
            bail!(PermissionDenied, "Only the catalog's owner may grant EXTERNAL USE SCHEMA.");
        }
        let mut done = Done::default();
        for name in principals {
            let principal = store.require_principal(name)?.id;
            for &privilege in &privileges {
                let Some(effect) = effect else {
                    done.notice = self.revoke(privilege, on, principal, name)?.or(done.notice);
                    continue;
                };
                store.add_grant(on.id, principal, Grant { effect, privilege })?;
            }
        }
        Ok(done)
    }

    /// Gives a notice when the principal's own grants or rules still cover the privilege.
    fn revoke(
        &self,
        privilege: Privilege,
        on: &Securable,
        principal: PrincipalId,
        name: &Name,
    ) -> Result<Option<String>> {
        for grant in
            self.store().grants(on.id, principal)?.into_iter().filter(|grant| privilege.covers(grant.privilege))
        {
            let what = Reason::Grant { grant, on: on.clone(), to: name.clone() };
            self.require_unmanaged(Item::Grant(on.id, principal, grant), what)?;
            self.store().remove_grant(on.id, principal, grant)?;
        }
        for link in on.chain().into_iter().filter(|link| link.kind() != Kind::Metastore) {
            let mut grants = self.store().grants(link.id, principal)?.into_iter();
            if let Some(grant) = grants.find(|grant| grant.effect == Effect::Allow && grant.privilege.covers(privilege))
            {
                return Ok(Some(format!("{name} still holds {} on {link}.", grant.privilege)));
            }
        }
        let permits =
            |rule: &&Arc<Rule>| !rule.forbids && rule.covers(privilege) && rule.principal.as_ref() == Some(name);
        let rules = self.store().rules_above(on)?;
        Ok(rules
            .iter()
            .find(permits)
            .map(|rule| format!("The rule {} ({}) may still permit {name}.", rule.id, rule.place)))
    }
}
