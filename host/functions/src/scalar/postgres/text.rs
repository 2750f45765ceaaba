//! PostgreSQL's functions on text and arrays.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int32Array, StringArray, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::DataType::{Binary, Boolean, Int64, List, Null, Utf8};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use lakewarden_sql::sql_type;

use super::numbers::NUMERIC;
use super::print::postgres_text;
use super::{plain, regexp};
use crate::scalar::native::{Native, argument, each_row, number_at, text_at};
use crate::scalar::parameters::Parameter;

pub(super) const CONVERSIONS: &[&Native] = &[
    &Native::strict(
        "pg_text",
        |types| match argument(types, 0)? {
            kept if kept.is_string() => Ok(vec![kept.clone()]),
            other => Ok(vec![printable(other)?]),
        },
        |types| Ok(Some(argument(types, 0)?).filter(|given| given.is_string()).cloned().unwrap_or(Utf8)),
        cast_to_text,
    ),
    // An operand of `||`.
    &Native::strict(
        "pg_operand",
        |types| match argument(types, 0)? {
            kept if is_joined_as_it_is(kept) => Ok(vec![kept.clone()]),
            other => Ok(vec![printable(other)?]),
        },
        |types| Ok(Some(argument(types, 0)?).filter(|given| is_joined_as_it_is(given)).cloned().unwrap_or(Utf8)),
        |arguments| match argument(arguments, 0)? {
            kept if is_joined_as_it_is(kept.data_type()) => Ok(kept.clone()),
            _ => cast_to_text(arguments),
        },
    ),
    &Native::strict(
        "pg_bytea",
        |types| match plain(argument(types, 0)?) {
            Utf8 => Ok(vec![Utf8]),
            _ => Ok(vec![Binary]),
        },
        |_| Ok(Binary),
        |arguments| match argument(arguments, 0)? {
            kept if *kept.data_type() == Binary => Ok(kept.clone()),
            _ => cast_to_bytes(arguments),
        },
    ),
];

pub(super) const ALL: &[&Native] = &[
    &Native::nullable("pg_concat", joinable, text, |arguments| {
        let rows = (0..argument(arguments, 0)?.len()).map(|row| join(arguments, row, "").map(Some));
        Ok(Arc::new(rows.collect::<Result<StringArray>>()?))
    }),
    &Native::nullable("pg_concat_ws", joinable, text, |arguments| {
        let (separators, parts) = arguments.split_at_checked(1).unwrap_or_default();
        each_row::<StringArray, _>(separators, |row| join(parts, row, text_at(separators, 0, row)?).map(Some))
    }),
    &Native::strict(
        "pg_left",
        |_| Ok(vec![Utf8, Int64]),
        text,
        |arguments| {
            each_row::<StringArray, _>(arguments, |row| {
                let (text, count) = (text_at(arguments, 0, row)?, number_at(arguments, 1, row)?);
                Ok(Some(between(text, 0, if count < 0 { length(text) + count } else { count })))
            })
        },
    ),
    &Native::strict(
        "pg_right",
        |_| Ok(vec![Utf8, Int64]),
        text,
        |arguments| {
            each_row::<StringArray, _>(arguments, |row| {
                let (text, count) = (text_at(arguments, 0, row)?, number_at(arguments, 1, row)?);
                Ok(Some(between(text, if count < 0 { count.saturating_neg() } else { length(text) - count }, i64::MAX)))
            })
        },
    ),
    &Native::nullable(
        "pg_substring",
        |types| match types {
            [bytes, ..] if bytes.is_binary() => plan_err!("The substring of a binary value needs a constant start."),
            [_, pattern] if plain(pattern) == Utf8 => Ok(vec![Utf8, Utf8]),
            [_, _] => Ok(vec![Utf8, Int64]),
            _ => Ok(vec![Utf8, Int64, Int64]),
        },
        text,
        substring,
    ),
    &Native::strict(
        "pg_initcap",
        |_| Ok(vec![Utf8]),
        text,
        |arguments| each_row::<StringArray, _>(arguments, |row| Ok(Some(initcap(text_at(arguments, 0, row)?)))),
    ),
    &Native::strict(
        "pg_chr",
        |_| Ok(vec![Int64]),
        text,
        |arguments| {
            each_row::<StringArray, _>(arguments, |row| {
                let code = number_at(arguments, 0, row)?;
                match u32::try_from(code).ok().and_then(char::from_u32).filter(|c| *c != '\0') {
                    Some(c) => Ok(Some(c.to_string())),
                    None => exec_err!("No character has the number {code}."),
                }
            })
        },
    ),
    &Native::nullable(
        "pg_array_to_string",
        |types| Ok(vec![printable(&DataType::new_list(item_type(types)?, true))?, Utf8, Utf8]),
        text,
        array_to_string,
    ),
    &Native::nullable(
        "pg_element",
        |types| item_type(types).and_then(|_| Ok(vec![argument(types, 0)?.clone(), Int64])),
        item_type,
        element,
    ),
    &Native::strict(
        "pg_cardinality",
        |types| match argument(types, 0)? {
            map @ DataType::Map(..) => Ok(vec![map.clone()]),
            other => Ok(vec![Parameter::Array.accept(other)?]),
        },
        |_| Ok(DataType::Int32),
        |arguments| each_row::<Int32Array, _>(arguments, |row| Ok(Some(cardinality(argument(arguments, 0)?, row)))),
    ),
];

