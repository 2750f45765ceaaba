//! Delta tables that another writer has changed, broken or aimed at other files.

use std::path::PathBuf;

use lakewarden_engine::ErrorClass;
use serde_json::{Value, json};

use crate::lake::Lake;

/// Ann owns nothing and reads `t`, with `ssn` masked. `secret` lies beside it.
fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann; CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE t LOCATION '$DATA/t' AS SELECT 1 AS id, 'mine' AS ssn;
         CREATE TABLE secret LOCATION '$DATA/secret' AS SELECT 2 AS id, 'theirs' AS ssn;
         CREATE FUNCTION hide(v STRING) RETURN IF(is_member('admins'), v, '*');
         ALTER TABLE t ALTER COLUMN ssn SET MASK hide; GRANT SELECT ON t TO ann",
    );
    lake
}

pub(crate) fn first_commit(lake: &Lake, table: &str, action: &str) -> Value {
    let text = std::fs::read_to_string(lake.path(&format!("data/{table}/_delta_log/{:020}.json", 0))).unwrap();
    text.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .find(|line| line.get(action).is_some())
        .unwrap()
}

pub(crate) fn commit(lake: &Lake, version: u64, action: impl ToString) -> PathBuf {
    let path = lake.path(&format!("data/t/_delta_log/{version:020}.json"));
    std::fs::write(&path, action.to_string()).unwrap();
    path
}

#[test]
fn a_log_cannot_name_a_file_outside_its_folder() {
    let lake = lake();
    let mut add = first_commit(&lake, "secret", "add");
    let file = add["add"]["path"].as_str().unwrap().to_owned();
    let absolute = lake.path("data/secret").join(&file);
    std::os::unix::fs::symlink(&absolute, lake.path("data/t/link.parquet")).unwrap();
    std::os::unix::fs::symlink(lake.path("data/secret"), lake.path("data/t/folder")).unwrap();
    std::fs::copy(&absolute, lake.path("data/t/copy.parquet")).unwrap();
    let absolute = absolute.display();
    let read = "SELECT t.ssn FROM t, secret ORDER BY 1";
    let outside = [format!("../secret/{file}"), format!("%2e%2e/secret/{file}"), format!("..%2fsecret%2f{file}")];
    let linked =
        [absolute.to_string(), format!("file://{absolute}"), "link.parquet".to_owned(), format!("folder/{file}")];
    for path in outside.into_iter().chain(linked) {
        add["add"]["path"] = json!(path);
        commit(&lake, 1, &add);
        assert!(lake.run("admin", read).is_err(), "{path}");
    }
    add["add"]["path"] = json!("copy.parquet");
    commit(&lake, 1, &add);
    assert_eq!(lake.admin(read), ["mine", "theirs"]);
}

#[test]
fn renaming_a_masked_column_from_outside_closes_the_table() {
    let lake = lake();
    commit(&lake, 1, first_commit(&lake, "t", "metaData").to_string().replace("ssn", "plain"));
    assert_eq!(lake.run("ann", "SELECT * FROM t").unwrap_err().class, ErrorClass::InvalidPolicy);
    lake.admin("ALTER TABLE t ALTER COLUMN plain SET MASK hide; ALTER TABLE t ALTER COLUMN ssn DROP MASK");
    assert_eq!(lake.run("ann", "SELECT * FROM t").unwrap(), ["1 *"]);
}

#[test]
fn an_unknown_table_feature_is_refused_by_name() {
    let lake = lake();
    let features = ["timeMachine"];
    let protocol =
        json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
    commit(&lake, 1, json!({ "protocol": protocol }));
    let error = lake.run("admin", "SELECT * FROM t").unwrap_err();
    assert!(error.class == ErrorClass::DeltaError && error.message.contains("timeMachine"), "{error}");
}

