//! A request with an `Idempotency-Key` runs at most once, however often and to whichever replica it is sent.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use lakewarden_engine::Database;
use lakewarden_policies::{ErrorClass, Result};

use super::quota::Quota;
use super::{Caller, Reply};
use crate::errors::invalid;

const HEADER: &str = "idempotency-key";
const MAX_KEY_BYTES: usize = 255;
const LIFETIME: Duration = Duration::from_secs(24 * 3_600);
/// For each principal, on each server.
const MAX_KEYS: u64 = 100_000;

/// The status of a key's answer, once it has one. The answer itself is not kept, since it could outlive a grant.
type Status = Arc<OnceLock<String>>;

/// If there is a database, its notes decide, and the entries here only limit their number.
pub(super) struct Requests(Quota<Status>);

impl Requests {
    pub(super) fn new(database: Option<Database>) -> Self {
        Self(Quota::new(database, MAX_KEYS, LIFETIME))
    }

    /// Fails if a request with this key came before.
    fn claim(&self, principal: &str, name: &str) -> Result<Status> {
        let entry = self.0.of(principal).entry_by_ref(name).or_default();
        let status = match &self.0.database {
            Some(database) if database.notes().put_if_new(name, "", LIFETIME)? => return Ok(entry.into_value()),
            Some(database) => database.notes().get(name)?.filter(|status| !status.is_empty()),
            None if entry.is_fresh() => return Ok(entry.into_value()),
            None => entry.value().get().cloned(),
        };
        let first = status.map_or("has not been answered, and may have landed".to_owned(), |status| {
            format!("was answered with the status {status}")
        });
        let message = format!("This request came before and {first}. It was not run again.");
        Err(ErrorClass::AlreadyExists("REQUEST").error(message))
    }
}

pub(super) async fn run_once(State(requests): State<Arc<Requests>>, request: Request, next: Next) -> Reply<Response> {
    let key = request.headers().get(HEADER).filter(|_| !request.method().is_safe());
    let Some((key, caller)) = key.zip(request.extensions().get::<Caller>()) else { return Ok(next.run(request).await) };
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err(invalid(format_args!("An Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes.")).into());
    }
    let principal = caller.session.principal();
    let name = format!("request/{} {} ", BASE64_STANDARD.encode(principal), BASE64_STANDARD.encode(key));
    let status = requests.claim(principal, &name)?;
    let response = next.run(request).await;
    let status = status.get_or_init(|| response.status().as_str().to_owned());
    // Without it, a repeat is refused all the same.
    let _ = requests.0.database.iter().try_for_each(|database| database.notes().put(&name, status, Some(LIFETIME)));
    Ok(response)
}
