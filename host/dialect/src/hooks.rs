//! Plans the operators whose meaning depends on the types of their operands.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{
    Column, DFSchema, Result, ScalarValue, TableReference, not_impl_err, plan_datafusion_err, plan_err,
};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, cast, lit};
use lakewarden_functions::casts::MICROS_A_DAY;
use lakewarden_functions::decimal;
use lakewarden_functions::decimal::narrow_literals;
use lakewarden_functions::errors::carry;
use lakewarden_functions::scalar::dates::SPAN_FIELD;
use lakewarden_functions::scalar::entries::FIELD_OF_EACH;
use lakewarden_functions::scalar::spans::is_span;
use lakewarden_functions::scalar::{arithmetic, collections};
use lakewarden_policies::sql::ast;
use lakewarden_policies::sql::ast::BinaryOperator;
use lakewarden_sql::{convert_type, is_variant, sql_type, timestamp};

use crate::registry::REGISTRY;
use crate::syntax::fallbacks::{OR_ALIAS, OR_VARIABLE};
use crate::syntax::naming::SEPARATOR;

/// The operator that carries a number's text to [`number`]. DataFusion has no hook for literals.
pub(crate) const NUMBER: &str = "number";

/// The operator between a time or an interval, and the name of the function that reads a field of a time.
pub(crate) const FIELD: &str = "field";

#[derive(Debug)]
pub(crate) struct Hooks;

impl TypePlanner for Hooks {
    fn plan_type_field(&self, declared: &ast::DataType) -> Result<Option<FieldRef>> {
        Ok(Some(Arc::new(Field::new("", convert_type(declared).map_err(carry)?, true))))
    }
}

impl ExprPlanner for Hooks {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let RawBinaryExpr { op, mut left, mut right } = raw;
        let function = match (&op, &left) {
            (BinaryOperator::Custom(name), Expr::Literal(ScalarValue::Utf8(Some(text)), _)) if name == NUMBER => {
                let value = number(text).ok_or_else(|| plan_datafusion_err!("The number {text} is out of range."))?;
                return Ok(PlannerResult::Planned(lit(value)));
            }
            (BinaryOperator::Custom(name), _) if name == FIELD => {
                let of_time = right.as_literal().and_then(|name| REGISTRY.scalar.get(&name.to_string()));
                return Ok(PlannerResult::Planned(match of_time {
                    Some(function) if !is_span(&left.get_type(schema)?) => function.call(vec![left]),
                    _ => SPAN_FIELD.call([left, right]),
                }));
            }
            (BinaryOperator::Custom(name), _) if name.starts_with(OR_ALIAS) || name.starts_with(OR_VARIABLE) => {
                return column_or(left, name, right, schema).map(PlannerResult::Planned);
            }
            // DataFusion has no type for this comparison, and so would not get as far as our coercion.
            (BinaryOperator::Eq | BinaryOperator::NotEq | BinaryOperator::Spaceship, _) => {
                match (left.get_type(schema)?, right.get_type(schema)?) {
                    (DataType::Boolean, text) if text.is_string() => right = cast(right, DataType::Boolean),
                    (text, DataType::Boolean) if text.is_string() => left = cast(left, DataType::Boolean),
                    _ => {}
                }
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
            }
            (BinaryOperator::Plus | BinaryOperator::Minus, _)
                if matches!(left.get_type(schema)?, DataType::Time64(_)) =>
            {
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
            }
            (BinaryOperator::Plus, _) => &arithmetic::ADD,
            (BinaryOperator::Minus, _) => &arithmetic::SUBTRACT,
            (BinaryOperator::Multiply, _) => &arithmetic::MULTIPLY,
            (BinaryOperator::Divide, _) => &arithmetic::DIVIDE,
            (BinaryOperator::MyIntegerDivide, _) => &arithmetic::DIV,
            (BinaryOperator::Modulo, _) => &arithmetic::REMAINDER,
            _ => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        };
        let (left_type, right_type) = (left.get_type(schema)?, right.get_type(schema)?);
        match op {
            // The result can have hours, so a date that it moves becomes a timestamp.
            BinaryOperator::Multiply | BinaryOperator::Divide => {
                [&mut left, &mut right].into_iter().for_each(as_duration)
            }
            BinaryOperator::Plus | BinaryOperator::Minus if left_type.is_string() && is_span(&right_type) => {
                return Ok(PlannerResult::Planned(cast(
                    function.call([cast(left, timestamp()), right]),
                    DataType::Utf8,
                )));
            }
            _ => {}
        }
        let has_time = |span: &Expr| matches!(span, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) if span.nanoseconds != 0);
        if has_time(&right) && left_type == DataType::Date32 {
            left = cast(left, timestamp());
        } else if has_time(&left) && right_type == DataType::Date32 {
            right = cast(right, timestamp());
        }
        narrow_literals(&mut left, &mut right, schema)?;
        Ok(PlannerResult::Planned(function.call([left, right])))
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let data_type = raw.expr.get_type(schema)?;
        Ok(PlannerResult::Planned(match raw.field_access {
            GetFieldAccess::NamedStructField { name } => field_of(raw.expr, &data_type, &name.to_string())?.0,
            GetFieldAccess::ListIndex { key } => collections::SUBSCRIPT.call([raw.expr, *key]),
            GetFieldAccess::ListRange { .. } => return plan_err!("A subscript cannot be a range. Use slice()."),
        }))
    }

    fn plan_compound_identifier(
        &self,
        column: &Field,
        qualifier: Option<&TableReference>,
        path: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let root = (Expr::Column(Column::from((qualifier, column))), column.data_type().clone());
        let (expr, _) = path.iter().try_fold(root, |(expr, data_type), name| field_of(expr, &data_type, name))?;
        Ok(PlannerResult::Planned(expr))
    }
}

