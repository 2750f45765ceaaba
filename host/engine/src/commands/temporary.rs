//! Temporary views, functions and tables. They need no privilege of their own, and end with their session.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use lakewarden_catalog::{Done, SessionObjects, Settings, Temporary, require_distinct};
use lakewarden_dialect::is_built_in;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::ast::Query;
use lakewarden_policies::sql::{backticked, boolean};
use lakewarden_policies::*;
use lakewarden_query::{HeldRows, bind_query, from_template, is_protected, output_fields};
use lakewarden_sql::*;

use crate::commands::bodies::{plan_function, plan_view};
use crate::commands::create_table::UNREGISTERED;
use crate::commands::insert::type_values;
use crate::context::StatementContext;
use lakewarden_query::fitted_to_columns;

pub(crate) async fn create_temporary(
    context: &StatementContext,
    session: &mut Arc<Settings>,
    create: Create,
) -> Result<Done> {
    let (binder, caller, kind) = (context.binder(), context.caller(), create.target.kind);
    let Some(name) = session_name(&create.target.name) else {
        bail!(ParseSyntaxError, "A temporary {kind} is in no schema, so give it a name of one part.")
    };
    match (session.objects.find(kind, &create.target.name), create.if_exists) {
        (Some(_), IfExists::Skip) => return Ok(Done::skipped(&create)),
        (Some(old), if_exists) if if_exists == IfExists::Fail || old.object.kind() != kind => {
            bail!(AlreadyExists(kind.namespace()), "The temporary {} {name} exists already.", old.object.kind())
        }
        _ if kind == Kind::Function && is_built_in(name.as_str()) => {
            bail!(AlreadyExists(kind.namespace()), "{name} is a built-in function. Choose another name.")
        }
        _ if !create.properties.is_empty() => {
            bail!(UnsupportedStatement, "A temporary {kind} has no properties. Leave them out.")
        }
        _ => {}
    }
    let mut object = Object::new(
        UNREGISTERED,
        Some(METASTORE),
        name.clone(),
        caller.decider().principal().id,
        Details::Table(Table::default()),
    );
    object.comment = create.comment;
    let mut own =
        Temporary { object, uses: Default::default(), time_zone: session.objects.time_zone.clone(), rows: None };
    let (security, mut done) = (caller.security_context(), Done::default());
    match create.definition {
        Definition::View { columns, text } => {
            let planned = plan_view(binder, &columns, &text, &security).await?;
            require_distinct(planned.columns.iter().map(|column| column.name.as_str()))?;
            (own.object.columns, own.object.details, own.uses) =
                (planned.columns, Details::View(planned.view), planned.temporaries);
        }
        Definition::Function { parameters, returns, text, wasm: None } => {
            let mut function = Function::default();
            (function.parameters, function.returns, function.body.text) = (parameters, returns, text);
            own.object.details = Details::Function(function);
            (own.object, own.uses) =
                plan_function(binder, &caller.load(METASTORE)?.child(own.object), &security).await?;
        }
        Definition::Table(table) => done = create_table(context, &mut own, *table).await?,
        _ => bail!(UnsupportedStatement, "A temporary Wasm function is not supported. Store it in a schema."),
    }
    if leads_to(&session.objects, &own) {
        bail!(InvalidQuery, "The temporary {kind} {name} would depend on itself. Give it a new name.");
    }
    keep(session, own);
    Ok(done)
}

/// Whether it reads its own name, through others or not.
fn leads_to(objects: &SessionObjects, own: &Temporary) -> bool {
    let (mut reached, mut next) = (own.uses.clone(), own.uses.iter().collect::<Vec<_>>());
    while let Some(key) = next.pop() {
        let used = objects.temporaries.iter().filter(|other| other.key() == *key).flat_map(|other| &other.uses);
        next.extend(used.filter(|key| reached.insert((*key).clone())));
    }
    reached.contains(&own.key())
}

