//! Brings a file's column to the type that it is read as.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, cast_with_options, take};
use datafusion::arrow::datatypes::{
    DataType, Field, Fields, Float64Type, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::array_value_to_string;
use lakewarden_sql::sql_type;

use super::inferred::Columns;
use super::source::shown;

/// Fails with the position of a value that does not fit, and what is wrong with it.
pub(super) fn cast_to(column: &ArrayRef, field: &Field) -> Result<ArrayRef, (usize, String)> {
    convert(column, field.data_type()).map_err(|_| {
        // A slice of a list would still hold the other rows' elements.
        let fails = |row: &usize| {
            take(column, &UInt64Array::from(vec![*row as u64]), None)
                .and_then(|value| convert(&value, field.data_type()))
                .is_err()
        };
        let row = (0..column.len()).find(fails).unwrap_or_default();
        (row, misfit(&array_value_to_string(column, row).unwrap_or_default(), field))
    })
}

/// As [`cast_to`], with NULL for the values that do not fit. It also gives their positions.
pub(super) fn cast_or_null(column: &ArrayRef, field: &Field) -> Result<(ArrayRef, Vec<usize>), ArrowError> {
    if let Ok(whole) = convert(column, field.data_type()) {
        return Ok((whole, Vec::new()));
    }
    let picked = |rows: UInt64Array| take(column, &rows, None).and_then(|values| convert(&values, field.data_type()));
    let (mut suspects, mut misfits) = (Vec::from_iter(Some(0..column.len() as u64)), BTreeSet::new());
    while let Some(rows) = suspects.pop() {
        match rows.start.midpoint(rows.end) {
            _ if picked(UInt64Array::from_iter_values(rows.clone())).is_ok() => {}
            middle if middle == rows.start => misfits.extend([middle as usize]),
            middle => suspects.extend([rows.start..middle, middle..rows.end]),
        }
    }
    let fitting = (0..column.len()).map(|row| (!misfits.contains(&row)).then_some(row as u64));
    Ok((picked(fitting.collect())?, misfits.into_iter().collect()))
}

pub(super) fn misfit(value: &str, field: &Field) -> String {
    format!("{} in the column {} is not of type {}.", shown(value), field.name(), sql_type(field.data_type()))
}

fn cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Arrow's own cast matches a struct's fields by position, cuts off fractions, and takes a number for a time.
fn convert(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    let refused = || ArrowError::CastError(format!("it is no {to}"));
    Ok(match (column.data_type(), to) {
        (from, _) if from == to => column.clone(),
        _ if column.logical_null_count() == column.len() => new_null_array(to, column.len()),
        (Dictionary(_, values), _) => convert(&cast(column, values)?, to)?,
        (Struct(_), Struct(fields)) => Arc::new(by_name(column.as_struct(), fields)?),
        (List(_), List(element)) => {
            let list = column.as_list::<i32>();
            let values = convert(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), values, list.nulls().cloned())?)
        }
        (LargeList(element) | FixedSizeList(element, _) | ListView(element) | LargeListView(element), List(_)) => {
            convert(&cast(column, &List(element.clone()))?, to)?
        }
        (Map(..), Map(entries, is_sorted)) => {
            let (map, Struct(pair)) = (column.as_map(), entries.data_type()) else { return Err(refused()) };
            let parts = map.entries().columns().iter().zip(pair).map(|(part, field)| convert(part, field.data_type()));
            let pairs = StructArray::try_new(pair.clone(), parts.collect::<Result<_, _>>()?, None)?;
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *is_sorted)?)
        }
        (from, _) if from.is_nested() || to.is_nested() => return Err(refused()),
        (from, _) if (from.is_numeric() && to.is_temporal()) || (from.is_temporal() && to.is_numeric()) => {
            return Err(refused());
        }
        (Timestamp(TimeUnit::Nanosecond, _), Timestamp(TimeUnit::Microsecond, zone)) => {
            let times = column.as_primitive::<TimestampNanosecondType>();
            let times = times.unary::<_, TimestampMicrosecondType>(|time| time.div_euclid(1_000));
            Arc::new(times.with_timezone_opt(zone.clone()))
        }
        // A time without a zone is in UTC.
        (Timestamp(..) | Date32, Timestamp(TimeUnit::Microsecond, zone)) => {
            let times = cast(column, &Timestamp(TimeUnit::Microsecond, None))?;
            Arc::new(times.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_opt(zone.clone()))
        }
        (from, _) if from.is_numeric() && to.is_integer() && !from.is_integer() => {
            let reals = cast(column, &Float64)?;
            if reals.as_primitive::<Float64Type>().iter().flatten().any(|real| real.fract() != 0.0) {
                return Err(refused());
            }
            cast(column, to)?
        }
        (Utf8, Decimal128(..)) => {
            let numbers = column.as_string::<i32>().iter();
            let plain: StringArray = numbers
                .map(|number| number.map(|text| without_exponent(text).map_or(Cow::Borrowed(text), Cow::Owned)))
                .collect();
            cast(&(Arc::new(plain) as ArrayRef), to)?
        }
        _ => cast(column, to)?,
    })
}

/// Spark writes the decimal 0.0000001 as `1E-7`, which Arrow does not read. `None` if there is no exponent.
fn without_exponent(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E'])?;
    let (sign, mantissa) = mantissa.strip_prefix('-').map_or(("", mantissa), |mantissa| ("-", mantissa));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = exponent.parse::<i8>().ok().filter(|_| !whole.is_empty())?;
    let zeros = "0".repeat(exponent.unsigned_abs().into());
    let digits = format!("0{zeros}{whole}{fraction}{zeros}0");
    let (whole, fraction) =
        digits.split_at_checked((1 + zeros.len() + whole.len()).checked_add_signed(exponent.into())?)?;
    Some(format!("{sign}{whole}.{fraction}"))
}

/// A field that the file lacks is NULL, and one that only the file has is an error.
fn by_name(from: &StructArray, fields: &Fields) -> Result<StructArray, ArrowError> {
    let (names, mut sources) = (Columns::named_as(fields), vec![None; fields.len()]);
    for (field, column) in from.fields().iter().zip(from.columns()) {
        match names.position(field.name()).and_then(|position| sources.get_mut(position)) {
            Some(source @ None) => *source = Some(column),
            _ => return Err(ArrowError::CastError(format!("there is no place for {}", field.name()))),
        }
    }
    let columns = fields.iter().zip(sources).map(|(field, source)| match source {
        Some(column) => convert(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), from.len())),
    });
    StructArray::try_new(fields.clone(), columns.collect::<Result<_, _>>()?, from.nulls().cloned())
}
