//! Policies stay on their columns when another writer renames them, or pads their values.

use lakewarden_engine::ErrorClass;
use serde_json::{Value, json};

use crate::delta_logs::{commit, first_commit};
use crate::lake::Lake;
use crate::portable::ask;

fn lake(properties: &str) -> Lake {
    let lake = Lake::new();
    lake.admin(&format!(
        "CREATE USER ann; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO ann; CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE FUNCTION hide(v STRING) RETURN IF(is_member('admins'), v, '*'); CREATE FUNCTION no_eu(r STRING) RETURN is_member('admins') OR r <> 'EU';
         CREATE TABLE t LOCATION '$DATA/t' {properties} AS SELECT * FROM VALUES ('US', 'raw', 'open'), ('EU', 'raw', 'hidden'), ('EU ', 'raw', 'padded') v(region, ssn, note)"
    ));
    lake
}

fn mapped() -> Lake {
    let lake = lake("TBLPROPERTIES ('delta.columnMapping.mode' = 'name')");
    lake.admin("DELETE FROM t WHERE note = 'padded'");
    lake
}

fn change_fields(lake: &Lake, version: u64, change: impl FnOnce(&mut Vec<Value>)) {
    let mut action = first_commit(lake, "t", "metaData");
    let mut schema: Value = serde_json::from_str(action["metaData"]["schemaString"].as_str().unwrap()).unwrap();
    change(schema["fields"].as_array_mut().unwrap());
    action["metaData"]["schemaString"] = json!(schema.to_string());
    commit(lake, version, action);
}

/// The first three names are those of the table's columns, and any further one is a new column's.
fn rename(lake: &Lake, names: &[&str]) {
    change_fields(lake, 2, |fields| {
        for id in 4..=names.len() {
            let metadata =
                json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("col-{id}")});
            fields.push(json!({"type": "string", "nullable": true, "metadata": metadata}));
        }
        fields.iter_mut().zip(names).for_each(|(field, name)| field["name"] = json!(name));
    });
}

const ATTACH: &str = "ALTER TABLE t ALTER COLUMN ssn SET MASK hide; ALTER TABLE t SET ROW FILTER no_eu ON (region)";
const TAG: &str =
    "ALTER TABLE t ALTER COLUMN ssn SET TAGS ('pii' = ''); ALTER TABLE t SET ROW FILTER no_eu ON (region);
    CREATE POLICY p ON CATALOG main COLUMN MASK hide TO ann FOR TABLES MATCH COLUMNS has_tag('pii') AS c ON COLUMN c";

#[test]
fn a_mask_a_tag_and_a_filters_argument_follow_a_renamed_column() {
    for policies in [ATTACH, TAG] {
        for (names, expected) in [
            (&["area", "ssn_old", "note", "ssn", "region"][..], "US * open NULL NULL"),
            (&["note", "region", "ssn"], "US * open"),
        ] {
            let lake = mapped();
            lake.admin(policies);
            rename(&lake, names);
            assert_eq!(lake.run("ann", "SELECT * FROM t").unwrap(), [expected]);
            lake.admin("CREATE TABLE old AS SELECT ssn FROM t VERSION AS OF 1; ALTER TABLE old DROP ROW FILTER");
            assert_eq!(lake.run("ann", "SELECT DISTINCT * FROM old").unwrap(), ["*"]);
            // The record gets the new names, and so do a copy and a replacement.
            lake.admin("CREATE TABLE copy AS SELECT * FROM t; CREATE OR REPLACE TABLE t AS SELECT * FROM t");
            assert_eq!(lake.run("ann", "SELECT * FROM t UNION ALL SELECT * FROM copy").unwrap(), [expected; 2]);
        }
    }
}

#[test]
fn a_rule_follows_a_column_whose_name_another_has_taken() {
    let lake = mapped();
    let rule = r#"@id("r") forbid (principal == User::"ann", action == Action::"unmask", resource == Column::"main.default.t.ssn");"#;
    lake.apply(&[("r.cedar", rule)]).unwrap();
    rename(&lake, &["region", "ssn_old", "note", "ssn"]);
    assert_eq!(lake.run("ann", "SELECT count(ssn_old), count(note) FROM t").unwrap(), ["0 2"]);
}

