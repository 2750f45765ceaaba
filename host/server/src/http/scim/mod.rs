//! SCIM 2.0 users and groups (RFC 7643 and 7644), for `admins`.

mod document;
mod path;

use axum::Extension;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use document::Collection;
use lakewarden_engine::{AccountKind, Privilege};
use lakewarden_policies::{Error, ErrorClass, Result};
use path::{Filter, field};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::gate::Input;
use super::{Caller, Reply, Routes};
use crate::errors::invalid;

pub(super) const ROOT: &str = "/scim/v2";
const MAX_PAGE: usize = 1_000;
const COLLECTIONS: [Collection; 2] = [
    Collection { kind: AccountKind::User, resource: "User", name_key: "userName" },
    Collection { kind: AccountKind::Group, resource: "Group", name_key: "displayName" },
];

pub(super) struct Scim(Value);

impl IntoResponse for Scim {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/scim+json")], self.0.to_string()).into_response()
    }
}

pub(super) fn error(status: StatusCode, error: &Error) -> Scim {
    let kind = match error.class {
        ErrorClass::AlreadyExists(_) => Some("uniqueness"),
        ErrorClass::UnsupportedStatement => Some("mutability"),
        ErrorClass::InvalidQuery => Some("invalidFilter"),
        ErrorClass::InvalidArgument => Some("invalidValue"),
        _ => None,
    };
    Scim(
        json!({"schemas": ["urn:ietf:params:scim:api:messages:2.0:Error"], "status": status.as_str(), "scimType": kind, "detail": error.to_string()}),
    )
}

pub(super) fn routes() -> Routes {
    let discovery = Routes::new()
        .route("/ServiceProviderConfig", get(configuration))
        .route("/ResourceTypes", get(resource_types))
        .route("/Schemas", get(schemas));
    COLLECTIONS.into_iter().fold(discovery, |routes, collection| {
        let (all, about) = (format!("/{}s", collection.resource), Extension(collection));
        routes
            .route(&all, get(list).post(create).layer(about))
            .route(&format!("{all}/{{id}}"), get(one).put(replace).patch(patch).delete(delete).layer(about))
    })
}

fn page(resources: Vec<Value>, total: usize, start: usize) -> Scim {
    Scim(json!({
        "schemas": ["urn:ietf:params:scim:api:messages:2.0:ListResponse"],
        "totalResults": total, "startIndex": start, "itemsPerPage": resources.len(), "Resources": resources,
    }))
}

async fn require_admin(caller: &Caller) -> Result<()> {
    caller.session.require(Privilege::Manage, "scim").await
}

async fn configuration(Extension(caller): Extension<Caller>) -> Reply<Scim> {
    require_admin(&caller).await?;
    let no = json!({"supported": false});
    Ok(Scim(json!({
        "schemas": ["urn:ietf:params:scim:schemas:core:2.0:ServiceProviderConfig"],
        "patch": {"supported": true}, "filter": {"supported": true, "maxResults": MAX_PAGE},
        "bulk": {"supported": false, "maxOperations": 0, "maxPayloadSize": 0}, "changePassword": no, "sort": no, "etag": no,
        "authenticationSchemes": [{"type": "oauthbearertoken", "name": "Token", "description": "A token of a member of admins"}],
    })))
}

async fn resource_types(Extension(caller): Extension<Caller>) -> Reply<Scim> {
    require_admin(&caller).await?;
    let describe = |each: Collection| {
        json!({
            "schemas": ["urn:ietf:params:scim:schemas:core:2.0:ResourceType"],
            "id": each.resource, "name": each.resource, "endpoint": format!("/{}s", each.resource), "schema": each.schema(),
        })
    };
    Ok(page(COLLECTIONS.map(describe).into(), COLLECTIONS.len(), 1))
}

