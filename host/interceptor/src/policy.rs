//! Binds a row filter or mask to a table's columns, and checks its types.

use lakewarden_dialect::own_expression;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use lakewarden_dialect::{Names, Planner};
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::lengths::unpadded;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::{Argument, Binding, Details, Error, ErrorClass, Name, Restriction, Result, bail};
use lakewarden_sql::{arrow_type, fits, same_sql_type, sql_type};

use super::function::{Body, parameter_schema};

/// Inside a leaf the raw columns have these names, which no mask's output can take.
pub(crate) fn raw(position: usize) -> String {
    format!("__raw_{position}")
}

pub(crate) fn raw_column(position: usize) -> Expr {
    Expr::Column(Column::new_unqualified(raw(position)))
}

/// A filter or mask that is ready to be put into a plan.
#[derive(Clone)]
pub(crate) struct Policy {
    pub(crate) restriction: Restriction,
    pub(crate) body: Body,
    /// One for each parameter, over the raw columns.
    pub(crate) arguments: Vec<Expr>,
}

pub(crate) struct Binder<'a> {
    pub(crate) planner: &'a Planner,
    /// The relation's columns in order, named in lower case.
    pub(crate) columns: &'a [Field],
}

impl Binder<'_> {
    pub(crate) fn column(&self, name: &Name) -> Result<(usize, &Field)> {
        match self.columns.iter().enumerate().find(|(_, field)| field.name() == name.as_str()) {
            Some(found) => Ok(found),
            None => bail!(InvalidPolicy, "the table has no column {name}"),
        }
    }

    /// Gives `None` for a filter that lets this principal see every row.
    pub(crate) fn filter(&self, restriction: &Restriction, names: &Names) -> Result<Option<Policy>> {
        let policy = self.bind(restriction, names, None).map_err(|error| invalid("row filter", restriction, error))?;
        Ok(Some(policy).filter(|policy| policy.body.expr != lit(true)))
    }

    /// Gives `None` for a mask that shows this principal the column itself.
    pub(crate) fn mask(&self, column: &Name, restriction: &Restriction, names: &Names) -> Result<Option<Policy>> {
        let bind = || {
            let (position, field) = self.column(column)?;
            let policy = self.bind(restriction, names, Some(field.data_type()))?;
            let shown =
                policy.body.substitute(|parameter| policy.arguments.get(parameter).cloned()).map_err(explain_error)?;
            Ok(Some(policy)
                .filter(|_| *without_layout_casts(&shown, field.data_type()) != unpadded(raw_column(position), field)))
        };
        bind().map_err(|error| invalid("mask", restriction, error))
    }

    fn bind(&self, restriction: &Restriction, names: &Names, masks: Option<&DataType>) -> Result<Policy> {
        let (fields, arguments): (Vec<_>, Vec<_>) =
            restriction.bindings.iter().map(|binding| self.argument(binding)).collect::<Result<_>>()?;
        let qualifier = restriction.function.as_ref().map_or("rule", |function| function.name.as_str());
        let parameters = parameter_schema(qualifier, fields).map_err(explain_error)?;
        let mut expr = self.planner.expression(own_expression(restriction)?.into_owned(), &parameters, names)?;
        let mut result = expr.get_type(&parameters).map_err(explain_error)?;
        if let Some(Details::Function(function)) = restriction.function.as_ref().map(|function| &function.details) {
            let declared = arrow_type(&function.returns)?;
            if !same_sql_type(&result, &declared) {
                (expr, result) = (cast(expr, declared.clone()), declared);
            }
        }
        let wanted = masks.unwrap_or(&DataType::Boolean);
        if !fits(&result, wanted) {
            bail!(InvalidPolicy, "it returns {}, which does not fit {}", sql_type(&result), sql_type(wanted));
        }
        let mut body = Body { parameters, expr: if result == *wanted { expr } else { cast(expr, wanted.clone()) } };
        let constant =
            |position: usize| arguments.get(position).filter(|argument| matches!(argument, Expr::Literal(..))).cloned();
        let folded = body.substitute(constant).and_then(|expr| self.planner.fold(expr, &body.parameters));
        body.expr = folded.map_err(explain_error)?;
        Ok(Policy { restriction: restriction.clone(), body, arguments })
    }

    fn argument(&self, Binding { parameter, argument, .. }: &Binding) -> Result<(Field, Expr)> {
        let wanted = arrow_type(&parameter.data_type)?;
        let (data_type, expr) = match argument {
            Argument::Constant(text) => (wanted.clone(), lit(self.constant(text, &wanted)?)),
            Argument::Column(name) => match self.column(name)? {
                // Keeping the column's own layout leaves the predicate fit for pruning files.
                (position, field) if same_sql_type(field.data_type(), &wanted) => {
                    (field.data_type().clone(), unpadded(raw_column(position), field))
                }
                (position, field) if fits(field.data_type(), &wanted) => {
                    (wanted.clone(), cast(unpadded(raw_column(position), field), wanted))
                }
                (_, field) => bail!(
                    InvalidPolicy,
                    "the column {name} is {}, which does not fit its parameter {} {}",
                    sql_type(field.data_type()),
                    parameter.name,
                    parameter.data_type
                ),
            },
        };
        Ok((Field::new(parameter.name.as_str(), data_type, true), expr))
    }

    fn constant(&self, text: &str, wanted: &DataType) -> Result<ScalarValue> {
        let no_columns = Arc::new(DFSchema::empty());
        let expr = self.planner.expression(Lexed::new(text)?.function_body()?, &no_columns, &Names::default())?;
        if let Expr::Literal(value, _) = self.planner.fold(expr, &no_columns).map_err(explain_error)?
            && let Ok(converted) = value.cast_to(wanted)
            && (value.is_null() || converted.cast_to(&value.data_type()).is_ok_and(|back| back == value))
        {
            return Ok(converted);
        }
        bail!(InvalidPolicy, "the constant {text} does not fit {}", sql_type(wanted))
    }
}

/// Looks through casts between Arrow layouts of the same SQL type.
fn without_layout_casts<'a>(expr: &'a Expr, data_type: &DataType) -> &'a Expr {
    match expr {
        Expr::Cast(cast) if same_sql_type(cast.field.data_type(), data_type) => {
            without_layout_casts(&cast.expr, data_type)
        }
        other => other,
    }
}

fn invalid(role: &str, restriction: &Restriction, cause: Error) -> Error {
    let cause = cause.message.trim_end_matches('.');
    ErrorClass::InvalidPolicy.error(format_args!("The {role} {} cannot be applied: {cause}.", restriction.name))
}
