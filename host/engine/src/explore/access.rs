//! Who can read a table, why, and how much of it. Nothing here reads a row.

use lakewarden_catalog::{Caller, shown_body};
use lakewarden_policies::*;
use lakewarden_query::{Binder, described, restrictions_of, restricts};
use lakewarden_sql::Target;

use crate::explore::types::{Access, Limit, PAGE, Page};

async fn managed_table(binder: &Binder, table: &Target) -> Result<Securable> {
    let table = described(binder, table).await?;
    binder.caller().enforce(binder.caller().decider().may_inspect(&table)?).map(|()| table)
}

pub(crate) async fn view_as(binder: &Binder, table: Target, name: Name) -> Result<Access> {
    let (table, principal) = (managed_table(binder, &table).await?, binder.store().require_principal(&name));
    access_of(binder, principal?.id, &table).await
}

pub(crate) async fn list_readers(binder: &Binder, table: Target, after: String) -> Result<Page<Access>> {
    let (table, mut people, mut items) =
        (managed_table(binder, &table).await?, binder.store().principals()?, Vec::new());
    people.retain(|principal| !principal.is_group() && *principal.name.as_str() > *after);
    people.sort_by(|left, right| left.name.cmp(&right.name));
    for principal in people {
        let access = access_of(binder, principal.id, &table).await?;
        if access.allowed && items.len() == PAGE {
            return Ok(Page { next: items.last().map(|last: &Access| last.principal.as_str().to_owned()), items });
        }
        items.extend(access.allowed.then_some(access));
        tokio::task::consume_budget().await;
    }
    Ok(Page { items, next: None })
}

pub(crate) async fn access_of(binder: &Binder, principal: PrincipalId, table: &Securable) -> Result<Access> {
    let reader = binder.unobserved_as(principal)?;
    let entry = reader.caller().decider().enter()?;
    let verdict = if entry.is_allowed() { reader.caller().decider().check(Privilege::Select, table)? } else { entry };
    let lacks = verdict.missing().map(|missing| format!("lacks {} on {}", missing.privilege, missing.on));
    let mut access = Access {
        principal: verdict.principal().clone(),
        allowed: verdict.is_allowed(),
        reasons: lacks.into_iter().chain(verdict.reasons().iter().map(ToString::to_string)).collect(),
        filters: Vec::new(),
        masks: Vec::new(),
        problem: None,
    };
    access.reasons.dedup();
    if verdict.is_allowed() {
        match limits_of(binder.caller(), &reader, table).await {
            Ok(limits) => (access.masks, access.filters) = limits.into_iter().partition(|limit| limit.column.is_some()),
            Err(error) => access.problem = Some(error.to_string()),
        }
    }
    Ok(access)
}

async fn limits_of(caller: &Caller, reader: &Binder, table: &Securable) -> Result<Vec<Limit>> {
    let all = restrictions_of(reader, reader.caller().decider(), table)?;

    let filters = all.filters.into_iter().map(|filter| (None, filter));
    let mut limits = Vec::new();
    for (column, restriction) in filters.chain(all.masks.into_iter().map(|mask| (Some(mask.column), mask.with))) {
        let alone = Restrictions::of_one(restriction.clone(), column.as_ref());
        if restricts(reader, table, &alone).await? {
            let expression = shown_expression(caller, &restriction)?;
            limits.push(Limit { column, name: restriction.name, origin: restriction.origin, expression });
        }
    }
    Ok(limits)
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