fn as_duration(operand: &mut Expr) {
    if let Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _) = operand
        && span.months == 0
        && let Some(days) = i64::from(span.days).checked_mul(MICROS_A_DAY)
    {
        *operand = lit(ScalarValue::DurationMicrosecond(days.checked_add(span.nanoseconds / 1000)));
    }
}

/// A column comes before an alias, that before a column of an outer query, and that before a variable.
fn column_or(name: Expr, operator: &str, value: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_found = match &name {
        Expr::Column(column) => schema.has_column(column),
        Expr::OuterReferenceColumn(..) => operator.starts_with(OR_VARIABLE),
        _ => true,
    };
    if is_found {
        return Ok(name);
    } else if value.is_volatile() {
        return not_impl_err!("{name} would be computed twice here, and could differ. Compute it in a subquery.");
    }
    let root = (value.clone(), value.get_type(schema)?);
    operator
        .split(SEPARATOR)
        .skip(1)
        .try_fold(root, |(value, of), name| field_of(value, &of, name))
        .map(|(value, _)| value)
}

/// A struct's field, found without case, a map's value, or the field of each struct in an array.
pub(crate) fn field_of(expr: Expr, data_type: &DataType, name: &str) -> Result<(Expr, DataType)> {
    match data_type {
        _ if is_variant(data_type) => plan_err!("A field of a VARIANT is read with a colon, as in value:{name}."),
        DataType::List(item) if let DataType::Struct(fields) = item.data_type() => {
            let (_, of) = field_of(Expr::default(), item.data_type(), name)?;
            let own = fields.iter().map(|field| field.name()).find(|own| own.to_lowercase() == name.to_lowercase());
            Ok((FIELD_OF_EACH.call([expr, lit(own.map_or(name, String::as_str))]), DataType::new_list(of, true)))
        }
        DataType::Struct(fields) => {
            match fields.iter().find(|field| field.name().to_lowercase() == name.to_lowercase()) {
                Some(field) => {
                    let whole = collections::SPREAD_NULLS.call([expr]);
                    Ok((get_field(whole, field.name().as_str()), field.data_type().clone()))
                }
                None => plan_err!("{} has no field {name}.", sql_type(data_type)),
            }
        }
        DataType::Map(..) => {
            Ok((collections::SUBSCRIPT.call([expr, lit(name)]), collections::element_type(data_type)?))
        }
        _ => plan_err!("Cannot read the field {name} of a value of type {}.", sql_type(data_type)),
    }
}

/// Spark gives `1` the type INT and `1.5` the type DECIMAL(2,1).
fn number(text: &str) -> Option<ScalarValue> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    Some(match text.strip_prefix(digits)? {
        "y" => digits.parse::<i8>().ok()?.into(),
        "s" => digits.parse::<i16>().ok()?.into(),
        "l" => digits.parse::<i64>().ok()?.into(),
        "f" => digits.parse::<f32>().ok().filter(|n| n.is_finite())?.into(),
        "bd" => decimal::literal(digits)?,
        suffix if suffix == "d" || digits.contains('e') => digits.parse::<f64>().ok().filter(|n| n.is_finite())?.into(),
        _ => (digits.parse::<i32>().map(ScalarValue::from))
            .or_else(|_| digits.parse::<i64>().map(ScalarValue::from))
            .ok()
            .or_else(|| decimal::literal(digits))?,
    })
}
