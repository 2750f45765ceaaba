//! Spark's string functions, where DataFusion lacks them or has another meaning.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int32Array, StringArray, new_empty_array, new_null_array,
};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::DataType::{Binary, Boolean, Int32, Int64, Utf8};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_err, plan_err};
use lakewarden_sql::sql_type;

use super::arrays::rearrange;
use super::cells::{bytes_at, int_at, value_at};
use super::characters::{Category, category, digit, title_case};
use super::elements::same_list;
use super::native::{Native, argument, as_is, each_row, first_type, text_at};
use super::parameters::{Parameter, expect};
use crate::budget::require_room;
use crate::nested::parts;
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::strict("char", takes![BigInt], text, |arguments| {
        each_row::<StringArray, _>(arguments, |row| {
            let code = u8::try_from(value_at::<Int64Type>(arguments, 0, row)?.max(-1) % 256);
            Ok(Some(code.map(|code| char::from(code).to_string()).unwrap_or_default()))
        })
    }),
    &Native::nullable("elt", choices, |types| argument(types, 1).cloned(), elt),
    &Native::strict("initcap", takes![Text], text, |arguments| {
        each_row::<StringArray, _>(arguments, |row| {
            Ok(Some(text_at(arguments, 0, row)?.split(' ').map(capitalize).collect::<Vec<_>>().join(" ")))
        })
    }),
    &Native::strict("_like_pattern", takes![Text, OnlyText], text, |arguments| {
        each_row::<StringArray, _>(arguments, |row| {
            like_pattern(text_at(arguments, 0, row)?, text_at(arguments, 1, row)?).map(Some)
        })
    }),
    &Native::strict("_locate", takes![Text, Text, Int], |_| Ok(Int32), locate),
    &Native::strict(
        "luhn_check",
        takes![Text],
        |_| Ok(Boolean),
        |arguments| each_row::<BooleanArray, _>(arguments, |row| Ok(Some(passes_luhn(text_at(arguments, 0, row)?)))),
    ),
    &Native::nullable("_mask", takes![OnlyText, OnlyText, OnlyText, OnlyText, OnlyText], text, mask),
    &Native::strict("reverse", reversible, reversed_type, reverse),
    &Native::strict("split_part", takes![Text, Text, Int], text, |arguments| cut(arguments, split_part)),
    &Native::strict("substring_index", takes![Text, Text, Int], text, |arguments| cut(arguments, substring_index)),
    &Native::coercion("_hexadecimal", |types| match types {
        [number] if number.is_numeric() => Ok(vec![Int64]),
        [bytes] if bytes.is_binary() => Ok(vec![Binary]),
        _ => expect(types, &[Parameter::Text]),
    }),
    &Native::strict("repeat", takes![Text, Int], text, |arguments| {
        let mut bytes = 0_usize;
        each_row::<StringArray, _>(arguments, |row| {
            let (text, times) = (text_at(arguments, 0, row)?, usize::try_from(int_at(arguments, 1, row)?).unwrap_or(0));
            bytes = room_for(bytes.saturating_add(text.len().saturating_mul(times)))?;
            Ok(Some(text.repeat(times)))
        })
    }),
    &Native::strict("_replace", takes![Text, Text, Text], text, |arguments| {
        let mut bytes = 0_usize;
        each_row::<StringArray, _>(arguments, |row| {
            let (text, old, new) =
                (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?, text_at(arguments, 2, row)?);
            if old.is_empty() {
                return Ok(Some(text.to_owned()));
            } else if new.len() > old.len() {
                let added = text.matches(old).count().saturating_mul(new.len() - old.len());
                bytes = room_for(bytes.saturating_add(text.len()).saturating_add(added))?;
            }
            Ok(Some(text.replace(old, new)))
        })
    }),
    &Native::strict("lpad", padded, first_type, |arguments| pad(arguments, true)),
    &Native::strict("rpad", padded, first_type, |arguments| pad(arguments, false)),
    &Native::nullable("_typeof", as_is, text, |arguments| {
        let value = argument(arguments, 0)?;
        Ok(Arc::new(StringArray::new_repeated(type_name(value.data_type())?, value.len())))
    }),
    &Native::nullable(
        "_raise_error",
        takes![Text],
        |_| Ok(DataType::Null),
        |arguments| match argument(arguments, 0)?.len() {
            0 => Ok(new_empty_array(&DataType::Null)),
            _ => exec_err!("{}", text_at(arguments, 0, 0)?),
        },
    ),
];

fn text(_: &[DataType]) -> Result<DataType> {
    Ok(Utf8)
}