fn keep(session: &mut Arc<Settings>, own: Temporary) {
    let temporaries = &mut objects_mut(session).temporaries;
    temporaries.retain(|other| other.key() != own.key());
    temporaries.push(own);
}

/// It gives `false` if the name means none.
pub(crate) fn drop_temporary(session: &mut Arc<Settings>, kind: Kind, name: &FullName) -> bool {
    let key = session.objects.find(kind, name).map(Temporary::key);
    key.map(|key| objects_mut(session).temporaries.retain(|own| own.key() != key)).is_some()
}

async fn create_table(context: &StatementContext, own: &mut Temporary, table: TableDefinition) -> Result<Done> {
    let TableDefinition {
        columns,
        declared_types,
        masks,
        constraints,
        row_filter,
        partition_columns,
        location,
        query,
        edits,
        clustering,
        model,
    } = table;
    let has_more = declared_types.len()
        + masks.len()
        + constraints.len()
        + partition_columns.len()
        + edits.len()
        + clustering.len()
        > 0
        || model.is_some();
    if has_more || row_filter.is_some() || location.is_some() || columns.is_empty() == query.is_none() {
        bail!(
            UnsupportedStatement,
            "A temporary table takes either a list of columns or AS SELECT, and no lengths, defaults, constraints, policies or partitions."
        );
    }
    own.object.columns = columns;
    let mut plan = None;
    if let Some((query, _)) = query {
        let fields = output_fields(context.binder(), plan.insert(planned(context, query).await?).schema().as_arrow());
        own.object.columns =
            fields.iter().map(|field| Column::new(field.name(), sql_type(field.data_type()))).collect();
    }
    require_distinct(own.object.columns.iter().map(|column| column.name.as_str()))?;
    let rows_written = fill(context, own, plan.map(|plan| (plan, InsertColumns::InOrder)), None).await?;
    Ok(Done { rows_written, ..Done::default() })
}

async fn planned(context: &StatementContext, query: Box<Query>) -> Result<LogicalPlan> {
    Ok(bind_query(context.binder(), query, &context.caller().security_context()).await?.0)
}

/// Gives the table the rows that are `kept`, and the new ones. It gives the number of those.
async fn fill(
    context: &StatementContext,
    own: &mut Temporary,
    new: Option<(LogicalPlan, InsertColumns)>,
    kept: Option<&HeldRows>,
) -> Result<Option<u64>> {
    if context.is_in_transaction() {
        bail!(
            UnsupportedStatement,
            "A temporary table cannot be written in a transaction, since that could not be undone. Turn on autocommit, and write one statement at a time."
        );
    }
    let (binder, principal, mut written) = (context.binder(), context.caller().decider().principal().id, None);
    let (parts, is_protected) = kept.map(|kept| (kept.parts.clone(), kept.is_protected)).unwrap_or_default();
    let mut held = HeldRows { principal, parts, is_protected };
    if let Some((plan, order)) = new {
        let schema = Arc::new(schema_of(&own.object.columns)?);
        let plan = fitted_to_columns(binder, plan, &order, &schema)?;
        held.is_protected |= self::is_protected(binder, plan.plan(), &own.object.columns)?;
        let memory =
            MemoryConsumer::new("temporary table").register(&binder.planner()?.state().runtime_env().memory_pool);
        let (mut stream, mut batches) = (plan.execute(context.audit()?).await?, Vec::new());
        while let Some(batch) = stream.try_next().await.map_err(explain_error)? {
            memory.try_grow(batch.get_array_memory_size()).map_err(explain_error)?;
            if let Some((field, _)) = schema
                .fields()
                .iter()
                .zip(batch.columns())
                .find(|(field, values)| !field.is_nullable() && values.null_count() > 0)
            {
                bail!(
                    ConstraintViolation,
                    "The column {} is NOT NULL, and a row has no value for it. Nothing was written.",
                    field.name()
                );
            }
            batches.push(
                RecordBatch::try_new(schema.clone(), batch.columns().to_vec())
                    .map_err(|error| explain_error(error.into()))?,
            );
        }
        written = Some(batches.iter().map(|batch| batch.num_rows() as u64).sum());
        held.parts.push(Arc::new((batches, memory)));
    }
    own.rows = Some(Arc::new(held));
    Ok(written)
}

