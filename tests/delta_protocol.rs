//! Delta's protocol versions, features and properties, and the times and changes of versions.

use std::time::{Duration, SystemTime};

use lakewarden_engine::ErrorClass;
use serde_json::{Value, json};

use crate::delta_logs::{commit, first_commit};
use crate::lake::Lake;

pub(crate) fn lake(script: &str) -> Lake {
    let lake = Lake::new();
    lake.admin(&format!("CREATE EXTERNAL LOCATION l URL '$DATA'; {script}"));
    lake
}

fn log_files(lake: &Lake) -> Vec<std::path::PathBuf> {
    let mut files: Vec<_> =
        lake.path("data/t/_delta_log").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

/// Those of one kind in all of `t`'s commits, the oldest first.
pub(crate) fn actions(lake: &Lake, kind: &str) -> Vec<Value> {
    let commits = log_files(lake).into_iter().filter(|file| file.extension().is_some_and(|end| end == "json"));
    let text: Vec<_> = commits.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let lines = text.iter().flat_map(|text| text.lines()).map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter_map(|line| line.get(kind).cloned()).collect()
}

/// Its versions, its reader features and its writer features.
fn protocol(lake: &Lake) -> String {
    let protocol = actions(lake, "protocol").pop().unwrap();
    let list = |key: &str| {
        let names = protocol[key].as_array().into_iter().flatten();
        names.map(|name| name.as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let (reader, writer) = (&protocol["minReaderVersion"], &protocol["minWriterVersion"]);
    format!("{reader} {writer} [{}] [{}]", list("readerFeatures"), list("writerFeatures"))
}

/// The actions by which another writer gives `t` these writer features and properties.
fn redefined(lake: &Lake, features: &[&str], properties: Value) -> String {
    let mut metadata = first_commit(lake, "t", "metaData");
    metadata["metaData"]["configuration"] = properties;
    let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features});
    format!("{}\n{metadata}", json!({ "protocol": protocol }))
}

const TWO_FILES: &str = "CREATE TABLE t LOCATION '$DATA/t' AS SELECT 1 AS id; INSERT INTO t VALUES (2)";

#[test]
fn a_protocol_names_each_feature_that_the_table_uses() {
    let create = |columns: &str, properties: &str| {
        format!("CREATE OR REPLACE TABLE t ({columns}) LOCATION '$DATA/t' TBLPROPERTIES (a = 1 {properties})")
    };
    let set = |properties: &str| format!("{}; ALTER TABLE t SET TBLPROPERTIES ({properties})", create("id INT", ""));
    let zoneless = "3 7 [timestampNtz] [appendOnly invariants timestampNtz]";
    for (script, expected) in [
        (create("id INT NOT NULL", ""), "1 2 [] []"),
        (create("id INT NOT NULL, at TIMESTAMP_NTZ", ""), zoneless),
        (create("m MAP<INT, ARRAY<TIMESTAMP_NTZ>>", ""), zoneless),
        (create("id INT NOT NULL", "") + "; ALTER TABLE t ADD COLUMN at TIMESTAMP_NTZ", zoneless),
        (create("id INT", "") + "; " + &create("at TIMESTAMP_NTZ", "") + "; " + &create("id INT", ""), zoneless),
        (create("id INT, CONSTRAINT c CHECK (id > 0)", ""), "1 3 [] []"),
        (create("id INT", ", 'DELTA.Constraints.c' = 'id > 0'"), "1 3 [] []"),
        (
            create("id INT, at TIMESTAMP_NTZ", ", delta.enableChangeDataFeed = true")
                + "; ALTER TABLE t ADD CHECK (id > 0)",
            "3 7 [timestampNtz] [appendOnly changeDataFeed checkConstraints invariants timestampNtz]",
        ),
        (create("id INT", ", delta.columnMapping.mode = 'ID', delta.minReaderVersion = 2"), "2 5 [] []"),
        (
            create("at TIMESTAMP_NTZ", ", delta.columnMapping.mode = 'name'"),
            "3 7 [columnMapping timestampNtz] [appendOnly columnMapping invariants timestampNtz]",
        ),
        (set("DELTA.ENABLECHANGEDATAFEED = 'True'"), "1 4 [] []"),
        (set("delta.enableDeletionVectors = true"), "3 7 [deletionVectors] [appendOnly deletionVectors invariants]"),
        (set("delta.checkpointPolicy = 'V2'"), "3 7 [v2Checkpoint] [appendOnly invariants v2Checkpoint]"),
        (set("delta.feature.TIMESTAMPNTZ = 'supported'"), zoneless),
        (set("delta.minWriterVersion = 7"), "1 7 [] [appendOnly invariants]"),
        (set("delta.minReaderVersion = 3"), "3 7 [] [appendOnly invariants]"),
        (set("delta.minWriterVersion = 1, delta.enableRowTracking = false"), "1 2 [] []"),
    ] {
        let lake = lake(&script);
        assert_eq!(protocol(&lake), expected, "{script}");
        let shown = lake.admin("SHOW TBLPROPERTIES t").concat().to_lowercase();
        assert!(!shown.contains("delta.min") && !shown.contains("delta.feature"), "{shown}");
        assert!(shown.matches("delta.constraints.c ").count() <= 1, "{shown}");
    }
}

#[test]
fn a_change_adds_the_features_that_a_protocol_left_out() {
    let lake = lake("CREATE TABLE t (id INT) LOCATION '$DATA/t'");
    commit(&lake, 1, redefined(&lake, &[], json!({"delta.enableIcebergCompatV2": "true"})));
    lake.admin("INSERT INTO t VALUES (1); ALTER TABLE t ALTER COLUMN id SET NOT NULL");
    assert_eq!(protocol(&lake), "1 7 [] [invariants]");
    lake.admin("ALTER TABLE t SET TBLPROPERTIES (delta.appendOnly = true)");
    assert_eq!(protocol(&lake), "1 7 [] [appendOnly invariants]");
    lake.admin("ALTER TABLE t UNSET TBLPROPERTIES (delta.enableicebergcompatv2)");
    assert_eq!(lake.admin("SHOW TBLPROPERTIES t"), ["delta.appendOnly true"]);
}

#[test]
fn a_property_that_would_not_be_honoured_is_refused() {
    let lake = lake("CREATE TABLE t (at TIMESTAMP_NTZ) LOCATION '$DATA/t'");
    for (key, value) in [
        ("delta.enableRowTracking", "maybe"),
        ("delta.inCommitTimestampEnablementVersion", "0"),
        ("delta.enableIcebergCompatV2", "true"),
        ("delta.universalFormat.enabledFormats", "iceberg"),
        ("delta.checkpointPolicy", "v3"),
        ("delta.feature.catalogManaged", "supported"),
        ("delta.feature.appendOnly", "no"),
        ("delta.minReaderVersion", "4"),
        ("delta.minWriterVersion", "8"),
        ("delta.columnMapping.maxColumnId", "1"),
        ("delta.dataSkippingStatsColumns", "missing"),
        ("delta.logRetentionDuration", "4000000000 weeks"),
        ("delta.requireCheckpointProtectionBeforeVersion", "1"),
        ("delta.timeMachine", "on"),
    ] {
        for key in [key.to_owned(), key.to_uppercase()] {
            let clause = format!("TBLPROPERTIES ('{key}' = '{value}')");
            for start in ["ALTER TABLE t SET", "CREATE TABLE u (id INT)", "CREATE OR REPLACE TABLE t (id INT)"] {
                let error = lake.run("admin", &format!("{start} {clause}")).unwrap_err();
                assert!(
                    matches!(error.class, ErrorClass::UnsupportedStatement | ErrorClass::InvalidArgument),
                    "{error}"
                );
            }
        }
    }
    lake.run("admin", "ALTER TABLE t UNSET TBLPROPERTIES (delta.feature.timestampNtz)").unwrap_err();
    assert_eq!(log_files(&lake).len(), 1);
}

#[test]
fn an_adopted_table_must_have_the_properties_that_are_given() {
    let lake = lake("CREATE TABLE t (id INT) LOCATION '$DATA/t' TBLPROPERTIES (delta.appendOnly = true); DROP TABLE t");
    let adopt =
        |properties| lake.run("admin", &format!("CREATE TABLE t LOCATION '$DATA/t' TBLPROPERTIES ({properties})"));
    for properties in ["delta.enableChangeDataFeed = true", "delta.appendOnly = false", "delta.minWriterVersion = 7"] {
        assert_eq!(adopt(properties).unwrap_err().class, ErrorClass::InvalidArgument, "{properties}");
    }
    adopt("delta.appendonly = 'TRUE', delta.minWriterVersion = 2, team = 'hr'").unwrap();
}

#[test]
fn a_table_with_v2_checkpoints_is_read_from_its_checkpoint() {
    let lake = lake(
        "CREATE TABLE t LOCATION '$DATA/t' TBLPROPERTIES (delta.checkpointPolicy = 'v2', delta.checkpointInterval = 1)
         AS SELECT 1 AS id; INSERT INTO t VALUES (2)",
    );
    std::fs::remove_file(&log_files(&lake)[0]).unwrap();
    let checkpoint = std::fs::read(&log_files(&lake)[0]).unwrap();
    assert!(String::from_utf8_lossy(&checkpoint).contains("checkpointMetadata"));
    assert_eq!(lake.admin("INSERT INTO t VALUES (3); SELECT sum(id) FROM t"), ["6"]);
}

#[test]
fn no_statement_writes_to_a_table_whose_protocol_is_unknown() {
    let listing = |feature| json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [feature]});
    for (protocol, cause, is_read) in [
        (json!({"minReaderVersion": 1, "minWriterVersion": 8}), "version 8", true),
        (json!({"minReaderVersion": 4, "minWriterVersion": 2}), "4", false),
        (listing("timeMachine"), "timeMachine", true),
        (listing("icebergCompatV2"), "icebergCompatV2", true),
    ] {
        let lake = lake(&format!("{TWO_FILES}; COPY (SELECT 3 AS id) TO '$DATA/rows.csv'"));
        commit(&lake, 2, json!({ "protocol": protocol }));
        assert_eq!(lake.run("admin", "SELECT * FROM t").is_ok(), is_read);
        for statement in [
            "INSERT INTO t VALUES (3)",
            "UPDATE t SET id = 0",
            "DELETE FROM t",
            "MERGE INTO t USING (SELECT 3 AS id) s ON s.id = t.id WHEN NOT MATCHED THEN INSERT *",
            "COPY INTO t FROM '$DATA/rows.csv'",
            "TRUNCATE TABLE t",
            "CREATE OR REPLACE TABLE t (id INT)",
            "ALTER TABLE t ADD COLUMN n INT",
            "ALTER TABLE t ADD CHECK (id > 0)",
            "ALTER TABLE t SET TBLPROPERTIES (delta.minWriterVersion = 7, a = 1)",
            "RESTORE TABLE t TO VERSION AS OF 0",
            "OPTIMIZE t",
            "VACUUM t",
        ] {
            let error = lake.run("admin", statement).unwrap_err();
            assert!(error.class == ErrorClass::DeltaError && error.message.contains(cause), "{statement}: {error}");
        }
        assert_eq!(log_files(&lake).len(), 3);
    }
}

