//! A request with an `Idempotency-Key` runs at most once, however often a browser or a proxy sends it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use lakewarden_policies::ErrorClass;
use moka::sync::Cache;

use super::{Caller, Reply};
use crate::errors::invalid;

const HEADER: &str = "idempotency-key";
const MAX_KEY_BYTES: usize = 255;
const LIFETIME: Duration = Duration::from_secs(24 * 3_600);
/// For each principal.
const MAX_KEYS: u64 = 100_000;

/// The status of each key's answer, once it has one. The answer itself is not kept, since it could outlive a grant.
type Keys = Cache<Vec<u8>, Arc<OnceLock<StatusCode>>>;

pub(super) struct Requests(Cache<String, Keys>);

impl Default for Requests {
    fn default() -> Self {
        Self(Cache::builder().time_to_idle(LIFETIME).build())
    }
}

fn no_keys() -> Keys {
    let builder = Cache::builder().max_capacity(MAX_KEYS).time_to_live(LIFETIME);
    builder.eviction_policy(moka::policy::EvictionPolicy::lru()).build()
}

pub(super) async fn run_once(State(requests): State<Arc<Requests>>, request: Request, next: Next) -> Reply<Response> {
    let key = request.headers().get(HEADER).filter(|_| !request.method().is_safe());
    let Some((key, caller)) = key.zip(request.extensions().get::<Caller>()) else { return Ok(next.run(request).await) };
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err(invalid(format_args!("An Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes.")).into());
    }
    let keys = requests.0.get_with_by_ref(caller.session.principal(), no_keys);
    let entry = keys.entry(key.as_bytes().to_vec()).or_default();
    if !entry.is_fresh() {
        let first = entry.value().get().map_or("has not been answered, and may have landed".to_owned(), |status| {
            format!("was answered with the status {}", status.as_u16())
        });
        let message = format!("This request came before and {first}. It was not run again.");
        return Err(ErrorClass::AlreadyExists("REQUEST").error(message).into());
    }
    let response = next.run(request).await;
    entry.value().get_or_init(|| response.status());
    Ok(response)
}
