//! The elements of arrays and maps: their common type, their order, and lists made of them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, ListArray, StructArray, UInt64Array, make_comparator, new_null_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, is_null, nullif, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type, TimeUnit};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err};

use super::native::argument;
use super::parameters::Parameter;
use crate::dialect::types::{digits, sql_type, timestamp};

/// Spark mixes decimals of different sizes only in some functions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Widening {
    Any,
    /// To the type of one of the two.
    Tightest,
}

pub(super) fn common_type(left: &DataType, right: &DataType, widening: Widening) -> Result<DataType> {
    widened(left, right, widening).ok_or_else(|| {
        plan_datafusion_err!("The types {} and {} do not mix here. Cast one.", sql_type(left), sql_type(right))
    })
}

fn widened(left: &DataType, right: &DataType, widening: Widening) -> Option<DataType> {
    use DataType::*;
    let either = |test: fn(&DataType) -> bool| test(left) || test(right);
    let both = |test: fn(&DataType) -> bool| test(left) && test(right);
    let field = |left: &FieldRef, right: &FieldRef| {
        let field = left.as_ref().clone().with_data_type(widened(left.data_type(), right.data_type(), widening)?);
        Some(Arc::new(field.with_nullable(left.is_nullable() || right.is_nullable())))
    };
    Some(match (left, right) {
        (Null, only) | (only, Null) => only.clone(),
        _ if left == right || both(DataType::is_string) || both(DataType::is_binary) => left.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => widened(values, other, widening)?,
        _ if both(DataType::is_integer) && either(DataType::is_unsigned_integer) => Int64,
        _ if both(DataType::is_integer) => std::cmp::max_by_key(left, right, |own| own.primitive_width()).clone(),
        _ if both(DataType::is_numeric) && either(DataType::is_floating) => match widening {
            Widening::Tightest if either(DataType::is_decimal) => return None,
            Widening::Tightest if !either(|own| *own == Float64) => Float32,
            _ => Float64,
        },
        _ if both(DataType::is_numeric) => {
            let (one, other) = (digits(left)?, digits(right)?);
            let (whole, fraction) = (one.0.max(other.0), one.1.max(other.1));
            let wide = Decimal128(u8::try_from(whole + fraction).ok()?, i8::try_from(fraction).ok()?);
            let is_tight = either(DataType::is_integer) && (wide == *left || wide == *right);
            (whole + fraction <= 38 && (is_tight || widening == Widening::Any)).then_some(wide)?
        }
        (Date32 | Timestamp(_, None), Date32 | Timestamp(_, None)) => Timestamp(TimeUnit::Microsecond, None),
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) => timestamp(),
        (List(one), List(other)) => List(field(one, other)?),
        (Map(one, _), Map(other, _)) => Map(field(one, other)?, false),
        (Struct(one), Struct(other)) if one.len() == other.len() => {
            let pairs = one.iter().zip(other.iter());
            let fields = pairs.map(|(one, other)| field(one, other).filter(|_| one.name() == other.name()));
            Struct(fields.collect::<Option<Vec<_>>>()?.into())
        }
        _ => return None,
    })
}

pub(super) fn element_of(list: &DataType) -> Result<DataType> {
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

/// Refuses maps, which have neither an order nor equality.
pub(super) fn ordered(types: Vec<DataType>) -> Result<Vec<DataType>> {
    fn has_map(data_type: &DataType) -> bool {
        match data_type {
            DataType::List(item) => has_map(item.data_type()),
            DataType::Struct(fields) => fields.iter().any(|field| has_map(field.data_type())),
            other => matches!(other, DataType::Map(..)),
        }
    }
    if types.iter().any(has_map) { plan_err!("Maps cannot be compared or hashed.") } else { Ok(types) }
}

/// Changes the values inside arrays and structs. The fields of a NULL struct become NULL.
pub(super) fn map_leaves(values: &ArrayRef, change: fn(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let retyped =
        |field: &FieldRef, like: &ArrayRef| Arc::new(field.as_ref().clone().with_data_type(like.data_type().clone()));
    if let Some(list) = values.as_list_opt::<i32>() {
        let (field, offsets, items, nulls) = list.clone().into_parts();
        let items = map_leaves(&items, change)?;
        return Ok(Arc::new(ListArray::try_new(retyped(&field, &items), offsets, items, nulls)?));
    }
    let Some(parts) = values.as_struct_opt() else { return change(values) };
    let absent = is_null(values)?;
    let columns = parts.columns().iter().map(|column| map_leaves(&nullif(column, &absent)?, change));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let fields = parts.fields().iter().zip(&columns).map(|(field, column)| retyped(field, column)).collect();
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, parts.nulls().cloned(), parts.len())?))
}

/// With one zero and one NaN, Arrow's order and equality are Spark's.
pub(super) fn normalized(values: &ArrayRef) -> Result<ArrayRef> {
    map_leaves(values, |leaves| {
        if let Some(floats) = leaves.as_primitive_opt::<Float32Type>() {
            return Ok(Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 })));
        }
        if let Some(doubles) = leaves.as_primitive_opt::<Float64Type>() {
            return Ok(Arc::new(doubles.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 })));
        }
        Ok(leaves.clone())
    })
}

/// Spark's order, in which NULL comes first.
pub(super) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(&normalized(left)?, &normalized(right)?, SortOptions::default())?)
}

pub(super) fn list_at(arguments: &[ArrayRef], position: usize) -> Result<&ListArray> {
    argument(arguments, position)?.as_list_opt::<i32>().ok_or_else(|| exec_datafusion_err!("Expected an array."))
}

/// Where a row's elements lie among those of all rows.
pub(super) fn span(offsets: &[i32], row: usize) -> Range<usize> {
    match offsets.get(row..row + 2) {
        Some([start, end]) => *start as usize..*end as usize,
        _ => 0..0,
    }
}

pub(super) fn checked_length(length: usize) -> Result<usize> {
    if i32::try_from(length).is_ok() { Ok(length) } else { exec_err!("The arrays have too many elements.") }
}

/// Cuts `items` into a list for each length.
pub(super) fn lists(lengths: &[Option<usize>], items: ArrayRef) -> Result<ListArray> {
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
    let (mut positions, mut lengths) = (Vec::new(), Vec::with_capacity(rows));
    for row in 0..rows {
        let before = checked_length(positions.len())?;
        lengths.push(choose(row)?.map(|chosen| {
            positions.extend(chosen.into_iter().map(|position| position as u64));
            positions.len() - before
        }));
    }
    Ok(Arc::new(lists(&lengths, take(values, &UInt64Array::from(positions), None)?)?))
}

/// The `values` at `positions`, which may be NULL.
pub(super) fn pick(values: &ArrayRef, positions: &ArrayRef) -> Result<ArrayRef> {
    if values.is_empty() {
        return Ok(new_null_array(values.data_type(), positions.len()));
    }
    Ok(take(values, positions, None)?)
}
