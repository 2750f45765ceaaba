//! Lifts a subquery's references to the outer query out of it, so that what is left can be joined.
//!
//! A step that looks at several rows at once would then see other rows, so a reference from below one is left to `dependent`.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::*;
use lakewarden_functions::casts::as_cast;

use crate::ansi::rewrite_all;
use crate::optimizer::fold::Simplifier;

const QUALIFIER: &str = "__subquery";

/// Hands out the names of new columns. No two are alike, so none can be mistaken for another.
#[derive(Default)]
pub(super) struct Fresh(Cell<usize>);

impl Fresh {
    /// The expression under a new name, and a reference to it.
    pub(super) fn name(&self, expr: Expr) -> (Expr, Expr) {
        let name = format!("__value_{}", self.0.replace(self.0.get() + 1));
        (expr.unalias().alias_qualified(Some(QUALIFIER), &name), Expr::Column(Column::new(Some(QUALIFIER), name)))
    }

    /// Adds a column to a plan.
    pub(super) fn add(&self, plan: &mut LogicalPlan, expr: Expr) -> Result<Expr> {
        let (named, column) = self.name(expr);
        *plan = project(plan.clone(), columns_of(plan).into_iter().chain([named]).collect())?;
        Ok(column)
    }
}

pub(super) fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection)
}

pub(crate) fn filter(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(plan)).map(LogicalPlan::Filter),
        None => Ok(plan),
    }
}

pub(crate) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let on = conjunction(conditions).unwrap_or(lit(true));
    let (constraint, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
    Join::try_new(left.into(), right.into(), Vec::new(), Some(on), kind, constraint, nulls, false)
        .map(LogicalPlan::Join)
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|node| Ok(node.contains_outer_reference()))
}

/// Puts `values` in the place of the columns of `schema`.
pub(super) fn substitute(expr: Expr, schema: &DFSchema, values: &[Expr]) -> Result<Expr> {
    let replace = |expr: Expr| {
        let value = expr.try_as_col().and_then(|column| values.get(schema.maybe_index_of_column(column)?)).cloned();
        Ok(value.map_or(Transformed::no(expr), Transformed::yes))
    };
    expr.unalias().transform_up(replace).data()
}

/// For each outer row, the subquery gives the `columns` of those `rows` that meet the `conditions`.
pub(super) struct Pulled {
    /// It has no outer reference.
    pub(super) rows: LogicalPlan,
    pub(super) columns: Vec<Expr>,
    pub(super) conditions: Vec<Expr>,
    /// Set for an aggregate without `GROUP BY`. It has a row even where none meets the conditions, and this is its `HAVING`.
    pub(super) having: Option<Vec<Expr>>,
}

pub(super) fn refuse<T>(obstacle: &str) -> Result<T> {
    not_impl_err!("A subquery cannot refer to the outer query from below {obstacle}. Use a plain EXISTS, or a join.")
}

