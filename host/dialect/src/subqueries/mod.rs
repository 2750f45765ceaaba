//! Turns subqueries into joins, with SQL's three-valued logic. Only scalar ones without an outer reference stay.
//!
//! DataFusion's own rules take "unknown" for "false", lose a `LIMIT`, and confuse columns of one name. In a row filter,
//! each of those would show hidden rows.

mod dependent;
pub(crate) mod pull_up;

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, exec_err, not_impl_err};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::*;
use datafusion::optimizer::AnalyzerRule;
use lakewarden_functions::scalar::native::{Native, argument, as_is, first_type};

use self::pull_up::*;
use super::ansi::map_expressions;

#[derive(Debug)]
pub(crate) struct Subqueries;

impl AnalyzerRule for Subqueries {
    fn name(&self) -> &str {
        "subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let fresh = Fresh::default();
        plan.transform_up_with_subqueries(|plan| rewrite(plan, &fresh)).data()
    }
}

pub(crate) fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::ScalarSubquery(_))
}

pub fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(is_subquery(expr))).unwrap_or(true)
}

fn rewrite(mut plan: LogicalPlan, fresh: &Fresh) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Join(step) = &plan
        && step.right.exists(|node| Ok(matches!(node, LogicalPlan::Subquery(_))))?
    {
        return lateral(step, fresh).map(Transformed::yes);
    }
    let mut is_needed = false;
    plan.apply_expressions(|expr| {
        is_needed |= has_subquery(expr);
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !is_needed {
        return Ok(Transformed::no(plan));
    }
    let columns = columns_of(&plan);
    plan = match plan {
        LogicalPlan::Filter(step) => {
            Outer::new(Arc::unwrap_or_clone(step.input), fresh).filtered(split_conjunction_owned(step.predicate))?
        }
        LogicalPlan::Join(step) => in_join(step, fresh)?,
        other => {
            let rows = match other.inputs().as_slice() {
                [input] => LogicalPlan::clone(input),
                _ => LogicalPlanBuilder::empty(true).build()?,
            };
            let (width, mut outer) = (rows.schema().fields().len(), Outer::new(rows, fresh));
            let rewritten = map_expressions(other, |expr| outer.without_subqueries(expr))?;
            if rewritten.inputs().len() != 1 && outer.rows.schema().fields().len() > width {
                return not_impl_err!("This kind of subquery cannot be used here. Put it in a SELECT.");
            }
            rewritten.map_children(|_| Ok(Transformed::yes(outer.rows.clone()))).data()?.recompute_schema()?
        }
    };
    Ok(Transformed::yes(if columns_of(&plan) == columns { plan } else { project(plan, columns)? }))
}

/// An outer join's condition can use a subquery that reads one of its sides.
fn in_join(mut step: Join, fresh: &Fresh) -> Result<LogicalPlan> {
    let conditions = step.filter.take().map_or_else(Vec::new, split_conjunction_owned);
    if step.join_type == JoinType::Inner {
        return Outer::new(LogicalPlan::Join(step), fresh).filtered(conditions);
    }
    let mut sides = [step.left.clone(), step.right.clone()].map(|side| Outer::new(Arc::unwrap_or_clone(side), fresh));
    let mut on_one_side = |expr: Expr| {
        if !is_subquery(&expr) {
            return Ok(Transformed::no(expr));
        }
        let mut read: Vec<_> = expr.column_refs().into_iter().cloned().collect();
        if let Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. })
        | Expr::ScalarSubquery(subquery) = &expr
        {
            let column = |outer| if let Expr::OuterReferenceColumn(_, column) = outer { Some(column) } else { None };
            read.extend(subquery.subquery.all_out_ref_exprs().into_iter().filter_map(column));
        }
        match sides.iter_mut().find(|side| read.iter().all(|column| side.rows.schema().has_column(column))) {
            Some(side) => side.without_subqueries(expr).map(Transformed::yes),
            None => not_impl_err!("A subquery in an outer join's condition can refer to only one of its sides."),
        }
    };
    let conditions = conditions.into_iter().map(|condition| condition.transform_up(&mut on_one_side).data());
    step.filter = conjunction(conditions.collect::<Result<Vec<_>>>()?);
    [step.left, step.right] = sides.map(|side| Arc::new(side.rows));
    LogicalPlan::Join(step).recompute_schema()
}

