//! A scalar function as three plain `fn`s, and helpers to write them.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options, concat};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, plan_datafusion_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::*;

use crate::budget;

pub type Coerce = fn(&[DataType]) -> Result<Vec<DataType>>;
pub type Returns = fn(&[DataType]) -> Result<DataType>;
pub type Run = fn(&[ArrayRef]) -> Result<ArrayRef>;

/// Also gets the value of each argument that is written as a constant.
pub type ReturnsByConstants = fn(&[DataType], &[Option<&ScalarValue>]) -> Result<DataType>;
/// Also gets the type of the result.
pub type RunAs = fn(&[ArrayRef], &DataType) -> Result<ArrayRef>;

const ROWS_PER_CHECK: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Native {
    name: &'static str,
    coerce: Coerce,
    body: Body,
    /// Whether the result is NULL only where an argument is.
    strict: bool,
    /// Whether a row that fails gives NULL.
    is_tried: bool,
    is_volatile: bool,
}

#[derive(Clone, Copy, Debug)]
enum Body {
    /// The function only coerces its argument.
    None,
    Plain(Returns, Run),
    Shaped(ReturnsByConstants, RunAs),
}

impl Native {
    pub const fn strict(name: &'static str, coerce: Coerce, returns: Returns, run: Run) -> Self {
        Self { name, coerce, body: Body::Plain(returns, run), strict: true, is_tried: false, is_volatile: false }
    }

    pub const fn nullable(name: &'static str, coerce: Coerce, returns: Returns, run: Run) -> Self {
        Self { strict: false, ..Self::strict(name, coerce, returns, run) }
    }

    /// For a function whose type a constant gives, as the schema does for `from_json`.
    pub const fn shaped(name: &'static str, coerce: Coerce, returns: ReturnsByConstants, run: RunAs) -> Self {
        Self { name, coerce, body: Body::Shaped(returns, run), strict: false, is_tried: false, is_volatile: false }
    }

    pub const fn coercion(name: &'static str, coerce: Coerce) -> Self {
        Self { name, coerce, body: Body::None, strict: true, is_tried: false, is_volatile: false }
    }

    /// For one that uses chance.
    pub const fn volatile(self) -> Self {
        Self { is_volatile: true, ..self }
    }

    /// Its `try_` form.
    pub const fn tried(self, name: &'static str) -> Self {
        Self { name, strict: false, is_tried: true, ..self }
    }

    fn type_for(&self, types: &[DataType], constants: &[Option<&ScalarValue>]) -> Result<DataType> {
        match self.body {
            Body::None => first_type(types),
            Body::Plain(returns, _) => returns(types),
            Body::Shaped(returns, _) => returns(types, constants),
        }
    }

    pub fn run(&self, arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
        let outcome = match self.body {
            Body::None => argument(arguments, 0).cloned(),
            Body::Plain(_, run) => run(arguments),
            Body::Shaped(_, run) => run(arguments, to),
        };
        let rows = arguments.first().map_or(0, |first| first.len());
        // Only a value's own fault becomes NULL, and not a limit or something that is not supported.
        match outcome {
            Err(DataFusionError::Execution(_) | DataFusionError::ArrowError(..)) if self.is_tried => {
                if rows <= 1 {
                    return Ok(new_null_array(to, rows));
                }
                budget::check()?;
                let part = |start, length| {
                    self.run(&arguments.iter().map(|values| values.slice(start, length)).collect::<Vec<_>>(), to)
                };
                Ok(concat(&[&part(0, rows / 2)?, &part(rows / 2, rows - rows / 2)?])?)
            }
            outcome => outcome,
        }
    }

    pub fn udf(&self) -> Arc<ScalarUDF> {
        Arc::new(ScalarUDF::new_from_impl(*self))
    }

    pub fn call(&self, arguments: impl Into<Vec<Expr>>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(self.udf(), arguments.into()))
    }

    pub fn is_called_by(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::ScalarFunction(call) if call.name() == self.name)
    }
}

impl PartialEq for Native {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Native {}

impl std::hash::Hash for Native {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Native {
    fn name(&self) -> &str {
        self.name
    }

