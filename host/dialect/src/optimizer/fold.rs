//! Computes constants, and drops the branches that they decide. It stands in for DataFusion's simplifier, whose many
//! rewrites cannot be chosen one by one, and some of which hold only for values that are not NULL.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{DocSection, Documentation, *};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::create_physical_expr;
use lakewarden_functions::scalar::native::Native;
use lakewarden_functions::scalar::postgres::Conversion;

use super::{Optimization, algebra};
use crate::ansi::map_expressions;

/// The libraries' functions that may rewrite their own calls. These cannot run in any other way.
const MAY_REWRITE: [&str; 9] = [
    "arrow_cast",
    "arrow_try_cast",
    "cast_to_type",
    "coalesce",
    "current_date",
    "current_time",
    "now",
    "time_trunc",
    "try_cast_to_type",
];

#[derive(Debug)]
pub(super) struct Simplify(pub(super) Optimization);

impl OptimizerRule for Simplify {
    fn name(&self) -> &str {
        "simplify"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // A scan's predicates were simplified before they got there.
        let is_plain = |expr: &Expr| matches!(expr, Expr::Column(_));
        if matches!(&plan, LogicalPlan::TableScan(_))
            || matches!(&plan, LogicalPlan::Projection(step) if step.expr.iter().all(is_plain))
        {
            return Ok(Transformed::no(plan));
        }
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(merge_schema(&plan.inputs())))
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time());
        let (simplifier, mut is_changed) = (Simplifier::within(context.build(), self.0), false);
        let plan = map_expressions(plan, |expr| {
            let simplified = simplifier.rewrite(expr)?.transform_data(|expr| simplifier.with_lambdas_compiled(expr))?;
            is_changed |= simplified.transformed;
            Ok(simplified.data)
        });
        Ok(Transformed::new_transformed(plan?, is_changed))
    }
}

pub struct Simplifier {
    pub context: SimplifyContext,
    pub properties: ExecutionProps,
    optimization: Optimization,
}

impl Simplifier {
    pub fn new(state: &SessionState, schema: DFSchemaRef, optimization: Optimization) -> Self {
        let context = SimplifyContext::builder()
            .with_schema(schema)
            .with_config_options(state.config_options().clone())
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        Self::within(context.build(), optimization)
    }

    /// Before the optimizer runs. It leaves the current time as it is.
    pub(crate) fn early(schema: DFSchemaRef) -> Self {
        Self::within(SimplifyContext::builder().with_schema(schema).build(), Optimization::Full)
    }

    fn within(context: SimplifyContext, optimization: Optimization) -> Self {
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(context.config_options().clone());
        Self { context, properties, optimization }
    }

    pub fn simplify(&self, expr: Expr) -> Result<Expr> {
        self.rewrite(expr.unalias()).data()
    }

    /// A lambda's variable is a position in its input, which DataFusion's rules do not change when they move it to another.
    fn with_lambdas_compiled(&self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_down(|expr| match expr {
            Expr::HigherOrderFunction(_) => self.compiled_call(expr).map(Transformed::yes),
            other => Ok(Transformed::no(other)),
        })
    }

    fn rewrite(&self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_up(|expr| self.node(expr))
    }

    /// The operands are simplified already.
    pub fn node(&self, mut expr: Expr) -> Result<Transformed<Expr>> {
        // The planner gives a call that uses a function's other name an alias.
        expr = expr.map_children(|operand| Ok(Transformed::no(operand.unalias()))).data()?;
        if let Expr::ScalarFunction(call) = &mut expr {
            let is_ours = call.func.inner().is::<Native>()
                || call.func.documentation().is_some_and(|own| std::ptr::eq(own, &*SQL_FUNCTION))
                || call.func.inner().is::<Conversion>();
            if is_ours || MAY_REWRITE.contains(&call.name()) {
                match call.func.simplify(std::mem::take(&mut call.args), &self.context)? {
                    ExprSimplifyResult::Simplified(other) => return self.simplify(other).map(Transformed::yes),
                    ExprSimplifyResult::Original(arguments) => call.args = arguments,
                }
            }
        }
        if let Some(value) = self.constant(&expr) {
            return Ok(Transformed::yes(lit(value)));
        }
        let decided = self.decided(expr)?;
        if self.optimization == Optimization::None || decided.transformed {
            return Ok(decided);
        }
        algebra::rewrite(decided.data, self)
    }

