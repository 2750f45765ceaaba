//! Takes parts out of JSON, as text: `get_json_object`, `json_tuple` and `payload:a.b`.

use datafusion::arrow::array::{ArrayRef, Int32Array, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use lakewarden_functions::casts::show::java_float;
use lakewarden_functions::scalar::cells::Compiled;
use lakewarden_functions::scalar::native::{Native, each_row, text_at};
use lakewarden_functions::takes;

use super::reader::{Kind, Leniency, Node, read};
use super::writer::quote;
use crate::options::string;
use crate::path::{Step, steps};
use crate::value::{Value, each_value};

const LENIENT: Leniency =
    Leniency { single_quotes: true, control_characters: true, leading_zeros: false, non_numbers: false };

pub(crate) const ALL: &[&Native] = &[
    &Native::nullable("_json_field", takes![OnlyText, OnlyText], string, |arguments| {
        each_row::<StringArray, _>(arguments, |row| Ok(field(text_at(arguments, 0, row)?, text_at(arguments, 1, row)?)))
    }),
    &Native::nullable("get_json_object", takes![Text, Text], string, |arguments| {
        along_path(arguments, false, |root, steps| {
            let mut written = Vec::new();
            follow(root, steps, Style::Raw, &mut written).then(|| written.concat())
        })
    }),
    &Native::nullable(
        "json_array_length",
        takes![OnlyText],
        |_| Ok(DataType::Int32),
        |arguments| {
            each_row::<Int32Array, _>(arguments, |row| match document(text_at(arguments, 0, row)?) {
                Some(Kind::Array(items)) => Ok(i32::try_from(items.len()).ok()),
                _ => Ok(None),
            })
        },
    ),
    &Native::nullable(
        "json_object_keys",
        takes![OnlyText],
        |_| Ok(strings()),
        |arguments| {
            each_value(arguments, 1, &strings(), |row| match document(text_at(arguments, 0, row)?) {
                Some(Kind::Object(members)) => {
                    Ok(Value::List(members.into_iter().map(|(key, _)| Value::Text(key.into())).collect()))
                }
                _ => Ok(Value::Null),
            })
        },
    ),
];

pub(crate) fn strings() -> DataType {
    DataType::new_list(DataType::Utf8, true)
}

/// Whatever follows the first value is ignored.
fn document(json: &str) -> Option<Kind<'_>> {
    read(json, LENIENT).map(|(root, _)| root.kind)
}

fn along_path(
    arguments: &[ArrayRef],
    is_planners: bool,
    find: fn(&Node, &[Step]) -> Option<String>,
) -> Result<ArrayRef> {
    let mut paths =
        Compiled::new(if is_planners { |path| Ok(steps(path, true)) } else { |path| Ok(steps(path, false)) });
    each_row::<StringArray, _>(arguments, |row| {
        let (steps, root) = (paths.get(text_at(arguments, 1, row)?)?, read(text_at(arguments, 0, row)?, LENIENT));
        Ok(steps.as_ref().zip(root).and_then(|(steps, (root, _))| find(&root, steps)))
    })
}

/// `payload:a.b`, for a string. JSON's null is NULL.
pub(crate) fn extract(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    along_path(arguments, true, |root, steps| {
        pick(root, steps, true).filter(|(_, is_null)| !is_null).map(|(text, _)| text)
    })
}

/// The text of what the path leads to, and whether that is null.
fn pick(node: &Node, steps: &[Step], is_raw: bool) -> Option<(String, bool)> {
    let Some((step, rest)) = steps.split_first() else {
        return Some((if is_raw { raw(node) } else { compact(node) }, matches!(node.kind, Kind::Null)));
    };
    let inner = match (&node.kind, step) {
        (Kind::Object(members), Step::Key(name) | Step::LooseKey(name)) => {
            let is_loose = |key: &str| matches!(step, Step::LooseKey(_)) && key.to_lowercase() == name.to_lowercase();
            &members.iter().find(|(key, _)| key == name).or_else(|| members.iter().find(|(key, _)| is_loose(key)))?.1
        }
        (Kind::Array(items), Step::Index(index)) => items.get(*index)?,
        (Kind::Array(items), Step::Each) => {
            let all = items.iter().map(|item| pick(item, rest, false).map_or("null".to_owned(), |(text, _)| text));
            return Some((bracketed(&all.collect::<Vec<_>>()), false));
        }
        _ => return None,
    };
    pick(inner, rest, is_raw)
}

/// The key's last value that is not null.
fn field(json: &str, key: &str) -> Option<String> {
    let Kind::Object(members) = document(json)? else { return None };
    members.iter().rfind(|(own, value)| own == key && !matches!(value.kind, Kind::Null)).map(|(_, value)| raw(value))
}

/// How `get_json_object` writes what it finds, which depends on the `[*]` that it has passed.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Raw,
    Quoted,
    Flat,
}

fn bracketed(items: &[String]) -> String {
    format!("[{}]", items.join(","))
}

/// Says whether it has found anything.
fn follow(node: &Node, steps: &[Step], style: Style, written: &mut Vec<String>) -> bool {
    let all = |items: &[Node], steps, style, written: &mut Vec<String>| {
        items.iter().filter(|item| follow(item, steps, style, written)).count()
    };
    let mut inner = Vec::new();
    match (&node.kind, steps) {
        (Kind::Array(items), []) if style == Style::Flat => return all(items, steps, style, written) > 0,
        (_, []) => written.push(if style == Style::Raw { raw(node) } else { compact(node) }),
        (Kind::Object(members), [Step::Key(name), rest @ ..]) => {
            let mut values = members.iter().filter(|(key, value)| key == name && !matches!(value.kind, Kind::Null));
            return values.any(|(_, value)| follow(value, rest, style, written));
        }
        (Kind::Array(items), [Step::Each, Step::Each, rest @ ..]) => {
            let found = all(items, rest, Style::Flat, &mut inner);
            written.push(bracketed(&inner));
            return found > 0;
        }
        (Kind::Array(items), [Step::Each, rest @ ..]) => {
            match (all(items, rest, if style == Style::Flat { style } else { Style::Quoted }, &mut inner), style) {
                (found, Style::Quoted) => {
                    written.push(bracketed(&inner));
                    return found > 0;
                }
                (0, _) => return false,
                (1, _) => written.push(inner.join(",")),
                _ => written.push(bracketed(&inner)),
            }
        }
        (Kind::Array(items), [Step::Index(index), rest @ ..]) => {
            let style = if rest.first() == Some(&Step::Each) { Style::Quoted } else { style };
            return items.get(*index).is_some_and(|item| follow(item, rest, style, written));
        }
        _ => return false,
    }
    true
}

/// A string comes without its quotes.
fn raw(node: &Node) -> String {
    if let Kind::Text(text) = &node.kind { text.to_string() } else { compact(node) }
}

/// Without spaces, and with each fraction as Java prints it.
pub(super) fn compact(node: &Node) -> String {
    match &node.kind {
        Kind::Text(text) => quote(text, true),
        Kind::Array(items) => bracketed(&items.iter().map(compact).collect::<Vec<_>>()),
        Kind::Object(members) => {
            let members = members.iter().map(|(key, value)| format!("{}:{}", quote(key, true), compact(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
        Kind::Fraction => match node.text.parse::<f64>().unwrap_or(f64::NAN) {
            number if number.is_finite() => java_float(number),
            number => format!("\"{}\"", java_float(number)),
        },
        Kind::Whole if node.text == "-0" => "0".to_owned(),
        Kind::Null | Kind::Bool(_) | Kind::Whole => node.text.to_owned(),
    }
}
