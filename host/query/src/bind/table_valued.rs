//! Users' functions that give rows. Each call is bound as a view would be, with its arguments as constants.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use lakewarden_catalog::Reached;
use lakewarden_dialect::{SessionZone, order_arguments};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::{Lexed, ast, quote_name};
use lakewarden_policies::*;
use lakewarden_sql::{Spellings, parse_schema, sql_type};

use crate::bind::constants::constant;
use crate::bind::names::{Sources, bind_in, broken, enter_body, inside, note_spellings, reach_function};
use crate::bind::query::output_fields_with;
use crate::bind::session::{Surroundings, inside_temporary, set_apart};
use crate::binder::Binder;
use crate::literals::literal;

type Arguments = HashMap<String, ast::Expr>;

fn definition_of(function: &Object) -> Result<&Function> {
    match &function.details {
        Details::Function(definition) if definition.result_columns().is_some() => Ok(definition),
        _ => {
            bail!(InvalidQuery, "The function {} gives one value. Call it after SELECT, not after FROM.", function.name)
        }
    }
}

/// They are worked out before the body is bound, so no name in one can mean something of the body's.
async fn arguments_of(
    binder: &Binder,
    function: &Object,
    given: Vec<ast::FunctionArg>,
    zone: &SessionZone,
) -> Result<Arguments> {
    let (parameters, mut arguments) = (&definition_of(function)?.parameters, Arguments::new());
    for (value, parameter) in order_arguments(function.name.as_str(), parameters, given)?.into_iter().zip(parameters) {
        let template = format!("SELECT CAST($1 AS {})", parameter.data_type);
        let value = constant(binder, &template, value, zone).await.map_err(|error| match error.class {
            ErrorClass::NotFound(_) => ErrorClass::UnsupportedStatement.error(format_args!(
                "A column as an argument of {} is not supported. Give it constants, and join with its rows.",
                function.name
            )),
            _ => error,
        })?;
        let value = literal(&value.to_array().map_err(explain_error)?, 0)?;
        arguments.insert(parameter.name.as_str().to_owned(), typed(&value, parameter)?);
    }
    Ok(arguments)
}

fn typed(value: &str, parameter: &Parameter) -> Result<ast::Expr> {
    Lexed::new(&format!("CAST({value} AS {})", parameter.data_type))?.expression()
}

async fn bind_body<'a>(
    binder: &'a Binder,
    function: &Object,
    arguments: Arguments,
    mut around: Surroundings<'a>,
    security: &SecurityContext,
) -> Result<(Box<ast::Query>, Sources)> {
    let lexed = Lexed::new(&definition_of(function)?.body.text)?;
    (around.arguments, around.spellings) = (Some((function.name.clone(), arguments)), Some(Spellings::of(&lexed)));
    let mut query = lexed.query()?;
    let sources = bind_in(binder, &mut query, HashMap::new(), &around, security).await?;
    Ok((query, sources))
}

fn declared_columns(function: &Object) -> Result<Vec<FieldRef>> {
    match parse_schema(definition_of(function)?.result_columns().unwrap_or_default())? {
        DataType::Struct(fields) => Ok(fields.to_vec()),
        _ => bail!(InvalidQuery, "Each column of {} needs a name and a type.", function.name),
    }
}

fn as_declared(plan: LogicalPlan, function: &Object, zone: &SessionZone) -> Result<LogicalPlan> {
    let (declared, given) = (declared_columns(function)?, plan.schema().columns());
    if declared.len() != given.len() {
        bail!(InvalidQuery, "The function declares {} column(s), but its query gives {}.", declared.len(), given.len());
    }
    let typed = |((column, own), field): ((_, &FieldRef), FieldRef)| {
        Ok(zone.cast(Expr::Column(column), own.data_type(), field.data_type())?.alias(field.name().to_lowercase()))
    };
    let columns = given.into_iter().zip(plan.schema().fields()).zip(declared).map(typed);
    let columns = columns.collect::<datafusion::common::Result<Vec<_>>>();
    columns.and_then(|columns| LogicalPlanBuilder::from(plan).project(columns)?.build()).map_err(explain_error)
}

pub(crate) async fn bind_call<'a>(
    binder: &'a Binder,
    (name, given): (FullName, Vec<ast::FunctionArg>),
    around: &Surroundings<'a>,
    security: &SecurityContext,
    sources: &mut Sources,
) -> Result<LogicalPlan> {
    let (caller, zone) = (binder.caller(), sources.names.time_zone.clone());
    if let Some(own) = around.temporary(caller, Kind::Function, &name, security)? {
        sources.note_temporary(own);
        let (function, arguments) = (&own.object, arguments_of(binder, &own.object, given, &zone).await?);
        note_spellings(binder, declared_columns(function)?.iter().map(|field| field.name()));
        let bind = async {
            let (around, security) = around.inside(caller, own, security)?;
            let (query, inner) = bind_body(binder, function, arguments, around, &security).await?;
            sources.relations.extend(inner.relations);
            set_apart(
                as_declared(binder.planner()?.query(query, &inner.names)?, function, &inner.names.time_zone)?,
                &function.name,
            )
        };
        return bind.await.map_err(|error| inside_temporary(own, error));
    }
    let Reached { object: function, security, is_beyond_caller } = reach_function(caller, &name, security)?;
    sources.beyond_caller |= is_beyond_caller;
    sources.functions.push(function.full_name().clone());
    let arguments = arguments_of(binder, &function, given, &zone).await?;
    note_spellings(binder, declared_columns(&function)?.iter().map(|field| field.name()));
    let security = enter_body(binder, &function, security.inside(&function))?;
    let (query, inner) = bind_body(binder, &function, arguments, Surroundings::default(), &security)
        .await
        .map_err(|error| inside(&function, error))?;
    let plan = binder
        .planner()?
        .query(query, &inner.names)
        .and_then(|plan| as_declared(plan, &function, &inner.names.time_zone));
    let plan = plan.map_err(|error| broken(&function, error, &inner))?;
    if inner.beyond_caller { binder.gate()?.seal_rows(&function, plan) } else { set_apart(plan, &function.name) }
}

/// Plans the body of a new one, and gives what it returns.
pub(crate) async fn bind_new(
    binder: &Binder,
    function: &Securable,
    security: &SecurityContext,
) -> Result<(String, Sources)> {
    let definition = definition_of(function)?;
    let null = |parameter: &Parameter| Ok((parameter.name.as_str().to_owned(), typed("NULL", parameter)?));
    let nulls = definition.parameters.iter().map(null).collect::<Result<_>>()?;
    let (query, sources) = bind_body(binder, function, nulls, Surroundings::default(), security).await?;
    let plan = binder.planner()?.query(query, &sources.names)?;
    if definition.result_columns() != Some("") {
        binder.verify(as_declared(plan, function, &sources.names.time_zone)?)?.schema().await?;
        return Ok((definition.returns.clone(), sources));
    }
    let fields =
        output_fields_with(binder, plan.schema().as_arrow(), &Spellings::of(&Lexed::new(&definition.body.text)?));
    lakewarden_catalog::require_distinct(fields.iter().map(|field| field.name().as_str()))?;
    let columns = fields.iter().map(|field| format!("{} {}", quote_name(field.name()), sql_type(field.data_type())));
    Ok((Function::table_of(&columns.collect::<Vec<_>>()), sources))
}
