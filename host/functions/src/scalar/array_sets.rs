//! Spark's functions that take arrays as sets. They keep the first of equal elements, in order.

use std::collections::HashSet;
use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, ListArray};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{Row, RowConverter, Rows, SortField};
use datafusion::common::{Result, plan_err};

use super::cells::{any_absent, is_absent};
use super::elements::{Widening, each_list, list_at, ordered, same_arrays, same_list, span};
use super::native::{Native, each_row};
use super::parameters::{Parameter, expect};
use crate::ordering::normalized;

pub(super) const ALL: &[&Native] = &[
    &Native::strict("array_distinct", |types| ordered(expect(types, &[Parameter::Array])?), same_list, union),
    &Native::strict("array_union", two_sets, same_list, union),
    &Native::strict("array_intersect", two_sets, same_list, |arguments| keep(arguments, true)),
    &Native::strict("array_except", two_sets, same_list, |arguments| keep(arguments, false)),
    &Native::nullable("arrays_overlap", two_sets, |_| Ok(DataType::Boolean), overlap),
];

fn two_sets(types: &[DataType]) -> Result<Vec<DataType>> {
    if types.len() == 2 { ordered(same_arrays(types, Widening::Tightest)?) } else { plan_err!("Expected two arrays.") }
}

/// A key for each value, equal where Spark's values are.
pub(super) fn keys(values: &ArrayRef) -> Result<Rows> {
    let values = normalized(values)?;
    Ok(RowConverter::new(vec![SortField::new(values.data_type().clone())])?.convert_columns(&[values])?)
}

/// One or two columns of arrays, whose elements are numbered together.
struct Sets<'a> {
    left: &'a ListArray,
    right: Option<&'a ListArray>,
    values: ArrayRef,
    keys: Rows,
}

impl<'a> Sets<'a> {
    fn new(arguments: &'a [ArrayRef]) -> Result<Self> {
        let (left, right) = (list_at(arguments, 0)?, list_at(arguments, 1).ok());
        let values: Vec<_> = [left].into_iter().chain(right).map(|list| list.values().as_ref()).collect();
        let values = normalized(&concat(&values)?)?;
        Ok(Self { left, right, keys: keys(&values)?, values })
    }

    fn spans(&self, row: usize) -> (Range<usize>, Range<usize>) {
        let (before, right) = (self.left.values().len(), self.right.map(|list| span(list.value_offsets(), row)));
        (span(self.left.value_offsets(), row), right.map_or(0..0, |right| before + right.start..before + right.end))
    }

    fn set(&self, items: Range<usize>) -> HashSet<Row<'_>> {
        items.map(|item| self.keys.row(item)).collect()
    }

    fn distinct(&self, items: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut seen = HashSet::new();
        items.filter(|item| seen.insert(self.keys.row(*item))).collect()
    }
}

fn union(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let sets = Sets::new(arguments)?;
    each_list(sets.left.len(), &sets.values, |row| {
        let (left, right) = sets.spans(row);
        Ok((!any_absent(arguments, row)).then(|| sets.distinct(left.chain(right))))
    })
}

fn keep(arguments: &[ArrayRef], shared: bool) -> Result<ArrayRef> {
    let sets = Sets::new(arguments)?;
    each_list(sets.left.len(), &sets.values, |row| {
        let (left, right) = sets.spans(row);
        let right = sets.set(right);
        let kept = sets.distinct(left.filter(|item| right.contains(&sets.keys.row(*item)) == shared));
        Ok((!any_absent(arguments, row)).then_some(kept))
    })
}

fn overlap(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let sets = Sets::new(arguments)?;
    let is_present = |item: usize| !is_absent(&sets.values, item);
    each_row::<BooleanArray, _>(arguments, |row| {
        let (left, right) = sets.spans(row);
        let others = sets.set(right.clone());
        let overlaps = left.clone().any(|item| is_present(item) && others.contains(&sets.keys.row(item)));
        let is_known = overlaps || left.is_empty() || right.is_empty() || left.chain(right).all(is_present);
        Ok(is_known.then_some(overlaps))
    })
}
