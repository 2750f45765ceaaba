//! What a function's parameters accept, after Spark's implicit casts.

use datafusion::arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::{Result, plan_err};
use lakewarden_sql::{sql_type, timestamp};

use super::native::{Native, argument};

#[derive(Clone, Copy)]
pub enum Parameter {
    /// Anything that is not nested, as a string.
    Text,
    /// A string, and no other type.
    OnlyText,
    Bytes,
    Boolean,
    Int,
    /// An `INT` or a narrower integer, and no NULL without a type.
    OnlyInt,
    BigInt,
    /// An integer of any width, and no other number.
    Whole,
    Double,
    Date,
    Timestamp,
    OnlyDate,
    OnlyTimestamp,
    /// A timestamp without a zone.
    Local,
    Time,
    /// A `TIME`, or a timestamp.
    Clock,
    Interval,
    Array,
    /// An array, and no NULL without a type.
    OnlyArray,
}

/// A function's coercion, from its parameters.
#[macro_export]
macro_rules! takes {
    ($($parameter:ident),+) => {
        |types| $crate::scalar::parameters::expect(types, &[$($crate::scalar::parameters::Parameter::$parameter),+])
    };
}
pub(super) use crate::takes;

/// For templates, around the arguments of DataFusion's functions.
pub(super) const ALL: &[&Native] = &[
    &Native::coercion("_text", |types| match argument(types, 0)? {
        bytes if bytes.is_binary() => Ok(vec![bytes.clone()]),
        _ => any_layout(types, Parameter::Text),
    }),
    &Native::coercion("_string", |types| any_layout(types, Parameter::Text)),
    &Native::coercion("_only_string", |types| any_layout(types, Parameter::OnlyText)),
    &Native::coercion("_int", takes![Int]),
    &Native::coercion("_bigint", takes![BigInt]),
    &Native::coercion("_date", takes![Date]),
    &Native::coercion("_array", takes![Array]),
    &Native::coercion("_only_array", takes![OnlyArray]),
    &Native::coercion("_floating", |types| match types {
        [DataType::Float32] => Ok(types.to_vec()),
        _ => expect(types, &[Parameter::Double]),
    }),
    &Native::coercion("_whole", takes![Whole]),
    &Native::coercion("_number", |types| Ok(vec![super::arithmetic::number(argument(types, 0)?)?])),
    &Native::coercion("_days", |types| match types {
        [text] if text.is_string() => Ok(vec![DataType::Int32]),
        _ => Ok(types.to_vec()),
    }),
    &Native::coercion("_unless_text", |types| match types {
        [text] if text.is_string() => Ok(vec![timestamp()]),
        _ => Ok(types.to_vec()),
    }),
];

/// Spares a copy where DataFusion reads every layout of strings.
fn any_layout(types: &[DataType], parameter: Parameter) -> Result<Vec<DataType>> {
    match types {
        [text] if text.is_string() => Ok(types.to_vec()),
        _ => expect(types, &[parameter]),
    }
}

pub fn expect(types: &[DataType], parameters: &[Parameter]) -> Result<Vec<DataType>> {
    if types.len() != parameters.len() {
        return plan_err!("Expected {} argument(s), not {}.", parameters.len(), types.len());
    }
    parameters.iter().zip(types).map(|(parameter, given)| parameter.accept(given)).collect()
}

impl Parameter {
    pub fn accept(self, given: &DataType) -> Result<DataType> {
        use DataType as T;
        let is_text = given.is_string();
        let is_number = is_text || given.is_numeric();
        let is_timestamp = matches!(given, T::Timestamp(..));
        let is_dated = is_text || is_timestamp || matches!(given, T::Date32 | T::Date64);
        let (fits, wanted) = match (self, given) {
            (_, T::Dictionary(_, values)) => return self.accept(values),
            (Self::OnlyArray | Self::OnlyInt, T::Null) => return plan_err!("This NULL needs a type. CAST it."),
            (Self::OnlyArray, _) => return Self::Array.accept(given),
            (Self::Array, T::List(_))
            | (Self::Clock, T::Time64(_))
            | (Self::Interval, T::Interval(_) | T::Duration(_)) => return Ok(given.clone()),
            (Self::Array, T::LargeList(item) | T::FixedSizeList(item, _)) => return Ok(T::List(item.clone())),
            (Self::Array, T::Null) => return Ok(T::new_list(T::Null, true)),
            (Self::Array, _) => return plan_err!("Expected an array, not a value of type {}.", sql_type(given)),
            (Self::Text, _) => (!given.is_nested(), T::Utf8),
            (Self::OnlyText, _) => (is_text, T::Utf8),
            (Self::Bytes, _) => (is_text || given.is_binary(), T::Binary),
            (Self::Boolean, _) => (*given == T::Boolean, T::Boolean),
            (Self::Int, _) => (is_number, T::Int32),
            (Self::OnlyInt, _) => (matches!(given, T::Int8 | T::Int16 | T::Int32), T::Int32),
            (Self::BigInt, _) => (is_number, T::Int64),
            (Self::Whole, _) => (is_text || given.is_integer(), T::Int64),
            (Self::Local, _) => (is_dated, super::instants::LOCAL),
            (Self::Time, _) => (matches!(given, T::Time64(_)), super::dates::TIME),
            (Self::Double, _) => (is_number, T::Float64),
            (Self::Date, _) => (is_dated, T::Date32),
            (Self::Timestamp | Self::Clock, _) => (is_dated, timestamp()),
            (Self::OnlyDate, _) => (*given == T::Date32, T::Date32),
            (Self::OnlyTimestamp, _) => (is_timestamp, timestamp()),
            (Self::Interval, _) => (false, T::Interval(IntervalUnit::MonthDayNano)),
        };
        if fits || given.is_null() {
            return Ok(wanted);
        }
        plan_err!("Expected a value of type {}, not {}.", sql_type(&wanted), sql_type(given))
    }
}
