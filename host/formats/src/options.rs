//! The options and the schema that a reader or writer is given.

use std::collections::HashMap;

use chrono::{DateTime, NaiveDateTime};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err, not_impl_err, plan_err};
use lakewarden_functions::casts::numbers::parse_decimal;
use lakewarden_functions::casts::{MICROS_A_DAY, text};
use lakewarden_functions::decimal::fitted;
use lakewarden_functions::errors::carry;
use lakewarden_functions::scalar::date_parsing::{read_time, readable};
use lakewarden_functions::scalar::date_patterns::{Item, items, print};
use lakewarden_functions::scalar::instants::out_of_range;
use lakewarden_functions::scalar::native::{constant_text, text_at};
use lakewarden_functions::scalar::parameters::Parameter;
use lakewarden_sql::parse_schema;

use crate::value::{Value, fitting};

/// Each with what is written without it.
const TIME_FORMATS: [(&str, &str); 3] = [
    ("dateformat", "yyyy-MM-dd"),
    ("timestampformat", "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"),
    ("timestampntzformat", "yyyy-MM-dd'T'HH:mm:ss.SSS"),
];

pub(crate) struct Options {
    given: HashMap<String, String>,
    /// In the order of [`TIME_FORMATS`].
    patterns: Vec<Vec<Item>>,
}

impl Options {
    /// From keys and values in turn. Beside the formats of times, only the `known` keys are taken.
    pub(crate) fn read(pairs: &[&str], known: &[&str]) -> Result<Self> {
        let mut given = HashMap::new();
        for [key, value] in pairs.as_chunks().0 {
            let formats = TIME_FORMATS.iter().map(|(name, _)| name);
            if !known.iter().chain(formats).any(|name| name.eq_ignore_ascii_case(key)) {
                let known = known.join(", ");
                return not_impl_err!(
                    "The option {key} is not supported. There are {known}, dateFormat and timestampFormat."
                );
            }
            given.insert(key.to_lowercase(), (*value).to_owned());
        }
        let patterns = TIME_FORMATS.iter().map(|(name, usual)| items(given.get(*name).map_or(usual, String::as_str)));
        Ok(Self { patterns: patterns.collect::<Result<_>>()?, given })
    }

    /// From the constant arguments that start at `first`.
    pub(crate) fn among(arguments: &[ArrayRef], first: usize, known: &[&str]) -> Result<Self> {
        let positions = (first..arguments.len()).filter(|_| arguments.iter().all(|values| !values.is_empty()));
        Self::read(&positions.map(|position| text_at(arguments, position, 0)).collect::<Result<Vec<_>>>()?, known)
    }

    /// A reader cannot take every pattern that a writer can.
    pub(crate) fn for_reading(self) -> Result<Self> {
        let mut patterns = TIME_FORMATS.iter().filter_map(|(name, _)| self.text(name));
        patterns.try_for_each(|pattern| readable(pattern).map(drop)).map(|()| self)
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.given.get(&key.to_lowercase()).map(String::as_str)
    }

    pub(crate) fn flag(&self, key: &str, usual: bool) -> Result<bool> {
        match self.text(key).map(|text| text.to_lowercase().parse()) {
            None => Ok(usual),
            Some(Ok(flag)) => Ok(flag),
            Some(Err(_)) => plan_err!("The option {key} is true or false."),
        }
    }

    /// Whether a malformed record is an error, and not NULL.
    pub(crate) fn fails_fast(&self) -> Result<bool> {
        match self.text("mode").map(str::to_uppercase).as_deref() {
            None | Some("PERMISSIVE") => Ok(false),
            Some("FAILFAST") => Ok(true),
            Some(other) => plan_err!("The mode is PERMISSIVE or FAILFAST, not {other}."),
        }
    }

    fn pattern(&self, kind: usize) -> Option<&[Item]> {
        self.patterns.get(kind).map(Vec::as_slice)
    }

