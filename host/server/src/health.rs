//! Watches over the engine: whether it is ready, and whose statements must stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::errors::blocking;
use crate::server::Shared;

const CHECK_HEALTH_EVERY: Duration = Duration::from_secs(1);
const CHECK_PRINCIPALS_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Health {
    is_ill: AtomicBool,
}

impl Health {
    pub(crate) fn is_ready(&self) -> bool {
        !self.is_ill.load(Ordering::Relaxed)
    }
}

pub(crate) async fn keep_checking_health(shared: Arc<Shared>) {
    loop {
        let engine = shared.engine.clone();
        let outcome = blocking(move || engine.check_health()).await;
        match (shared.health.is_ill.swap(outcome.is_err(), Ordering::Relaxed), outcome) {
            (false, Err(error)) => tracing::error!(%error, "not ready"),
            (true, Ok(())) => tracing::info!("ready again"),
            _ => {}
        }
        tokio::time::sleep(CHECK_HEALTH_EVERY).await;
    }
}

pub(crate) async fn keep_stopping_signed_out(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(CHECK_PRINCIPALS_EVERY).await;
        let engine = shared.engine.clone();
        // A metastore that cannot be read is reported as ill health.
        let _ = blocking(move || engine.stop_signed_out()).await;
    }
}