fn lateral(step: &Join, fresh: &Fresh) -> Result<LogicalPlan> {
    let inlined = |node| match node {
        LogicalPlan::Subquery(inner) => Ok(Transformed::yes(Arc::unwrap_or_clone(inner.subquery))),
        other => Ok(Transformed::no(other)),
    };
    let right = LogicalPlan::clone(&step.right).transform_up(inlined).data()?;
    if !is_correlated(&right)? {
        let plain = LogicalPlan::Join(Join { right: Arc::new(right), ..step.clone() });
        return rewrite(plain, fresh).data();
    } else if !matches!(step.join_type, JoinType::Inner | JoinType::Left) || step.filter.iter().any(has_subquery) {
        return not_impl_err!("A lateral subquery can be used in an inner or left join, with no subquery in ON.");
    }
    let mut outer = Outer::new(LogicalPlan::clone(&step.left), fresh);
    let Pulled { mut rows, columns, mut conditions, having } = outer.bound(outer.pulled(&right, false)?)?;
    let keys = step.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    let on = keys.chain(step.filter.clone()).map(|condition| substitute(condition, right.schema(), &columns));
    let mut on = on.collect::<Result<Vec<_>>>()?;
    let kept = match having {
        Some(having) => {
            outer.join(rows, JoinType::Left, conditions)?;
            [having, on].concat()
        }
        None => {
            let is_matched = fresh.add(&mut rows, lit(true))?;
            conditions.append(&mut on);
            outer.join(rows, step.join_type, conditions)?;
            vec![is_matched]
        }
    };
    let is_inner = step.join_type == JoinType::Inner;
    let mut outputs = columns_of(&step.left);
    for (value, (qualifier, field)) in columns.into_iter().zip(right.schema().iter()) {
        let value = if is_inner { value } else { only_if(&kept, value)? };
        outputs.push(value.alias_qualified(qualifier.cloned(), field.name()));
    }
    project(if is_inner { filter(outer.rows, kept)? } else { outer.rows }, outputs)
}

fn only_if(conditions: &[Expr], value: Expr) -> Result<Expr> {
    conjunction(conditions.iter().cloned()).map_or(Ok(value.clone()), |all| when(all, value).end())
}

/// Takes a value, and the number of rows that had one.
static ONLY_ROW: Native = Native::strict("only_row", as_is, first_type, |arguments| {
    if argument(arguments, 1)?.as_primitive::<Int64Type>().iter().flatten().any(|rows| rows > 1) {
        return exec_err!("A scalar subquery gave more than one row.");
    }
    argument(arguments, 0).cloned()
});

/// The rows that subqueries are asked about. Each answer is joined on as further columns.
struct Outer<'a> {
    rows: LogicalPlan,
    /// As they were before any answer was joined on.
    asking: LogicalPlan,
    fresh: &'a Fresh,
}

impl<'a> Outer<'a> {
    fn new(rows: LogicalPlan, fresh: &'a Fresh) -> Self {
        Self { asking: rows.clone(), rows, fresh }
    }

    fn pulled(&self, subquery: &LogicalPlan, as_set: bool) -> Result<Pulled> {
        match pull_up(subquery, as_set, self.fresh) {
            Err(DataFusionError::NotImplemented(_)) => dependent::by_domain(subquery, &self.asking, self.fresh),
            pulled => pulled,
        }
    }

    fn filtered(mut self, conditions: Vec<Expr>) -> Result<LogicalPlan> {
        let (asking, plain): (Vec<_>, _) = conditions.into_iter().partition(has_subquery);
        self = Self::new(filter(self.rows, plain)?, self.fresh);
        for condition in asking {
            // Here "unknown" and "false" both drop the row, so a semi or anti join is enough.
            let (pulled, is_negated) = match condition {
                Expr::Exists(Exists { subquery, negated }) => (self.matches(&subquery.subquery, None)?, negated),
                Expr::InSubquery(InSubquery { expr, subquery, negated: false }) if !has_subquery(&expr) => {
                    (self.matches(&subquery.subquery, Some(&|listed| Expr::clone(&expr).eq(listed)))?, false)
                }
                other => {
                    let condition = self.without_subqueries(other)?;
                    self.rows = filter(self.rows, vec![condition])?;
                    continue;
                }
            };
            if pulled.having.is_none() && pulled.conditions.iter().any(|condition| reads(condition, &pulled.rows)) {
                let kind = if is_negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
                self.join(pulled.rows, kind, pulled.conditions)?;
            } else {
                let found = self.exists(pulled)?;
                self.rows = filter(self.rows, vec![if is_negated { !found } else { found }])?;
            }
        }
        Ok(self.rows)
    }

