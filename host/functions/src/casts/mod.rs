//! Spark's casts in ANSI mode.
//!
//! A cast that can fail or lose something becomes a function. DataFusion takes its own casts off a column that is compared
//! with a constant, in the optimizer and again in each scan, and is right to do so only for those that lose nothing.

mod nested;
pub mod numbers;
pub mod show;
pub mod text;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, new_null_array};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::*;
use datafusion::common::{Result, ScalarValue, exec_err, not_impl_err, plan_err};
use datafusion::logical_expr::*;
use lakewarden_sql::{digits, is_variant, same_sql_type, sql_type, timestamp};

use crate::scalar::native::{argument, convert};
use crate::scalar::postgres::casts::{is_postgres_cast, postgres_cast};
use crate::scalar::spans::is_span;

const MICROS_A_SECOND: i64 = 1_000_000;
pub const MICROS_A_DAY: i64 = 86_400 * MICROS_A_SECOND;

/// Whether Arrow's cast keeps every value and their order, as Spark's does.
pub fn is_exact(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to, digits(from), digits(to)) {
        _ if from == to => true,
        (Null, ..) | (Float32, Float64, ..) | (Int8 | Int16 | Int32, Float64, ..) => true,
        (Dictionary(_, values), ..) => is_exact(values, to),
        (Decimal128(..), to, ..) if to.is_integer() => false,
        (_, _, Some(from), Some(to)) => from.0 <= to.0 && from.1 <= to.1,
        _ => (from.is_string() || from.is_binary()) && same_sql_type(from, to),
    }
}

/// `None` where Arrow's cast can stay.
pub fn spark_cast(expr: &Expr, from: &DataType, to: &DataType, is_try: bool) -> Result<Option<Expr>> {
    if is_exact(from, to) {
        return Ok(None);
    }
    let rules = match is_try {
        true => Rules::Try,
        false if is_postgres_cast(expr, from, to) => Rules::Postgres,
        false => Rules::Ansi,
    };
    if rules != Rules::Postgres {
        check(from, to)?;
    }
    Ok(Some(ScalarUDF::new_from_impl(SparkCast { to: to.clone(), rules }).call(vec![expr.clone()])))
}

/// The operand and the target type of a cast, whichever form it has.
pub fn as_cast(expr: &Expr) -> Option<(&Expr, &DataType)> {
    match expr {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => Some((expr, field.data_type())),
        Expr::ScalarFunction(call) => Some((call.args.first()?, &call.func.inner().downcast_ref::<SparkCast>()?.to)),
        _ => None,
    }
}