/// With `as_set`, it does not matter how often a row comes.
pub(super) fn pull_up(plan: &LogicalPlan, as_set: bool, fresh: &Fresh) -> Result<Pulled> {
    if !is_correlated(plan)? {
        let (named, columns) = columns_of(plan).into_iter().map(|column| fresh.name(column)).unzip();
        return Ok(Pulled { rows: project(plan.clone(), named)?, columns, conditions: Vec::new(), having: None });
    }
    match plan {
        LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. })
        | LogicalPlan::Sort(Sort { input, fetch: None, .. })
        | LogicalPlan::Subquery(Subquery { subquery: input, .. }) => pull_up(input, as_set, fresh),
        LogicalPlan::Projection(step) => {
            let mut pulled = pull_up(&step.input, as_set, fresh)?;
            let mut columns = Vec::new();
            for expr in &step.expr {
                let value = substitute(expr.clone(), step.input.schema(), &pulled.columns)?;
                // Copies of it could differ, or double at each step.
                let is_stored =
                    (value.is_volatile() || is_large(&value)?) && !value.contains_outer() && pulled.having.is_none();
                columns.push(if is_stored { fresh.add(&mut pulled.rows, value)? } else { value });
            }
            Ok(Pulled { columns, ..pulled })
        }
        LogicalPlan::Filter(step) => {
            let pulled = pull_up(&step.input, as_set, fresh)?;
            let mut predicate = substitute(step.predicate.clone(), step.input.schema(), &pulled.columns)?;
            if predicate.contains_outer() {
                // That finds the equality in `false OR b.k = a.k`, and in `(b.k = a.k AND x) OR (b.k = a.k AND y)`.
                let schema = pulled.rows.schema();
                predicate = Simplifier::early(schema.clone()).simplify(rewrite_all(predicate, schema)?)?;
            }
            pulled.filtered(split_conjunction_owned(predicate))
        }
        LogicalPlan::Join(step) => pull_up_join(step, as_set, fresh),
        LogicalPlan::Distinct(Distinct::All(input)) => match pull_up(input, true, fresh)? {
            pulled if as_set || pulled.having.is_some() => Ok(pulled),
            pulled => {
                let keys = pulled.columns.clone();
                pulled.aggregated(keys, Vec::new(), fresh)
            }
        },
        LogicalPlan::Aggregate(step) => {
            let pulled = pull_up(&step.input, false, fresh)?;
            let over_rows = |exprs: &[Expr]| {
                exprs
                    .iter()
                    .map(|expr| substitute(expr.clone(), step.input.schema(), &pulled.columns))
                    .collect::<Result<Vec<_>>>()
            };
            let (keys, calls) = (over_rows(&step.group_expr)?, over_rows(&step.aggr_expr)?);
            if as_set && calls.is_empty() && has_plain_keys(step) {
                return Ok(Pulled { columns: keys, ..pulled });
            }
            pulled.aggregated(keys, calls, fresh)
        }
        LogicalPlan::Limit(step) => match pull_up(&step.input, false, fresh)? {
            pulled if rows_kept(step) == Some(0) => pulled.filtered(vec![lit(false)]),
            one_row if one_row.having.is_some() && keeps_first_row(step) => Ok(one_row),
            _ => refuse("LIMIT or OFFSET"),
        },
        LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_)) => refuse("a window function"),
        LogicalPlan::Union(_) => refuse("UNION"),
        _ => refuse("VALUES, a generator or a recursive query"),
    }
}

pub(super) fn has_plain_keys(step: &Aggregate) -> bool {
    !step.group_expr.is_empty() && !step.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
}

fn is_large(expr: &Expr) -> Result<bool> {
    let mut nodes = 0;
    expr.exists(|_| {
        nodes += 1;
        Ok(nodes > 50)
    })
}

/// If it is written as a number.
pub(super) fn as_count(amount: &Expr) -> Option<u64> {
    as_cast(amount).map_or_else(|| amount.as_literal()?.to_string().parse().ok(), |(inner, _)| as_count(inner))
}

fn rows_kept(limit: &Limit) -> Option<u64> {
    as_count(limit.fetch.as_deref()?)
}

/// What an aggregate gives where no row matches, if that is not NULL. A `count` is 0.
pub(super) fn for_no_rows(call: &Expr, schema: &DFSchema) -> Result<Option<ScalarValue>> {
    let Expr::AggregateFunction(function) = call else { return Ok(None) };
    Ok(Some(function.func.default_value(&call.get_type(schema)?)?).filter(|value| !value.is_null()))
}

pub(super) fn or_else(total: Expr, default: Option<ScalarValue>) -> Result<Expr> {
    default.map_or(Ok(total.clone()), |value| when(total.clone().is_null(), lit(value)).otherwise(total))
}

pub(super) fn keeps_first_row(limit: &Limit) -> bool {
    limit.skip.is_none() && (limit.fetch.is_none() || rows_kept(limit).is_some_and(|rows| rows > 0))
}

