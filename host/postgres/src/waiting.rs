//! Runs the driver on a thread of its own, so that any caller can wait for it.

use std::sync::OnceLock;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use lakewarden_policies::Result;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use crate::{failure, unusable};

/// A database that says nothing for this long counts as lost. It is longer than any wait for a lock.
const SILENCE: Duration = Duration::from_secs(15);
/// A longer wait frees the thread of the caller's async runtime, which costs more than most answers take.
const BRIEF: Duration = Duration::from_millis(20);

pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start =
        || Builder::new_multi_thread().worker_threads(1).thread_name("lakewarden-postgres").enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map_err(unusable)
}

pub(crate) fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (done, outcome) = sync_channel(1);
    runtime()?.spawn(async move { drop(done.send(work.await)) });
    let outcome = match outcome.recv_timeout(BRIEF) {
        Err(RecvTimeoutError::Timeout) => match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(|| outcome.recv()).ok(),
            _ => outcome.recv().ok(),
        },
        outcome => outcome.ok(),
    };
    outcome.unwrap_or_else(|| Err(unusable("its driver has stopped")))
}

/// One exchange with the database.
pub(crate) async fn answer<T>(request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let silent = |_| unusable(format_args!("it has not answered for {} seconds", SILENCE.as_secs()));
    tokio::time::timeout(SILENCE, request).await.map_err(silent)?.map_err(failure)
}
