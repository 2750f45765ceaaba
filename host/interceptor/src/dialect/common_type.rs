//! The types that Spark gives to mixed operands, where DataFusion would pick one that loses values.
//!
//! DataFusion turns a double beside a decimal into a decimal, and a timestamp beside a date into nanoseconds, which
//! end in 2262. These casts go in before its own coercion, which then finds nothing to do.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::*;

use super::types::timestamp;

/// `None` where DataFusion's choice is right.
fn common_type(types: &[DataType]) -> Option<DataType> {
    let types: Vec<_> = types.iter().filter(|data_type| !data_type.is_null()).collect();
    let first = *types.first().filter(|first| types.iter().any(|other| other != *first))?;
    let find = |wanted: fn(&DataType) -> bool| types.iter().copied().find(|data_type| wanted(data_type)).cloned();
    if types.iter().all(|data_type| data_type.is_numeric()) {
        find(DataType::is_floating).map(|_| DataType::Float64)
    } else if types
        .iter()
        .all(|data_type| data_type.is_string() || matches!(data_type, DataType::Date32 | DataType::Timestamp(..)))
    {
        let zoned = find(|data_type| matches!(data_type, DataType::Timestamp(_, Some(_)))).map(|_| timestamp());
        zoned
            .or(find(|data_type| matches!(data_type, DataType::Timestamp(..))))
            .or(find(|data_type| *data_type == DataType::Date32))
    } else {
        // DataFusion would match these fields by name, and Spark does by position.
        let names = |data_type: &DataType| {
            if let DataType::Struct(fields) = data_type {
                fields.iter().map(|field| field.name().clone()).collect()
            } else {
                Vec::new()
            }
        };
        types.iter().any(|other| !names(first).is_empty() && names(other) != names(first)).then(|| first.clone())
    }
}

fn unify<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    let operands: Vec<_> = operands.into_iter().collect();
    let types = operands.iter().map(|operand| operand.get_type(schema)).collect::<Result<Vec<_>>>()?;
    if let Some(common) = common_type(&types) {
        for (operand, _) in operands.into_iter().zip(types).filter(|(_, data_type)| *data_type != common) {
            *operand = cast(std::mem::take(operand), common.clone());
        }
    }
    Ok(())
}

/// Casts a plan's columns, and keeps their names.
fn with_types(plan: Arc<LogicalPlan>, types: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    if types.iter().all(Option::is_none) {
        return Ok(plan);
    }
    let columns = plan.schema().columns().into_iter().zip(types).map(|(column, data_type)| match data_type {
        Some(data_type) => {
            cast(Expr::Column(column.clone()), data_type.clone()).alias_qualified(column.relation, column.name)
        }
        None => Expr::Column(column),
    });
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), plan)?)))
}

pub(super) fn unify_expression(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        match &mut expr {
            // Date arithmetic has rules of its own.
            Expr::BinaryExpr(BinaryExpr { op, right, .. })
                if op.is_logic_operator() || (op.is_numerical_operators() && !right.get_type(schema)?.is_numeric()) => {
            }
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) => unify([&mut **left, right], schema)?,
            Expr::Between(test) => unify([&mut *test.expr, &mut test.low, &mut test.high], schema)?,
            Expr::InList(test) => unify([&mut *test.expr].into_iter().chain(&mut test.list), schema)?,
            Expr::Case(Case { expr: operand, when_then_expr: branches, else_expr: otherwise }) => {
                unify(
                    operand.as_deref_mut().into_iter().chain(branches.iter_mut().map(|(when, _)| &mut **when)),
                    schema,
                )?;
                unify(branches.iter_mut().map(|(_, then)| &mut **then).chain(otherwise.as_deref_mut()), schema)?;
            }
            Expr::ScalarFunction(call) if matches!(call.name(), "array" | "make_array") => {
                unify(&mut call.args, schema)?
            }
            Expr::InSubquery(InSubquery { expr: value, subquery, .. }) => {
                subquery.subquery = Arc::new(unify_plan(LogicalPlan::clone(&subquery.subquery))?);
                let listed = subquery.subquery.schema().fields().iter().map(|field| field.data_type().clone());
                if let Some(common) = common_type(&listed.chain([value.get_type(schema)?]).collect::<Vec<_>>()) {
                    *subquery = expr_schema::cast_subquery(subquery.clone(), &common)?;
                    **value = cast(std::mem::take(value), common);
                }
            }
            Expr::Exists(expr::Exists { subquery, .. }) | Expr::ScalarSubquery(subquery) => {
                subquery.subquery = Arc::new(unify_plan(LogicalPlan::clone(&subquery.subquery))?);
            }
            _ => {}
        }
        Ok(Transformed::yes(expr))
    })
}

pub(super) fn unify_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up(|plan| {
        let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
        let unified = plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(unify_expression(expr, &schema)?.update_data(|expr| name.restore(expr)))
        });
        Ok(Transformed::yes(match unified.data()? {
            LogicalPlan::Union(Union { inputs, schema }) => {
                let types_at = |position: usize| {
                    inputs
                        .iter()
                        .filter_map(|input| Some(input.schema().fields().get(position)?.data_type().clone()))
                        .collect::<Vec<_>>()
                };
                let types: Vec<_> =
                    (0..schema.fields().len()).map(|position| common_type(&types_at(position))).collect();
                let inputs = inputs.iter().map(|input| with_types(input.clone(), &types));
                LogicalPlan::Union(Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?)
            }
            // `INTERSECT`, `EXCEPT` and `USING` have their keys here.
            LogicalPlan::Join(mut join) => {
                for (left, right) in &mut join.on {
                    let types = [left.get_type(join.left.schema())?, right.get_type(join.right.schema())?];
                    if let Some(common) = common_type(&types) {
                        (*left, *right) = (cast(left.clone(), common.clone()), cast(right.clone(), common));
                    }
                }
                LogicalPlan::Join(join).recompute_schema()?
            }
            other => other.recompute_schema()?,
        }))
    })
    .data()
}

/// One of DataFusion's functions whose arguments share a type, such as `coalesce`. It is typed while it is planned.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Unifying(pub(super) Arc<ScalarUDF>);

impl ScalarUDFImpl for Unifying {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        common_type(types).map_or_else(|| self.0.coerce_types(types), |common| Ok(vec![common; types.len()]))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn short_circuits(&self) -> bool {
        self.0.short_circuits()
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.0.simplify(arguments, context)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}
