//! Lists dropped tables, and brings them back.

use chrono::DateTime;
use lakewarden_catalog::{Caller, Done, as_it_was, complete, mend_policies, table_type};
use lakewarden_metastore::Dropped;
use lakewarden_policies::*;
use lakewarden_query::{Stores, claims_around, folder_of, refuse_claims};
use lakewarden_sql::{Target, Undrop};
use serde_json::json;

use crate::reply::{Reply, typed_reply};

pub(crate) fn show_dropped(caller: &Caller, within: FullName, limit: Option<usize>) -> Result<Reply> {
    let (schema, mut rows) = (caller.visible(&Target { kind: Kind::Schema, name: within })?, Vec::new());
    for dropped in caller.store().dropped_in(schema.id)? {
        let (decider, table) = as_it_was(caller, caller.decider(), &schema, &dropped)?;
        if decider.may_inspect(&table)?.is_allowed() {
            rows.push(json!({
                "catalogName": schema.catalog().map(|catalog| catalog.name.as_str()),
                "schemaName": schema.name.as_str(),
                "tableName": table.name.as_str(),
                "tableId": table.id.0.to_string(),
                "tableType": table_type(&table),
                "deletedAt": DateTime::from_timestamp(dropped.dropped_at, 0).map(|time| time.to_rfc3339()),
                "owner": caller.store().principal(table.owner)?.name.as_str(),
                "comment": table.comment,
            }));
        }
    }
    rows.truncate(limit.unwrap_or(usize::MAX));
    let columns = "catalogName string, schemaName string, tableName string, tableId string, tableType string, deletedAt timestamp, \
                   owner string, comment string";
    typed_reply(columns, &rows)
}

pub(crate) fn undrop(stores: &Stores, which: &Undrop) -> Result<Done> {
    let caller = stores.caller();
    let gone = || {
        ErrorClass::NotFound(Kind::Table.namespace()).error(
            "No such table was dropped in the last 7 days, from a schema that is still there. See SHOW TABLES DROPPED.",
        )
    };
    let (schema, name) = match which {
        Undrop::Named(target) => {
            let mut path = complete(target, &caller.settings().schema)?;
            let name = path.0.pop();
            (caller.require_named(&Target { kind: Kind::Schema, name: path }, Privilege::UseSchema)?, name)
        }
        Undrop::WithId(id) => (stores.store().dropped(*id)?.ok_or_else(gone)?.0, None),
    };
    let is_meant = |dropped: &Dropped| {
        matches!(which, Undrop::WithId(id) if *id == dropped.table.id) || name.as_ref() == Some(&dropped.table.name)
    };
    let dropped = stores.store().dropped_in(schema.id)?.into_iter().find(is_meant).ok_or_else(gone)?;
    let (decider, table) = as_it_was(caller, caller.decider(), &schema, &dropped)?;
    // An id can be guessed, and a denial would name the table.
    if name.is_none() && !decider.may_inspect(&table)?.is_allowed() {
        return Err(gone());
    }
    caller.enforce(decider.check(Privilege::Manage, &table)?)?;
    caller.require(
        if table.kind() == Kind::Table { Privilege::CreateTable } else { Privilege::CreateMaterializedView },
        &schema,
    )?;
    if let Some(existing) = stores.store().child(schema.id, Kind::Table, &table.name)? {
        bail!(
            AlreadyExists(Kind::Table.namespace()),
            "The {} exists already. Rename it first.",
            schema.child(existing)
        );
    }
    require_folder_back(stores, &table)?;

    let mut record = table.object().clone();
    if record.owner != dropped.table.owner {
        // A materialized view is refreshed with its owner's rights, which must not be those of a bystander.
        record.owner = caller.decider().principal().id;
    }
    let lost = mend_policies(stores.store(), &schema, &mut record)?;
    stores.store().put_object(&record)?;
    for (principal, grant) in dropped.grants {
        if stores.store().holds_principal(principal)? {
            stores.store().add_grant(record.id, principal, grant)?;
        }
    }
    stores.store().forget_dropped(record.id)?;
    let notice = format!(
        "A function of its filter or masks was dropped, so {} now hides all that it covered. Set the filter or mask again.",
        lost.join(", ")
    );
    Ok(Done { notice: (!lost.is_empty()).then_some(notice), ..Done::default() })
}

fn require_folder_back(stores: &Stores, table: &Securable) -> Result<()> {
    let Some(details) = table.table().filter(|details| details.url().is_some()) else { return Ok(()) };
    let folder = folder_of(stores, details)?;
    if stores.store().location_of(&folder.url)?.is_none() {
        bail!(
            DependentObjects,
            "The files of {table} are at {folder}, which is in no external location any more. Create one first."
        );
    }
    let mut claims = claims_around(stores.store(), &folder)?;
    claims.retain(|claim| !claim.is_dropped && !details.managed);
    refuse_claims(stores.caller(), &folder, &claims)
}
