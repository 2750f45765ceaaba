//! Whatever is cached from one statement to the next, a change reaches it.

use futures::executor::block_on;
use lakewarden_engine::{Engine, ErrorClass};

use crate::delta_logs::{commit, first_commit};
use crate::lake::Lake;

const READER: &str =
    "CREATE USER ann; CREATE USER bob; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`";

/// As another process would: it shares nothing in memory.
fn elsewhere(home: &std::path::Path, script: &str) {
    block_on(Engine::open(home).unwrap().session("admin", "default").unwrap().script(script)).unwrap();
}

#[test]
fn each_write_of_another_process_reaches_a_cached_snapshot() {
    let lake = Lake::served();
    lake.admin("CREATE TABLE t AS SELECT 1 AS n");
    let writes = [
        ("SELECT 1", "1"),
        ("INSERT INTO t VALUES (2); INSERT INTO t VALUES (4)", "7"),
        ("DELETE FROM t WHERE n = 2", "5"),
        ("UPDATE t SET n = n * 10; OPTIMIZE t", "50"),
        ("RESTORE TABLE t TO VERSION AS OF 0", "1"),
        ("DROP TABLE t; CREATE TABLE t AS SELECT 9 AS n", "9"),
    ];
    for (write, sum) in writes {
        elsewhere(&lake.path("home"), write);
        assert_eq!([lake.admin("SELECT sum(n) FROM t"), lake.admin("SELECT sum(n) FROM t")], [[sum], [sum]], "{write}");
    }
}

#[test]
fn another_table_of_the_same_version_in_the_folder_is_noticed() {
    let lake = Lake::served();
    lake.admin(
        "CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE t LOCATION '$DATA/t' AS SELECT 1 AS n; CREATE TABLE u LOCATION '$DATA/u' AS SELECT 2 AS n",
    );
    assert_eq!(lake.admin("SELECT n FROM t"), ["1"]);
    std::fs::remove_dir_all(lake.path("data/t")).unwrap();
    std::fs::rename(lake.path("data/u"), lake.path("data/t")).unwrap();
    assert_eq!(lake.admin("SELECT n FROM t"), ["2"]);
}

#[test]
fn a_mask_a_new_body_a_membership_and_a_denial_each_reach_the_next_query() {
    let lake = Lake::served();
    lake.admin(&format!("{READER}; CREATE GROUP hr; CREATE TABLE t AS SELECT 'raw' AS s"));
    let changes = [
        ("SELECT 1", ["raw", "raw"]),
        (
            "CREATE FUNCTION m(s STRING) RETURN if(is_member('hr'), s, 'x'); ALTER TABLE t ALTER COLUMN s SET MASK m",
            ["x", "x"],
        ),
        ("ALTER GROUP hr ADD USER ann", ["raw", "x"]),
        ("CREATE OR REPLACE FUNCTION m(s STRING) RETURN if(is_member('hr'), s, current_user())", ["raw", "bob"]),
        ("ALTER GROUP hr DROP USER ann", ["ann", "bob"]),
    ];
    for (change, seen) in changes {
        elsewhere(&lake.path("home"), change);
        assert_eq!(["ann", "bob"].map(|who| lake.run(who, "SELECT s FROM t").unwrap().concat()), seen, "{change}");
    }
    elsewhere(&lake.path("home"), "DENY SELECT ON t TO ann");
    assert_eq!(lake.run("ann", "SELECT s FROM t").unwrap_err().class, ErrorClass::PermissionDenied);
}

#[test]
fn a_tag_and_a_rule_each_reach_the_next_query() {
    let lake = Lake::served();
    lake.admin(&format!("{READER}; CREATE TABLE t AS SELECT id FROM range(3)"));
    let rule = |least: u8| {
        format!(
            r#"@id("r") forbid (principal, action == Action::"read_row", resource) when {{ resource.hasTag("closed") }}
               unless {{ context.row has id && context.row.id >= {least} }};"#
        )
    };
    let count = || lake.run("ann", "SELECT count(*) FROM t").unwrap().concat();
    lake.apply(&[("r.cedar", &rule(1))]).unwrap();
    assert_eq!(count(), "3");
    elsewhere(&lake.path("home"), "ALTER TABLE t SET TAGS ('closed' = '')");
    assert_eq!(count(), "2");
    lake.apply(&[("r.cedar", &rule(2))]).unwrap();
    assert_eq!(count(), "1");
}

#[test]
fn a_new_file_under_an_old_name_is_read_by_its_own_footer() {
    let lake = Lake::served();
    lake.admin(
        "CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE t LOCATION '$DATA/t' AS SELECT id + 10 AS n FROM range(3);
         CREATE TABLE u LOCATION '$DATA/u' AS SELECT id + 20 AS n FROM range(3)",
    );
    assert_eq!(lake.admin("SELECT n FROM t WHERE n = 11"), ["11"]);
    let [old, new] = ["t", "u"].map(|table| first_commit(&lake, table, "add"));
    let [old_file, new_file] = [("data/t", &old), ("data/u", &new)]
        .map(|(folder, add)| lake.path(folder).join(add["add"]["path"].as_str().unwrap()));
    std::fs::copy(new_file, old_file).unwrap();
    let mut again = old;
    again["add"]["stats"] = new["add"]["stats"].clone();
    commit(&lake, 1, again);
    assert_eq!(lake.admin("SELECT n FROM t WHERE n = 21"), ["21"]);
}

#[test]
fn a_snapshot_serves_every_principal_across_grants_and_reads_only_new_commits() {
    let lake = Lake::served();
    lake.admin(&format!(
        "{READER}; CREATE EXTERNAL LOCATION l URL '$DATA'; CREATE TABLE t LOCATION '$DATA/t' AS SELECT 1 AS n; INSERT INTO t VALUES (2)"
    ));
    let sum = |who| lake.run(who, "SELECT sum(n) FROM t").map(|rows| rows.concat());
    assert_eq!(sum("ann").unwrap(), "3");
    // From here on, the log cannot be read anew.
    let first = lake.path("data/t/_delta_log/00000000000000000000.json");
    let whole = std::fs::read(&first).unwrap();
    let spoil = || std::fs::write(&first, vec![b'?'; whole.len()]).unwrap();
    spoil();
    lake.admin("CREATE USER eve; GRANT SELECT ON t TO eve; DENY SELECT ON t TO ann");
    assert_eq!(["bob", "eve"].map(|who| sum(who).unwrap()), ["3", "3"]);
    assert_eq!(sum("ann").unwrap_err().class, ErrorClass::PermissionDenied);

    std::fs::write(&first, &whole).unwrap();
    elsewhere(&lake.path("home"), "INSERT INTO t VALUES (4)");
    spoil();
    assert_eq!(sum("bob").unwrap(), "7");
}

#[test]
fn a_checkpoint_is_noticed_when_the_commit_after_the_cached_one_is_gone() {
    let lake = Lake::served();
    lake.admin(
        "CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE t LOCATION '$DATA/t' TBLPROPERTIES (delta.checkpointInterval = 2) AS SELECT 1 AS n",
    );
    assert_eq!(lake.admin("SELECT sum(n) FROM t"), ["1"]);
    elsewhere(&lake.path("home"), "INSERT INTO t VALUES (2); INSERT INTO t VALUES (4)");
    std::fs::remove_file(lake.path("data/t/_delta_log/00000000000000000001.json")).unwrap();
    assert_eq!(lake.admin("SELECT sum(n) FROM t"), ["7"]);
}
