//! The server's part in the audit: refused sign-ins, retention, and sending lineage.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use lakewarden_engine::{Engine, Sharing};
use lakewarden_policies::{ErrorClass, Result};
use reqwest::StatusCode;
use url::Url;

use crate::Config;
use crate::client::locked;
use crate::errors::{blocking, internal, invalid};

const PRUNE_EVERY: Duration = Duration::from_secs(3_600);
const SEND_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const SEND_TIME: Duration = Duration::from_secs(30);
const RECEIVER: &str = "openlineage";

/// A limit, with when the minute began and how many there were in it.
pub(crate) struct PerMinute(u32, Mutex<(Instant, u32)>);

impl PerMinute {
    pub(crate) fn new(limit: u32) -> Self {
        Self(limit, Mutex::new((Instant::now(), 0)))
    }

    pub(crate) fn allows_another(&self) -> bool {
        let mut minute = locked(&self.1);
        if minute.0.elapsed() >= Duration::from_secs(60) {
            *minute = (Instant::now(), 0);
        }
        minute.1 = minute.1.saturating_add(1);
        minute.1 <= self.0
    }
}

pub(crate) async fn keep_pruning(engine: Engine, days: u32) {
    while let Some(before) = Utc::now().checked_sub_signed(TimeDelta::days(days.into())) {
        let engine = engine.clone();
        match blocking(move || engine.audit().prune(before)).await {
            Ok(records) => tracing::info!(records, "audit pruned"),
            Err(error) => tracing::error!(%error, "audit not pruned"),
        }
        tokio::time::sleep(PRUNE_EVERY).await;
    }
}

/// Sends each event at least once, and in order.
pub(crate) struct LineageSender {
    client: reqwest::Client,
    url: Url,
    namespace: String,
    key: Option<String>,
}

impl LineageSender {
    pub(crate) fn new(config: &Config) -> Result<Option<Self>> {
        if config.openlineage_url.is_empty() {
            return Ok(None);
        }
        let url = Url::parse(&config.openlineage_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        // A redirected POST would arrive as a GET, and pass for a delivery.
        let client = reqwest::Client::builder().timeout(SEND_TIME).redirect(reqwest::redirect::Policy::none());
        Ok(Some(Self {
            client: client.build().map_err(internal)?,
            url: url.ok_or_else(|| invalid("openlineage_url is an http:// or https:// URL."))?,
            namespace: config.openlineage_namespace.clone(),
            key: std::env::var("OPENLINEAGE_API_KEY").ok(),
        }))
    }

    pub(crate) async fn keep_sending(self, engine: Engine) {
        let (mut seen, mut pause) = (0, SEND_EVERY);
        loop {
            pause = match self.send_page(&engine, &mut seen).await {
                Ok(()) => SEND_EVERY,
                Err(error) => {
                    tracing::warn!(%error, "lineage not sent");
                    LONGEST_PAUSE.min(2 * pause)
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// No record up to `seen` is left to send.
    async fn send_page(&self, engine: &Engine, seen: &mut i64) -> Result<()> {
        let database = engine.database().cloned();
        let turn = blocking(move || database.map(|it| it.try_lock(RECEIVER, Sharing::Exclusive)).transpose()).await?;
        // Another replica is sending.
        if matches!(turn, Some(None)) {
            return Ok(());
        }
        let (reader, after) = (engine.clone(), *seen);
        let (records, head) = blocking(move || {
            let (audit, head) = (reader.audit(), reader.audit().head()?.sequence);
            Ok((audit.lineage_between(after.max(audit.cursor(RECEIVER)?), head)?, head))
        })
        .await?;
        if records.is_empty() {
            *seen = head;
        }
        for record in records {
            let request = self.client.post(self.url.clone()).json(&record.to_open_lineage(&self.namespace));
            let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
            match request.send().await.map_err(|error| ErrorClass::IoError.error(error.without_url()))?.status() {
                status if status.is_success() => {}
                // It would be refused again, and hold up all that follow.
                status @ (StatusCode::BAD_REQUEST
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY) => {
                    tracing::error!(record = record.sequence, status = status.as_u16(), "lineage refused, and skipped");
                }
                status => return Err(ErrorClass::IoError.error(format_args!("The receiver answered {status}."))),
            }
            let engine = engine.clone();
            blocking(move || engine.audit().set_cursor(RECEIVER, record.sequence)).await?;
        }
        Ok(())
    }
}
