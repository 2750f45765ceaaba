//! Runs a plan's conditions and computed columns as they were written.
//!
//! Each is compiled before the optimizer runs, which then sees only a call on some columns. So no rule, however wrong, can make
//! one true for a further row. A simple copy of each condition stands beside it, by which scans skip files and joins find
//! their keys. The copy can only drop rows, and the original still runs on those that it leaves.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, LogicalPlan, Operator, *};
use datafusion::physical_plan::ExecutionPlan;
use lakewarden_dialect::{Optimization, Simplifier, map_expressions};
use lakewarden_functions::casts::is_exact;
use lakewarden_functions::coercion::is_comparison;
use lakewarden_functions::lengths::{PAD, UNPAD};
use lakewarden_functions::scalar::native::OPAQUE;

/// The plan with its final meanings, ready for [`physical`].
pub(crate) fn sealed(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let analyzed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let seal_node = |plan: LogicalPlan| {
        let is_condition = match &plan {
            LogicalPlan::Filter(_) | LogicalPlan::Join(Join { filter: Some(_), .. }) => true,
            LogicalPlan::Projection(step) if !step.expr.iter().all(is_plain) => false,
            _ => return Ok(Transformed::no(plan)),
        };
        let sealer = Sealer { state, schema: Arc::new(merge_schema(&plan.inputs())) };
        Ok(Transformed::yes(match plan {
            LogicalPlan::Join(mut join) => {
                join.filter = join.filter.map(|condition| sealer.condition(condition)).transpose()?;
                LogicalPlan::Join(join)
            }
            _ => map_expressions(plan, |expr| if is_condition { sealer.condition(expr) } else { sealer.value(expr) })?,
        }))
    };
    analyzed.transform_up_with_subqueries(seal_node).data()
}

pub(crate) async fn physical(sealed: LogicalPlan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
    let optimized = state.optimizer().optimize(sealed, state, |_, _| {})?;
    state.query_planner().create_physical_plan(&optimized, state).await
}

/// Whether it leaves nothing to rewrite.
fn is_plain(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_plain(&alias.expr),
        Expr::ScalarFunction(call)
            if [&OPAQUE, &PAD, &UNPAD].iter().any(|own| own.is_called_by(expr)) || expr.is_volatile_node() =>
        {
            call.args.iter().all(is_plain)
        }
        other => matches!(other, Expr::Column(_) | Expr::Literal(..)),
    }
}

struct Sealer<'a> {
    state: &'a SessionState,
    schema: DFSchemaRef,
}

impl Sealer<'_> {
    fn condition(&self, condition: Expr) -> Result<Expr> {
        let mut parts = Vec::new();
        for part in split_conjunction_owned(condition) {
            match &part {
                _ if is_plain(&part) || part.is_volatile() => {}
                Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right })
                    if left.any_column_refs() && right.any_column_refs() =>
                {
                    parts.push(binary_expr(self.value(Expr::clone(left))?, *op, self.value(Expr::clone(right))?));
                }
                _ => {
                    let simplifier = Simplifier::new(self.state, self.schema.clone(), Optimization::Full);
                    parts.extend(simple_part(&simplifier.simplify(part.clone())?, &self.schema));
                }
            }
            parts.push(self.value(part)?);
        }
        Ok(conjunction(parts).unwrap_or(lit(true)))
    }

    fn value(&self, expr: Expr) -> Result<Expr> {
        let simplifier = Simplifier::new(self.state, self.schema.clone(), Optimization::None);
        let expr = simplifier.simplify(expr)?;
        if is_plain(&expr) {
            return Ok(expr);
        }
        simplifier.compiled_call(expr)
    }
}

/// Comparisons of columns and constants that hold wherever `condition` does. They cannot fail.
fn simple_part(condition: &Expr, schema: &DFSchema) -> Option<Expr> {
    let is_operand = |expr: &Expr| match expr {
        Expr::Cast(Cast { expr: column, field }) => {
            column.try_as_col().is_some() && column.get_type(schema).is_ok_and(|own| is_exact(&own, field.data_type()))
        }
        other => matches!(other, Expr::Column(_) | Expr::Literal(..)),
    };
    let is_simple = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => {
                return conjunction([left, right].into_iter().filter_map(|side| simple_part(side, schema)));
            }
            Operator::Or => return Some(simple_part(left, schema)?.or(simple_part(right, schema)?)),
            Operator::IsNotDistinctFrom if let Some(constant) = right.as_literal().filter(|_| is_operand(left)) => {
                let left = Expr::clone(left);
                return Some(if constant.is_null() { left.is_null() } else { left.eq(Expr::clone(right)) });
            }
            _ => is_comparison(*op) && is_operand(left) && is_operand(right),
        },
        Expr::InList(test) => is_operand(&test.expr) && test.list.iter().all(|item| item.as_literal().is_some()),
        Expr::Like(test) => is_operand(&test.expr) && test.pattern.as_literal().is_some(),
        Expr::IsNull(operand) | Expr::IsNotNull(operand) | Expr::Not(operand) => is_operand(operand),
        other => is_operand(other),
    };
    is_simple.then(|| condition.clone())
}
