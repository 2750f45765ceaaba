//! Casts of arrays, maps and structs, part by part.
//!
//! Spark casts a struct's fields by position. DataFusion does by name, and fills in NULL where a name differs.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, exec_err, plan_err};
use lakewarden_sql::sql_type;

use super::{cast_array, check};
use crate::nested::{map_parts, parts};
use crate::scalar::native::convert;

pub(super) fn check_parts(from: &DataType, to: &DataType) -> Result<()> {
    let kind =
        |data_type: &DataType| (matches!(data_type, DataType::Struct(_)), matches!(data_type, DataType::Map(..)));
    let (fields, targets) = (parts(from), parts(to));
    let is = |left: &FieldRef, right: &FieldRef| left.name().to_lowercase() == right.name().to_lowercase();
    let is_moved = |(field, target)| !is(field, target) && targets.iter().any(|other| is(field, other));
    if kind(from) != kind(to) {
        return plan_err!("{} cannot be cast to {}.", sql_type(from), sql_type(to));
    } else if fields.len() != targets.len() || fields.iter().zip(targets).any(is_moved) {
        let (from, to) = (sql_type(from), sql_type(to));
        return plan_err!("{from} cannot become {to}. Give the same number of fields, in the same order.");
    }
    fields.iter().zip(targets).try_for_each(|(field, target)| check(field.data_type(), target.data_type()))
}

pub(super) fn cast(values: &ArrayRef, to: &DataType, is_try: bool) -> Result<ArrayRef> {
    let plain = match to {
        DataType::LargeList(element) | DataType::FixedSizeList(element, _) => DataType::List(Arc::clone(element)),
        other => other.clone(),
    };
    let cast = map_parts(values, &plain, |position, part| match parts(to).get(position) {
        Some(target) => cast_array(part, target.data_type(), is_try),
        None => exec_err!("{} cannot be cast to {}.", sql_type(values.data_type()), sql_type(to)),
    });
    convert(&cast?, to)
}
