//! `EXCEPT ALL` and `INTERSECT ALL`. DataFusion answers them with semi and anti joins, which miscount duplicates.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit, when};
use lakewarden_policies::sql::ast::{SetExpr, SetOperator};

use super::Planning;
use super::generators::unnested;
use crate::registry::REGISTRY;
use crate::syntax::build::{derived, query};

const SIDES: [&str; 2] = ["__on_left", "__on_right"];

/// Counts each distinct row on both sides, and repeats it as often as is left.
pub(super) fn plan(planning: &mut Planning, op: SetOperator, sides: [SetExpr; 2]) -> Result<LogicalPlan> {
    let [left, right] = sides.map(|side| planning.context.plan(derived(query(side), None)));
    let (left, right) = (left?, right?);
    let outputs = left.schema().columns();
    if outputs.len() != right.schema().fields().len() {
        return plan_err!("Both sides of {op} ALL need the same number of columns.");
    }
    let names: Vec<_> = (0..outputs.len()).map(|position| format!("__value_{position}")).collect();
    let marked = |side: LogicalPlan, own: &str| {
        let values =
            side.schema().columns().into_iter().zip(&names).map(|(column, name)| Expr::Column(column).alias(name));
        let marks =
            SIDES.map(|name| lit(datafusion::common::ScalarValue::Boolean((name == own).then_some(true))).alias(name));
        LogicalPlanBuilder::from(side).project(values.chain(marks))
    };
    let [on_left, on_right] = SIDES;
    let both = marked(left, on_left)?.union(marked(right, on_right)?.build()?)?;
    let counts = ["__left", "__right"];
    let counted = both.aggregate(
        names.iter().map(ident),
        SIDES.into_iter().zip(counts).map(|(side, name)| count(ident(side)).alias(name)),
    )?;
    let [left, right] = counts.map(ident);
    let times = match op {
        SetOperator::Intersect => when(left.clone().lt(right.clone()), left).otherwise(right)?,
        _ => left - right,
    };
    let repeat =
        REGISTRY.scalar.get("array_repeat").ok_or_else(|| plan_datafusion_err!("There is no array_repeat."))?;
    let (rows, _) = unnested(counted.build()?, repeat.call(vec![lit(true), times]))?;
    let values = names.iter().zip(outputs).map(|(own, output)| ident(own).alias(output.name));
    LogicalPlanBuilder::from(rows).project(values)?.build()
}
