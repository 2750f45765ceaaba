//! `from_json` and `schema_of_json`.

use std::cell::Cell;

use base64::Engine;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};
use lakewarden_functions::nested::{holds, parts};
use lakewarden_functions::scalar::native::{Native, text_at};
use lakewarden_sql::is_variant;

use super::lookups::compact;
use super::reader::{Kind, Leniency, Node, read};
use crate::options::{Options, malformed, schema, texts};
use crate::shape::{FOR_TEXT, Shape};
use crate::value::{Value, each_value, exact_decimal};
use crate::variant::lookups::from_node;

pub(crate) const OPTIONS: &[&str] =
    &["mode", "allowSingleQuotes", "allowNumericLeadingZeros", "allowUnquotedControlChars", "allowNonNumericNumbers"];

pub(crate) const ALL: &[&Native] = &[&Native::shaped(
    "from_json",
    texts,
    |types, constants| match schema(types, constants)? {
        plain if !plain.is_nested() => plan_err!("from_json reads a struct, an array, a map or a VARIANT."),
        nested if holds(&nested, has_other_keys) => {
            plan_err!("A map that from_json reads has keys of the type STRING.")
        }
        nested => Ok(nested),
    },
    from_json,
)];

fn has_other_keys(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Map(entry, _) if parts(entry.data_type()).first().is_some_and(|key| !key.data_type().is_string()))
}

fn leniency(options: &Options) -> Result<Leniency> {
    Ok(Leniency {
        single_quotes: options.flag("allowSingleQuotes", true)?,
        control_characters: options.flag("allowUnquotedControlChars", false)?,
        leading_zeros: options.flag("allowNumericLeadingZeros", false)?,
        non_numbers: options.flag("allowNonNumericNumbers", true)?,
    })
}

fn from_json(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let options = Options::among(arguments, 2, OPTIONS)?.for_reading()?;
    let (leniency, fails_fast) = (leniency(&options)?, options.fails_fast()?);
    let nothing =
        if matches!(to, DataType::Struct(_)) && !is_variant(to) { Value::Struct(Vec::new()) } else { Value::Null };
    let corrupt = parts(to).iter().position(|field| field.name() == "_corrupt_record" && field.data_type().is_string());
    each_value(arguments, 1, to, |row| {
        let (text, reader) = (text_at(arguments, 0, row)?, Typed { options: &options, is_partial: Cell::new(false) });
        let value = read(text, leniency).and_then(|(root, _)| match (&root.kind, to) {
            (Kind::Object(_), DataType::List(item)) if matches!(item.data_type(), DataType::Struct(_)) => {
                Some(Value::List(vec![reader.value(&root, item.data_type())?]))
            }
            _ => reader.value(&root, to).filter(|value| *value != Value::Null),
        });
        match value {
            _ if text.trim_ascii().is_empty() => Ok(Value::Null),
            _ if fails_fast && (value.is_none() || reader.is_partial.get()) => malformed("JSON"),
            value if let Some(position) = corrupt.filter(|_| value.is_none() || reader.is_partial.get()) => {
                let mut fields = if let Some(Value::Struct(fields)) = value { fields } else { Vec::new() };
                fields.resize(parts(to).len(), Default::default());
                fields.get_mut(position).into_iter().for_each(|field| field.1 = Value::Text(text.to_owned()));
                Ok(Value::Struct(fields))
            }
            value => Ok(value.unwrap_or_else(|| nothing.clone())),
        }
    })
}

struct Typed<'a> {
    options: &'a Options,
    /// Whether a field was left NULL, since it did not fit.
    is_partial: Cell<bool>,
}

