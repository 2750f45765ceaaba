//! Which features a table's protocol names, and which protocols may be written to.

use super::fields::{DEFAULT, GENERATED, TYPE_CHANGES, unknown_change};
use super::identity;
use super::properties::{COMMIT_TIMES, SHREDDING, TYPE_WIDENING};
use super::row_ids::ROW_TRACKING;
use std::collections::BTreeSet;

use deltalake::kernel::{DataType, Metadata, Protocol, StructType, contains_timestampntz};
use deltalake::{DeltaResult, DeltaTableError};
use lakewarden_policies::{Result, bail};
use serde_json::{Value, json};

use super::properties::{APPEND_ONLY, CHANGE_FEED, CHECKPOINT_POLICY, CHECKPOINT_PROTECTION, DELETION_VECTORS};
use crate::delta::metadata::CONSTRAINT_PREFIX;
use crate::delta::properties::is_retention;
use crate::delta::snapshot::{DeltaFolder, DeltaSnapshot};
use crate::source::TableSnapshot;

/// From these versions on, a protocol lists its features.
pub(crate) const LISTING_READER: i32 = 3;
pub(crate) const LISTING_WRITER: i32 = 7;
pub(crate) const COLUMN_MAPPING: &str = "columnMapping";
/// Each that is read and written, with the lowest reader and writer versions that have it.
pub(crate) const FEATURES: [(&str, i32, i32); 19] = [
    ("appendOnly", 1, 2),
    ("invariants", 1, 2),
    ("checkConstraints", 1, 3),
    ("changeDataFeed", 1, 4),
    ("generatedColumns", 1, 4),
    (COLUMN_MAPPING, 2, 5),
    ("identityColumns", 1, 6),
    ("allowColumnDefaults", 1, LISTING_WRITER),
    ("clustering", 1, LISTING_WRITER),
    ("domainMetadata", 1, LISTING_WRITER),
    ("inCommitTimestamp", 1, LISTING_WRITER),
    ("rowTracking", 1, LISTING_WRITER),
    ("deletionVectors", LISTING_READER, LISTING_WRITER),
    ("timestampNtz", LISTING_READER, LISTING_WRITER),
    ("typeWidening", LISTING_READER, LISTING_WRITER),
    ("v2Checkpoint", LISTING_READER, LISTING_WRITER),
    ("vacuumProtocolCheck", LISTING_READER, LISTING_WRITER),
    ("variantShredding", LISTING_READER, LISTING_WRITER),
    ("variantType", LISTING_READER, LISTING_WRITER),
];
/// Those whose `-preview` has the same rules.
const PREVIEWED: [&str; 4] = ["inCommitTimestamp", "typeWidening", "variantShredding", "variantType"];

const RESTING_ON: [(&str, &str); 3] =
    [("clustering", "domainMetadata"), ("rowTracking", "domainMetadata"), ("variantShredding", "variantType")];

/// The least that a protocol must have.
#[derive(Default)]
pub(crate) struct Needs {
    pub(crate) reader: i32,
    pub(crate) writer: i32,
    pub(crate) features: BTreeSet<&'static str>,
}

fn listed(protocol: &Protocol, list: &str) -> BTreeSet<String> {
    let protocol = json!(protocol);
    let names = protocol.get(list).and_then(Value::as_array).into_iter().flatten();
    names.filter_map(Value::as_str).map(str::to_owned).collect()
}

/// Those that it lists, or that its versions imply.
pub(crate) fn features(protocol: &Protocol) -> BTreeSet<String> {
    let (reader, writer) = (protocol.min_reader_version(), protocol.min_writer_version());
    if writer >= LISTING_WRITER {
        return listed(protocol, "writerFeatures");
    }
    FEATURES
        .into_iter()
        .filter(|feature| feature.1 <= reader && feature.2 <= writer)
        .map(|feature| feature.0.to_owned())
        .collect()
}

