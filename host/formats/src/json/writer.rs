//! `to_json`, and the text of a `VARIANT`.

use base64::Engine;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, not_impl_err, plan_err};
use lakewarden_functions::scalar::native::{Native, argument};
use lakewarden_sql::sql_type;

use super::reader::ESCAPES;
use crate::options::{Options, value_and_texts};
use crate::value::{Value, each_value, plain_decimal, shortest_decimal};

pub(crate) const ALL: &[&Native] = &[&Native::strict(
    "to_json",
    value_and_texts,
    |types| match argument(types, 0)? {
        nested if nested.is_nested() => Ok(DataType::Utf8),
        other => plan_err!("to_json takes a struct, an array, a map or a VARIANT, not a {}.", sql_type(other)),
    },
    to_json,
)];

fn to_json(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let options = Options::among(arguments, 1, &["ignoreNullFields", "sortKeys"])?;
    let (skips_nulls, sorts) = (options.flag("ignoreNullFields", true)?, options.flag("sortKeys", false)?);
    let writer = Writer { options: Some(&options), skips_nulls, sorts };
    each_value(arguments, 1, &DataType::Utf8, |row| {
        writer.write(&Value::at(argument(arguments, 0)?, row)?).map(Value::Text)
    })
}

/// For what a `VARIANT` holds.
pub(crate) fn variant_text(value: &Value) -> Result<String> {
    Writer { options: None, skips_nulls: false, sorts: true }.write(value)
}

/// Spark escapes a character of two UTF-16 units in some functions only.
pub(crate) fn quote(text: &str, escapes_pairs: bool) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match ESCAPES.iter().find(|(_, own)| *own == c) {
            Some((letter, _)) => out.extend(['\\', *letter]),
            None if c >= ' ' && !(escapes_pairs && c.len_utf16() > 1) => out.push(c),
            None => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| out.push_str(&format!("\\u{unit:04X}"))),
        }
    }
    out + "\""
}

struct Writer<'a> {
    /// A `VARIANT` has none.
    options: Option<&'a Options>,
    skips_nulls: bool,
    sorts: bool,
}

impl Writer<'_> {
    fn write(&self, value: &Value) -> Result<String> {
        let quoted = |text: String| quote(&text, false);
        Ok(match (value, self.options) {
            (Value::Null, _) => "null".to_owned(),
            (Value::Text(text), _) => quote(text, false),
            (Value::Bool(flag), _) => flag.to_string(),
            (Value::Int(number), _) => number.to_string(),
            (Value::Float(number), _) if number.is_finite() => value.shown()?,
            (Value::Double(number), _) if number.is_finite() => value.shown()?,
            (Value::Bytes(bytes), _) => quoted(base64::engine::general_purpose::STANDARD.encode(bytes)),
            (Value::Decimal(digits, scale), None) => {
                let (digits, scale) = shortest_decimal(*digits, *scale);
                plain_decimal(digits, scale)
            }
            (Value::Decimal(..), Some(options)) => options.write_value(value)?,
            (Value::Timestamp(_), None) => quoted(value.shown()? + "+00:00"),
            (Value::Float(_) | Value::Double(_) | Value::Date(_) | Value::Timestamp(_) | Value::Local(_), options) => {
                quoted(options.map_or_else(|| value.shown(), |options| options.write_value(value))?)
            }
            (Value::Variant(inner), _) => variant_text(inner)?,
            (Value::List(items), _) => {
                format!("[{}]", items.iter().map(|item| self.write(item)).collect::<Result<Vec<_>>>()?.join(","))
            }
            (Value::Struct(fields), _) => {
                let kept = fields.iter().filter(|(_, value)| !self.skips_nulls || *value != Value::Null);
                self.object(kept.map(|(name, value)| (name.clone(), value)).collect())?
            }
            (Value::Map(entries), _) => {
                let key = |key: &Value| match key {
                    Value::Text(_) | Value::Int(_) | Value::Bool(_) | Value::Double(_) | Value::Float(_) => key.shown(),
                    _ => not_impl_err!("In JSON, a map's keys must be strings or plain numbers. CAST them."),
                };
                self.object(entries.iter().map(|(own, value)| Ok((key(own)?, value))).collect::<Result<_>>()?)?
            }
        })
    }

    fn object(&self, mut members: Vec<(String, &Value)>) -> Result<String> {
        if self.sorts {
            members.sort_by(|(left, _), (right, _)| left.encode_utf16().cmp(right.encode_utf16()));
        }
        let members = members.iter().map(|(key, value)| Ok(format!("{}:{}", quote(key, false), self.write(value)?)));
        Ok(format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(",")))
    }
}
