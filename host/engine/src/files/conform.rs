//! Brings the columns of several files to one set of types.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::arrow::util::display::array_value_to_string;
use lakewarden_interceptor::sql_type;

use super::source::shown;

/// The type that holds the values of both, if there is one. `Null` is the type of a column with no value.
pub(super) fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (left, right) {
        (Null, other) | (other, Null) => other.clone(),
        _ if sql_type(left) == sql_type(right) => left.clone(),
        _ if left.is_integer() && right.is_integer() => Int64,
        (Float32 | Float64, other) | (other, Float32 | Float64) if other.is_integer() || other.is_floating() => Float64,
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        (List(left), List(right)) => DataType::new_list(common_type(left.data_type(), right.data_type())?, true),
        (Struct(left), Struct(right)) => {
            let mut fields: Vec<_> = left.iter().map(|field| (**field).clone()).collect();
            right.iter().try_for_each(|field| merge_into(&mut fields, field))?;
            Struct(fields.into())
        }
        _ if left.is_nested() || right.is_nested() => return None,
        _ => Utf8,
    })
}

/// Adds a column, or widens the one of that name.
pub(super) fn merge_into(fields: &mut Vec<Field>, field: &Field) -> Option<()> {
    match fields.iter_mut().find(|known| known.name().to_lowercase() == field.name().to_lowercase()) {
        Some(known) => known.set_data_type(common_type(known.data_type(), field.data_type())?),
        None => fields.push(Field::new(field.name(), field.data_type().clone(), true)),
    }
    Some(())
}

/// What never had a value becomes text, which a table can store.
pub(super) fn without_null_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Null => DataType::Utf8,
        DataType::List(element) => DataType::new_list(without_null_type(element.data_type()), true),
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| Field::new(field.name(), without_null_type(field.data_type()), true))
                .collect::<Fields>(),
        ),
        other => other.clone(),
    }
}

/// Fails with the position of a value that does not fit, and what is wrong with it.
pub(super) fn cast_to(column: &ArrayRef, field: &Field) -> Result<ArrayRef, (usize, String)> {
    let cast = |column: &dyn Array| {
        cast_with_options(column, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })
    };
    cast(column).map_err(|_| {
        let row = (0..column.len()).find(|row| cast(&column.slice(*row, 1)).is_err()).unwrap_or_default();
        let value = shown(&array_value_to_string(column, row).unwrap_or_default());
        (row, format!("{value} in the column {} is not of type {}.", field.name(), sql_type(field.data_type())))
    })
}