    fn without_subqueries(&mut self, expr: Expr) -> Result<Expr> {
        let negated_if = |is_negated, answer: Expr| if is_negated { !answer } else { answer };
        let replace = |expr| {
            Ok(Transformed::yes(match expr {
                Expr::Exists(Exists { subquery, negated }) => negated_if(negated, self.any(&subquery.subquery, None)?),
                Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                    negated_if(negated, self.compared(*expr, Operator::Eq, &subquery.subquery)?)
                }
                Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
                    let is_all = quantifier == SetQuantifier::All;
                    let Some(op) = (if is_all { op.negate() } else { Some(op) }) else {
                        return not_impl_err!("ALL takes a comparison.");
                    };
                    negated_if(is_all, self.compared(*expr, op, &subquery.subquery)?)
                }
                Expr::ScalarSubquery(subquery) => self.scalar(&subquery.subquery)?,
                other => return Ok(Transformed::no(other)),
            }))
        };
        expr.transform_up(guard_operands).data()?.transform_up(replace).data()
    }

    /// `value op ANY (subquery)`: unknown if no row makes it true, and a NULL on either side could have.
    fn compared(&mut self, value: Expr, op: Operator, subquery: &LogicalPlan) -> Result<Expr> {
        // It is used several times, and must have one value.
        let value = if matches!(value, Expr::Column(_)) { value } else { self.fresh.add(&mut self.rows, value)? };
        let found = self.any(subquery, Some(&|listed| binary_expr(value.clone(), op, listed)))?;
        let unknown = self.any(subquery, Some(&Expr::is_null))?.or(value.is_null().and(self.any(subquery, None)?));
        when(found, lit(true)).when(unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))
    }

    fn any(&mut self, subquery: &LogicalPlan, test: Option<&dyn Fn(Expr) -> Expr>) -> Result<Expr> {
        let pulled = self.matches(subquery, test)?;
        self.exists(pulled)
    }

    /// The rows of the subquery whose first column passes `test`.
    fn matches(&self, subquery: &LogicalPlan, test: Option<&dyn Fn(Expr) -> Expr>) -> Result<Pulled> {
        let mut pulled = self.bound(self.pulled(essence(subquery, test.is_some()), true)?)?;
        let Some((test, listed)) = test.zip(pulled.columns.first().cloned()) else { return Ok(pulled) };
        let condition = test(listed);
        if pulled.having.is_none() && reads(&condition, &self.rows) {
            pulled.conditions.push(condition);
            return Ok(pulled);
        }
        pulled.filtered(vec![condition])
    }

    /// True or false, and never NULL.
    fn exists(&mut self, Pulled { rows, conditions, having, .. }: Pulled) -> Result<Expr> {
        if let Some(having) = having {
            self.join(rows, JoinType::Left, conditions)?;
            return Ok(conjunction(having).map_or(lit(true), Expr::is_true));
        } else if conditions.iter().any(|condition| reads(condition, &rows)) {
            self.join(rows, JoinType::LeftMark, conditions)?;
            return name_mark(&mut self.rows, self.fresh);
        }
        let first = LogicalPlanBuilder::from(project(rows, vec![lit(true)])?).limit(0, Some(1))?.build()?;
        let has_rows = self.scalar(&first)?.is_not_null();
        Ok(conjunction(conditions).map_or(has_rows.clone(), |all| all.is_true().and(has_rows)))
    }

    fn scalar(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        if !is_correlated(subquery)? {
            // DataFusion runs equal subqueries once, and takes any two scans of one name for equal.
            let named = project(
                subquery.clone(),
                columns_of(subquery).into_iter().map(|column| self.fresh.name(column).0).collect(),
            )?;
            return Ok(scalar_subquery(Arc::new(named)));
        }
        let only_row = |pulled: Pulled| {
            if pulled.having.is_some() {
                return Ok(pulled);
            }
            let value = pulled.columns.first().cloned().unwrap_or_default();
            let counted =
                pulled.aggregated(Vec::new(), vec![first_value(value, Vec::new()), count(lit(1))], self.fresh)?;
            Ok(Pulled { columns: vec![ONLY_ROW.call(counted.columns)], ..counted })
        };
        let pulled = match pull_up(subquery, false, self.fresh).and_then(only_row) {
            Err(DataFusionError::NotImplemented(_)) => {
                only_row(dependent::by_domain(subquery, &self.asking, self.fresh)?)
            }
            pulled => pulled,
        }?;
        let Pulled { rows, columns, conditions, having } = self.bound(pulled)?;
        self.join(rows, JoinType::Left, conditions)?;
        only_if(&having.unwrap_or_default(), columns.into_iter().next().unwrap_or_default())
    }

    /// Makes references to these rows plain columns. Those to a query further out stay.
    fn bound(&self, mut pulled: Pulled) -> Result<Pulled> {
        let schema: &DFSchema = self.rows.schema();
        for expr in pulled.columns.iter_mut().chain(&mut pulled.conditions).chain(pulled.having.iter_mut().flatten()) {
            let bind = |expr| match expr {
                Expr::OuterReferenceColumn(_, column) if schema.has_column(&column) => {
                    Ok(Transformed::yes(schema.qualified_field_from_column(&column)?.into()))
                }
                other => Ok(Transformed::no(other)),
            };
            *expr = std::mem::take(expr).transform_up(bind).data()?;
        }
        Ok(pulled)
    }

    fn join(&mut self, rows: LogicalPlan, kind: JoinType, conditions: Vec<Expr>) -> Result<()> {
        self.rows = join(self.rows.clone(), rows, kind, conditions)?;
        Ok(())
    }
}

