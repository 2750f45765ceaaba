//! Spark's functions on regular expressions. Each takes the text, then the pattern.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int32Array, ListBuilder, StringArray, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::DataType::{Boolean, Int32, Utf8};
use datafusion::common::{Result, exec_err};
use fancy_regex::{Captures, Regex};

use super::cells::{Compiled, int_at};
use super::java_regex::{compile, expand, failed, matches};
use super::native::{Native, argument, each_row, text_at};
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::strict(
        "_rlike",
        takes![Text, Text],
        |_| Ok(Boolean),
        |arguments| each_match::<BooleanArray, _>(arguments, |regex, text, _| regex.is_match(text).map_err(failed)),
    ),
    &Native::strict(
        "_regexp_instr",
        takes![Text, Text],
        |_| Ok(Int32),
        |arguments| {
            each_match::<Int32Array, _>(arguments, |regex, text, _| {
                let before = regex.find(text).map_err(failed)?.and_then(|found| text.get(..found.start()));
                Ok(before.map_or(0, |before| before.chars().count() as i32 + 1))
            })
        },
    ),
    &Native::strict(
        "_regexp_extract",
        takes![Text, Text, Int],
        |_| Ok(Utf8),
        |arguments| {
            each_match::<StringArray, _>(arguments, |regex, text, row| match regex.captures(text).map_err(failed)? {
                Some(groups) => group(&groups, int_at(arguments, 2, row)?),
                None => Ok(String::new()),
            })
        },
    ),
    &Native::strict("_regexp_extract_all", takes![Text, Text, Int], list, |arguments| {
        each_list(arguments, |regex, text, number| {
            matches(regex, text)?.iter().map(|groups| group(groups, number)).collect()
        })
    }),
    &Native::strict(
        "_regexp_replace",
        takes![Text, Text, Text, Int],
        |_| Ok(Utf8),
        |arguments| {
            let bytes = std::cell::Cell::new(0);
            each_match::<StringArray, _>(arguments, |regex, text, row| {
                let replaced = replace(regex, text, text_at(arguments, 2, row)?, int_at(arguments, 3, row)?)?;
                bytes.set(super::text::room_for(bytes.get() + replaced.len())?);
                Ok(replaced)
            })
        },
    ),
    &Native::strict("_split", takes![Text, Text, Int], list, |arguments| each_list(arguments, split)),
];

fn list(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::new_list(Utf8, true))
}

fn each_match<A, T>(arguments: &[ArrayRef], value: impl Fn(&Regex, &str, usize) -> Result<T>) -> Result<ArrayRef>
where
    A: Array + FromIterator<Option<T>> + 'static,
{
    let mut patterns = Compiled::new(compile);
    each_row::<A, _>(arguments, |row| {
        value(patterns.get(text_at(arguments, 1, row)?)?, text_at(arguments, 0, row)?, row).map(Some)
    })
}

fn each_list(arguments: &[ArrayRef], items: fn(&Regex, &str, i64) -> Result<Vec<String>>) -> Result<ArrayRef> {
    let (mut patterns, mut lists) = (Compiled::new(compile), ListBuilder::new(StringBuilder::new()));
    for row in 0..argument(arguments, 0)?.len() {
        super::native::check_before(row)?;
        if arguments.iter().any(|array| array.is_null(row)) {
            lists.append_null();
        } else {
            let regex = patterns.get(text_at(arguments, 1, row)?)?;
            lists.append_value(
                items(regex, text_at(arguments, 0, row)?, int_at(arguments, 2, row)?)?.into_iter().map(Some),
            );
        }
    }
    Ok(Arc::new(lists.finish()))
}

fn group(groups: &Captures<str>, number: i64) -> Result<String> {
    match usize::try_from(number).ok().filter(|number| *number < groups.len()) {
        Some(number) => Ok(groups.get(number).map_or("", |group| group.as_str()).to_owned()),
        None => exec_err!("The pattern has no group {number}."),
    }
}

fn replace(regex: &Regex, text: &str, replacement: &str, position: i64) -> Result<String> {
    let Ok(skipped) = usize::try_from(position.saturating_sub(1)) else { return exec_err!("Positions count from 1.") };
    let Some(start) = text.char_indices().nth(skipped).map(|(start, _)| start).or((skipped == 0).then_some(0)) else {
        return Ok(text.to_owned());
    };
    let (head, tail) = text.split_at(start);
    let (mut out, mut copied) = (head.to_owned(), 0);
    for groups in matches(regex, tail)? {
        let whole = groups.get(0).map_or(copied..copied, |whole| whole.range());
        out.extend(tail.get(copied..whole.start));
        expand(replacement, &groups, &mut out)?;
        crate::budget::require_room(out.len())?;
        copied = whole.end;
    }
    out.extend(tail.get(copied..));
    Ok(out)
}

pub(super) fn split(regex: &Regex, text: &str, limit: i64) -> Result<Vec<String>> {
    let most_cuts = usize::try_from(limit.saturating_sub(1)).unwrap_or(usize::MAX);
    // The empty pattern cuts between characters, and not at the end.
    let cuts: Vec<_> = if regex.as_str().is_empty() {
        text.char_indices().map(|(start, _)| start..start).collect()
    } else {
        matches(regex, text)?.iter().filter_map(|groups| Some(groups.get(0)?.range())).collect()
    };
    let (mut parts, mut from) = (Vec::new(), 0);
    // An empty match at the start cuts nothing off.
    for cut in cuts.into_iter().filter(|cut| cut.end > 0).take(most_cuts) {
        parts.extend(text.get(from..cut.start).map(str::to_owned));
        from = cut.end;
    }
    parts.extend(text.get(from..).map(str::to_owned));
    Ok(parts)
}
