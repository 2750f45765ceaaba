//! The `delta.` properties that a statement may set. Each is honoured, and any other is refused.

use std::collections::BTreeMap;

use lakewarden_policies::{Result, bail};

use super::protocol::{COLUMN_MAPPING, FEATURES, LISTING_READER, LISTING_WRITER, Needs};
use crate::delta::metadata::CONSTRAINT_PREFIX;
use crate::delta::snapshot::DeltaSnapshot;
use crate::source::TableSnapshot;

pub(crate) const APPEND_ONLY: &str = "delta.appendOnly";
pub const AUTO_COMPACT: &str = "delta.autoOptimize.autoCompact";
pub(crate) const CHANGE_FEED: &str = "delta.enableChangeDataFeed";
pub(crate) const CHECKPOINT_POLICY: &str = "delta.checkpointPolicy";
pub(crate) const CHECKPOINT_PROTECTION: &str = "delta.requireCheckpointProtectionBeforeVersion";
pub(crate) const CODEC: &str = "delta.parquet.compression.codec";
pub(crate) const COMMIT_TIMES: &str = "delta.enableInCommitTimestamps";
pub(crate) const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub(crate) const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub(crate) const ISOLATION_LEVEL: &str = "delta.isolationLevel";
pub(crate) const LOG_RETENTION: &str = "delta.logRetentionDuration";
pub(crate) const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub(crate) const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub(crate) const SHREDDING: &str = "delta.enableVariantShredding";
pub(crate) const TYPE_WIDENING: &str = "delta.enableTypeWidening";
pub(crate) const STATISTICS_COLUMNS: &str = "delta.dataSkippingStatsColumns";
const FEATURE_PREFIX: &str = "delta.feature.";
const READER_VERSION: &str = "delta.minReaderVersion";
const WRITER_VERSION: &str = "delta.minWriterVersion";

/// With the hours of each. A second or a minute counts as none.
const UNITS: [(&str, u64); 5] = [("second", 0), ("minute", 0), ("hour", 1), ("day", 24), ("week", 168)];
/// 100,000 years. Far more cannot be taken from a date.
const MAX_RETENTION_HOURS: u64 = 876_600_000;

enum Takes {
    OneOf(&'static [&'static str]),
    /// Its other values ask for something that is not done here.
    Only(&'static str),
    Number(i64, i64),
    Retention,
    Text,
}

const FLAG: Takes = Takes::OneOf(&["true", "false"]);
const OFF: Takes = Takes::Only("false");

const KNOWN: &[(&str, Takes)] = &[
    (APPEND_ONLY, FLAG),
    (CHANGE_FEED, FLAG),
    (CHECKPOINT_POLICY, Takes::OneOf(&["classic", "v2"])),
    (CODEC, Takes::OneOf(&["none", "uncompressed", "snappy", "gzip", "zstd"])),
    (COMMIT_TIMES, FLAG),
    (DELETION_VECTORS, FLAG),
    (FILE_RETENTION, Takes::Retention),
    (ISOLATION_LEVEL, Takes::OneOf(&["WriteSerializable", "Serializable"])),
    (LOG_RETENTION, Takes::Retention),
    (MAPPING_MODE, Takes::OneOf(&["none", "name", "id"])),
    (READER_VERSION, Takes::Number(1, LISTING_READER as i64)),
    (STATISTICS_COLUMNS, Takes::Text),
    (WRITER_VERSION, Takes::Number(1, LISTING_WRITER as i64)),
    (AUTO_COMPACT, FLAG),
    // Every write fills one file for each partition before it starts another.
    ("delta.autoOptimize.optimizeWrite", FLAG),
    ("delta.checkpoint.writeStatsAsJson", Takes::Only("true")),
    ("delta.checkpoint.writeStatsAsStruct", OFF),
    ("delta.checkpointInterval", Takes::Number(1, i32::MAX as i64)),
    ("delta.dataSkippingNumIndexedCols", Takes::Number(-1, i32::MAX as i64)),
    ("delta.enableExpiredLogCleanup", FLAG),
    ("delta.enableIcebergCompatV1", OFF),
    ("delta.enableIcebergCompatV2", OFF),
    ("delta.enableIcebergCompatV3", OFF),
    (super::row_ids::ROW_TRACKING, FLAG),
    (TYPE_WIDENING, FLAG),
    // It allows a writer to shred, and obliges none.
    (SHREDDING, FLAG),
    ("delta.randomizeFilePrefixes", OFF),
    ("delta.targetFileSize", Takes::Number(1, i64::MAX)),
];

/// Whether it says how long earlier versions stay.
pub fn is_retention(key: &str) -> bool {
    [FILE_RETENTION, LOG_RETENTION].iter().any(|known| known.eq_ignore_ascii_case(key))
}

/// Whether `TBLPROPERTIES` takes it. Delta keeps others for itself.
pub fn is_settable(key: &str) -> bool {
    after("delta.", key).is_none()
        || after(FEATURE_PREFIX, key).is_some()
        || KNOWN.iter().any(|(known, _)| is_same_key(known, key))
}

fn after<'a>(prefix: &str, key: &'a str) -> Option<&'a str> {
    key.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// Delta's own keys have no letter case, and others do.
pub(crate) fn is_same_key(one: &str, other: &str) -> bool {
    one == other || (after("delta.", one).is_some() && one.eq_ignore_ascii_case(other))
}

