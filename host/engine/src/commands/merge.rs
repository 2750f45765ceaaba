//! `UPDATE`, `DELETE` and `MERGE`, as two queries in our own dialect.
//!
//! The first finds the files that hold a row to change. The second gives, for each row of those files and of the
//! source, the clause that applies and the row's new values. The files are then written again.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use lakewarden_audit::Audited;
use lakewarden_catalog::{Authorized, Done, require_distinct, right};
use lakewarden_dialect::Names;
use lakewarden_functions::errors::explain_error;
use lakewarden_interceptor::Unrestricted;
use lakewarden_policies::sql::ast::{VisitMut, VisitorMut};
use lakewarden_policies::sql::{ast, backticked};
use lakewarden_policies::*;
use lakewarden_query::{
    Binder, BoundPlan, Derivation, WriteTarget, bind_query, bind_tree, derivation_of_write, from_template,
    open_unrestricted, rows_by_file,
};
use lakewarden_sql::{IN_SOURCE, Merge, Values, When};
use lakewarden_storage::{FILE_COLUMN, Reads, Write};

use super::merge_outcomes::Step;
use crate::commands::merge_outcomes::{Counts, arrow_failed, outcomes, write_outcomes};
use crate::context::StatementContext;
use crate::inheritance::writes::follow_derivation;
use crate::writes::row_rules::{Destination, open_destination, operation_of, storing_for};

const TARGET: &str = "__lakewarden_target";

const SOURCE: &str = "__lakewarden_source";

const ROW: &str = "__lakewarden_row";

/// A merge whose names are resolved. Its SQL is made of templates, in which `$n` stands for one of `expressions`.
pub(crate) struct Resolved {
    unrestricted: Unrestricted,
    target: String,
    /// Its rows, its alias and the template of the join's condition.
    source: Option<(BoundPlan, String, String)>,
    steps: Vec<Step>,
    expressions: Vec<ast::Expr>,
    names: Names,
}

/// A clause for unmatched rows sees one side only, so there a bare name that both sides have is not ambiguous.
struct Qualifier<'a> {
    alias: &'a Name,
    columns: &'a [String],
    depth: usize,
}

impl VisitorMut for Qualifier<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Infallible> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Infallible> {
        self.depth -= 1;
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        if let ast::Expr::Identifier(name) = expr
            && self.depth == 0
            && self.columns.contains(&name.value)
        {
            *expr = ast::Expr::CompoundIdentifier(vec![ast::Ident::with_quote('`', self.alias.as_str()), name.clone()]);
        }
        Continue(())
    }
}

pub(crate) async fn merge(context: &StatementContext, table: Authorized<right::Modify>, merge: Merge) -> Result<Done> {
    let binder = context.binder();
    let verb = merge.verb;
    let whole = open_unrestricted(binder, &table, verb, &context.caller().security_context()).await?;
    let destination = open_destination(context, table).await?;
    let resolved = resolve_merge(binder, &destination, whole.unrestricted, merge).await?;
    let mut write = Write::onto(&destination.open, destination.table_metadata.clone())?;
    let audited = follow_derivation(
        context,
        destination.table.securable(),
        false,
        merge_derivation(binder, &destination, &resolved)?,
    )
    .await?;

    let counts = rewrite(binder, &destination, resolved, &mut write, audited).await;
    let changed = counts.as_ref().map_or(0, |counts| counts.inserted + counts.updated + counts.deleted);
    if counts.is_ok() && changed == 0 {
        write.discard().await;
        return Ok(Done::wrote(0));
    }
    let operation = counts.map(|Counts { inserted, updated, deleted }| {
        let mut operation = operation_of(context.caller(), audited, verb, Reads::Rows);
        operation.metrics = match verb {
            "UPDATE" => vec![("numUpdatedRows", updated)],
            "DELETE" => vec![("numDeletedRows", deleted)],
            _ => vec![
                ("numTargetRowsInserted", inserted),
                ("numTargetRowsUpdated", updated),
                ("numTargetRowsDeleted", deleted),
            ],
        };
        operation
    });
    write.commit(operation).await.map(|()| Done::wrote(changed))
}