    /// One that fails is left to do so when a row needs it.
    fn constant(&self, expr: &Expr) -> Option<ScalarValue> {
        use Expr::*;
        let mut is_constant = match expr {
            ScalarFunction(call) => call.func.signature().volatility != Volatility::Volatile,
            BinaryExpr(_) | Like(_) | Between(_) | Case(_) | Cast(_) | TryCast(_) | InList(_) | Not(_)
            | Negative(_) => true,
            IsNull(_) | IsNotNull(_) | IsTrue(_) | IsNotTrue(_) | IsFalse(_) | IsNotFalse(_) => true,
            _ => false,
        };
        let operands = expr.apply_children(|operand| {
            is_constant &= matches!(operand, Literal(..));
            Ok(if is_constant { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        });
        operands.ok().filter(|_| is_constant)?;
        let (no_columns, options) = (DFSchema::empty(), RecordBatchOptions::new().with_row_count(Some(1)));
        let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options).ok()?;
        let compiled = create_physical_expr(expr, &no_columns, &self.properties, &PhysicalPlanningContext::default());
        let value = match compiled.ok()?.evaluate(&row).ok()? {
            ColumnarValue::Scalar(value) => value,
            ColumnarValue::Array(values) if values.len() == 1 => ScalarValue::try_from_array(&values, 0).ok()?,
            ColumnarValue::Array(_) => return None,
        };
        let planned = expr.get_type(&no_columns).ok()?;
        if value.data_type() == planned { Some(value) } else { value.cast_to(&planned).ok() }
    }

    fn decided(&self, expr: Expr) -> Result<Transformed<Expr>> {
        let truth = |expr: &Expr| match expr {
            Expr::Literal(ScalarValue::Boolean(value), _) => Some(*value),
            Expr::Literal(ScalarValue::Null, _) => Some(None),
            _ => None,
        };
        Ok(Transformed::yes(match expr {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
                if let Some(value) = truth(&left).flatten().or(truth(&right).flatten()) =>
            {
                let other = if truth(&left) == Some(Some(value)) { right } else { left };
                if value == (op == Operator::Or) { lit(value) } else { *other }
            }
            Expr::Case(Case { expr: None, when_then_expr: branches, else_expr: mut otherwise })
                if branches.iter().any(|(when, _)| truth(when).is_some()) =>
            {
                let data_type = branches.first().map(|(_, then)| self.context.get_data_type(then)).transpose()?;
                let mut open = Vec::new();
                for (when, then) in branches {
                    match truth(&when) {
                        None => open.push((when, then)),
                        Some(Some(true)) => {
                            otherwise = Some(then);
                            break;
                        }
                        Some(_) => {}
                    }
                }
                match (otherwise, data_type) {
                    (otherwise, _) if !open.is_empty() => Expr::Case(Case::new(None, open, otherwise)),
                    (Some(only), _) => *only,
                    (None, data_type) => {
                        lit(data_type.map_or(Ok(ScalarValue::Null), |of| ScalarValue::try_new_null(&of))?)
                    }
                }
            }
            Expr::Cast(Cast { expr, field }) if self.context.get_data_type(&expr)? == *field.data_type() => *expr,
            other => return Ok(Transformed::no(other)),
        }))
    }
}

/// A user's SQL function gives this as its documentation, by which it is known here and may rewrite its own calls.
pub static SQL_FUNCTION: LazyLock<Documentation> =
    LazyLock::new(|| Documentation::builder(DocSection::default(), "A function from CREATE FUNCTION", "").build());