/// Of an array of arrays, it counts the innermost items.
fn cardinality(collections: &dyn Array, row: usize) -> i32 {
    let Some(lists) = collections.as_list_opt::<i32>() else {
        return collections.as_map_opt().map_or(0, |maps| maps.value_length(row));
    };
    match lists.value(row) {
        items if matches!(items.data_type(), List(_)) => {
            (0..items.len()).filter(|item| items.is_valid(*item)).map(|item| cardinality(&items, item)).sum()
        }
        _ => lists.value_length(row),
    }
}

fn text(_: &[DataType]) -> Result<DataType> {
    Ok(Utf8)
}

fn is_joined_as_it_is(given: &DataType) -> bool {
    given.is_string() || given.is_binary() || given.is_nested()
}

fn printable(given: &DataType) -> Result<DataType> {
    match plain(given) {
        Null => Ok(Utf8),
        List(item) => Ok(DataType::new_list(printable(item.data_type())?, true)),
        nested if nested.is_nested() => plan_err!("PostgreSQL has no {}. Cast it to STRING.", sql_type(&nested)),
        other => Ok(other),
    }
}

fn joinable(types: &[DataType]) -> Result<Vec<DataType>> {
    if types.iter().any(DataType::is_nested) {
        return plan_err!("PostgreSQL and Databricks join arrays differently. Use array_to_string or array_cat.");
    }
    types.iter().map(printable).collect()
}

fn print(values: &dyn Array, row: usize) -> Result<String> {
    let mut out = String::new();
    if postgres_text(&mut out, values, row).is_none() {
        return exec_err!("A {} cannot be text. Cast it to STRING.", sql_type(values.data_type()));
    }
    // The zeros of a bare `numeric` are its type's, and not the value's.
    Ok(if *values.data_type() == NUMERIC { out.trim_end_matches('0').trim_end_matches('.').to_owned() } else { out })
}

pub(super) fn cast_to_text(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let values = argument(arguments, 0)?;
    if values.data_type().is_string() {
        return Ok(values.clone());
    }
    each_row::<StringArray, _>(arguments, |row| match values.data_type() {
        Boolean => Ok(Some(values.as_boolean().value(row).to_string())),
        _ => print(values, row).map(Some),
    })
}

pub(super) fn cast_to_bytes(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<BinaryArray, _>(arguments, |row| bytes(text_at(arguments, 0, row)?).map(Some))
}

