//! Two events for each statement, for an audit or lineage to build on.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use lakewarden_policies::{Error, ErrorClass, Name, Restrictions, Result, Verdict};

/// Gets one `decided` and then one `finished` for every statement, even one that does not parse.
pub trait Observer: Send + Sync {
    /// Called before any row is read or any change is kept. An error stops the statement.
    fn decided(&self, event: &Decided) -> Result<()>;

    /// Called when the last row is taken, or the statement fails or is cancelled.
    fn finished(&self, event: &Finished);
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decided {
    /// Pairs the two events.
    pub statement_id: String,
    pub started: SystemTime,
    pub principal: Name,
    pub workspace: Name,
    /// Cut off before its first value if it defines a storage credential.
    pub sql: String,
    pub checks: Vec<Check>,
    /// Why the statement will not run.
    pub refusal: Option<Error>,
}

/// One privilege that a statement needed. Inside a view, its principal is the view's owner.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    pub verdict: Verdict,
    /// The filters and masks that reached the rows, before any folded away.
    pub restrictions: Vec<Restrictions>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    pub statement_id: String,
    pub duration: Duration,
    /// Rows returned, or rows written.
    pub rows: u64,
    pub error: Option<Error>,
}

/// Collects a statement's checks, and sends each event exactly once.
pub(crate) struct Trace {
    observers: Vec<Arc<dyn Observer>>,
    started: Instant,
    decided: Mutex<Option<Decided>>,
    unfinished: Mutex<Option<String>>,
}

impl Trace {
    pub(crate) fn new(observers: Vec<Arc<dyn Observer>>, principal: Name, workspace: Name, sql: String) -> Self {
        let statement_id = uuid::Uuid::new_v4().to_string();
        let unfinished = Mutex::new(Some(statement_id.clone()));
        let event = Decided {
            statement_id,
            started: SystemTime::now(),
            principal,
            workspace,
            sql,
            checks: vec![],
            refusal: None,
        };
        Self { observers, started: Instant::now(), decided: Mutex::new(Some(event)), unfinished }
    }

    pub(crate) fn set_sql(&self, sql: &str) {
        if let Some(event) = &mut *self.decided.lock().unwrap_or_else(PoisonError::into_inner) {
            sql.clone_into(&mut event.sql);
        }
    }

    pub(crate) fn record(&self, verdict: &Verdict, restrictions: &[Restrictions]) {
        if let Some(event) = &mut *self.decided.lock().unwrap_or_else(PoisonError::into_inner) {
            event.checks.push(Check { verdict: verdict.clone(), restrictions: restrictions.to_vec() });
        }
    }

    pub(crate) fn decided(&self, refusal: Option<&Error>) -> Result<()> {
        let Some(mut event) = self.decided.lock().unwrap_or_else(PoisonError::into_inner).take() else { return Ok(()) };
        event.refusal = refusal.cloned();
        self.observers.iter().map(|observer| observer.decided(&event)).fold(Ok(()), Result::and)
    }

    pub(crate) fn finished(&self, rows: u64, error: Option<&Error>) {
        // Only a statement that has failed already gets here undecided, so there is nothing left to stop.
        let _ = self.decided(error);
        let Some(statement_id) = self.unfinished.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
        let event = Finished { statement_id, duration: self.started.elapsed(), rows, error: error.cloned() };
        self.observers.iter().for_each(|observer| observer.finished(&event));
    }
}

pub(crate) fn cancelled() -> Error {
    ErrorClass::Cancelled.error("The statement was cancelled.")
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.finished(0, Some(&cancelled()));
    }
}
