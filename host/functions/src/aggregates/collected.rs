//! Aggregates that are worked out from the list of a group's values, which holds no NULL.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Float64Array, UInt32Array};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, exec_err, plan_err};

use crate::casts::cast_array;
use crate::ordering::require_order;
use crate::scalar::arithmetic::number;
use crate::scalar::cells::any_absent;
use crate::scalar::elements::{comparator, element_of, list_at, lists, pick, span};
use crate::scalar::intervals::Span;
use crate::scalar::native::{Native, argument, as_is, check_before, each_row};
use crate::scalar::parameters::Parameter;
use crate::scalar::spans::is_span;

/// The percentiles take the values, a fraction or an array of them, and whether the order is descending.
pub(crate) const ALL: &[&Native] = &[
    &Native::nullable("_percentile", |types| ranked(types, as_double), quantile_type, |all| quantiles(all, true)),
    &Native::nullable("_percentile_disc", |types| ranked(types, as_double), quantile_type, |all| quantiles(all, false)),
    &Native::nullable("_percentile_own", |types| ranked(types, as_own), quantile_type, |all| quantiles(all, false)),
    &Native::nullable("_mode", |types| require_order(argument(types, 0)?).and(as_is(types)), element, mode),
    &Native::nullable("_skewness", doubles, double, |all| moment(all, |n, m| n.sqrt() * m(3) / m(2).powi(3).sqrt())),
    &Native::nullable("_kurtosis", doubles, double, |all| moment(all, |n, m| n * m(4) / m(2).powi(2) - 3.0)),
    &Native::nullable("_bitmap_of", |_| Ok(vec![DataType::new_list(DataType::Int64, true)]), binary, bitmap_of),
    &Native::nullable("_bitmap_or", bitmaps, binary, |all| merged_bitmap(all, 0, |a, b| a | b)),
    &Native::nullable("_bitmap_and", bitmaps, binary, |all| merged_bitmap(all, u8::MAX, |a, b| a & b)),
    // `try_sum` sums integers as decimals, which cannot overflow, and then gives NULL for a total that is too large.
    &Native::coercion("_summable", |types| match number(argument(types, 0)?)? {
        whole if whole.is_integer() => Ok(vec![DataType::Decimal128(20, 0)]),
        other => Ok(vec![other]),
    }),
    &Native::nullable("_total_like", as_is, total_type, |both| {
        let to = total_type(&both.iter().map(|values| values.data_type().clone()).collect::<Vec<_>>())?;
        cast_array(argument(both, 0)?, &to, true)
    }),
];

const BITMAP_BYTES: usize = 4096;

fn total_type(types: &[DataType]) -> Result<DataType> {
    Ok(if argument(types, 1)?.is_integer() { DataType::Int64 } else { argument(types, 0)?.clone() })
}

fn element(types: &[DataType]) -> Result<DataType> {
    element_of(argument(types, 0)?)
}

fn double(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::Float64)
}

fn binary(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::Binary)
}

fn doubles(types: &[DataType]) -> Result<Vec<DataType>> {
    Ok(vec![DataType::new_list(Parameter::Double.accept(&element(types)?)?, true)])
}

fn bitmaps(types: &[DataType]) -> Result<Vec<DataType>> {
    Ok(vec![DataType::new_list(Parameter::Bytes.accept(&element(types)?)?, true)])
}

fn as_double(given: DataType) -> Result<DataType> {
    if is_span(&given) { Ok(given) } else { Parameter::Double.accept(&given) }
}

fn as_own(given: DataType) -> Result<DataType> {
    if given.is_temporal() { Ok(given) } else { number(&given) }
}

fn ranked(types: &[DataType], value: fn(DataType) -> Result<DataType>) -> Result<Vec<DataType>> {
    let fraction = match argument(types, 1)? {
        list @ DataType::List(_) => DataType::new_list(Parameter::Double.accept(&element_of(list)?)?, true),
        one => Parameter::Double.accept(one)?,
    };
    Ok(vec![DataType::new_list(value(element(types)?)?, true), fraction, DataType::Boolean])
}

fn quantile_type(types: &[DataType]) -> Result<DataType> {
    let value = element(types)?;
    Ok(if argument(types, 1)?.is_nested() { DataType::new_list(value, true) } else { value })
}

/// Calls `each` with every row's values in order, as their positions among those of all rows.
fn each_sorted(
    arguments: &[ArrayRef],
    descending_at: usize,
    mut each: impl FnMut(usize, &[usize], &dyn Fn(usize, usize) -> bool) -> Result<()>,
) -> Result<()> {
    let list = list_at(arguments, 0)?;
    let compare = comparator(list.values(), list.values())?;
    for row in 0..list.len() {
        check_before(row)?;
        let mut items: Vec<_> = span(list.value_offsets(), row).filter(|_| !any_absent(arguments, row)).collect();
        items.sort_by(|a, b| compare(*a, *b));
        if argument(arguments, descending_at)?.as_boolean().value(row) {
            items.reverse();
        }
        each(row, &items, &|a, b| compare(a, b).is_eq())?;
    }
    Ok(())
}

