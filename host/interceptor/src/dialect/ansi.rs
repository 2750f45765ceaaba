//! Spark's ANSI mode, applied once operands have their final types: overflow is an error, and
//! casts read and print values as Spark does.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast};
use datafusion::optimizer::AnalyzerRule;

use super::casts::spark_cast;
use super::functions::arithmetic::{ADD, MULTIPLY, REMAINDER, SUBTRACT};

#[derive(Debug)]
pub(super) struct Ansi;

impl AnalyzerRule for Ansi {
    fn name(&self) -> &str {
        "ansi"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| {
            let schema = merge_schema(&plan.inputs());
            let names = NamePreserver::new(&plan);
            plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(rewrite_all(expr, &schema)?.update_data(|expr| name.restore(expr)))
            })
        })
        .data()
    }
}

pub(super) fn rewrite_all(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| rewrite(expr, schema))
}

fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let replacement = match &expr {
        Expr::Cast(Cast { expr, field }) => spark_cast(expr, &expr.get_type(schema)?, field.data_type(), false)?,
        Expr::TryCast(TryCast { expr, field }) => spark_cast(expr, &expr.get_type(schema)?, field.data_type(), true)?,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
            let (data_type, other) = (left.get_type(schema)?, right.get_type(schema)?);
            let checked = match op {
                _ if data_type != other => None,
                Operator::Plus if data_type.is_integer() => Some(&ADD),
                Operator::Minus if data_type.is_integer() => Some(&SUBTRACT),
                Operator::Multiply if data_type.is_integer() => Some(&MULTIPLY),
                Operator::Modulo if data_type.is_floating() => Some(&REMAINDER),
                _ => None,
            };
            checked.map(|function| function.call([(**left).clone(), (**right).clone()]))
        }
        _ => None,
    };
    Ok(replacement.map_or(Transformed::no(expr), Transformed::yes))
}