/// Makes every check of a privilege, and reads no row.
pub(crate) async fn resolve_merge(
    binder: &Binder,
    destination: &Destination,
    unrestricted: Unrestricted,
    merge: Merge,
) -> Result<Resolved> {
    let columns: Vec<_> = destination.rules.schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
    let (mut expressions, mut source, mut source_side) = (Vec::new(), None, None);
    if let Some(given) = merge.source {
        if given.alias == merge.alias {
            bail!(InvalidQuery, "The target and the source are both called {}. Give one an alias.", merge.alias);
        }
        let (plan, _) = bind_query(binder, given.rows, &binder.caller().security_context()).await?;
        let names: Vec<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        expressions.push(given.on);
        source = Some((binder.verify(plan)?, backticked(given.alias.as_str()), "$1".to_owned()));
        source_side = Some((given.alias, names));
    }
    let mut steps = Vec::new();
    for clause in merge.clauses {
        let mut template = |mut expression: ast::Expr| {
            let side = match (clause.when, &source_side) {
                (When::NotMatched, Some((alias, names))) => Some((alias, names)),
                (When::NotMatchedBySource, _) => Some((&merge.alias, &columns)),
                _ => None,
            };
            let _ = side.map(|(alias, columns)| expression.visit(&mut Qualifier { alias, columns, depth: 0 }));
            expressions.push(expression);
            format!("${}", expressions.len())
        };
        let condition = clause.condition.map_or("true".to_owned(), &mut template);
        let values = clause.values.map(|values| match (values, &source) {
            (Values::ByName, Some((_, alias, _))) => {
                Ok(columns.iter().map(|name| format!("{alias}.{}", backticked(name))).enumerate().collect())
            }
            (Values::InOrder(values), _) if values.len() == columns.len() => {
                Ok(values.into_iter().map(&mut template).enumerate().collect())
            }
            (Values::Listed(values), _) => {
                require_distinct(values.iter().map(|(name, _)| name.as_str()))?;
                let assigned = |(name, value): (Name, _)| -> Result<(usize, String)> {
                    match columns.iter().position(|column| name.is(column)) {
                        Some(position) => Ok((position, template(value))),
                        None => bail!(
                            NotFound("COLUMN"),
                            "The table has no column {name}. Its columns are: {}.",
                            columns.join(", ")
                        ),
                    }
                };
                values.into_iter().map(assigned).collect()
            }
            _ => bail!(InvalidQuery, "The table's columns are {}, and each needs a value.", columns.join(", ")),
        });
        steps.push(Step { when: clause.when, condition, values: values.transpose()? });
    }
    let names = bind_tree(binder, &mut expressions, &binder.caller().security_context()).await?.names;
    Ok(Resolved { unrestricted, target: backticked(merge.alias.as_str()), source, steps, expressions, names })
}

pub(crate) async fn rewrite(
    binder: &Binder,
    destination: &Destination,
    mut merge: Resolved,
    write: &mut Write,
    audited: Audited,
) -> Result<Counts> {
    let has = |when| merge.steps.iter().any(|step| step.when == when);
    let (matches, inserts, misses) = (has(When::Matched), has(When::NotMatched), has(When::NotMatchedBySource));
    let (rewrites, target) = (matches || misses, merge.target.clone());
    let mut join = None;
    if let Some((rows, alias, on)) = merge.source.take() {
        merge.names.relations.insert(FullName::parse(SOURCE)?, in_memory(binder, rows, audited).await?);
        join = Some((alias, on));
    }
    let from = |kind: &str| match &join {
        Some((alias, on)) => format!("FROM {TARGET} {target} {kind} JOIN {SOURCE} {alias} ON {on}"),
        None => format!("FROM {TARGET} {target}"),
    };

    let mut touched = None;
    if matches && !misses {
        let condition = merge.steps.first().filter(|_| join.is_none()).map_or("true", |step| &step.condition);
        let find = format!("SELECT DISTINCT {target}.{FILE_COLUMN} {} WHERE {condition}", from("INNER"));
        let plan =
            merge_query(binder, &find, &merge, target_rows(binder, destination, &merge.unrestricted, None, false)?)?;
        touched = Some(texts(binder.verify(plan)?.as_written(), audited).await?);
    }
    if rewrites {
        write.remove(touched.as_deref()).await?;
    }

    let rows = target_rows(binder, destination, &merge.unrestricted, touched.as_deref(), rewrites && join.is_some())?;
    let kind = if !rewrites {
        "RIGHT"
    } else if inserts {
        "FULL"
    } else {
        "LEFT"
    };
    let (in_target, in_source) = match &join {
        Some((alias, _)) => (format!("{target}.{FILE_COLUMN} IS NOT NULL"), format!("{alias}.{IN_SOURCE} IS NOT NULL")),
        None => ("true".to_owned(), "true".to_owned()),
    };
    let clause_of = |when| {
        let arms = merge.steps.iter().zip(1..).filter(|(step, _)| step.when == when);
        format!(
            "CASE WHEN false THEN 0 {}ELSE 0 END",
            arms.map(|(step, number)| format!("WHEN {} THEN {number} ", step.condition)).collect::<String>()
        )
    };
    let [unmatched, missing, matched] = [When::NotMatched, When::NotMatchedBySource, When::Matched].map(clause_of);
    let mut items = vec![
        format!(
            "CASE WHEN NOT ({in_target}) THEN {unmatched} WHEN NOT ({in_source}) THEN {missing} ELSE {matched} END"
        ),
        if rewrites { in_target } else { "false".to_owned() },
        if rewrites && join.is_some() {
            format!("CASE WHEN {in_source} THEN {target}.{ROW} END")
        } else {
            "NULL".to_owned()
        },
    ];
    items.extend(
        destination
            .rules
            .schema
            .fields()
            .iter()
            .map(|field| format!("{target}.{}", backticked(&field.name().to_lowercase()))),
    );
    items.extend(merge.steps.iter().flat_map(|step| step.values.iter().flatten()).map(|(_, value)| value.clone()));
    let items: Vec<_> =
        items.iter().enumerate().map(|(position, item)| format!("{item} AS __item_{position}")).collect();
    let plan = merge_query(binder, &format!("SELECT {} {}", items.join(", "), from(kind)), &merge, rows)?;
    let plan = outcomes(
        plan,
        &merge.steps,
        destination,
        write.records_changes(),
        storing_for(binder, &destination.table_metadata)?,
    )?;
    write_outcomes(binder.verify(plan)?.as_written(), &merge.steps, destination, write, audited).await
}

