//! Collects what a statement was allowed, and hands out the proof that the audit holds it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use lakewarden_policies::{Error, Name, Restrictions, Result, Verdict};

use crate::events::{record_action, record_outcome};
use crate::lineage::{Dataset, Flow, Lineage};
use crate::observer::{Check, Decided, Finished, Observer};
use crate::record::{Action, Origin};
use crate::redact::Wording;
use crate::store::Audit;

/// Proof that the statement's decision is in the audit. Whatever reads a row or keeps a change takes one.
///
/// ```
/// let audited: lakewarden_audit::Audited = lakewarden_audit::Recorder::unobserved().allowed()?;
/// # Ok::<(), lakewarden_policies::Error>(())
/// ```
///
/// There is no other way to get one:
///
/// ```compile_fail,E0423
/// let audited = lakewarden_audit::Audited(());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Audited(());

/// Collects a statement's checks, and sends each event exactly once.
pub struct Recorder {
    observers: Vec<Arc<dyn Observer>>,
    audit: Option<Arc<Audit>>,
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    statement_id: String,
    /// The event and the origin as they were before anything was checked.
    blank: Option<(Decided, Origin)>,
    name: String,
    wording: Wording,
    is_identified: bool,
    undecided: Option<(Decided, Action)>,
    /// Of the audit's record, if the statement was allowed.
    sequence: Option<i64>,
    /// Why the decision ended without a record that allows the statement.
    failure: Option<Error>,
    is_finished: bool,
    lineage: Vec<Lineage>,
    /// The checks of a rehearsal.
    rehearsed: Option<Vec<Check>>,
}

impl State {
    fn attempt(name: String, blank: Decided, origin: Origin) -> Self {
        let (statement_id, mut action) = (uuid::Uuid::new_v4().to_string(), Action::default());
        action.origin = origin.clone();
        let undecided = Some((Decided { statement_id: statement_id.clone(), ..blank.clone() }, action));
        Self { statement_id, blank: Some((blank, origin)), name, undecided, ..Self::default() }
    }
}

impl Recorder {
    /// `name` is the audit's `action_name`. Without an `audit`, only the observers are told.
    pub fn new(
        audit: Option<Arc<Audit>>,
        observers: Vec<Arc<dyn Observer>>,
        [principal, workspace]: [Name; 2],
        origin: Origin,
        name: &str,
        sql: String,
    ) -> Arc<Self> {
        let event = Decided {
            statement_id: String::new(),
            started: SystemTime::now(),
            principal,
            workspace,
            sql,
            checks: vec![],
            refusal: None,
        };
        Arc::new(Self {
            observers,
            audit,
            started: Instant::now(),
            state: Mutex::new(State::attempt(name.to_owned(), event, origin)),
        })
    }

    /// For work that no user asked for by itself.
    pub fn unobserved() -> Arc<Self> {
        Arc::new(Self { observers: Vec::new(), audit: None, started: Instant::now(), state: Mutex::default() })
    }

    /// For a pass that comes before a statement's own. If that pass fails, the statement takes its verdicts with [`Recorder::adopt`].
    pub fn rehearsal() -> Arc<Self> {
        let recorder = Self::unobserved();
        recorder.state().rehearsed = Some(Vec::new());
        recorder
    }