fn pull_up_join(step: &Join, as_set: bool, fresh: &Fresh) -> Result<Pulled> {
    let (mut left, mut right) = (pull_up(&step.left, as_set, fresh)?, pull_up(&step.right, as_set, fresh)?);
    if left.having.is_some() || right.having.is_some() {
        return refuse("a join with an aggregate that has no GROUP BY");
    }
    let schema = step.left.schema().join(step.right.schema());
    let mut on = Vec::new();
    for (left_key, right_key) in &step.on {
        let left_key = substitute(left_key.clone(), step.left.schema(), &left.columns)?;
        let right_key = substitute(right_key.clone(), step.right.schema(), &right.columns)?;
        let is_null_safe = step.null_equality == NullEquality::NullEqualsNull;
        on.push(binary_expr(
            left_key,
            if is_null_safe { Operator::IsNotDistinctFrom } else { Operator::Eq },
            right_key,
        ));
    }
    if let Some(condition) = &step.filter {
        let columns = [left.columns.as_slice(), &right.columns].concat();
        on.extend(split_conjunction_owned(substitute(condition.clone(), &schema?, &columns)?));
    }
    let is_optional = |side: &LogicalPlan| Result::<_>::Ok(is_correlated(side)? || on.iter().any(Expr::contains_outer));
    let (mut columns, mut conditions) = (std::mem::take(&mut left.columns), left.conditions);
    conditions.append(&mut right.conditions);
    let rows = match step.join_type {
        JoinType::Inner => {
            columns.append(&mut right.columns);
            let rows = join(left.rows, right.rows, JoinType::Inner, Vec::new())?;
            return Pulled { rows, columns, conditions, having: None }.filtered(on);
        }
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark if !is_optional(&step.right)? => {
            let mut rows = join(left.rows, right.rows, step.join_type, on)?;
            match step.join_type {
                JoinType::Left => columns.append(&mut right.columns),
                JoinType::LeftMark => columns.push(name_mark(&mut rows, fresh)?),
                _ => {}
            }
            rows
        }
        JoinType::Right if !is_optional(&step.left)? => {
            columns.append(&mut right.columns);
            join(left.rows, right.rows, JoinType::Right, on)?
        }
        _ => return refuse("the optional side of a join"),
    };
    Ok(Pulled { rows, columns, conditions, having: None })
}

/// Every mark join calls its last column `mark`.
pub(super) fn name_mark(joined: &mut LogicalPlan, fresh: &Fresh) -> Result<Expr> {
    let mut columns = columns_of(joined);
    let (named, mark) = fresh.name(columns.pop().unwrap_or_default());
    *joined = project(joined.clone(), columns.into_iter().chain([named]).collect())?;
    Ok(mark)
}

impl Pulled {
    pub(super) fn filtered(mut self, conditions: Vec<Expr>) -> Result<Self> {
        if let Some(having) = &mut self.having {
            having.extend(conditions);
            return Ok(self);
        }
        let (lifted, plain): (Vec<_>, _) = conditions.into_iter().partition(Expr::contains_outer);
        self.conditions.extend(lifted);
        Ok(Self { rows: filter(self.rows, plain)?, ..self })
    }

    /// The rows of one outer row are a group, if an equality says which those are.
    pub(super) fn aggregated(self, keys: Vec<Expr>, calls: Vec<Expr>, fresh: &Fresh) -> Result<Self> {
        if self.having.is_some() || keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return refuse("two aggregates, or grouping sets");
        } else if keys.iter().chain(&calls).any(Expr::contains_outer) {
            return not_impl_err!("A subquery cannot aggregate or group by a column of the outer query.");
        }
        let having = keys.is_empty().then(Vec::new);
        let (mut named_keys, mut columns): (Vec<_>, Vec<_>) = keys.into_iter().map(|key| fresh.name(key)).unzip();
        let mut conditions = Vec::new();
        for mut condition in self.conditions {
            let is_outer = |side: &Expr| !side.any_column_refs();
            let inner = match &mut condition {
                outer if is_outer(outer) => None,
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
                    match (is_outer(left), is_outer(right)) {
                        (false, true) if !left.contains_outer() => Some(left),
                        (true, false) if !right.contains_outer() => Some(right),
                        _ => return refuse("an aggregate, by anything but ="),
                    }
                }
                _ => return refuse("an aggregate, by anything but ="),
            };
            if let Some(inner) = inner {
                let (named, key) = fresh.name(std::mem::replace(inner, lit(true)));
                named_keys.push(named);
                **inner = key;
            }
            conditions.push(condition);
        }
        let mut named_calls = Vec::new();
        for call in calls {
            let default = for_no_rows(&call, self.rows.schema())?.filter(|_| having.is_some());
            let (named, column) = fresh.name(call);
            named_calls.push(named);
            columns.push(or_else(column, default)?);
        }
        let rows = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(self.rows), named_keys, named_calls)?);
        Ok(Self { rows, columns, conditions, having })
    }
}