#[test]
fn a_restore_brings_back_no_version_that_needs_a_dropped_feature() {
    for (property, feature) in [
        ("delta.enableDeletionVectors = true", "deletionVectors"),
        ("delta.constraints.c = 'id > 0'", "checkConstraints"),
    ] {
        let lake = lake(&format!("CREATE TABLE t LOCATION '$DATA/t' TBLPROPERTIES ({property}) AS SELECT 1 AS id"));
        commit(&lake, 1, redefined(&lake, &["invariants"], json!({})));
        let error = lake.run("admin", "RESTORE TABLE t TO VERSION AS OF 0").unwrap_err();
        assert!(error.message.contains(feature), "{error}");
    }
}

#[test]
fn protected_checkpoints_outlast_every_clean_up() {
    const PROTECTION: &str = "delta.requireCheckpointProtectionBeforeVersion";
    let replace = "CREATE OR REPLACE TABLE t TBLPROPERTIES (delta.checkpointInterval = 1) AS SELECT 1 AS id";
    for (before, is_kept) in [("3", true), ("0", false)] {
        let lake = lake(
            "CREATE TABLE t LOCATION '$DATA/t' TBLPROPERTIES (delta.checkpointInterval = 1) AS SELECT 1 AS id;
             INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)",
        );
        let properties = json!({PROTECTION: before, "delta.checkpointInterval": "1"});
        let old = log_files(&lake);
        commit(&lake, 3, redefined(&lake, &["checkpointProtection"], properties));
        for statement in [
            "INSERT INTO t VALUES (4)",
            "OPTIMIZE t",
            "RESTORE TABLE t TO VERSION AS OF 4",
            "VACUUM t",
            replace,
            replace,
        ] {
            for file in log_files(&lake) {
                let long_ago = SystemTime::now() - Duration::from_secs(100 * 86_400);
                std::fs::File::options().write(true).open(file).unwrap().set_modified(long_ago).unwrap();
            }
            lake.admin(statement);
            assert_eq!(old.iter().all(|file| file.exists()), is_kept, "{statement}");
            if !is_kept {
                break;
            }
        }
    }
}