/// Fails for a key whose removal would not do what it seems to.
pub(crate) fn require_removable(key: &str, is_stored: bool) -> Result<()> {
    let is_protocol = after(FEATURE_PREFIX, key).is_some()
        || [READER_VERSION, WRITER_VERSION].iter().any(|known| is_same_key(known, key));
    let is_kept = ["delta.columnMapping.", "delta.rowTracking.", "delta.inCommitTimestampEnablement"]
        .iter()
        .any(|start| after(start, key).is_some());
    if (is_protocol && !is_stored) || is_kept || is_same_key(CHECKPOINT_PROTECTION, key) {
        bail!(UnsupportedStatement, "The property {key} belongs to the table's protocol, which is never lowered.");
    }
    Ok(())
}

impl Takes {
    /// In the one spelling that every Delta library reads. They ignore any other, which would shorten a retention.
    fn spelled(&self, key: &str, value: &str) -> Result<String> {
        let value = value.trim();
        Ok(match self {
            Self::OneOf(words) => match words.iter().find(|word| word.eq_ignore_ascii_case(value)) {
                Some(word) => (*word).to_owned(),
                None => bail!(InvalidArgument, "The property {key} is {}.", words.join(" or ")),
            },
            Self::Only(word) if word.eq_ignore_ascii_case(value) => (*word).to_owned(),
            Self::Only(word) => bail!(UnsupportedStatement, "The property {key} is supported only as {word}."),
            Self::Number(least, most) => match value.parse::<i64>() {
                Ok(number) if (*least..=*most).contains(&number) => number.to_string(),
                _ => bail!(InvalidArgument, "The property {key} is a whole number from {least} to {most}."),
            },
            Self::Retention => match retention(&value.to_lowercase()) {
                Some(interval) => interval,
                None => {
                    bail!(InvalidArgument, "The property {key} is a number and a unit up to weeks, such as '30 days'.")
                }
            },
            Self::Text => value.to_owned(),
        })
    }
}

fn retention(text: &str) -> Option<String> {
    let words: Vec<_> = text.trim_start_matches("interval").split_whitespace().collect();
    let [number, unit] = words.as_slice() else { return None };
    let (_, hours) = UNITS.into_iter().find(|(name, _)| *name == unit.strip_suffix('s').unwrap_or(unit))?;
    let number = u64::from(number.parse::<u32>().ok()?);
    (number * hours <= MAX_RETENTION_HOURS).then(|| format!("interval {number} {unit}"))
}

/// Those to store, and what the others ask of the protocol.
pub(crate) fn checked(properties: BTreeMap<String, String>) -> Result<(BTreeMap<String, String>, Needs)> {
    let (mut stored, mut needs) = (BTreeMap::new(), Needs::default());
    for (key, value) in properties {
        let (key, value) = if let Some((known, takes)) = KNOWN.iter().find(|(known, _)| is_same_key(known, &key)) {
            ((*known).to_owned(), takes.spelled(known, &value)?)
        } else if let Some(name) = after(FEATURE_PREFIX, &key) {
            let Some((feature, ..)) =
                FEATURES.into_iter().find(|feature| feature.0.eq_ignore_ascii_case(name.trim_end_matches("-preview")))
            else {
                bail!(UnsupportedStatement, "The feature of the property {key} is not supported.")
            };
            Takes::OneOf(&["supported", "enabled"]).spelled(&key, &value)?;
            needs.features.insert(feature);
            continue;
        } else if let Some(name) = after(CONSTRAINT_PREFIX, &key) {
            (format!("{CONSTRAINT_PREFIX}{name}"), value)
        } else if after("delta.", key.trim_start()).is_some() {
            bail!(UnsupportedStatement, "The property {key} is not supported, and other engines would act on it.")
        } else {
            (key, value)
        };
        if stored.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
            bail!(InvalidArgument, "The property {key} is given twice.");
        }
    }
    let mut version = |key: &str| stored.remove(key).and_then(|number| number.parse::<i32>().ok()).unwrap_or_default();
    (needs.reader, needs.writer) = (version(READER_VERSION), version(WRITER_VERSION));
    if needs.reader == 2 || stored.get(MAPPING_MODE).is_some_and(|mode| mode != "none") {
        needs.features.insert(COLUMN_MAPPING);
    }
    Ok((stored, needs))
}

impl DeltaSnapshot {
    /// Adopting a table writes nothing, so it must have each `delta.` property that the statement gives.
    pub fn require_properties(&self, given: &BTreeMap<String, String>) -> Result<()> {
        let (own, protocol) = (self.properties(), self.snapshot.protocol());
        let is_new = |(key, value): &(&String, &String)| {
            after("delta.", key).is_some()
                && !own.iter().any(|(name, text)| is_same_key(key, name) && value.eq_ignore_ascii_case(text))
        };
        let (stored, needs) =
            checked(given.iter().filter(is_new).map(|(key, value)| (key.clone(), value.clone())).collect())?;
        if stored.iter().any(|entry| is_new(&entry))
            || needs.protocol(Some(protocol)).map_err(|error| self.folder.failed(error))? != *protocol
        {
            bail!(
                InvalidArgument,
                "That folder holds a Delta table with other properties. Adopt it, and then SET TBLPROPERTIES."
            );
        }
        Ok(())
    }
}
