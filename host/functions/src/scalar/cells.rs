//! Reads one row of a function's arguments.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Int32Type};
use datafusion::common::{Result, exec_datafusion_err};

use super::native::argument;

pub fn column<T: ArrowPrimitiveType>(arguments: &[ArrayRef], position: usize) -> Result<&PrimitiveArray<T>> {
    let values = argument(arguments, position)?.as_primitive_opt::<T>();
    values.ok_or_else(|| exec_datafusion_err!("Expected a value of type {}.", T::DATA_TYPE))
}

pub fn value_at<T: ArrowPrimitiveType>(arguments: &[ArrayRef], position: usize, row: usize) -> Result<T::Native> {
    Ok(column::<T>(arguments, position)?.value(row))
}

/// An `INT`, widened so that sums of a few cannot overflow.
pub fn int_at(arguments: &[ArrayRef], position: usize, row: usize) -> Result<i64> {
    value_at::<Int32Type>(arguments, position, row).map(i64::from)
}

pub fn bytes_at(arguments: &[ArrayRef], position: usize, row: usize) -> Result<&[u8]> {
    let values = argument(arguments, position)?.as_binary_opt::<i32>();
    values.map(|values| values.value(row)).ok_or_else(|| exec_datafusion_err!("Expected a binary value."))
}

/// An array of untyped NULLs has no mask to say so.
pub fn is_absent(values: &ArrayRef, row: usize) -> bool {
    values.data_type().is_null() || values.is_null(row)
}

pub fn any_absent(arguments: &[ArrayRef], row: usize) -> bool {
    arguments.iter().any(|values| is_absent(values, row))
}

/// Remembers what the last text compiled to, since a pattern or a unit is nearly always a constant.
pub struct Compiled<T> {
    compile: fn(&str) -> Result<T>,
    last: Option<(String, T)>,
}

impl<T> Compiled<T> {
    pub fn new(compile: fn(&str) -> Result<T>) -> Self {
        Self { compile, last: None }
    }

    pub fn get(&mut self, text: &str) -> Result<&T> {
        let entry = match self.last.take() {
            Some(entry) if entry.0 == text => entry,
            _ => (text.to_owned(), (self.compile)(text)?),
        };
        Ok(&self.last.insert(entry).1)
    }
}
