//! Inside an array or struct, Spark's NULL is the least value and PostgreSQL's the greatest. Only the types tell that a
//! statement orders such values, so the PostgreSQL port cannot respell it, and it is refused here.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator};
use lakewarden_functions::nested::map_parts;
use lakewarden_functions::scalar::native::{Native, argument, as_is, first_type};

use super::ansi::map_expressions;
use super::planner::Names;

/// What becomes of a query that orders arrays or structs. The relations that it names keep their own meaning.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ArrayOrder {
    #[default]
    Sparks,
    /// It fails on one that holds a NULL.
    WithoutNulls,
    /// For a body that is stored, and then read on any port.
    Refused,
}

const ADVICE: &str = "PostgreSQL and Databricks compare a NULL inside an array or row differently. Use its parts, as \
    in try_element_at(a, 1), try_element_at(a, 2).";

pub(crate) static WITHOUT_NULLS: Native = Native::strict("without_nulls", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    require_no_nulls_in(values).map(|()| values.clone())
});

fn require_no_nulls_in(values: &ArrayRef) -> Result<()> {
    let (is_struct, absent) = match values.data_type() {
        DataType::Struct(_) => (true, values.null_count()),
        DataType::List(_) => (false, 0),
        _ => return Ok(()),
    };
    let present = || (0..values.len()).filter(|row| values.is_valid(*row));
    // Items can lie under a NULL array.
    if !is_struct && values.null_count() > 0 {
        return present().try_for_each(|row| require_no_nulls_in(&values.slice(row, 1)));
    }
    let check = |_: usize, part: &ArrayRef| match part.logical_null_count() > absent {
        true => not_impl_err!("{ADVICE}"),
        false => require_no_nulls_in(part).map(|()| part.clone()),
    };
    map_parts(values, values.data_type(), check).map(drop)
}

/// Runs before coercion, while the plans of the relations are still those in `names`.
pub(crate) fn check(plan: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    if names.array_order == ArrayOrder::Sparks {
        return Ok(plan);
    }
    let checked = plan.transform_down_with_subqueries(|mut plan| {
        if names.relations.values().any(|relation| *relation == plan) {
            return Ok(Transformed::new(plan, false, TreeNodeRecursion::Jump));
        }
        let schema = merge_schema(&plan.inputs());
        let keys = match &mut plan {
            LogicalPlan::Sort(sort) => sort.expr.iter_mut().collect(),
            LogicalPlan::Distinct(Distinct::On(step)) => step.sort_expr.iter_mut().flatten().collect(),
            _ => Vec::new(),
        };
        keys.into_iter().try_for_each(|key| guard(&mut key.expr, &schema, names.array_order))?;
        let orders = |expr: &Expr| expr.exists(|expr| Ok(may_order(expr)));
        let mut is_affected = false;
        plan.apply_expressions(|expr| {
            is_affected |= orders(expr)?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !is_affected {
            return Ok(Transformed::yes(plan));
        }
        let guarded = |mut expr: Expr| {
            ordered(&mut expr).into_iter().try_for_each(|operand| guard(operand, &schema, names.array_order))?;
            Ok(Transformed::yes(expr))
        };
        map_expressions(plan, |expr| expr.transform_up(guarded).data()).map(Transformed::yes)
    });
    checked.data()
}

fn is_inequality(operator: Operator) -> bool {
    matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}

fn may_order(expr: &Expr) -> bool {
    match expr {
        // Unlike two arrays, two rows such as `(a, b)` are not equal in their NULLs.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::NotEq, .. }) => {
            matches!(&**left, Expr::ScalarFunction(call) if call.name() == "struct")
        }
        Expr::BinaryExpr(BinaryExpr { op, .. }) => is_inequality(*op),
        Expr::ScalarFunction(call) => matches!(call.name(), "greatest" | "least"),
        other => matches!(other, Expr::Between(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_)),
    }
}

/// The operands whose order an expression depends on.
fn ordered(expr: &mut Expr) -> Vec<&mut Expr> {
    if !may_order(expr) {
        return Vec::new();
    }
    let (is_extreme, arguments, keys) = match expr {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => return vec![left, right],
        Expr::Between(test) => return vec![&mut test.expr, &mut test.low, &mut test.high],
        Expr::ScalarFunction(call) => return call.args.iter_mut().collect(),
        Expr::AggregateFunction(call) => {
            (matches!(call.func.name(), "min" | "max"), &mut call.params.args, &mut call.params.order_by)
        }
        Expr::WindowFunction(call) => {
            let is_extreme = matches!(call.fun.name(), "min" | "max");
            let window = &mut call.params;
            (is_extreme, &mut window.args, &mut window.order_by)
        }
        _ => return Vec::new(),
    };
    arguments.iter_mut().filter(|_| is_extreme).chain(keys.iter_mut().map(|key| &mut key.expr)).collect()
}

fn guard(operand: &mut Expr, schema: &DFSchema, order: ArrayOrder) -> Result<()> {
    if operand.get_type(schema).is_ok_and(|data_type| data_type.is_nested()) {
        if order == ArrayOrder::Refused {
            return not_impl_err!("{ADVICE}");
        }
        *operand = WITHOUT_NULLS.call([std::mem::take(operand)]);
    }
    Ok(())
}
