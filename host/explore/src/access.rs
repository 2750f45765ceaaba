//! What one reader gets of a table or view, and why.

use std::collections::HashSet;
use std::sync::Arc;

use lakewarden_catalog::{Caller, shown_body};
use lakewarden_policies::*;
use lakewarden_query::{Binder, hides_nothing, restricts};

use crate::types::{Access, Limit};

pub(crate) fn access_by(reader: &Decider, verdict: &Verdict) -> Access {
    let lacks = verdict.missing().map(|missing| format!("lacks {} on {}", missing.privilege, missing.on));
    let mut reasons: Vec<_> = lacks.into_iter().chain(verdict.reasons().iter().map(ToString::to_string)).collect();
    reasons.dedup();
    Access {
        principal: reader.principal().name.clone(),
        kind: reader.principal().kind.to_string(),
        workspaces: vec![reader.workspace().name.clone()],
        through: None,
        depends_on_reader: false,
        allowed: verdict.is_allowed(),
        reasons,
        filters: Vec::new(),
        masks: Vec::new(),
        problem: None,
    }
}

pub(crate) fn context_of(reader: &Arc<Decider>) -> SecurityContext {
    SecurityContext::of_caller(reader.clone(), FullName::default())
}

/// The direct access, in the reader's workspace.
pub(crate) async fn access_of(viewer: &Binder, reader: &Arc<Decider>, table: &Securable) -> Result<Access> {
    let entry = reader.enter()?;
    let verdict = if entry.is_allowed() { reader.check(Privilege::Select, table)? } else { entry };
    let mut access = access_by(reader, &verdict);
    if access.allowed
        && let Err(error) = add_limits(viewer, &context_of(reader), table, table, &mut access).await
    {
        // The cause can name a source, and its owner's rights.
        access.problem =
            Some(match table.body().is_none() || viewer.caller().decider().may_inspect(table)?.is_allowed() {
                true => error.to_string(),
                false => format!("[{}] The {table} cannot read one of its sources.", error.class),
            });
    }
    Ok(access)
}

/// Adds the limits on `table` and its sources, for one who reads `entry`. It fails where their query would.
pub(crate) async fn add_limits(
    viewer: &Binder,
    security: &SecurityContext,
    entry: &Securable,
    table: &Securable,
    access: &mut Access,
) -> Result<()> {
    let binder_of = |reader: &Arc<Decider>| {
        Binder::new(viewer.stores().for_caller(viewer.caller().unobserved_with(reader.clone())))
    };
    let own = binder_of(security.caller());
    let sources = security.sources(entry, &|table, one| hides_nothing(&own, table, one))?;
    let below = names_below(viewer.caller(), table)?;
    access.depends_on_reader = sources.depends_on_reader;
    for (grant, readers) in sources.grants.iter().filter(|(grant, _)| below.contains(grant.relation().full_name())) {
        let source = grant.relation();
        for (set, reader) in grant.restrictions().iter().zip(readers) {
            let (binder, filters) = (binder_of(reader), set.filters.iter().map(|filter| (None, filter)));
            for (column, restriction) in filters.chain(set.masks.iter().map(|mask| (Some(&mask.column), &mask.with))) {
                if restricts(&binder, source, &Restrictions::of_one(restriction.clone(), column)).await? {
                    let binds = Some(&reader.principal().name).filter(|name| **name != access.principal);
                    let limit = limit_of(viewer.caller(), table, source, column, restriction, binds)?;
                    let list = if column.is_some() { &mut access.masks } else { &mut access.filters };
                    list.extend((!list.contains(&limit)).then_some(limit));
                }
            }
        }
    }
    Ok(())
}

/// The object's own name, and those of all that it reads.
fn names_below(caller: &Caller, object: &Securable) -> Result<HashSet<FullName>> {
    let (mut seen, mut names, mut pending) = (HashSet::new(), HashSet::new(), vec![object.clone()]);
    while let Some(object) = pending.pop() {
        names.insert(object.full_name().clone());
        let Some(body) = object.body().filter(|_| seen.insert(object.id)) else { continue };
        for (kind, read) in [(Kind::Table, &body.relations), (Kind::Function, &body.functions)] {
            for name in read {
                pending.extend(Securable::find(caller.store(), kind, name)?);
            }
        }
    }
    Ok(names)
}

fn limit_of(
    viewer: &Caller,
    table: &Securable,
    source: &Securable,
    column: Option<&Name>,
    restriction: &Restriction,
    binds: Option<&Name>,
) -> Result<Limit> {
    let is_on_source = source.id != table.id;
    if is_on_source && !viewer.decider().may_inspect(source)?.is_allowed() {
        let (name, origin) =
            (if column.is_some() { "a mask" } else { "a row filter" }.to_owned(), "a source".to_owned());
        let column = column.map(|_| Name::new("?")).transpose()?;
        return Ok(Limit { is_on_source, table: None, binds: None, column, name, origin, expression: None });
    }
    Ok(Limit {
        is_on_source,
        table: is_on_source.then(|| source.full_name().to_string()),
        binds: binds.cloned(),
        column: column.cloned(),
        name: restriction.name.clone(),
        origin: restriction.origin.clone(),
        expression: shown_expression(viewer, restriction)?,
    })
}

/// A folded expression tells the reader's groups and attributes, and any body can hold a salt.
fn shown_expression(caller: &Caller, restriction: &Restriction) -> Result<Option<String>> {
    let body = restriction.function.as_ref().map(|function| shown_body(caller, function)).transpose()?;
    Ok(match body {
        Some(None) => None,
        _ if caller.decider().acts_as(ADMINS) => Some(sql::simplify((*restriction.expression).clone()).to_string()),
        _ => body.flatten().map(str::to_owned),
    })
}
