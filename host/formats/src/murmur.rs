//! `hash`. Spark's Murmur3 mixes each of the last bytes by itself, so no library's gives its numbers.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use lakewarden_functions::scalar::cells::is_absent;
use lakewarden_functions::scalar::native::{Native, argument, as_is, check_before};

use crate::value::Value;

/// Its arguments have been through `_hashable`.
pub(crate) const ALL: &[&Native] = &[&Native::strict(
    "hash",
    as_is,
    |_| Ok(DataType::Int32),
    |arguments| {
        let of_row = |row| check_before(row).and(arguments.iter().try_fold(42, |seed, values| hash(values, row, seed)));
        let hashes = (0..argument(arguments, 0)?.len()).map(|row| of_row(row).map(|hash| Some(hash as i32)));
        Ok(Arc::new(hashes.collect::<Result<Int32Array>>()?))
    },
)];

fn hash(values: &ArrayRef, row: usize, seed: u32) -> Result<u32> {
    if is_absent(values, row) {
        return Ok(seed);
    } else if let Some(fields) = values.as_struct_opt() {
        return fields.columns().iter().try_fold(seed, |seed, field| hash(field, row, seed));
    } else if let Some(items) = values.as_list_opt::<i32>().map(|lists| lists.value(row)) {
        return (0..items.len()).try_fold(seed, |seed, item| hash(&items, item, seed));
    }
    Ok(match Value::at(values, row)? {
        Value::Bool(flag) => of_bytes(&i32::from(flag).to_le_bytes(), seed),
        Value::Int(number) if *values.data_type() != DataType::Int64 => of_bytes(&(number as i32).to_le_bytes(), seed),
        Value::Int(number) | Value::Timestamp(number) | Value::Local(number) => of_bytes(&number.to_le_bytes(), seed),
        Value::Decimal(digits, _) => of_bytes(&(digits as i64).to_le_bytes(), seed),
        Value::Date(days) => of_bytes(&days.to_le_bytes(), seed),
        Value::Float(number) => of_bytes(&number.to_le_bytes(), seed),
        Value::Double(number) => of_bytes(&number.to_le_bytes(), seed),
        Value::Bytes(bytes) => of_bytes(&bytes, seed),
        other => of_bytes(other.shown()?.as_bytes(), seed),
    })
}

fn of_bytes(bytes: &[u8], seed: u32) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(rest.iter().map(|byte| *byte as i8 as u32));
    let mut hash = words.fold(seed, |hash, word| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    }) ^ bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