fn quantiles(arguments: &[ArrayRef], interpolates: bool) -> Result<ArrayRef> {
    let (values, fractions) = (list_at(arguments, 0)?.values(), argument(arguments, 1)?);
    // For each result, the two values that it lies between, and how far it is from the first.
    let (mut found, mut lengths) = (Vec::new(), Vec::new());
    each_sorted(arguments, 2, |row, items, _| {
        let wanted = fractions.as_list_opt::<i32>().map_or_else(|| fractions.slice(row, 1), |lists| lists.value(row));
        lengths.push((!items.is_empty()).then_some(wanted.len()));
        for fraction in wanted
            .as_primitive::<Float64Type>()
            .iter()
            .filter(|_| !items.is_empty() || !fractions.data_type().is_nested())
        {
            let Some(fraction) = fraction.filter(|fraction| (0.0..=1.0).contains(fraction)) else {
                return exec_err!("A percentile is from 0 to 1.");
            };
            let count = items.len() as f64;
            let position =
                if interpolates { (count - 1.0) * fraction } else { (count * fraction).ceil().max(1.0) - 1.0 };
            let around = items.get(position.floor() as usize).zip(items.get(position.ceil() as usize));
            found.push(around.map(|(low, high)| (*low, *high, position.fract())));
        }
        Ok(())
    })?;
    let between =
        |low: f64, high: f64, part: f64| if low == high || part == 0.0 { low } else { low + part * (high - low) };
    let results: ArrayRef = match values.as_primitive_opt::<Float64Type>() {
        _ if !interpolates => pick(
            values,
            &(Arc::new(found.iter().map(|one| Some(one.as_ref()?.0 as u32)).collect::<UInt32Array>()) as _),
        )?,
        Some(doubles) => {
            let result = |(low, high, part)| between(doubles.value(low), doubles.value(high), part) + 0.0;
            Arc::new(found.into_iter().map(|one| one.map(result)).collect::<Float64Array>())
        }
        None => {
            let amount = |item| Span::at(std::slice::from_ref(values), 0, item)?.amount();
            let result = |(low, high, part)| {
                let (low, high) = (amount(low)?, amount(high)?);
                Span::of(between(low.0 as f64, high.0 as f64, part) as i64, low.1 || high.1)
            };
            let spans = found.into_iter().map(|one| one.map(result).transpose()).collect::<Result<Vec<_>>>()?;
            Span::all(spans.into_iter(), values.data_type())?
        }
    };
    Ok(if fractions.data_type().is_nested() { Arc::new(lists(&lengths, results)?) } else { results })
}

/// Of values that are equally frequent, the first in the order.
fn mode(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut found = Vec::new();
    each_sorted(arguments, 1, |_, items, is_equal| {
        let longest = items.chunk_by(|a, b| is_equal(*a, *b)).min_by_key(|run| std::cmp::Reverse(run.len()));
        found.push(longest.and_then(|run| run.first()).map(|item| *item as u32));
        Ok(())
    })?;
    pick(list_at(arguments, 0)?.values(), &(Arc::new(UInt32Array::from(found)) as _))
}

/// `of` gets the count, and the sums of powers of the distances from the mean.
fn moment(arguments: &[ArrayRef], of: fn(f64, &dyn Fn(i32) -> f64) -> f64) -> Result<ArrayRef> {
    each_row::<Float64Array, _>(arguments, |row| {
        let group = list_at(arguments, 0)?.value(row);
        let values = group.as_primitive::<Float64Type>().values();
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let sum = |power| values.iter().map(|x| (x - mean).powi(power)).sum::<f64>();
        Ok(values.iter().any(|x| Some(x) != values.first()).then(|| of(count, &sum)))
    })
}

fn bitmap_of(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<BinaryArray, _>(arguments, |row| {
        let mut bitmap = vec![0_u8; BITMAP_BYTES];
        for position in list_at(arguments, 0)?.value(row).as_primitive::<Int64Type>().iter().flatten() {
            match usize::try_from(position).ok().and_then(|position| bitmap.get_mut(position / 8)) {
                Some(byte) => *byte |= 1 << (position % 8),
                None => return plan_err!("A position in a bitmap is from 0 to {}.", 8 * BITMAP_BYTES - 1),
            }
        }
        Ok(Some(bitmap))
    })
}

fn merged_bitmap(arguments: &[ArrayRef], start: u8, merge: fn(u8, u8) -> u8) -> Result<ArrayRef> {
    each_row::<BinaryArray, _>(arguments, |row| {
        let mut bitmap = vec![start; BITMAP_BYTES];
        for other in list_at(arguments, 0)?.value(row).as_binary::<i32>().iter().flatten() {
            let padded = other.iter().copied().chain(std::iter::repeat(0));
            bitmap.iter_mut().zip(padded).for_each(|(byte, other)| *byte = merge(*byte, other));
        }
        Ok(Some(bitmap))
    })
}