#[test]
fn a_version_is_as_old_as_its_in_commit_timestamp() {
    let lake = lake(
        "CREATE TABLE t LOCATION '$DATA/t' TBLPROPERTIES (delta.enableChangeDataFeed = true) AS SELECT 1 AS id;
         INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)",
    );
    // The first days of 2020 and 2021. Every file is younger, as in a copy.
    let (added, times) = (actions(&lake, "add"), [1_577_836_800_000_i64, 1_609_459_200_000]);
    let properties = json!({
        "delta.enableChangeDataFeed": "true",
        "delta.enableInCommitTimestamps": "true",
        "delta.inCommitTimestampEnablementVersion": "1",
        "delta.inCommitTimestampEnablementTimestamp": times[0].to_string(),
    });
    let timed = |version: usize| {
        let info = json!({"commitInfo": {"timestamp": 5, "inCommitTimestamp": times[version - 1]}});
        format!("{info}\n{}", json!({"add": added[version]}))
    };
    commit(
        &lake,
        1,
        format!("{}\n{}", timed(1), redefined(&lake, &["changeDataFeed", "inCommitTimestamp"], properties)),
    );
    commit(&lake, 2, timed(2));

    let rows_at = |time| lake.run("admin", &format!("SELECT count(*) FROM t TIMESTAMP AS OF '{time}'"));
    assert_eq!([rows_at("2020-01-01").unwrap(), rows_at("2020-12-31").unwrap()], [["2"], ["2"]]);
    assert_eq!([rows_at("2021-01-01").unwrap(), rows_at("2999-01-01").unwrap()], [["3"], ["3"]]);
    assert_eq!(rows_at("2019-12-31").unwrap_err().class, ErrorClass::InvalidArgument);
    assert!(lake.admin("DESCRIBE HISTORY t LIMIT 1")[0].starts_with("2 2021-01-01T00:00:00"));
    let changes =
        |range| lake.admin(&format!("SELECT id, year(_commit_timestamp) FROM table_changes('t', {range}) ORDER BY id"));
    assert_eq!(changes("'2020-01-01'"), ["2 2020", "3 2021"]);
    assert_eq!(changes("'2020-06-01'"), ["3 2021"]);
    assert_eq!(changes("1, '2020-06-01'"), ["2 2020"]);
}

