//! Spark's meanings, applied once operands have their final types: its casts, its order of floats, and its window frames.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::*;
use datafusion::optimizer::AnalyzerRule;
use lakewarden_functions::aggregates::{for_arguments, for_frame};
use lakewarden_functions::casts::spark_cast;
use lakewarden_functions::coercion::is_comparison;
use lakewarden_functions::ordering::{flatten_sort_key, normalize};

use datafusion::arrow::datatypes::DataType;
use lakewarden_formats::variant_cast;
use lakewarden_functions::scalar::arithmetic::SUBTRACT;

use super::short_circuit::{protect, protect_arguments};
use crate::registry::REGISTRY;

#[derive(Debug)]
pub(crate) struct Ansi;

impl AnalyzerRule for Ansi {
    fn name(&self) -> &str {
        "ansi"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| {
            let schema = merge_schema(&plan.inputs());
            let plan = map_expressions(plan, |expr| rewrite_all(expr, &schema))?;
            normalize_keys(plan, &schema).map(Transformed::yes)
        })
        .data()
    }
}

/// Changes a node's expressions, and keeps the names of its columns.
pub fn map_expressions(plan: LogicalPlan, mut change: impl FnMut(Expr) -> Result<Expr>) -> Result<LogicalPlan> {
    let is_named = !matches!(plan, LogicalPlan::Sort(_) | LogicalPlan::Values(_));
    let names = NamePreserver::new(&plan);
    let mut named = |expr: Expr| {
        let name = is_named.then(|| names.save(&expr));
        let changed = change(expr)?;
        Ok(Transformed::yes(if let Some(name) = name { name.restore(changed) } else { changed }))
    };
    let changed = plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut named),
        _ => named(expr),
    });
    changed.data()
}

pub(crate) fn rewrite_all(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| rewrite(expr, schema).map(Transformed::yes)).data()
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_try = matches!(expr, Expr::TryCast(_));
    let compared: Vec<&mut Expr> = match &mut expr {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            let (from, to) = (value.get_type(schema)?, field.data_type());
            let own = variant_cast(value, &from, to, is_try)?.or(days_between(value, to, schema)?);
            return Ok(own.map_or_else(|| spark_cast(value, &from, to, is_try), |own| Ok(Some(own)))?.unwrap_or(expr));
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => vec![left, right],
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            protect(left, *op, right, schema)?;
            Vec::new()
        }
        Expr::Between(test) => vec![&mut test.expr, &mut test.low, &mut test.high],
        Expr::InList(test) => [&mut *test.expr].into_iter().chain(&mut test.list).collect(),
        Expr::Case(Case { expr: Some(operand), when_then_expr: branches, .. }) => {
            [&mut **operand].into_iter().chain(branches.iter_mut().map(|(when, _)| &mut **when)).collect()
        }
        Expr::AggregateFunction(call) => {
            // With DISTINCT, they must stay what the call is ordered by.
            if !call.params.distinct || call.params.order_by.is_empty() {
                protect_arguments(call.params.filter.as_deref(), &mut call.params.args, schema)?;
            }
            for_arguments(&mut call.func, &mut call.params.args, call.params.distinct, schema)?;
            call.params.order_by.iter_mut().map(|key| &mut key.expr).collect()
        }
        Expr::WindowFunction(call) => {
            let window = &mut call.params;
            if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun {
                protect_arguments(window.filter.as_deref(), &mut window.args, schema)?;
                for_arguments(function, &mut window.args, window.distinct, schema)?;
                for_frame(function, window);
            }
            window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|key| &mut key.expr)).collect()
        }
        _ => Vec::new(),
    };
    compared.into_iter().try_for_each(|operand| normalize(operand, schema).map(drop))?;
    Ok(expr)
}

/// `CAST(end - start AS INT)`. An interval's type does not tell its unit, and that of two dates is the day.
fn days_between(value: &Expr, to: &DataType, schema: &DFSchema) -> Result<Option<Expr>> {
    Ok(match (value, REGISTRY.scalar.get("datediff")) {
        (Expr::ScalarFunction(call), Some(datediff))
            if SUBTRACT.is_called_by(value)
                && matches!(to, DataType::Int32 | DataType::Int64)
                && call.args.iter().all(|date| date.get_type(schema).is_ok_and(|of| of == DataType::Date32)) =>
        {
            Some(cast(datediff.call(call.args.clone()), to.clone()))
        }
        _ => None,
    })
}

/// What a node sorts, groups or joins by.
fn normalize_keys(mut plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let named = |key: &mut Expr| {
        let name = NamePreserver::new_for_projection().save(key);
        let is_changed = normalize(key, schema)?;
        if is_changed {
            *key = name.restore(std::mem::take(key));
        }
        Result::<_>::Ok(is_changed)
    };
    match &mut plan {
        LogicalPlan::Sort(sort) => {
            for key in &mut sort.expr {
                flatten_sort_key(&mut key.expr, schema)?;
                normalize(&mut key.expr, schema)?;
            }
        }
        LogicalPlan::Aggregate(step) => {
            let keys = step.group_expr.iter_mut().flat_map(|key| match key {
                Expr::GroupingSet(GroupingSet::Rollup(keys) | GroupingSet::Cube(keys)) => keys.iter_mut().collect(),
                Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => sets.iter_mut().flatten().collect(),
                key => vec![key],
            });
            keys.into_iter().try_for_each(|key| named(key).map(drop))?;
        }
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                normalize(left, join.left.schema())?;
                normalize(right, join.right.schema())?;
            }
        }
        LogicalPlan::Distinct(Distinct::All(rows)) => {
            let mut columns: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
            if columns.iter_mut().map(named).collect::<Result<Vec<_>>>()?.contains(&true) {
                *rows = Arc::new(LogicalPlan::Projection(Projection::try_new(columns, rows.clone())?));
            }
        }
        LogicalPlan::Distinct(Distinct::On(step)) => {
            let keys = step.on_expr.iter_mut().chain(step.sort_expr.iter_mut().flatten().map(|key| &mut key.expr));
            keys.into_iter().try_for_each(|key| normalize(key, schema).map(drop))?;
        }
        _ => {}
    }
    Ok(plan)
}
