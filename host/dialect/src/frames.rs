//! The offsets of `RANGE` frames over dates and timestamps. DataFusion would read a bare number as seconds.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits};

use crate::ansi::map_expressions;

/// Before coercion, when each offset is still the text that was written.
pub(crate) fn count_in_days(plan: LogicalPlan) -> Result<LogicalPlan> {
    let step = |plan: LogicalPlan| {
        let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
        let schema = window.input.schema().clone();
        map_expressions(plan, |expr| expr.transform_up(|expr| in_days(expr, &schema)).data()).map(Transformed::yes)
    };
    plan.transform_up_with_subqueries(step).data()
}

fn in_days(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let frame = &mut call.params.window_frame;
    let Some(key) = call.params.order_by.first().filter(|_| frame.units == WindowFrameUnits::Range) else {
        return Ok(Transformed::no(expr));
    };
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        if let WindowFrameBound::Preceding(ScalarValue::Utf8(Some(offset)))
        | WindowFrameBound::Following(ScalarValue::Utf8(Some(offset))) = bound
            && offset.parse::<f64>().is_ok()
        {
            match key.expr.get_type(schema)? {
                DataType::Date32 if offset.parse::<i32>().is_ok() => *offset += " days",
                of if of.is_temporal() => {
                    return plan_err!("This frame needs an interval, as in RANGE INTERVAL 1 HOUR PRECEDING.");
                }
                _ => {}
            }
        }
    }
    Ok(Transformed::yes(expr))
}
