//! The type that Spark gives to mixed operands. DataFusion's choice can lose values, or compare numbers as text.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};
use datafusion::common::{Result, plan_datafusion_err};
use lakewarden_sql::{is_variant, same_sql_type, sql_type, timestamp};

use super::decimal::{bounded, digits};
use super::nested::parts;

/// A string beside another type is read as that type, or as `BIGINT` or `DOUBLE` beside a number.
pub(crate) fn common_type(types: &[DataType]) -> Result<DataType> {
    fold(types, true)
}

/// For `greatest`, `least` and `VALUES`, in which a string goes only with strings.
pub(crate) fn common_type_without_strings(types: &[DataType]) -> Result<DataType> {
    fold(types, false)
}

fn fold(types: &[DataType], reads_strings: bool) -> Result<DataType> {
    types.iter().try_fold(DataType::Null, |common, next| {
        wider(&common, &usual(next), reads_strings).ok_or_else(|| {
            plan_datafusion_err!("{} and {} have no common type. CAST one of them.", sql_type(&common), sql_type(next))
        })
    })
}

/// Arrow has types that SQL lacks, and DataFusion's own functions return some.
pub(crate) fn usual(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Dictionary(_, values) => usual(values),
        Date64 => Date32,
        Timestamp(_, Some(_)) => timestamp(),
        Timestamp(_, None) => Timestamp(TimeUnit::Microsecond, None),
        Decimal32(..) | Decimal64(..) | Decimal256(..) if let Some((whole, scale)) = digits(data_type) => {
            bounded(whole, scale, 0)
        }
        other => other.clone(),
    }
}

fn wider(left: &DataType, right: &DataType, reads_strings: bool) -> Option<DataType> {
    use DataType::*;
    let part = |left: &FieldRef, right: &FieldRef| {
        let common = wider(&usual(left.data_type()), &usual(right.data_type()), reads_strings)?;
        Some(Arc::new(Field::new(left.name(), common, left.is_nullable() || right.is_nullable())))
    };
    // A cast may make NULL of any part, but for a map's key.
    let optional = |left, right| part(left, right).map(|part| Arc::new(Field::clone(&part).with_nullable(true)));
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if is_variant(left) || is_variant(right) => return None,
        // Scans give views, so beside one it is the constant that is converted.
        _ if left.is_string() && right.is_string() => Utf8View,
        _ if left.is_binary() && right.is_binary() => BinaryView,
        (text, other) | (other, text) if text.is_string() && !other.is_string() => match other {
            _ if !reads_strings || other.is_nested() || matches!(other, Interval(_) | Duration(_)) => return None,
            _ if other.is_integer() => Int64,
            _ if other.is_numeric() => Float64,
            _ => other.clone(),
        },
        _ if left.is_integer() && right.is_integer() => if digits(left) > digits(right) { left } else { right }.clone(),
        _ if left.is_numeric() && right.is_numeric() => match digits(left).zip(digits(right)) {
            Some((left, right)) => bounded(left.0.max(right.0), left.1.max(right.1), 0),
            None => Float64,
        },
        (Timestamp(_, Some(_)), Timestamp(..) | Date32) | (Timestamp(..) | Date32, Timestamp(_, Some(_))) => {
            timestamp()
        }
        (local @ Timestamp(..), Date32) | (Date32, local @ Timestamp(..)) => local.clone(),
        (Interval(_) | Duration(_), Interval(_) | Duration(_)) => Interval(IntervalUnit::MonthDayNano),
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => Time64(TimeUnit::Nanosecond),
        (Struct(own), Struct(others)) if own.len() == others.len() => {
            Struct(own.iter().zip(others).map(|(left, right)| optional(left, right)).collect::<Option<_>>()?)
        }
        (Map(own, _), Map(others, _)) => {
            let ([key, value], [other_key, other_value]) = (parts(own.data_type()), parts(others.data_type())) else {
                return None;
            };
            let entry = vec![part(key, other_key)?, optional(value, other_value)?];
            Map(Arc::new(Field::new_struct(own.name(), entry, false)), false)
        }
        (
            List(own) | LargeList(own) | FixedSizeList(own, _),
            List(other) | LargeList(other) | FixedSizeList(other, _),
        ) => DataType::new_list(part(own, other)?.data_type().clone(), true),
        _ => return same_sql_type(left, right).then(|| left.clone()),
    })
}
