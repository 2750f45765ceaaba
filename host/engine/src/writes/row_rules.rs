//! The path of new rows into a table: its types, its constraints and the writer's row filter.

use lakewarden_functions::nested::holds;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::StreamExt;
use lakewarden_audit::Audited;
use lakewarden_catalog::{Authorized, Caller, require_distinct, right};
use lakewarden_dialect::{SessionZone, output_name};
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::lengths::fit_length;
use lakewarden_functions::partition::partition_text;
use lakewarden_functions::scalar::postgres::casts::postgres_value;
use lakewarden_interceptor::RowCheck;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::*;
use lakewarden_query::{Binder, BoundPlan, open_writable, reads_policy_arguments, require_writable, writers_filter};
use lakewarden_sql::{InsertColumns, is_variant, sql_type};
use lakewarden_storage::{DeltaSnapshot, NewRows, Operation, Reads, TableMetadata};

use crate::context::StatementContext;

/// A table that the caller may write rows to.
pub(crate) struct Destination {
    pub(crate) table: Authorized<right::Modify>,
    pub(crate) open: DeltaSnapshot,
    pub(crate) table_metadata: TableMetadata,
    pub(crate) rules: RowRules,
}

/// How a statement's values become those of columns.
pub(crate) struct Storing {
    zone: SessionZone,
    is_postgres: bool,
    /// Whether a partition's empty string may not become NULL, since an inherited policy may read it.
    keeps_empty: bool,
}

#[derive(Clone)]
pub(crate) struct RowRules {
    pub(crate) schema: SchemaRef,
    /// Each with what it is called.
    pub(crate) conditions: Vec<(String, Arc<RowCheck>)>,
    filter: Option<Arc<RowCheck>>,
}

impl RowRules {
    /// A row that the table refuses, and why. No value of it is told.
    pub(crate) fn first_breach(&self, rows: &RecordBatch) -> Result<Option<(usize, Error)>> {
        let broken = |what: String| ErrorClass::ConstraintViolation.error(format_args!("{what}. Nothing was written."));
        for (field, column) in self.schema.fields().iter().zip(rows.columns()).filter(|(field, _)| !field.is_nullable())
        {
            if let Some(row) = column.nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                return Ok(Some((
                    row,
                    broken(format!("The column {} is NOT NULL, and a row has no value for it", field.name())),
                )));
            }
        }
        for (name, condition) in &self.conditions {
            if let Some(row) = condition.first_failure(rows)? {
                return Ok(Some((row, broken(format!("A row breaks {name}")))));
            }
        }
        let hidden = || {
            ErrorClass::PolicyRestrictsOperation
                .error("A new row does not pass your row filter on this table. Nothing was written.")
        };
        Ok(self
            .filter
            .as_ref()
            .map(|filter| filter.first_failure(rows))
            .transpose()?
            .flatten()
            .map(|row| (row, hidden())))
    }

    /// Rows that have the table's types, as rows of the table.
    pub(crate) fn admit(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        if let Some((_, error)) = self.first_breach(rows)? {
            return Err(error);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        RecordBatch::try_new_with_options(self.schema.clone(), rows.columns().to_vec(), &options)
            .map_err(|error| explain_error(error.into()))
    }

    /// Runs the plan, and fails at the first batch with a row that the table refuses.
    pub(crate) async fn admitted(&self, plan: BoundPlan, audited: Audited) -> Result<NewRows> {
        let rules = self.clone();
        Ok(plan.execute(audited).await?.map(move |batch| rules.admit(&batch.map_err(explain_error)?)).boxed())
    }
}

pub(crate) async fn open_destination(
    context: &StatementContext,
    table: Authorized<right::Modify>,
) -> Result<Destination> {
    if table.kind() != Kind::Table {
        bail!(InvalidArgument, "The {table} cannot be written to.");
    }
    let open = open_to_write(context, &table).await?;
    let filter = writers_filter(context.binder(), &table, &open).await?;
    let table_metadata = TableMetadata::of(&open).await?;
    Ok(Destination {
        rules: row_rules_of(context.binder(), &table_metadata, Some(filter))?,
        table,
        open,
        table_metadata,
    })
}

pub(crate) async fn open_to_write<R>(context: &StatementContext, table: &Authorized<R>) -> Result<DeltaSnapshot> {
    let open = open_writable(context.binder(), table).await?;
    require_writable(context.stores(), open.folder.place()).map(|()| open)
}

