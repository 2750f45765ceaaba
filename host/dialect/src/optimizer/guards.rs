//! Keeps from DataFusion's rules the plans that they rewrite wrongly.

use std::sync::Arc;

use datafusion::arrow::compute::is_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::*;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use lakewarden_functions::budget;
use lakewarden_functions::lengths::without_padding;
use lakewarden_functions::scalar::native::{Native, argument, as_is, first_type};

use super::algebra::with_constant_on_the_right;

/// A rule, and what makes a node fit for it. If that gives false, the rule skips the node.
#[derive(Debug)]
pub(super) struct Guarded<R>(pub(super) R, pub(super) fn(&mut LogicalPlan) -> Result<bool>);

impl<R: OptimizerRule> OptimizerRule for Guarded<R> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, mut plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        budget::check()?;
        if (self.1)(&mut plan)? { self.0.rewrite(plan, config) } else { Ok(Transformed::no(plan)) }
    }
}

/// NULL becomes some value of the type.
static OR_ANY: Native = Native::strict("or_any", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    Ok(zip(&is_null(values)?, &ScalarValue::new_default(values.data_type())?.to_scalar()?, values)?)
});

/// DataFusion's own has one name for `x` and for a cast of `x`, and a join cannot have two keys of one name.
static IS_NULL: Native = Native::strict(
    "is_null",
    as_is,
    |_| Ok(DataType::Boolean),
    |arguments| Ok(Arc::new(is_null(argument(arguments, 0)?)?)),
);

/// DataFusion makes a whole join null-safe for one `<=>`, and then mixes its keys with those of other joins and filters.
/// So each `<=>` in a join's condition is written with `=`.
pub(super) fn plain_equalities(plan: &mut LogicalPlan) -> Result<bool> {
    let is_null_safe =
        |part: &Expr| matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::IsNotDistinctFrom, .. }));
    let LogicalPlan::Join(Join { left, right, filter: Some(condition), .. }) = plan else { return Ok(true) };
    if !split_conjunction(condition).into_iter().any(is_null_safe) {
        return Ok(true);
    }
    let schema = merge_schema(&[left, right]);
    let rewritten = split_conjunction_owned(std::mem::take(condition)).into_iter().map(|part| {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::IsNotDistinctFrom, right }) = &part else {
            return Ok(part);
        };
        let data_type = left.get_type(&schema)?;
        if data_type.is_nested() || data_type.is_null() || part.is_volatile() {
            return Ok(part.is_true());
        }
        let (left, right) = (Expr::clone(left), Expr::clone(right));
        Ok(OR_ANY
            .call([left.clone()])
            .eq(OR_ANY.call([right.clone()]))
            .and(IS_NULL.call([left]).eq(IS_NULL.call([right]))))
    });
    *condition = conjunction(rewritten.collect::<Result<Vec<_>>>()?).unwrap_or(lit(true));
    Ok(true)
}

/// An aggregate without `GROUP BY` has a row even over none, and DataFusion would push a filter that reads no column below it.
pub(super) fn fit_to_push(plan: &mut LogicalPlan) -> Result<bool> {
    let mut below = &*plan;
    while let LogicalPlan::Filter(filter) = below {
        below = &filter.input;
    }
    let is_plain = |key: &Expr| !matches!(key, Expr::GroupingSet(_));
    if matches!(below, LogicalPlan::Aggregate(step) if !step.group_expr.iter().any(is_plain)) {
        return Ok(false);
    }
    constants_on_the_right(plan)
}

/// While it pushes a filter down, DataFusion drops the bounds that it takes for the weaker ones. It is right only if each
/// has its constant on the right, and that is not NULL. A projection on the way can have changed both.
fn constants_on_the_right(plan: &mut LogicalPlan) -> Result<bool> {
    if let LogicalPlan::Filter(filter) = plan {
        // Only now, below the projection that pads it, does a `CHAR` column show in the filter.
        let predicate = std::mem::take(&mut filter.predicate).transform_up(|test| Ok(without_padding(test))).data()?;
        let parts = split_conjunction_owned(predicate).into_iter();
        filter.predicate = conjunction(parts.map(with_constant_on_the_right)).unwrap_or(lit(true));
        if matches!(*filter.input, LogicalPlan::Filter(_)) {
            constants_on_the_right(Arc::make_mut(&mut filter.input))?;
        }
    }
    Ok(true)
}

/// Beside `count(DISTINCT x)`, DataFusion would sum in two steps, which gives a decimal another type.
pub(super) fn only_distinct_calls(plan: &mut LogicalPlan) -> Result<bool> {
    let is_distinct = |call: &Expr| matches!(call, Expr::AggregateFunction(call) if call.params.distinct);
    Ok(matches!(plan, LogicalPlan::Aggregate(step) if step.aggr_expr.iter().all(is_distinct)))
}

/// For a rule that is guarded only so that a cancel reaches it.
pub(super) fn any_plan(_: &mut LogicalPlan) -> Result<bool> {
    Ok(true)
}
