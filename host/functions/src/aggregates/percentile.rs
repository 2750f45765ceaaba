//! `percentile_cont`, from the list of a group's values. DataFusion's interpolates to only six digits.

use datafusion::arrow::array::{AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::exec_err;

use crate::ordering::normalized;
use crate::scalar::native::{Native, argument, each_row};

/// Takes the values, the fraction, and whether they are in descending order.
pub(crate) const PERCENTILE: Native = Native::nullable(
    "_percentile",
    |_| Ok(vec![DataType::new_list(DataType::Float64, true), DataType::Float64, DataType::Boolean]),
    |_| Ok(DataType::Float64),
    |arguments| {
        let (lists, fractions) = (argument(arguments, 0)?.as_list::<i32>(), argument(arguments, 1)?);
        each_row::<Float64Array, _>(arguments, |row| {
            let fraction = fractions.as_primitive::<Float64Type>().value(row);
            if !(0.0..=1.0).contains(&fraction) {
                return exec_err!("A percentile is from 0 to 1.");
            }
            let mut values: Vec<_> =
                normalized(&lists.value(row))?.as_primitive::<Float64Type>().iter().flatten().collect();
            values.sort_by(f64::total_cmp);
            if argument(arguments, 2)?.as_boolean().value(row) {
                values.reverse();
            }
            let position = values.len().saturating_sub(1) as f64 * fraction;
            let (below, above) = (position.floor(), position.ceil());
            let between = |(low, high): (&f64, &f64)| match low.total_cmp(high).is_eq() {
                true => *low,
                false => low + (position - below) * (high - low),
            };
            Ok(values.get(below as usize).zip(values.get(above as usize)).map(between))
        })
    },
);
