//! Gives each expression of a plan its final type, from the leaves up.
//!
//! Mixed operands get Spark's common type first. DataFusion's own coercion then finds only functions' arguments to cast.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, NullEquality, Result, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::*;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use lakewarden_sql::{fits, same_sql_type, sql_type};

use super::common_type::{common_type, common_type_without_strings};
use super::decimal::narrow_literals;
use super::lengths::{char_length, pad_for_comparison, pad_to};
use super::ordering::{COMPARABLE_SPAN, flatten_sort_key, require_order};
use crate::scalar::arithmetic::is_operator;
use crate::scalar::native::{Native, OPAQUE, as_is};

/// Marks a cell of `VALUES`, to tell it from the cast that DataFusion puts around it.
pub(crate) const CELL: Native = Native::coercion("_cell", as_is);
/// Goes around a cast, which DataFusion would give the name and the metadata of its operand.
pub const NEW_VALUE: Native = Native::coercion("_new", as_is);

/// The columns that an expression can name: its own input's, and those of the queries around it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    schema: &'a DFSchema,
    outer: Option<&'a Scope<'a>>,
    /// Whether the columns are a function's parameters.
    is_body: bool,
}

pub fn coerce_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan_within(plan, None)
}

pub fn coerce_expression(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Scope { schema, outer: None, is_body: true }.expression(expr)
}

fn plan_within(plan: LogicalPlan, outer: Option<&Scope>) -> Result<LogicalPlan> {
    let plan = match plan {
        // A lateral subquery sees the left side.
        LogicalPlan::Join(mut join) => {
            join.left = Arc::new(plan_within(Arc::unwrap_or_clone(join.left), outer)?);
            let is_lateral = join.right.exists(|node| Ok(matches!(node, LogicalPlan::Subquery(_))))?;
            let left = Scope { schema: join.left.schema(), outer, is_body: false };
            let seen = if is_lateral { Some(&left) } else { outer };
            join.right = Arc::new(plan_within(Arc::unwrap_or_clone(join.right), seen)?);
            LogicalPlan::Join(join)
        }
        LogicalPlan::Values(values) => return coerce_values(values, outer),
        other => other.map_children(|input| plan_within(input, outer).map(Transformed::yes)).data()?,
    };
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let scope = Scope { schema: &schema, outer, is_body: false };
    let plan = plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(scope.expression(expr)?)))
    });
    let plan = match plan.data()? {
        LogicalPlan::Union(Union { inputs, .. }) => {
            let types = column_types(&inputs)?;
            let inputs = inputs.into_iter().map(|input| with_types(input, &types));
            LogicalPlan::Union(Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?)
        }
        LogicalPlan::Join(join) => LogicalPlan::Join(coerce_keys(join)?),
        LogicalPlan::RecursiveQuery(query) => LogicalPlan::RecursiveQuery(coerce_recursion(query)?),
        LogicalPlan::Unnest(step) => LogicalPlan::Unnest(Unnest { input: without_keys(step.input)?, ..step }),
        other => other,
    };
    TypeCoercionRewriter::new(&schema).coerce_plan(plan)?.recompute_schema()
}

/// A declared length stays only if all have it.
fn column_types(plans: &[Arc<LogicalPlan>]) -> Result<Vec<Field>> {
    let common = |(position, first): (usize, &FieldRef)| {
        let fields = || plans.iter().filter_map(|plan| plan.schema().fields().get(position));
        let data_type = common_type(&fields().map(|field| field.data_type().clone()).collect::<Vec<_>>())?;
        let is_shared = fields().all(|field| field.metadata() == first.metadata() && *field.data_type() == data_type);
        Ok(unnamed(data_type).with_metadata(if is_shared { first.metadata().clone() } else { Default::default() }))
    };
    plans.iter().take(1).flat_map(|first| first.schema().fields().iter().enumerate()).map(common).collect()
}

fn unnamed(data_type: DataType) -> Field {
    Field::new("", data_type, true)
}

