//! Turns an open table and a decision into a plan.

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use lakewarden_catalog::Authorized;
use lakewarden_functions::errors::explain_error;
use lakewarden_interceptor::{Access, Unrestricted};
use lakewarden_policies::sql::{Lexed, Token};
use lakewarden_policies::*;
use lakewarden_sql::schema_of;
use lakewarden_storage::GENERATED;
use lakewarden_storage::{History, TableSnapshot};
use std::sync::Arc;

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
    govern_scan(binder, access, &open.schema(), open.scan(access.grant())?)
}

/// A generated column would show what a mask on one of its inputs hides. Without a mask of its own, it is then NULL.
pub(crate) fn govern_scan(
    binder: &Binder,
    access: &Access,
    columns: &Schema,
    scan: Arc<dyn TableProvider>,
) -> Result<LogicalPlan> {
    let plan = binder.gate()?.govern_table(access, scan)?;
    if columns.fields().iter().all(|field| !field.metadata().contains_key(GENERATED)) {
        return Ok(plan);
    }
    let masks = binder.gate()?.masks(access, columns)?;
    let is_masked = |token: &Token| matches!(token, Token::Word(word) if masks.keys().any(|position| columns.field(*position).name().to_lowercase() == word.value.to_lowercase()));
    let reads_masked =
        |sql: &String| !masks.is_empty() && Lexed::new(sql).map_or(true, |lexed| lexed.tokens().any(is_masked));
    let output = |(position, (table, field)): (usize, (Option<&TableReference>, &FieldRef))| match columns
        .fields()
        .get(position)
        .and_then(|own| own.metadata().get(GENERATED))
        .filter(|_| !masks.contains_key(&position))
    {
        Some(sql) if reads_masked(sql) => {
            Ok(lit(ScalarValue::try_new_null(field.data_type())?).alias_qualified(table.cloned(), field.name()))
        }
        _ => Ok(Expr::from((table, field))),
    };
    let outputs: datafusion::common::Result<Vec<_>> = plan.schema().iter().enumerate().map(output).collect();
    outputs.and_then(|outputs| LogicalPlanBuilder::from(plan).project(outputs)?.build()).map_err(explain_error)
}

pub fn restricted_operation(operation: &str, table: &Securable) -> Error {
    ErrorClass::PolicyRestrictsOperation.error(format_args!(
        "{operation} is for those who see all of {table}, and a row filter or mask on it applies here. Queries, INSERT, UPDATE, DELETE and MERGE are allowed."
    ))
}
