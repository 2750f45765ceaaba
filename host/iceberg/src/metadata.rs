//! A table's metadata, in Iceberg's format 2: one schema, one snapshot, no partitions and no counts.

use serde_json::{Value, json};
use uuid::Uuid;

use crate::schema::Columns;
use crate::snapshot::{MANIFEST_LIST, Snapshot};

/// `loaded_at` is in Unix seconds.
pub(crate) fn table_metadata(table: i64, columns: &Columns, snapshot: &Snapshot, loaded_at: i64) -> Value {
    let (id, time) = (snapshot.id, loaded_at * 1_000);
    json!({
        "format-version": 2,
        "table-uuid": Uuid::from_u128(table.unsigned_abs().into()).to_string(),
        "location": snapshot.url("").trim_end_matches('/'),
        "last-sequence-number": 1,
        "last-updated-ms": time,
        "last-column-id": columns.last_id,
        "schemas": [columns.json],
        "current-schema-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "default-spec-id": 0,
        "last-partition-id": 999,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "default-sort-order-id": 0,
        "properties": {},
        "current-snapshot-id": id,
        "refs": {"main": {"snapshot-id": id, "type": "branch"}},
        "snapshots": [{
            "snapshot-id": id,
            "sequence-number": 1,
            "timestamp-ms": time,
            "manifest-list": snapshot.url(MANIFEST_LIST),
            "summary": {"operation": "append"},
            "schema-id": 0,
        }],
        "snapshot-log": [{"snapshot-id": id, "timestamp-ms": time}],
        "metadata-log": [],
    })
}