/// Unlike `sql_type`, it quotes no names.
fn type_name(data_type: &DataType) -> Result<String> {
    let inner = |of: &DataType, is_named: bool| -> Result<String> {
        let names = parts(of).iter().map(|part| {
            type_name(part.data_type()).map(|own| if is_named { format!("{}:{own}", part.name()) } else { own })
        });
        Ok(names.collect::<Result<Vec<_>>>()?.join(","))
    };
    Ok(match data_type {
        DataType::Interval(_) | DataType::Duration(_) => {
            return exec_err!("typeof does not know an interval's fields.");
        }
        DataType::Time32(_) | DataType::Time64(_) => "time(6)".to_owned(),
        DataType::Struct(_) if !lakewarden_sql::is_variant(data_type) => format!("struct<{}>", inner(data_type, true)?),
        DataType::Map(entries, _) => format!("map<{}>", inner(entries.data_type(), false)?),
        DataType::List(_) => format!("array<{}>", inner(data_type, false)?),
        other => sql_type(other),
    })
}

fn choices(types: &[DataType]) -> Result<Vec<DataType>> {
    let [index, choices @ ..] = types else { return plan_err!("elt takes a position, then values.") };
    let kind = if choices.iter().all(DataType::is_binary) { Parameter::Bytes } else { Parameter::Text };
    std::iter::once(Parameter::Int.accept(index)).chain(choices.iter().map(|choice| kind.accept(choice))).collect()
}

fn elt(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let indexes = argument(arguments, 0)?;
    let nothing = new_null_array(argument(arguments, 1)?.data_type(), 1);
    let sources: Vec<&dyn Array> = [&nothing].into_iter().chain(arguments.iter().skip(1)).map(AsRef::as_ref).collect();
    let chosen = (0..indexes.len()).map(|row| match usize::try_from(int_at(arguments, 0, row)?) {
        _ if indexes.is_null(row) => Ok((0, 0)),
        Ok(index) if (1..sources.len()).contains(&index) => Ok((index, row)),
        _ => exec_err!("The position of elt must be from 1 to {}.", sources.len() - 1),
    });
    Ok(interleave(&sources, &chosen.collect::<Result<Vec<_>>>()?)?)
}

fn capitalize(word: &str) -> String {
    let Some(first) = word.chars().next() else { return String::new() };
    // The word is lowered whole, since a sigma at its end has a form of its own.
    title_case(first).chars().chain(word.to_lowercase().chars().skip(first.to_lowercase().count())).collect()
}

/// Respells a pattern with a backslash for its escape. Arrow would let one stand before any character.
fn like_pattern(pattern: &str, escape: &str) -> Result<String> {
    let Ok(escape) = escape.parse::<char>() else { return exec_err!("The escape of LIKE must be one character.") };
    let (mut out, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            _ if c == escape => match chars.next() {
                Some(quoted) if matches!(quoted, '%' | '_') || quoted == escape => out.extend(['\\', quoted]),
                _ => return exec_err!("In a pattern of LIKE, {escape} can only stand before %, _ or itself."),
            },
            '\\' => out.push_str(r"\\"),
            _ => out.push(c),
        }
    }
    Ok(out)
}

fn locate(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<Int32Array, _>(arguments, |row| {
        let (part, text) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?);
        let Ok(skipped) = usize::try_from(int_at(arguments, 2, row)? - 1) else { return Ok(Some(0)) };
        // Spark finds the empty string at 1, wherever it starts.
        let mut starts = text.char_indices().zip(1_i32..).skip(skipped);
        let found = starts.find(|((start, _), _)| text.get(*start..).is_some_and(|rest| rest.starts_with(part)));
        Ok(Some(if part.is_empty() { 1 } else { found.map_or(0, |(_, position)| position) }))
    })
}

fn passes_luhn(text: &str) -> bool {
    let weighed = text.chars().rev().enumerate().map(|(place, c)| {
        let value = digit(c)? << (place % 2);
        Some(value / 10 + value % 10)
    });
    !text.is_empty() && weighed.sum::<Option<usize>>().is_some_and(|sum| sum.is_multiple_of(10))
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
    let masked = (0..argument(arguments, 0)?.len()).map(|row| {
        let [upper, lower, digit, other] =
            [replacement(1, row)?, replacement(2, row)?, replacement(3, row)?, replacement(4, row)?];
        let masked = text_at(arguments, 0, row)?.chars().map(|c| match category(c) {
            Category::Upper => upper.unwrap_or(c),
            Category::Lower => lower.unwrap_or(c),
            Category::Digit => digit.unwrap_or(c),
            Category::Other => other.unwrap_or(c),
        });
        Ok(argument(arguments, 0)?.is_valid(row).then(|| masked.collect::<String>()))
    });
    Ok(Arc::new(masked.collect::<Result<StringArray>>()?))
}

fn reversible(types: &[DataType]) -> Result<Vec<DataType>> {
    match types {
        [list] if list.is_nested() => expect(types, &[Parameter::Array]),
        [bytes] if bytes.is_binary() => Ok(vec![Binary]),
        _ => expect(types, &[Parameter::Text]),
    }
}