/// The temporary table that a statement writes to, if it does.
pub(crate) fn written_by(session: &Settings, statement: &Statement) -> Option<Temporary> {
    let table = match statement {
        Statement::Insert(Insert { table, .. }) | Statement::Maintenance { table, task: MaintenanceTask::Truncate } => {
            table
        }
        Statement::Merge(merge) => &merge.table,
        _ => return None,
    };
    session.objects.find(table.kind, &table.name).filter(|own| own.object.kind() == Kind::Table).cloned()
}

pub(crate) async fn write_temporary(
    context: &StatementContext,
    session: &mut Arc<Settings>,
    mut own: Temporary,
    statement: Statement,
) -> Result<Done> {
    let old = HeldRows::of(context.caller(), &own)?;
    let rows_written = match statement {
        Statement::Insert(mut insert)
            if insert.partition.is_empty()
                && !insert.evolves
                && matches!(insert.replaces, Replaces::Nothing | Replaces::Everything) =>
        {
            type_values(&mut insert, &own.object.columns, false)?;
            let kept = matches!(insert.replaces, Replaces::Nothing).then_some(&*old);
            fill(context, &mut own, Some((planned(context, insert.source).await?, insert.columns)), kept).await?
        }
        Statement::Merge(merge) if merge.source.is_none() => {
            let rows = planned(context, rows_after(*merge, &own.object)?).await?;
            fill(context, &mut own, Some((rows, InsertColumns::InOrder)), None).await.map(|_| None)?
        }
        Statement::Maintenance { .. } => fill(context, &mut own, None, None).await?,
        _ => bail!(
            UnsupportedStatement,
            "MERGE, PARTITION, REPLACE and schema evolution are not supported on a temporary table. Use DELETE and INSERT."
        ),
    };
    keep(session, own);
    Ok(Done { rows_written, ..Done::default() })
}

/// All rows of the table after an `UPDATE` or `DELETE`.
fn rows_after(mut merge: Merge, table: &Object) -> Result<Box<Query>> {
    let Some(Clause { condition, values, .. }) = merge.clauses.pop() else {
        bail!(InternalError, "The statement has no clause.")
    };
    let from = format!("FROM {} {}", backticked(table.name.as_str()), backticked(merge.alias.as_str()));
    let mut expressions = vec![condition.unwrap_or_else(|| boolean(true))];
    let Some(Values::Listed(values)) = values else {
        return from_template(&format!("SELECT * {from} WHERE $1 IS NOT TRUE"), &expressions);
    };
    let whole = |(path, value): (FullName, _)| match <[Name; 1]>::try_from(path.0) {
        Ok([name]) => Ok((name, value)),
        Err(_) => {
            Err(ErrorClass::UnsupportedStatement.error("In a temporary table, set the whole column and not a field."))
        }
    };
    let values = values.into_iter().map(whole).collect::<Result<Vec<_>>>()?;
    require_distinct(values.iter().map(|(name, _)| name.as_str()))?;
    let mut items: Vec<_> = table.columns.iter().map(|column| (column, backticked(&column.name))).collect();
    for (name, value) in values {
        let Some((column, item)) = items.iter_mut().find(|(column, _)| name.is(&column.name)) else {
            bail!(NotFound("COLUMN"), "The table has no column {name}.")
        };
        expressions.push(value);
        *item = format!("CASE WHEN $1 THEN CAST(${} AS {}) ELSE {item} END", expressions.len(), column.data_type);
    }
    from_template(
        &format!("SELECT {} {from}", items.into_iter().map(|(_, item)| item).collect::<Vec<_>>().join(", ")),
        &expressions,
    )
}

pub(crate) fn objects_mut(session: &mut Arc<Settings>) -> &mut SessionObjects {
    Arc::make_mut(&mut Arc::make_mut(session).objects)
}
