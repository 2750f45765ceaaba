//! Values that a statement needs before it is planned. They can name no table and no user's function, so they need no decision.

use crate::writes::fitting::fitted_value;
use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use futures::TryStreamExt;
use lakewarden_dialect::{Names, SessionZone, references};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::ast::Expr;
use lakewarden_policies::*;

use crate::bind::names::prepare_tree;
use crate::bind::session::Surroundings;
use crate::binder::Binder;
use crate::templates::from_template;

/// For an expression out of a tree that has been prepared.
pub(crate) async fn constant(binder: &Binder, template: &str, value: Expr, zone: &SessionZone) -> Result<ScalarValue> {
    let named = references(&value)?;
    if let Some(name) = named.relations.first().or(named.functions.first()) {
        bail!(
            UnsupportedStatement,
            "Only a constant can stand here, so {name} cannot. Give the value to a variable first."
        );
    }
    let names = Names { time_zone: zone.clone(), ..Names::default() };
    let plan = binder.planner()?.query(from_template(template, &[value])?, &names)?;
    let batch = binder.gate()?.verify(plan)?.execute().await?.try_next().await.map_err(explain_error)?;
    batch.map_or(Ok(ScalarValue::Null), |batch| ScalarValue::try_from_array(batch.column(0), 0).map_err(explain_error))
}

/// For an expression of the statement's own. `template` is a query of one value, in which `$1` stands for it.
pub async fn evaluate(binder: &Binder, template: &str, mut value: Expr) -> Result<ScalarValue> {
    prepare_tree(binder, &mut value, &Surroundings::default(), &binder.caller().security_context())?;
    constant(binder, template, value, &binder.time_zone()).await
}

/// A default is put into each caller's SQL, so it must mean the same everywhere.
pub(crate) async fn check_default(binder: &Binder, parameter: &Parameter) -> Result<()> {
    let Some(default) = &parameter.default else { return Ok(()) };
    let template = format!("SELECT CAST($1 AS {})", parameter.data_type);
    let value = constant(binder, &template, sql::Lexed::new(default)?.function_body()?, &SessionZone::Utc).await;
    value.map(drop).map_err(|error| {
        ErrorClass::InvalidQuery
            .error(format_args!("The default of {} must be a constant of its type. {}", parameter.name, error.message))
    })
}

pub fn text(value: &ScalarValue) -> Result<String> {
    if value.is_null() { Err(ErrorClass::InvalidArgument.error("An argument is NULL.")) } else { Ok(value.to_string()) }
}

/// The table's manager wrote it, so it sees nothing of the writer's session but who they are and its zone.
pub(crate) async fn column_default(binder: &Binder, sql: &str, column: &Field) -> Result<ScalarValue> {
    let (mut value, zone) = (sql::Lexed::new(sql)?.function_body()?, binder.time_zone());
    binder.caller().security_context().identity().fold_into(&mut value)?;
    let (named, names) = (references(&value)?, Names { time_zone: zone, ..Names::default() });
    if !named.relations.is_empty() || !named.functions.is_empty() {
        bail!(InvalidQuery, "A default can name no table, and only built-in functions.");
    }
    let plan = binder.planner()?.query(from_template("SELECT $1", &[value])?, &names)?;
    if plan.expressions().iter().any(|value| value.is_volatile()) {
        bail!(InvalidQuery, "A default is computed once for a statement, so it cannot use chance.");
    }
    let typed = fitted_value(binder, plan, column)?;
    let batch = typed.0.execute().await?.try_next().await.map_err(explain_error)?;
    batch.map_or(Ok(ScalarValue::Null), |batch| ScalarValue::try_from_array(batch.column(0), 0).map_err(explain_error))
}
