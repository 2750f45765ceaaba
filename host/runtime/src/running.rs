//! The statements that are running, and the means to stop each.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use lakewarden_audit::Recorder;
use lakewarden_catalog::Settings;
use lakewarden_functions::budget::Budget;
use lakewarden_policies::{Error, ErrorClass, Name, Result};
use lakewarden_postgres::Database;
use tokio_util::sync::CancellationToken;

use super::elsewhere::{Elsewhere, Summary};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Replicas are not told of shorter statements.
const SHOWN_AFTER: Duration = Duration::from_millis(250);

/// Clones stop the same statement.
#[derive(Clone, Default)]
pub struct Control {
    budget: Arc<Budget>,
    stopped: CancellationToken,
}

#[derive(Clone)]
pub struct Listed {
    pub settings: Arc<Settings>,
    pub recorder: Arc<Recorder>,
    pub control: Control,
}

/// Those of this process, the oldest first.
pub struct Statements {
    running: Mutex<BTreeMap<u64, Listed>>,
    count: AtomicU64,
    pub elsewhere: Option<Elsewhere>,
}

/// A statement's place in the list. Dropping it stops the statement.
pub struct Running {
    statements: Arc<Statements>,
    number: u64,
    pub control: Control,
}

/// Has the work ask this budget, on whichever thread it runs.
pub fn within<T: 'static>(budget: Arc<Budget>, mut work: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
    poll_fn(move |task| budget.enter(|| work.as_mut().poll(task))).boxed()
}

impl Control {
    pub fn stop(&self, reason: Error) {
        self.budget.stop(reason);
        self.stopped.cancel();
    }

    pub fn reason(&self) -> Option<Error> {
        self.budget.reason()
    }

    pub fn follow<T: 'static>(&self, work: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
        within(self.budget.clone(), work)
    }

    /// Ends the work when the statement is stopped, at its deadline, or when it holds too much memory.
    pub async fn bound<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let must_stop = async {
            // Nothing wakes it for the time limit or for memory.
            while self.reason().is_none() && tokio::time::timeout(LOOK_EVERY, self.stopped.cancelled()).await.is_err() {
            }
            while self.budget.is_committing() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            () = must_stop => Err(Error::cancelled()),
            outcome = work => outcome,
        };
        // A barrier withholds the cause of a failure inside it.
        outcome.map_err(|error| self.reason().unwrap_or(error))
    }
}

impl Listed {
    pub fn summary(&self) -> Summary {
        Summary {
            id: self.recorder.statement_id().to_string(),
            principal: self.settings.principal.clone(),
            is_recipient: self.settings.recipient.is_some(),
            workspace: self.settings.workspace.clone(),
            service: self.settings.origin.service.clone(),
            seconds: self.recorder.elapsed().as_secs_f64(),
            text: self.recorder.redacted_text(),
        }
    }
}

impl Statements {
    pub fn new(database: Option<Database>) -> Self {
        Self { running: Mutex::default(), count: AtomicU64::new(0), elsewhere: database.map(Elsewhere::new) }
    }

    /// Stops a statement of this process, and says whether there is one with that id.
    pub fn cancel(&self, id: &str, by: &str) -> bool {
        let found = self.list().into_iter().find(|statement| statement.recorder.statement_id() == id);
        let reason = ErrorClass::Cancelled.error(format_args!("The statement was cancelled by {by}."));
        found.map(|statement| statement.control.stop(reason)).is_some()
    }

    pub fn exchange_with_replicas(&self) -> Result<()> {
        let Some(elsewhere) = &self.elsewhere else { return Ok(()) };
        let long = self.list().into_iter().filter(|statement| statement.recorder.elapsed() > SHOWN_AFTER);
        for (id, by) in elsewhere.exchange(long.map(|statement| statement.summary()).collect())? {
            self.cancel(&id, &by);
        }
        Ok(())
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<u64, Listed>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start(self: &Arc<Self>, settings: Arc<Settings>, recorder: Arc<Recorder>, budget: Budget) -> Running {
        let control = Control { budget: budget.into(), stopped: CancellationToken::new() };
        let number = self.count.fetch_add(1, Ordering::Relaxed);
        self.running().insert(number, Listed { settings, recorder, control: control.clone() });
        Running { statements: self.clone(), number, control }
    }

    pub fn count_of(&self, principal: &Name) -> usize {
        self.running().values().filter(|statement| statement.settings.principal == *principal).count()
    }

    pub fn list(&self) -> Vec<Listed> {
        self.running().values().cloned().collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.control.stop(Error::cancelled());
        let listed = self.statements.running().remove(&self.number);
        // Its recorder may write, which must not happen under the lock.
        drop(listed);
    }
}
