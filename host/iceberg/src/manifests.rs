//! A snapshot's manifest and its manifest list, in Avro.

use std::path::Path;

use apache_avro::types::Value as Avro;
use apache_avro::{Codec, Schema, Writer};
use lakewarden_policies::Result;
use serde_json::{Value, json};

use crate::data_files::DataFile;
use crate::schema::Columns;
use crate::snapshot::{MANIFEST_LIST, Snapshot};
use crate::unwritten;

/// A record's fields: the id and name that Iceberg's specification gives each, its Avro type, and its value.
type Record = Vec<(i32, &'static str, Value, Avro)>;

fn int(id: i32, name: &'static str, value: i32) -> (i32, &'static str, Value, Avro) {
    (id, name, "int".into(), value.into())
}

fn long(id: i32, name: &'static str, value: i64) -> (i32, &'static str, Value, Avro) {
    (id, name, "long".into(), value.into())
}

fn text(id: i32, name: &'static str, value: &str) -> (i32, &'static str, Value, Avro) {
    (id, name, "string".into(), value.into())
}

fn optional(id: i32, name: &'static str, value: i64) -> (i32, &'static str, Value, Avro) {
    (id, name, json!(["null", "long"]), Avro::Union(1, Box::new(value.into())))
}

fn nested(id: i32, name: &'static str, record: Record) -> (i32, &'static str, Value, Avro) {
    (id, name, schema_of(&format!("r{id}"), &record), value_of(record))
}

fn schema_of(name: &str, record: &Record) -> Value {
    let fields = record.iter().map(|(id, name, data_type, _)| json!({"name": name, "type": data_type, "field-id": id}));
    json!({"type": "record", "name": name, "fields": fields.collect::<Vec<_>>()})
}

fn value_of(record: Record) -> Avro {
    Avro::Record(record.into_iter().map(|(_, name, _, value)| (name.to_owned(), value)).collect())
}

/// Gives the file's length.
fn write(
    file: &Path,
    schema: &Value,
    metadata: &[(&str, String)],
    records: impl Iterator<Item = Record>,
) -> Result<i64> {
    let encode = || {
        let schema = Schema::parse(schema.clone())?;
        // pyiceberg cannot read a file that names no codec.
        let mut writer = Writer::with_codec(&schema, Vec::new(), Codec::Deflate(Default::default()))?;
        for (key, value) in metadata {
            writer.add_user_metadata((*key).to_owned(), value)?;
        }
        for record in records {
            writer.append_value(value_of(record))?;
        }
        writer.into_inner()
    };
    let bytes = encode().map_err(unwritten)?;
    std::fs::write(file, &bytes).map_err(unwritten)?;
    Ok(bytes.len() as i64)
}

pub(crate) fn write_manifests(folder: &Path, snapshot: &Snapshot, columns: &Columns, files: &[DataFile]) -> Result<()> {
    let entry = |file: &DataFile| {
        let data_file = vec![
            int(134, "content", 0),
            text(100, "file_path", &snapshot.url(&file.name)),
            text(101, "file_format", "PARQUET"),
            nested(102, "partition", Vec::new()),
            long(103, "record_count", file.rows),
            long(104, "file_size_in_bytes", file.bytes),
        ];
        vec![
            int(0, "status", 1),
            optional(1, "snapshot_id", snapshot.id),
            optional(3, "sequence_number", 1),
            optional(4, "file_sequence_number", 1),
            nested(2, "data_file", data_file),
        ]
    };
    let about = [
        ("schema", columns.json.to_string()),
        ("schema-id", "0".to_owned()),
        ("partition-spec", "[]".to_owned()),
        ("partition-spec-id", "0".to_owned()),
        ("format-version", "2".to_owned()),
        ("content", "data".to_owned()),
    ];
    // Clients keep manifests by their names, and a snapshot that was removed can be written again.
    let (name, schema) =
        (format!("{}.avro", uuid::Uuid::new_v4()), schema_of("manifest_entry", &entry(&DataFile::default())));
    let length = write(&folder.join(&name), &schema, &about, files.iter().map(entry))?;
    let manifest = vec![
        text(500, "manifest_path", &snapshot.url(&name)),
        long(501, "manifest_length", length),
        int(502, "partition_spec_id", 0),
        int(517, "content", 0),
        long(515, "sequence_number", 1),
        long(516, "min_sequence_number", 1),
        long(503, "added_snapshot_id", snapshot.id),
        int(504, "added_files_count", files.len().try_into().map_err(unwritten)?),
        int(505, "existing_files_count", 0),
        int(506, "deleted_files_count", 0),
        long(512, "added_rows_count", files.iter().map(|file| file.rows).sum()),
        long(513, "existing_rows_count", 0),
        long(514, "deleted_rows_count", 0),
    ];
    let about = [
        ("snapshot-id", snapshot.id.to_string()),
        ("sequence-number", "1".to_owned()),
        ("format-version", "2".to_owned()),
    ];
    let schema = schema_of("manifest_file", &manifest);
    write(&folder.join(MANIFEST_LIST), &schema, &about, (!files.is_empty()).then_some(manifest).into_iter()).map(drop)
}