/// A join computes the left side of `IN` for every row. In a branch of `CASE`, that gets the conditions of the branch.
fn guard_operands(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::Case(mut case) = expr else { return Ok(Transformed::no(expr)) };
    let guard = |part: &mut Expr, earlier: &[(Box<Expr>, Box<Expr>)], own: Option<&Expr>| {
        let guarded = std::mem::take(part).transform_up(|mut expr| {
            if let Expr::InSubquery(InSubquery { expr: value, .. })
            | Expr::SetComparison(SetComparison { expr: value, .. }) = &mut expr
                && !matches!(**value, Expr::Column(_))
            {
                let branches =
                    earlier.iter().cloned().chain([(own.cloned().unwrap_or(lit(true)).into(), lit(true).into())]);
                **value = when(Expr::Case(Case::new(None, branches.collect(), None)), std::mem::take(value)).end()?;
            }
            Ok(Transformed::yes(expr))
        });
        guarded.data().map(|guarded| *part = guarded)
    };
    let mut earlier = Vec::new();
    for (when, then) in &mut case.when_then_expr {
        let own = case.expr.as_deref().map_or(Expr::clone(when), |operand| operand.clone().eq(Expr::clone(when)));
        if !earlier.is_empty() {
            guard(when, &earlier, None)?;
        }
        guard(then, &earlier, Some(&own))?;
        earlier.push((Box::new(own), Box::new(lit(false))));
    }
    case.else_expr.iter_mut().try_for_each(|otherwise| guard(otherwise, &earlier, None))?;
    Ok(Transformed::yes(Expr::Case(case)))
}

fn reads(expr: &Expr, plan: &LogicalPlan) -> bool {
    expr.column_refs().into_iter().any(|column| plan.schema().has_column(column))
}

/// Without the steps at the top that change neither whether there is a row nor, if `needs_values`, which values there are.
fn essence(plan: &LogicalPlan, needs_values: bool) -> &LogicalPlan {
    match plan {
        LogicalPlan::Distinct(Distinct::All(input))
        | LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. })
        | LogicalPlan::Sort(Sort { input, fetch: None, .. }) => essence(input, needs_values),
        LogicalPlan::Projection(step) if !needs_values => essence(&step.input, false),
        LogicalPlan::Limit(step) if !needs_values && keeps_first_row(step) => essence(&step.input, false),
        LogicalPlan::Aggregate(step) if !needs_values && has_plain_keys(step) => essence(&step.input, false),
        other => other,
    }
}
