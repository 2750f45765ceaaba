//! From a query to its plan and the names of its columns.

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use lakewarden_dialect::{as_json, output_name};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::ast::Query;
use lakewarden_policies::*;
use lakewarden_sql::Spellings;

use crate::bind::names::{Sources, bind_tree};
use crate::binder::Binder;
use crate::plan::BoundPlan;

pub async fn bind_query(
    binder: &Binder,
    mut query: Box<Query>,
    security: &SecurityContext,
) -> Result<(LogicalPlan, Sources)> {
    let sources = bind_tree(binder, &mut query, security).await?;
    Ok((binder.planner()?.query(query, &sources.names)?, sources))
}

/// A plan's columns, named in the case that they were declared or aliased with.
pub fn output_fields(binder: &Binder, plan: &Schema) -> Vec<Field> {
    let written = binder.opened().spellings.clone();
    output_fields_with(binder, plan, &written)
}

pub fn output_fields_with(binder: &Binder, plan: &Schema, written: &Spellings) -> Vec<Field> {
    let opened = binder.opened();
    let fields = plan.fields().iter().map(|field| {
        let name = output_name(field.name());
        let spellings = [&written.aliases, &opened.column_spellings, &written.words];
        let spelled = spellings.into_iter().find_map(|spellings| spellings.get(name));
        Field::new(spelled.map_or(name, String::as_str), field.data_type().clone(), true)
    });
    fields.collect()
}

pub async fn verified_query(binder: &Binder, query: Box<Query>) -> Result<(Vec<Field>, BoundPlan)> {
    let (plan, _) = bind_query(binder, query, &binder.caller().security_context()).await?;
    Ok((output_fields(binder, plan.schema().as_arrow()), binder.verify(with_variants_as_json(plan)?)?))
}

/// No client has a type for a `VARIANT`.
fn with_variants_as_json(plan: LogicalPlan) -> Result<LogicalPlan> {
    let shown: Vec<_> =
        plan.schema().iter().map(|column| (as_json(column.into(), column.1.data_type()), Expr::from(column))).collect();
    if shown.iter().all(|(json, _)| json.is_none()) {
        return Ok(plan);
    }
    let outputs = shown
        .into_iter()
        .enumerate()
        .map(|(position, (json, plain))| json.unwrap_or(plain).alias(format!("__shown_{position}")));
    LogicalPlanBuilder::from(plan).project(outputs).and_then(|plan| plan.build()).map_err(explain_error)
}
