//! `UPDATE`, `DELETE` and `MERGE`.

use lakewarden_catalog::{Authorized, Done, right};
use lakewarden_policies::*;
use lakewarden_query::{Counts, Destination, ResolvedMerge, operation_of};
use lakewarden_sql::Merge;
use lakewarden_storage::{Reads, Write};

use crate::context::StatementContext;
use crate::inheritance::writes::follow_derivation;

pub(crate) async fn merge(
    context: &StatementContext,
    table: Authorized<right::Modify>,
    mut merge: Merge,
) -> Result<Done> {
    let (binder, verb) = (context.binder(), merge.verb);
    merge.evolves |= context.caller().settings().objects.merges_schemas;
    let destination = Destination::open(binder, table).await?;
    let resolved = ResolvedMerge::new(binder, &destination, merge).await?;
    let mut write = Write::onto(&destination.open, destination.rules.table.clone())?;
    let audited =
        follow_derivation(context, destination.table.securable(), false, resolved.derivation(binder, &destination)?)
            .await?;

    let counts = resolved.write(binder, &destination, &mut write, audited).await;
    let changed = counts.as_ref().map_or(0, |counts| counts.inserted + counts.updated + counts.deleted);
    if counts.is_ok() && changed == 0 {
        write.discard().await;
        return Ok(Done::wrote(0));
    }
    let operation = counts.map(|Counts { inserted, updated, deleted }| {
        let mut operation = operation_of(context.caller(), audited, verb, Reads::Rows);
        operation.metrics = match verb {
            "UPDATE" => vec![("numUpdatedRows", updated)],
            "DELETE" => vec![("numDeletedRows", deleted)],
            _ => vec![
                ("numTargetRowsInserted", inserted),
                ("numTargetRowsUpdated", updated),
                ("numTargetRowsDeleted", deleted),
            ],
        };
        operation
    });
    write.commit(operation).await.map(|()| Done::wrote(changed))
}
