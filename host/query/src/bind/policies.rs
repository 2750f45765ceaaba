//! Binds the filters and masks of a relation.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakewarden_catalog::Authorized;
use lakewarden_dialect::{Names, own_expression, references};
use lakewarden_interceptor::Access;
use lakewarden_policies::*;
use lakewarden_sql::schema_of;

use crate::bind::names::{bind_names, enter_body};
use crate::bind::session::Surroundings;
use crate::binder::Binder;
use crate::restrictions::hides_nothing;

/// The filters and masks for everyone who is restricted, and what the names inside them mean.
pub async fn access_to<R>(
    binder: &Binder,
    relation: &Authorized<R>,
    current: &Securable,
    security: &SecurityContext,
) -> Result<Access> {
    let mut grant =
        binder.caller().read_grant(relation, current, security, &|table, one| hides_nothing(binder, table, one))?;
    let (mut names, mut set_apart) = (BTreeMap::new(), Vec::new());
    for (set, (restrictions, principal)) in grant.restrictions().iter().zip(security.restricted_as()).enumerate() {
        let is_callers = Arc::ptr_eq(principal, binder.caller().decider());
        let masks = restrictions.masks.iter().map(|mask| (Some(&mask.column), &mask.with));
        for (column, with) in restrictions.filters.iter().map(|filter| (None, filter)).chain(masks) {
            binder.note_term(|| format!("{} {column:?} {with} {}", current.id.0, with.expression));
        }
        for (position, restriction) in restrictions.iter().enumerate().collect::<Vec<_>>() {
            if is_callers && names.contains_key(&restriction.name) {
                continue;
            }
            let (earlier_reads, mut name) = (binder.opened().identity_reads, restriction.name.clone());
            let Some(own) = names_in(binder, current, restriction, principal).await? else { continue };
            if !is_callers && binder.opened().identity_reads > earlier_reads {
                name = format!("{name} for {}", principal.principal().name);
                set_apart.push((set, position, name.clone()));
            }
            names.insert(name, own);
        }
    }
    set_apart.iter().for_each(|(set, position, name)| grant.set_apart(*set, *position, name));
    Ok(Access::new(grant, names))
}

/// Checks that the caller's filters and masks fit the table, and says whether any is left once it is folded.
pub async fn restricts(binder: &Binder, table: &Securable, restrictions: &Restrictions) -> Result<bool> {
    let names = policy_names(binder, table, restrictions).await?;
    binder.gate()?.is_restricted(restrictions, &names, &schema_of(&table.columns)?)
}

/// For the caller's own filters and masks.
async fn policy_names(
    binder: &Binder,
    table: &Securable,
    restrictions: &Restrictions,
) -> Result<BTreeMap<String, Names>> {
    let mut names = BTreeMap::new();
    for restriction in restrictions.filters.iter().chain(restrictions.masks.iter().map(|mask| &mask.with)) {
        if !names.contains_key(&restriction.name)
            && let Some(own) = names_in(binder, table, restriction, binder.caller().decider()).await?
        {
            names.insert(restriction.name.clone(), own);
        }
    }
    Ok(names)
}

/// Readers need nothing on a policy's function or its lookup tables: those are read as its owner.
async fn names_in(
    binder: &Binder,
    table: &Securable,
    policy: &Restriction,
    viewer: &Arc<Decider>,
) -> Result<Option<Names>> {
    let Some(function) = &policy.function else { return Ok(None) };
    let resolve = async {
        let security = enter_body(
            binder,
            function,
            binder.caller().security_context().inside_policy(function, table.id, viewer.clone()),
        )?;
        let named = references(&*own_expression(policy)?)?;
        bind_names(binder, named, Vec::new(), &Surroundings::default(), &security).await
    };
    resolve.await.map(|sources| Some(sources.names)).map_err(|cause| {
        let cause = cause.message.trim_end_matches('.');
        ErrorClass::InvalidPolicy
            .error(format_args!("The policy {} on {table} cannot be applied: {cause}.", policy.name))
    })
}