    /// `None` if the text is no value of the type.
    pub(crate) fn read_value(&self, given: &str, to: &DataType) -> Option<Value> {
        let own = |kind: usize| self.text(TIME_FORMATS.get(kind)?.0).and(self.pattern(kind));
        let time = |kind, has_zone| {
            own(kind).map_or_else(|| text::timestamp(given, has_zone), |pattern| read_time(given, pattern, has_zone))
        };
        Some(match to {
            DataType::Boolean => Value::Bool(given.to_lowercase().parse().ok()?),
            DataType::Float32 => Value::Float(text::float(given)?),
            DataType::Float64 => Value::Double(text::float(given)?),
            DataType::Decimal128(precision, scale) => {
                Value::Decimal(fitted(parse_decimal(&given.replace(',', ""), *scale)?, *precision)?, *scale)
            }
            DataType::Date32 => Value::Date(match own(0) {
                Some(pattern) => read_time(given, pattern, false)?.div_euclid(MICROS_A_DAY).try_into().ok()?,
                None => text::date(given)?,
            }),
            DataType::Timestamp(_, Some(_)) => Value::Timestamp(time(1, true)?),
            DataType::Timestamp(_, None) if own(2).is_none() && names_zone(given) => return None,
            DataType::Timestamp(_, None) => Value::Local(time(2, false)?),
            _ if to.is_integer() => fitting(given.parse().ok()?, to)?,
            _ if to.is_binary() => Value::Bytes(given.into()),
            _ => Value::Text(given.to_owned()),
        })
    }

    /// The text of a value that holds no others.
    pub(crate) fn write_value(&self, value: &Value) -> Result<String> {
        let (kind, micros) = match value {
            Value::Date(days) => (0, i64::from(*days).saturating_mul(MICROS_A_DAY)),
            Value::Timestamp(micros) => (1, *micros),
            Value::Local(micros) => (2, *micros),
            Value::Bytes(_) => return not_impl_err!("A binary value cannot be written here. Use base64 or hex on it."),
            Value::Decimal(digits, scale) => return Ok(java_decimal(*digits, *scale)),
            other => return other.shown(),
        };
        Ok(print(clock(micros)?, self.pattern(kind).unwrap_or_default()))
    }
}

fn names_zone(time: &str) -> bool {
    time.split_once(':')
        .is_some_and(|(_, rest)| rest.trim_end().contains(|c: char| !c.is_ascii_digit() && c != ':' && c != '.'))
}

pub(crate) fn clock(micros: i64) -> Result<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc()).ok_or_else(out_of_range)
}

/// Java writes one that is below a millionth with an exponent.
fn java_decimal(digits: i128, scale: i8) -> String {
    let text = digits.unsigned_abs().to_string();
    let exponent = text.len() as i32 - 1 - i32::from(scale);
    if exponent >= -6 {
        return crate::value::plain_decimal(digits, scale);
    }
    let (first, rest) = text.split_at(1);
    format!("{}{first}{}{rest}E{exponent}", if digits < 0 { "-" } else { "" }, if rest.is_empty() { "" } else { "." })
}

pub(crate) fn malformed<T>(format: &str) -> Result<T> {
    exec_err!("A record is not {format} of this schema. Without the mode FAILFAST, what cannot be read is NULL.")
}

/// A text, a schema, and then options.
pub(crate) fn texts(types: &[DataType]) -> Result<Vec<DataType>> {
    types.iter().map(|given| Parameter::OnlyText.accept(given)).collect()
}

/// A value of any type, and then options.
pub(crate) fn value_and_texts(types: &[DataType]) -> Result<Vec<DataType>> {
    let Some((value, options)) = types.split_first() else { return plan_err!("Expected an argument.") };
    Ok([vec![value.clone()], texts(options)?].concat())
}

/// The type that the second argument spells.
pub(crate) fn schema(_: &[DataType], constants: &[Option<&ScalarValue>]) -> Result<DataType> {
    parse_schema(constant_text(constants, 1)?).map_err(carry)
}

pub(crate) fn string(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::Utf8)
}