fn final_name(feature: &str) -> &str {
    feature.strip_suffix("-preview").filter(|name| PREVIEWED.contains(name)).unwrap_or(feature)
}

pub(crate) fn has_feature(protocol: &Protocol, name: &str) -> bool {
    features(protocol).iter().any(|own| final_name(own) == name)
}

pub(crate) fn is_on(metadata: &Metadata, flag: &str) -> bool {
    metadata.configuration().get(flag).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Spark counts `NOT NULL` among them.
fn has_invariants(schema: &StructType) -> bool {
    fn holds_any(data_type: &DataType) -> bool {
        match data_type {
            DataType::Struct(fields) => has_invariants(fields),
            DataType::Array(array) => holds_any(&array.element_type),
            DataType::Map(map) => holds_any(&map.key_type) || holds_any(&map.value_type),
            _ => false,
        }
    }
    schema
        .fields()
        .any(|field| !field.nullable || field.metadata.contains_key("delta.invariants") || holds_any(field.data_type()))
}

impl Needs {
    /// Column mapping is left to the caller: a property that no protocol has backed must stay without effect.
    pub(crate) fn and_those_of(mut self, metadata: &Metadata) -> DeltaResult<Self> {
        let (schema, properties) = (metadata.parse_schema()?, metadata.configuration());
        let has_key = |key: &str| schema.fields().any(|field| field.metadata.contains_key(key));
        let used = [
            ("identityColumns", has_key(identity::START)),
            ("allowColumnDefaults", has_key(DEFAULT)),
            ("inCommitTimestamp", is_on(metadata, COMMIT_TIMES)),
            ("rowTracking", is_on(metadata, ROW_TRACKING)),
            ("typeWidening", is_on(metadata, TYPE_WIDENING)),
            ("variantShredding", is_on(metadata, SHREDDING)),
            ("variantType", metadata.schema_string().replace(' ', "").contains("ype\":\"variant\"")),
            ("appendOnly", is_on(metadata, APPEND_ONLY)),
            ("invariants", has_invariants(&schema)),
            ("checkConstraints", properties.keys().any(|key| key.starts_with(CONSTRAINT_PREFIX))),
            ("changeDataFeed", is_on(metadata, CHANGE_FEED)),
            ("generatedColumns", has_key(GENERATED)),
            ("deletionVectors", is_on(metadata, DELETION_VECTORS)),
            ("timestampNtz", contains_timestampntz(schema.fields())),
            ("v2Checkpoint", properties.get(CHECKPOINT_POLICY).is_some_and(|policy| policy == "v2")),
        ];
        self.features.extend(used.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature)));
        Ok(self)
    }

    /// The lowest protocol that meets them and keeps all of `old`, which is `None` for a new table.
    pub(crate) fn protocol(&self, old: Option<&Protocol>) -> DeltaResult<Protocol> {
        let Some(old) = old else {
            let first = serde_json::from_value(json!({"minReaderVersion": 1, "minWriterVersion": 2}))?;
            return self.protocol(Some(&first));
        };
        let (mut all, before) = (features(old), (old.min_reader_version(), old.min_writer_version()));
        let (mut reader, mut writer, count) = (before.0.max(self.reader), before.1.max(self.writer), all.len());
        for (name, least_reader, least_writer) in FEATURES {
            let is_implied = |(own, basis): &(&str, &str)| *basis == name && self.features.contains(own);
            if (self.features.contains(name) || RESTING_ON.iter().any(is_implied)) && !has_feature(old, name) {
                all.insert(name.to_owned());
                (reader, writer) = (reader.max(least_reader), writer.max(least_writer));
            }
        }
        if reader >= LISTING_READER {
            writer = writer.max(LISTING_WRITER);
        }
        if (reader, writer) == before && all.len() == count {
            return Ok(old.clone());
        }
        let mut for_readers = listed(old, "readerFeatures");
        let binds_readers = FEATURES.into_iter().filter(|feature| feature.1 > 1 && all.contains(feature.0));
        for_readers.extend(binds_readers.map(|feature| feature.0.to_owned()));
        Ok(serde_json::from_value(json!({
            "minReaderVersion": reader,
            "minWriterVersion": writer,
            "readerFeatures": (reader == LISTING_READER).then_some(for_readers),
            "writerFeatures": (writer == LISTING_WRITER).then_some(all),
        }))?)
    }
}

