//! `TRUNCATE`, `RESTORE`, `OPTIMIZE` and `VACUUM`.

use lakewarden_catalog::{records_following, renames_between, require_policies_to_follow, with_found_columns};
use lakewarden_query::earlier_names;
use lakewarden_sql::Rewrites;
use std::time::Duration;

use lakewarden_catalog::{
    Authorized, Done, authorize_maintenance, carry_over, refuse_undoing_files, right, superseded_of,
};
use lakewarden_policies::*;
use lakewarden_query::{
    as_found, current_record, earlier_version, open_history, open_maintenance, restricted_operation, unrestricted_on,
};
use lakewarden_sql::{MaintenanceTask, Target, TimeTravel};
use lakewarden_storage::{
    AUTO_COMPACT, Maintenance, Reads, Retention, TableMetadata, TableSnapshot, VACUUM_END, VACUUM_START, Write,
};

use crate::commands::attach::check_attachments;
use crate::context::StatementContext;
use crate::inheritance::inherit::inherit_before_commit;
use crate::layout::LOADED_FILES;
use crate::records::record_to_update;
use crate::reply::{Listing, Reply};
use lakewarden_query::{open_to_write, operation_of};

pub(crate) async fn maintain(
    context: &StatementContext,
    table: &Authorized<right::Maintain>,
    task: MaintenanceTask,
) -> Result<Reply> {
    let caller = context.caller();
    let open = open_maintenance(context.binder(), table).await?;
    if !matches!(task, MaintenanceTask::Vacuum { dry_run: true, .. }) {
        open_to_write(context.binder(), table).await?;
    }
    open.require_writable()?;
    // REFRESH, unlike MODIFY, comes without SELECT.
    let sees_all = caller.decider().check(Privilege::Select, table)?.is_allowed()
        && unrestricted_on(context.binder(), table, &**open, &[], &caller.security_context()).await?.is_some();
    let needs_all = match &task {
        MaintenanceTask::Truncate => Some("TRUNCATE"),
        MaintenanceTask::Restore(_) => Some("RESTORE"),
        MaintenanceTask::Optimize { only, rewrites } => (!only.is_empty()
            || matches!(rewrites, Rewrites::Sort(by) if !by.is_empty()))
        .then_some("OPTIMIZE with WHERE or ZORDER BY"),
        MaintenanceTask::Vacuum { hours: Some(hours), .. } if open.is_shortened_by(*hours) => {
            Some("VACUUM with a short RETAIN")
        }
        MaintenanceTask::Vacuum { dry_run, .. } => dry_run.then_some("VACUUM DRY RUN"),
    };
    if let Some(operation) = needs_all.filter(|_| !sees_all) {
        return Err(restricted_operation(operation, table));
    }
    // A failure can name a file, and so the values of a partition.
    let withheld = |error: Error| match error.class {
        ErrorClass::DeltaError if !sees_all => error
            .class
            .error(format_args!("The files of {table} cannot be used. Someone who sees all of it is told why.")),
        _ => error,
    };
    let notice = match task {
        MaintenanceTask::Truncate => {
            let mut write = Write::onto(&open, TableMetadata::of(&open).await?)?;
            let audited = context.audit()?;
            let removed = write.remove_all().await.map(|()| operation_of(caller, audited, "TRUNCATE", Reads::Rows));
            write.commit(removed).await.map(|()| None)?
        }
        MaintenanceTask::Restore(moment) => Some(restore(context, table, &open, *moment).await?),
        MaintenanceTask::Optimize { only, rewrites } => {
            let mut record = as_found(context.store(), table, &**open)?.object().clone();
            let mut spelled = |name: &Name| record.column_mut(name).map(|column| column.name.clone());
            let only = only
                .into_iter()
                .map(|(name, test, value)| Ok((spelled(&name)?, test, value)))
                .collect::<Result<Vec<_>>>()?;

            let audited = context.audit()?;
            let operation = operation_of(
                caller,
                audited,
                if rewrites == Rewrites::Purge { "REORG" } else { "OPTIMIZE" },
                Reads::Nothing,
            );
            let (removed, added) = open
                .optimize(&only, rewrites, context.binder().planner()?.state(), operation)
                .await
                .map_err(withheld)?;
            Some(format!("Rewrote {removed} file(s) as {added}."))
        }
        MaintenanceTask::Vacuum { hours, dry_run } => {
            let period = hours.map(|hours| Duration::try_from_secs_f64(hours * 3_600.0)).transpose();
            let period =
                period.map_err(|_| ErrorClass::InvalidArgument.error("RETAIN takes a number of hours, 0 or more."))?;
            let audited = context.audit()?;
            let retention = Retention { period, checked: caller.settings().checks_retention };
            let plan = open.plan_vacuum(retention).await.map_err(withheld)?;
            if dry_run {
                let mut listing = Listing::new(&["path"]);
                plan.files.iter().for_each(|file| listing.add([file]));
                return listing.reply();
            }
            let [start, end] =
                [VACUUM_START, VACUUM_END].map(|name| operation_of(caller, audited, name, Reads::Nothing));
            open.vacuum(&plan, start, end).await.map_err(withheld)?;
            Some(format!("Removed {} file(s).", plan.files.len()))
        }
    };
    Ok(Reply::Done(Done { notice: notice.filter(|_| sees_all), ..Done::default() }))
}

