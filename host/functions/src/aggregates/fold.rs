//! An aggregate that folds each group's values into one number, in the order of the rows, and counts them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, PrimitiveArray};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use crate::scalar::native::{argument, convert};

/// `None` is an overflow.
pub(super) type Step<N> = fn(N, N) -> Option<N>;
/// Takes each group's number, NULL without rows, and its count.
pub(super) type Finish = Arc<dyn Fn(ArrayRef, &Int64Array) -> Result<ArrayRef> + Send + Sync>;

pub(super) struct Fold<T: ArrowPrimitiveType> {
    /// The type that values are folded as.
    data_type: DataType,
    pub(super) step: Step<T::Native>,
    undo: Option<Step<T::Native>>,
    finish: Finish,
    groups: Vec<(T::Native, i64)>,
}

pub(super) fn overflow() -> datafusion::error::DataFusionError {
    exec_datafusion_err!("Arithmetic overflow: a sum does not fit its type.")
}

impl<T: ArrowPrimitiveType> Fold<T> {
    pub(super) fn new(
        data_type: DataType,
        step: Step<T::Native>,
        undo: Option<Step<T::Native>>,
        finish: Finish,
    ) -> Self {
        Self { data_type, step, undo, finish, groups: Vec::new() }
    }

    pub(super) fn folded(&self, values: &[ArrayRef]) -> Result<PrimitiveArray<T>> {
        // A window can fold all its rows again for each of them.
        crate::budget::check()?;
        let values = argument(values, 0)?;
        let plain = if matches!(values.data_type(), DataType::Duration(_)) {
            &convert(values, &DataType::Int64)?
        } else {
            values
        };
        // A decimal keeps its digits, and only its label would change.
        let as_is = plain.as_primitive_opt::<T>().cloned();
        as_is.map_or_else(|| Ok(convert(plain, &self.data_type)?.as_primitive::<T>().clone()), Ok)
    }

    fn add(&mut self, group: usize, value: T::Native, count: i64) -> Result<()> {
        let Some((total, seen)) = self.groups.get_mut(group) else { return internal_err!("No such group") };
        *total = if *seen == 0 { value } else { (self.step)(*total, value).ok_or_else(overflow)? };
        *seen += count;
        Ok(())
    }

    fn arrays(&self, groups: &[(T::Native, i64)]) -> (ArrayRef, Int64Array) {
        let totals: PrimitiveArray<T> = groups.iter().map(|(total, count)| (*count > 0).then_some(*total)).collect();
        (Arc::new(totals.with_data_type(self.data_type.clone())), groups.iter().map(|(_, count)| *count).collect())
    }

    pub(super) fn result(&self, total: T::Native, count: i64) -> Result<ScalarValue> {
        let (totals, counts) = self.arrays(&[(total, count)]);
        ScalarValue::try_from_array(&(self.finish)(totals, &counts)?, 0)
    }

    fn only_group(&self) -> (T::Native, i64) {
        self.groups.first().copied().unwrap_or_default()
    }
}

fn is_wanted(filter: Option<&BooleanArray>, row: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
}

impl<T: ArrowPrimitiveType> GroupsAccumulator for Fold<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.groups.resize(total, Default::default());
        for (row, (value, group)) in self.folded(values)?.iter().zip(groups).enumerate() {
            if let Some(value) = value.filter(|_| is_wanted(filter, row)) {
                self.add(*group, value, 1)?;
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize(total, Default::default());
        let counts = argument(states, 1)?.as_primitive::<Int64Type>().values();
        for ((value, count), group) in self.folded(states)?.iter().zip(counts).zip(groups) {
            value.map_or(Ok(()), |value| self.add(*group, value, *count))?;
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let groups = emit_to.take_needed(&mut self.groups);
        let (totals, counts) = self.arrays(&groups);
        (self.finish)(totals, &counts)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emit_to.take_needed(&mut self.groups);
        let (totals, counts) = self.arrays(&groups);
        Ok(vec![totals, Arc::new(counts)])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let alone = |(row, value): (usize, Option<T::Native>)| {
            value.filter(|_| is_wanted(filter, row)).map_or(Default::default(), |value| (value, 1))
        };
        let (totals, counts) = self.arrays(&self.folded(values)?.iter().enumerate().map(alone).collect::<Vec<_>>());
        Ok(vec![totals, Arc::new(counts)])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<(T::Native, i64)>()
    }
}

impl<T: ArrowPrimitiveType> std::fmt::Debug for Fold<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Fold")
    }
}

impl<T: ArrowPrimitiveType> Accumulator for Fold<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.groups.resize(1, Default::default());
        self.folded(values)?.iter().flatten().try_for_each(|value| self.add(0, value, 1))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = self.folded(values)?;
        let (Some(undo), Some((total, count))) = (self.undo, self.groups.first_mut()) else { return Ok(()) };
        for value in values.iter().flatten() {
            (*total, *count) = (undo(*total, value).ok_or_else(overflow)?, *count - 1);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.undo.is_some()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; argument(states, 0)?.len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (total, count) = self.only_group();
        self.result(total, count)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let (totals, counts) = self.arrays(&[self.only_group()]);
        Ok(vec![ScalarValue::try_from_array(&totals, 0)?, ScalarValue::try_from_array(&counts, 0)?])
    }

    fn size(&self) -> usize {
        size_of_val(self) + GroupsAccumulator::size(self)
    }
}

/// Gives another accumulator each value once. Its state is the list of values.
#[derive(Debug)]
pub(super) struct DistinctValues {
    pub(super) data_type: DataType,
    pub(super) seen: HashSet<ScalarValue>,
    pub(super) inner: Box<dyn Accumulator>,
}

impl Accumulator for DistinctValues {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = argument(values, 0)?;
        let is_new =
            |row| Ok(Some(values.is_valid(row) && self.seen.insert(ScalarValue::try_from_array(values, row)?)));
        let new = (0..values.len()).map(is_new).collect::<Result<BooleanArray>>()?;
        self.inner.update_batch(&[datafusion::arrow::compute::filter(values, &new)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        argument(states, 0)?.as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.inner.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values: Vec<_> = self.seen.iter().cloned().collect();
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(&values, &self.data_type))])
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.seen.capacity() * size_of::<ScalarValue>()
    }
}