    /// DataFusion leaves casts out of names, and then takes two calls that differ in one for the same column.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let name = |argument: &Expr| match argument {
            Expr::Cast(cast) => format!("CAST({} AS {})", cast.expr.schema_name(), cast.field.data_type()),
            Expr::TryCast(cast) => format!("TRY_CAST({} AS {})", cast.expr.schema_name(), cast.field.data_type()),
            other => other.schema_name().to_string(),
        };
        Ok(format!("{}({})", self.name, arguments.iter().map(name).collect::<Vec<_>>().join(", ")))
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        static VOLATILE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Volatile));
        if self.is_volatile { &VOLATILE } else { &SIGNATURE }
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        // Every pass of the planner over an expression comes here.
        budget::check()?;
        (self.coerce)(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.type_for(types, &[])
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = call.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let nullable = !self.strict || call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name, self.type_for(&types, call.scalar_arguments)?, nullable)))
    }

    fn simplify(&self, mut arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let only_argument = if matches!(self.body, Body::None) { arguments.pop() } else { None };
        Ok(only_argument.map_or(ExprSimplifyResult::Original(arguments), ExprSimplifyResult::Simplified))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        budget::check()?;
        // A constant is copied for each row.
        let copied = |argument: &ColumnarValue| match argument {
            ColumnarValue::Scalar(value) => budget::bytes_of(value),
            ColumnarValue::Array(_) => 0,
        };
        if call.args.iter().any(|argument| matches!(argument, ColumnarValue::Array(_))) {
            budget::require_room(call.args.iter().map(copied).sum::<usize>().saturating_mul(call.number_rows))?;
        }
        let is_constant =
            !self.is_volatile && call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { call.number_rows };
        let arguments = call.args.iter().map(|argument| argument.to_array(rows)).collect::<Result<Vec<_>>>()?;
        // A call that is added after type coercion still has its operands in their own layout.
        let types = (self.coerce)(&arguments.iter().map(|array| array.data_type().clone()).collect::<Vec<_>>())?;
        let arguments =
            arguments.iter().zip(&types).map(|(array, to)| convert(array, to)).collect::<Result<Vec<_>>>()?;
        let result = self.run(&arguments, call.return_type())?;
        if is_constant {
            return ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar);
        }
        Ok(ColumnarValue::Array(result))
    }
}

/// Gives its argument back. No scan or rule can tell that it is the same column.
pub static OPAQUE: Native = Native::strict("_opaque", as_is, first_type, |arguments| argument(arguments, 0).cloned());

pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

pub fn as_is(types: &[DataType]) -> Result<Vec<DataType>> {
    Ok(types.to_vec())
}

pub fn first_type(types: &[DataType]) -> Result<DataType> {
    argument(types, 0).cloned()
}

pub fn argument<T>(arguments: &[T], position: usize) -> Result<&T> {
    arguments.get(position).ok_or_else(|| exec_datafusion_err!("An argument is missing."))
}

pub fn constant_text<'a>(constants: &[Option<&'a ScalarValue>], position: usize) -> Result<&'a str> {
    let text = constants.get(position).copied().flatten().and_then(|constant| constant.try_as_str().flatten());
    text.ok_or_else(|| plan_datafusion_err!("Argument {} must be a string that is written out.", position + 1))
}

pub fn text_at(arguments: &[ArrayRef], position: usize, row: usize) -> Result<&str> {
    let array = argument(arguments, position)?.as_string_opt::<i32>();
    array.map(|array| array.value(row)).ok_or_else(|| exec_datafusion_err!("Expected a string."))
}

pub fn number_at(arguments: &[ArrayRef], position: usize, row: usize) -> Result<i64> {
    let array = argument(arguments, position)?.as_primitive_opt::<Int64Type>();
    array.map(|array| array.value(row)).ok_or_else(|| exec_datafusion_err!("Expected an integer."))
}

/// For a loop over the rows of a batch. It fails, at some rows, if the statement must stop.
pub fn check_before(row: usize) -> Result<()> {
    if row % ROWS_PER_CHECK == ROWS_PER_CHECK - 1 || budget::is_memory_short() { budget::check() } else { Ok(()) }
}

/// Calls `value` for each row in which no argument is NULL. The other rows are NULL.
pub fn each_row<A, T>(arguments: &[ArrayRef], mut value: impl FnMut(usize) -> Result<Option<T>>) -> Result<ArrayRef>
where
    A: Array + FromIterator<Option<T>> + 'static,
{
    let has_null = |row| arguments.iter().any(|array| array.is_null(row) || array.data_type().is_null());
    let values = (0..argument(arguments, 0)?.len()).map(|row| {
        check_before(row)?;
        if has_null(row) { Ok(None) } else { value(row) }
    });
    Ok(Arc::new(values.collect::<Result<Vec<_>>>()?.into_iter().collect::<A>()))
}
