//! The elements of arrays and maps: their common type, their order, and lists made of them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, ListArray, UInt64Array, make_comparator, new_null_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use lakewarden_sql::sql_type;

use super::native::argument;
use super::parameters::Parameter;
use crate::common_type::common_type_without_strings;
use crate::nested::parts;
use crate::ordering::{normalized, require_order};

/// Spark mixes decimals of different sizes only in some functions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Widening {
    Any,
    /// To the type of one of the two.
    Tightest,
}

pub(super) fn common_type(left: &DataType, right: &DataType, widening: Widening) -> Result<DataType> {
    let common = common_type_without_strings(&[left.clone(), right.clone()])?;
    let either = |test: fn(&DataType) -> bool| test(left) || test(right);
    let is_tight = left == right
        || !either(DataType::is_decimal)
        || either(DataType::is_null)
        || (either(DataType::is_integer) && (common == *left || common == *right));
    if !have_same_names(left, right) || (widening == Widening::Tightest && !is_tight) {
        return plan_err!("The types {} and {} do not mix here. CAST one of them.", sql_type(left), sql_type(right));
    }
    let stays_float = either(DataType::is_integer) && either(|own| *own == DataType::Float32);
    Ok(if stays_float && widening == Widening::Tightest { DataType::Float32 } else { common })
}

fn have_same_names(left: &DataType, right: &DataType) -> bool {
    parts(left).iter().zip(parts(right)).all(|(one, other)| match left {
        DataType::Struct(_) if one.name().to_lowercase() != other.name().to_lowercase() => false,
        _ => have_same_names(one.data_type(), other.data_type()),
    })
}

pub fn element_of(list: &DataType) -> Result<DataType> {
    match Parameter::Array.accept(list)? {
        DataType::List(item) => Ok(item.data_type().clone()),
        other => plan_err!("Expected an array, not a value of type {}.", sql_type(&other)),
    }
}

/// The type of a list of the first argument's elements.
pub(super) fn same_list(types: &[DataType]) -> Result<DataType> {
    Ok(DataType::new_list(element_of(argument(types, 0)?)?, true))
}

fn with_element(list: &DataType, element: &DataType) -> Result<DataType> {
    match list {
        DataType::Null => plan_err!("Expected an array, not a NULL without a type."),
        DataType::List(item) if item.data_type() == element => Ok(list.clone()),
        _ => Ok(DataType::new_list(element.clone(), true)),
    }
}

/// Coerces arrays to one type of element.
pub(super) fn same_arrays(types: &[DataType], widening: Widening) -> Result<Vec<DataType>> {
    let element = types.iter().try_fold(DataType::Null, |all, list| common_type(&all, &element_of(list)?, widening))?;
    types.iter().map(|list| with_element(list, &element)).collect()
}

/// Coerces an array, and a value like its elements.
pub(super) fn array_and_value(types: &[DataType], widening: Widening) -> Result<Vec<DataType>> {
    let [list, value] = types else { return plan_err!("Expected an array and a value.") };
    let element = common_type(&element_of(list)?, value, widening)?;
    Ok(vec![with_element(list, &element)?, element])
}

pub(super) fn searchable(types: &[DataType], widening: Widening) -> Result<Vec<DataType>> {
    ordered(array_and_value(types, widening)?)
}

pub(super) fn ordered(types: Vec<DataType>) -> Result<Vec<DataType>> {
    types.iter().try_for_each(require_order)?;
    Ok(types)
}

/// Spark's order, in which NULL comes first.
pub(crate) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(&normalized(left)?, &normalized(right)?, SortOptions::default())?)
}

pub fn list_at(arguments: &[ArrayRef], position: usize) -> Result<&ListArray> {
    argument(arguments, position)?.as_list_opt::<i32>().ok_or_else(|| exec_datafusion_err!("Expected an array."))
}

/// Where a row's elements lie among those of all rows.
pub fn span(offsets: &[i32], row: usize) -> Range<usize> {
    match offsets.get(row..row + 2) {
        Some([start, end]) => *start as usize..*end as usize,
        _ => 0..0,
    }
}

pub fn checked_length(length: usize) -> Result<usize> {
    if i32::try_from(length).is_err() {
        return exec_err!("The arrays have too many elements.");
    }
    crate::budget::require_room(length * size_of::<i64>()).map(|()| length)
}

/// Cuts `items` into a list for each length.
pub fn lists(lengths: &[Option<usize>], items: ArrayRef) -> Result<ListArray> {
    checked_length(items.len())?;
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = lengths.iter().map(Option::is_some).collect::<NullBuffer>();
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(ListArray::try_new(field, offsets, items, Some(nulls))?)
}

/// A list for each row, of the `values` at the positions that `choose` gives.
pub(super) fn each_list<I: IntoIterator<Item = usize>>(
    rows: usize,
    values: &ArrayRef,
    mut choose: impl FnMut(usize) -> Result<Option<I>>,
) -> Result<ArrayRef> {
    let (mut positions, mut lengths) = (Vec::<u64>::new(), Vec::with_capacity(rows));
    for row in 0..rows {
        super::native::check_before(row)?;
        let Some(chosen) = choose(row)?.map(IntoIterator::into_iter) else {
            lengths.push(None);
            continue;
        };
        let (before, expected) = (positions.len(), chosen.size_hint().0);
        checked_length(before.saturating_add(expected))?;
        positions.try_reserve(expected).map_err(|_| exec_datafusion_err!("The arrays do not fit in memory."))?;
        positions.extend(chosen.map(|position| position as u64));
        lengths.push(Some(positions.len() - before));
    }
    Ok(Arc::new(lists(&lengths, take(values, &UInt64Array::from(positions), None)?)?))
}

/// The `values` at `positions`, which may be NULL.
pub(crate) fn pick(values: &ArrayRef, positions: &ArrayRef) -> Result<ArrayRef> {
    if values.is_empty() {
        return Ok(new_null_array(values.data_type(), positions.len()));
    }
    Ok(take(values, positions, None)?)
}
