//! `SHOW STATEMENTS` and `CANCEL STATEMENT`. Admins reach everyone's, and others their own.

use lakewarden_catalog::{Caller, Done};
use lakewarden_policies::*;

use crate::reply::{Listing, Reply};
use crate::runtime::running::{Listed, Statements};

fn within_reach(caller: &Caller, statements: &Statements) -> Result<Vec<Listed>> {
    let is_admin = caller.decider().check(Privilege::Manage, &caller.load(METASTORE)?)?.is_allowed();
    let mut all = statements.list();
    all.retain(|other| {
        is_admin || (other.settings.principal == caller.settings().principal && other.settings.recipient.is_none())
    });
    Ok(all)
}

pub(crate) fn show_statements(caller: &Caller, statements: &Statements) -> Result<Reply> {
    let mut listing = Listing::new(&["statement_id", "principal", "workspace", "service", "seconds", "statement"]);
    for Listed { settings, recorder, .. } in within_reach(caller, statements)? {
        let (principal, workspace) = (settings.principal.as_str(), settings.workspace.as_str());
        let seconds = format!("{:.1}", recorder.elapsed().as_secs_f64());
        listing.add([
            &recorder.statement_id(),
            &principal,
            &workspace,
            &settings.origin.service,
            &seconds,
            &recorder.redacted_text(),
        ]);
    }
    listing.reply()
}

pub(crate) fn cancel_statement(caller: &Caller, statements: &Statements, id: &str) -> Result<Done> {
    let all = within_reach(caller, statements)?;
    let Some(found) = all.iter().find(|statement| statement.recorder.statement_id().eq_ignore_ascii_case(id)) else {
        bail!(
            NotFound("STATEMENT"),
            "No statement that you may cancel is running with this id. SHOW STATEMENTS lists them."
        )
    };
    caller.recorder().allowed()?;
    let by = &caller.settings().principal;
    found.control.stop(ErrorClass::Cancelled.error(format_args!("The statement was cancelled by {by}.")));
    Ok(Done::default())
}
