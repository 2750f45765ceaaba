//! Delta stores an empty string in a partition column as NULL.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{Expr, lit};
use lakewarden_policies::ErrorClass;

use crate::errors::carry;
use crate::scalar::native::{Native, argument, as_is, convert, first_type, text_at};

/// Takes the values and the column's name.
pub static NOT_EMPTY: Native = Native::strict("not_empty", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    if convert(values, &DataType::Utf8)?.as_string::<i32>().iter().flatten().any(str::is_empty) {
        return Err(carry(ErrorClass::ConstraintViolation.error(format_args!(
            "The partition column {} would hold an empty string as NULL, which a filter or mask of its source could treat differently. Nothing was written.",
            text_at(arguments, 1, 0)?
        ))));
    }
    Ok(values.clone())
});

/// A string as a partition column will hold it. With `must_stay`, one that would change fails.
pub fn partition_text(value: Expr, column: &Field, must_stay: bool) -> Expr {
    if must_stay { NOT_EMPTY.call([value, lit(column.name())]) } else { nullif(value, lit("")) }
}
