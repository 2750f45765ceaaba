//! `min` and `max` of arrays and structs. DataFusion's take a NULL inside one for the greatest value, and Spark's for the least.

use std::cmp::Ordering;
use std::sync::LazyLock;

use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::arrow::compute::{SortOptions, concat};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

use crate::ordering::normalized;
use crate::scalar::native::{argument, first_type};

/// `Less` finds the least.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct NestedExtreme(pub(super) Ordering);

impl AggregateUDFImpl for NestedExtreme {
    fn name(&self) -> &str {
        if self.0.is_lt() { "least_nested" } else { "greatest_nested" }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        first_type(types)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Best { wanted: self.0, value: ScalarValue::try_new_null(call.return_type())? }))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

#[derive(Debug)]
struct Best {
    wanted: Ordering,
    value: ScalarValue,
}

impl Accumulator for Best {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = concat(&[&self.value.to_array()?, argument(values, 0)?])?;
        let keys = normalized(&values)?;
        let compare = make_comparator(&keys, &keys, SortOptions::default())?;
        let present = (0..values.len()).filter(|row| values.is_valid(*row));
        if let Some(row) = present.reduce(|best, row| if compare(row, best) == self.wanted { row } else { best }) {
            self.value = ScalarValue::try_from_array(&values, row)?.compacted();
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value.clone()])
    }

    fn size(&self) -> usize {
        self.value.size()
    }
}
