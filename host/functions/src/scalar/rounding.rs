//! `round`, `ceil` and `floor`, with Spark's types.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::datatypes::DataType::*;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type, i256};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, internal_err, plan_err};
use datafusion::logical_expr::*;

use super::arithmetic::number;
use super::native::{Native, argument, convert};
use crate::casts::cast_array;
use crate::casts::numbers::round_double;
use crate::decimal::{Rounding, bounded, digits, fitted, power_of_ten, rescale};

pub(super) const ALL: &[&Native] = &[
    &Native::strict("ceil", whole_operand, whole_type, |operands| to_whole(argument(operands, 0)?, true)),
    &Native::strict("floor", whole_operand, whole_type, |operands| to_whole(argument(operands, 0)?, false)),
];

fn whole_operand(types: &[DataType]) -> Result<Vec<DataType>> {
    Ok(vec![match number(argument(types, 0)?)? {
        exact @ (Int64 | Decimal128(..)) => exact,
        _ => Float64,
    }])
}

fn whole_type(types: &[DataType]) -> Result<DataType> {
    Ok(match argument(types, 0)? {
        Decimal128(precision, scale) if *scale > 0 => bounded(i16::from(*precision) - i16::from(*scale) + 1, 0, 0),
        whole @ Decimal128(..) => whole.clone(),
        _ => Int64,
    })
}

fn to_whole(values: &ArrayRef, upwards: bool) -> Result<ArrayRef> {
    Ok(match *values.data_type() {
        Float64 => {
            let round = if upwards { f64::ceil } else { f64::floor };
            let whole = values
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|n| if n.is_nan() { 0.0 } else { round(n) });
            cast_array(&(Arc::new(whole) as ArrayRef), &Int64, false)?
        }
        Decimal128(_, scale) => {
            let unit = power_of_ten(scale.into()).and_then(i256::to_i128).unwrap_or(1);
            let whole = |n: i128| n.div_euclid(unit) + i128::from(upwards && n % unit != 0);
            let whole = values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(whole);
            Arc::new(whole.with_data_type(whole_type(std::slice::from_ref(values.data_type()))?))
        }
        _ => values.clone(),
    })
}

pub(super) fn to_places() -> [ScalarUDF; 4] {
    [Rounding::HalfUp, Rounding::HalfEven, Rounding::Up, Rounding::Down].map(|way| ScalarUDF::new_from_impl(Round(way)))
}

/// A decimal's type depends on the number of places, which must be a constant.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Round(Rounding);

/// `None` is NULL. No number has digits beyond these bounds.
fn places(given: Option<&ScalarValue>) -> Result<Option<i16>> {
    match given.map(|places| places.cast_to(&Int64)).transpose()? {
        None => Ok(Some(0)),
        Some(ScalarValue::Int64(places)) => Ok(places.map(|places| places.clamp(-400, 400) as i16)),
        Some(_) => internal_err!("The places of round are no integer."),
    }
}

impl ScalarUDFImpl for Round {
    fn name(&self) -> &str {
        match self.0 {
            Rounding::HalfUp => "round",
            Rounding::HalfEven => "bround",
            Rounding::Up => "_ceil_to",
            Rounding::Down => "_floor_to",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let number = |given| match (number(given)?, self.0) {
            (kept, Rounding::HalfUp | Rounding::HalfEven) => Ok(kept),
            (Float32, _) => Ok(Decimal128(14, 7)),
            (other, _) => {
                Result::<_>::Ok(digits(&other).map_or(Decimal128(30, 15), |(whole, scale)| bounded(whole, scale, 0)))
            }
        };
        match types {
            [value] => Ok(vec![number(value)?]),
            [value, places] if places.is_integer() || places.is_null() => Ok(vec![number(value)?, places.clone()]),
            _ => plan_err!("round takes a number, and a whole number of places."),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("The type of round depends on its places.")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let given = argument(call.arg_fields, 0)?.data_type();
        let result = match (digits(given).filter(|_| given.is_decimal()), call.scalar_arguments.get(1)) {
            (None, _) => given.clone(),
            (_, Some(None)) => return plan_err!("To round a decimal, write the number of places as a plain number."),
            (Some((whole, scale)), given) => match places(given.copied().flatten())?.unwrap_or(0) {
                negative @ ..0 => bounded((whole + 1).max(1 - negative), 0, 0),
                places => bounded(whole + 1, scale.min(places), scale.min(places)),
            },
        };
        Ok(Arc::new(Field::new("round", result, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (values, result) = (argument(&call.args, 0)?.to_array(call.number_rows)?, call.return_type());
        Ok(ColumnarValue::Array(match call.args.get(1) {
            None => round(&values, places(None)?, result, self.0)?,
            Some(ColumnarValue::Scalar(given)) => round(&values, places(Some(given))?, result, self.0)?,
            Some(ColumnarValue::Array(_)) => return plan_err!("The places of round must be a constant."),
        }))
    }
}

fn round(values: &ArrayRef, places: Option<i16>, result: &DataType, way: Rounding) -> Result<ArrayRef> {
    let Some(places) = places else { return Ok(new_null_array(result, values.len())) };
    let Some(((_, scale), (whole, kept))) = digits(values.data_type()).zip(digits(result)) else {
        let doubles = convert(values, &Float64)?;
        let rounded =
            doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(|n| round_double(n, places.into(), way));
        return cast_array(&(Arc::new(rounded) as ArrayRef), result, false);
    };
    let rounded = |n: i128| match way.without_digits(i256::from_i128(n), scale - places.min(scale))? {
        i256::ZERO => Some(0),
        short => fitted(rescale(short, places.min(scale), kept)?.to_i128()?, (whole + kept) as u8),
    };
    let exact = if values.data_type().is_integer() { convert(values, &Decimal128(38, 0))? } else { values.clone() };
    let rounded = exact.as_primitive::<Decimal128Type>().try_unary::<_, Decimal128Type, _>(|n| {
        rounded(n).ok_or_else(|| exec_datafusion_err!("The rounded number does not fit its type."))
    });
    cast_array(&(Arc::new(rounded?.with_data_type(bounded(whole, kept, kept))) as ArrayRef), result, false)
}
