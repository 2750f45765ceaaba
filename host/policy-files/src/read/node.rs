//! TOML values that know their place. Keys ignore case, which rules out deriving the reader.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakewarden_policies::{Name, Until};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::lookup::Reference;
use crate::problems::{At, File, Place, Placed, Problem, Problems, suggestion};

/// What can be read of a file, so that one slip does not hide the other faults.
pub(super) fn parse<'a>(file: &'a Arc<File>, problems: &mut Problems) -> DeValue<'a> {
    let (table, errors) = DeTable::parse_recoverable(&file.text);
    let mut last_line = String::new();
    for error in errors {
        let place = file.at(error.span().map_or(0, |span| span.start));
        if std::mem::replace(&mut last_line, place.to_string()) != last_line {
            problems.add(place.error(format_args!("This is not TOML: {}.", error.message().trim_end())));
        }
    }
    DeValue::Table(table.into_inner())
}

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub(super) value: &'a DeValue<'a>,
    pub(super) place: Place,
}

/// The known keys of one table.
pub(super) struct Fields<'a> {
    found: BTreeMap<&'static str, Node<'a>>,
    place: Place,
}

impl<'a> Fields<'a> {
    pub(super) fn get(&self, key: &str) -> Option<&Node<'a>> {
        self.found.get(key)
    }

    pub(super) fn require(&self, key: &str) -> Placed<&Node<'a>> {
        self.get(key).ok_or_else(|| self.place.error(format_args!("This needs the key {key}.")))
    }
}

/// The known key that `key` spells.
pub(super) fn known_key(key: &At<&str>, known: &[&'static str]) -> Placed<&'static str> {
    let spelled = key.value.trim().to_lowercase().replace([' ', '-'], "_");
    known.iter().copied().find(|known| *known == spelled).ok_or_else(|| {
        let hint = suggestion(&spelled, known.iter().copied());
        key.place.error(format_args!(
            "The key {} is unknown.{hint} The keys here are: {}.",
            key.value,
            known.join(", ")
        ))
    })
}

impl<'a> Node<'a> {
    pub(super) fn root(file: &Arc<File>, document: &'a DeValue<'a>) -> Self {
        Self { value: document, place: file.at(0) }
    }

    fn inner(&self, value: &'a toml::Spanned<DeValue<'a>>) -> Self {
        Self { value: value.get_ref(), place: self.place.file.at(value.span().start) }
    }

    pub(super) fn expected(&self, what: &str) -> Problem {
        let hint = if self.value.is_table() { " A key that holds a dot needs quotes." } else { "" };
        self.place.error(format_args!("Expected {what}, but this is of type {}.{hint}", self.value.type_str()))
    }

    pub(super) fn text(&self) -> Placed<&'a str> {
        self.value.as_str().ok_or_else(|| self.expected("a string"))
    }

    pub(super) fn flag(&self) -> Placed<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub(super) fn integer(&self) -> Placed<i64> {
        let digits = self.value.as_integer().ok_or_else(|| self.expected("a whole number"))?;
        i64::from_str_radix(digits.as_str(), digits.radix()).map_err(|_| self.place.error("The number is too large."))
    }

    /// TOML's own date or time, or one in a string.
    pub(super) fn until(&self) -> Placed<Until> {
        match self.value {
            DeValue::Datetime(time) => self.place.of(time.to_string().parse()),
            DeValue::String(text) => self.place.of(text.parse()),
            _ => Err(self.expected("a date or a time")),
        }
    }

    pub(super) fn name(&self) -> Placed<At<Name>> {
        name(&self.place.holding(self.text()?))
    }

    pub(super) fn reference(&self) -> Placed<At<Reference>> {
        reference(&self.place.holding(self.text()?))
    }

    /// The items of an array. Any other value stands for an array of itself.
    pub(super) fn list(&self) -> Vec<Self> {
        match self.value {
            DeValue::Array(items) => items.iter().map(|item| self.inner(item)).collect(),
            _ => vec![self.clone()],
        }
    }

    pub(super) fn entries(&self) -> Placed<Vec<(At<&'a str>, Self)>> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table of keys and values"))?;
        let key = |key: &'a toml::Spanned<toml::de::DeString<'a>>| {
            self.place.file.at(key.span().start).holding(&**key.get_ref())
        };
        Ok(table.iter().map(|(name, value)| (key(name), self.inner(value))).collect())
    }

    pub(super) fn fields(&self, known: &[&'static str], problems: &mut Problems) -> Option<Fields<'a>> {
        let mut found = BTreeMap::new();
        for (key, value) in problems.keep(self.entries())? {
            if let Some(known) = problems.keep(known_key(&key, known))
                && found.insert(known, value).is_some()
            {
                problems.add(key.place.error(format_args!("The key {known} is given twice.")));
            }
        }
        Some(Fields { found, place: self.place.clone() })
    }

    /// As the value of a column. TOML has no null, so `{}` stands for it. Fractions keep their digits, as text.
    pub(super) fn json(&self) -> Placed<Value> {
        Ok(match self.value {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Integer(_) => self.integer()?.into(),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Array(_) => self.list().iter().map(Self::json).collect::<Placed<_>>()?,
            DeValue::Table(table) if table.is_empty() => Value::Null,
            DeValue::Table(_) => {
                self.entries()?.iter().map(|(key, value)| Ok((key.value, value.json()?))).collect::<Placed<_>>()?
            }
        })
    }
}

/// Backticks around the whole name are SQL's quotes, and not part of it.
pub(super) fn name(text: &At<&str>) -> Placed<At<Name>> {
    let quoted = text.value.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
    let name = quoted.map_or_else(|| Name::new(text.value), |inner| Name::new(&inner.replace("``", "`")));
    Ok(text.place.holding(text.place.of(name)?))
}

pub(super) fn reference(text: &At<&str>) -> Placed<At<Reference>> {
    Ok(text.place.holding(text.place.of(Reference::parse(text.value))?))
}
