//! Posting to a URL at least once and in order, as lineage and access requests are.

use std::time::Duration;

use lakewarden_engine::{Engine, Sharing};
use lakewarden_policies::{ErrorClass, Result};
use reqwest::{RequestBuilder, StatusCode};
use url::Url;

use crate::errors::{blocking, internal, invalid};

pub(crate) const SEND_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const SEND_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Endpoint {
    client: reqwest::Client,
    url: Url,
}

impl Endpoint {
    /// `None` if the setting is empty.
    pub(crate) fn new(setting: &str, url: &str) -> Result<Option<Self>> {
        if url.is_empty() {
            return Ok(None);
        }
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        // A redirected POST would arrive as a GET, and pass for a delivery.
        let client = reqwest::Client::builder().timeout(SEND_TIME).redirect(reqwest::redirect::Policy::none());
        Ok(Some(Self {
            client: client.build().map_err(internal)?,
            url: url.ok_or_else(|| invalid(format!("{setting} is an http:// or https:// URL.")))?,
        }))
    }

    pub(crate) fn post(&self) -> RequestBuilder {
        self.client.post(self.url.clone())
    }
}

/// Gives the status of a refusal that would be repeated, so that the caller skips what would hold up all that follow.
pub(crate) async fn deliver(request: RequestBuilder, to: &str) -> Result<Option<u16>> {
    // The URL of a chat's webhook is its secret.
    match request.send().await.map_err(|error| ErrorClass::IoError.error(error.without_url()))?.status() {
        status if status.is_success() => Ok(None),
        status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY) => {
            Ok(Some(status.as_u16()))
        }
        status => Err(ErrorClass::IoError.error(format_args!("The {to} answered {status}."))),
    }
}

/// The pause that follows `pause` after another failure.
pub(crate) fn back_off(pause: Duration) -> Duration {
    LONGEST_PAUSE.min(2 * pause)
}

/// The turn to send to `receiver`, which lasts until it is dropped. `None` while another replica has it.
pub(crate) async fn take_turn(engine: &Engine, receiver: &'static str) -> Result<Option<impl Send + use<>>> {
    let database = engine.database().cloned();
    let lock = blocking(move || database.map(|it| it.try_lock(receiver, Sharing::Exclusive)).transpose()).await?;
    Ok((!matches!(lock, Some(None))).then_some(lock))
}
