//! Materialized views. Their rows are computed as the owner, and are the same for whoever asks.

use datafusion::logical_expr::LogicalPlan;
use lakewarden_catalog::{Authorized, Done, Place, draft_record, require_owner, right};
use lakewarden_dialect::keep_own_functions;
use lakewarden_metastore::digest;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::*;
use lakewarden_query::{Binder, WriteTarget, bind_query, derivation_of_write, view_columns};
use lakewarden_sql::{Create, InsertColumns, Spellings, TableDefinition};
use lakewarden_storage::{Reads, TableMetadata, Write};

use super::create_table::{Filling, UNREGISTERED};
use crate::commands::bodies::define_view;
use crate::commands::create_table::make_table;
use crate::context::StatementContext;
use crate::inheritance::lifting::supersede;
use crate::inheritance::writes::{follow_derivation, protect_for};
use lakewarden_query::{RowRules, fitted, open_to_write, operation_of};

/// A mark in the Delta log: a digest of all that the stored rows were computed from.
const SOURCES: &str = "lakewarden.sources";

pub(crate) async fn create_materialized_view(
    context: &StatementContext,
    place: Place,
    create: &Create,
    definition: &TableDefinition,
) -> Result<Done> {
    let caller = context.caller();
    let text = definition.query.as_ref().map_or("", |(_, text)| text);
    let mut draft = draft_record(caller, &place, create, || Ok(UNREGISTERED))?;
    if let Some(existing) = &place.replaces {
        require_owner(caller, existing)?;
    }
    draft.columns.clear();
    let mut view = define_view(context.binder(), &place.parent.child(draft), &definition.columns, text).await?;
    for (column, declared) in
        view.columns.iter_mut().zip(&definition.columns).filter(|(_, declared)| !declared.data_type.is_empty())
    {
        column.data_type.clone_from(&declared.data_type);
    }
    let Details::View(query) = view.details.clone() else { bail!(InternalError, "The definition is not a view's.") };
    let view = place.parent.child(view);
    let owner = context.binder().for_caller(caller.as_owner_of(&view, &query)?);
    let (plan, sources) = materialize(&owner, &view, &query, owner.caller().security_context()).await?;
    let filling = Filling {
        reader: &owner,
        clones: None,
        plan,
        columns: view.columns.clone(),
        materializes: Some((query, (SOURCES, sources))),
    };
    make_table(context, place, create, definition, Some(filling)).await
}

pub(crate) async fn refresh(context: &StatementContext, view: &Authorized<right::Refresh>, full: bool) -> Result<Done> {
    let caller = context.caller();
    let Some(query) = view.table().and_then(|table| table.materializes.as_ref()) else {
        bail!(InvalidArgument, "The {view} is not a materialized view.");
    };
    let (open, owner) =
        (open_to_write(context.binder(), view).await?, context.binder().for_caller(caller.as_owner_of(view, query)?));
    let refresh = async {
        // A member of the owning group could otherwise store, and read, what is hidden from them.
        let is_member = caller.decider().principal().id != view.owner && caller.decider().acts_as(view.owner);
        let security = if is_member {
            owner.caller().security_context().stored_for(caller.decider().clone())
        } else {
            owner.caller().security_context()
        };
        let (plan, sources) = materialize(&owner, view, query, security).await?;
        let table_metadata = TableMetadata::of(&open).await?;
        let rules = RowRules::of(context.binder(), table_metadata.clone()).await?;
        let rows = fitted(&owner, plan, &InsertColumns::InOrder, &rules, false)?;
        let columns = rules.schema.fields().iter().map(|field| field.name()).collect();
        let derivation = derivation_of_write(&owner, WriteTarget::Existing(view.id), rows.plan(), &[columns])?;
        let offered = derivation.policies.clone();
        let mut done = Done::default();
        if !full && open.mark(SOURCES).await? == Some(sources) {
            // A source may have got a tag or a mask.
            protect_for(context, view, &derivation).await?;
            context.audit().and_then(|_| context.recheck())?;
            done = Done::notice(format!("Skipped. No source of {view} has changed."));
        } else {
            let mut write = Write::onto(&open, table_metadata)?;
            let audited = follow_derivation(context, view, true, derivation).await?;
            write.mark(SOURCES, sources);
            let filled =
                async { write.remove_all().await.and(write.add_all(rules.admitted(rows, audited).await?).await) }.await;
            // The number of rows is not told, since a filter on the view may hide some.
            write.commit(filled.map(|_| operation_of(caller, audited, "REFRESH", Reads::Rows))).await?;
        }
        supersede_in_view(context, &owner, view.id, &offered).map(|()| done)
    };
    refresh.await.map_err(|error: Error| match error.class {
        _ if caller.decider().acts_as(view.owner) => error,
        ErrorClass::ConcurrentWrite => error,
        class => class.error(format_args!("The {view} cannot be refreshed. Its owner is told why.")),
    })
}

fn supersede_in_view(
    context: &StatementContext,
    owner: &Binder,
    view: ObjectId,
    offered: &[TablePolicy],
) -> Result<()> {
    let present = context.caller().load(view)?;
    let mut record = present.object().clone();
    supersede(owner, &mut record, offered)?;
    if record.inherited == present.inherited {
        return Ok(());
    }
    // After any other change, both stay until the next refresh.
    let writing = context.locked()?;
    if writing.store().holds_object(view)? && writing.caller().load(view)?.object() == present.object() {
        writing.keep_record(&record)
    } else {
        Ok(())
    }
}

/// The view's rows, and the digest of its sources. This binder must have read nothing else.
async fn materialize(
    binder: &Binder,
    view: &Securable,
    query: &View,
    security: SecurityContext,
) -> Result<(LogicalPlan, i64)> {
    let lexed = Lexed::new(&query.body.text)?;
    let mut tree = lexed.query()?;
    keep_own_functions(&mut tree, &query.body)?;
    binder.set_spellings(Spellings::of(&lexed));
    let (plan, _) = bind_query(binder, tree, &security).await.map_err(|error| error.class.error(error.message))?;
    let (inputs, name) = (binder.inputs()?, view.full_name());
    if inputs.reads_caller {
        bail!(
            PolicyRestrictsOperation,
            "The rows of {name} would depend on who computes them, through current_user() or is_member(). Put that in a row filter or mask on it."
        );
    } else if inputs.is_restricted {
        bail!(
            PolicyRestrictsOperation,
            "A row filter or mask on a source of {name} applies to its owner, {}, or to the member who refreshes it, whose view of it would be stored for everyone.",
            binder.caller().settings().principal
        );
    }
    let tables = inputs.tables.iter().map(|(id, table)| format!("{} {}", id.0, table.fingerprint()));
    let bodies = inputs.bodies.iter().map(|object| format!("{} {}", object.id.0, serde_json::json!(object.details)));
    let mut sources: Vec<_> = tables.chain(bodies).chain(inputs.files.iter().cloned()).collect();
    sources.sort();
    let digest = digest(sources.join("\n").as_bytes());
    Ok((
        view_columns(plan, query, view)?,
        i64::from_str_radix(digest.get(..15).unwrap_or_default(), 16).unwrap_or_default(),
    ))
}
