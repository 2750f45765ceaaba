//! Aggregate and window functions, where DataFusion's differ from Spark's.

mod calls;
mod fold;
mod frames;
mod totals;

use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable};

pub(super) use self::calls::{check_call, with_spark_result};
use self::frames::Recomputed;
use self::totals::Total;
use super::ordering::normalize;

pub(super) fn all() -> [Arc<AggregateUDF>; 2] {
    [Total::Sum.udf(), Total::Avg.udf()]
}

/// Makes a call fit the floats that it may get.
pub(super) fn for_arguments(
    function: &mut Arc<AggregateUDF>,
    arguments: &mut [Expr],
    is_distinct: bool,
    schema: &DFSchema,
) -> Result<()> {
    let is_float =
        arguments.first().map(|first| first.get_type(schema)).transpose()?.is_some_and(|of| of.is_floating());
    match function.name() {
        "min" if is_float => *function = Total::Min.udf(),
        "max" if is_float => *function = Total::Max.udf(),
        name if is_distinct
            || matches!(name, "min" | "max" | "median" | "percentile_cont" | "collect_set" | "approx_distinct") =>
        {
            arguments.iter_mut().try_for_each(|argument| normalize(argument, schema).map(drop))?;
        }
        _ => {}
    }
    Ok(())
}

/// DataFusion takes a row that leaves the frame out of the result again. That is exact only for some functions.
pub(super) fn for_frame(
    function: &mut Arc<AggregateUDF>,
    call: &WindowFunctionParams,
    schema: &DFSchema,
) -> Result<()> {
    let is_float =
        call.args.first().map(|first| first.get_type(schema)).transpose()?.is_some_and(|of| of.is_floating());
    let can_retract = !call.distinct
        && match function.name() {
            "count" => true,
            "sum" | "avg" | "min" | "max" => !is_float,
            _ => false,
        };
    if !can_retract && !call.window_frame.is_ever_expanding() && !function.inner().is::<Recomputed>() {
        *function = Arc::new(AggregateUDF::new_from_impl(Recomputed(function.clone())));
    }
    Ok(())
}
