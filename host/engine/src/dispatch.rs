//! From each statement to the privilege that it needs.  A new statement does not compile until [`dispatch`] has an arm for it.

use crate::commands::model::convert;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use lakewarden_catalog::{
    Authorized, Done, Settings, answer_request, authorize_change, authorize_maintenance, authorize_schema_change,
    change_governed_tag, change_grants, change_principal, drop_object, reassign_owned, request_access, right,
    take_over,
};
use lakewarden_policies::*;
use lakewarden_query::{store_current_columns, verified_query};
use lakewarden_sql::{Impact, Statement, Steward, Target, parse};
use lakewarden_storage::Abandoned;

use crate::commands::alter::alter;
use crate::commands::alter_schema::alter_schema;
use crate::commands::classify::{CLASSIFY_COLUMNS, classify};
use crate::commands::copy::{copy_into, copy_to, import};
use crate::commands::create::create;
use crate::commands::insert::insert;
use crate::commands::maintenance::{analyze, compact_if_due, maintain};
use crate::commands::materialized::refresh;
use crate::commands::merge::merge;
use crate::commands::prepared::{bind_prepared, deallocate, prepare};
use crate::commands::purge::{PURGE_COLUMNS, purge};
use crate::commands::query::{PLAN_COLUMNS, run_explain, run_query, typed_as};
use crate::commands::session::change_session;
use crate::commands::sharing::dispatch::run_sharing;
use crate::commands::sharing::recipients::LINK_COLUMNS;
use crate::commands::show::show;
use crate::commands::statements::cancel_statement;
use crate::commands::sync::{SYNC_COLUMNS, sync};
use crate::commands::temporary::{drop_temporary, write_temporary, written_by};
use crate::commands::tokens::{TOKEN_COLUMNS, create_token, drop_token};
use crate::commands::undrop::undrop;
use crate::commands::validate::{VALIDATE_COLUMNS, validate_credential, validate_location};
use crate::context::StatementContext;
use crate::reply::{Listing, Reply};

/// The settings after `SET SESSION AUTHORIZATION` or `SET WORKSPACE`. They need nothing of the old identity.
pub(crate) fn switch_identity(statement: &Statement, settings: &Settings) -> Option<Result<Settings>> {
    let switched = match statement {
        Statement::SetAuthorization(principal) => Settings { principal: principal.clone(), ..settings.clone() },
        Statement::SetWorkspace(workspace) => Settings { workspace: workspace.clone(), ..settings.clone() },
        _ => return None,
    };
    let refused =
        || ErrorClass::PermissionDenied.error("This session keeps the principal and workspace that it began with.");
    Some(if settings.may_switch_identity { Ok(switched) } else { Err(refused()) })
}

