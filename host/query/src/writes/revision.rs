//! Makes a merge's new rows from the values that its query gives, and from the raw rows that they replace.

use datafusion::arrow::compute::and;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, new_null_array};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{is_not_null, is_null, nullif, or};
use datafusion::arrow::datatypes::Int32Type;
use datafusion::arrow::error::ArrowError;
use lakewarden_policies::Result;

use super::clauses::Slot;
use super::row_rules::{RowRules, arrow_failed};

/// After a change's address, whether its row stays, and the number of its clause.
const FIRST_VALUE: usize = 3;

/// Where a value goes, and the numbers of the clauses that set it.
pub(super) type SetBy = (Slot, Vec<i32>);

/// `slots` has an entry for each value of a change.
pub(super) fn revise(
    rules: &RowRules,
    slots: &[SetBy],
    old: Option<&RecordBatch>,
    changes: &RecordBatch,
) -> Result<RecordBatch> {
    let (count, clauses) = (changes.num_rows(), changes.column(FIRST_VALUE - 1).as_primitive::<Int32Type>());
    let mut columns: Vec<_> = (rules.schema.fields().iter().enumerate())
        .map(|(position, field)| match old.filter(|_| !rules.generated.contains_key(&position)) {
            Some(old) => old.column(position).clone(),
            None => new_null_array(field.data_type(), count),
        })
        .collect();
    let mut nulls_given = Vec::new();
    for ((slot, numbers), values) in slots.iter().zip(changes.columns().iter().skip(FIRST_VALUE)) {
        let is_set = BooleanArray::from_unary(clauses, |clause| numbers.contains(&clause));
        if let [position] = **slot
            && rules.is_supplied(position)
        {
            nulls_given.push((position, is_null(values).and_then(|null| and(&is_set, &null)).map_err(arrow_failed)?));
        }
        if let Some((column, path)) =
            slot.split_first().and_then(|(position, path)| Some((columns.get_mut(*position)?, path)))
        {
            *column = with_values(column, path, &is_set, values).map_err(arrow_failed)?;
        }
    }
    let rows = rules.admit(columns, count, old.is_none())?;
    nulls_given.iter().try_for_each(|(position, was_null)| rules.require_nulls_kept(*position, was_null, &rows))?;
    Ok(rows)
}

/// As in Spark, a struct that is NULL becomes one whose other fields are.
fn with_values(
    old: &ArrayRef,
    path: &[usize],
    is_set: &BooleanArray,
    values: &ArrayRef,
) -> Result<ArrayRef, ArrowError> {
    match (path.split_first(), old.as_struct_opt()) {
        _ if is_set.true_count() == 0 => Ok(old.clone()),
        (Some((position, rest)), Some(whole)) => {
            let was_null = is_null(whole)?;
            let field = |(own, column): (usize, &ArrayRef)| match nullif(column, &was_null)? {
                column if own == *position => with_values(&column, rest, is_set, values),
                column => Ok(column),
            };
            let columns = whole.columns().iter().enumerate().map(field).collect::<Result<_, _>>()?;
            let is_there = or(&is_not_null(whole)?, is_set)?.values().clone();
            Ok(Arc::new(StructArray::try_new(whole.fields().clone(), columns, Some(is_there.into()))?))
        }
        _ if is_set.false_count() == 0 => Ok(values.clone()),
        _ => zip(is_set, values, old),
    }
}
