//! SCIM's paths, such as `emails[type eq "work"].value`, and the filters and patches that are made of them.

use std::sync::LazyLock;

use lakewarden_policies::{ErrorClass, Name, Result, bail};
use regex::Regex;
use serde_json::{Map, Value, json};

use crate::errors::{internal, invalid};

type Document = Map<String, Value>;

const CORE_SCHEMAS: &str = "urn:ietf:params:scim:schemas:core:";
const MAX_OPERATIONS: usize = 10_000;

/// A path, and for a filter the comparison and the `and` after it.
static TERM: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    let value = r#"("(?:[^"\\]|\\.)*"|\w+)"#;
    Regex::new(&format!(
        r"(?i)^\s*(?:(urn:[\w:.-]+):)?([\w$-]+)(?:\[\s*(\w+)\s+eq\s+{value}\s*\])?(?:\.([\w$-]+))?(?:\s+eq\s+{value})?(?:\s+and\s+|\s*$)"
    ))
});

/// Names ignore case. What is absent is null.
pub(super) fn field<'a>(document: &'a Document, name: &str) -> &'a Value {
    document.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

fn field_mut<'a>(document: &'a mut Document, name: &str) -> &'a mut Value {
    let key = document.keys().find(|key| key.eq_ignore_ascii_case(name)).map_or(name, String::as_str).to_owned();
    document.entry(key).or_insert(Value::Null)
}

fn inner<'a>(value: &'a Value, name: &str) -> &'a Value {
    value.as_object().map_or(&Value::Null, |object| field(object, name))
}

fn as_object(value: &mut Value) -> Result<&mut Document> {
    if value.is_null() {
        *value = json!({});
    }
    value.as_object_mut().ok_or_else(|| invalid("The path leads into a value that has no parts."))
}

fn is_same(left: &Value, right: &Value) -> bool {
    let [left, right] = [left, right].map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let ignores_case = !Name::has_lookalike(&left) && !Name::has_lookalike(&right);
    left == right || (ignores_case && left.to_lowercase() == right.to_lowercase())
}

struct Term {
    extension: Option<String>,
    attribute: String,
    only: Option<(String, Value)>,
    part: Option<String>,
    equals: Option<Value>,
}

fn terms(mut text: &str) -> Result<Vec<Term>> {
    let mut terms = Vec::new();
    let unreadable = || ErrorClass::InvalidQuery.error("A filter is made of paths, `eq` and `and`.");
    while !text.trim().is_empty() {
        let found = TERM.as_ref().map_err(internal)?.captures(text).ok_or_else(unreadable)?;
        let word = |group| found.get(group).map(|found| found.as_str().to_owned());
        let value = |group| word(group).map(|text| serde_json::from_str(&text).map_err(|_| unreadable())).transpose();
        terms.push(Term {
            extension: word(1).filter(|schema| !schema.starts_with(CORE_SCHEMAS)),
            attribute: word(2).unwrap_or_default(),
            only: word(3).zip(value(4)?),
            part: word(5),
            equals: value(6)?,
        });
        text = text.get(found.get_match().end()..).unwrap_or_default();
    }
    Ok(terms)
}

impl Term {
    fn picks(&self, item: &Value) -> bool {
        self.only.as_ref().is_none_or(|(key, wanted)| is_same(inner(item, key), wanted))
    }

    fn holds_in(&self, document: &Document) -> bool {
        let value = self
            .extension
            .as_ref()
            .map_or_else(|| field(document, &self.attribute), |schema| inner(field(document, schema), &self.attribute));
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().filter(|item| self.picks(item)).any(|item| {
            let value = if self.part.is_some() || item.is_object() {
                inner(item, self.part.as_deref().unwrap_or("value"))
            } else {
                item
            };
            self.equals.as_ref().map_or(!value.is_null(), |wanted| is_same(value, wanted))
        })
    }

