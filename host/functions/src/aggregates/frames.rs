//! Computes an aggregate anew for each sliding frame, as Spark does.
//!
//! Subtracting the row that leaves would keep its effect: a NaN would stay in a variance for good.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

use crate::budget;
use crate::scalar::native::argument;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Recomputed(pub(super) Arc<AggregateUDF>);

impl AggregateUDFImpl for Recomputed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Growing { inner: self.0.accumulator(call)?, new_rows: 0 }))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let (function, name, return_field) = (self.0.clone(), call.name.to_owned(), call.return_field.clone());
        let (schema, exprs, expr_fields) = (call.schema.clone(), call.exprs.to_vec(), call.expr_fields.to_vec());
        let AccumulatorArgs { ignore_nulls, is_distinct, is_reversed, .. } = call;
        let fresh = move || {
            function.accumulator(AccumulatorArgs {
                return_field: return_field.clone(),
                schema: &schema,
                ignore_nulls,
                order_bys: &[],
                is_reversed,
                name: &name,
                is_distinct,
                exprs: &exprs,
                expr_fields: &expr_fields,
            })
        };
        Ok(Box::new(Frame { fresh: Box::new(fresh), rows: Vec::new() }))
    }
}

/// For a frame that no row leaves. The rows that come together get a copy each of the next result, which can hold them all.
#[derive(Debug)]
struct Growing {
    inner: Box<dyn Accumulator>,
    new_rows: usize,
}

impl Accumulator for Growing {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.new_rows += argument(values, 0)?.len();
        self.inner.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        budget::check()?;
        let value = self.inner.evaluate()?;
        budget::require_room(budget::bytes_of(&value).saturating_mul(std::mem::take(&mut self.new_rows)))
            .map(|()| value)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }
}

struct Frame {
    fresh: Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>,
    /// Each argument's values in the frame. Rows leave in the order in which they came.
    rows: Vec<ArrayRef>,
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Frame")
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let joined = self.rows.iter().zip(values).map(|(old, new)| concat(&[old, new]));
        self.rows = if self.rows.is_empty() { values.to_vec() } else { joined.collect::<Result<_, _>>()? };
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let leaving = argument(values, 0)?.len();
        for column in &mut self.rows {
            let leaving = leaving.min(column.len());
            *column = column.slice(leaving, column.len() - leaving);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        budget::check()?;
        let mut accumulator = (self.fresh)()?;
        if self.rows.first().is_some_and(|column| !column.is_empty()) {
            accumulator.update_batch(&self.rows)?;
        }
        accumulator.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.rows.iter().map(Array::get_array_memory_size).sum::<usize>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("A window frame is never computed in parts.")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("A window frame is never computed in parts.")
    }
}
