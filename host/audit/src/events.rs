//! Turns a statement's events into the audit's records.

use std::collections::BTreeSet;

use chrono::Utc;
use lakewarden_policies::{Error, ErrorClass, Mask, Restriction, Result};

use crate::observer::{Check, Decided, Finished};
use crate::record::{Access, Action, Event, Failure, Outcome};
use crate::redact::{Wording, without_keys};
use crate::store::Audit;

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        use ErrorClass::*;
        // The messages of other classes can quote a value.
        let (status, is_free_of_data) = match error.class {
            Unauthenticated => (401, true),
            PermissionDenied | PolicyRestrictsOperation => (403, true),
            NotFound(_) => (404, true),
            Cancelled => (408, true),
            AlreadyExists(_) | DependentObjects | ManagedByFiles | ConcurrentWrite => (409, true),
            LimitExceeded => (413, true),
            SharingError => (400, true),
            IoError | DeltaError | MetastoreError | InternalError | AuditError => (500, false),
            _ => (400, false),
        };
        let message = is_free_of_data.then(|| without_keys(&error.message));
        Self { status, class: error.class.to_string(), message }
    }
}

fn access(Check { verdict, restrictions }: &Check) -> Access {
    // A constant argument can be a salt, so only the name is kept.
    let named = |restriction: &Restriction| format!("{}, from {}", restriction.name, restriction.origin);
    let (mut access, object) = (Access::default(), verdict.object());
    (access.object, access.kind) = (object.full_name().to_string(), object.kind().to_string());
    (access.principal, access.privilege) = (verdict.principal().as_str().to_owned(), verdict.privilege().to_string());
    (access.id, access.allowed) = (Some(object.id.0), verdict.is_allowed());
    access.reasons.extend(verdict.missing().map(|missing| format!("lacks {} on {}", missing.privilege, missing.on)));
    access.reasons.extend(verdict.reasons().iter().map(ToString::to_string));
    access.reasons.dedup();
    for each in restrictions {
        access.row_filters.extend(each.filters.iter().map(named));
        for Mask { column, with } in &each.masks {
            let remark = if with.shows_value() { " (not applied)" } else { "" };
            access.column_masks.push(format!("{column}: {}{remark}", named(with)));
        }
    }
    access
}

/// Completes an action with what was decided, and returns once it is on disk.
pub(crate) fn record_action(audit: &Audit, mut action: Action, event: &Decided, wording: Wording) -> Result<i64> {
    (action.id, action.statement) = (event.statement_id.clone(), wording.kept(&event.sql, event.refusal.is_none()));
    (action.principal, action.workspace) = (event.principal.as_str().to_owned(), event.workspace.as_str().to_owned());
    action.refusal = event.refusal.as_ref().map(Failure::from);
    for access in event.checks.iter().map(access) {
        if !action.accesses.contains(&access) {
            action.accesses.push(access);
        }
    }
    action.columns = BTreeSet::from_iter(action.columns).into_iter().collect();
    audit.append(event.started.into(), Event::Action(action.into()))
}

pub(crate) fn record_outcome(audit: &Audit, action: i64, event: &Finished) {
    let mut outcome = Outcome::default();
    (outcome.action, outcome.rows, outcome.failure) = (action, event.rows, event.error.as_ref().map(Failure::from));
    outcome.id = Some(event.statement_id.clone());
    outcome.microseconds = event.duration.as_micros().try_into().unwrap_or(u64::MAX);
    audit.append_soon(Utc::now(), Event::Outcome(outcome));
}
