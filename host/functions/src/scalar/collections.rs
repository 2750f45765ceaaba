//! Reads from arrays, maps and structs.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};
use lakewarden_sql::sql_type;

use super::cells::int_at;
use super::elements::{Widening, common_type, comparator, list_at, pick, span};
use super::native::{Native, argument, as_is, convert, each_row, first_type};
use super::parameters::{Parameter, expect};
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::nullable("get", takes![OnlyArray, Int], result_type, |arguments| element(arguments, Base::Zero, false)),
    &Native::nullable("element_at", like_key, result_type, |arguments| element(arguments, Base::One, true)),
    &Native::nullable("try_element_at", like_key, result_type, |arguments| element(arguments, Base::One, false)),
];

pub static SUBSCRIPT: Native =
    Native::nullable("subscript", key_type, result_type, |arguments| element(arguments, Base::Zero, true));

pub static SPREAD_NULLS: Native =
    Native::strict("fields_of", as_is, first_type, |arguments| fields_of(argument(arguments, 0)?));

/// Makes the fields of a NULL struct NULL. DataFusion would read the values that lie under it.
pub fn fields_of(whole: &ArrayRef) -> Result<ArrayRef> {
    if whole.as_struct_opt().is_none_or(|parts| parts.null_count() == 0) {
        return Ok(whole.clone());
    }
    crate::nested::map_parts(whole, whole.data_type(), |_, field| Ok(field.clone()))
}

#[derive(Clone, Copy)]
enum Base {
    Zero,
    /// Negative positions count from the end.
    One,
}

/// The types of a collection's keys and values.
pub fn key_and_value(collection: &DataType) -> Result<(DataType, DataType)> {
    if let DataType::List(element) = collection {
        return Ok((DataType::Int32, element.data_type().clone()));
    }
    if let DataType::Map(entries, _) = collection
        && let DataType::Struct(pair) = entries.data_type()
        && let [key, value] = &pair[..]
    {
        return Ok((key.data_type().clone(), value.data_type().clone()));
    }
    plan_err!("Expected an array or a map, not a value of type {}.", sql_type(collection))
}

pub fn element_type(collection: &DataType) -> Result<DataType> {
    Ok(key_and_value(collection)?.1)
}

/// A subscript is cast to the type of a map's keys.
fn key_type(types: &[DataType]) -> Result<Vec<DataType>> {
    let (collection, index) = (argument(types, 0)?, argument(types, 1)?);
    if matches!(collection, DataType::List(_)) && !index.is_integer() && !index.is_null() {
        return plan_err!("An array's index is an integer, not a value of type {}.", sql_type(index));
    }
    Ok(vec![collection.clone(), key_and_value(collection)?.0])
}

/// `element_at` widens a map's keys instead.
fn like_key(types: &[DataType]) -> Result<Vec<DataType>> {
    match types {
        [map @ DataType::Map(..), key] => {
            Ok(vec![map.clone(), common_type(&key_and_value(map)?.0, key, Widening::Tightest)?])
        }
        _ => expect(types, &[Parameter::OnlyArray, Parameter::OnlyInt]),
    }
}

fn result_type(types: &[DataType]) -> Result<DataType> {
    element_type(argument(types, 0)?)
}

fn element(arguments: &[ArrayRef], base: Base, must_exist: bool) -> Result<ArrayRef> {
    if let Some(map) = argument(arguments, 0)?.as_map_opt() {
        let wanted = argument(arguments, 1)?;
        let compare = comparator(&convert(map.keys(), wanted.data_type())?, wanted)?;
        let positions = each_row::<UInt32Array, _>(arguments, |row| {
            Ok(span(map.value_offsets(), row).find(|entry| compare(*entry, row).is_eq()).map(|entry| entry as u32))
        })?;
        return pick(map.values(), &positions);
    }
    let list = list_at(arguments, 0)?;
    let positions = each_row::<UInt32Array, _>(arguments, |row| {
        let (mut items, index) = (span(list.value_offsets(), row), int_at(arguments, 1, row)?);
        let length = items.len() as i64;
        let skipped = match base {
            Base::Zero => index,
            Base::One if index > 0 => index - 1,
            Base::One if index < 0 => length + index,
            Base::One => return exec_err!("element_at counts from 1, or from -1 at the end."),
        };
        let position = usize::try_from(skipped).ok().and_then(|skipped| items.nth(skipped));
        if must_exist && position.is_none() {
            return exec_err!(
                "The index {index} is outside an array of {length}. get and try_element_at give NULL instead."
            );
        }
        Ok(position.map(|position| position as u32))
    })?;
    pick(list.values(), &positions)
}
