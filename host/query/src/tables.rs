//! Opens a table's source, once for each statement.

use std::sync::Arc;

use lakewarden_catalog::{Authorized, Caller, right, with_found_columns};
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_storage::{DeltaSnapshot, History, Maintenance, TableSnapshot};

use crate::binder::Binder;
use crate::sources::{SourceSpec, open_source, source_spec};

/// The version that this statement sees. Its rows take a [`ReadGrant`] as well.
///
/// ```no_run
/// use lakewarden_catalog::{Authorized, right};
///
/// async fn authorized(binder: &lakewarden_query::Binder, table: &Authorized<right::Read>) {
///     lakewarden_query::open_table(binder, table).await;
/// }
/// ```
///
/// ```compile_fail,E0308
/// async fn only_resolved(binder: &lakewarden_query::Binder, table: &lakewarden_policies::Securable) {
///     lakewarden_query::open_table(binder, table).await;
/// }
/// ```
pub async fn open_table<R>(binder: &Binder, table: &Authorized<R>) -> Result<Arc<dyn TableSnapshot>> {
    snapshot_of_table(binder, table).await
}

async fn snapshot_of_table(binder: &Binder, table: &Securable) -> Result<Arc<dyn TableSnapshot>> {
    if let Some(open) = binder.opened().tables.get(&table.id) {
        return Ok(open.clone());
    }
    open_version(binder, table, &source_spec(binder.stores(), table)?, None).await
}

/// The only place in which a source is opened.
pub(crate) async fn open_version(
    binder: &Binder,
    table: &Securable,
    source: &SourceSpec,
    version: Option<u64>,
) -> Result<Arc<dyn TableSnapshot>> {
    binder.stores().opens_data();
    let open = match open_source(binder.stores(), table.id, source, version, binder.shares_snapshots()).await {
        Ok(open) => open,
        // A broken log can be quoted in the error, statistics and all.
        Err(error)
            if ![ErrorClass::SharingError, ErrorClass::ConcurrentWrite].contains(&error.class)
                && !may_see_files(binder.caller(), table)? =>
        {
            return Err(error
                .class
                .error(format_args!("The Delta log of {table} cannot be read. Its manager is told why.")));
        }
        Err(error) => return Err(error),
    };
    binder.opened().tables.insert(table.id, open.clone());
    Ok(open)
}

fn may_see_files(caller: &Caller, table: &Securable) -> Result<bool> {
    let reads_all = || {
        caller
            .decider()
            .decide(Privilege::Select, table)
            .is_ok_and(|read| read.is_allowed() && read.restrictions().is_empty())
    };
    Ok(caller.decider().may_inspect(table)?.is_allowed() || reads_all())
}

/// The table's record, with the columns and properties that this version of it has.
pub fn as_found(store: &Transaction, table: &Securable, open: &dyn TableSnapshot) -> Result<Securable> {
    let mut current = with_found_columns(store, table, open.columns(), &store.rules_above(table)?)?;
    current.properties.retain(|key, _| !key.to_ascii_lowercase().starts_with("delta."));
    current.properties.extend(open.properties());
    if let Details::Table(details) = &mut current.details {
        details.partition_columns = open.partition_columns();
    }
    Ok(table.with(current))
}

/// The columns that the table's source has now.
pub async fn current_columns(binder: &Binder, table: &Securable) -> Result<Vec<Column>> {
    Ok(snapshot_of_table(binder, table).await?.columns())
}

/// The table's record as its source has it now. It gives no way to the rows, and so needs no decision.
pub async fn current_record(binder: &Binder, table: &Securable) -> Result<Securable> {
    as_found(binder.store(), table, &*snapshot_of_table(binder, table).await?)
}

pub async fn open_history<R>(binder: &Binder, table: &Authorized<R>, operation: &str) -> Result<History> {
    open_table(binder, table).await?.history().ok_or_else(|| lacks_ability(operation))
}

pub async fn open_maintenance(binder: &Binder, table: &Authorized<right::Maintain>) -> Result<Maintenance> {
    open_table(binder, table).await?.maintenance().ok_or_else(|| lacks_ability("Maintenance"))
}

pub async fn open_writable<R>(binder: &Binder, table: &Authorized<R>) -> Result<DeltaSnapshot> {
    open_table(binder, table).await?.writable().cloned().ok_or_else(|| lacks_ability("Writing"))
}

fn lacks_ability(operation: &str) -> Error {
    ErrorClass::UnsupportedStatement.error(format_args!("{operation} is not possible on a provider's table."))
}
