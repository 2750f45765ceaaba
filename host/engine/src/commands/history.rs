//! What a table's log says of it.

use lakewarden_catalog::{Authorized, right};
use lakewarden_policies::*;
use lakewarden_query::open_unrestricted;
use serde_json::{Value, json};

use crate::context::StatementContext;
use crate::reply::{Reply, typed_reply};

pub(crate) async fn describe_history(
    context: &StatementContext,
    table: &Authorized<right::Read>,
    limit: Option<usize>,
) -> Result<Reply> {
    let open = open_unrestricted(context.binder(), table, "DESCRIBE HISTORY", &context.caller().security_context())
        .await?
        .history;
    context.audit()?;
    let texts = |map: Value| {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        map.as_object().map(|map| {
            map.iter().map(|(key, value)| (key.clone(), text(value))).collect::<std::collections::BTreeMap<_, _>>()
        })
    };
    let rows = open.commits(limit.unwrap_or(usize::MAX)).await?.into_iter().map(|(version, time, info)| {
        json!({
            "version": version,
            "timestamp": time.to_rfc3339(),
            "userName": info.user_name,
            "operation": info.operation,
            "operationParameters": texts(json!(info.operation_parameters)),
            "readVersion": info.read_version,
            "isBlindAppend": info.is_blind_append,
            "operationMetrics": texts(json!(info.info.get("operationMetrics"))),
            "userMetadata": info.user_metadata,
            "engineInfo": info.engine_info,
        })
    });
    let columns = "version bigint; timestamp timestamp; userName string; operation string; operationParameters map<string,string>; \
                   readVersion bigint; isBlindAppend boolean; operationMetrics map<string,string>; userMetadata string; engineInfo string";
    typed_reply(columns, &rows.collect::<Vec<_>>())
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
    let columns = "format string; id string; name string; description string; location string; createdAt timestamp; lastModified timestamp; \
                   partitionColumns array<string>; numFiles bigint; sizeInBytes bigint; properties map<string,string>; \
                   minReaderVersion int; minWriterVersion int; tableFeatures array<string>";
    typed_reply(columns, &[row])
}
