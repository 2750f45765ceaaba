//! Spark's functions that build maps.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MapArray, StringArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::{Result, exec_err, plan_err};

use super::array_sets::keys;
use super::cells::{Compiled, any_absent, is_absent};
use super::elements::{each_list, element_of, list_at, lists, ordered, span};
use super::java_regex::compile;
use super::native::{Native, argument, text_at};
use super::regexp::split;
use crate::ordering::normalized;
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::strict("map_from_arrays", takes![Array, Array], of_arrays, from_arrays),
    // Only `map` turns a key of -0.0 into 0.0.
    &Native::strict("_map", takes![Array, Array], of_arrays, |arguments| {
        let keys = argument(arguments, 0)?;
        let keys = if element_of(keys.data_type())?.is_floating() { normalized(keys)? } else { keys.clone() };
        from_arrays(&[keys, argument(arguments, 1)?.clone()])
    }),
    &Native::nullable("map_from_entries", takes![Array], of_entries, from_entries),
    &Native::strict("str_to_map", takes![Text, Text, Text], |_| map_of(&DataType::Utf8, &DataType::Utf8), from_text),
];

fn entry(key: &DataType, value: &DataType) -> Fields {
    vec![Field::new("key", key.clone(), false), Field::new("value", value.clone(), true)].into()
}

fn entries(fields: Fields) -> FieldRef {
    Arc::new(Field::new_struct("entries", fields, false))
}

pub(super) fn map_of(key: &DataType, value: &DataType) -> Result<DataType> {
    ordered(vec![key.clone()])?;
    Ok(DataType::Map(entries(entry(key, value)), false))
}

fn of_arrays(types: &[DataType]) -> Result<DataType> {
    map_of(&element_of(argument(types, 0)?)?, &element_of(argument(types, 1)?)?)
}

fn of_entries(types: &[DataType]) -> Result<DataType> {
    if let DataType::Struct(pair) = element_of(argument(types, 0)?)?
        && let [key, value] = &*pair
    {
        return map_of(key.data_type(), value.data_type());
    }
    plan_err!("Expected an array of structs with two fields.")
}

fn from_arrays(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let packed = |position| {
        let list = list_at(arguments, position)?;
        each_list(list.len(), list.values(), |row| {
            Ok((!any_absent(arguments, row)).then(|| span(list.value_offsets(), row)))
        })
    };
    let packed = [packed(0)?, packed(1)?];
    let (names, values) = (list_at(&packed, 0)?, list_at(&packed, 1)?);
    if names.value_offsets() != values.value_offsets() {
        return exec_err!("A map needs as many values as keys.");
    }
    let identities = keys(names.values())?;
    for row in 0..names.len() {
        let mut seen = HashSet::new();
        let is_new = |item: usize| !is_absent(names.values(), item) && seen.insert(identities.row(item));
        if !span(names.value_offsets(), row).all(is_new) {
            return exec_err!("A map's keys must differ, and cannot be NULL.");
        }
    }
    let fields = entry(names.values().data_type(), values.values().data_type());
    let pairs = StructArray::try_new(fields.clone(), vec![names.values().clone(), values.values().clone()], None)?;
    Ok(Arc::new(MapArray::try_new(entries(fields), names.offsets().clone(), pairs, names.nulls().cloned(), false)?))
}

fn from_entries(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let list = list_at(arguments, 0)?;
    let Some(pairs) = list.values().as_struct_opt() else { return exec_err!("Expected an array of structs.") };
    let parts = pairs.columns().iter().map(|part| {
        each_list(list.len(), part, |row| {
            let items = span(list.value_offsets(), row);
            Ok((list.is_valid(row) && items.clone().all(|item| pairs.is_valid(item))).then_some(items))
        })
    });
    from_arrays(&parts.collect::<Result<Vec<_>>>()?)
}

/// Both separators are regular expressions.
fn from_text(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (mut between, mut within) = (Compiled::new(compile), Compiled::new(compile));
    let (mut names, mut values, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..argument(arguments, 0)?.len() {
        if any_absent(arguments, row) {
            lengths.push(None);
            continue;
        }
        let pairs = split(between.get(text_at(arguments, 1, row)?)?, text_at(arguments, 0, row)?, -1)?;
        lengths.push(Some(pairs.len()));
        for pair in pairs {
            let mut parts = split(within.get(text_at(arguments, 2, row)?)?, &pair, 2)?.into_iter();
            names.push(parts.next());
            values.push(parts.next());
        }
    }
    let listed = |texts: Vec<Option<String>>| -> Result<ArrayRef> {
        Ok(Arc::new(lists(&lengths, Arc::new(StringArray::from(texts)))?))
    };
    from_arrays(&[listed(names)?, listed(values)?])
}
