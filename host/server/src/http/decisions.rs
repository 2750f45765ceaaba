//! The current policies, for other engines. Each form is built again when the metastore, or a protected table's columns, change.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use lakewarden_compiler::SigningKey;
use lakewarden_engine::Privilege;
use lakewarden_engine::policy_files::Contents;
use lakewarden_policies::{FullName, Name, Object, Result};
use lakewarden_portable::{Bundle, Options, Policies, Slice};
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;

use super::{Caller, Reply};
use crate::errors::{blocking, invalid};
use crate::server::Shared;

const MAX_SLICES: u64 = 32;

type Cache<T> = Arc<Mutex<Option<Built<T>>>>;

struct Built<T> {
    version: i64,
    /// What it was built from, in order of id.
    objects: Vec<Arc<Object>>,
    value: T,
}

pub(super) struct Decisions {
    /// For each slice, with its ETag.
    modules: moka::sync::Cache<Slice, Cache<(Bytes, String)>>,
    policies: Cache<Arc<Policies>>,
}

/// `tables` are those that the answer is about, or with `None` all.
async fn current<T: Clone + Send + 'static>(
    cache: &Cache<T>,
    shared: &Shared,
    tables: Option<Vec<FullName>>,
    build: impl FnOnce(Contents) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (engine, cache) = (shared.engine.clone(), cache.clone());
    // It goes on if the client leaves, so one that is impatient finds the result at its next try.
    blocking(move || {
        // Read first, so that the contents are never older than their label.
        let version = engine.version()?;
        let records = engine.current_records(tables.as_deref())?;
        let mut cache = cache.blocking_lock();
        let is_current = |built: &&Built<T>| {
            let known =
                |record: &Object| built.objects.get(built.objects.partition_point(|known| known.id < record.id));
            built.version == version
                && records.iter().all(|record| known(record).is_some_and(|known| **known == *record))
        };
        if let Some(built) = cache.as_ref().filter(is_current) {
            return Ok(built.value.clone());
        }
        let contents = engine.contents()?;
        let (objects, value) = (contents.objects.clone(), build(contents)?);
        *cache = Some(Built { version, objects, value: value.clone() });
        Ok(value)
    })
    .await
}

impl Decisions {
    pub(super) fn new() -> Self {
        Self { modules: moka::sync::Cache::new(MAX_SLICES), policies: Cache::default() }
    }

    pub(super) async fn policies(
        &self,
        shared: &Shared,
        caller: &Caller,
        tables: Vec<FullName>,
    ) -> Result<Arc<Policies>> {
        let load = |all: Contents| {
            Bundle::new(&all.principals, &all.members, &all.objects, &all.grants, &all.rules, Options::default())?
                .load()
                .map(Arc::new)
        };
        caller.session.require(Privilege::ReadPolicies, "readPolicies").await?;
        current(&self.policies, shared, Some(tables), load).await
    }
}

pub(super) async fn module(
    State(shared): State<Arc<Shared>>,
    Extension(decisions): Extension<Arc<Decisions>>,
    Extension(caller): Extension<Caller>,
    Query(parameters): Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Reply<Response> {
    let mut slice = Slice::default();
    for (key, name) in parameters {
        match key.as_str() {
            "catalog" => slice.catalogs.push(Name::new(&name)?),
            "principal" => slice.principals.push(Name::of_principal(&name)?),
            _ => return Err(invalid("The parameters are catalog and principal.").into()),
        }
    }
    caller.session.require(Privilege::ReadPolicies, "readPolicies").await?;
    let (cache, engine) = (decisions.modules.get_with_by_ref(&slice, Cache::default), shared.engine.clone());
    let compile = move |contents| {
        let (options, key) =
            (Options { slice, ..Options::default() }, SigningKey::from_seed(&engine.module_signing_seed()?)?);
        let module = lakewarden_compiler::compile(&contents, &options, Some(&key))?.module;
        let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, &module)));
        Ok((module.into(), tag))
    };
    let (module, tag) = current(&cache, &shared, None, compile).await?;
    let mut held =
        headers.get_all(IF_NONE_MATCH).iter().filter_map(|tags| tags.to_str().ok()).flat_map(|tags| tags.split(','));
    let is_held = held.any(|held| held.trim().trim_start_matches("W/") == tag);
    let headers = [(ETAG, tag.as_str()), (CACHE_CONTROL, "private, no-cache")];
    Ok(match is_held {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, [(CONTENT_TYPE, "application/wasm")], module).into_response(),
    })
}