async fn restore(
    context: &StatementContext,
    authorized: &Authorized<right::Maintain>,
    open: &Maintenance,
    moment: TimeTravel,
) -> Result<String> {
    let binder = context.binder();
    let caller = context.caller();
    let history = open_history(binder, authorized, "RESTORE").await?;
    let earlier = earlier_version(binder, authorized, &history, moment, &caller.security_context()).await?;
    if earlier.version() == open.version() {
        return Ok(format!("The table is at version {} already.", open.version()));
    }
    open.require_restorable(&earlier)?;
    // The columns come back too, and every policy must still fit them.
    let table = as_found(context.store(), authorized, &***open)?;
    let mut restored = table.object().clone();
    let (mut columns, renames) = (earlier.columns(), renames_between(&table.columns, &earlier.columns())?);
    if let Some((name, _)) =
        earlier_names(binder, &table, open, &earlier).await?.iter().find(|pair| !renames.contains(pair))
    {
        bail!(
            DependentObjects,
            "The table was replaced since then, and {name} has been renamed, so its policies could not follow. Rename it back first."
        );
    }
    let is_today = |column: &Column| table.columns.iter().any(|own| own.is_stored_as(column));
    columns.retain(|column| is_today(column) || !renames.iter().any(|(today, _)| today.is(&column.name)));
    for column in &mut columns {
        if let Some(today) = table.columns.iter().find(|own| own.is_stored_as(column)) {
            column.name.clone_from(&today.name);
        }
    }
    restored.columns = carry_over(caller, &table, columns)?;
    refuse_undoing_files(context.store(), &table, &restored)?;
    let mut restored = table.with(restored);
    let others = records_following(caller, &table, &renames)?;
    if let Some(share) = others.iter().find(|other| other.share().is_some()) {
        bail!(
            DependentObjects,
            "A partition column had another name then, and {} picks partitions by it.",
            caller.visible_list(vec![caller.load(share.id)?])?
        );
    } else if !renames.is_empty() {
        caller.require(Privilege::Manage, &table)?;
        restored = table.with(with_found_columns(
            context.store(),
            &table,
            earlier.columns(),
            &context.store().rules_above(&table)?,
        )?);
        require_policies_to_follow(caller, &table, &restored, &renames)?;
    }
    check_attachments(binder, &restored).await?;
    inherit_before_commit(context, &table, &table, &superseded_of(context.store(), &table)?)?;
    let audited = context.audit()?;
    open.restore(&earlier, &[LOADED_FILES], operation_of(caller, audited, "RESTORE", Reads::AllRows)).await?;

    loop {
        let (writing, table) = record_to_update(context, table.id).await?;
        let (mut record, columns) = (table.object().clone(), earlier.columns());
        record.columns.retain(|kept| kept.mask.is_some() || columns.iter().any(|column| column.name == kept.name));
        record.properties = earlier.properties();
        if let Details::Table(details) = &mut record.details {
            let fits = |key: &Key, name: &Name| {
                columns.iter().any(|column| name.is(&column.name) && (key.references.is_some() || !column.nullable))
            };
            details.keys.retain(|key| key.columns.iter().all(|name| fits(key, name)));
        }
        others.iter().try_for_each(|other| writing.store().put_object(other))?;
        if writing.try_keep(&record)? {
            return Ok(format!("Restored version {} as version {}.", earlier.version(), open.version() + 1));
        }
    }
}

/// Each write has put its files' statistics into the log, and scans use those. So there is only the table to check.
pub(crate) async fn analyze(
    context: &StatementContext,
    table: &Authorized<right::Read>,
    columns: &[Name],
) -> Result<Done> {
    if !table.kind().stores_rows() {
        bail!(InvalidArgument, "The {table} holds no rows of its own. Analyze its tables.");
    }
    let mut record = current_record(context.binder(), table).await?.object().clone();
    columns.iter().try_for_each(|name| record.column_mut(name).map(drop))?;
    Ok(Done::notice(format!("Nothing to compute. Each write puts its statistics into the log of {table}.")))
}

/// After a write, for a table that asks for it. The write stands either way.
pub(crate) async fn compact_if_due(context: &StatementContext, table: &Securable) {
    let compact = async {
        let (audited, newest) = (context.audit()?, context.on_newest_version()?);
        let (caller, task) =
            (newest.caller(), MaintenanceTask::Optimize { only: Vec::new(), rewrites: Rewrites::Crowded });
        let table =
            authorize_maintenance(caller, &Target { kind: Kind::Table, name: table.full_name().clone() }, &task)?;
        let open = open_maintenance(newest.binder(), &table).await?;
        open.optimize(
            &[],
            Rewrites::Crowded,
            newest.binder().planner()?.state(),
            operation_of(caller, audited, "OPTIMIZE", Reads::Nothing),
        )
        .await?;
        Result::<()>::Ok(())
    };
    if table.properties.get(AUTO_COMPACT).is_some_and(|on| on == "true")
        && !context.is_in_transaction()
        && let Err(error) = compact.await
    {
        // The message can name a file, and so the values of a partition.
        tracing::warn!(class = %error.class, %table, "A table could not be compacted");
    }
}
