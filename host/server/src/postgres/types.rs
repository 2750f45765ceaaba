//! PostgreSQL's types, and the Arrow type that stands for each.

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use pgwire::api::Type;

use crate::plain::plain;

/// PostgreSQL counts from 2000, and Arrow from 1970.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY_MICROS;
pub(super) const DAY_MICROS: i64 = 86_400_000_000;

/// Each with its array. A result takes the first that fits.
fn all() -> [(Type, Type, DataType); 17] {
    use DataType::*;
    [
        (Type::BOOL, Type::BOOL_ARRAY, Boolean),
        (Type::INT2, Type::INT2_ARRAY, Int16),
        (Type::INT4, Type::INT4_ARRAY, Int32),
        (Type::INT8, Type::INT8_ARRAY, Int64),
        (Type::FLOAT4, Type::FLOAT4_ARRAY, Float32),
        (Type::FLOAT8, Type::FLOAT8_ARRAY, Float64),
        (Type::NUMERIC, Type::NUMERIC_ARRAY, Decimal128(38, 10)),
        (Type::TEXT, Type::TEXT_ARRAY, Utf8),
        (Type::BYTEA, Type::BYTEA_ARRAY, Binary),
        (Type::DATE, Type::DATE_ARRAY, Date32),
        (Type::TIME, Type::TIME_ARRAY, Time64(TimeUnit::Microsecond)),
        (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, Timestamp(TimeUnit::Microsecond, None)),
        (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        (Type::INTERVAL, Type::INTERVAL_ARRAY, Interval(IntervalUnit::MonthDayNano)),
        (Type::OID, Type::OID_ARRAY, Int64),
        (Type::VARCHAR, Type::VARCHAR_ARRAY, Utf8),
        (Type::NAME, Type::NAME_ARRAY, Utf8),
    ]
}

pub(super) fn item_type(array: &Type) -> Option<Type> {
    all().into_iter().find(|(_, of, _)| of == array).map(|(item, ..)| item)
}

/// Any other type arrives as text.
pub(super) fn arrow_type(of: &Type) -> DataType {
    match item_type(of) {
        Some(item) => DataType::new_list(arrow_type(&item), true),
        None => all().into_iter().find(|(item, ..)| item == of).map_or(DataType::Utf8, |(.., arrow)| arrow),
    }
}

/// The type that a column is encoded from. `None` is JSON.
pub(super) fn sent_as(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match plain(data_type) {
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) => {
            Decimal128(digits, scale.max(0))
        }
        LargeBinary | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Time32(_) | Time64(_) => arrow_type(&Type::TIME),
        Timestamp(_, zone) => arrow_type(if zone.is_some() { &Type::TIMESTAMPTZ } else { &Type::TIMESTAMP }),
        Interval(_) | Duration(_) => arrow_type(&Type::INTERVAL),
        List(item) | LargeList(item) | FixedSizeList(item, _) if !item.data_type().is_nested() => {
            DataType::new_list(sent_as(item.data_type())?, true)
        }
        same @ (Boolean | Int16 | Int32 | Int64 | Float32 | Float64 | Binary | Date32) => same,
        nested if nested.is_nested() => return None,
        _ => Utf8,
    })
}

pub(super) fn pg_type(data_type: &DataType) -> Type {
    let find = |sent: &DataType| {
        all().into_iter().find(|(.., arrow)| arrow == sent || (arrow.is_decimal() && sent.is_decimal()))
    };
    match sent_as(data_type) {
        Some(DataType::List(item)) => find(item.data_type()).map(|(_, array, _)| array),
        other => other.as_ref().and_then(find).map(|(item, ..)| item),
    }
    .unwrap_or(Type::JSON)
}

/// What PostgreSQL calls `typmod`.
pub(super) fn modifier(data_type: &DataType) -> i32 {
    match *data_type {
        DataType::Decimal128(digits, scale) => (i32::from(digits) << 16) + i32::from(scale) + 4,
        _ => -1,
    }
}
