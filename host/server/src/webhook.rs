//! Tells a URL of each access request that is made or answered, at least once and in order.

use std::collections::BTreeMap;
use std::time::Duration;

use lakewarden_engine::{Engine, Sharing};
use lakewarden_policies::{ErrorClass, Result};
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use ring::hmac;
use url::Url;

use crate::Config;
use crate::errors::{blocking, internal, invalid};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const SEND_TIME: Duration = Duration::from_secs(30);
const RECEIVER: &str = "access requests";

pub(crate) struct Webhook {
    client: reqwest::Client,
    url: Url,
    key: Option<hmac::Key>,
}

/// A line for a chat. It leaves out the requester's comment, and no name in it can become a mention or a link.
fn summary(request: &BTreeMap<&str, String>) -> String {
    let [id, who, privileges, object, status] = ["request_id", "principal", "privileges", "object", "status"]
        .map(|field| request.get(field).map_or("", String::as_str).replace(['<', '>', '&', '`', '\n'], " "));
    format!("Access request {id} is {}: `{who}` asks for {privileges} on `{object}`.", status.to_lowercase())
}

impl Webhook {
    pub(crate) fn new(config: &Config) -> Result<Option<Self>> {
        if config.request_webhook_url.is_empty() {
            return Ok(None);
        }
        let url = Url::parse(&config.request_webhook_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        // A redirected POST would arrive as a GET, and pass for a delivery.
        let client = reqwest::Client::builder().timeout(SEND_TIME).redirect(reqwest::redirect::Policy::none());
        let secret = std::env::var("LAKEWARDEN_WEBHOOK_SECRET").ok();
        Ok(Some(Self {
            client: client.build().map_err(internal)?,
            url: url.ok_or_else(|| invalid("request_webhook_url is an http:// or https:// URL."))?,
            key: secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())),
        }))
    }

    pub(crate) async fn keep_sending(self, engine: Engine) {
        let (mut seen, mut pause) = (None, CHECK_EVERY);
        loop {
            pause = match self.send_new(&engine, &mut seen).await {
                Ok(()) => CHECK_EVERY,
                Err(error) => {
                    tracing::warn!(%error, "access request not sent");
                    LONGEST_PAUSE.min(2 * pause)
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Nothing is left to send of the metastore's version `seen`.
    async fn send_new(&self, engine: &Engine, seen: &mut Option<i64>) -> Result<()> {
        let reader = engine.clone();
        let version = Some(blocking(move || reader.version()).await?);
        if version == *seen {
            return Ok(());
        }
        let database = engine.database().cloned();
        let lock = blocking(move || database.map(|it| it.try_lock(RECEIVER, Sharing::Exclusive)).transpose()).await?;
        // Another replica is sending.
        if matches!(lock, Some(None)) {
            return Ok(());
        }
        let reader = engine.clone();
        for (turn, mut request) in
            blocking(move || reader.requests_changed_after(reader.audit().cursor(RECEIVER)?)).await?
        {
            request.insert("text", summary(&request));
            self.send(serde_json::to_vec(&request).map_err(internal)?).await?;
            let engine = engine.clone();
            blocking(move || engine.audit().set_cursor(RECEIVER, turn)).await?;
        }
        *seen = version;
        Ok(())
    }

    async fn send(&self, body: Vec<u8>) -> Result<()> {
        let mut request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            request =
                request.header("x-lakewarden-signature", format!("sha256={}", hex::encode(hmac::sign(key, &body))));
        }
        // The URL of a chat's webhook is its secret.
        match request.body(body).send().await.map_err(|error| ErrorClass::IoError.error(error.without_url()))?.status()
        {
            status if status.is_success() => {}
            // It would be refused again, and hold up all that follow.
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY) => {
                tracing::error!(status = status.as_u16(), "access request refused by the webhook, and skipped");
            }
            status => return Err(ErrorClass::IoError.error(format_args!("The webhook answered {status}."))),
        }
        Ok(())
    }
}
