//! One value of any type, apart from its column.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::*;
use datafusion::common::{Result, not_impl_err};
use lakewarden_functions::budget::require_room;
use lakewarden_functions::casts::{cast_array, check};
use lakewarden_functions::nested::parts;
use lakewarden_functions::scalar::cells::is_absent;
use lakewarden_functions::scalar::elements::checked_length;
use lakewarden_functions::scalar::instants::LOCAL;
use lakewarden_functions::scalar::native::{argument, check_before, convert};
use lakewarden_sql::{is_variant, sql_type, timestamp};

use crate::variant::encoding;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    /// Its digits, and how many of them come after the point.
    Decimal(i128, i8),
    Text(String),
    Bytes(Vec<u8>),
    Date(i32),
    Timestamp(i64),
    Local(i64),
    List(Vec<Value>),
    /// An object too, inside a `VARIANT`.
    Struct(Vec<(String, Value)>),
    Map(Vec<(Value, Value)>),
    /// A `Null` in here is JSON's, and not SQL's.
    Variant(Box<Value>),
}

impl Value {
    pub(crate) fn at(values: &ArrayRef, row: usize) -> Result<Self> {
        use DataType::*;
        let all = |items: &ArrayRef| (0..items.len()).map(|item| Self::at(items, item)).collect::<Result<Vec<_>>>();
        Ok(match values.data_type() {
            _ if is_absent(values, row) => Self::Null,
            Boolean => Self::Bool(values.as_boolean().value(row)),
            Int8 => Self::Int(values.as_primitive::<Int8Type>().value(row).into()),
            Int16 => Self::Int(values.as_primitive::<Int16Type>().value(row).into()),
            Int32 => Self::Int(values.as_primitive::<Int32Type>().value(row).into()),
            Int64 => Self::Int(values.as_primitive::<Int64Type>().value(row)),
            Float32 => Self::Float(values.as_primitive::<Float32Type>().value(row)),
            Float64 => Self::Double(values.as_primitive::<Float64Type>().value(row)),
            Decimal128(_, scale) => Self::Decimal(values.as_primitive::<Decimal128Type>().value(row), *scale),
            Utf8 => Self::Text(values.as_string::<i32>().value(row).to_owned()),
            Utf8View => Self::Text(values.as_string_view().value(row).to_owned()),
            Binary => Self::Bytes(values.as_binary::<i32>().value(row).to_vec()),
            Date32 => Self::Date(values.as_primitive::<Date32Type>().value(row)),
            Timestamp(TimeUnit::Microsecond, zone) => {
                let micros = values.as_primitive::<TimestampMicrosecondType>().value(row);
                if zone.is_some() { Self::Timestamp(micros) } else { Self::Local(micros) }
            }
            List(_) => Self::List(all(&values.as_list::<i32>().value(row))?),
            variant if is_variant(variant) => Self::Variant(encoding::decode(&encoding::at(values, row)?)?.into()),
            Struct(fields) => {
                let columns = fields.iter().zip(values.as_struct().columns());
                let field = |(field, column): (&FieldRef, _)| Ok((field.name().clone(), Self::at(column, row)?));
                Self::Struct(columns.map(field).collect::<Result<_>>()?)
            }
            Map(..) => {
                let entries = values.as_map().value(row);
                Self::Map(all(entries.column(0))?.into_iter().zip(all(entries.column(1))?).collect())
            }
            // Arrow has further layouts of the same types.
            other => match lakewarden_sql::arrow_type(&sql_type(other)) {
                Ok(usual) if usual != *other && !matches!(usual, Interval(_) | Time64(_)) => {
                    Self::at(&convert(&values.slice(row, 1), &usual)?, 0)?
                }
                _ => return not_impl_err!("A value of type {} cannot be written so. CAST it.", sql_type(other)),
            },
        })
    }

    /// For one that holds no others.
    fn own_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Null => DataType::Null,
            Self::Bool(_) => DataType::Boolean,
            Self::Int(_) => DataType::Int64,
            Self::Float(_) => DataType::Float32,
            Self::Double(_) => DataType::Float64,
            Self::Decimal(_, scale) => DataType::Decimal128(38, *scale),
            Self::Text(_) => DataType::Utf8,
            Self::Bytes(_) => DataType::Binary,
            Self::Date(_) => DataType::Date32,
            Self::Timestamp(_) => timestamp(),
            Self::Local(_) => LOCAL,
            Self::List(_) | Self::Struct(_) | Self::Map(_) | Self::Variant(_) => return None,
        })
    }

    /// As `try_cast`, for one that holds no others. It is `None` if the value does not fit.
    pub(crate) fn cast(self, to: &DataType) -> Result<Option<Self>> {
        let Some(own) = self.own_type().filter(|own| check(own, to).is_ok()) else { return Ok(None) };
        Ok(match self {
            Self::Int(number) if to.is_integer() => fitting(number, to),
            same if own == *to => Some(same),
            other => Some(Self::at(&cast_array(&column(vec![other], &own)?, to, true)?, 0)?)
                .filter(|cast| *cast != Self::Null),
        })
    }

    /// What a cast to `STRING` gives, for one that holds no others.
    pub(crate) fn shown(&self) -> Result<String> {
        match self.clone().cast(&DataType::Utf8)? {
            Some(Self::Text(text)) => Ok(text),
            _ => not_impl_err!("An array, map or struct cannot be written here. Use to_json on it."),
        }
    }
}

