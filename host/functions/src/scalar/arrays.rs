//! Spark's functions that search, order and reshape arrays.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, StringArray, UInt32Array};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::DataType::{Int32, Int64, Utf8};
use datafusion::common::{Result, exec_err, plan_err};

use super::cells::{any_absent, int_at, is_absent};
use super::elements::Widening::Tightest;
use super::elements::{
    array_and_value, comparator, each_list, element_of, list_at, ordered, pick, same_list, searchable, span,
};
use super::native::{Native, argument, each_row, first_type, text_at};
use super::parameters::{Parameter, expect};
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::strict("size", collection, |_| Ok(Int32), size),
    &Native::strict("array_position", |types| searchable(types, Tightest), |_| Ok(Int64), position),
    &Native::strict("array_remove", |types| searchable(types, Tightest), same_list, remove),
    &Native::nullable("array_min", sortable, element, |arguments| extreme(arguments, |order| order)),
    &Native::nullable("array_max", sortable, element, |arguments| extreme(arguments, Ordering::reverse)),
    &Native::strict("array_sort", sortable, same_list, sort),
    &Native::strict(
        "sort_array",
        |types| ordered(expect(types, &[Parameter::Array, Parameter::Boolean])?),
        same_list,
        sort,
    ),
    &Native::strict("array_append", |types| array_and_value(types, Tightest), same_list, |both| add(both, false)),
    &Native::strict("array_prepend", |types| array_and_value(types, Tightest), same_list, |both| add(both, true)),
    &Native::strict("array_compact", takes![Array], same_list, |arguments| {
        let values = list_at(arguments, 0)?.values();
        rearrange(arguments, |items, _| Ok(items.filter(|item| !is_absent(values, *item)).collect()))
    }),
    &Native::nullable("array_repeat", repeatable, |types| Ok(DataType::new_list(first_type(types)?, true)), repeat),
    &Native::strict("slice", takes![Array, Int, Int], same_list, slice),
    &Native::nullable("flatten", nested, |types| same_list(&[element(types)?]), flatten),
    &Native::strict("array_join", joinable, |_| Ok(Utf8), join),
    &Native::strict("_repeat_each", takes![Array, Array], same_list, |arguments| {
        multiply(arguments, |step, _, times| step / times)
    }),
    &Native::strict("_repeat_all", takes![Array, Array], same_list, |arguments| {
        multiply(arguments, |step, length, _| step % length)
    }),
];

fn collection(types: &[DataType]) -> Result<Vec<DataType>> {
    if let [DataType::Map(..)] = types { Ok(types.to_vec()) } else { expect(types, &[Parameter::Array]) }
}

fn sortable(types: &[DataType]) -> Result<Vec<DataType>> {
    ordered(expect(types, &[Parameter::Array])?)
}

fn nested(types: &[DataType]) -> Result<Vec<DataType>> {
    match element(types)? {
        DataType::List(_) => expect(types, &[Parameter::Array]),
        _ => plan_err!("Expected an array of arrays."),
    }
}

fn joinable(types: &[DataType]) -> Result<Vec<DataType>> {
    let list = DataType::new_list(Parameter::Text.accept(&element(types)?)?, true);
    let texts = types.iter().skip(1).map(|text| Parameter::Text.accept(text));
    std::iter::once(Ok(list)).chain(texts).collect()
}

fn repeatable(types: &[DataType]) -> Result<Vec<DataType>> {
    match types {
        [value, count] if count.is_integer() || count.is_null() => Ok(vec![value.clone(), Int32]),
        _ => plan_err!("Expected a value and a whole number."),
    }
}

fn element(types: &[DataType]) -> Result<DataType> {
    element_of(argument(types, 0)?)
}

/// Chooses among the elements of the first argument. A row with a NULL argument is NULL.
pub(super) fn rearrange(
    arguments: &[ArrayRef],
    choose: impl Fn(std::ops::Range<usize>, usize) -> Result<Vec<usize>>,
) -> Result<ArrayRef> {
    let list = list_at(arguments, 0)?;
    each_list(list.len(), list.values(), |row| {
        (!any_absent(arguments, row)).then(|| choose(span(list.value_offsets(), row), row)).transpose()
    })
}

fn size(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let offsets = match argument(arguments, 0)?.as_map_opt() {
        Some(map) => map.value_offsets(),
        None => list_at(arguments, 0)?.value_offsets(),
    };
    each_row::<Int32Array, _>(arguments, |row| Ok(Some(span(offsets, row).len() as i32)))
}

fn position(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let list = list_at(arguments, 0)?;
    let compare = comparator(list.values(), argument(arguments, 1)?)?;
    each_row::<Int64Array, _>(arguments, |row| {
        let found = span(list.value_offsets(), row).position(|item| compare(item, row).is_eq());
        Ok(Some(found.map_or(0, |before| before as i64 + 1)))
    })
}

fn remove(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let compare = comparator(list_at(arguments, 0)?.values(), argument(arguments, 1)?)?;
    rearrange(arguments, |items, row| Ok(items.filter(|item| compare(*item, row).is_ne()).collect()))
}

