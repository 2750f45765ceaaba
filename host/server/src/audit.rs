//! The server's part in the audit: refused sign-ins, retention, and sending lineage.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use lakewarden_engine::Engine;
use lakewarden_policies::Result;

use crate::Config;
use crate::client::locked;
use crate::delivery::{Endpoint, SEND_EVERY, back_off, deliver, take_turn};
use crate::errors::blocking;

const PRUNE_EVERY: Duration = Duration::from_secs(3_600);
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
    endpoint: Endpoint,
    namespace: String,
    key: Option<String>,
}

impl LineageSender {
    pub(crate) fn new(config: &Config) -> Result<Option<Self>> {
        Ok(Endpoint::new("openlineage_url", &config.openlineage_url)?.map(|endpoint| Self {
            endpoint,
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
                    back_off(pause)
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// No record up to `seen` is left to send.
    async fn send_page(&self, engine: &Engine, seen: &mut i64) -> Result<()> {
        let Some(_turn) = take_turn(engine, RECEIVER).await? else { return Ok(()) };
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
            let request = self.endpoint.post().json(&record.to_open_lineage(&self.namespace));
            let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
            if let Some(status) = deliver(request, "receiver").await? {
                tracing::error!(record = record.sequence, status, "lineage refused, and skipped");
            }
            let engine = engine.clone();
            blocking(move || engine.audit().set_cursor(RECEIVER, record.sequence)).await?;
        }
        Ok(())
    }
}
