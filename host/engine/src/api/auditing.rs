//! What the audit records beside statements.

use chrono::Utc;
use lakewarden_audit::{Action, Audit, Event, Origin};
use lakewarden_policies::{Error, Result};

use crate::engine::Engine;
use crate::session::Session;

impl Engine {
    /// The home's audit log, ungoverned.
    pub fn audit(&self) -> &Audit {
        &self.resources.audit
    }

    /// Records no statement and no lineage from now on, after one last record that says so.
    pub fn without_audit(mut self) -> Result<Self> {
        let mut action = Action::default();
        (action.id, action.name) = (uuid::Uuid::new_v4().to_string(), "auditOff".to_owned());
        self.resources.audit.append(Utc::now(), Event::Action(action.into()))?;
        self.is_audited = false;
        Ok(self)
    }

    /// Records a sign-in, or its refusal. It is on disk before the session's first statement runs.
    pub fn record_sign_in(&self, origin: Origin, outcome: Result<&Session, &Error>) {
        let mut action = Action::default();
        (action.id, action.name, action.origin) = (uuid::Uuid::new_v4().to_string(), "login".to_owned(), origin);
        match outcome {
            Ok(session) => {
                (action.principal, action.workspace) = (session.principal().into(), session.workspace().into())
            }
            Err(error) => action.refusal = Some(error.into()),
        }
        if self.is_audited {
            self.resources.audit.append_soon(Utc::now(), Event::Action(action.into()));
        }
    }
}
