//! Two events for each statement, which go to the audit and to observers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use lakewarden_audit::{Action, Audit, Dataset, Flow, Lineage, Origin};
use lakewarden_policies::{Error, ErrorClass, Name, Restrictions, Result, Verdict};

use crate::Engine;
use crate::auditing::{Wording, record_action, record_outcome};
use crate::session::Settings;

/// Gets one `decided` and then one `finished` for every statement, even one that does not parse.
///
/// A statement that runs again after a conflict has a pair for each attempt, each under an id of its own.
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
    audit: Option<Arc<Audit>>,
    started: Instant,
    principal: Name,
    workspace: Name,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    statement_id: String,
    /// The event and the origin as they were before anything was checked.
    blank: Option<(Decided, Origin)>,
    name: String,
    wording: Wording,
    undecided: Option<(Decided, Action)>,
    /// Of the audit's record, if the statement was allowed.
    sequence: Option<i64>,
    is_finished: bool,
    lineage: Vec<Lineage>,
}

impl State {
    fn attempt(name: String, blank: Decided, origin: Origin) -> Self {
        let (statement_id, mut action) = (uuid::Uuid::new_v4().to_string(), Action::default());
        action.origin = origin.clone();
        let undecided = Some((Decided { statement_id: statement_id.clone(), ..blank.clone() }, action));
        Self { statement_id, blank: Some((blank, origin)), name, undecided, ..Self::default() }
    }
}

impl Trace {
    /// `name` is the audit's `action_name`.
    pub(crate) fn new(engine: &Engine, settings: &Settings, name: &str, sql: String) -> Arc<Self> {
        let mut trace = Self::unobserved(settings);
        (trace.observers, trace.audit) = (engine.observers.clone(), engine.is_audited.then(|| engine.audit.clone()));
        let event = Decided {
            statement_id: String::new(),
            started: SystemTime::now(),
            principal: settings.principal.clone(),
            workspace: settings.workspace.clone(),
            sql,
            checks: vec![],
            refusal: None,
        };
        *trace.state() = State::attempt(name.to_owned(), event, settings.origin.clone());
        Arc::new(trace)
    }

    /// For work that no user asked for by itself.
    pub(crate) fn unobserved(settings: &Settings) -> Self {
        Self {
            observers: Vec::new(),
            audit: None,
            started: Instant::now(),
            principal: settings.principal.clone(),
            workspace: settings.workspace.clone(),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_audited(&self) -> bool {
        self.audit.is_some()
    }

    pub(crate) fn is_undecided(&self) -> bool {
        self.state().undecided.is_some()
    }

    /// Starts another attempt, with verdicts of its own. One that was never decided has done nothing, and leaves no record.
    pub(crate) fn begin_again(&self, cause: &Error) {
        let mut state = self.state();
        let Some((blank, origin)) = state.blank.clone().filter(|_| !state.is_finished) else { return };
        if state.undecided.is_none() {
            self.send_finished(&state, 0, Some(cause));
        }
        *state = State::attempt(state.name.clone(), Decided { started: SystemTime::now(), ..blank }, origin);
    }

    /// Once the statement is parsed, or has failed to. `sql` is given if it is free of secrets.
    pub(crate) fn identify(&self, name: String, wording: Wording, sql: Option<&str>) {
        let mut state = self.state();
        (state.name, state.wording, state.lineage) = (name, wording, Vec::new());
        if let Some(((event, _), sql)) = state.undecided.as_mut().zip(sql) {
            sql.clone_into(&mut event.sql);
        }
    }

    /// Adds to the audit's record, unless that is written already.
    pub(crate) fn note(&self, add: impl FnOnce(&mut Action)) {
        if let Some((_, action)) = &mut self.state().undecided {
            add(action);
        }
    }

    pub(crate) fn record(&self, verdict: &Verdict, restrictions: &[Restrictions]) {
        if let Some((event, _)) = &mut self.state().undecided {
            event.checks.push(Check { verdict: verdict.clone(), restrictions: restrictions.to_vec() });
        }
    }

    /// What the statement writes, for when it has landed.
    pub(crate) fn wrote(&self, target: Dataset, replaces: bool, flows: Vec<Flow>) {
        let mut state = self.state();
        state.lineage.retain(|earlier| earlier.target.key() != target.key());
        let lineage = (self.is_audited() && (replaces || !flows.is_empty())).then(|| Lineage {
            statement_id: state.statement_id.clone(),
            action: state.name.clone(),
            principal: self.principal.as_str().to_owned(),
            workspace: self.workspace.as_str().to_owned(),
            target,
            replaces,
            flows,
        });
        state.lineage.extend(lineage);
    }

    pub(crate) fn take_lineage(&self) -> Vec<Lineage> {
        std::mem::take(&mut self.state().lineage)
    }

    /// Returns once the audit's record is on disk.
    pub(crate) fn decided(&self, refusal: Option<&Error>) -> Result<()> {
        // It is held to the end, so that a cancel from another thread finds both events in order.
        let mut state = self.state();
        let Some((mut event, mut action)) = state.undecided.take() else { return Ok(()) };
        (event.refusal, action.name) = (refusal.cloned(), state.name.clone());
        let recorded = self.audit.as_ref().map(|audit| record_action(audit, action, &event, state.wording)).transpose();
        state.sequence = recorded.clone().ok().flatten().filter(|_| refusal.is_none());
        self.observers.iter().map(|observer| observer.decided(&event)).fold(recorded.map(drop), Result::and)
    }

    pub(crate) fn finished(&self, rows: u64, error: Option<&Error>) {
        // Only a statement that has failed already gets here undecided, so there is nothing left to stop.
        let _ = self.decided(error);
        let mut state = self.state();
        if !std::mem::replace(&mut state.is_finished, true) {
            self.send_finished(&state, rows, error);
        }
    }

    fn send_finished(&self, state: &State, rows: u64, error: Option<&Error>) {
        let (statement_id, duration) = (state.statement_id.clone(), self.started.elapsed());
        let event = Finished { statement_id, duration, rows, error: error.cloned() };
        if let Some((audit, action)) = self.audit.as_ref().zip(state.sequence) {
            record_outcome(audit, action, &event);
        }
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
