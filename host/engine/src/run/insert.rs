//! `INSERT`, and the path of new rows into a table.

use datafusion::arrow::array::{Array, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use futures::StreamExt;
use lakewarden_interceptor::{Access, RowCheck, Verified, explain_error, output_name, sql_type};
use lakewarden_policies::sql::{Lexed, ast};
use lakewarden_policies::*;

use super::Run;
use crate::Done;
use crate::statement::{Insert, InsertColumns};
use crate::storage::NewRows;

impl Run {
    pub(super) async fn insert(&self, table: Securable, mut insert: Insert) -> Result<Done> {
        let Details::Table(details) = &table.details else {
            bail!(InvalidArgument, "The {table} cannot be written to.")
        };
        self.require_writable(details)?;
        self.refuse_rows_in_atomic_script(&table, details)?;
        let open = self.open_table(&table, details).await?;
        let (current, _) = self.table_data(&table).await?;
        type_values(&mut insert, &open.columns())?;
        let (source, _) = self.plan(insert.source, &self.own_rights()).await?;
        let verdict = self.caller.check(Privilege::Modify, &table)?;
        let (restrictions, names) = self.restrictions(&verdict, &current, &self.own_rights()).await?;
        let schema = open.schema();
        let check = self
            .gate()
            .row_check(&Access { verdict: &verdict, restrictions: &restrictions, names: &names }, &schema)?;

        let verified = self.fitted(source, &insert.columns, &schema, &open.partition_columns())?;
        self.trace.decided(None)?;
        let written = open.append(checked_rows(verified, schema, Some(check)).await?).await?;
        Ok(Done { rows_written: Some(written), notice: None })
    }

    /// A Delta commit cannot be undone, unless the whole table goes with the script.
    pub(super) fn refuse_rows_in_atomic_script(&self, table: &Securable, details: &Table) -> Result<()> {
        if self.atomic && !self.unit.has_claimed(&self.folder_of(details)?) {
            bail!(
                UnsupportedStatement,
                "An atomic script can write only to tables that it creates, and {table} is older."
            );
        }
        Ok(())
    }

    /// Puts a query's columns in the table's order and types. Columns left out are NULL.
    pub(super) fn fitted(
        &self,
        source: LogicalPlan,
        columns: &InsertColumns,
        table: &SchemaRef,
        partition_columns: &[String],
    ) -> Result<Verified> {
        let given = source.schema().clone();
        let targets: Vec<String> = match columns {
            InsertColumns::InOrder => table.fields().iter().map(|field| field.name().to_lowercase()).collect(),
            InsertColumns::Listed(names) => names.iter().map(|name| name.as_str().to_owned()).collect(),
            InsertColumns::ByName => given.fields().iter().map(|field| output_name(field.name()).to_owned()).collect(),
        };
        super::create::require_distinct(targets.iter().map(String::as_str))?;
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
                Some(((_, from), _)) if !can_cast_types(from.data_type(), field.data_type()) => {
                    let (from, to) = (sql_type(from.data_type()), sql_type(field.data_type()));
                    bail!(InvalidQuery, "The column {} is {to}, and cannot take a value of type {from}.", field.name())
                }
                Some((column, _)) => cast(Expr::from(column), field.data_type().clone()),
                None => lit(ScalarValue::try_new_null(field.data_type()).map_err(explain_error)?),
            };
            let value = match field.data_type() {
                _ if !partition_columns.contains(field.name()) => value,
                // Delta stores it as NULL, so that is what NOT NULL and the writer's row filter must see.
                text if text.is_string() => nullif(value, lit("")),
                binary if binary.is_binary() => bail!(
                    UnsupportedStatement,
                    "The partition column {} is binary, which cannot be written.",
                    field.name()
                ),
                _ => value,
            };
            outputs.push(value.alias(format!("__new_{}", outputs.len())));
        }
        self.gate().verify(
            LogicalPlanBuilder::from(source).project(outputs).and_then(|plan| plan.build()).map_err(explain_error)?,
        )
    }
}

/// Casts each value of `VALUES` to its column's type. A type common to the rows could lose a part of one.
fn type_values(insert: &mut Insert, columns: &[Column]) -> Result<()> {
    let ast::SetExpr::Values(values) = &mut *insert.source.body else { return Ok(()) };
    let targets: Vec<_> = match &insert.columns {
        InsertColumns::InOrder => columns.iter().collect(),
        InsertColumns::Listed(names) => {
            names.iter().map_while(|name| columns.iter().find(|column| name.is(&column.name))).collect()
        }
        InsertColumns::ByName => Vec::new(),
    };
    let has_one_row = values.rows.len() == 1;
    for (position, column) in targets.into_iter().enumerate().filter(|_| !has_one_row) {
        let data_type = Lexed::new(&column.data_type)?.data_type()?;
        let cells = values.rows.iter_mut().filter_map(|row| row.content.get_mut(position));
        for cell in cells.filter(|cell| column.data_type != "string" || sql::as_string(cell).is_none()) {
            let expr = Box::new(std::mem::replace(cell, sql::boolean(false)));
            *cell = ast::Expr::Cast {
                kind: ast::CastKind::Cast,
                expr,
                data_type: data_type.clone(),
                array: false,
                format: None,
            };
        }
    }
    Ok(())
}

/// Runs the plan, and fails at the first batch that breaks `NOT NULL` or the writer's row filter.
pub(super) async fn checked_rows(plan: Verified, schema: SchemaRef, check: Option<RowCheck>) -> Result<NewRows> {
    let rows = plan.execute().await?.map(move |batch| {
        let batch = batch.map_err(explain_error)?;
        let mut columns = schema.fields().iter().zip(batch.columns());
        if let Some((field, _)) = columns.find(|(field, column)| !field.is_nullable() && column.null_count() > 0) {
            bail!(
                ConstraintViolation,
                "The column {} is NOT NULL, and a new row has no value for it. Nothing was written.",
                field.name()
            );
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options);
        let batch = batch.map_err(|error| explain_error(error.into()))?;
        if !check.as_ref().map_or(Ok(true), |check| check.passes(&batch))? {
            bail!(
                PolicyRestrictsOperation,
                "A new row does not pass your row filter on this table. Nothing was written."
            );
        }
        Ok(batch)
    });
    Ok(rows.boxed())
}
