//! Runs a merge as one governed query, which gives each row to change: its address, its clause and its new values.
//!
//! The query sees the table as the writer does. Only the storage crate reads the raw rows, and gives none back.

use datafusion::logical_expr::{Filter, Projection, Sort};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, cast, ident, lit, when};
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_audit::Audited;
use lakewarden_functions::errors::{explain_error, out_of_memory};
use lakewarden_functions::lengths::DECLARED_TYPE;
use lakewarden_policies::*;
use lakewarden_sql::{IN_SOURCE, When, same_sql_type};
use lakewarden_storage::{Edits, NEW_ROW, NewRows, Write};

use super::clauses::{ResolvedMerge, Slot, declared_field};
use super::destination::Destination;
use super::fitting::Storing;
use super::revision::{SetBy, revise};
use super::row_rules::{RowRules, arrow_failed};
use crate::binder::Binder;
use crate::plan::BoundPlan;

const CLAUSE: &str = "__lakewarden_clause";
/// The clause of a row that has a match and stays as it is. It is needed to notice a second match.
const PASSED_OVER: i32 = -1;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl ResolvedMerge {
    pub async fn write(
        &self,
        binder: &Binder,
        destination: &Destination,
        write: &mut Write,
        audited: Audited,
    ) -> Result<Counts> {
        let (plan, slots) = self.plan(binder, &destination.rules)?;
        let counts = Arc::new(Mutex::new(Counts::default()));
        let mut tally = Tally {
            clauses: self.steps.iter().map(|step| (step.when, step.values.is_some())).collect(),
            may_match_twice: self.may_match_twice(),
            last: NEW_ROW,
            counts: counts.clone(),
        };
        let edit = async {
            let verified = || binder.verify(plan.clone()).map(BoundPlan::as_written);
            let memory = &binder.planner()?.state().runtime_env().memory_pool;
            let before = memory.reserved();
            // The plan ends in a sort, so its join is done when the first row comes.
            let changes = match started(verified()?, audited).await {
                Err(error) if error.message == out_of_memory().message => {
                    // The tasks of the first plan take a moment to end, and to give their memory back.
                    for _ in (0..100).take_while(|_| memory.reserved() > before) {
                        tokio::time::sleep(Duration::from_millis(10)).await;
                    }
                    started(verified()?.with_spilling_joins(), audited).await
                }
                outcome => outcome,
            };
            let edits = Edits {
                changes: changes?.map(move |rows| tally.changes(&rows?)).boxed(),
                updates: self.steps.iter().any(|step| step.when != When::NotMatched && step.values.is_some()),
                revise: &|old, changes| revise(&destination.rules, &slots, old, changes),
            };
            write.edit(destination.access.grant(), binder.planner()?.state(), edits).await
        };
        edit.await.map_err(|error| destination.withheld(binder, error))?;
        Ok(*counts.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn may_match_twice(&self) -> bool {
        self.steps.iter().all(|step| step.when != When::Matched || (step.values.is_none() && step.condition == "true"))
    }

    /// The kind of join, the template of a row's clause, and what follows the `FROM`.
    fn shape(&self) -> (&'static str, String, String) {
        let has = |when| self.steps.iter().any(|step| step.when == when);
        let Some(source) = &self.source else {
            return (
                "",
                "1".to_owned(),
                self.steps.first().map(|step| format!("WHERE {}", step.condition)).unwrap_or_default(),
            );
        };
        let clause_of = |when, otherwise: i32| {
            let arms = self.steps.iter().zip(1..).filter(|(step, _)| step.when == when);
            let arms: String = arms.map(|(step, number)| format!("WHEN {} THEN {number} ", step.condition)).collect();
            format!("CASE WHEN false THEN 0 {arms}ELSE {otherwise} END")
        };
        let clause = format!(
            "CASE WHEN {}.{} IS NULL THEN {} WHEN {source}.{IN_SOURCE} IS NULL THEN {} ELSE {} END",
            self.target,
            self.address,
            clause_of(When::NotMatched, 0),
            clause_of(When::NotMatchedBySource, 0),
            clause_of(When::Matched, if self.may_match_twice() { 0 } else { PASSED_OVER }),
        );
        let join = match (has(When::NotMatchedBySource), has(When::NotMatched)) {
            (true, true) => "FULL",
            (true, false) => "LEFT",
            (false, true) => "RIGHT",
            (false, false) => "INNER",
        };
        (join, clause, String::new())
    }

    fn plan(&self, binder: &Binder, rules: &RowRules) -> Result<(LogicalPlan, Vec<SetBy>)> {
        let mut set = BTreeMap::<&Slot, BTreeMap<&String, Vec<i32>>>::new();
        for (step, number) in self.steps.iter().zip(1..) {
            step.values
                .iter()
                .flatten()
                .for_each(|(slot, value)| set.entry(slot).or_default().entry(value).or_default().push(number));
        }
        let (join, clause, rest) = self.shape();
        let first = [clause, format!("coalesce({}.{}, {NEW_ROW})", self.target, self.address)];
        let query = self.query(
            binder,
            first.iter().chain(set.values().flat_map(|values| values.keys().copied())),
            join,
            &rest,
        )?;
        let (input, storing) = (query.input, Storing::new(binder, rules, true, self.evolves)?);
        let mut items =
            query.expr.into_iter().map(Expr::unalias).zip(query.schema.fields().iter().map(|field| field.data_type()));
        let missing = || ErrorClass::InternalError.error("A value of the merge is missing.");
        let clause = cast(items.next().ok_or_else(missing)?.0, DataType::Int32).alias(CLAUSE);
        let mut outputs = vec![cast(items.next().ok_or_else(missing)?.0, DataType::Int64), ident(CLAUSE)];
        for (slot, values) in &set {
            let (field, mut output) = (&declared_field(rules, slot).ok_or_else(missing)?, None);
            let is_partition = slot.len() == 1 && rules.table.partition_columns().contains(field.name());
            for (numbers, (value, from)) in values.values().zip(items.by_ref()) {
                let cannot_fail = value.try_as_col().is_some()
                    && same_sql_type(from, field.data_type())
                    && !is_partition
                    && !field.metadata().contains_key(DECLARED_TYPE);
                let value = storing.stored(value, from, field, is_partition)?;
                // A value that can fail is computed only for the rows of its clauses.
                let mut own =
                    when(ident(CLAUSE).in_list(numbers.iter().copied().map(lit).collect(), false), value.clone());
                output = Some(match output {
                    None if cannot_fail || self.source.is_none() => value,
                    None => own.end().map_err(explain_error)?,
                    Some(other) => own.otherwise(other).map_err(explain_error)?,
                });
            }
            outputs.extend(output);
        }
        let has_subquery = |output: &Expr| {
            output.exists(|part| {
                Ok(matches!(
                    part,
                    Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_)
                ))
            })
        };
        let mut kept = input.schema().columns();
        if !outputs.iter().any(|output| has_subquery(output).unwrap_or(true)) {
            let read: std::collections::HashSet<_> = outputs.iter().flat_map(Expr::column_refs).collect();
            kept.retain(|column| read.contains(column));
        }
        let outputs =
            outputs.into_iter().enumerate().map(|(position, output)| output.alias(format!("__change_{position}")));
        let plan = || {
            let numbered = Projection::try_new(kept.into_iter().map(Expr::Column).chain([clause]).collect(), input)?;
            let changed = Filter::try_new(ident(CLAUSE).not_eq(lit(0)), LogicalPlan::Projection(numbered).into())?;
            let changes = Projection::try_new(outputs.collect(), LogicalPlan::Filter(changed).into())?;
            let expr = vec![ident("__change_0").sort(true, true)];
            Ok(LogicalPlan::Sort(Sort { expr, input: LogicalPlan::Projection(changes).into(), fetch: None }))
        };
        let slots = set.into_iter().map(|(slot, values)| (slot.clone(), values.into_values().flatten().collect()));
        Ok((plan().map_err(explain_error)?, slots.collect()))
    }
}

/// The plan's rows, once the first have come.
async fn started(plan: BoundPlan, audited: Audited) -> Result<NewRows> {
    let mut rows = plan.execute(audited).await?.map_err(explain_error);
    Ok(stream::iter(rows.try_next().await?.map(Ok)).chain(rows).boxed())
}

struct Tally {
    /// For each, which rows it is for, and whether they stay.
    clauses: Vec<(When, bool)>,
    may_match_twice: bool,
    last: i64,
    counts: Arc<Mutex<Counts>>,
}

impl Tally {
    /// The rows of the query that change something, each address once, and with whether its row stays.
    fn changes(&mut self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (addresses, clauses) =
            (rows.column(0).as_primitive::<Int64Type>(), rows.column(1).as_primitive::<Int32Type>());
        let (mut counts, mut outcomes) = (self.counts.lock().unwrap_or_else(PoisonError::into_inner), Vec::new());
        for (address, clause) in addresses.values().iter().zip(clauses.values()) {
            let is_repeat = std::mem::replace(&mut self.last, *address) == *address && *address != NEW_ROW;
            if is_repeat && !self.may_match_twice {
                bail!(
                    ExecutionError,
                    "Several rows of the source match one row of the table, so it is not clear which should change it. Nothing was written."
                );
            }
            let clause =
                usize::try_from(clause - 1).ok().and_then(|position| self.clauses.get(position)).filter(|_| !is_repeat);
            match clause {
                Some((When::NotMatched, _)) => counts.inserted += 1,
                Some((_, true)) => counts.updated += 1,
                Some((_, false)) => counts.deleted += 1,
                None => {}
            }
            outcomes.push(clause.map(|(_, stays)| *stays));
        }
        let (is_change, mut columns) =
            (outcomes.iter().map(Option::is_some).collect::<Vec<_>>(), rows.columns().to_vec());
        columns.insert(1, Arc::new(BooleanArray::from(outcomes)) as ArrayRef);
        let rows = RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|column| ("", column, true)));
        rows.and_then(|rows| filter_record_batch(&rows, &is_change.into())).map_err(arrow_failed)
    }
}
