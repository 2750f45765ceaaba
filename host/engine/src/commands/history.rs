//! What a table's log says of it.

use lakewarden_catalog::{Authorized, right};
use lakewarden_policies::*;
use lakewarden_query::{history_rows, open_unrestricted};
use serde_json::{Value, json};

use crate::context::StatementContext;
use crate::reply::{Reply, typed_reply};

pub(crate) async fn describe_history(
    context: &StatementContext,
    table: &Authorized<right::Read>,
    limit: Option<usize>,
) -> Result<Reply> {
    let whole =
        open_unrestricted(context.binder(), table, "DESCRIBE HISTORY", &context.caller().security_context()).await?;
    context.audit()?;
    history_rows(&whole, limit).await.map(Reply::from)
}

pub(crate) async fn describe_detail(context: &StatementContext, table: &Authorized<right::Read>) -> Result<Reply> {
    let open = open_unrestricted(context.binder(), table, "DESCRIBE DETAIL", &context.caller().security_context())
        .await?
        .history;
    context.audit()?;
    let mut row = open.detail().await?;
    if let Value::Object(row) = &mut row {
        row.extend([
            ("name".to_owned(), json!(table.full_name().to_string())),
            ("description".to_owned(), json!(table.comment)),
        ]);
    }
    let columns = "format string, id string, name string, description string, location string, createdAt timestamp, lastModified timestamp, \
                   partitionColumns array<string>, clusteringColumns array<string>, numFiles bigint, sizeInBytes bigint, \
                   properties map<string,string>, \
                   minReaderVersion int, minWriterVersion int, tableFeatures array<string>";
    typed_reply(columns, &[row])
}
