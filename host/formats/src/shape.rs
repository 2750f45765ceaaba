//! The type that a sample suggests, as `schema_of_json` and its kin spell it.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use lakewarden_policies::sql::quote_name;

use crate::options::Options;
use crate::value::{Value, exact_decimal};

#[derive(Clone, Default, PartialEq)]
pub(crate) enum Shape {
    #[default]
    Void,
    Plain(&'static str),
    /// The digits before and after the point.
    Decimal(u32, u32),
    Array(Box<Shape>),
    Object(BTreeMap<String, Shape>),
    /// Values of types that do not go together.
    Mixed,
}

/// What an object, an unknown type and mixed types are called.
pub(crate) struct Words(pub(crate) [&'static str; 3]);

pub(crate) const FOR_TEXT: Words = Words(["STRUCT", "STRING", "STRING"]);

impl Shape {
    pub(crate) fn of_decimal(digits: i128, scale: i8) -> Self {
        let (count, scale) = (digits.unsigned_abs().checked_ilog10().unwrap_or(0) + 1, u32::from(scale.unsigned_abs()));
        Self::Decimal(count.saturating_sub(scale), scale)
    }

    /// For a cell of CSV or XML. `integers` are the types to try for a whole number.
    pub(crate) fn of_text(text: &str, integers: &[(DataType, &'static str)], options: &Options) -> Self {
        let is_date = text.len() == 10 || options.text("dateFormat").is_some();
        let others = [
            (DataType::Float64, "DOUBLE"),
            (if is_date { DataType::Date32 } else { DataType::Boolean }, if is_date { "DATE" } else { "BOOLEAN" }),
            (lakewarden_sql::timestamp(), "TIMESTAMP"),
            (DataType::Boolean, "BOOLEAN"),
        ];
        let fits = |(data_type, _): &&(DataType, _)| options.read_value(text, data_type).is_some();
        match (integers.iter().find(fits), exact_decimal(text)) {
            _ if text.is_empty() => Self::Void,
            (Some((_, name)), _) => Self::Plain(name),
            (_, Some(Value::Decimal(digits, 0))) => Self::of_decimal(digits, 0),
            _ => Self::Plain(others.iter().find(fits).map_or("STRING", |(_, name)| name)),
        }
    }

    pub(crate) fn merged(self, other: Self) -> Self {
        use Shape::*;
        let as_decimal = |shape: &Self| match shape {
            Plain("BIGINT") => Some((20, 0)),
            Decimal(whole, scale) => Some((*whole, *scale)),
            _ => None,
        };
        match (self, other) {
            (Void, other) | (other, Void) => other,
            (Array(left), Array(right)) => Array(left.merged(*right).into()),
            (Object(mut left), Object(right)) => {
                for (name, shape) in right {
                    let known = left.entry(name).or_default();
                    *known = std::mem::take(known).merged(shape);
                }
                Object(left)
            }
            (left, right) if left == right => left,
            (Plain("DOUBLE"), number) | (number, Plain("DOUBLE")) if as_decimal(&number).is_some() => Plain("DOUBLE"),
            (left, right) => match as_decimal(&left).zip(as_decimal(&right)).map(|(a, b)| (a.0.max(b.0), a.1.max(b.1)))
            {
                Some((whole, scale)) if whole + scale <= 38 => Decimal(whole, scale),
                Some(_) => Plain("DOUBLE"),
                None => Mixed,
            },
        }
    }

    /// Without the objects that have no field.
    pub(crate) fn pruned(self) -> Option<Self> {
        Some(match self {
            Self::Array(item) => Self::Array(item.pruned()?.into()),
            Self::Object(fields) => {
                let kept = fields.into_iter().filter_map(|(name, shape)| Some((name, shape.pruned()?)));
                Self::Object(Some(kept.collect::<BTreeMap<_, _>>()).filter(|kept| !kept.is_empty())?)
            }
            other => other,
        })
    }

    pub(crate) fn spelled(&self, words: &Words) -> String {
        let [object, unknown, mixed] = words.0;
        match self {
            Self::Void => unknown.to_owned(),
            Self::Mixed => mixed.to_owned(),
            Self::Plain(name) => (*name).to_owned(),
            Self::Decimal(whole, scale) => format!("DECIMAL({},{scale})", whole + scale),
            Self::Array(item) => format!("ARRAY<{}>", item.spelled(words)),
            Self::Object(fields) => {
                let fields =
                    fields.iter().map(|(name, shape)| format!("{}: {}", quote_name(name), shape.spelled(words)));
                format!("{object}<{}>", fields.collect::<Vec<_>>().join(", "))
            }
        }
    }
}
