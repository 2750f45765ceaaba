//! Updating and deleting.

use std::collections::BTreeMap;

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lakewarden_policies::{ErrorClass, FullName, Kind, Name, Result};
use lakewarden_sql::{Change, Statement, Target};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::{Fields, Properties};
use super::{Collection, described, full_name};
use crate::errors::invalid;
use crate::http::gate::Input;
use crate::http::{Caller, Reply};

const MAX_ATTEMPTS: usize = 20;

/// All of them or none.
pub(super) async fn run_together(caller: &Caller, statements: Vec<Statement>) -> Result<()> {
    let attempt = async || {
        let mut session = caller.session.fork();
        session.begin()?;
        for statement in &statements {
            drop(session.execute(statement.clone()).await?);
        }
        session.commit().await
    };
    for _ in 1..MAX_ATTEMPTS {
        match attempt().await {
            Err(error) if error.class == ErrorClass::ConcurrentWrite => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

struct Update {
    new_name: Option<String>,
    comment: Option<String>,
    properties: Option<Properties>,
    owner: Option<String>,
}

impl Update {
    fn read(mut fields: Fields) -> Result<Self> {
        let update = Self {
            new_name: fields.optional("new_name")?,
            comment: fields.optional("comment")?,
            properties: fields.optional("properties")?,
            owner: fields.optional("owner")?,
        };
        fields.finish().map(|()| update)
    }
}

pub(super) async fn update(
    Extension(caller): Extension<Caller>,
    Extension(Collection(kind, _)): Extension<Collection>,
    Path(name): Path<String>,
    Input(mut fields): Input<Fields>,
) -> Reply<Json<Value>> {
    let mut name = full_name(kind, &name)?;
    let old = caller.session.entry(kind, &name.0.iter().map(Name::as_str).collect::<Vec<_>>()).await?;
    if kind == Kind::Catalog && !old.is_isolated {
        fields.allow_open();
    }
    let update = Update::read(fields)?;
    let alter = |name: &FullName, change| Statement::Alter {
        target: Target { kind, name: name.clone() },
        if_exists: false,
        change,
    };
    let mut changes = Vec::from_iter(update.comment.map(|text| Change::Comment { column: None, text: Some(text) }));
    if let Some(properties) = update.properties.filter(|properties| !properties.is_empty()) {
        let gone = old.properties.keys().filter(|key| !properties.contains_key(*key));
        let gone: BTreeMap<_, _> = gone.map(|key| (key.clone(), None)).collect();
        changes.extend((!gone.is_empty()).then_some(Change::Properties(gone)));
        changes.push(Change::Properties(properties.into_iter().map(|(key, value)| (key, Some(value))).collect()));
    }
    let mut statements: Vec<_> = changes.into_iter().map(|change| alter(&name, change)).collect();
    if let Some(new) = update.new_name.as_deref().map(Name::new).transpose()?.filter(|new| name.0.last() != Some(new)) {
        let before = name.clone();
        name.0.pop();
        name.0.push(new);
        statements.push(alter(&before, Change::Rename(name.clone())));
    }
    if let Some(owner) = update.owner {
        statements.push(alter(&name, Change::Owner(Name::of_principal(&owner)?)));
    }
    run_together(&caller, statements).await?;
    // A former owner may no longer see it.
    Ok(described(&caller, kind, &name).await.unwrap_or(Json(json!({}))))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    force: Option<String>,
}

pub(super) async fn delete(
    Extension(caller): Extension<Caller>,
    Extension(Collection(kind, _)): Extension<Collection>,
    Path(name): Path<String>,
    Query(removal): Query<Removal>,
) -> Reply<Json<Value>> {
    let name = full_name(kind, &name)?;
    let found = caller.session.entry(kind, &name.0.iter().map(Name::as_str).collect::<Vec<_>>()).await?.kind;
    let force = removal.force.map_or(Ok(false), |force| force.to_lowercase().parse::<bool>());
    let cascade = force.map_err(|_| invalid("The parameter force is true or false."))?;
    let target = Target { kind: found, name };
    drop(caller.session.fork().execute(Statement::Drop { target, if_exists: false, cascade }).await?);
    Ok(Json(json!({})))
}
