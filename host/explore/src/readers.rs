//! Who can read a table: in every workspace, through views and functions, and through shares.

use std::collections::HashSet;
use std::sync::Arc;

use lakewarden_catalog::{Caller, sharing_is_on};
use lakewarden_metastore::Reference;
use lakewarden_policies::*;
use lakewarden_query::{Binder, described};
use lakewarden_sql::Target;

use crate::access::{access_by, access_of, add_limits, context_of};
use crate::types::{Access, Limit, PAGE, Page, Through};

async fn managed_table(binder: &Binder, table: &Target) -> Result<Securable> {
    let table = described(binder, table).await?;
    binder.caller().enforce(binder.caller().decider().may_inspect(&table)?).map(|()| table)
}

pub async fn view_as(binder: &Binder, table: Target, name: Name, workspace: Name) -> Result<Access> {
    let (table, caller) = (managed_table(binder, &table).await?, binder.caller());
    let reader = Decider::new(caller.transaction(), &name, &workspace)?;
    access_of(binder, &reader.into(), &table).await
}

/// A page ends with a principal's last entry. Recipients come on the last page.
pub async fn list_readers(binder: &Binder, table: Target, after: String) -> Result<Page<Access>> {
    let (table, caller) = (managed_table(binder, &table).await?, binder.caller());
    let (above, top) = (users_of(caller, &table)?, caller.store().children(&caller.load(METASTORE)?)?);
    let (mut people, mut items) = (caller.store().principals()?, Vec::<Access>::new());
    people.retain(|principal| !principal.is_group() && *principal.name.as_str() > *after);
    for principal in people {
        let mut own = Vec::<Access>::new();
        for workspace in top.iter().filter(|object| object.kind() == Kind::Workspace) {
            let reader = Arc::new(Decider::new(caller.transaction(), &principal.name, &workspace.name)?);
            for access in ways_in(binder, &reader, &table, &above).await? {
                merge(&mut own, access);
            }
        }
        if !own.is_empty() && items.len() >= PAGE {
            return Ok(Page { next: items.last().map(|last| last.principal.as_str().to_owned()), items });
        }
        items.extend(own);
        tokio::task::consume_budget().await;
    }
    if sharing_is_on(caller.store())? {
        for share in top.iter().filter(|object| object.kind() == Kind::Share) {
            items.extend(recipients_of(binder, share, &table, &above).await?);
        }
    }
    Ok(Page { items, next: None })
}

/// Entries that differ only in their workspaces become one.
fn merge(entries: &mut Vec<Access>, mut new: Access) {
    let workspaces = std::mem::take(&mut new.workspaces);
    for entry in entries.iter_mut() {
        new.workspaces.clone_from(&entry.workspaces);
        if *entry == new {
            let missing: Vec<_> = workspaces.into_iter().filter(|name| !new.workspaces.contains(name)).collect();
            return entry.workspaces.extend(missing);
        }
    }
    entries.push(Access { workspaces, ..new });
}

/// The views and functions that read the table, however indirectly.
fn users_of(caller: &Caller, table: &Securable) -> Result<Vec<Securable>> {
    let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![table.clone()]);
    while let Some(used) = pending.pop() {
        for id in caller.store().users_of(&Reference::Named(used.kind(), used.full_name()))? {
            let user = caller.load(id)?;
            if user.body().is_some() && seen.insert(id) {
                found.push(user.clone());
                pending.push(user);
            }
        }
    }
    Ok(found)
}

fn through(viewer: &Caller, object: &Securable) -> Result<Option<Through>> {
    let name = viewer.is_visible(object)?.then(|| object.full_name().to_string());
    Ok(Some(Through { kind: object.kind().to_string(), name }))
}

/// The direct access if there is any, and otherwise an entry for each view or function that passes the table on.
async fn ways_in(
    viewer: &Binder,
    reader: &Arc<Decider>,
    table: &Securable,
    above: &[Securable],
) -> Result<Vec<Access>> {
    let (direct, mut ways) = (access_of(viewer, reader, table).await?, Vec::new());
    if direct.allowed {
        return Ok(vec![direct]);
    }
    for user in if reader.enter()?.is_allowed() { above } else { &[] } {
        let verdict = reader.check(user.kind().main_privilege(), user)?;
        let mut access = access_by(reader, &verdict);
        if access.allowed && add_limits(viewer, &context_of(reader), user, table, &mut access).await.is_ok() {
            // The grants on that object are for its own managers to see.
            if !viewer.caller().decider().may_inspect(user)?.is_allowed() {
                access.reasons.clear();
            }
            ways.push(Access { through: through(viewer.caller(), user)?, ..access });
        }
    }
    Ok(ways)
}

async fn recipients_of(
    viewer: &Binder,
    share: &Securable,
    table: &Securable,
    above: &[Securable],
) -> Result<Vec<Access>> {
    let (caller, mut found) = (viewer.caller(), Vec::new());
    let Some(details) = share.share() else { return Ok(found) };
    let wanted = || above.iter().chain([table]);
    let shared = details.tables(
        |item| caller.store().load_if_there(item.object),
        |schema| Ok(wanted().filter(|object| object.object().parent == Some(schema.id)).cloned().collect()),
    )?;
    for (entry, item) in shared.values().filter(|(entry, _)| wanted().any(|object| object.id == entry.id)) {
        for id in &details.recipients {
            let Some(recipient) = caller.store().load_if_there(*id)? else { continue };
            let reader = Arc::new(Decider::of_recipient(caller.transaction(), &recipient)?);
            let owner = Arc::new(reader.as_principal(share.owner)?);
            let mut access = access_by(&reader, &owner.enter()?);
            if !access.allowed
                || add_limits(viewer, &context_of(&reader).shared_by(owner), entry, table, &mut access).await.is_err()
            {
                continue;
            }
            if !item.partitions.is_empty() {
                let (name, origin) = ("some partitions".to_owned(), "the share".to_owned());
                access.filters.push(Limit {
                    is_on_source: false,
                    table: None,
                    binds: None,
                    column: None,
                    name,
                    origin,
                    expression: None,
                });
            }
            if !caller.is_visible(&recipient)? {
                access.principal = Name::new("recipient:")?;
            }
            found.push(Access {
                through: through(caller, share)?,
                reasons: Vec::new(),
                workspaces: Vec::new(),
                ..access
            });
        }
    }
    Ok(found)
}
