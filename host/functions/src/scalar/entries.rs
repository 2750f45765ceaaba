//! Arrays of structs: what generators unnest, and what the lambdas of maps go through.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, StructArray, UInt32Array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Result, plan_err};
use lakewarden_sql::sql_type;

use super::array_sets::keys;
use super::cells::any_absent;
use super::collections::{fields_of, key_and_value};
use super::elements::{Widening, array_and_value, checked_length, element_of, list_at, lists, pick, same_list, span};
use super::maps::map_of;
use super::native::{Native, argument, check_before, constant_text, convert};
use super::parameters::{Parameter, expect};
use crate::common_type::common_type;
use crate::nested::parts;
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::strict("_entries", one_map, |types| Ok(list_of(entry_fields(argument(types, 0)?)?)), entries),
    &Native::strict("_numbered", takes![Array], numbered_type, numbered),
    &Native::nullable("_or_one_null", takes![Array], same_list, or_one_null),
    &Native::shaped("_zip", named_arrays, zipped_type, zip),
    &Native::strict("_zip_maps", same_keys, zipped_maps_type, zip_maps),
    &Native::nullable("array_insert", insertable, same_list, insert),
    &FIELD_OF_EACH,
];

/// `items.sku`, for an array of structs.
pub static FIELD_OF_EACH: Native = Native::shaped(
    "_field_of_each",
    takes![Array, OnlyText],
    |types, constants| {
        let element = element_of(argument(types, 0)?)?;
        let name = constant_text(constants, 1)?;
        match parts(&element).iter().find(|field| field.name() == name) {
            Some(field) => Ok(DataType::new_list(field.data_type().clone(), true)),
            None => plan_err!("{} has no field {name}.", sql_type(&element)),
        }
    },
    |arguments, to| {
        let list = list_at(arguments, 0)?;
        if list.is_empty() {
            return Ok(datafusion::arrow::array::new_empty_array(to));
        }
        let (structs, name) = (fields_of(list.values())?, super::native::text_at(arguments, 1, 0)?);
        match structs.as_struct().column_by_name(name) {
            Some(values) => with_items(list, values.clone()),
            None => plan_err!("There is no field {name}."),
        }
    },
);

fn list_of(fields: Fields) -> DataType {
    DataType::new_list(DataType::Struct(fields), true)
}

fn named(columns: impl IntoIterator<Item = (&'static str, DataType)>) -> Fields {
    columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

fn with_items(list: &ListArray, items: ArrayRef) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, list.offsets().clone(), items, list.nulls().cloned())?))
}

fn structs(of: &DataType, columns: Vec<ArrayRef>, length: usize) -> Result<ArrayRef> {
    let fields = parts(&element_of(of)?).into();
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, None, length)?))
}

fn one_map(types: &[DataType]) -> Result<Vec<DataType>> {
    match types {
        [DataType::Map(..)] => Ok(types.to_vec()),
        _ => plan_err!("Expected a map, not a value of type {}.", sql_type(argument(types, 0)?)),
    }
}

fn entry_fields(map: &DataType) -> Result<Fields> {
    key_and_value(map).map(|(key, value)| named([("key", key), ("value", value)]))
}

fn entries(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let map = argument(arguments, 0)?.as_map();
    let fields = entry_fields(map.data_type())?;
    let items = Arc::new(StructArray::try_new(fields, map.entries().columns().to_vec(), None)?);
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, map.offsets().clone(), items, map.nulls().cloned())?))
}

fn numbered_type(types: &[DataType]) -> Result<DataType> {
    Ok(list_of(named([("pos", DataType::Int32), ("col", element_of(argument(types, 0)?)?)])))
}

fn numbered(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let list = list_at(arguments, 0)?;
    let mut places = vec![0; list.values().len()];
    for row in 0..list.len() {
        let own = places.get_mut(span(list.value_offsets(), row)).unwrap_or_default();
        own.iter_mut().zip(0..).for_each(|(place, number)| *place = number);
    }
    let (to, length) = (numbered_type(std::slice::from_ref(list.data_type()))?, places.len());
    with_items(list, structs(&to, vec![Arc::new(Int32Array::from(places)), list.values().clone()], length)?)
}

/// Where the elements of new lists come from. `None` is a NULL.
#[derive(Default)]
struct Positions {
    items: Vec<Option<u32>>,
    lengths: Vec<Option<usize>>,
}

impl Positions {
    fn add(&mut self, row: Option<impl Iterator<Item = Option<usize>>>) -> Result<()> {
        check_before(self.lengths.len())?;
        let before = self.items.len();
        let length = row.map(|row| {
            checked_length(before.saturating_add(row.size_hint().0))?;
            self.items.extend(row.map(|item| item.map(|item| item as u32)));
            Result::<_>::Ok(self.items.len() - before)
        });
        self.lengths.push(length.transpose()?);
        Ok(())
    }

    fn pick(&self, values: &ArrayRef) -> Result<ArrayRef> {
        pick(values, &(Arc::new(UInt32Array::from(self.items.clone())) as _))
    }

    fn lists(&self, items: ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(lists(&self.lengths, items)?))
    }
}

/// A row's elements, and NULLs after them up to the length.
fn padded(list: &ListArray, row: usize, length: usize) -> impl Iterator<Item = Option<usize>> {
    let mut items = if list.is_valid(row) { span(list.value_offsets(), row) } else { 0..0 };
    (0..length.max(items.len())).map(move |_| items.next())
}

