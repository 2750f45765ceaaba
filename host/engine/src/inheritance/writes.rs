//! Gives a table the policies, tags and lineage of the rows that are about to go into it.

use datafusion::logical_expr::LogicalPlan;
use lakewarden_audit::Audited;
use lakewarden_policies::*;
use lakewarden_query::with_generated_origins;
use lakewarden_query::{
    Binder, Derivation, WriteTarget, as_opened, dataset, derivation_of_write, is_restricted_on, note_lineage,
};

use crate::context::StatementContext;
use crate::inheritance::inherit::inherit_before_commit;
use crate::inheritance::propagation::tag_before_writing;
use crate::inheritance::unprotected::descend_from;
use lakewarden_query::Destination;

/// For rows that are about to go into a table.
pub(crate) async fn follow_derivation(
    context: &StatementContext,
    table: &Securable,
    replaces: bool,
    derivation: Derivation,
) -> Result<Audited> {
    protect_for(context, table, &derivation).await?;
    note_lineage(context.caller(), dataset(table), replaces, derivation);
    context.audit()
}

/// Gives a table the tags that follow the rows, and readies the filters and masks.
pub(crate) async fn protect_for(context: &StatementContext, table: &Securable, derivation: &Derivation) -> Result<()> {
    if derivation.policies.is_empty() {
        return tag_before_writing(context, table, &derivation.tags).await;
    }
    let mut tagged = as_opened(context.binder(), table.clone())?.object().clone();
    derivation.tags.tag(&mut tagged.columns)?;
    let tagged = table.with(tagged);
    inherit_before_commit(context, &tagged, &tagged, &derivation.policies)?;
    tag_before_writing(context, table, &derivation.tags).await
}

/// Masked values would be stored over the real ones, and the hidden rows would be lost.
pub(crate) fn refuse_replacing_with_less(binder: &Binder, table: &Securable, derivation: &Derivation) -> Result<()> {
    let mut suspects = derivation.restricted.clone();
    if is_restricted_on(binder, table)? {
        suspects.extend(derivation.flows.iter().map(|flow| flow.source.clone()));
    }
    if suspects.iter().any(|source| source.key() == dataset(table).key())
        || descend_from(binder.stores(), suspects, table)?
    {
        bail!(
            PolicyRestrictsOperation,
            "These rows come from {table} through a row filter or mask, so they cannot replace it. Store them under another name."
        );
    }
    Ok(())
}

/// For a plan whose columns are the table's.
pub(crate) async fn follow_rows(
    context: &StatementContext,
    destination: &Destination,
    replaces: bool,
    rows: &LogicalPlan,
) -> Result<Audited> {
    let (table, columns) =
        (destination.table.securable(), destination.rules.schema.fields().iter().map(|field| field.name()));
    let derivation = derivation_of_write(
        context.binder(),
        WriteTarget::Existing(table.id),
        &with_generated_origins(rows, &destination.rules)?,
        &[columns.collect()],
    )?;
    follow_derivation(context, table, replaces, derivation).await
}