    pub fn adopt(&self, rehearsal: &Self) {
        let checks = rehearsal.state().rehearsed.take();
        checks.iter().flatten().for_each(|check| self.record(&check.verdict, &check.restrictions));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn statement_id(&self) -> String {
        self.state().statement_id.clone()
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// No more of the statement's text than the audit would keep.
    pub fn redacted_text(&self) -> String {
        let state = self.state();
        let wording = if state.is_identified { state.wording } else { Wording::Unread };
        let text = state.blank.as_ref().map(|(event, _)| event.sql.clone()).unwrap_or_default();
        drop(state);
        wording.kept(&text, false)
    }

    pub fn is_audited(&self) -> bool {
        self.audit.is_some()
    }

    pub fn is_undecided(&self) -> bool {
        self.state().undecided.is_some()
    }

    /// Starts another attempt, with verdicts of its own. One that was never decided has done nothing, and leaves no record.
    pub fn begin_again(&self, cause: &Error) {
        let mut state = self.state();
        let Some((blank, origin)) = state.blank.clone().filter(|_| !state.is_finished) else { return };
        if state.undecided.is_none() {
            self.send_finished(&state, 0, Some(cause));
        }
        *state = State::attempt(state.name.clone(), Decided { started: SystemTime::now(), ..blank }, origin);
    }

    /// Once the statement is parsed, or has failed to. `sql` is given if it is free of secrets.
    pub fn identify(&self, name: String, wording: Wording, sql: Option<&str>) {
        let mut state = self.state();
        (state.name, state.wording, state.lineage) = (name, wording, Vec::new());
        state.is_identified = true;
        if let Some(((event, _), sql)) = state.undecided.as_mut().zip(sql) {
            sql.clone_into(&mut event.sql);
        }
    }

    /// Adds to the audit's record, unless that is written already.
    pub fn note(&self, add: impl FnOnce(&mut Action)) {
        if let Some((_, action)) = &mut self.state().undecided {
            add(action);
        }
    }

    pub fn record(&self, verdict: &Verdict, restrictions: &[Restrictions]) {
        let State { undecided, rehearsed, .. } = &mut *self.state();
        if let Some(checks) = undecided.as_mut().map(|(event, _)| &mut event.checks).or(rehearsed.as_mut()) {
            checks.push(Check { verdict: verdict.clone(), restrictions: restrictions.to_vec() });
        }
    }

    /// What the statement writes, for when it has landed.
    pub fn wrote(&self, target: Dataset, replaces: bool, flows: Vec<Flow>) {
        let mut state = self.state();
        state.lineage.retain(|earlier| earlier.target.key() != target.key());
        let blank = state.blank.as_ref().filter(|_| self.is_audited() && (replaces || !flows.is_empty()));
        let lineage = blank.map(|(event, _)| Lineage {
            statement_id: state.statement_id.clone(),
            action: state.name.clone(),
            principal: event.principal.as_str().to_owned(),
            workspace: event.workspace.as_str().to_owned(),
            target,
            replaces,
            flows,
        });
        state.lineage.extend(lineage);
    }

    pub fn take_lineage(&self) -> Vec<Lineage> {
        std::mem::take(&mut self.state().lineage)
    }

    /// Ends the decision, and returns once the audit's record is on disk.
    pub fn allowed(&self) -> Result<Audited> {
        self.decided(None).map(|()| Audited(()))
    }

    fn decided(&self, refusal: Option<&Error>) -> Result<()> {
        // It is held to the end, so that a cancel from another thread finds both events in order.
        let mut state = self.state();
        let Some((mut event, mut action)) = state.undecided.take() else {
            return state.failure.clone().map_or(Ok(()), Err);
        };
        (event.refusal, action.name) = (refusal.cloned(), state.name.clone());
        let recorded = self.audit.as_ref().map(|audit| record_action(audit, action, &event, state.wording)).transpose();
        state.sequence = recorded.clone().ok().flatten().filter(|_| refusal.is_none());
        let outcome =
            self.observers.iter().map(|observer| observer.decided(&event)).fold(recorded.map(drop), Result::and);
        state.failure = refusal.cloned().or(outcome.clone().err());
        outcome
    }

    pub fn finished(&self, rows: u64, error: Option<&Error>) {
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

impl Drop for Recorder {
    fn drop(&mut self) {
        self.finished(0, Some(&Error::cancelled()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_that_was_cancelled_before_its_record_gets_no_proof() {
        let who = ["ann", "default"].map(|name| Name::new(name).unwrap());
        let recorder = Recorder::new(None, Vec::new(), who, Origin::new("library"), "query", String::new());
        recorder.finished(0, Some(&Error::cancelled()));
        assert_eq!(recorder.allowed().unwrap_err(), Error::cancelled());
    }
}
