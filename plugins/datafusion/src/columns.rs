//! Whether a table of the caller's is the one that the policies know.

use datafusion::arrow::datatypes::TimeUnit;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, ident};
use lakewarden_functions::errors::carry;
use lakewarden_module::Decision;
use lakewarden_sql::arrow_type;
use std::sync::Arc;

/// `is_read` says whether a filter, mask or view reads a column, whose type must then mean what the catalog's does.
pub(crate) fn require_columns(
    schema: &Schema,
    names: &[String],
    types: &[String],
    is_read: impl Fn(&str) -> bool,
) -> Result<()> {
    for (position, name) in names.iter().enumerate() {
        let Ok(field) = schema.field_with_name(name) else {
            return plan_err!("The table lacks the column {name:?}, so it is not the table that the policies know.");
        };
        if let Some(wanted) = types.get(position).filter(|wanted| !wanted.is_empty() && is_read(name))
            && !is_alike(field.data_type(), &arrow_type(wanted).map_err(carry)?)
        {
            return plan_err!("The column {name:?} is {} here, and {wanted} in the catalog.", field.data_type());
        }
    }
    Ok(())
}

fn is_alike(found: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    match (found, wanted) {
        (Dictionary(_, values), _) => is_alike(values, wanted),
        (Decimal32(_, own) | Decimal64(_, own) | Decimal128(_, own) | Decimal256(_, own), Decimal128(_, scale)) => {
            own == scale
        }
        (Timestamp(_, own), Timestamp(_, zone)) => own.is_some() == zone.is_some(),
        _ => {
            [DataType::is_string, DataType::is_integer, DataType::is_binary, DataType::is_nested]
                .iter()
                .any(|is_kind| is_kind(found) && is_kind(wanted))
                || found == wanted
        }
    }
}

pub(crate) fn is_read(decision: &Decision, column: &str) -> bool {
    let name = format!("\"{}\"", column.replace('"', "\"\""));
    decision.row_filter.iter().chain(decision.masks.values()).any(|sql| sql.contains(&name))
}

/// The module's SQL takes a timestamp for microseconds in UTC.
pub(crate) fn normalized(schema: &Schema, name: &str) -> Expr {
    let usual = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    match schema.field_with_name(name).map(|field| field.data_type()) {
        Ok(own @ DataType::Timestamp(_, Some(_))) if *own != usual => cast(ident(name), usual).alias(name),
        _ => ident(name),
    }
}

pub(crate) fn with_normal_timestamps(
    table: Arc<dyn TableProvider>,
    decision: &Decision,
) -> Result<Arc<dyn TableProvider>> {
    let schema = table.schema();
    let column = |name: &String| if is_read(decision, name) { normalized(&schema, name) } else { ident(name) };
    let columns: Vec<_> = schema.fields().iter().map(|field| column(field.name())).collect();
    if columns.iter().all(|column| matches!(column, Expr::Column(_))) {
        return Ok(table);
    }
    let plan = LogicalPlanBuilder::scan("raw", provider_as_source(table), None)?.project(columns)?.build()?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}
