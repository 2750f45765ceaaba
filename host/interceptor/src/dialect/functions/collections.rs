//! Reads from arrays, maps and structs.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, is_null, nullif, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};

use super::native::{Native, argument, as_is, each_row, first_type, number_at};
use crate::dialect::types::sql_type;

pub(super) const ALL: &[&Native] = &[
    &Native::nullable("_try_subscript", key_type, result_type, |arguments| element(arguments, Base::Zero, false)),
    &Native::nullable("_element_at", key_type, result_type, |arguments| element(arguments, Base::One, true)),
    &Native::nullable("_try_element_at", key_type, result_type, |arguments| element(arguments, Base::One, false)),
];

pub(crate) static SUBSCRIPT: Native =
    Native::nullable("subscript", key_type, result_type, |arguments| element(arguments, Base::Zero, true));

/// Makes the fields of a NULL struct NULL. DataFusion would read the values that lie under it.
pub(crate) static SPREAD_NULLS: Native = Native::strict("fields_of", as_is, first_type, |arguments| {
    let whole = argument(arguments, 0)?;
    let Some(parts) = whole.as_struct_opt().filter(|parts| parts.null_count() > 0) else { return Ok(whole.clone()) };
    let absent = is_null(whole)?;
    let columns = parts.columns().iter().map(|column| nullif(column, &absent)).collect::<Result<_, _>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(
        parts.fields().clone(),
        columns,
        parts.nulls().cloned(),
        parts.len(),
    )?))
});

#[derive(Clone, Copy)]
enum Base {
    Zero,
    /// Negative positions count from the end.
    One,
}

/// The types of a collection's keys and values.
fn parts(collection: &DataType) -> Result<(DataType, DataType)> {
    if let DataType::List(element) = collection {
        return Ok((DataType::Int64, element.data_type().clone()));
    }
    if let DataType::Map(entries, _) = collection
        && let DataType::Struct(pair) = entries.data_type()
        && let [key, value] = &pair[..]
    {
        return Ok((key.data_type().clone(), value.data_type().clone()));
    }
    plan_err!("Expected an array or a map, not a value of type {}.", sql_type(collection))
}

pub(crate) fn element_type(collection: &DataType) -> Result<DataType> {
    Ok(parts(collection)?.1)
}

fn key_type(types: &[DataType]) -> Result<Vec<DataType>> {
    let collection = argument(types, 0)?;
    Ok(vec![collection.clone(), parts(collection)?.0])
}

fn result_type(types: &[DataType]) -> Result<DataType> {
    element_type(argument(types, 0)?)
}

fn element(arguments: &[ArrayRef], base: Base, must_exist: bool) -> Result<ArrayRef> {
    let collection = argument(arguments, 0)?;
    let span = |offsets: &[i32], row: usize| {
        Result::<_>::Ok(i64::from(*argument(offsets, row)?)..i64::from(*argument(offsets, row + 1)?))
    };
    let (values, positions) = if let Some(map) = collection.as_map_opt() {
        let compare = make_comparator(map.keys(), argument(arguments, 1)?, SortOptions::default())?;
        let find = |row| -> Result<_> {
            Ok(span(map.value_offsets(), row)?
                .find(|entry| compare(*entry as usize, row).is_eq())
                .map(|entry| entry as u32))
        };
        (map.values(), each_row::<UInt32Array, _>(arguments, find)?)
    } else {
        let list = collection.as_list::<i32>();
        let find = |row| -> Result<_> {
            let (span, index): (std::ops::Range<i64>, _) =
                (span(list.value_offsets(), row)?, number_at(arguments, 1, row)?);
            let position = match base {
                Base::Zero => span.start.saturating_add(index),
                Base::One if index > 0 => span.start.saturating_add(index - 1),
                Base::One if index < 0 => span.end.saturating_add(index),
                Base::One => return exec_err!("element_at counts from 1, or from -1 at the end."),
            };
            if must_exist && !span.contains(&position) {
                let length = span.end - span.start;
                return exec_err!(
                    "The index {index} is outside an array of {length}. get and try_element_at give NULL instead."
                );
            }
            Ok(span.contains(&position).then_some(position as u32))
        };
        (list.values(), each_row::<UInt32Array, _>(arguments, find)?)
    };
    if values.is_empty() {
        return Ok(datafusion::arrow::array::new_null_array(values.data_type(), collection.len()));
    }
    Ok(take(values, &positions, None)?)
}