#[test]
fn a_broken_log_is_an_error_that_a_restricted_reader_learns_nothing_from() {
    let lake = lake();
    for (version, text) in
        [(1, r#"{"add": {"path": ["hidden value"]"#), (1, r#"{"protocol": "hidden value"}"#), (3, "{}")]
    {
        let path = commit(&lake, version, text);
        assert!(lake.run("admin", "SELECT * FROM t").is_err(), "{text}");
        assert!(!lake.run("ann", "SELECT * FROM t").unwrap_err().message.contains("hidden value"));
        std::fs::remove_file(path).unwrap();
    }
}

#[test]
fn a_failed_insert_leaves_no_file() {
    let lake = lake();
    let files = || lake.path("data/t").read_dir().unwrap().count();
    let before = files();
    lake.run("admin", "INSERT INTO t SELECT 1 DIV (id - 99999), 'x' FROM range(100000)").unwrap_err();
    assert_eq!((files(), lake.admin("SELECT count(*) FROM t")), (before, vec!["1".to_owned()]));
}

#[test]
fn renaming_a_column_that_a_rule_reads_closes_the_table() {
    for (scope, applies_again) in [("== Table::\"main.default.t\"", false), ("in Catalog::\"main\"", true)] {
        let lake = lake();
        let rule = format!(
            "@id(\"r\") forbid (principal, action == Action::\"read_row\", resource {scope}) when {{ context.row has id }};"
        );
        let files = [("r.cedar", rule.as_str()), ("t.toml", "tags.'main.default.t'.k = 'v'")];
        lake.apply(&files).unwrap();
        assert!(lake.run("ann", "SELECT * FROM t").unwrap().is_empty());
        commit(&lake, 1, first_commit(&lake, "t", "metaData").to_string().replace(r#"\"id\""#, r#"\"key\""#));
        assert_eq!(lake.apply(&files).is_ok(), applies_again);
        assert_eq!(lake.run("ann", "SELECT * FROM t").unwrap_err().class, ErrorClass::InvalidPolicy);
    }
}

#[test]
fn a_file_is_removed_however_its_writer_spelled_its_name() {
    for (folder, spelled) in [("p=é", "p=é"), ("p=a", "p%3D%61")] {
        let lake = lake();
        let mut add = first_commit(&lake, "t", "add");
        let file = add["add"]["path"].as_str().unwrap().to_owned();
        std::fs::create_dir(lake.path("data/t").join(folder)).unwrap();
        std::fs::copy(lake.path("data/t").join(&file), lake.path("data/t").join(folder).join(&file)).unwrap();
        add["add"]["path"] = json!(format!("{spelled}/{file}"));
        commit(&lake, 1, &add);
        let script = "OPTIMIZE t; RESTORE t TO VERSION AS OF 1; UPDATE t SET id = id + 1; SELECT id FROM t";
        assert_eq!(lake.admin(script), ["2", "2"], "{spelled}");
        assert_eq!(lake.admin("SELECT id FROM t VERSION AS OF 2"), ["1", "1"], "{spelled}");
    }
}

#[test]
fn files_of_the_same_name_size_and_time_in_two_tables_keep_their_own_footers() {
    let lake = Lake::new();
    lake.admin(
        "CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE a LOCATION '$DATA/a' AS SELECT id + 10 AS n FROM range(3);
         CREATE TABLE t LOCATION '$DATA/t' AS SELECT id + 20 AS n FROM range(3)",
    );
    let [ours, mut twin] = ["a", "t"].map(|table| first_commit(&lake, table, "add"));
    assert_eq!(ours["add"]["size"], twin["add"]["size"]);
    let [name, old_name] = [&ours, &twin].map(|add| add["add"]["path"].as_str().unwrap().to_owned());
    std::fs::rename(lake.path("data/t").join(&old_name), lake.path("data/t").join(&name)).unwrap();
    (twin["add"]["path"], twin["add"]["modificationTime"]) = (json!(name), ours["add"]["modificationTime"].clone());
    commit(&lake, 1, format!("{twin}\n{}", json!({"remove": {"path": old_name, "dataChange": true}})));
    // The join reads one side to its end before the other.
    let both = "SELECT a.n, t.n FROM a, t WHERE a.n = 11 AND t.n = 21";
    assert_eq!([lake.admin(both), lake.admin(both)], [["11 21"], ["11 21"]]);
    assert_eq!(
        lake.admin(&format!("CREATE TABLE pairs (a INT, t INT); INSERT INTO pairs {both}; SELECT * FROM pairs")),
        ["11 21"]
    );
}
