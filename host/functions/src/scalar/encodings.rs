//! Values as bytes: Base64, and what `xxhash64` reads.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, StringArray, StructArray, new_empty_array,
};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::DataType::{Binary, Utf8};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, FieldRef};
use datafusion::common::{Result, exec_datafusion_err, plan_err};

use super::cells::bytes_at;
use super::elements::ordered;
use super::native::{Native, argument, each_row, text_at};
use crate::ordering::normalized;
use crate::scalar::parameters::takes;

/// The bytes on a line of 76 characters.
const LINE: usize = 57;

pub(super) const ALL: &[&Native] = &[
    &Native::strict(
        "base64",
        takes![Bytes],
        |_| Ok(Utf8),
        |arguments| {
            each_row::<StringArray, _>(arguments, |row| {
                let lines = bytes_at(arguments, 0, row)?.chunks(LINE).map(|line| STANDARD.encode(line));
                Ok(Some(lines.collect::<Vec<_>>().join("\r\n")))
            })
        },
    ),
    &Native::strict(
        "unbase64",
        takes![Text],
        |_| Ok(Binary),
        |arguments| {
            each_row::<BinaryArray, _>(arguments, |row| {
                let bytes = decode_mime(text_at(arguments, 0, row)?);
                bytes.map(Some).ok_or_else(|| exec_datafusion_err!("The text is not valid Base64."))
            })
        },
    ),
    &Native::strict(
        "_hashable",
        |types| ordered(types.to_vec()),
        |types| Ok(hashable(&new_empty_array(argument(types, 0)?))?.data_type().clone()),
        |arguments| hashable(argument(arguments, 0)?),
    ),
];

/// Skips what is not of the alphabet. Padding may be left out, but not be wrong.
fn decode_mime(text: &str) -> Option<Vec<u8>> {
    let is_digit = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/');
    let (body, padding) = text.split_at(text.find('=').unwrap_or(text.len()));
    let digits: String = body.chars().filter(is_digit).collect();
    let is_padded = match digits.len() % 4 {
        2 => padding.starts_with("=="),
        left => left == 3,
    };
    if !padding.is_empty() && (!is_padded || padding.chars().any(|c| is_digit(&c))) {
        return None;
    }
    GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true)).decode(digits).ok()
}

/// Spark hashes one NaN, and a long decimal as its shortest two's complement.
fn hashable(values: &ArrayRef) -> Result<ArrayRef> {
    map_leaves(&normalized(values)?, |leaves| match leaves.data_type() {
        DataType::Decimal128(19.., _) => {
            let shortest = |number: i128| {
                let spare_bits = number.leading_zeros().max(number.leading_ones()) - 1;
                number.to_be_bytes().into_iter().skip(spare_bits as usize / 8).collect::<Vec<_>>()
            };
            let numbers = leaves.as_primitive::<Decimal128Type>().iter();
            Ok(Arc::new(numbers.map(|number| number.map(shortest)).collect::<BinaryArray>()))
        }
        DataType::Interval(_) | DataType::Duration(_) => plan_err!("Intervals cannot be hashed."),
        _ => Ok(leaves.clone()),
    })
}

/// Changes the values inside arrays and structs. The fields of a NULL struct become NULL.
fn map_leaves(values: &ArrayRef, change: fn(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let retyped =
        |field: &FieldRef, like: &ArrayRef| Arc::new(field.as_ref().clone().with_data_type(like.data_type().clone()));
    if let Some(list) = values.as_list_opt::<i32>() {
        let (field, offsets, items, nulls) = list.clone().into_parts();
        let items = map_leaves(&items, change)?;
        return Ok(Arc::new(ListArray::try_new(retyped(&field, &items), offsets, items, nulls)?));
    }
    let Some(parts) = values.as_struct_opt() else { return change(values) };
    let absent = is_null(values)?;
    let columns = parts.columns().iter().map(|column| map_leaves(&nullif(column, &absent)?, change));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let fields = parts.fields().iter().zip(&columns).map(|(field, column)| retyped(field, column)).collect();
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, parts.nulls().cloned(), parts.len())?))
}
