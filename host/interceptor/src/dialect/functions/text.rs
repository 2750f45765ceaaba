//! String functions that DataFusion lacks.

use datafusion::arrow::array::{Array, ArrayRef, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};

use super::native::{Native, argument, as_is, each_row, strings, text_at};
use crate::dialect::types::sql_type;

pub(super) const ALL: &[&Native] = &[
    &Native::coercion("_text", |types| match argument(types, 0)? {
        nested if nested.is_nested() => {
            plan_err!("Expected a string, not {}. Arrays have array_ functions.", sql_type(nested))
        }
        kept if kept.is_string() || kept.is_binary() => Ok(vec![kept.clone()]),
        _ => Ok(vec![DataType::Utf8]),
    }),
    &Native::coercion("_unviewed", |types| {
        Ok(types
            .iter()
            .map(|given| if *given == DataType::BinaryView { DataType::Binary } else { given.clone() })
            .collect())
    }),
    &Native::nullable("_mask", strings, text, mask),
    &Native::strict("_initcap", strings, text, |arguments| {
        each_row::<StringArray, _>(arguments, |row| {
            Ok(Some(
                text_at(arguments, 0, row)?.to_lowercase().split(' ').map(capitalize).collect::<Vec<_>>().join(" "),
            ))
        })
    }),
    &Native::nullable("_typeof", as_is, text, |arguments| {
        let value = argument(arguments, 0)?;
        Ok(std::sync::Arc::new(StringArray::new_repeated(sql_type(value.data_type()), value.len())))
    }),
    &Native::nullable(
        "_raise_error",
        strings,
        |_| Ok(DataType::Null),
        |arguments| match argument(arguments, 0)?.len() {
            0 => Ok(datafusion::arrow::array::new_empty_array(&DataType::Null)),
            _ => exec_err!("{}", text_at(arguments, 0, 0)?),
        },
    ),
];

fn text(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::Utf8)
}

fn capitalize(word: &str) -> String {
    let mut chars = word.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

/// Takes the text, then the replacements for upper case, lower case, digits and the rest. NULL keeps them.
fn mask(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let replacement = |position, row| {
        if argument(arguments, position)?.is_null(row) {
            return Ok(None);
        }
        match text_at(arguments, position, row)?.parse::<char>() {
            Ok(single) => Ok(Some(single)),
            Err(_) => exec_err!("Each replacement of mask must be one character, or NULL."),
        }
    };
    each_row::<StringArray, _>(arguments.get(..1).unwrap_or_default(), |row| {
        let [upper, lower, digit, other] =
            [replacement(1, row)?, replacement(2, row)?, replacement(3, row)?, replacement(4, row)?];
        let masked = text_at(arguments, 0, row)?.chars().map(|c| match c {
            _ if c.is_uppercase() => upper.unwrap_or(c),
            _ if c.is_lowercase() => lower.unwrap_or(c),
            _ if c.is_numeric() => digit.unwrap_or(c),
            _ => other.unwrap_or(c),
        });
        Ok(Some(masked.collect::<String>()))
    })
}
