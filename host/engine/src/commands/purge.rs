//! Removes the files of tables that are gone.

use lakewarden_audit::Audited;
use lakewarden_metastore::Dropped;
use lakewarden_policies::*;
use lakewarden_query::{folder_of, require_writable, store_at};
use lakewarden_storage::{Abandoned, JournalHeader};

use super::report::Report;
use crate::context::StatementContext;
use crate::reply::Reply;

pub(crate) const PURGE_COLUMNS: [&str; 4] = ["table", "location", "status_code", "description"];

/// Removes what is left of tables whose 7 days are over, and of tables whose creation never ended.
pub(crate) async fn purge(
    context: &StatementContext,
    audited: Audited,
    expired: Vec<Dropped>,
    abandoned: Vec<Abandoned>,
    dry_run: bool,
) -> Result<Reply> {
    let (mut report, status) = (Report::new(&PURGE_COLUMNS), if dry_run { "DRY_RUN_SUCCESS" } else { "SUCCESS" });
    for table in abandoned {
        let JournalHeader { name, location, .. } = &table.plan;
        // Without a location, this home has no right to the folder any more.
        let is_reached = !location.contains("://") || context.store().location_of(location)?.is_some();
        let outcome = match is_reached {
            true => clear_away(context, &table, dry_run).await,
            false => {
                Err(ErrorClass::PermissionDenied.error("It is in no external location. Remove its files yourself."))
            }
        };
        if let Err(error) = &outcome {
            tracing::warn!(table = name, %error, "The files of an unfinished table could not be removed");
        }
        match outcome {
            _ if dry_run => {}
            Err(_) if is_reached => table.put_off(),
            _ => table.forget(),
        }
        if let Some(outcome) = outcome.map(|has_files| has_files.then_some(status)).transpose() {
            report.add([name, location], outcome);
        }
    }
    let sees_shared = context.stores().resources().home.sees_shared;
    for Dropped { table, .. } in expired {
        if !sees_shared && table.table().is_some_and(|details| details.url().is_none()) {
            continue;
        }
        let managed = table
            .table()
            .filter(|details| details.managed)
            .map(|details| folder_of(context.stores(), details))
            .transpose()?;
        let remove = async {
            let Some(folder) = managed.clone().filter(|_| !dry_run) else { return Ok(()) };
            require_writable(context.stores(), &folder)?;
            store_at(context.stores(), folder)?.remove_all().await
        };
        let removed = remove.await.inspect_err(
            |error: &Error| tracing::warn!(table = %table.name, %error, "A dropped table could not be purged"),
        );
        if !dry_run {
            let writing = context.locked()?;
            if removed.is_ok() {
                writing.store().forget_dropped(table.id)
            } else {
                writing.store().put_off_purge(table.id)
            }?;
            writing.commit(audited)?;
        }
        if let Some(folder) = managed {
            report.add([&table.name, &folder], removed.map(|()| status));
        }
    }
    report.reply()
}

/// Whether its statement left files that are no table's.
async fn clear_away(context: &StatementContext, table: &Abandoned, dry_run: bool) -> Result<bool> {
    let mut details = Table::default();
    (details.location, details.managed) = (table.plan.location.clone(), table.plan.managed);
    // Its statement has ended, or has lost its lock, but may have registered the table or be doing so now.
    drop(context.engine().metastore.write()?);
    let is_registered = context.on_newest_version()?.store().holds_table_at(&details.location)?;
    if details.managed && is_registered {
        return Ok(false);
    }
    let folder = folder_of(context.stores(), &details)?;
    require_writable(context.stores(), &folder)?;
    table.clear(store_at(context.stores(), folder)?, is_registered, dry_run).await
}
