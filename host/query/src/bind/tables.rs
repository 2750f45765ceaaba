//! Turns an open table and a decision into a plan.

use datafusion::logical_expr::LogicalPlan;
use lakewarden_catalog::Authorized;
use lakewarden_interceptor::{Access, Unrestricted};
use lakewarden_policies::*;
use lakewarden_sql::schema_of;
use lakewarden_storage::{History, TableSnapshot};

use crate::bind::policies::access_to;
use crate::binder::Binder;
use crate::tables::{as_found, open_history};

/// A table for an operation that would show or change what a filter or mask hides.
pub struct WholeTable {
    pub history: History,
    pub unrestricted: Unrestricted,
}

/// `None` if a filter or mask is left for anyone who is restricted. `also` are the columns of an earlier version.
pub async fn unrestricted_on<R>(
    binder: &Binder,
    table: &Authorized<R>,
    open: &dyn TableSnapshot,
    also: &[Column],
    security: &SecurityContext,
) -> Result<Option<Unrestricted>> {
    let (mut record, mut columns) = (as_found(binder.store(), table, open)?.object().clone(), open.columns());
    for column in also {
        if record.column(&Name::new(&column.name)?).is_none() {
            record.columns.push(column.clone());
            columns.push(column.clone());
        }
    }
    let access = access_to(binder, table, &table.with(record), security).await?;
    let schema = if also.is_empty() { open.schema() } else { schema_of(&columns)?.into() };
    binder.gate()?.unrestricted(access, &schema)
}

pub async fn open_unrestricted<R>(
    binder: &Binder,
    table: &Authorized<R>,
    operation: &str,
    security: &SecurityContext,
) -> Result<WholeTable> {
    let history = open_history(binder, table, operation).await?;
    let unrestricted = unrestricted_on(binder, table, &*history, &[], security).await?;
    Ok(WholeTable { history, unrestricted: unrestricted.ok_or_else(|| restricted_operation(operation, table))? })
}

/// The rows of a table, as the access allows.
pub fn govern(binder: &Binder, access: &Access, open: &dyn TableSnapshot) -> Result<LogicalPlan> {
    binder.gate()?.govern_table(access, open.scan(access.grant())?)
}

pub fn restricted_operation(operation: &str, table: &Securable) -> Error {
    ErrorClass::PolicyRestrictsOperation.error(format_args!(
        "{operation} is for those who see all of {table}, and a row filter or mask on it applies here. Queries, INSERT, UPDATE, DELETE and MERGE are allowed."
    ))
}
