//! What a commit can say only once its version is known: its time, and the ids of its new rows.

use chrono::Utc;
use deltalake::kernel::{Action, Snapshot};
use lakewarden_policies::{Error, ErrorClass, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::commit::commit_path;
use crate::delta::snapshot::DeltaFolder;

pub(crate) const ROW_ID_DOMAIN: &str = "delta.rowTracking";
/// The version from which commits hold their time, and the time of that one.
pub(crate) const TIMED_SINCE: [&str; 2] =
    ["delta.inCommitTimestampEnablementVersion", "delta.inCommitTimestampEnablementTimestamp"];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Stamps {
    pub(crate) time: bool,
    pub(crate) row_ids: bool,
}

/// The configuration of one of Delta's own domains.
pub(crate) async fn domain_of(folder: &DeltaFolder, snapshot: &Snapshot, name: &'static str) -> Result<Option<Value>> {
    let (engine, version, root) = (folder.log.engine(None), snapshot.version(), folder.url.clone());
    let read = move || {
        let snapshot = delta_kernel::Snapshot::builder_for(root).at_version(version).build(&*engine)?;
        snapshot.get_domain_metadata_internal(name, &*engine)
    };
    let text =
        tokio::task::spawn_blocking(read).await.map_err(|_| Error::crashed())?.map_err(|error| folder.failed(error))?;
    text.map(|text| serde_json::from_str(&text)).transpose().map_err(|error| folder.failed(error))
}

impl Stamps {
    /// The text of a commit, as that version.
    pub(crate) async fn put_on(self, folder: &DeltaFolder, text: &str, version: u64) -> Result<String> {
        if !self.time && !self.row_ids {
            return Ok(text.to_owned());
        }
        let lines = text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>();
        let mut lines = lines.map_err(|error| folder.failed(error))?;
        if self.time {
            put_time(folder, &mut lines, version).await?;
        }
        if self.row_ids {
            put_row_ids(folder, &mut lines, version).await?;
        }
        Ok(lines.iter().map(|line| format!("{line}\n")).collect())
    }
}

fn objects<'a>(lines: &'a mut [Value], path: &'a str) -> impl Iterator<Item = &'a mut serde_json::Map<String, Value>> {
    lines.iter_mut().filter_map(move |line| line.pointer_mut(path)?.as_object_mut())
}

async fn put_time(folder: &DeltaFolder, lines: &mut [Value], version: u64) -> Result<()> {
    let (mut last, mut is_first) = (None, false);
    if let Some(previous) = version.checked_sub(1) {
        last = folder.commit_at(previous).await?.into_iter().flatten().find_map(|action| match action {
            Action::CommitInfo(info) => info.in_commit_timestamp,
            _ => None,
        });
        if last.is_none() {
            let written = folder.store.file(&commit_path(previous)).await?;
            (last, is_first) = (written.map(|file| file.last_modified.timestamp_millis()), true);
        }
    }
    let time = Utc::now().timestamp_millis().max(last.map_or(0, |last| last.saturating_add(1)));
    for about in objects(lines, "/commitInfo") {
        about.extend(["timestamp", "inCommitTimestamp"].map(|key| (key.to_owned(), json!(time))));
    }
    for properties in objects(lines, "/metaData/configuration").filter(|_| is_first) {
        for (key, value) in TIMED_SINCE.into_iter().zip([version.to_string(), time.to_string()]) {
            properties.entry(key).or_insert(json!(value));
        }
    }
    Ok(())
}

async fn put_row_ids(folder: &DeltaFolder, lines: &mut Vec<Value>, version: u64) -> Result<()> {
    let is_new = |file: &serde_json::Map<String, Value>| file.get("baseRowId").is_none_or(Value::is_null);
    for about in objects(lines, "/commitInfo") {
        about.insert("tags".to_owned(), json!({"delta.rowTracking.preserved": "true"}));
    }
    if !objects(lines, "/add").any(|file| is_new(file)) {
        return Ok(());
    }
    let mut highest = -1;
    if let Some(previous) = version.checked_sub(1) {
        let snapshot = Snapshot::try_new(&folder.log, Some(previous)).await.map_err(|error| folder.failed(error))?;
        let known = domain_of(folder, &snapshot, ROW_ID_DOMAIN).await?;
        highest = known.and_then(|known| known.get("rowIdHighWaterMark")?.as_i64()).unwrap_or(highest);
    }
    for file in objects(lines, "/add").filter(|file| is_new(file)) {
        let rows = || serde_json::from_str::<Value>(file.get("stats")?.as_str()?).ok()?.get("numRecords")?.as_i64();
        let unknown =
            || ErrorClass::DeltaError.error("The table tracks rows, and one of its files has no count of those.");
        let (first, last) =
            (highest.saturating_add(1), rows().and_then(|rows| highest.checked_add(rows)).ok_or_else(unknown)?);
        file.extend([("baseRowId".to_owned(), json!(first)), ("defaultRowCommitVersion".to_owned(), json!(version))]);
        highest = last;
    }
    let configuration = json!({"rowIdHighWaterMark": highest}).to_string();
    lines.push(json!({"domainMetadata": {"domain": ROW_ID_DOMAIN, "configuration": configuration, "removed": false}}));
    Ok(())
}