pub(crate) async fn dispatch(
    context: &StatementContext,
    session: &mut Arc<Settings>,
    statement: Statement,
) -> Result<Reply> {
    let binder = context.binder();
    let caller = context.caller();
    let done = match statement {
        // A query needs SELECT or EXECUTE on each name in it, which binding enforces.
        Statement::Query(query) => {
            binder.share_snapshots();
            return run_query(context, query).await;
        }
        Statement::Explain { analyze, query } => {
            binder.share_snapshots();
            return run_explain(context, query, analyze).await;
        }
        Statement::Execute { name, arguments } => {
            let bound = bind_prepared(binder, &name, arguments)?;
            return Box::pin(dispatch(context, session, bound)).await;
        }
        Statement::Prepare { name, prepared } => prepare(binder, session, name, prepared).await?,
        Statement::Deallocate(name) => deallocate(Arc::make_mut(session), name)?,
        // Listings show what is visible, and describing needs visibility.
        Statement::Show(listing) => return show(context, listing).await,
        Statement::Use(target) => {
            let mut name = caller.visible(&target)?.full_name().clone();
            name.0.resize(2, Name::new("default")?);
            Arc::make_mut(session).schema = name;
            Done::default()
        }
        Statement::SetAuthorization(_) | Statement::SetWorkspace(_) | Statement::Transaction(_) => {
            bail!(InternalError, "The session runs this statement itself.")
        }
        Statement::Cancel(id) => cancel_statement(caller, &context.engine().statements, &id)?,
        Statement::Session(change) => Box::pin(change_session(context, session, change)).await?,
        Statement::Drop { target, .. } if session.objects.find(target.kind, &target.name).is_some() => {
            drop_temporary(session, target.kind, &target.name);
            Done::default()
        }
        _ if let Some(table) = written_by(session, &statement) => {
            Box::pin(write_temporary(context, session, table, statement)).await?
        }
        // Each statement reads the newest version anyway.
        Statement::Reopen(table) if session.objects.find(table.kind, &table.name).is_some() => Done::default(),
        Statement::Reopen(table) => caller.visible(&table).map(|_| Done::default())?,
        Statement::Analyze { table, columns } => {
            Box::pin(analyze(context, &caller.authorize(&table)?, &columns)).await?
        }
        // Those who are restricted on the table reach only the rows that they see, which each of these enforces.
        Statement::Insert(rows) => write(context, &rows.table.clone(), |table| insert(context, table, rows)).await?,
        Statement::Merge(clauses) => {
            write(context, &clauses.table.clone(), |table| merge(context, table, *clauses)).await?
        }
        Statement::Maintenance { table, task } => {
            return Box::pin(maintain(context, &authorize_maintenance(caller, &table, &task)?, task)).await;
        }
        // These also need a privilege on the location of their path.
        Statement::CopyInto(copy) => {
            write(context, &copy.table.clone(), |table| copy_into(context, table, copy)).await?
        }
        Statement::CopyTo { query, path, options } => Box::pin(copy_to(context, query, &path, options)).await?,
        Statement::Convert { path, partitions } => Box::pin(convert(context, &path, &partitions)).await?,
        Statement::Import(file) => Box::pin(import(context, file)).await?,
        Statement::Sync { schema, url, dry_run } => {
            return Box::pin(sync(context, &caller.authorize(&schema)?, &url, dry_run)).await;
        }
        Statement::ValidateLocation(location) => {
            return validate_location(context, &caller.authorize(&location)?).await;
        }
        Statement::ValidateCredential { credential, url, read_only } => {
            return validate_credential(context, &credential, &url, read_only).await;
        }
        Statement::Refresh { view, full } => Box::pin(refresh(context, &caller.authorize(&view)?, full)).await?,
        Statement::AlterSchema { table, if_exists, change } => match authorize_schema_change(caller, &table, &change) {
            Ok(table) => Box::pin(alter_schema(context, &table, change)).await?,
            Err(error) => skip_missing(error, if_exists)?,
        },
        // It needs management of the dropped table, and CREATE TABLE.
        Statement::Undrop(which) => undrop(context.stores(), &which)?,
        Statement::Purge { dry_run } => {
            caller.require_metastore_admin()?;

            let audited = context.audit()?;
            let abandoned = Abandoned::find(&context.stores().resources().home, false)?;
            return purge(context, audited, context.store().expired(false)?, abandoned, dry_run).await;
        }
        Statement::Principal { kind, name, change } => {
            change_principal(context.store(), &caller.account_admin()?, kind, name, change)?
        }
        Statement::Sharing(statement) => return Box::pin(run_sharing(context, *statement)).await,
        // Others' tokens are for admins.
        Statement::CreateToken(token) => return create_token(caller, token),
        Statement::DropToken(id) => drop_token(caller, id)?,
        Statement::TakeOver { with_tokens } => take_over(context.store(), &caller.account_admin()?, with_tokens)?,
        Statement::Propagate { key, propagates } => {
            caller.require_metastore_admin()?;
            context.store().set_propagating(&key, propagates).map(|()| Done::default())?
        }
        Statement::Create(new) => Box::pin(create(context, new)).await?,
        Statement::Grant { effect, privileges, on, principals, until } => {
            change_grants(caller, effect, &privileges, &caller.authorize(&on)?, &principals, until)?
        }
        // It needs only that the object is visible. Approving needs what granting does.
        Statement::Steward(Steward::Request { privileges, on, seconds, comment }) => {
            request_access(caller, &privileges, &on, seconds, comment)?
        }
        Statement::Steward(Steward::Answer { number, approves }) => answer_request(caller, number, approves)?,
        Statement::Steward(Steward::Reassign { from, to }) => {
            reassign_owned(context.store(), &caller.metastore_admin()?, &from, &to)?
        }
        Statement::Steward(Steward::Tag { key, change }) => {
            change_governed_tag(context.store(), &caller.metastore_admin()?, key, change)?
        }
        // It needs SELECT on each table, and what tagging it does.
        Statement::Classify { scope, dry_run } => return Box::pin(classify(context, &scope, dry_run)).await,
        Statement::Drop { target, if_exists, cascade } => match caller.authorize::<right::Manage>(&target) {
            Ok(object) => {
                store_current_columns(binder, &object).await?;
                drop_object(caller, &object, target.kind, cascade)?
            }
            Err(error) => skip_missing(error, if_exists)?,
        },
        Statement::Alter { target, if_exists, change } => match authorize_change(caller, &target, &change) {
            Ok(object) => alter(binder, &object, change).await?,
            Err(error) => skip_missing(error, if_exists)?,
        },
    };
    Ok(Reply::Done(done))
}