fn bytes(text: &str) -> Result<Vec<u8>> {
    let byte = |pair: &[u8]| match pair {
        [high, low] => u8::try_from(char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?).ok(),
        _ => None,
    };
    let bytes: Option<Vec<u8>> = match text.strip_prefix(r"\x") {
        Some(digits) => digits.as_bytes().chunks(2).map(byte).collect(),
        None => (!text.contains('\\')).then(|| text.as_bytes().to_vec()),
    };
    bytes.ok_or_else(|| exec_datafusion_err!(r"Write a bytea as '\x00ff'."))
}

fn join(parts: &[ArrayRef], row: usize, separator: &str) -> Result<String> {
    let parts = parts.iter().filter(|part| part.is_valid(row)).map(|part| print(part, row));
    Ok(parts.collect::<Result<Vec<_>>>()?.join(separator))
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// Characters, counted from 0. Either bound may lie outside the text.
fn between(text: &str, start: i64, end: i64) -> String {
    let [start, end] = [start, end].map(|bound| usize::try_from(bound).unwrap_or_default());
    text.chars().take(end).skip(start).collect()
}

fn substring(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    if *argument(arguments, 1)?.data_type() == Utf8 {
        return regexp::first_group(arguments);
    }
    each_row::<StringArray, _>(arguments, |row| {
        let start = number_at(arguments, 1, row)?.saturating_sub(1);
        let end = match if arguments.len() > 2 { Some(number_at(arguments, 2, row)?) } else { None } {
            Some(..0) => return exec_err!("The length of a substring cannot be negative."),
            Some(count) => start.saturating_add(count),
            None => i64::MAX,
        };
        Ok(Some(between(text_at(arguments, 0, row)?, start, end)))
    })
}

/// A word is a run of letters and digits. A letter without one counterpart, such as ß, stays.
fn initcap(text: &str) -> String {
    let mut is_in_word = false;
    let change = |c: char| {
        let changed: String = match std::mem::replace(&mut is_in_word, c.is_alphanumeric()) {
            true => c.to_lowercase().collect(),
            false => c.to_uppercase().collect(),
        };
        changed.parse().unwrap_or(c)
    };
    text.chars().map(change).collect()
}

fn item_type(types: &[DataType]) -> Result<DataType> {
    match argument(types, 0)? {
        List(item) if !matches!(item.data_type(), List(_)) => Ok(item.data_type().clone()),
        other => plan_err!("Expected a flat array, not {}. try_element_at reads any array or map.", sql_type(other)),
    }
}

/// The third argument stands for the NULLs, which without it are left out.
fn array_to_string(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (lists, stand_ins) = (argument(arguments, 0)?.as_list::<i32>(), argument(arguments, 2)?);
    each_row::<StringArray, _>(arguments.get(..2).unwrap_or_default(), |row| {
        let items = lists.value(row);
        let parts = (0..items.len()).filter_map(|item| match items.is_valid(item) {
            true => Some(print(&items, item)),
            false => stand_ins.is_valid(row).then(|| print(stand_ins, row)),
        });
        Ok(Some(parts.collect::<Result<Vec<_>>>()?.join(text_at(arguments, 1, row)?)))
    })
}

/// It counts from 1, and is NULL outside the array.
fn element(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = argument(arguments, 0)?.as_list::<i32>();
    let positions = each_row::<UInt32Array, _>(arguments, |row| {
        let (start, index) = (i64::from(*argument(lists.value_offsets(), row)?), number_at(arguments, 1, row)?);
        Ok((1..=i64::from(lists.value_length(row))).contains(&index).then(|| (start + index - 1) as u32))
    })?;
    if lists.values().is_empty() {
        return Ok(new_null_array(lists.values().data_type(), lists.len()));
    }
    Ok(take(lists.values(), &positions, None)?)
}
