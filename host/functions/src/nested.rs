//! The parts of arrays, maps and structs.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::{Result, exec_err};

use crate::scalar::native::convert;

/// An array's element, a map's entry, or a struct's fields.
pub fn parts(data_type: &DataType) -> &[FieldRef] {
    use DataType::*;
    match data_type {
        Struct(fields) => fields,
        List(part) | LargeList(part) | FixedSizeList(part, _) | Map(part, _) => std::slice::from_ref(part),
        _ => &[],
    }
}

/// Whether the type, or one inside it, is wanted.
pub fn holds(data_type: &DataType, wanted: fn(&DataType) -> bool) -> bool {
    wanted(data_type) || parts(data_type).iter().any(|part| holds(part.data_type(), wanted))
}

/// The same rows with each part changed, as a list, map or struct of the type `to`.
pub fn map_parts(
    values: &ArrayRef,
    to: &DataType,
    mut change: impl FnMut(usize, &ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let nulls = values.nulls().cloned();
    Ok(match (values.data_type(), to) {
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), _) => {
            return map_parts(&convert(values, &DataType::List(element.clone()))?, to, change);
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = values.as_list::<i32>();
            let (offsets, items) = in_use(list.offsets(), list.values());
            Arc::new(ListArray::try_new(element.clone(), offsets, change(0, &items)?, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted)) => {
            let (offsets, entries) = in_use(values.as_map().offsets(), values.as_map().entries());
            let entries = change(0, &entries)?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?)
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            // What lies under a NULL is no value, and must not fail.
            let absent = is_null(values)?;
            let columns = values.as_struct().columns().iter().enumerate().map(|(position, column)| {
                let is_whole = values.null_count() == 0 || column.data_type().is_null();
                change(position, &if is_whole { column.clone() } else { nullif(column, &absent)? })
            });
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(Fields::clone(fields), columns, nulls, values.len())?)
        }
        (from, _) => return exec_err!("{from} does not have the parts of {to}."),
    })
}

/// A slice of a list still has the items of all its rows.
fn in_use(offsets: &OffsetBuffer<i32>, items: &dyn Array) -> (OffsetBuffer<i32>, ArrayRef) {
    let first = offsets.iter().next().map_or(0, |first| *first as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), items.slice(first, offsets.lengths().sum()))
}