impl DeltaFolder {
    pub(crate) fn require_readable(&self, protocol: &Protocol, metadata: &Metadata) -> Result<()> {
        self.require_known(
            "reader",
            protocol.min_reader_version(),
            LISTING_READER,
            listed(protocol, "readerFeatures"),
        )?;
        let schema = Some(metadata.schema_string()).filter(|text| text.contains(TYPE_CHANGES));
        match schema.and_then(|text| unknown_change(&mut serde_json::from_str(text).ok()?)) {
            Some(change) => {
                Err(self
                    .failed(DeltaTableError::Generic(format!("a type was changed {change}, which is no widening."))))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn require_writable(&self, protocol: &Protocol) -> Result<()> {
        let mut features = listed(protocol, "writerFeatures");
        // It asks only that no file of the log is removed, which `keeps_whole_log` sees to.
        features.remove("checkpointProtection");
        self.require_known("writer", protocol.min_writer_version(), LISTING_WRITER, features)
    }

    fn require_known(&self, role: &str, version: i32, latest: i32, mut features: BTreeSet<String>) -> Result<()> {
        features.retain(|name| FEATURES.iter().all(|(known, ..)| *known != final_name(name)));
        let cause = match features.into_iter().collect::<Vec<_>>().join(", ") {
            _ if version > latest => {
                format!("it needs {role} version {version}, and {latest} is the latest that is known.")
            }
            names if names.is_empty() => return Ok(()),
            names => format!("a {role} must support {names}, and Lakewarden does not."),
        };
        Err(self.failed(DeltaTableError::Generic(cause)))
    }
}

impl DeltaSnapshot {
    /// For what changes a table's folder without a `Write`. An unknown feature may keep files that the log does not name.
    pub fn require_writable(&self) -> Result<()> {
        self.folder.require_writable(self.snapshot.protocol())
    }

    /// A restore keeps this version's protocol, from which another writer may have dropped a feature.
    pub fn require_restorable(&self, earlier: &Self) -> Result<()> {
        earlier.require_writable()?;
        let (now, then) = (features(self.snapshot.protocol()), earlier.snapshot.protocol());
        let used =
            Needs::default().and_those_of(earlier.snapshot.metadata()).map_err(|error| self.folder.failed(error))?;
        // Earlier releases left these two out when they raised a protocol.
        let used = used.features.into_iter().filter(|name| !["appendOnly", "invariants"].contains(name));
        let mapping = earlier.columns.is_mapped().then_some(COLUMN_MAPPING);
        let mut needed = used.chain(mapping).map(str::to_owned).chain(listed(then, "readerFeatures"));
        let protection = |table: &Self| table.snapshot.metadata().configuration().get(CHECKPOINT_PROTECTION).cloned();
        if let Some(dropped) = needed.find(|name| features(then).contains(name) && !now.contains(name)) {
            bail!(DeltaError, "Version {} needs the feature {dropped}, which was dropped since.", earlier.version());
        } else if protection(self) != protection(earlier) {
            bail!(DeltaError, "Version {} is from before a feature was dropped from the table.", earlier.version());
        }
        Ok(())
    }

    /// Whether no expired file of the log may be removed: some are protected, or their retention cannot be read.
    pub(crate) fn keeps_whole_log(&self) -> bool {
        let unread = &self.snapshot.table_properties().unknown_properties;
        self.snapshot.metadata().configuration().get(CHECKPOINT_PROTECTION).is_some_and(|version| version != "0")
            || unread.keys().any(|key| is_retention(key))
    }
}
