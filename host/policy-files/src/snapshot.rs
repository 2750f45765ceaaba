//! A copy of a metastore in one JSON file, for a machine that has neither the home nor the data.

use std::path::Path;
use std::sync::Arc;

use lakewarden_metastore::Contents;
use lakewarden_policies::{Kind, Result, bail};
use serde::{Deserialize, Serialize};

use crate::io_error;

/// The name that `export` gives it, and under which other commands look for it.
pub const SNAPSHOT_FILE: &str = "snapshot.json";

const FORMAT: u64 = 1;
const MAX_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Snapshot<T> {
    format: u64,
    metastore: T,
}

/// Leaves out locations, properties and comments, which no decision reads.
pub(crate) fn to_json(contents: &Contents) -> Result<String> {
    let mut metastore = contents.clone();
    for object in metastore.objects.iter_mut().map(Arc::make_mut) {
        object.forget_what_no_decision_reads();
        // Files declare a function's comment, so a plan compares it.
        if object.kind() != Kind::Function {
            object.comment = None;
        }
    }
    let json = serde_json::to_string_pretty(&Snapshot { format: FORMAT, metastore });
    Ok(json.map_err(|error| io_error(Path::new(SNAPSHOT_FILE), error))? + "\n")
}

pub fn write_snapshot(contents: &Contents, path: &Path) -> Result<()> {
    if path.exists() && read::<serde::de::IgnoredAny>(path).is_err() {
        bail!(InvalidArgument, "{} exists and is not a snapshot. Choose another name, or remove it.", path.display());
    }
    std::fs::write(path, to_json(contents)?).map_err(|error| io_error(path, error))
}

pub fn read_snapshot(path: &Path) -> Result<Contents> {
    let format = read::<serde::de::IgnoredAny>(path)?.format;
    if format > FORMAT {
        bail!(
            InvalidArgument,
            "{} has format {format}, and this build reads up to {FORMAT}. Upgrade Lakewarden.",
            path.display()
        );
    }
    Ok(read(path)?.metastore)
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Snapshot<T>> {
    if path.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
        bail!(LimitExceeded, "{}: a snapshot may have at most {} GiB.", path.display(), MAX_BYTES >> 30);
    }
    let text = std::fs::read_to_string(path).map_err(|error| io_error(path, error))?;
    let snapshot = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    snapshot.map_err(|error| io_error(path, format_args!("this is not a snapshot from `policy export` ({error})")))
}
