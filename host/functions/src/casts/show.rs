//! Prints values as Spark's cast to a string does.

use std::fmt::{Display, LowerExp};
use std::str::FromStr;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;

use crate::scalar::native::{convert, each_row};

pub(super) fn all(values: &ArrayRef) -> Result<ArrayRef> {
    let from = values.data_type();
    if from.is_floating() || from.is_nested() || has_seconds(from) {
        return each_row::<StringArray, _>(std::slice::from_ref(values), |row| one(values, row).map(Some));
    }
    convert(values, &DataType::Utf8)
}

fn has_seconds(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_))
}

pub(super) fn one(values: &dyn Array, row: usize) -> Result<String> {
    let join = |parts: Result<Vec<String>>| parts.map(|parts| parts.join(", "));
    Ok(match values.data_type() {
        DataType::Null => "null".to_owned(),
        _ if values.is_null(row) => "null".to_owned(),
        DataType::Float32 => java_float(values.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => java_float(values.as_primitive::<Float64Type>().value(row)),
        DataType::List(_) => {
            let items = values.as_list::<i32>().value(row);
            format!("[{}]", join((0..items.len()).map(|item| one(&items, item)).collect())?)
        }
        DataType::Struct(_) => {
            format!("{{{}}}", join(values.as_struct().columns().iter().map(|field| one(field, row)).collect())?)
        }
        DataType::Map(..) => {
            let entries = values.as_map().value(row);
            let entry = |item| Ok(format!("{} -> {}", one(entries.column(0), item)?, one(entries.column(1), item)?));
            format!("{{{}}}", join((0..entries.len()).map(entry).collect())?)
        }
        binary if binary.is_binary() => {
            convert(&values.slice(row, 1), &DataType::Utf8)?.as_string::<i32>().value(0).to_owned()
        }
        other => {
            let format = Some("%Y-%m-%d %H:%M:%S%.6f");
            let options = FormatOptions::new().with_timestamp_format(format).with_timestamp_tz_format(format);
            let options = options.with_time_format(Some("%H:%M:%S%.6f"));
            let text = ArrayFormatter::try_new(values, &options)?.value(row).try_to_string()?;
            if has_seconds(other) { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
        }
    })
}

/// The fewest digits that read back, with an exponent or without.
pub fn shortest<T>(value: T, has_exponent: bool) -> String
where
    T: Display + LowerExp + FromStr + PartialEq,
{
    let digits = if has_exponent { format!("{value:e}") } else { value.to_string() };
    // Of two that are equally near, Rust takes the greater. With a number of places it takes the even one, as others do.
    let places = digits.split_once('.').map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    let even =
        places.map(|places| if has_exponent { format!("{value:.places$e}") } else { format!("{value:.places$}") });
    even.filter(|even| even.parse::<T>().is_ok_and(|read| read == value)).unwrap_or(digits)
}

pub fn java_float<T>(value: T) -> String
where
    T: Into<f64> + Copy + Display + LowerExp + FromStr + PartialEq,
{
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    match value.into().abs() {
        size if !size.is_finite() => value.to_string().replace("inf", "Infinity"),
        size if size == 0.0 || (1e-3..1e7).contains(&size) => with_point(&shortest(value, false)),
        _ => {
            // Java prints at least two digits, the nearest ones: 4.9E-324, where 5E-324 would do.
            let digits = shortest(value, true);
            (if digits.contains('.') { digits } else { format!("{value:.1e}") }).to_uppercase()
        }
    }
}