#[test]
fn a_feed_covers_only_versions_that_recorded_it_under_the_same_columns() {
    let switch = |on| format!("ALTER TABLE t SET TBLPROPERTIES (delta.enableChangeDataFeed = {on})");
    let lake = lake(&format!(
        "CREATE TABLE t AS SELECT * FROM VALUES (1), (2), (3), (4) v(id); DELETE FROM t WHERE id = 1; {on};
         DELETE FROM t WHERE id = 2; ALTER TABLE t UNSET TBLPROPERTIES (delta.enableChangeDataFeed);
         DELETE FROM t WHERE id = 3; {on}; ALTER TABLE t ADD COLUMN n INT; DELETE FROM t WHERE id = 4;
         INSERT INTO t VALUES (5, 5); CREATE OR REPLACE TABLE t TBLPROPERTIES (delta.enableChangeDataFeed = true) AS SELECT 'a' AS other",
        on = switch(true)
    ));
    let changes = |range| lake.run("admin", &format!("SELECT id, _change_type FROM table_changes('t', {range})"));
    for range in ["0, 3", "1, 3", "1, 1", "2, 4", "3, 8", "5, 8", "6", "10"] {
        assert_eq!(changes(range).unwrap_err().class, ErrorClass::InvalidArgument, "{range}");
    }
    assert_eq!([changes("2, 3").unwrap(), changes("6, 8").unwrap()], [["2 delete"], ["4 delete"]]);
}

#[test]
fn a_table_with_a_feed_has_none_of_the_feeds_columns() {
    let (lake, feed) = (
        lake("CREATE TABLE fed (id INT) TBLPROPERTIES (delta.enableChangeDataFeed = true)"),
        "TBLPROPERTIES (delta.enableChangeDataFeed = true)",
    );
    for name in ["_change_type", "_COMMIT_VERSION", "_commit_timestamp"] {
        for statement in [
            format!("CREATE TABLE new (id INT, {name} STRING) {feed}"),
            format!("CREATE OR REPLACE TABLE plain (id INT, {name} STRING); ALTER TABLE plain SET {feed}"),
            format!("ALTER TABLE fed ADD COLUMN {name} STRING"),
        ] {
            assert!(lake.run("admin", &statement).unwrap_err().message.contains("the feed adds"), "{statement}");
        }
    }
}

#[test]
fn a_replaced_table_can_have_another_column_mapping() {
    let lake = lake("CREATE TABLE t LOCATION '$DATA/t' AS SELECT 0 AS n");
    let modes = ["name", "none", "id", "name", "none"];
    for mode in modes {
        lake.admin(&format!(
            "CREATE OR REPLACE TABLE t TBLPROPERTIES (delta.columnMapping.mode = '{mode}') AS SELECT n + 1 AS n FROM t"
        ));
    }
    for version in 0..=modes.len() {
        assert_eq!(lake.admin(&format!("SELECT n FROM t VERSION AS OF {version}")), [version.to_string()]);
    }
    assert_eq!(lake.admin("RESTORE t TO VERSION AS OF 1; INSERT INTO t VALUES (7); SELECT sum(n) FROM t"), ["8"]);
}