#[test]
fn a_rename_does_not_let_sql_drop_a_mask_that_files_manage() {
    let lake = mapped();
    lake.apply(&[("m.sql", "ALTER TABLE t ALTER COLUMN ssn SET MASK hide")]).unwrap();
    rename(&lake, &["region", "ssn_old", "note", "ssn"]);
    lake.admin("ALTER TABLE t ALTER COLUMN note COMMENT 'stores the new names'");
    let dropped = lake.run("admin", "ALTER TABLE t ALTER COLUMN ssn_old DROP MASK");
    assert_eq!(dropped.unwrap_err().class, ErrorClass::ManagedByFiles);
}

#[test]
fn a_record_without_ids_keeps_its_mask_on_the_renamed_column() {
    let lake = mapped();
    lake.admin(ATTACH);
    let forget =
        "UPDATE objects SET record = json_remove(record, '$.columns[0].id', '$.columns[1].id', '$.columns[2].id')";
    rusqlite::Connection::open(lake.path("home/metastore.db")).unwrap().execute_batch(forget).unwrap();
    rename(&lake, &["region", "ssn_old", "note", "ssn"]);
    assert_eq!(lake.run("ann", "SELECT ssn_old, note FROM t").unwrap(), ["* open"]);
}

#[test]
fn dropping_a_filters_argument_closes_the_table() {
    let lake = mapped();
    lake.admin(ATTACH);
    change_fields(&lake, 2, |fields| drop(fields.remove(0)));
    assert_eq!(lake.run("ann", "SELECT * FROM t").unwrap_err().class, ErrorClass::InvalidPolicy);
}

#[test]
fn a_char_that_is_stored_padded_reaches_policies_trimmed() {
    let lake = lake("");
    change_fields(&lake, 1, |fields| fields[0]["metadata"] = json!({"__CHAR_VARCHAR_TYPE_STRING": "char(3)"}));
    lake.admin(
        "CREATE FUNCTION unless_eu(v STRING, r STRING) RETURN IF(r = 'EU', '*', v); ALTER TABLE t ALTER COLUMN region SET MASK hide;
         ALTER TABLE t ALTER COLUMN ssn SET MASK unless_eu USING COLUMNS (region)",
    );
    assert_eq!(lake.run("ann", "SELECT note FROM t WHERE ssn = 'raw'").unwrap(), ["open"]);
    lake.admin("ALTER TABLE t ALTER COLUMN ssn DROP MASK; ALTER TABLE t SET ROW FILTER no_eu ON (region)");
    assert_eq!(lake.run("ann", "SELECT note FROM t").unwrap(), ["open"]);
    assert_eq!(ask(&lake, "ann", "t", Some("duckdb"))["row_filter"], "rtrim(\"region\", ' ') <> 'EU'");
    // A mask that gives the column itself still restricts nobody, and a constraint sees the same values.
    lake.admin("DELETE FROM t WHERE note = 'hidden'");
    let constrained = lake.run("admin", "ALTER TABLE t ADD CONSTRAINT c CHECK (region <> 'EU')");
    assert_eq!(constrained.unwrap_err().class, ErrorClass::ConstraintViolation);
}

#[test]
fn other_engines_and_the_next_holder_of_the_name_see_another_writers_rename() {
    for policies in [ATTACH, TAG] {
        let lake = mapped();
        lake.admin(policies);
        rename(&lake, &["region", "note", "ssn"]);
        let masks = ask(&lake, "ann", "t", Some("duckdb"))["masks"].clone();
        assert_eq!(masks, json!({"note": "'*'"}));
        lake.admin("DROP TABLE t; CREATE TABLE t AS SELECT 'US' AS region, 'raw' AS note");
        assert_eq!(lake.run("ann", "SELECT note FROM t").unwrap(), ["*"]);
    }
}

#[test]
fn other_engines_see_padding_that_the_record_lacks_and_nothing_of_a_table_without_a_log() {
    let lake = lake("");
    lake.admin("ALTER TABLE t SET ROW FILTER no_eu ON (region)");
    change_fields(&lake, 1, |fields| fields[0]["metadata"] = json!({"__CHAR_VARCHAR_TYPE_STRING": "char(3)"}));
    assert_eq!(ask(&lake, "ann", "t", Some("duckdb"))["row_filter"], r#"rtrim("region", ' ') <> 'EU'"#);
    std::fs::rename(lake.path("data/t"), lake.path("data/away")).unwrap();
    let reply = ask(&lake, "ann", "t", Some("duckdb"));
    assert!(reply["allow"] == false && reply["reasons"].to_string().contains("could not be read"), "{reply}");
}