/// Casts a plan's columns, and keeps their names.
fn with_types(plan: Arc<LogicalPlan>, types: &[Field]) -> Result<Arc<LogicalPlan>> {
    let is_kept = |(field, wanted): (&FieldRef, &Field)| {
        field.data_type() == wanted.data_type() && field.metadata() == wanted.metadata()
    };
    if plan.schema().fields().iter().zip(types).all(is_kept) {
        return Ok(plan);
    }
    let columns = plan.schema().iter().zip(types).map(|((qualifier, field), wanted)| {
        let column = Expr::from((qualifier, field));
        let value =
            if is_kept((field, wanted)) { column } else { NEW_VALUE.call([cast(column, wanted.data_type().clone())]) };
        value.alias_qualified(qualifier.cloned(), field.name())
    });
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), plan)?)))
}

/// `INTERSECT`, `EXCEPT` and `USING` have their keys here.
fn coerce_keys(mut join: Join) -> Result<Join> {
    if join.null_equality == NullEquality::NullEqualsNull {
        let types = column_types(&[join.left.clone(), join.right.clone()])?;
        // Values that differ can be equal once they are cast, so that comes first.
        join.left = match &*join.left {
            LogicalPlan::Distinct(Distinct::All(rows)) => {
                Arc::new(LogicalPlan::Distinct(Distinct::All(with_types(rows.clone(), &types)?)))
            }
            _ => with_types(join.left, &types)?,
        };
        join.right = with_types(join.right, &types)?;
    }
    for (left, right) in &mut join.on {
        let lengths =
            (char_length(&left.to_field(join.left.schema())?.1), char_length(&right.to_field(join.right.schema())?.1));
        if let (Some(one), Some(other)) = lengths
            && one != other
        {
            pad_to(one.max(other), if one < other { left } else { right });
        }
        let common = common_type(&[left.get_type(join.left.schema())?, right.get_type(join.right.schema())?])?;
        require_order(&common)?;
        cast_in_place(left, &common, join.left.schema())?;
        cast_in_place(right, &common, join.right.schema())?;
    }
    Ok(join)
}

/// DataFusion takes a key for unique even after a generator has repeated its rows, and would skip a `DISTINCT` on it.
fn without_keys(plan: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    if plan.schema().functional_dependencies().is_empty() {
        return Ok(plan);
    }
    let columns = plan.schema().columns().into_iter();
    let columns =
        columns.map(|column| OPAQUE.call([column.clone().into()]).alias_qualified(column.relation, column.name));
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), plan)?)))
}

/// The recursive part was planned with the types that the first part had before coercion.
fn coerce_recursion(mut query: RecursiveQuery) -> Result<RecursiveQuery> {
    let types: Vec<_> = query.schema.fields().iter().map(|field| unnamed(field.data_type().clone())).collect();
    for (field, planned) in query.static_term.schema().fields().iter().zip(&types) {
        if !same_sql_type(field.data_type(), planned.data_type()) {
            let (name, found) = (field.name(), sql_type(field.data_type()));
            return plan_err!("CAST the column {name} of the recursive query to {found}, before its UNION.");
        }
    }
    if let LogicalPlan::Projection(step) = &*query.recursive_term {
        for expr in &step.expr {
            // A cast that is written has a mark around it, so this one is DataFusion's.
            if let Expr::Cast(Cast { expr, field }) = expr.clone().unalias()
                && let (from, to) = (expr.get_type(step.input.schema())?, field.data_type())
                && !(fits(&from, to) || (from.is_integer() && to.is_integer()) || expr.as_literal().is_some())
            {
                let (from, to) = (sql_type(&from), sql_type(to));
                return plan_err!(
                    "A column of the recursive query starts as {to} and goes on as {from}. CAST one of them."
                );
            }
        }
    }
    query.static_term = with_types(query.static_term, &types)?;
    query.recursive_term = with_types(query.recursive_term, &types)?;
    Ok(query)
}

