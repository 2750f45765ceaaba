//! `SHOW STATEMENTS` and `CANCEL STATEMENT`. Admins reach everyone's, and others their own.

use lakewarden_catalog::{Caller, Done};
use lakewarden_policies::*;

use crate::reply::{Listing, Reply};
use lakewarden_runtime::elsewhere::Summary;
use lakewarden_runtime::running::Statements;

fn within_reach(caller: &Caller, statements: &Statements) -> Result<Vec<Summary>> {
    let is_admin = caller.decider().may_manage_account()?.is_allowed();
    let own = &caller.settings().principal;
    // A summary redacts its text, which is slow for a long one.
    let listed = statements.list().into_iter().filter(|other| is_admin || other.settings.principal == *own);
    let mut all: Vec<_> = listed.map(|other| other.summary()).collect();
    if let Some(elsewhere) = &statements.elsewhere {
        all.extend(elsewhere.list()?);
        all.sort_by(|left, right| right.seconds.total_cmp(&left.seconds));
    }
    all.retain(|other| is_admin || (other.principal == *own && !other.is_recipient));
    Ok(all)
}

pub(crate) fn show_statements(caller: &Caller, statements: &Statements) -> Result<Reply> {
    let mut listing = Listing::new(&["statement_id", "principal", "workspace", "service", "seconds", "statement"]);
    for Summary { id, principal, workspace, service, seconds, text, .. } in within_reach(caller, statements)? {
        listing.add([&id, &principal.as_str(), &workspace.as_str(), &service, &format!("{seconds:.1}"), &text]);
    }
    listing.reply()
}

pub(crate) fn cancel_statement(caller: &Caller, statements: &Statements, id: &str) -> Result<Done> {
    let all = within_reach(caller, statements)?;
    let Some(found) = all.iter().find(|statement| statement.id.eq_ignore_ascii_case(id)) else {
        bail!(
            NotFound("STATEMENT"),
            "No statement that you may cancel is running with this id. SHOW STATEMENTS lists them."
        )
    };
    caller.recorder().allowed()?;
    let by = &caller.settings().principal;
    if !statements.cancel(&found.id, &by.to_string()) {
        statements.elsewhere.iter().try_for_each(|elsewhere| elsewhere.cancel(&found.id, by))?;
    }
    Ok(Done::default())
}
