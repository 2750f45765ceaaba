//! A table's commits, as the rows of `DESCRIBE HISTORY`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::json::ReaderBuilder;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::{Result, bail};
use lakewarden_sql::parse_schema;
use serde_json::{Value, json};

use crate::bind::tables::WholeTable;

/// A small result. `columns` holds each name and type, as in `CREATE TABLE`.
pub fn typed_rows(columns: &str, rows: &[Value]) -> Result<RecordBatch> {
    let DataType::Struct(fields) = parse_schema(columns)? else { bail!(InternalError, "These are no columns.") };
    let schema = Arc::new(Schema::new(fields));
    let decoder = ReaderBuilder::new(schema.clone()).with_batch_size(rows.len().max(1)).build_decoder();
    let batch = decoder.and_then(|mut decoder| decoder.serialize(rows).and_then(|()| decoder.flush()));
    Ok(batch.map_err(|error| explain_error(error.into()))?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}

/// The newest first.
pub async fn history_rows(table: &WholeTable, limit: Option<usize>) -> Result<RecordBatch> {
    let texts = |map: Value| {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        map.as_object().map(|map| map.iter().map(|(key, value)| (key.clone(), text(value))).collect::<BTreeMap<_, _>>())
    };
    let rows = table.history.commits(limit.unwrap_or(usize::MAX)).await?.into_iter().map(|(version, time, info)| {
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
    let columns = "version bigint, timestamp timestamp, userName string, operation string, operationParameters map<string,string>, \
                   readVersion bigint, isBlindAppend boolean, operationMetrics map<string,string>, userMetadata string, engineInfo string";
    typed_rows(columns, &rows.collect::<Vec<_>>())
}