fn coerce_values(Values { schema, mut values }: Values, outer: Option<&Scope>) -> Result<LogicalPlan> {
    let scope = Scope { schema: &DFSchema::empty(), outer, is_body: false };
    let mut fields = Vec::new();
    for (position, field) in schema.fields().iter().enumerate() {
        let mut cells: Vec<_> = values.iter_mut().filter_map(|row| row.get_mut(position)).collect();
        for cell in &mut cells {
            **cell = scope.expression(match std::mem::take(*cell) {
                Expr::Cast(Cast { expr, .. }) if CELL.is_called_by(&expr) => *expr,
                other => other,
            })?;
        }
        let types = scope.types_of(&cells)?;
        // Only here does Spark let a `FLOAT` take in integers.
        let is_float = |of: &DataType| *of == DataType::Float32 || of.is_integer() || of.is_null();
        let common = match common_type_without_strings(&types)? {
            DataType::Float64 if types.iter().all(is_float) => DataType::Float32,
            common => common,
        };
        cells.into_iter().try_for_each(|cell| cast_in_place(cell, &common, scope.schema))?;
        fields.push(Field::new(field.name(), common, true));
    }
    Ok(LogicalPlan::Values(Values { schema: Arc::new(Schema::new(fields).try_into()?), values }))
}

fn cast_in_place(expr: &mut Expr, to: &DataType, schema: &DFSchema) -> Result<()> {
    if expr.get_type(schema)? != *to {
        *expr = cast(std::mem::take(expr), to.clone());
    }
    Ok(())
}

