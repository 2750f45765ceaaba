//! Another writer of the table in `data/t`, whose one column is `id BIGINT`, and the passing of days there.

use roaring::RoaringTreemap;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

use crate::lake::Lake;

/// The ways to name a file of the folder `$T`, up to the first letter of its name, which is `f`.
pub(crate) const SPELLINGS: [&str; 8] =
    ["f", "./f", "%66", "p/../f", "$T/f", "file:$T/f", "file://$T/%66", "file://$T/../t/./f"];

pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

pub(crate) struct OtherWriter {
    pub(crate) folder: PathBuf,
}

impl OtherWriter {
    /// With the table `t`, which is empty.
    pub(crate) fn create(lake: &Lake, properties: &str) -> Self {
        lake.admin(&format!(
            "CREATE EXTERNAL LOCATION l URL '$DATA';
             CREATE TABLE t (id BIGINT) LOCATION '$DATA/t' TBLPROPERTIES (delta.enableDeletionVectors = true{properties})"
        ));
        Self { folder: lake.path("data/t") }
    }

    pub(crate) fn log(&self, version: usize) -> PathBuf {
        self.folder.join(format!("_delta_log/{version:020}.json"))
    }

    /// The log must be whole.
    pub(crate) fn next_version(&self) -> usize {
        (0..).find(|version| !self.log(*version).exists()).unwrap()
    }

    pub(crate) fn actions(&self, version: usize) -> Vec<Value> {
        let text = std::fs::read_to_string(self.log(version)).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn write(path: &Path, actions: &[Value]) {
        std::fs::write(path, actions.iter().map(|action| format!("{action}\n")).collect::<String>()).unwrap();
    }

    pub(crate) fn commit(&self, actions: &[Value]) {
        Self::write(&self.log(self.next_version()), actions);
    }

    /// The `add` of each file of a version. A removal counts only if it spells the path alike.
    pub(crate) fn files(&self, version: usize) -> Vec<Value> {
        let key = |file: &Value| format!("{} {}", file["path"], file["deletionVector"]["pathOrInlineDv"]);
        let mut files = BTreeMap::new();
        for (order, action) in (0..=version).flat_map(|version| self.actions(version)).enumerate() {
            if let Some(file) = action.get("remove") {
                assert!(files.remove(&key(file)).is_some(), "{file} is not in the table");
            }
            files.extend(action.get("add").map(|file| (key(file), (order, file.clone()))));
        }
        files.into_values().collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Those of an `add`: its Parquet file, and its deletion vector if it has one.
    pub(crate) fn paths(&self, file: &Value) -> Vec<PathBuf> {
        let name = |path: &str| path.rsplit('/').next().unwrap().replace("%66", "f");
        let vector = &file["deletionVector"];
        let vector = vector["pathOrInlineDv"]
            .as_str()
            .map(|text| if vector["storageType"] == "u" { vector_name(text) } else { name(text) });
        [name(file["path"].as_str().unwrap())].into_iter().chain(vector).map(|name| self.folder.join(name)).collect()
    }

    /// Writes a file, and gives its `add`.
    pub(crate) fn new_file(&self, ids: &[i64], spelling: &str) -> Value {
        let path = self.folder.join(format!("f{}.parquet", ids[0]));
        let rows = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef)]).unwrap();
        let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
        json!({
            "path": format!("{}{}.parquet", spelling.replace("$T", self.folder.to_str().unwrap()), ids[0]),
            "size": path.metadata().unwrap().len(),
            "stats": json!({"numRecords": ids.len()}).to_string(),
            "partitionValues": {}, "modificationTime": 1, "dataChange": true,
        })
    }

    pub(crate) fn append(&self, ids: &[i64], spelling: &str) -> Value {
        let file = self.new_file(ids, spelling);
        self.commit(&[json!({ "add": file })]);
        file
    }

    /// The positions that the file's deletion vector hides.
    fn hidden(&self, file: &Value) -> RoaringTreemap {
        let Some(path) = self.paths(file).into_iter().nth(1) else { return RoaringTreemap::new() };
        // Its length and Delta's magic number come first.
        let start = file["deletionVector"]["offset"].as_u64().unwrap() as usize + 8;
        RoaringTreemap::deserialize_from(&std::fs::read(path).unwrap()[start..]).unwrap()
    }

    pub(crate) fn ids(&self, file: &Value) -> Vec<i64> {
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(&self.paths(file)[0]).unwrap()).unwrap();
        let batches = reader.build().unwrap().map(Result::unwrap);
        let ids = batches.flat_map(|rows| rows.column(0).as_primitive::<Int64Type>().values().to_vec());
        let hidden = self.hidden(file);
        ids.zip(0..).filter_map(|(id, position)| (!hidden.contains(position)).then_some(id)).collect()
    }

    pub(crate) fn removal(file: &Value) -> Value {
        let mut removal = file.clone();
        (removal["deletionTimestamp"], removal["dataChange"]) =
            (json!(chrono::Utc::now().timestamp_millis()), json!(true));
        json!({ "remove": removal })
    }

    /// Hides the first row that is left by a new deletion vector, and gives the file's new `add`.
    pub(crate) fn hide_a_row(&self, file: &Value, is_absolute: bool) -> Value {
        let (mut hidden, mut bitmap) = (self.hidden(file), 1_681_511_377_u32.to_le_bytes().to_vec());
        hidden.insert((0..).find(|position| !hidden.contains(*position)).unwrap());
        hidden.serialize_into(&mut bitmap).unwrap();
        let rows = hidden.len();
        let checksum = !bitmap.iter().fold(u32::MAX, |sum, byte| {
            (0..8).fold(sum ^ u32::from(*byte), |sum, _| (sum >> 1) ^ ((sum & 1) * 0xEDB8_8320))
        });
        let id = format!("{:020}", self.next_version());
        let (path, size) = (self.folder.join(vector_name(&id)), bitmap.len() as u32);
        std::fs::write(&path, [vec![1], size.to_be_bytes().into(), bitmap, checksum.to_be_bytes().into()].concat())
            .unwrap();
        let (kind, text) = if is_absolute { ("p", format!("file://{}", path.display())) } else { ("u", id) };
        let mut new = file.clone();
        new["deletionVector"] =
            json!({"storageType": kind, "pathOrInlineDv": text, "offset": 1, "sizeInBytes": size, "cardinality": rows});
        new["dataChange"] = json!(true);
        self.commit(&[Self::removal(file), json!({ "add": new })]);
        new
    }

    /// It removes the checkpoints, whose times it cannot change.
    pub(crate) fn let_days_pass(&self, days: u64) {
        let time = Duration::from_secs(days * 86_400);
        for path in files_in(&self.folder) {
            let (name, written) = (path.file_name().unwrap().to_str().unwrap(), path.metadata().unwrap().modified());
            if name.contains("checkpoint") {
                std::fs::remove_file(&path).unwrap();
                continue;
            } else if let Some(version) = name.strip_suffix(".json").and_then(|digits| digits.parse().ok()) {
                let mut actions = self.actions(version);
                for removed in actions.iter_mut().filter_map(|action| action.pointer_mut("/remove/deletionTimestamp")) {
                    *removed = json!(removed.as_u64().unwrap() - time.as_secs() * 1_000);
                }
                Self::write(&path, &actions);
            }
            File::open(&path).unwrap().set_modified(written.unwrap() - time).unwrap();
        }
    }
}

fn vector_name(id: &str) -> String {
    format!("deletion_vector_{}.bin", uuid::Uuid::from_slice(&z85::decode(id).unwrap()).unwrap())
}
