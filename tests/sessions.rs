//! What a session holds must not outlive a grant, and what a statement computes must be in the audit as it ran.

use futures::executor::block_on;
use lakewarden_engine::{ErrorClass, Result, Session};

use crate::lake::{Lake, lines};

const SET_UP: &str = "
    CREATE USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann;
    CREATE TABLE staff AS SELECT 1 AS id, '11' AS ssn; GRANT SELECT ON staff TO ann;
    CREATE FUNCTION hidden(ssn STRING) RETURN IF(is_member('admins'), ssn, '**')";

fn run(session: &mut Session, script: &str) -> Result<String> {
    Ok(block_on(session.script(script))?.iter().flat_map(lines).collect::<Vec<_>>().join("\n"))
}

#[test]
fn temporary_views_and_functions_are_decided_at_each_use() {
    let lake = Lake::new();
    lake.admin(SET_UP);
    let mut ann = lake.engine.session("ann", "default").unwrap();
    let uses = ["SELECT ssn FROM v", "SELECT one()", "SELECT * FROM all_of()"];
    let define =
        "CREATE TEMP VIEW v AS SELECT * FROM staff; CREATE TEMP FUNCTION one() RETURN (SELECT max(ssn) FROM v);
                  CREATE TEMP FUNCTION all_of() RETURNS TABLE RETURN SELECT ssn FROM staff";
    run(&mut ann, define).unwrap();
    assert_eq!(uses.map(|text| run(&mut ann, text).unwrap()), ["11"; 3]);
    lake.admin("ALTER TABLE staff ALTER COLUMN ssn SET MASK hidden");
    assert_eq!(uses.map(|text| run(&mut ann, text).unwrap()), ["**"; 3]);
    lake.admin("REVOKE SELECT ON staff FROM ann");
    assert_eq!(uses.map(|text| run(&mut ann, text).unwrap_err().class), [ErrorClass::PermissionDenied; 3]);
}

#[test]
fn a_temporary_table_is_read_only_by_the_one_who_filled_it() {
    let lake = Lake::new();
    lake.admin(SET_UP);
    let mut session = lake.engine.session("admin", "default").unwrap().with_identity_switching();
    run(&mut session, "CREATE TEMP TABLE t AS SELECT * FROM staff; SET SESSION AUTHORIZATION ann").unwrap();
    assert_eq!(run(&mut session, "SELECT * FROM t").unwrap_err().class, ErrorClass::PermissionDenied);
}

#[test]
fn the_audit_has_the_statement_that_ran_and_no_value_of_a_variable() {
    let lake = Lake::new();
    lake.admin(SET_UP);
    lake.admin(
        "DECLARE t = 'staff'; DECLARE s = 'REVOKE SELECT ON IDENTIFIER(t) FROM ann'; EXECUTE IMMEDIATE s;
         DECLARE pay = 987654; EXECUTE IMMEDIATE 'SELECT ?' USING pay",
    );
    let audit = lake.admin("SELECT to_json(struct(*)) FROM system.access.audit").concat();
    assert!(audit.contains("REVOKE SELECT ON  `staff`  FROM ann") && !audit.contains("987654"), "{audit}");
}

#[test]
fn a_shown_definition_makes_the_same_table_with_its_policies() {
    let lake = Lake::new();
    lake.admin(&format!(
        "{SET_UP}; CREATE FUNCTION above(n INT, least INT) RETURN n > least;
         CREATE TABLE t (Id INT NOT NULL COMMENT 'it\\'s', `primary` VARCHAR(3) MASK hidden, `a-b` ARRAY<STRUCT<`x.y`: DATE>>, p INT,
           CONSTRAINT k PRIMARY KEY (id), CONSTRAINT c CHECK (p > 0))
         PARTITIONED BY (p) COMMENT 'x' TBLPROPERTIES (a = 'b', delta.appendOnly = true) WITH ROW FILTER above ON (id, 7);
         ALTER TABLE t ALTER COLUMN p SET TAGS ('pii' = 'low'); GRANT SELECT ON t TO ann;
         CREATE POLICY o ON TABLE t ROW FILTER above TO ann FOR TABLES MATCH COLUMNS hasTag('pii') AS m USING COLUMNS (m, 1);
         CREATE SCHEMA other; USE other; CREATE VIEW v (n COMMENT 'x') AS SELECT id FROM default.staff"
    ));
    assert_eq!(lake.run("ann", "SHOW CREATE TABLE t").unwrap_err().class, ErrorClass::PermissionDenied);
    for (name, parts) in [
        ("t", &["varchar(3) MASK", "CHECK (p > 0)", "ON (id, 7)", "'pii'", "CREATE POLICY"][..]),
        ("other.v", &["USE SCHEMA"]),
    ] {
        let show = format!("SHOW CREATE TABLE {name}");
        let script = lake.admin(&show).concat();
        assert!(parts.iter().all(|part| script.contains(part)), "{script}");
        lake.admin(&format!("DROP {} {name}; {script}", if name == "t" { "TABLE" } else { "VIEW" }));
        assert_eq!(lake.admin(&show).concat(), script);
    }
}

#[test]
fn a_table_that_asks_for_it_is_compacted_at_fifty_small_files() {
    let lake = Lake::new();
    lake.admin(
        "CREATE TABLE t (n INT, p INT) PARTITIONED BY (p) TBLPROPERTIES (delta.autoOptimize.autoCompact = true)",
    );
    let compactions = "SELECT count(*) FROM (DESCRIBE HISTORY t) WHERE operation = 'OPTIMIZE'";
    assert_eq!(
        lake.admin(&("INSERT INTO t VALUES (1, 1);".repeat(49) + "INSERT INTO t VALUES (1, 2);" + compactions)),
        ["0"]
    );
    assert_eq!(lake.admin(&format!("INSERT INTO t VALUES (1, 1); {compactions}")), ["1"]);
    assert_eq!(lake.admin("SELECT sum(n) FROM t"), ["51"]);
}