/// Of equal elements, such as 0.0 and -0.0, the first wins.
fn extreme(arguments: &[ArrayRef], direction: fn(Ordering) -> Ordering) -> Result<ArrayRef> {
    let list = list_at(arguments, 0)?;
    let compare = comparator(list.values(), list.values())?;
    let positions = each_row::<UInt32Array, _>(arguments, |row| {
        let present = span(list.value_offsets(), row).filter(|item| !is_absent(list.values(), *item));
        Ok(present.min_by(|left, right| direction(compare(*left, *right))).map(|item| item as u32))
    })?;
    pick(list.values(), &positions)
}

/// With a direction, NULL is the least value. Without one, it comes last.
fn sort(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let values = list_at(arguments, 0)?.values();
    let compare = comparator(values, values)?;
    let directions = arguments.get(1).and_then(|ascending| ascending.as_boolean_opt());
    rearrange(arguments, |items, row| {
        let mut items: Vec<_> = items.collect();
        items.sort_by(|&left, &right| match directions.map(|ascending| ascending.value(row)) {
            Some(true) => compare(left, right),
            Some(false) => compare(right, left),
            None => is_absent(values, left).cmp(&is_absent(values, right)).then_with(|| compare(left, right)),
        });
        Ok(items)
    })
}

fn add(arguments: &[ArrayRef], in_front: bool) -> Result<ArrayRef> {
    let list = list_at(arguments, 0)?;
    let values = compute::concat(&[list.values().as_ref(), argument(arguments, 1)?.as_ref()])?;
    each_list(list.len(), &values, |row| {
        let added = list.values().len() + row;
        let items = in_front.then_some(added).into_iter().chain(span(list.value_offsets(), row));
        Ok(list.is_valid(row).then_some(items.chain((!in_front).then_some(added))))
    })
}

fn repeat(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (values, counts) = (argument(arguments, 0)?, argument(arguments, 1)?);
    let (each, bytes) =
        (values.to_data().get_slice_memory_size()? / values.len().max(1), std::cell::Cell::new(0_usize));
    each_list(values.len(), values, |row| {
        let count = usize::try_from(int_at(arguments, 1, row)?).unwrap_or(0);
        bytes.set(bytes.get().saturating_add(if counts.is_valid(row) { count.saturating_mul(each) } else { 0 }));
        crate::budget::require_room(bytes.get())?;
        Ok(counts.is_valid(row).then(|| std::iter::repeat_n(row, count)))
    })
}

fn slice(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    rearrange(arguments, |items, row| {
        let (start, length) = (int_at(arguments, 1, row)?, int_at(arguments, 2, row)?);
        if start == 0 || length < 0 {
            return exec_err!("slice counts from 1, or from -1 at the end, and takes no negative length.");
        }
        let skipped = if start < 0 { start + items.len() as i64 } else { start - 1 };
        Ok(items.skip(usize::try_from(skipped).unwrap_or(usize::MAX)).take(length as usize).collect())
    })
}

fn flatten(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let outer = list_at(arguments, 0)?;
    let inner = list_at(std::slice::from_ref(outer.values()), 0)?;
    each_list(outer.len(), inner.values(), |row| {
        let parts = span(outer.value_offsets(), row);
        let is_whole = outer.is_valid(row) && parts.clone().all(|part| inner.is_valid(part));
        Ok(is_whole.then_some(parts.flat_map(|part| span(inner.value_offsets(), part))))
    })
}

pub(super) fn concat(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = (0..arguments.len()).map(|position| list_at(arguments, position)).collect::<Result<Vec<_>>>()?;
    let values = compute::concat(&lists.iter().map(|list| list.values().as_ref()).collect::<Vec<_>>())?;
    each_list(argument(arguments, 0)?.len(), &values, |row| {
        let (mut items, mut before) = (Vec::new(), 0);
        for list in &lists {
            items.extend(span(list.value_offsets(), row).map(|item| before + item));
            before += list.values().len();
        }
        Ok((!any_absent(arguments, row)).then_some(items))
    })
}

/// Takes the strings, the separator, and perhaps what stands for NULL.
fn join(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let list = list_at(arguments, 0)?;
    let (texts, mut bytes) = (std::slice::from_ref(list.values()), 0);
    each_row::<StringArray, _>(arguments, |row| {
        let mut parts = Vec::new();
        for item in span(list.value_offsets(), row) {
            if list.values().is_valid(item) {
                parts.push(text_at(texts, 0, item)?);
            } else if arguments.len() > 2 {
                parts.push(text_at(arguments, 2, row)?);
            }
        }
        let separator = text_at(arguments, 1, row)?;
        bytes = super::text::room_for(bytes + parts.iter().map(|part| part.len() + separator.len()).sum::<usize>())?;
        Ok(Some(parts.join(separator)))
    })
}

/// One side of the cross product of two arrays. `source` takes a step, and the lengths of the two.
fn multiply(arguments: &[ArrayRef], source: fn(usize, usize, usize) -> usize) -> Result<ArrayRef> {
    let (list, other) = (list_at(arguments, 0)?, list_at(arguments, 1)?);
    each_list(list.len(), list.values(), |row| {
        let (items, times) = (span(list.value_offsets(), row), span(other.value_offsets(), row).len());
        let steps = 0..items.len().saturating_mul(times);
        Ok((!any_absent(arguments, row)).then(|| steps.map(move |step| items.start + source(step, items.len(), times))))
    })
}
