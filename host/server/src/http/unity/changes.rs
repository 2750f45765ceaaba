//! Updating and deleting.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use lakewarden_policies::sql::{backticked, quote_string};
use lakewarden_policies::{FullName, Kind, Name, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::Fields;
use super::sql::{Properties, as_sql, listed, pairs};
use super::{Collection, described, full_name};
use crate::errors::invalid;
use crate::http::atomic::in_turn;
use crate::http::gate::Input;
use crate::http::{Caller, Reply};
use crate::server::Shared;

/// All of them or none.
pub(super) async fn run_together(shared: &Shared, caller: &Caller, statements: &[String]) -> Result<()> {
    let mut session = caller.session.fork();
    let work = async move {
        session.begin()?;
        for statement in statements {
            drop(session.sql(statement).await?);
        }
        tokio::task::block_in_place(|| session.commit())
    };
    if statements.is_empty() { Ok(()) } else { in_turn(shared, caller, work).await }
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
    State(shared): State<Arc<Shared>>,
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
    let object = |name: &FullName| format!("{} {}", kind.keyword(), as_sql(name));
    let (mut changes, mut statements) = (Vec::new(), Vec::new());
    if let Some(properties) = update.properties.filter(|properties| !properties.is_empty()) {
        let gone = old.properties.keys().filter(|key| !properties.contains_key(*key)).map(|key| quote_string(key));
        changes.extend([listed("UNSET PROPERTIES", gone), pairs("SET PROPERTIES", &properties)]);
    }
    statements.extend(update.comment.map(|text| format!("COMMENT ON {} IS {}", object(&name), quote_string(&text))));
    statements.extend(
        changes.iter().filter(|change| !change.is_empty()).map(|change| format!("ALTER {}{change}", object(&name))),
    );
    if let Some(new) = update.new_name.as_deref().map(Name::new).transpose()?.filter(|new| name.0.last() != Some(new)) {
        let before = object(&name);
        name.0.pop();
        name.0.push(new);
        statements.push(format!("ALTER {before} RENAME TO {}", as_sql(&name)));
    }
    statements.extend(update.owner.map(|owner| format!("ALTER {} OWNER TO {}", object(&name), backticked(&owner))));
    run_together(&shared, &caller, &statements).await?;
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
    let cascade = if force.map_err(|_| invalid("The parameter force is true or false."))? { " CASCADE" } else { "" };
    drop(caller.session.fork().sql(&format!("DROP {} {}{cascade}", found.keyword(), as_sql(&name))).await?);
    Ok(Json(json!({})))
}
