//! Reads a provider's reply about a table, in either format, into Delta's own terms.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// One version of a provider's table.
#[derive(Default)]
pub struct ListedTable {
    pub version: u64,
    pub protocol: Value,
    pub metadata: Value,
    pub files: Vec<File>,
    ids: HashSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    #[serde(default)]
    pub id: String,
    #[serde(alias = "path")]
    url: String,
    pub size: u64,
    pub partition_values: HashMap<String, Option<String>>,
    pub stats: Option<String>,
    #[serde(rename = "deletionVector")]
    pub vector: Option<Vector>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    offset: Option<i32>,
    size_in_bytes: i32,
    cardinality: i64,
}

/// How a page ended.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct End {
    pub(crate) next_page_token: Option<String>,
    pub(crate) error_message: Option<String>,
}

fn metadata(line: &Value) -> Option<Value> {
    let (given, in_delta) = (line.get("deltaMetadata").unwrap_or(line), line.get("deltaMetadata").is_some());
    if given.pointer("/format/provider").is_some_and(|format| format != "parquet") {
        return None;
    }
    Some(json!({
        "id": given.get("id")?.as_str()?,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": given.get("schemaString")?.as_str()?,
        "partitionColumns": given.get("partitionColumns")?.as_array()?,
        "configuration": given.get("configuration").filter(|known| in_delta && known.is_object()).unwrap_or(&json!({})),
    }))
}

impl ListedTable {
    /// `None` for a page that cannot be trusted to be whole. Otherwise its last action, if it has one.
    pub(crate) fn read_page(&mut self, page: &[u8]) -> Option<Option<End>> {
        let mut lines = serde_json::Deserializer::from_slice(page).into_iter::<Value>();
        let (protocol, described) = (lines.next()?.ok()?, lines.next()?.ok()?);
        let protocol = protocol.get("protocol")?;
        self.protocol = match protocol.get("deltaProtocol") {
            Some(protocol) => protocol.clone(),
            None => (protocol.get("minReaderVersion")? == 1)
                .then(|| json!({"minReaderVersion": 1, "minWriterVersion": 2}))?,
        };
        self.metadata = metadata(described.get("metaData")?)?;
        while let Some(line) = lines.next() {
            let line = line.ok()?;
            if let Some(end) = line.get("endStreamAction") {
                return End::deserialize(end).ok().filter(|_| lines.next().is_none()).map(Some);
            }
            self.add(line.get("file")?)?;
        }
        Some(None)
    }

    fn add(&mut self, line: &Value) -> Option<()> {
        let action = line.get("deltaSingleAction").map_or(Some(line), |action| action.get("add"))?;
        let mut file = File { id: line.get("id")?.as_str()?.to_owned(), ..File::deserialize(action).ok()? };
        // The protocol writes NULL as an empty string.
        file.partition_values.values_mut().for_each(|value| drop(value.take_if(|value| value.is_empty())));
        let mut partitions = self.metadata.get("partitionColumns")?.as_array()?.iter();
        let is_mapped =
            self.metadata.pointer("/configuration/delta.columnMapping.mode").is_some_and(|mode| mode != "none");
        let has_values = is_mapped
            || partitions.all(|name| name.as_str().is_some_and(|name| file.partition_values.contains_key(name)));
        let can_be_read = file.vector.as_ref().is_none_or(|vector| ["p", "i"].contains(&vector.storage_type.as_str()));
        (has_values && can_be_read && file.size > 0 && self.ids.insert(file.id.clone())).then(|| self.files.push(file))
    }

    /// A later version may give the file another vector, which must not stand in for this one.
    pub(crate) fn vector_key(file: &str, vector: &Vector) -> String {
        format!("{file} {:?} {} {}", vector.offset, vector.size_in_bytes, vector.cardinality)
    }

    /// By each file's id, or its vector's key.
    pub(crate) fn urls(&self) -> HashMap<String, String> {
        let vectors = self.files.iter().filter_map(|file| {
            let vector = file.vector.as_ref()?;
            Some((Self::vector_key(&file.id, vector), vector.path_or_inline_dv.clone()))
        });
        self.files.iter().map(|file| (file.id.clone(), file.url.clone())).chain(vectors).collect()
    }
}