pub(crate) fn row_rules_of(
    binder: &Binder,
    table_metadata: &TableMetadata,
    filter: Option<RowCheck>,
) -> Result<RowRules> {
    let schema = table_metadata.schema();
    let compile = |(name, sql): (String, String)| {
        let check = Lexed::new(&sql).and_then(|lexed| binder.constraint(lexed.function_body()?, &schema));
        let check = check.map_err(|error| error.class.error(format_args!("In {name}: {}", error.message)))?;
        Ok((format!("{name} ({sql})"), Arc::new(check)))
    };
    let conditions = table_metadata.conditions()?.into_iter().map(compile).collect::<Result<_>>()?;
    Ok(RowRules { schema, conditions, filter: filter.map(Arc::new) })
}

pub(crate) fn operation_of(caller: &Caller, audited: Audited, name: &'static str, reads: Reads) -> Operation {
    Operation::new(audited, name, caller.decider().principal().name.clone(), reads)
}

pub(crate) fn storing_for(binder: &Binder, table: &TableMetadata) -> Result<Storing> {
    let keeps_empty = !table.partition_columns().is_empty() && reads_policy_arguments(binder, table)?;
    Ok(Storing { zone: binder.time_zone(), is_postgres: binder.caller().settings().is_postgres, keeps_empty })
}

/// Puts a query's columns in the table's order and types. Columns left out are NULL.
pub(crate) fn fitted(
    binder: &Binder,
    source: LogicalPlan,
    columns: &InsertColumns,
    table_metadata: &TableMetadata,
) -> Result<BoundPlan> {
    let storing = storing_for(binder, table_metadata)?;
    in_order_of(binder, source, columns, &table_metadata.schema(), |value, from, column| {
        stored(value, from, column, table_metadata, &storing)
    })
}

/// As [`fitted`], with `store` for each value, its type and its column.
pub(crate) fn in_order_of(
    binder: &Binder,
    source: LogicalPlan,
    columns: &InsertColumns,
    table: &Schema,
    store: impl Fn(Expr, &DataType, &Field) -> Result<Expr>,
) -> Result<BoundPlan> {
    let given = source.schema().clone();
    let targets: Vec<String> = match columns {
        InsertColumns::InOrder => table.fields().iter().map(|field| field.name().to_lowercase()).collect(),
        InsertColumns::Listed(names) => names.iter().map(|name| name.as_str().to_owned()).collect(),
        InsertColumns::ByName => given.fields().iter().map(|field| output_name(field.name()).to_owned()).collect(),
    };
    require_distinct(targets.iter().map(String::as_str))?;
    if targets.len() != given.fields().len() {
        bail!(
            InvalidQuery,
            "The rows have {} column(s), but {} are needed: {}.",
            given.fields().len(),
            targets.len(),
            targets.join(", ")
        );
    }
    if let Some(unknown) =
        targets.iter().find(|name| table.fields().iter().all(|field| field.name().to_lowercase() != **name))
    {
        bail!(NotFound("COLUMN"), "The table has no column {unknown}.");
    }
    let mut outputs = Vec::new();
    for field in table.fields() {
        let value = match given.iter().zip(&targets).find(|(_, name)| **name == field.name().to_lowercase()) {
            Some((column, _)) => store(Expr::from(column), column.1.data_type(), field)?,
            None => lit(ScalarValue::try_new_null(field.data_type()).map_err(explain_error)?),
        };
        outputs.push(value.alias(format!("__new_{}", outputs.len())));
    }
    binder
        .verify(LogicalPlanBuilder::from(source).project(outputs).and_then(|plan| plan.build()).map_err(explain_error)?)
}

pub(crate) fn converted(value: Expr, from: &DataType, column: &Field, zone: &SessionZone) -> Result<Expr> {
    if !can_cast_types(from, column.data_type())
        || holds(from, is_variant) != holds(column.data_type(), is_variant) && !from.is_null()
    {
        let (from, to) = (sql_type(from), sql_type(column.data_type()));
        bail!(InvalidQuery, "The column {} is {to}, and cannot take a value of type {from}.", column.name());
    }
    zone.cast(value, from, column.data_type()).map_err(explain_error)
}

/// A value as a column of the table will hold it.
pub(crate) fn stored(
    value: Expr,
    from: &DataType,
    column: &Field,
    table: &TableMetadata,
    storing: &Storing,
) -> Result<Expr> {
    let value = if storing.is_postgres { postgres_value(value, from, column.data_type()) } else { value };
    let value = fit_length(converted(value, from, column, &storing.zone)?, column);
    Ok(match column.data_type() {
        _ if !table.partition_columns().contains(column.name()) => value,
        // Delta stores it as NULL, so that is what NOT NULL and the writer's row filter must see.
        text if text.is_string() => partition_text(value, column, storing.keeps_empty),
        binary if binary.is_binary() => {
            bail!(UnsupportedStatement, "The partition column {} is binary, which cannot be written.", column.name())
        }
        _ => value,
    })
}
