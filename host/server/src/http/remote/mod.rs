//! What `lakewarden --url` calls.

mod sessions;
mod sql;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Extension, Json};
use lakewarden_engine::policy_files::{Contents, Detail, Directory};
use lakewarden_engine::{Import, ImportMode, Privilege};
use lakewarden_policies::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use sessions::Sessions;
use upload::Announced;

use super::{Caller, Reply, Routes};
use crate::errors::{blocking, invalid};
use crate::server::Shared;

const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3_600);
const CLOUD_SCHEMES: [&str; 6] = ["s3", "s3a", "s3n", "gs", "abfs", "abfss"];

pub(super) fn is_upload(path: &str) -> bool {
    matches!(path, "/api/lakewarden/v1/import" | "/api/lakewarden/v1/policy/apply")
}

pub(super) fn routes(shared: &Shared) -> Routes {
    Routes::new()
        .route("/sql", post(sql::run))
        .route("/names", get(names))
        .route("/import", post(import))
        .route("/policy/contents", get(contents))
        .route("/policy/apply", post(apply))
        .layer(Extension(Arc::new(Sessions::new(shared.engine.database().cloned(), SESSION_LIFETIME))))
}

#[derive(Deserialize)]
struct Parent {
    #[serde(default)]
    parent: String,
    session: Option<uuid::Uuid>,
}

async fn names(
    Extension(caller): Extension<Caller>,
    Extension(sessions): Extension<Arc<Sessions>>,
    Query(wanted): Query<Parent>,
) -> Reply<Json<Vec<String>>> {
    let session = sessions.get(&caller.session, wanted.session)?;
    Ok(Json(blocking(move || session.visible_names(&wanted.parent)).await?))
}

#[derive(Deserialize)]
struct ImportOptions {
    table: String,
    mode: String,
    options: Vec<(String, String)>,
    /// In a cloud, instead of uploaded files.
    url: Option<String>,
}

async fn import(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Reply<Json<Value>> {
    let announced = Announced::<ImportOptions>::read(body, shared.upload_bytes).await?;
    let mode = match announced.options().mode.as_str() {
        "create" => ImportMode::Create,
        "append" => ImportMode::Append,
        "mergeschema" => ImportMode::MergeSchema,
        "replace" => ImportMode::Replace,
        _ => return Err(invalid("The mode is create, append or replace.").into()),
    };
    caller.session.check_import(&announced.options().table, mode).await?;
    let Some((upload, options)) = announced.receive().await? else { return Ok(Json(json!({}))) };
    // An import reads local files with the server's own rights, so a client never names one.
    let is_in_cloud = |url: &str| {
        url.split_once("://").is_some_and(|(scheme, _)| CLOUD_SCHEMES.contains(&scheme.to_lowercase().as_str()))
    };
    let path = match options.url {
        Some(url) if is_in_cloud(&url) => url,
        Some(_) => return Err(invalid("An import takes uploaded files, or an s3://, gs:// or abfss:// URL.").into()),
        None => upload.path().display().to_string(),
    };
    let mut import = Import::new(path, options.table);
    import.options = options.options;
    import.mode = mode;
    let done = caller.session.fork().import(import).await.map_err(|error| upload.reworded(error))?;
    Ok(Json(json!({"rows": done.rows_written, "notice": done.notice.map(|notice| upload.as_client_knows(&notice))})))
}

async fn contents(State(shared): State<Arc<Shared>>, Extension(caller): Extension<Caller>) -> Reply<Json<Contents>> {
    require_admin(&shared, &caller, "readMetastore").await?;
    Ok(Json(blocking(move || shared.engine.snapshot()).await?))
}

/// A rule must not lock out the admins who have to mend the policies.
async fn require_admin(shared: &Shared, caller: &Caller, action: &str) -> Result<()> {
    let Err(refusal) = caller.session.require(Privilege::Manage, action).await else { return Ok(()) };
    let (engine, principal) = (shared.engine.clone(), caller.session.principal().to_owned());
    blocking(move || engine.is_admin(&principal)?.then_some(()).ok_or(refusal)).await
}

#[derive(Deserialize)]
struct ApplyOptions {
    variables: Vec<(String, String)>,
    replace: bool,
    all: bool,
}

async fn apply(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Reply<Json<Value>> {
    // The draft checks again, under the lock. This spares the upload.
    require_admin(&shared, &caller, "checkApply").await?;
    let announced = Announced::<ApplyOptions>::read(body, shared.upload_bytes).await?;
    let Some((upload, options)) = announced.receive().await? else { return Ok(Json(json!({}))) };
    let applied = blocking(move || {
        let mut problems = String::new();
        let mut apply = || -> Result<Value> {
            let directory = Directory::read(upload.folder(), &options.variables)?;
            caller.session.check()?;
            let mut draft =
                shared.engine.draft_to_apply_from(caller.session.principal(), caller.client.origin(None))?;
            let found = draft.stage(&directory)?;
            problems = found.to_string();
            found.require_no_errors()?;
            if !options.replace {
                draft.refuse_wholesale_change()?;
            }
            let (plan, detail) = (draft.apply()?, if options.all { Detail::Everything } else { Detail::Summary });
            Ok(json!({"text": plan.to_text(detail), "markdown": plan.to_markdown(detail), "json": plan}))
        };
        match apply() {
            Ok(plan) => Ok(json!({"plan": plan, "problems": upload.as_client_knows(&problems)})),
            Err(mut error) => {
                error.message = format!("{}\n{problems}", error.message).trim_end().to_owned();
                Err(upload.reworded(error))
            }
        }
    });
    Ok(Json(applied.await?))
}
