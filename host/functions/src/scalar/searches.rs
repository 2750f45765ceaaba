//! Finds text in text, and measures how alike two texts are.

use datafusion::arrow::array::{Float64Array, Int32Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_err;

use super::cells::int_at;
use super::native::{Native, each_row, text_at};
use crate::budget;
use crate::scalar::parameters::takes;

/// Nothing can stop the comparison of one pair, which takes the product of their lengths.
const MAX_STEPS: usize = 100_000_000;

pub(super) const ALL: &[&Native] = &[
    // The text, what to find, where to start, and which occurrence. A negative start searches backward from the end.
    &Native::strict(
        "_instr",
        takes![Text, Text, Int, Int],
        |_| Ok(DataType::Int32),
        |arguments| {
            each_row::<Int32Array, _>(arguments, |row| {
                let (text, part, start) =
                    (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?, int_at(arguments, 2, row)?);
                let Ok(skipped) = usize::try_from(int_at(arguments, 3, row)? - 1) else {
                    return exec_err!("The occurrence of instr counts from 1.");
                };
                if part.is_empty() || start == 0 {
                    return Ok(Some((start != 0).into()));
                }
                let starts = text.char_indices().map(|(byte, _)| byte).zip(1_i64..);
                let found: Vec<_> =
                    starts.filter(|(byte, _)| text.split_at(*byte).1.starts_with(part)).map(|(_, at)| at).collect();
                let last = text.chars().count() as i64 + start + 1;
                let at = match start > 0 {
                    true => found.iter().filter(|at| **at >= start).nth(skipped),
                    false => found.iter().rev().filter(|at| **at <= last).nth(skipped),
                };
                Ok(Some(at.map_or(0, |at| *at as i32)))
            })
        },
    ),
    &Native::strict(
        "jaro_winkler_similarity",
        takes![Text, Text],
        |_| Ok(DataType::Float64),
        |arguments| {
            each_row::<Float64Array, _>(arguments, |row| {
                let (left, right) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?);
                if left.len().saturating_mul(right.len()) > MAX_STEPS {
                    return exec_err!(
                        "These texts are too long to compare. The product of their lengths may be {MAX_STEPS}."
                    );
                }
                budget::check().map(|()| Some(strsim::jaro_winkler(left, right)))
            })
        },
    ),
];
