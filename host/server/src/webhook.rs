//! Tells a URL of each access request that is made or answered, at least once and in order.

use std::collections::BTreeMap;

use lakewarden_engine::Engine;
use lakewarden_policies::Result;
use reqwest::header::CONTENT_TYPE;
use ring::hmac;

use crate::Config;
use crate::delivery::{Endpoint, SEND_EVERY, back_off, deliver, take_turn};
use crate::errors::{blocking, internal};

const RECEIVER: &str = "access requests";

pub(crate) struct Webhook {
    endpoint: Endpoint,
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
        let secret = std::env::var("LAKEWARDEN_WEBHOOK_SECRET").ok();
        let key = secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()));
        Ok(Endpoint::new("request_webhook_url", &config.request_webhook_url)?.map(|endpoint| Self { endpoint, key }))
    }

    pub(crate) async fn keep_sending(self, engine: Engine) {
        let (mut seen, mut pause) = (None, SEND_EVERY);
        loop {
            pause = match self.send_new(&engine, &mut seen).await {
                Ok(()) => SEND_EVERY,
                Err(error) => {
                    tracing::warn!(%error, "access request not sent");
                    back_off(pause)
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
        let Some(_turn) = take_turn(engine, RECEIVER).await? else { return Ok(()) };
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
        let mut request = self.endpoint.post().header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            request =
                request.header("x-lakewarden-signature", format!("sha256={}", hex::encode(hmac::sign(key, &body))));
        }
        if let Some(status) = deliver(request.body(body), "webhook").await? {
            tracing::error!(status, "access request refused by the webhook, and skipped");
        }
        Ok(())
    }
}