/// Refuses the pairs of types that Spark does, and those for which we could not give its answer.
pub fn check(from: &DataType, to: &DataType) -> Result<()> {
    use DataType::*;
    let is_instant = |data_type: &DataType| matches!(data_type, Date32 | Date64 | Timestamp(..));
    let is_allowed = match (from, to) {
        (Null, _) => true,
        (Dictionary(_, values), _) => return check(values, to),
        _ if is_variant(from) != is_variant(to) => {
            return not_impl_err!("A VARIANT inside another value cannot be cast. Cast it by itself, or use to_json.");
        }
        _ if is_span(from) != is_span(to) && !from.is_string() => {
            return not_impl_err!(
                "An interval cannot be cast to or from another type. Use datediff() or unix_micros()."
            );
        }
        _ if to.is_string() && from.is_nested() => {
            return super::nested::parts(from).iter().try_for_each(|part| check(part.data_type(), to));
        }
        _ if from.is_nested() && to.is_nested() => return nested::check_parts(from, to),
        _ if from.is_nested() || to.is_nested() => false,
        _ if from.is_string() || to.is_string() || same_sql_type(from, to) => true,
        (Date32, number) | (number, Date32) if number.is_numeric() => {
            return plan_err!("A date and a number cannot be cast to each other. Use unix_date() or date_add().");
        }
        (Timestamp(_, Some(_)), other) | (other, Timestamp(_, Some(_))) if other.is_numeric() => true,
        (Timestamp(..), Time32(_) | Time64(_)) => true,
        _ => {
            let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == Boolean;
            (is_number(from) && is_number(to)) || (is_instant(from) && is_instant(to))
        }
    };
    if is_allowed { Ok(()) } else { plan_err!("{} cannot be cast to {}.", sql_type(from), sql_type(to)) }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SparkCast {
    to: DataType,
    rules: Rules,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Rules {
    Ansi,
    Try,
    Postgres,
}

impl ScalarUDFImpl for SparkCast {
    fn name(&self) -> &str {
        if self.rules == Rules::Try { "try_cast" } else { "cast" }
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(format!("{}({} AS {})", self.name(), argument(arguments, 0)?.schema_name(), sql_type(&self.to)))
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let convert = |values: &ArrayRef| match self.rules {
            Rules::Postgres => postgres_cast(values, &self.to),
            _ => cast_array(values, &self.to, self.rules == Rules::Try),
        };
        Ok(match argument(&call.args, 0)? {
            ColumnarValue::Array(values) => convert(values)?.into(),
            ColumnarValue::Scalar(value) => ScalarValue::try_from_array(&convert(&value.to_array()?)?, 0)?.into(),
        })
    }
}

/// With `is_try`, a value that does not fit becomes NULL.
pub fn cast_array(values: &ArrayRef, to: &DataType, is_try: bool) -> Result<ArrayRef> {
    let from = values.data_type();
    let cast = match from {
        DataType::Null => return Ok(new_null_array(to, values.len())),
        _ if is_exact(from, to) => return convert(values, to),
        DataType::Dictionary(_, plain) => return cast_array(&convert(values, plain)?, to, is_try),
        _ if to.is_nested() => return nested::cast(values, to, is_try),
        _ if to.is_string() => return convert(&show::all(values)?, to),
        _ => or_null(values, to)?,
    };
    if !is_try && cast.null_count() > values.null_count() {
        for row in (0..values.len()).filter(|row| cast.is_null(*row) && values.is_valid(*row)) {
            let shown = show::one(values, row)?;
            // Even in ANSI mode, these become NULL as decimals.
            if !(from.is_floating() && to.is_decimal() && (shown == "NaN" || shown.ends_with("Infinity"))) {
                let (from, to) = (sql_type(from), sql_type(to));
                return exec_err!("Cannot cast the {from} '{shown}' to {to}. try_cast gives NULL instead.");
            }
        }
    }
    Ok(cast)
}

/// Values that do not fit are NULL.
fn or_null(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let from = values.data_type();
    Ok(match (from, to) {
        _ if from.is_string() => {
            let texts = convert(values, &Utf8)?;
            let texts = texts.as_string::<i32>().iter();
            match to {
                Boolean => Arc::new(texts.map(|text| text::boolean(text?)).collect::<BooleanArray>()),
                Float32 => collect::<Float32Type>(texts.map(|text| text::float(text?)), to)?,
                Float64 => collect::<Float64Type>(texts.map(|text| text::float(text?)), to)?,
                Decimal128(precision, scale) => numbers::decimals(
                    texts.map(|text| numbers::parse_decimal(text::trim(text?), *scale)),
                    *precision,
                    *scale,
                )?,
                Date32 => collect::<Date32Type>(texts.map(|text| text::date(text?)), to)?,
                Timestamp(_, zone) => times(texts.map(|text| text::timestamp(text?, zone.is_some())), to)?,
                _ if to.is_integer() => collect::<Int64Type>(texts.map(|text| text::trim(text?).parse().ok()), to)?,
                _ => compute::cast(values, to)?,
            }
        }
        (Date32, Timestamp(..)) => {
            times(values.as_primitive::<Date32Type>().iter().map(|day| i64::from(day?).checked_mul(MICROS_A_DAY)), to)?
        }
        // Arrow would count all of it in nanoseconds, which end after 292 years.
        (Duration(TimeUnit::Microsecond), Interval(IntervalUnit::MonthDayNano)) => {
            let span = |n: i64| {
                Some(IntervalMonthDayNano::new(0, (n / MICROS_A_DAY).try_into().ok()?, n % MICROS_A_DAY * 1_000))
            };
            collect::<IntervalMonthDayNanoType>(
                values.as_primitive::<DurationMicrosecondType>().iter().map(|n| span(n?)),
                to,
            )?
        }
        (Timestamp(..), _) => {
            let micros = micros(values)?;
            let micros = micros.as_primitive::<Int64Type>().iter();
            match to {
                Timestamp(..) => times(micros, to)?,
                Date32 => collect::<Date32Type>(micros.map(|n| n?.div_euclid(MICROS_A_DAY).try_into().ok()), to)?,
                _ if to.is_integer() => collect::<Int64Type>(micros.map(|n| Some(n?.div_euclid(MICROS_A_SECOND))), to)?,
                _ if to.is_decimal() => numbers::cast(&numbers::decimals(micros.map(|n| Some(n?.into())), 19, 6)?, to)?,
                _ if to.is_numeric() => {
                    numbers::cast(&collect::<Float64Type>(micros.map(|n| Some(n? as f64 / 1e6)), &Float64)?, to)?
                }
                _ => compute::cast(values, to)?,
            }
        }
        (_, Timestamp(..)) if from.is_numeric() => times(numbers::seconds_as_micros(values)?.into_iter(), to)?,
        _ if from.is_numeric() || *from == Boolean => numbers::cast(values, to)?,
        _ => compute::cast(values, to)?,
    })
}

fn collect<T: ArrowPrimitiveType>(values: impl Iterator<Item = Option<T::Native>>, to: &DataType) -> Result<ArrayRef> {
    Ok(compute::cast(&values.collect::<PrimitiveArray<T>>(), to)?)
}

/// The session's zone is UTC, so a timestamp has the same number with and without one.
fn times(micros: impl Iterator<Item = Option<i64>>, to: &DataType) -> Result<ArrayRef> {
    let zone = if let DataType::Timestamp(_, zone) = to { zone.clone() } else { None };
    Ok(compute::cast(&micros.collect::<PrimitiveArray<TimestampMicrosecondType>>().with_timezone_opt(zone), to)?)
}

fn micros(times: &ArrayRef) -> Result<ArrayRef> {
    let is_micros = matches!(times.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _));
    convert(&if is_micros { times.clone() } else { convert(times, &timestamp())? }, &DataType::Int64)
}