impl Typed<'_> {
    /// `None` if it does not fit.
    fn value(&self, node: &Node, to: &DataType) -> Option<Value> {
        let is_float = to.is_floating();
        Some(match (&node.kind, to) {
            _ if is_variant(to) => Value::Variant(from_node(node)?.into()),
            (Kind::Null, _) => Value::Null,
            (Kind::Text(text), DataType::Utf8) => Value::Text(text.to_string()),
            (_, DataType::Utf8) => Value::Text(compact(node)),
            // Jackson takes an unsigned byte too.
            (Kind::Whole, DataType::Int8) if let Ok(byte) = node.text.parse::<u8>() => {
                self.options.read_value(&byte.cast_signed().to_string(), to)?
            }
            (Kind::Bool(flag), DataType::Boolean) => Value::Bool(*flag),
            (Kind::Whole, DataType::Timestamp(_, Some(_))) => {
                Value::Timestamp(node.text.parse::<i64>().ok()?.checked_mul(1_000_000)?)
            }
            (Kind::Whole | Kind::Fraction, _) if to.is_numeric() => self.options.read_value(node.text, to)?,
            (Kind::Text(text), DataType::Binary) => {
                Value::Bytes(base64::engine::general_purpose::STANDARD.decode(text.as_bytes()).ok()?)
            }
            (Kind::Text(text), _)
                if is_float && !["NaN", "+INF", "-INF", "Infinity", "+Infinity", "-Infinity"].contains(&&**text) =>
            {
                return None;
            }
            (Kind::Text(text), _) if is_float || to.is_decimal() || to.is_temporal() => {
                self.options.read_value(text, to)?
            }
            (Kind::Array(items), DataType::List(item)) => {
                Value::List(items.iter().map(|one| self.value(one, item.data_type())).collect::<Option<_>>()?)
            }
            (Kind::Object(members), DataType::Map(entry, _)) => {
                let values = parts(entry.data_type()).last()?.data_type();
                let entries =
                    members.iter().map(|(key, one)| Some((Value::Text(key.to_string()), self.value(one, values)?)));
                Value::Map(entries.collect::<Option<_>>()?)
            }
            (Kind::Object(members), DataType::Struct(fields)) => {
                let fields = fields.iter().map(|field| {
                    let found = members.iter().rfind(|(key, _)| key == field.name());
                    let value = found.map_or(Some(Value::Null), |(_, one)| self.value(one, field.data_type()));
                    self.is_partial.set(self.is_partial.get() || value.is_none());
                    (String::new(), value.unwrap_or_default())
                });
                Value::Struct(fields.collect())
            }
            _ => return None,
        })
    }
}

pub(crate) fn schema_of(sample: &str, options: &Options) -> Result<String> {
    let Some((root, _)) = read(sample, leniency(options)?) else { return exec_err!("The sample is not JSON.") };
    let empty = || Shape::Object(Default::default());
    let shape = match shape(&root) {
        Shape::Array(item) if matches!(*item, Shape::Object(_)) => {
            Shape::Array(item.pruned().unwrap_or_else(empty).into())
        }
        object @ Shape::Object(_) => object.pruned().unwrap_or_else(empty),
        other => other.pruned().unwrap_or_default(),
    };
    Ok(shape.spelled(&FOR_TEXT))
}

fn shape(node: &Node) -> Shape {
    match &node.kind {
        Kind::Null => Shape::Void,
        Kind::Text(text) if text.is_empty() => Shape::Void,
        Kind::Text(_) => Shape::Plain("STRING"),
        Kind::Bool(_) => Shape::Plain("BOOLEAN"),
        Kind::Whole if node.text.parse::<i64>().is_ok() => Shape::Plain("BIGINT"),
        Kind::Whole if let Some(Value::Decimal(digits, scale)) = exact_decimal(node.text) => {
            Shape::of_decimal(digits, scale)
        }
        Kind::Whole | Kind::Fraction => Shape::Plain("DOUBLE"),
        Kind::Array(items) => Shape::Array(items.iter().map(shape).fold(Shape::Void, Shape::merged).into()),
        Kind::Object(members) => {
            Shape::Object(members.iter().map(|(key, value)| (key.to_string(), shape(value))).collect())
        }
    }
}