pub(crate) fn fitting(number: i64, to: &DataType) -> Option<Value> {
    let fits = match to {
        DataType::Int8 => i8::try_from(number).is_ok(),
        DataType::Int16 => i16::try_from(number).is_ok(),
        DataType::Int32 => i32::try_from(number).is_ok(),
        _ => true,
    };
    fits.then_some(Value::Int(number))
}

/// Calls `value` for each row in which the first so many arguments are not NULL.
pub(crate) fn each_value(
    arguments: &[ArrayRef],
    required: usize,
    to: &DataType,
    mut value: impl FnMut(usize) -> Result<Value>,
) -> Result<ArrayRef> {
    let values = (0..argument(arguments, 0)?.len()).map(|row| {
        check_before(row)?;
        if arguments.iter().take(required).any(|values| is_absent(values, row)) { Ok(Value::Null) } else { value(row) }
    });
    column(values.collect::<Result<_>>()?, to)
}

/// The values have the type already. A struct has its fields in the type's order.
pub(crate) fn column(values: Vec<Value>, to: &DataType) -> Result<ArrayRef> {
    macro_rules! gather {
        ($array:ty, $pattern:pat => $value:expr) => {
            values.into_iter().map(|value| if let $pattern = value { Some($value) } else { None }).collect::<$array>()
        };
    }
    let bytes = values.iter().map(|value| match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    });
    // Past what 32 bits can count, Arrow would panic.
    let bytes = bytes.sum::<usize>();
    require_room(bytes).and(checked_length(bytes.div_ceil(8)))?;
    if i32::try_from(bytes).is_err() {
        return not_impl_err!("The values of one batch of rows take over 2 GB.");
    }
    let nulls = Some(values.iter().map(|value| *value != Value::Null).collect::<NullBuffer>());
    let array: ArrayRef = match to {
        DataType::Null => new_null_array(to, values.len()),
        DataType::Boolean => Arc::new(gather!(BooleanArray, Value::Bool(value) => value)),
        DataType::Float32 => Arc::new(gather!(Float32Array, Value::Float(value) => value)),
        DataType::Float64 => Arc::new(gather!(Float64Array, Value::Double(value) => value)),
        DataType::Decimal128(..) => {
            Arc::new(gather!(Decimal128Array, Value::Decimal(value, _) => value).with_data_type(to.clone()))
        }
        DataType::Date32 => Arc::new(gather!(Date32Array, Value::Date(value) => value)),
        DataType::Timestamp(_, zone) => Arc::new(
            gather!(TimestampMicrosecondArray, Value::Timestamp(value) | Value::Local(value) => value)
                .with_timezone_opt(zone.clone()),
        ),
        _ if to.is_integer() => Arc::new(gather!(Int64Array, Value::Int(value) => value)),
        _ if to.is_string() => Arc::new(gather!(StringArray, Value::Text(value) => value)),
        _ if to.is_binary() => Arc::new(gather!(BinaryArray, Value::Bytes(value) => value)),
        DataType::List(item) => {
            let lists: Vec<_> =
                values.into_iter().map(|value| if let Value::List(items) = value { items } else { vec![] }).collect();
            let offsets = offsets(&lists)?;
            Arc::new(ListArray::try_new(
                item.clone(),
                offsets,
                column(lists.into_iter().flatten().collect(), item.data_type())?,
                nulls,
            )?)
        }
        DataType::Map(entry, _) => {
            let maps: Vec<_> = values
                .into_iter()
                .map(|value| if let Value::Map(entries) = value { entries } else { vec![] })
                .collect();
            let offsets = offsets(&maps)?;
            let pairs = maps
                .into_iter()
                .flatten()
                .map(|(key, value)| Value::Struct(vec![(String::new(), key), (String::new(), value)]));
            let entries = column(pairs.collect(), entry.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?)
        }
        DataType::Struct(fields) => {
            let (length, mut columns) = (values.len(), vec![Vec::new(); fields.len()]);
            for value in values {
                let mut own = match value {
                    Value::Struct(own) => own.into_iter().map(|(_, value)| value).collect(),
                    Value::Variant(value) => encoding::encode(&value)?.map(Value::Bytes).to_vec(),
                    _ => Vec::new(),
                }
                .into_iter();
                columns.iter_mut().for_each(|column| column.push(own.next().unwrap_or_default()));
            }
            let columns = columns.into_iter().zip(parts(to)).map(|(values, field)| column(values, field.data_type()));
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns.collect::<Result<_>>()?, nulls, length)?)
        }
        other => {
            return not_impl_err!("A value of type {} cannot be read so. Read a STRING, and CAST it.", sql_type(other));
        }
    };
    if array.data_type() == to { Ok(array) } else { convert(&array, to) }
}

fn offsets<T>(lists: &[Vec<T>]) -> Result<OffsetBuffer<i32>> {
    checked_length(lists.iter().map(Vec::len).sum())?;
    Ok(OffsetBuffer::from_lengths(lists.iter().map(Vec::len)))
}

/// A decimal's digits with a point, and no exponent.
pub(crate) fn plain_decimal(digits: i128, scale: i8) -> String {
    Decimal128Type::format_decimal(digits, 38, scale)
}

/// Without zeros at the end of its fraction.
pub(crate) fn shortest_decimal(mut digits: i128, mut scale: i8) -> (i128, i8) {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    (digits, scale)
}

/// A number with a point and no exponent, if it has at most 38 digits.
pub(crate) fn exact_decimal(text: &str) -> Option<Value> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits =
        format!("{whole}{fraction}").parse::<i128>().ok().filter(|digits| digits.unsigned_abs() < 10_u128.pow(38))?;
    Some(Value::Decimal(digits, i8::try_from(fraction.len()).ok().filter(|scale| *scale <= 38)?))
}
