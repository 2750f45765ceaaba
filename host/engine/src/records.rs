//! Brings a table's record up to date after a commit to its log.

use lakewarden_policies::*;
use lakewarden_query::current_record;

use crate::context::StatementContext;

/// The newest version of the metastore, after a commit that may have changed a table's columns or properties.
pub(crate) async fn record_to_update(
    context: &StatementContext,
    id: ObjectId,
) -> Result<(StatementContext, Securable)> {
    let writing = context.for_writing()?;
    let Some(table) = writing.store().load_if_there(id)? else {
        bail!(NotFound(Kind::Table.namespace()), "The table was dropped meanwhile.")
    };
    let table = current_record(writing.binder(), &table).await?;
    Ok((writing, table))
}