impl Scope<'_> {
    fn expression(&self, expr: Expr) -> Result<Expr> {
        let typed = expr.transform_up(|expr| self.node(expr).map(Transformed::yes)).data()?;
        if !typed.exists(|expr| Ok(matches!(expr, Expr::Lambda(_))))? {
            return Ok(typed);
        }
        // A lambda's variable has the type of the elements, which may have changed.
        let resolved = typed.resolve_lambda_variables(self.schema).data()?;
        resolved.transform_up(|expr| self.node(expr).map(Transformed::yes)).data()
    }

    /// The operands have their final types already.
    fn node(&self, mut expr: Expr) -> Result<Expr> {
        match &mut expr {
            Expr::OuterReferenceColumn(field, column) => {
                let mut scopes = std::iter::successors(self.outer, |scope| scope.outer);
                if let Some((_, found)) = scopes.find_map(|scope| scope.schema.qualified_field_from_column(column).ok())
                {
                    *field = found.clone();
                }
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => self.compare(left, right)?,
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::BitwiseAnd | Operator::BitwiseOr | Operator::BitwiseXor,
                right,
            }) => drop(self.unify(vec![left, right])?),
            // Each bound is compared by itself.
            Expr::Between(Between { expr: value, negated, low, high }) => {
                let (mut above, mut below) = (Expr::clone(value), Expr::clone(value));
                self.compare(&mut above, low)?;
                self.compare(&mut below, high)?;
                if above != below {
                    let within = above.gt_eq(std::mem::take(low)).and(below.lt_eq(std::mem::take(high)));
                    return Ok(if *negated { !within } else { within });
                }
                **value = above;
            }
            Expr::InList(test) => {
                let mut operands: Vec<_> = [&mut *test.expr].into_iter().chain(&mut test.list).collect();
                pad_for_comparison(&mut operands, self.schema, self.is_in_body())?;
                require_order(&self.unify(operands)?)?;
            }
            Expr::Case(case) => self.case(case)?,
            Expr::ScalarFunction(call) => match (call.func.name(), call.args.as_mut_slice()) {
                ("array" | "make_array", items) => drop(self.unify(items.iter_mut().collect())?),
                (name, [left, right]) if is_operator(name) => {
                    narrow_literals(left, right, self.schema)?;
                    // Even `/`, whose operands become doubles, reads a string beside an integer as one.
                    if left.get_type(self.schema)?.is_string() != right.get_type(self.schema)?.is_string() {
                        self.unify(vec![left, right])?;
                    }
                }
                _ => {}
            },
            Expr::AggregateFunction(call) => {
                call.params.order_by.iter_mut().try_for_each(|key| flatten_sort_key(&mut key.expr, self.schema))?;
            }
            Expr::WindowFunction(call) => {
                if let ("lead" | "lag", [value, _, otherwise]) = (call.fun.name(), call.params.args.as_mut_slice()) {
                    cast_in_place(otherwise, &value.get_type(self.schema)?, self.schema)?;
                }
                call.params.order_by.iter_mut().try_for_each(|key| flatten_sort_key(&mut key.expr, self.schema))?;
            }
            Expr::InSubquery(InSubquery { expr: value, subquery, .. })
            | Expr::SetComparison(SetComparison { expr: value, subquery, .. }) => {
                self.subquery(subquery, true)?;
                if let Some(length) = subquery.subquery.schema().fields().first().and_then(|field| char_length(field))
                    && self.is_in_body()
                    && value.get_type(self.schema)?.is_string()
                {
                    pad_to(length, value);
                }
                let listed = subquery.subquery.schema().fields().iter().map(|field| field.data_type().clone());
                let common =
                    common_type(&[value.get_type(self.schema)?].into_iter().chain(listed).collect::<Vec<_>>())?;
                require_order(&common)?;
                cast_in_place(value, &common, self.schema)?;
                subquery.subquery = with_types(subquery.subquery.clone(), &[unnamed(common)])?;
                return Ok(expr);
            }
            Expr::ScalarSubquery(subquery) => return self.subquery(subquery, true).map(|()| expr),
            Expr::Exists(Exists { subquery, .. }) => return self.subquery(subquery, false).map(|()| expr),
            _ => {}
        }
        TypeCoercionRewriter::new(self.schema).f_up(expr).data()
    }

    fn subquery(&self, subquery: &mut Subquery, gives_a_value: bool) -> Result<()> {
        subquery.subquery = Arc::new(plan_within(LogicalPlan::clone(&subquery.subquery), Some(self))?);
        match subquery.subquery.schema().fields().len() {
            columns if gives_a_value && columns != 1 => plan_err!("This subquery must have one column, not {columns}."),
            _ => Ok(()),
        }
    }

    fn case(&self, case: &mut Case) -> Result<()> {
        if let Some(operand) = case.expr.take() {
            let mut compared = Vec::new();
            for (when, _) in &mut case.when_then_expr {
                let mut operand = Expr::clone(&operand);
                self.compare(&mut operand, when)?;
                compared.push(operand);
            }
            if compared.iter().all(|other| Some(other) == compared.first()) {
                case.expr = compared.pop().map(Box::new);
            } else {
                for (operand, (when, _)) in compared.into_iter().zip(&mut case.when_then_expr) {
                    **when = operand.eq(std::mem::take(when));
                }
            }
        }
        for (when, _) in case.when_then_expr.iter().filter(|_| case.expr.is_none()) {
            match when.get_type(self.schema)? {
                DataType::Boolean | DataType::Null => {}
                other => return plan_err!("A condition must be true or false, not of type {}.", sql_type(&other)),
            }
        }
        let results = case.when_then_expr.iter_mut().map(|(_, then)| &mut **then);
        self.unify(results.chain(case.else_expr.as_deref_mut()).collect()).map(drop)
    }

    fn compare(&self, left: &mut Expr, right: &mut Expr) -> Result<()> {
        narrow_literals(left, right, self.schema)?;
        let mut operands = vec![&mut *left, &mut *right];
        pad_for_comparison(&mut operands, self.schema, self.is_in_body())?;
        let common = self.unify(operands)?;
        if common == DataType::Interval(IntervalUnit::MonthDayNano) && !COMPARABLE_SPAN.is_called_by(right) {
            *right = COMPARABLE_SPAN.call([std::mem::take(right), left.clone()]);
        }
        require_order(&common)
    }

    fn is_in_body(&self) -> bool {
        self.is_body || self.outer.is_some_and(Scope::is_in_body)
    }

    fn types_of(&self, operands: &[&mut Expr]) -> Result<Vec<DataType>> {
        operands.iter().map(|operand| operand.get_type(self.schema)).collect()
    }

    fn unify(&self, operands: Vec<&mut Expr>) -> Result<DataType> {
        let types = self.types_of(&operands)?;
        let common = common_type(&types)?;
        for (operand, _) in operands.into_iter().zip(types).filter(|(_, data_type)| *data_type != common) {
            *operand = cast(std::mem::take(operand), common.clone());
        }
        Ok(common)
    }
}

pub fn is_comparison(operator: Operator) -> bool {
    use Operator::*;
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}
