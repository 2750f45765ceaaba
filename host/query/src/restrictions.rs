//! Whether a policy restricts a principal, once its body is planned and folded.

use lakewarden_catalog::policies_in_force;
use lakewarden_policies::*;
use lakewarden_sql::schema_of;

use crate::binder::Binder;

/// It plans a function's body, and so can fold more than the decision core can.
pub fn hides_nothing(binder: &Binder, table: &Securable, one: &Restrictions) -> bool {
    let is_restricted = |columns| binder.gate()?.is_restricted(one, &Default::default(), &columns);
    schema_of(&table.columns).and_then(is_restricted) == Ok(false)
}

pub fn restrictions_of(binder: &Binder, principal: &Decider, table: &Securable) -> Result<Restrictions> {
    principal.restrictions_with(table, &|table, one| hides_nothing(binder, table, one))
}

pub fn is_restricted_by(binder: &Binder, principal: &Decider, policy: &TablePolicy) -> bool {
    principal.is_restricted_by(policy, &|table, one| hides_nothing(binder, table, one)) != Ok(false)
}

pub fn is_restricted_on(binder: &Binder, table: &Securable) -> Result<bool> {
    let binds = |policy: &&TablePolicy| policy.writer != Some(binder.caller().decider().principal().id);
    Ok(policies_in_force(binder.store(), table)?
        .iter()
        .filter(binds)
        .any(|policy| is_restricted_by(binder, binder.caller().decider(), policy)))
}
