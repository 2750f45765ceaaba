//! An account as a SCIM resource, and back.

use std::collections::BTreeMap;

use lakewarden_engine::{Account, AccountKind};
use lakewarden_policies::{Result, bail};
use serde_json::{Map, Value, json};

use super::ROOT;
use super::path::field;
use crate::errors::invalid;

/// What the server makes itself, and what must never be stored.
const NOT_KEPT: [&str; 7] = ["id", "schemas", "meta", "active", "members", "groups", "password"];

#[derive(Clone, Copy)]
pub(super) struct Collection {
    pub(super) kind: AccountKind,
    pub(super) resource: &'static str,
    pub(super) name_key: &'static str,
}

/// Entra ID sends it as text.
pub(super) fn is_active(document: &Map<String, Value>) -> Result<Option<bool>> {
    match field(document, "active") {
        Value::Null => Ok(None),
        Value::Bool(active) => Ok(Some(*active)),
        Value::String(text) if let Ok(active) = text.to_lowercase().parse() => Ok(Some(active)),
        _ => bail!(InvalidArgument, "active is true or false."),
    }
}

fn members(document: &Map<String, Value>) -> Result<BTreeMap<i64, String>> {
    let id = |member: &Value| match member.as_object().map(|member| field(member, "value")) {
        Some(Value::String(id)) if let Ok(id) = id.parse() => Ok((id, String::new())),
        _ => Err(invalid("A member's value is the id of a user or group.")),
    };
    Ok(match field(document, "members") {
        Value::Null => Default::default(),
        Value::Array(members) => members.iter().map(id).collect::<Result<_>>()?,
        _ => bail!(InvalidArgument, "members is a list."),
    })
}

impl Collection {
    pub(super) fn schema(self) -> String {
        format!("urn:ietf:params:scim:schemas:core:2.0:{}", self.resource)
    }

    pub(super) fn location(self, id: i64) -> String {
        format!("{ROOT}/{}s/{id}", self.resource)
    }

    pub(super) fn name_in(self, document: &Map<String, Value>) -> Result<String> {
        field(document, self.name_key)
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| invalid(format_args!("Give a {}.", self.name_key)))
    }

    pub(super) fn document(self, account: &Account) -> Map<String, Value> {
        let mut document = account.profile.clone();
        let extensions = document.keys().filter(|key| key.starts_with("urn:")).cloned();
        let schemas: Value = [self.schema()].into_iter().chain(extensions).collect();
        if field(&document, self.name_key).is_null() {
            document.insert(self.name_key.to_owned(), account.name.as_str().into());
        }
        let members = account.members.iter().map(|(id, name)| json!({"value": id.to_string(), "display": name}));
        let own = [
            ("schemas", schemas),
            ("id", account.id.to_string().into()),
            ("meta", json!({"resourceType": self.resource, "location": self.location(account.id)})),
            if self.kind == AccountKind::Group {
                ("members", members.collect())
            } else {
                ("active", account.active.into())
            },
        ];
        document.extend(own.map(|(key, value)| (key.to_owned(), value)));
        document
    }

    pub(super) fn read(self, mut document: Map<String, Value>, account: &mut Account) -> Result<()> {
        account.name = self.name_in(&document)?;
        account.active = is_active(&document)?.unwrap_or(account.active);
        account.members = members(&document)?;
        document.retain(|key, _| {
            !NOT_KEPT.iter().any(|dropped| dropped.eq_ignore_ascii_case(key.rsplit(':').next().unwrap_or(key)))
        });
        account.profile = document;
        Ok(())
    }
}
