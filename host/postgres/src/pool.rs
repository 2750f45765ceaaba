//! Opens connections, and keeps a limited number of them for the next use.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lakewarden_policies::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio_postgres::{Client, Statement};

use crate::address::Address;
use crate::waiting::{answer, wait};

const PATIENCE: Duration = Duration::from_secs(10);

/// The timeouts take the locks from a process that has stalled or lost its network.
/// Every query has an index, and its plan must not rest on how small a table once was.
const SESSION: &str = "
    SET search_path = lakewarden; SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '2min';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '15s'; SET client_connection_check_interval = '1s';
    SET enable_seqscan = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// An open connection. Dropping it closes the socket, even if the database says nothing.
pub(crate) struct Open {
    pub(crate) client: Client,
    pub(crate) prepared: HashMap<String, Statement>,
    driver: AbortHandle,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub(crate) struct Pool {
    address: Arc<Address>,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Open>>,
    when_busy: fn() -> Error,
}

impl Pool {
    pub(crate) fn new(address: Arc<Address>, size: usize, when_busy: fn() -> Error) -> Arc<Self> {
        Arc::new(Self { address, permits: Semaphore::new(size).into(), idle: Mutex::default(), when_busy })
    }

    pub(crate) fn idle(&self) -> MutexGuard<'_, Vec<Open>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn take(&self) -> Result<(Open, OwnedSemaphorePermit)> {
        let (permits, when_busy) = (self.permits.clone(), self.when_busy);
        let permit = permits.clone().try_acquire_owned().or_else(|_| {
            wait(async move {
                let permit = tokio::time::timeout(PATIENCE, permits.acquire_owned()).await;
                permit.ok().and_then(Result::ok).ok_or_else(when_busy)
            })
        })?;
        let idle = std::iter::from_fn(|| self.idle().pop()).find(|open| !open.client.is_closed());
        Ok((idle.map_or_else(|| wait(connect(self.address.clone())), Ok)?, permit))
    }
}

async fn connect(address: Arc<Address>) -> Result<Open> {
    let (client, driver) = answer(address.config.connect(address.tls.clone())).await?;
    let open = Open { client, prepared: HashMap::new(), driver: tokio::spawn(driver).abort_handle() };
    answer(open.client.batch_execute(SESSION)).await.map(|()| open)
}
