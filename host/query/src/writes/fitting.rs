//! Puts the columns of a query in a table's order and types.

use std::collections::HashMap;

use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use lakewarden_catalog::require_distinct;
use lakewarden_dialect::{SessionZone, output_name};
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::lengths::fit_length;
use lakewarden_functions::nested::holds;
use lakewarden_functions::partition::partition_text;
use lakewarden_functions::scalar::postgres::casts::postgres_value;
use lakewarden_policies::*;
use lakewarden_sql::{InsertColumns, is_variant, sql_type};

use super::by_name::by_name;
use super::row_rules::RowRules;
use crate::binder::Binder;
use crate::lineage::offered::reads_policy_arguments;
use crate::plan::BoundPlan;

/// How a statement's values become those of columns.
pub(super) struct Storing {
    zone: SessionZone,
    is_postgres: bool,
    /// Whether a partition's empty string may not become NULL, since an inherited policy may read it.
    keeps_empty: bool,
    /// Whether the fields of structs go by their names.
    by_name: bool,
    /// Whether a struct may lack some of its fields.
    evolves: bool,
}

impl Storing {
    pub(super) fn new(binder: &Binder, rules: &RowRules, by_name: bool, evolves: bool) -> Result<Self> {
        let keeps_empty = !rules.table.partition_columns().is_empty() && reads_policy_arguments(binder, &rules.table)?;
        Ok(Self {
            zone: binder.time_zone(),
            is_postgres: binder.caller().settings().is_postgres,
            keeps_empty,
            by_name: by_name || evolves,
            evolves,
        })
    }

    /// A value as a column or field of the table will hold it.
    pub(super) fn stored(&self, value: Expr, from: &DataType, column: &Field, is_partition: bool) -> Result<Expr> {
        let (value, from) =
            if self.by_name { by_name(value, from, column, self.evolves)? } else { (value, from.clone()) };
        let value = if self.is_postgres { postgres_value(value, &from, column.data_type()) } else { value };
        let value = fit_length(converted(value, &from, column, &self.zone)?, column);
        Ok(match column.data_type() {
            _ if !is_partition => value,
            // Delta stores it as NULL, so that is what NOT NULL and the writer's row filter must see.
            text if text.is_string() => partition_text(value, column, self.keeps_empty),
            binary if binary.is_binary() => {
                bail!(
                    UnsupportedStatement,
                    "The partition column {} is binary, which cannot be written.",
                    column.name()
                )
            }
            _ => value,
        })
    }
}

/// Columns that are left out get their defaults. With `evolves`, so may fields be.
pub fn fitted(
    binder: &Binder,
    source: LogicalPlan,
    columns: &InsertColumns,
    rules: &RowRules,
    evolves: bool,
) -> Result<BoundPlan> {
    let storing = Storing::new(binder, rules, !matches!(columns, InsertColumns::InOrder), evolves)?;
    let store = |value, from: &DataType, column: &Field| {
        storing.stored(value, from, column, rules.table.partition_columns().contains(column.name()))
    };
    in_order_of(binder, source, columns, &rules.schema, store, |position| rules.default_of(position))
}

/// As [`fitted`], for a temporary table.
pub fn fitted_to_columns(
    binder: &Binder,
    source: LogicalPlan,
    columns: &InsertColumns,
    table: &Schema,
) -> Result<BoundPlan> {
    let (zone, null) = (binder.time_zone(), |position| {
        ScalarValue::try_new_null(table.field(position).data_type()).map_err(explain_error)
    });
    in_order_of(binder, source, columns, table, |value, from, column| converted(value, from, column, &zone), null)
}

/// For a query of one value.
pub(crate) fn fitted_value(binder: &Binder, source: LogicalPlan, column: &Field) -> Result<BoundPlan> {
    let (zone, table) = (binder.time_zone(), Schema::new([column.clone()].to_vec()));
    let store = |value, from: &DataType, column: &Field| Ok(fit_length(converted(value, from, column, &zone)?, column));
    in_order_of(binder, source, &InsertColumns::InOrder, &table, store, |_| Ok(ScalarValue::Null))
}

fn in_order_of(
    binder: &Binder,
    source: LogicalPlan,
    columns: &InsertColumns,
    table: &Schema,
    store: impl Fn(Expr, &DataType, &Field) -> Result<Expr>,
    absent: impl Fn(usize) -> Result<ScalarValue>,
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
    let (mut unused, mut outputs): (HashMap<_, _>, _) = (targets.iter().zip(given.iter()).collect(), Vec::new());
    for (position, field) in table.fields().iter().enumerate() {
        let value = match unused.remove(&field.name().to_lowercase()) {
            Some(column) => store(Expr::from(column), column.1.data_type(), field)?,
            None => lit(absent(position)?),
        };
        outputs.push(value.alias(format!("__new_{position}")));
    }
    if let Some(unknown) = targets.iter().find(|name| unused.contains_key(name)) {
        bail!(NotFound("COLUMN"), "The table has no column {unknown}.");
    }
    binder
        .verify(LogicalPlanBuilder::from(source).project(outputs).and_then(|plan| plan.build()).map_err(explain_error)?)
}

fn converted(value: Expr, from: &DataType, column: &Field, zone: &SessionZone) -> Result<Expr> {
    if !can_cast_types(from, column.data_type())
        || holds(from, is_variant) && !holds(column.data_type(), is_variant)
        || is_variant(column.data_type()) && !is_variant(from) && !from.is_null()
    {
        let (from, to) = (sql_type(from), sql_type(column.data_type()));
        bail!(InvalidQuery, "The column {} is {to}, and cannot take a value of type {from}.", column.name());
    }
    zone.cast(value, from, column.data_type()).map_err(explain_error)
}

/// For lineage: the same columns, where each generated one also comes from those that it is made from.
pub fn with_generated_origins(rows: &LogicalPlan, rules: &RowRules) -> Result<LogicalPlan> {
    if rules.generated.is_empty() {
        return Ok(rows.clone());
    }
    let columns: Vec<_> = rows.schema().iter().map(Expr::from).collect();
    let mut outputs = columns.clone();
    for (position, inputs) in rules.generated_from() {
        let inputs = inputs.iter().chain([&position]).filter_map(|input| columns.get(*input).cloned());
        if let Some(output) = outputs.get_mut(position) {
            *output = datafusion::functions::core::expr_fn::r#struct(inputs.collect())
                .alias(format!("__generated_{position}"));
        }
    }
    LogicalPlanBuilder::from(rows.clone()).project(outputs).and_then(|plan| plan.build()).map_err(explain_error)
}
