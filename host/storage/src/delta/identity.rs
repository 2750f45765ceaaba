//! Identity columns, whose values a write counts out.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{Field, Int64Type};
use lakewarden_policies::{Result, bail};

pub(crate) const START: &str = "delta.identity.start";
pub(crate) const STEP: &str = "delta.identity.step";
pub(crate) const TAKES_VALUES: &str = "delta.identity.allowExplicitInsert";
pub(crate) const HIGHEST: &str = "delta.identity.highWaterMark";

/// Its clones count together.
#[derive(Clone)]
pub struct Identity {
    /// In the table.
    pub position: usize,
    pub name: String,
    pub start: i64,
    pub step: i64,
    /// False for `GENERATED ALWAYS`.
    pub takes_values: bool,
    last: Arc<Mutex<Option<i64>>>,
}

impl Identity {
    pub(crate) fn of(position: usize, field: &Field) -> Option<Self> {
        let number = |key: &str| field.metadata().get(key)?.parse::<i64>().ok();
        Some(Self {
            position,
            name: field.name().clone(),
            start: number(START)?,
            step: number(STEP)?,
            takes_values: field.metadata().get(TAKES_VALUES).is_some_and(|flag| flag == "true"),
            last: Arc::new(number(HIGHEST).into()),
        })
    }

    pub fn last(&self) -> Option<i64> {
        *self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes it count on from beyond this value, unless it is there already.
    pub fn pass(&self, value: i64) {
        let (mut last, [start, step]) =
            (self.last.lock().unwrap_or_else(PoisonError::into_inner), [self.start, self.step].map(i128::from));
        let distance = (i128::from(value) - start) * step.signum();
        // The mark is itself a value of the sequence.
        let passed = start + distance.checked_div(step.abs()).unwrap_or_default() * step;
        let passed = i64::try_from(passed).unwrap_or(value);
        if distance >= 0 && last.is_none_or(|last| passed.cmp(&last) == self.step.cmp(&0)) {
            *last = Some(passed);
        }
    }

    /// The column, with a new value for each NULL.
    pub fn fill(&self, given: &ArrayRef) -> Result<ArrayRef> {
        let name = &self.name;
        let Some(given) = given.as_primitive_opt::<Int64Type>().filter(|_| self.step != 0) else {
            bail!(DeltaError, "The identity column {name} must be a BIGINT, with a step other than 0.")
        };
        if !self.takes_values && given.null_count() < given.len() {
            bail!(
                InvalidQuery,
                "The column {name} is GENERATED ALWAYS AS IDENTITY, and takes no value. Leave it out, or write DEFAULT."
            );
        }
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let mut next = || {
            let value = last.map_or(Some(self.start), |last| last.checked_add(self.step))?;
            Some(*last.insert(value))
        };
        match given.iter().map(|value| value.or_else(&mut next)).collect::<Option<Vec<_>>>() {
            Some(values) => Ok(Arc::new(Int64Array::from(values))),
            None => bail!(ExecutionError, "The identity column {name} has run out of values. Nothing was written."),
        }
    }
}
