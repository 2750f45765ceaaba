//! A sliding frame of floats, which never subtracts.

use std::collections::VecDeque;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

use super::fold::Fold;

/// Up to this many values are folded in their order, which gives Spark's very digits.
const SHORT_FRAME: usize = 128;

/// A long frame has two parts, so each value is folded only twice: once as it comes, and once when the older part is empty.
#[derive(Debug)]
pub(super) struct Sliding {
    fold: Fold<Float64Type>,
    values: VecDeque<f64>,
    /// For each value of the older part, from its last to its first, the total from there to the part's end.
    older: Vec<f64>,
    newer: Option<f64>,
}

impl Sliding {
    pub(super) fn new(fold: Fold<Float64Type>) -> Self {
        Self { fold, values: VecDeque::new(), older: Vec::new(), newer: None }
    }

    fn total(&self, values: impl IntoIterator<Item = f64>) -> Option<f64> {
        values.into_iter().reduce(|total, next| (self.fold.step)(total, next).unwrap_or(f64::NAN))
    }
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = self.fold.folded(values)?;
        self.newer = self.total(self.newer.into_iter().chain(values.iter().flatten()));
        self.values.extend(values.iter().flatten());
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in self.fold.folded(values)?.iter().flatten() {
            if self.older.is_empty() {
                for value in self.values.iter().rev() {
                    let total = self.total([*value].into_iter().chain(self.older.last().copied()));
                    self.older.extend(total);
                }
                self.newer = None;
            }
            self.older.pop();
            self.values.pop_front();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = match self.values.len() {
            ..=SHORT_FRAME => self.total(self.values.iter().copied()),
            _ => self.total(self.older.last().copied().into_iter().chain(self.newer)),
        };
        self.fold.result(total.unwrap_or_default(), self.values.len() as i64)
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.values.capacity() + self.older.capacity()) * size_of::<f64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("A window frame is never computed in parts.")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("A window frame is never computed in parts.")
    }
}
