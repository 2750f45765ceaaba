//! Tries a statement on changes that are never kept, to see who would gain and lose what.

use lakewarden_audit::Recorder;
use lakewarden_policies::*;
use lakewarden_policy_files::Plan;
use lakewarden_sql::{Change, Definition, Statement, parse};

use crate::context::StatementContext;
use crate::dispatch::dispatch;
use crate::unit::UnitOfWork;

/// Any other statement could touch files, a table's log or the lineage, which nothing would undo.
fn changes_only_metastore(statement: &Statement) -> bool {
    use Change::*;
    match statement {
        Statement::Grant { .. } | Statement::Principal { .. } | Statement::Steward(_) => true,
        Statement::CreateToken(_) | Statement::DropToken(_) => true,
        Statement::Create(new) => {
            new.managed_location.is_none()
                && matches!(new.definition, Definition::Catalog | Definition::Schema | Definition::Workspace)
        }
        Statement::Alter { change, .. } => matches!(
            change,
            Owner(_)
                | Comment { .. }
                | Tags { .. }
                | RowFilter(_)
                | Mask { .. }
                | CreatePolicy { .. }
                | DropPolicy { .. }
                | Bind { .. }
                | Unbind { .. }
                | Admit(_)
                | Expel(_)
                | DefaultCatalog(_)
        ),
        _ => false,
    }
}

pub(crate) async fn preview(context: &StatementContext, text: &str) -> Result<Plan> {
    let (caller, (statement, spellings)) = (context.caller(), parse(text)?);
    if !changes_only_metastore(&statement) {
        bail!(UnsupportedStatement, "Only a change of grants, principals, owners, tags or policies has a preview.");
    }
    caller.recorder().identify("previewChange".to_owned(), statement.wording(), None);
    let (rehearsal, mut settings) = (Recorder::rehearsal(), caller.settings().clone());
    let unit = UnitOfWork::new(context.engine().metastore.stage()?);
    let trial = StatementContext::begin(context.engine(), &settings, unit, rehearsal.clone())?;
    trial.binder().set_spellings(spellings);
    let before = trial.store().contents()?;
    let outcome = Box::pin(dispatch(&trial, &mut settings, statement)).await.map(drop);
    caller.recorder().adopt(&rehearsal);
    outcome?;
    // One who gives an object away still sees what that changes.
    let manages = |object: &Securable| {
        let is_managed =
            |caller: &lakewarden_catalog::Caller| caller.decider().may_inspect(object).is_ok_and(|it| it.is_allowed());
        caller.decider().acts_as(ADMINS) || is_managed(caller) || is_managed(trial.caller())
    };
    let plan = Plan::of_access(&before, &trial.store().contents()?, &manages)?;
    Ok(if caller.decider().acts_as(ADMINS) { plan } else { plan.without_details() })
}