fn or_one_null(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (list, mut positions) = (list_at(arguments, 0)?, Positions::default());
    (0..list.len()).try_for_each(|row| positions.add(Some(padded(list, row, 1))))?;
    positions.lists(positions.pick(list.values())?)
}

/// Each array comes after the name of its field.
fn named_arrays(types: &[DataType]) -> Result<Vec<DataType>> {
    expect(types, &[Parameter::OnlyText, Parameter::Array].repeat(types.len().div_ceil(2)))
}

fn zipped_type(types: &[DataType], constants: &[Option<&datafusion::common::ScalarValue>]) -> Result<DataType> {
    let field = |at| Ok(Field::new(constant_text(constants, at)?, element_of(argument(types, at + 1)?)?, true));
    (0..types.len()).step_by(2).map(field).collect::<Result<_>>().map(list_of)
}

fn zip(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let all = (1..arguments.len()).step_by(2).map(|at| list_at(arguments, at)).collect::<Result<Vec<_>>>()?;
    let longest = |row| all.iter().map(|list| span(list.value_offsets(), row).len()).max().unwrap_or(0);
    let lengths: Vec<_> =
        (0..argument(arguments, 0)?.len()).map(|row| (!any_absent(arguments, row)).then(|| longest(row))).collect();
    let column = |list: &&ListArray| {
        let mut positions = Positions::default();
        for (row, length) in lengths.iter().enumerate() {
            positions.add(length.map(|length| padded(list, row, length)))?;
        }
        positions.pick(list.values())
    };
    let items = structs(to, all.iter().map(column).collect::<Result<_>>()?, lengths.iter().flatten().sum())?;
    Ok(Arc::new(lists(&lengths, items)?))
}

fn same_keys(types: &[DataType]) -> Result<Vec<DataType>> {
    let both = types.iter().map(|map| one_map(std::slice::from_ref(map)).and_then(|_| key_and_value(map)));
    let (keys, values): (Vec<_>, Vec<_>) = both.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let key = common_type(&keys)?;
    values.iter().map(|value| map_of(&key, value)).collect()
}

fn zipped_maps_type(types: &[DataType]) -> Result<DataType> {
    let ((key, left), (_, right)) = (key_and_value(argument(types, 0)?)?, key_and_value(argument(types, 1)?)?);
    Ok(list_of(named([("key", key), ("left", left), ("right", right)])))
}

/// The keys of the first map, and then the new ones of the second.
fn zip_maps(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (left, right) = (argument(arguments, 0)?.as_map(), argument(arguments, 1)?.as_map());
    let names = concat(&[left.keys(), right.keys()])?;
    let (identities, skipped) = (keys(&names)?, left.keys().len());
    let [mut of_names, mut of_left, mut of_right] = <[Positions; 3]>::default();
    for row in 0..left.len() {
        let second = span(right.value_offsets(), row);
        let mut unmatched: std::collections::HashMap<_, _> =
            second.clone().map(|entry| (identities.row(skipped + entry), entry)).collect();
        let first = span(left.value_offsets(), row);
        let mut found: Vec<_> =
            first.map(|entry| (entry, Some(entry), unmatched.remove(&identities.row(entry)))).collect();
        let new = second.filter(|entry| unmatched.contains_key(&identities.row(skipped + entry)));
        found.extend(new.map(|entry| (skipped + entry, None, Some(entry))));
        let found = (!any_absent(arguments, row)).then_some(&found);
        of_names.add(found.map(|found| found.iter().map(|entry| Some(entry.0))))?;
        of_left.add(found.map(|found| found.iter().map(|entry| entry.1)))?;
        of_right.add(found.map(|found| found.iter().map(|entry| entry.2)))?;
    }
    let to = zipped_maps_type(&[left.data_type().clone(), right.data_type().clone()])?;
    let columns = vec![of_names.pick(&names)?, of_left.pick(left.values())?, of_right.pick(right.values())?];
    of_names.lists(structs(&to, columns, of_names.items.len())?)
}

fn insertable(types: &[DataType]) -> Result<Vec<DataType>> {
    let [list, place, value] = types else { return plan_err!("Expected an array, a position and a value.") };
    let mut types = array_and_value(&[list.clone(), value.clone()], Widening::Tightest)?;
    types.insert(1, Parameter::Int.accept(place)?);
    Ok(types)
}

/// A place beyond either end is reached with NULLs.
fn insert(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (list, mut positions) = (list_at(arguments, 0)?, Positions::default());
    let values = concat(&[list.values(), &convert(argument(arguments, 2)?, list.values().data_type())?])?;
    for row in 0..list.len() {
        let (items, place) = (span(list.value_offsets(), row), super::cells::int_at(arguments, 1, row)?);
        let is_absent = any_absent(arguments.get(..2).unwrap_or_default(), row);
        if place == 0 && !is_absent {
            return datafusion::common::exec_err!("array_insert counts from 1, or from -1 at the end.");
        }
        let (count, new) = (items.len() as i64, list.values().len() + row);
        let at = if place > 0 { place - 1 } else { count + place + i64::from(count + place >= -1) };
        let item = move |index: i64| match if index > at.max(-1) && at >= 0 { index - 1 } else { index } {
            _ if index == at => Some(new),
            old => (0..count).contains(&old).then(|| items.start + old as usize),
        };
        let end = if at < 0 { count } else { count.max(at) + 1 };
        positions.add((!is_absent).then(|| (at.min(0)..end).map(item)))?;
    }
    positions.lists(positions.pick(&values)?)
}
