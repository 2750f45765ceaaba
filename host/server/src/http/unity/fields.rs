//! The fields of a request. One that nothing reads is refused, so that no request succeeds with a part of it ignored.

use std::collections::BTreeMap;

use lakewarden_policies::{Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::errors::invalid;

pub(super) type Properties = BTreeMap<String, String>;

#[derive(Deserialize)]
pub(super) struct Fields(Map<String, Value>);

/// Clients send the fields that were not set in these forms.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(|value| !value.is_string() && is_unset(value)),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

impl Fields {
    pub(super) fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|error| invalid(format_args!("The field {name} cannot be read: {error}.")))
    }

    pub(super) fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| invalid(format_args!("Give the field {name}.")))
    }

    /// For a field that is accepted only with a value that holds anyway.
    pub(super) fn only<T: Into<Value> + Copy>(&mut self, name: &str, values: &[T]) -> Result<()> {
        let values: Vec<Value> = values.iter().map(|value| (*value).into()).collect();
        if self.0.remove(name).is_some_and(|given| !is_unset(&given) && !values.contains(&given)) {
            let values: Vec<_> = values.iter().map(Value::to_string).collect();
            bail!(UnsupportedStatement, "The field {name} can only be {} here.", values.join(" or "));
        }
        Ok(())
    }

    /// For a catalog without a binding, which is open already.
    pub(super) fn allow_open(&mut self) {
        self.0.retain(|name, value| name != "isolation_mode" || *value != "OPEN");
    }

    /// Refuses what has not been read.
    pub(super) fn finish(self) -> Result<()> {
        match self.0.iter().find(|(_, value)| !is_unset(value)).map(|(name, _)| name.as_str()) {
            None => Ok(()),
            Some("isolation_mode") => bail!(
                UnsupportedStatement,
                "The field isolation_mode cannot be changed here. A catalog is isolated while it has a binding: ALTER CATALOG name BIND WORKSPACE name"
            ),
            Some(name) => bail!(UnsupportedStatement, "The field {name:?} is not supported here."),
        }
    }
}