/// From a query that is only planned: each value that a clause assigns, and then each clause's condition.
fn merge_derivation(binder: &Binder, destination: &Destination, merge: &Resolved) -> Result<Derivation> {
    let (mut names, mut from) = (merge.names.clone(), format!("{TARGET} {}", merge.target));
    names
        .relations
        .insert(FullName::parse(TARGET)?, target_rows(binder, destination, &merge.unrestricted, None, false)?);
    if let Some((rows, alias, on)) = &merge.source {
        names.relations.insert(FullName::parse(SOURCE)?, rows.plan().clone());
        from += &format!(" JOIN {SOURCE} {alias} ON {on}");
    }
    let values = || merge.steps.iter().flat_map(|step| step.values.iter().flatten());
    let items = values().map(|(_, value)| value).chain(merge.steps.iter().map(|step| &step.condition));
    let items: Vec<_> = items.enumerate().map(|(position, item)| format!("{item} AS __item_{position}")).collect();
    let query = from_template(&format!("SELECT {} FROM {from}", items.join(", ")), &merge.expressions)?;
    let name = |(position, _): &(usize, String)| Some(destination.rules.schema.fields().get(*position)?.name());
    let clauses = merge.steps.iter().filter_map(|step| step.values.as_ref());
    let is_partial = |step: &&Step| {
        step.when != When::NotMatched
            && step.values.as_ref().is_some_and(|values| values.len() < destination.rules.schema.fields().len())
    };
    let edited = merge.steps.iter().filter(is_partial).flat_map(|step| step.values.iter().flatten()).filter_map(name);
    let edited = edited.map(|name| Name::new(name)).collect::<Result<Vec<_>>>()?;
    let kinds: Vec<_> = clauses.map(|values| values.iter().filter_map(name).collect()).collect();
    derivation_of_write(
        binder,
        WriteTarget::Merged(destination.table.securable().id, &edited),
        &binder.planner()?.query(query, &names)?,
        &kinds,
    )
}

fn merge_query(binder: &Binder, template: &str, merge: &Resolved, target: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = merge.names.clone();
    names.relations.insert(FullName::parse(TARGET)?, target);
    binder.planner()?.query(from_template(template, &merge.expressions)?, &names)
}

fn target_rows(
    binder: &Binder,
    destination: &Destination,
    unrestricted: &Unrestricted,
    only: Option<&[String]>,
    numbered: bool,
) -> Result<LogicalPlan> {
    let rows = rows_by_file(binder, unrestricted, &destination.open, only)?;
    if !numbered {
        return Ok(rows);
    }
    LogicalPlanBuilder::from(rows)
        .window([row_number().alias(ROW)])
        .and_then(|plan| plan.build())
        .map_err(explain_error)
}

/// A source is read once, so that both queries see the same rows even if it uses chance.
async fn in_memory(binder: &Binder, rows: BoundPlan, audited: Audited) -> Result<LogicalPlan> {
    let batches = rows.as_written().execute(audited).await?;
    let fields: Vec<_> = batches.schema().fields().iter().map(|field| (**field).clone().with_nullable(true)).collect();
    let schema = Arc::new(Schema::new(fields));
    let relabel = |batch: RecordBatch| {
        futures::future::ready(RecordBatch::try_new(schema.clone(), batch.columns().to_vec()).map_err(Into::into))
    };
    let batches = batches.and_then(relabel).try_collect().await.map_err(explain_error)?;
    binder.own_rows(schema, batches)
}

async fn texts(query: BoundPlan, audited: Audited) -> Result<Vec<String>> {
    let (mut batches, mut found) = (query.execute(audited).await?, Vec::new());
    while let Some(batch) = batches.try_next().await.map_err(explain_error)? {
        let texts = compute::cast(batch.column(0), &DataType::Utf8).map_err(arrow_failed)?;
        found.extend(texts.as_string::<i32>().iter().flatten().map(str::to_owned));
    }
    Ok(found)
}
