//! A session's variables and settings.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt};
use lakewarden_catalog::{Done, Settings, Variable};
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::scalar::zones::known_zone;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::sql::ast::Query;
use lakewarden_policies::*;
use lakewarden_query::{bind_query, evaluate, from_template, is_protected, literal};
use lakewarden_sql::{SessionChange, sql_type};

use crate::commands::temporary::{create_temporary, drop_temporary, objects_mut};
use crate::context::StatementContext;

/// The session takes its new settings over only if the statement succeeds.
pub(crate) async fn change_session(
    context: &StatementContext,
    session: &mut Arc<Settings>,
    change: SessionChange,
) -> Result<Done> {
    let mut done = Done::default();
    match change {
        SessionChange::Create(create) => done = Box::pin(create_temporary(context, session, *create)).await?,
        SessionChange::Drop { kind, name, if_exists } => {
            match drop_temporary(session, kind, &FullName(vec![name.clone()])) {
                false if !if_exists => {
                    bail!(NotFound(kind.namespace()), "This session has no temporary {kind} {name}.")
                }
                _ => {}
            }
        }
        SessionChange::Declare { names, replaces, data_type, default } => {
            let value = Lexed::new(default.as_deref().unwrap_or("NULL"))?.expression()?;
            let (row, protected_for) = one_row(context, from_template("SELECT $1", &[value])?).await?;
            let data_type = data_type.unwrap_or_else(|| sql_type(row.column(0).data_type()));
            let variable = Variable {
                value: as_literal(context, row.column(0), &data_type).await?,
                data_type,
                default,
                protected_for,
            };
            for name in names {
                if objects_mut(session).variables.insert(name.clone(), variable.clone()).is_some() && !replaces {
                    bail!(AlreadyExists("VARIABLE"), "The variable {name} exists already. Write DECLARE OR REPLACE.");
                }
            }
        }
        SessionChange::Assign(assignments) => {
            let (mut names, mut values) = (Vec::new(), Vec::new());
            for (name, value) in assignments {
                let default = variable(session, &name)?.default.as_deref().unwrap_or("NULL");
                values.push(value.map_or_else(|| Lexed::new(default)?.expression(), Ok)?);
                names.push(name);
            }
            let items: Vec<_> = (1..=values.len()).map(|number| format!("${number} AS value_{number}")).collect();
            assign(context, session, names, from_template(&format!("SELECT {}", items.join(", ")), &values)?).await?;
        }
        SessionChange::AssignRow(names, query) => assign(context, session, names, query).await?,
        SessionChange::DropVariable { name, if_exists } => {
            if !if_exists {
                variable(session, &name)?;
            }
            objects_mut(session).variables.remove(&name);
        }
        SessionChange::TimeZone(zone) => {
            let zone = zone.filter(|zone| zone != "UTC");
            if let Some(zone) = &zone {
                known_zone(zone).map_err(|error| ErrorClass::InvalidArgument.error(explain_error(error).message))?;
                if session.is_postgres {
                    bail!(UnsupportedStatement, "The PostgreSQL port works in UTC. Use AT TIME ZONE.");
                }
            }
            objects_mut(session).time_zone = zone;
        }
        SessionChange::RetentionCheck(on) => Arc::make_mut(session).checks_retention = on,
        SessionChange::MergeSchemas(on) => objects_mut(session).merges_schemas = on,
        SessionChange::DynamicOverwrite(on) => objects_mut(session).overwrites_partitions = on,
        SessionChange::Reset => {
            Arc::make_mut(session).checks_retention = true;
            let objects = objects_mut(session);
            (objects.time_zone, objects.merges_schemas, objects.overwrites_partitions) = Default::default()
        }
        SessionChange::Acknowledge(notice) => done.notice = notice,
    }
    session.objects.require_within_limits().map(|()| done)
}

fn variable<'a>(session: &'a Settings, name: &Name) -> Result<&'a Variable> {
    let missing = || {
        ErrorClass::NotFound("VARIABLE").error(format_args!("This session has no variable {name}. DECLARE it first."))
    };
    session.objects.variables.get(name).ok_or_else(missing)
}

async fn assign(
    context: &StatementContext,
    session: &mut Arc<Settings>,
    names: Vec<Name>,
    query: Box<Query>,
) -> Result<()> {
    let old = names.iter().map(|name| variable(session, name).cloned()).collect::<Result<Vec<_>>>()?;
    let (row, protected_for) = one_row(context, query).await?;
    if row.num_columns() != names.len() {
        bail!(InvalidQuery, "The query gives {} value(s) for {} variable(s).", row.num_columns(), names.len());
    }
    for ((name, old), value) in names.into_iter().zip(old).zip(row.columns()) {
        let value = as_literal(context, value, &old.data_type).await?;
        objects_mut(session).variables.insert(name, Variable { value, protected_for, ..old });
    }
    Ok(())
}

/// It is a query like any other, and has no row or one. If it reads protected data, it also gives the reader.
async fn one_row(context: &StatementContext, query: Box<Query>) -> Result<(RecordBatch, Option<PrincipalId>)> {
    let binder = context.binder();
    let plan = binder.verify(bind_query(binder, query, &context.caller().security_context()).await?.0)?;
    let columns: Vec<_> = (0..plan.plan().schema().fields().len()).map(|n| Column::new(format!("c{n}"), "")).collect();
    let reader = is_protected(binder, plan.plan(), &columns)?.then_some(context.caller().decider().principal().id);
    let batches = plan.execute(context.audit()?).await?;
    let (schema, filled) = (batches.schema(), batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)));
    let batches: Vec<_> = filled.take(2).try_collect().await.map_err(explain_error)?;
    match concat_batches(&schema, &batches).map_err(|error| explain_error(error.into()))? {
        row if row.num_rows() <= 1 => Ok((row, reader)),
        _ => bail!(ExecutionError, "The query gives more than one row, and a variable holds one value."),
    }
}

async fn as_literal(context: &StatementContext, value: &dyn Array, data_type: &str) -> Result<String> {
    let given = if value.is_empty() { "NULL".to_owned() } else { literal(value, 0)? };
    let typed =
        evaluate(context.binder(), &format!("SELECT CAST($1 AS {data_type})"), Lexed::new(&given)?.expression()?)
            .await?;
    Ok(format!("CAST({} AS {data_type})", literal(&typed.to_array().map_err(explain_error)?, 0)?))
}