async fn schemas(Extension(caller): Extension<Caller>) -> Reply<Scim> {
    require_admin(&caller).await?;
    let describe = |each: Collection| {
        let name = json!({"name": each.name_key, "type": "string", "multiValued": false, "required": true, "mutability": "readWrite", "uniqueness": "server"});
        let other = match each.kind {
            AccountKind::Group => {
                json!({"name": "members", "type": "complex", "multiValued": true, "subAttributes": [{"name": "value", "type": "string", "multiValued": false}]})
            }
            _ => json!({"name": "active", "type": "boolean", "multiValued": false}),
        };
        json!({"schemas": ["urn:ietf:params:scim:schemas:core:2.0:Schema"], "id": each.schema(), "name": each.resource, "attributes": [name, other]})
    };
    Ok(page(COLLECTIONS.map(describe).into(), COLLECTIONS.len(), 1))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wanted {
    filter: Option<String>,
    start_index: Option<i64>,
    count: Option<i64>,
    excluded_attributes: Option<String>,
}

impl Wanted {
    fn shown(&self, mut document: Map<String, Value>) -> Value {
        document.retain(|key, _| {
            !self
                .excluded_attributes
                .iter()
                .flat_map(|keys| keys.split(','))
                .any(|excluded| excluded.trim().eq_ignore_ascii_case(key))
        });
        document.into()
    }
}

async fn list(
    Extension(caller): Extension<Caller>,
    Extension(collection): Extension<Collection>,
    Query(wanted): Query<Wanted>,
) -> Reply<Scim> {
    let filter = Filter::parse(wanted.filter.as_deref().unwrap_or_default())?;
    let accounts = caller.session.accounts(collection.kind, filter.required_text(collection.name_key)).await?;
    let found: Vec<_> = accounts
        .iter()
        .map(|account| collection.document(account))
        .filter(|document| filter.matches(document))
        .collect();
    let (total, start) = (found.len(), wanted.start_index.unwrap_or_default().max(1) as usize);
    let count = wanted.count.map_or(MAX_PAGE, |count| (count.max(0) as usize).min(MAX_PAGE));
    Ok(page(
        found.into_iter().skip(start - 1).take(count).map(|document| wanted.shown(document)).collect(),
        total,
        start,
    ))
}

/// No principal has the id 0.
fn id_of(text: &str) -> i64 {
    text.parse().unwrap_or_default()
}

async fn one(
    Extension(caller): Extension<Caller>,
    Extension(collection): Extension<Collection>,
    Path(id): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Reply<Scim> {
    Ok(Scim(wanted.shown(collection.document(&caller.session.account(collection.kind, id_of(&id)).await?))))
}

async fn create(
    Extension(caller): Extension<Caller>,
    Extension(collection): Extension<Collection>,
    input: Reply<Input<Map<String, Value>>>,
) -> Reply<impl IntoResponse> {
    require_admin(&caller).await?;
    let document = input?.0;
    let name = collection.name_in(&document)?;
    let account =
        caller.session.create_account(collection.kind, name, move |account| collection.read(document, account)).await?;
    Ok((StatusCode::CREATED, [(LOCATION, collection.location(account.id))], Scim(collection.document(&account).into())))
}

/// The whole change lands or none of it, except that a leaver is deactivated even if the rest is refused.
async fn edit(
    caller: &Caller,
    collection: Collection,
    id: i64,
    change: impl Fn(&mut Map<String, Value>) -> Result<()> + Clone + Send + 'static,
) -> Reply<Scim> {
    let only_deactivation = {
        let change = change.clone();
        move |account: &mut lakewarden_engine::Account| {
            let mut document = collection.document(account);
            // Its error has been noted below.
            let _ = change(&mut document);
            let leaves = account.active && document::is_active(&document) == Ok(Some(false));
            account.active = false;
            if leaves { Ok(()) } else { Err(invalid("It deactivates nobody.")) }
        }
    };
    let edited = caller.session.edit_account(collection.kind, id, move |account| {
        let mut document = collection.document(account);
        change(&mut document).and_then(|()| collection.read(document, account))
    });
    let edited = edited.await;
    if collection.kind == AccountKind::User
        && edited.as_ref().is_err_and(|error| error.class != ErrorClass::PermissionDenied)
    {
        // The first error is the one to tell.
        let _ = caller.session.edit_account(collection.kind, id, only_deactivation).await;
    }
    Ok(Scim(collection.document(&edited?).into()))
}

async fn replace(
    Extension(caller): Extension<Caller>,
    Extension(collection): Extension<Collection>,
    Path(id): Path<String>,
    Input(new): Input<Map<String, Value>>,
) -> Reply<Scim> {
    edit(&caller, collection, id_of(&id), move |document| {
        document.clone_from(&new);
        Ok(())
    })
    .await
}

async fn patch(
    Extension(caller): Extension<Caller>,
    Extension(collection): Extension<Collection>,
    Path(id): Path<String>,
    Input(body): Input<Map<String, Value>>,
) -> Reply<Scim> {
    edit(&caller, collection, id_of(&id), move |document| path::patch(document, field(&body, "Operations"))).await
}

async fn delete(
    Extension(caller): Extension<Caller>,
    Extension(collection): Extension<Collection>,
    Path(id): Path<String>,
) -> Reply<StatusCode> {
    match caller.session.drop_account(collection.kind, id_of(&id)).await {
        // Access must end, whatever the user or group still owns.
        Err(mut error) if matches!(error.class, ErrorClass::DependentObjects | ErrorClass::ManagedByFiles) => {
            let is_user = collection.kind == AccountKind::User;
            let retire = move |account: &mut lakewarden_engine::Account| {
                account.active &= !is_user;
                account.members.clear();
                Ok(())
            };
            caller.session.edit_account(collection.kind, id_of(&id), retire).await?;
            error.message +=
                if is_user { " The user is deactivated meanwhile." } else { " The group is emptied meanwhile." };
            Err(error.into())
        }
        dropped => Ok(dropped.map(|()| StatusCode::NO_CONTENT)?),
    }
}
