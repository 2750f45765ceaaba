//! Checks row filters and masks when they are attached, and when what they use changes.

use lakewarden_catalog::{Caller, policies_using, require_distinct};
use lakewarden_policies::*;
use lakewarden_query::{Binder, restricts};
use lakewarden_sql::{IfExists, NamedCall, PolicyDefinition, Target};

/// Resolves the function, which the caller must be able to execute, unless it is a stock mask.
fn resolve_call(caller: &Caller, call: &NamedCall) -> Result<Call> {
    let stock =
        StockMask::named(&call.function).map(|_| Securable::find(caller.store(), Kind::Function, &call.function));
    let function = match stock.transpose()?.flatten() {
        Some(stock) => stock,
        None => {
            caller.require_named(&Target { kind: Kind::Function, name: call.function.clone() }, Privilege::Execute)?
        }
    };
    Ok(Call { function: function.id, arguments: call.arguments.clone() })
}

/// A row filter, or with `masked` a mask, that is known to work on this table.
pub(crate) async fn attachable(
    binder: &Binder,
    table: &Securable,
    masked: Option<&Name>,
    call: &NamedCall,
) -> Result<Call> {
    if !table.kind().stores_rows() {
        bail!(
            UnsupportedStatement,
            "The {table} cannot have a filter or mask. Put it in the view's query, or on its tables."
        );
    }
    let call = resolve_call(binder.caller(), call)?;
    check_call(binder, table, masked, &call).await?;
    let dependents = policies_using(binder.store(), table, false)?;
    if !dependents.is_empty() {
        bail!(
            InvalidPolicy,
            "A policy on {} looks rows up in {table}, so it may not have a filter or mask.",
            binder.caller().visible_list(dependents)?
        );
    }
    Ok(call)
}

pub(crate) async fn check_call(binder: &Binder, table: &Securable, masked: Option<&Name>, call: &Call) -> Result<()> {
    let arguments = masked.cloned().map(Argument::Column).into_iter().chain(call.arguments.iter().cloned());
    let restriction = Restriction::of_function(
        &binder.caller().load(call.function)?,
        arguments.collect(),
        Scope::Table,
        binder.caller().decider().identity(),
    )?;
    let column = masked.and_then(|name| table.column(name));
    let restrictions =
        Restrictions::of_one(StockMask::fit(restriction, column, binder.caller().decider().identity())?, masked);
    restricts(binder, table, &restrictions).await.map(drop)
}

/// Every filter, mask and tag policy that is set on this object itself.
pub(crate) async fn check_attachments(binder: &Binder, holder: &Securable) -> Result<()> {
    if let Some(call) = &holder.row_filter {
        check_call(binder, holder, None, call).await?;
    }
    for column in &holder.columns {
        if let Some(call) = &column.mask {
            check_call(binder, holder, Some(&Name::new(&column.name)?), call).await?;
        }
    }
    for policy in &holder.policies {
        check_policy(binder, holder, policy).await?;
    }
    Ok(())
}

pub(crate) async fn recheck_policies_using(binder: &Binder, changed: &Securable) -> Result<()> {
    for holder in policies_using(binder.store(), changed, false)? {
        check_attachments(binder, &holder).await?;
    }
    Ok(())
}

pub(crate) async fn create_policy(
    binder: &Binder,
    scope: &Securable,
    object: &mut Object,
    definition: PolicyDefinition,
    if_exists: IfExists,
) -> Result<()> {
    let name = &definition.name;
    match (object.policies.iter().any(|policy| policy.name == *name), if_exists) {
        (true, IfExists::Skip) => return Ok(()),
        (true, IfExists::Fail) => bail!(AlreadyExists("POLICY"), "The policy {name} on {scope} exists already."),
        _ => object.policies.retain(|policy| policy.name != *name),
    }
    let ids =
        |names: &[Name]| names.iter().map(|name| Ok(binder.store().require_principal(name)?.id)).collect::<Result<_>>();
    let mut policy = definition.with_call(resolve_call(binder.caller(), &definition.call)?);
    (policy.to, policy.except) = (ids(&definition.to)?, ids(&definition.except)?);
    check_policy(binder, scope, &policy).await?;
    let tested = TestedValues::of_policy(&policy);
    if !tested.is_empty() {
        let below = binder.store().subtree(scope)?;
        let mut misses = scope.chain().into_iter().chain(&below).flat_map(|tagged| tested.near_misses(tagged));
        misses.next().map_or(Ok(()), |(.., error)| Err(error))?;
    }
    object.policies.push(policy);
    object.policies.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(())
}

/// Tries the policy on a table whose columns are its aliases, typed as its function wants them.
pub(crate) async fn check_policy(binder: &Binder, scope: &Securable, policy: &TagPolicy) -> Result<()> {
    require_distinct(policy.matches.iter().map(|found| found.alias.as_str()))?;
    let function = binder.caller().load(policy.call.function)?;
    let Details::Function(definition) = &function.details else {
        bail!(InvalidPolicy, "The {function} is not a function.")
    };
    let masked = policy.on_column.clone().map(Argument::Column);
    let mut model = scope.object().clone();
    model.columns.clear();
    for (argument, parameter) in masked.iter().chain(&policy.call.arguments).zip(&definition.parameters) {
        let Argument::Column(alias) = argument else { continue };
        if !policy.matches.iter().any(|found| found.alias == *alias) {
            bail!(InvalidPolicy, "The policy {} uses {alias}, which MATCH COLUMNS does not define.", policy.name);
        }
        if model.column(alias).is_none() {
            model.columns.push(Column::new(alias.as_str(), &parameter.data_type));
        }
    }
    check_call(binder, &scope.with(model), policy.on_column.as_ref(), &policy.call).await
}