    fn apply(&self, document: &mut Document, operation: &str, new: &Value) -> Result<()> {
        let holder = match &self.extension {
            Some(schema) => as_object(field_mut(document, schema))?,
            None => document,
        };
        let (target, removes) = (field_mut(holder, &self.attribute), operation == "remove");
        let given = new.as_array().map_or(std::slice::from_ref(new), Vec::as_slice);
        let kept = if removes { Value::Null } else { new.clone() };
        if self.only.is_some() && target.is_null() {
            *target = json!([]);
        }
        match (target, &self.only, &self.part) {
            (Value::Array(items), Some(_), None) if removes => items.retain(|item| !self.picks(item)),
            (Value::Array(items), Some((key, wanted)), part) => {
                if !removes && !items.iter().any(|item| self.picks(item)) {
                    items.push(json!({key: wanted}));
                }
                for item in items.iter_mut().filter(|item| self.picks(item)) {
                    *if let Some(part) = part { field_mut(as_object(item)?, part) } else { item } = kept.clone();
                }
            }
            (_, Some(_), _) => bail!(InvalidArgument, "{} is no list.", self.attribute),
            (target, None, Some(part)) => *field_mut(as_object(target)?, part) = kept,
            // Entra ID names the members to remove in the value, and not in the path.
            (Value::Array(items), ..) if removes && !new.is_null() => {
                let gone: std::collections::HashSet<_> = given.iter().map(|item| inner(item, "value")).collect();
                if !gone.iter().all(|value| value.is_string()) {
                    bail!(InvalidArgument, "Each item to remove is an object with a string as its value.");
                }
                items.retain(|item| !gone.contains(inner(item, "value")));
            }
            (Value::Array(items), ..) if operation == "add" => items.extend_from_slice(given),
            (Value::Object(parts), ..) if let Some(new) = kept.as_object() => {
                new.iter().for_each(|(key, value)| field_mut(parts, key).clone_from(value));
            }
            (target, ..) => *target = kept,
        }
        holder.retain(|_, value| !value.is_null());
        Ok(())
    }
}

pub(super) struct Filter(Vec<Term>);

impl Filter {
    pub(super) fn parse(text: &str) -> Result<Self> {
        terms(text).map(Self)
    }

    pub(super) fn matches(&self, document: &Document) -> bool {
        self.0.iter().all(|term| term.holds_in(document))
    }

    pub(super) fn required_text(&self, attribute: &str) -> Option<String> {
        let term =
            self.0.iter().find(|term| term.extension.is_none() && term.attribute.eq_ignore_ascii_case(attribute))?;
        Some(term.equals.as_ref()?.as_str()?.to_owned())
    }
}

pub(super) fn patch(document: &mut Document, operations: &Value) -> Result<()> {
    let Some(operations) = operations.as_array().filter(|operations| operations.len() <= MAX_OPERATIONS) else {
        bail!(InvalidArgument, "Operations is a list of at most {MAX_OPERATIONS}.")
    };
    let mut apply = |name: &str, path: &str, value: &Value| match terms(path)?.as_slice() {
        // A whole extension looks like a schema and an attribute.
        [_] if path.starts_with("urn:") && !path.starts_with(CORE_SCHEMAS) && path.ends_with(":User") => {
            *field_mut(document, path) = value.clone();
            Ok(())
        }
        [term] if term.equals.is_none() => term.apply(document, name, value),
        _ => bail!(InvalidArgument, "{path:?} is not a path."),
    };
    let each = |operation: &Value| {
        let (name, value) =
            (inner(operation, "op").as_str().unwrap_or_default().to_lowercase(), inner(operation, "value"));
        let is_whole =
            |path: &&str| path.strip_prefix(CORE_SCHEMAS).is_some_and(|rest| ["2.0:User", "2.0:Group"].contains(&rest));
        match (name.as_str(), inner(operation, "path").as_str().filter(|path| !is_whole(path)), value) {
            ("add" | "replace" | "remove", Some(path), _) => apply(&name, path, value),
            ("add" | "replace", None, Value::Object(values)) => {
                let mut values = values.iter().flat_map(|(path, value)| match value {
                    Value::Object(within) if is_whole(&path.as_str()) => within.iter().collect(),
                    _ => vec![(path, value)],
                });
                values.try_for_each(|(path, value)| apply(&name, path, value))
            }
            _ => {
                bail!(InvalidArgument, "An operation is add, replace or remove, with a path or an object as its value.")
            }
        }
    };
    operations.iter().try_for_each(each)
}
