//! Aggregate and window functions, where DataFusion's differ from Spark's.

pub(crate) mod collected;
mod extremes;
mod fold;
mod frames;
mod sliding;
mod totals;

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable};

use self::extremes::NestedExtreme;
use self::frames::Recomputed;
use self::totals::Total;
use super::ordering::normalize;

pub fn all() -> [Arc<AggregateUDF>; 3] {
    [Total::Sum.udf(), Total::PostgresSum.udf(), Total::Avg.udf()]
}

fn first_type(arguments: &[Expr], schema: &DFSchema) -> Result<DataType> {
    arguments.first().map_or(Ok(DataType::Null), |first| first.get_type(schema))
}

/// Makes a call compare its values as Spark does.
pub fn for_arguments(
    function: &mut Arc<AggregateUDF>,
    arguments: &mut [Expr],
    is_distinct: bool,
    schema: &DFSchema,
) -> Result<()> {
    let given = first_type(arguments, schema)?;
    let (is_float, nested) =
        (given.is_floating(), |wanted| Arc::new(AggregateUDF::new_from_impl(NestedExtreme(wanted))));
    match function.name() {
        "min" if is_float => *function = Total::Min.udf(),
        "max" if is_float => *function = Total::Max.udf(),
        "min" if given.is_nested() => *function = nested(Ordering::Less),
        "max" if given.is_nested() => *function = nested(Ordering::Greater),
        name if is_distinct
            || matches!(name, "min" | "max" | "median" | "percentile_cont" | "collect_set" | "approx_distinct") =>
        {
            arguments.iter_mut().try_for_each(|argument| normalize(argument, schema).map(drop))?;
        }
        _ => {}
    }
    Ok(())
}

/// DataFusion takes a row that leaves the frame out of the result again. That is exact only for its `count`, `min` and
/// `max`, and for ours. A result that collects its frame must also be kept within the memory limit.
pub fn for_frame(function: &mut Arc<AggregateUDF>, call: &WindowFunctionParams) {
    let can_retract = !call.distinct && matches!(function.name(), "count" | "sum" | "pg_sum" | "avg" | "min" | "max");
    let collects = ["collect_", "array_agg", "string_agg"].iter().any(|part| function.name().contains(part));
    if (collects || !can_retract && !call.window_frame.is_ever_expanding()) && !function.inner().is::<Recomputed>() {
        *function = Arc::new(AggregateUDF::new_from_impl(Recomputed(function.clone())));
    }
}