async fn write<F: Future<Output = Result<Done>>>(
    context: &StatementContext,
    table: &Target,
    rows: impl FnOnce(Authorized<right::Modify>) -> F,
) -> Result<Done> {
    let table = context.caller().authorize(table)?;
    let record = Securable::clone(&table);
    let done = Box::pin(rows(table)).await?;
    Box::pin(compact_if_due(context, &record)).await;
    Ok(done)
}

fn skip_missing(error: Error, if_exists: bool) -> Result<Done> {
    match error.class {
        ErrorClass::NotFound(_) if if_exists => Ok(Done::notice(format!("Skipped. {}", error.message))),
        _ => Err(error),
    }
}

fn text_columns<const N: usize>(names: &[&'static str; N]) -> Result<SchemaRef> {
    Ok(Listing::new(names).reply()?.schema())
}

/// The columns that a statement would give. It changes nothing, and a query is only planned.
pub(crate) async fn result_columns(context: &StatementContext, text: &str) -> Result<SchemaRef> {
    let binder = context.binder();
    let (mut statement, spellings) = parse(text)?;
    binder.set_spellings(spellings);
    let impact = statement.impact(&context.caller().settings().prepared)?;
    if let Statement::Execute { name, arguments } = statement {
        statement = bind_prepared(binder, &name, arguments)?;
    }
    match (statement, impact) {
        (Statement::Query(query), _) => {
            binder.share_snapshots();
            let (names, verified) = verified_query(binder, query).await?;
            Ok(typed_as(names, &*verified.schema().await?, &binder.time_zone()))
        }
        (Statement::Explain { .. }, _) => text_columns(&PLAN_COLUMNS),
        (Statement::CreateToken(_), _) => text_columns(&TOKEN_COLUMNS),
        (Statement::Sharing(_), Impact::WritesAndReports) => text_columns(&LINK_COLUMNS),
        (Statement::Purge { .. }, _) => text_columns(&PURGE_COLUMNS),
        (Statement::Classify { .. }, _) => text_columns(&CLASSIFY_COLUMNS),
        (Statement::Sync { .. }, _) => text_columns(&SYNC_COLUMNS),
        (Statement::ValidateLocation(_) | Statement::ValidateCredential { .. }, _) => text_columns(&VALIDATE_COLUMNS),
        (other, Impact::Reads) => {
            Ok(dispatch(context, &mut context.caller().settings().clone(), other).await?.schema())
        }
        (other, Impact::WritesAndReports) => bail!(InternalError, "The columns of {} are not listed.", other.action()),
        (_, Impact::Writes | Impact::ChangesSession) => Ok(Schema::empty().into()),
    }
}