fn reversed_type(types: &[DataType]) -> Result<DataType> {
    if types.iter().any(DataType::is_nested) { same_list(types) } else { first_type(types) }
}

fn reverse(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    match argument(arguments, 0)?.data_type() {
        Utf8 => each_row::<StringArray, _>(arguments, |row| {
            Ok(Some(text_at(arguments, 0, row)?.chars().rev().collect::<String>()))
        }),
        Binary => each_row::<BinaryArray, _>(arguments, |row| {
            Ok(Some(bytes_at(arguments, 0, row)?.iter().rev().copied().collect::<Vec<_>>()))
        }),
        _ => rearrange(arguments, |items, _| Ok(items.rev().collect())),
    }
}

type Cut = for<'t> fn(&'t str, &str, i64) -> Result<&'t str>;

fn cut(arguments: &[ArrayRef], part: Cut) -> Result<ArrayRef> {
    each_row::<StringArray, _>(arguments, |row| {
        part(text_at(arguments, 0, row)?, text_at(arguments, 1, row)?, int_at(arguments, 2, row)?).map(Some)
    })
}

/// The text is split from its start, also where the parts are counted from its end.
fn split_part<'t>(text: &'t str, separator: &str, number: i64) -> Result<&'t str> {
    let skipped = match number {
        0 => return exec_err!("split_part counts from 1, or from -1 at the end."),
        _ if separator.is_empty() => return Ok(if number.abs() == 1 { text } else { "" }),
        1.. => number - 1,
        _ => text.split(separator).count() as i64 + number,
    };
    Ok(usize::try_from(skipped).ok().and_then(|skipped| text.split(separator).nth(skipped)).unwrap_or_default())
}

/// Spark counts separators that overlap.
fn substring_index<'t>(text: &'t str, separator: &str, count: i64) -> Result<&'t str> {
    let Some(skipped) = (count.unsigned_abs() as usize).checked_sub(1).filter(|_| !separator.is_empty()) else {
        return Ok("");
    };
    let mut starts = (0..text.len()).filter(|start| text.get(*start..).is_some_and(|rest| rest.starts_with(separator)));
    let part = if count > 0 {
        starts.nth(skipped).and_then(|start| text.get(..start))
    } else {
        starts.nth_back(skipped).and_then(|start| text.get(start + separator.len()..))
    };
    Ok(part.unwrap_or(text))
}

pub(super) fn room_for(bytes: usize) -> Result<usize> {
    require_room(bytes)?;
    if i32::try_from(bytes).is_ok() { Ok(bytes) } else { exec_err!("The strings are too long.") }
}

fn padded(types: &[DataType]) -> Result<Vec<DataType>> {
    match types {
        [bytes, _] if bytes.is_binary() => expect(types, &[Parameter::Bytes, Parameter::Int]),
        [bytes, _, fill] if bytes.is_binary() && fill.is_binary() => {
            expect(types, &[Parameter::Bytes, Parameter::Int, Parameter::Bytes])
        }
        [_, _] => expect(types, &[Parameter::Text, Parameter::Int]),
        _ => expect(types, &[Parameter::Text, Parameter::Int, Parameter::Text]),
    }
}

/// Cuts or fills each text to a number of characters.
fn pad(arguments: &[ArrayRef], on_the_left: bool) -> Result<ArrayRef> {
    let mut bytes = 0;
    if argument(arguments, 0)?.data_type().is_binary() {
        return each_row::<BinaryArray, _>(arguments, |row| {
            let (given, width) =
                (bytes_at(arguments, 0, row)?, usize::try_from(int_at(arguments, 1, row)?).unwrap_or(0));
            let fill = if arguments.len() > 2 { bytes_at(arguments, 2, row)? } else { &[0] };
            bytes = room_for(bytes + width)?;
            let (kept, filling) =
                (given.iter().take(width), fill.iter().cycle().take(width.saturating_sub(given.len())));
            Ok(Some(if on_the_left {
                filling.chain(kept).copied().collect::<Vec<_>>()
            } else {
                kept.chain(filling).copied().collect()
            }))
        });
    }
    each_row::<StringArray, _>(arguments, |row| {
        let (text, width) = (text_at(arguments, 0, row)?, usize::try_from(int_at(arguments, 1, row)?).unwrap_or(0));
        let fill = if arguments.len() > 2 { text_at(arguments, 2, row)? } else { " " };
        let missing = if fill.is_empty() { 0 } else { width.saturating_sub(text.chars().count()) };
        bytes = room_for(bytes + text.len() + missing * fill.chars().map(char::len_utf8).max().unwrap_or(0))?;
        let (kept, filling) = (text.chars().take(width), fill.chars().cycle().take(missing));
        Ok(Some(if on_the_left { filling.chain(kept).collect::<String>() } else { kept.chain(filling).collect() }))
    })
}
