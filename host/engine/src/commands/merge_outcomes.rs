//! What happens to each row of a merge, and the files that follow from it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Int32Type, UInt64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};
use futures::TryStreamExt;
use lakewarden_audit::Audited;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::*;
use lakewarden_query::BoundPlan;
use lakewarden_sql::When;
use lakewarden_storage::{CHANGE_TYPE, Write};

use crate::writes::row_rules::{Destination, Storing, stored};

const CLAUSE: &str = "__lakewarden_clause";

pub(super) struct Step {
    pub(crate) when: When,
    pub(crate) condition: String,
    /// A column's position, and the template of its value. `None` deletes the row.
    pub(crate) values: Option<Vec<(usize, String)>>,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) inserted: u64,
    pub(crate) updated: u64,
    pub(crate) deleted: u64,
}

pub(crate) fn arrow_failed(error: ArrowError) -> Error {
    explain_error(error.into())
}

/// Turns the second query into: the clause's number, whether the row is the target's, its number if it is matched,
/// its new values, and for a change feed its old ones. A value is computed only for the rows of its clause.
pub(crate) fn outcomes(
    plan: LogicalPlan,
    steps: &[Step],
    destination: &Destination,
    with_old: bool,
    storing: Storing,
) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(projection) = plan else {
        bail!(InvalidQuery, "A value must come from one row, with no aggregate.")
    };
    let (input, fields) = (projection.input, destination.rules.schema.fields());
    let mut items = projection.expr.into_iter().map(Expr::unalias);
    let mut next = || items.next().ok_or_else(|| ErrorClass::InternalError.error("A value of the merge is missing."));
    let typed = |value: Expr, position: usize| match fields.get(position) {
        Some(field) => stored(
            value.clone(),
            &value.get_type(input.schema()).map_err(explain_error)?,
            field,
            &destination.table_metadata,
            &storing,
        ),
        None => bail!(InternalError, "A column of the merge is missing."),
    };
    let clause = cast(next()?, DataType::Int32).alias(CLAUSE);
    let mut outputs = vec![ident(CLAUSE), next()?, cast(next()?, DataType::UInt64)];
    let old = (0..fields.len()).map(|position| typed(next()?, position)).collect::<Result<Vec<_>>>()?;
    let mut new = old.clone();
    for (step, number) in steps.iter().zip(1_i32..) {
        for (position, _) in step.values.iter().flatten() {
            let value = typed(next()?, *position)?;
            if let Some(column) = new.get_mut(*position) {
                *column =
                    when(ident(CLAUSE).eq(lit(number)), value).otherwise(column.clone()).map_err(explain_error)?;
            }
        }
    }
    outputs.extend(new.into_iter().chain(old.into_iter().filter(|_| with_old)));
    let outputs =
        outputs.into_iter().enumerate().map(|(position, output)| output.alias(format!("__outcome_{position}")));
    let with_clause = input.schema().columns().into_iter().map(Expr::Column).chain([clause]);
    LogicalPlanBuilder::from(input)
        .project(with_clause)
        .and_then(|plan| plan.project(outputs)?.build())
        .map_err(explain_error)
}

pub(crate) async fn write_outcomes(
    plan: BoundPlan,
    steps: &[Step],
    destination: &Destination,
    write: &mut Write,
    audited: Audited,
) -> Result<Counts> {
    let (mut batches, mut counts, mut seen) = (plan.execute(audited).await?, Counts::default(), Vec::new());
    let width = destination.rules.schema.fields().len();
    let may_match_twice =
        steps.iter().all(|step| step.when != When::Matched || (step.values.is_none() && step.condition == "true"));
    while let Some(batch) = batches.try_next().await.map_err(explain_error)? {
        let (clauses, in_target) = (batch.column(0).as_primitive::<Int32Type>(), batch.column(1).as_boolean());
        // For each row: whether it is kept, and what the change feed calls its new and its old values.
        let (mut kept, mut after, mut before) = (Vec::new(), Vec::new(), Vec::new());
        for ((clause, in_target), row) in
            clauses.values().iter().zip(in_target.values()).zip(batch.column(2).as_primitive::<UInt64Type>())
        {
            let is_repeat = row.is_some_and(|row| {
                seen.resize(seen.len().max(row as usize + 1), false);
                seen.get_mut(row as usize).is_some_and(|seen| std::mem::replace(seen, true))
            });
            let step = usize::try_from(clause - 1).ok().and_then(|position| steps.get(position));
            let (keep, new, old, count) = match step.map(|step| (step.when, step.values.is_some())) {
                _ if is_repeat && !may_match_twice => bail!(
                    ExecutionError,
                    "Several rows of the source match one row of the table, so it is not clear which should change it. Nothing was written."
                ),
                _ if is_repeat => (false, None, None, &mut 0),
                None => (in_target, None, None, &mut 0),
                Some((When::NotMatched, _)) => (true, Some("insert"), None, &mut counts.inserted),
                Some((_, true)) => (true, Some("update_postimage"), Some("update_preimage"), &mut counts.updated),
                Some((_, false)) => (false, None, Some("delete"), &mut counts.deleted),
            };
            *count += 1;
            kept.push(keep);
            after.push(new);
            before.push(old);
        }
        let (new, old) =
            batch.columns().get(3..).and_then(|columns| columns.split_at_checked(width)).unwrap_or_default();
        let rows = batch
            .project(&(3..3 + width).collect::<Vec<_>>())
            .and_then(|rows| filter_record_batch(&rows, &kept.into()));
        write.add(&destination.rules.admit(&rows.map_err(arrow_failed)?)?).await?;
        if write.records_changes() {
            write.add_changes(&change_rows(old, &before)?).await?;
            write.add_changes(&change_rows(new, &after)?).await?;
        }
    }
    Ok(counts)
}

/// The rows that have a kind of change, with that kind as their last column.
pub(crate) fn change_rows(columns: &[ArrayRef], kinds: &[Option<&str>]) -> Result<RecordBatch> {
    let kinds: ArrayRef = Arc::new(StringArray::from(kinds.to_vec()));
    let columns = columns.iter().chain([&kinds]).map(|column| (CHANGE_TYPE, column.clone(), true));
    let rows = RecordBatch::try_from_iter_with_nullable(columns);
    rows.and_then(|rows| filter_record_batch(&rows, &compute::is_not_null(&kinds)?)).map_err(arrow_failed)
}
