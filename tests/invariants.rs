//! `policy test` finds each way in which an invariant is broken today.

use lakewarden_engine::Draft;

use crate::lake::Lake;

const INVARIANT: &str = "[[invariant]]\nwho = 'contractors'\nexcept = 'cleared'\nnever_reads = 'pii'\n";

fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER carl; CREATE USER cleo; CREATE GROUP contractors WITH USER carl, cleo; CREATE GROUP cleared WITH USER cleo;
         GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO `account users`;
         CREATE TABLE t AS SELECT 1 AS id, 'x' AS ssn; ALTER TABLE t ALTER COLUMN ssn SET TAGS ('pii'); GRANT SELECT ON t TO cleo",
    );
    lake
}

fn report(lake: &Lake, mut draft: Draft, more: &str) -> Vec<String> {
    let directory = lake.directory(&[("a.toml", &format!("{INVARIANT}{more}"))]);
    draft.stage(&directory).unwrap().require_no_errors().unwrap();
    let run = draft.test(&directory).unwrap();
    let found: Vec<_> =
        run.to_string().lines().filter(|line| line.contains("can read")).map(|line| line.trim().to_owned()).collect();
    assert_eq!(run.failures(), usize::from(!found.is_empty()), "{run}");
    found
}

/// The home and a snapshot of it must agree.
fn breaches(lake: &Lake, more: &str) -> Vec<String> {
    let found = report(lake, lake.engine.draft().unwrap(), more);
    assert_eq!(report(lake, Draft::offline(Some(lake.engine.snapshot().unwrap())).unwrap(), more), found);
    found
}

#[test]
fn a_grant_breaks_it_unless_a_mask_surely_hides_the_value() {
    let lake = lake();
    assert_eq!(breaches(&lake, ""), [""; 0]);
    lake.admin(
        "GRANT SELECT ON t TO contractors; CREATE TABLE allowed (who STRING); CREATE FUNCTION same(v STRING) RETURN v",
    );
    assert_eq!(breaches(&lake, ""), ["carl can read main.default.t.ssn."]);
    for (body, hides) in [
        ("'***'", true),
        ("if(is_member('cleared'), v, right(v, 1))", true),
        ("CASE WHEN current_user() = 'admin' THEN v END", true),
        ("CASE WHEN current_user() IN ('admin', 'carl') THEN v END", false),
        ("if(is_member('contractors'), same(v), NULL)", false),
        ("CASE WHEN EXISTS (SELECT 1 FROM allowed WHERE who = current_user()) THEN v END", false),
        ("concat(upper(v), '')", false),
        ("initcap(v)", false),
        ("substr(v, 1)", false),
        ("lpad(v, 20, '0')", false),
        ("regexp_replace(v, 'a', '*')", false),
        ("concat(substr(v, -4), sha2(same(v), 256))", true),
        ("CASE v WHEN 'a' THEN 'b' END", true),
    ] {
        lake.admin(&format!("CREATE OR REPLACE FUNCTION m(v STRING) RETURNS STRING RETURN {body}; ALTER TABLE t ALTER COLUMN ssn SET MASK m"));
        assert_eq!(breaches(&lake, "").is_empty(), hides, "{body}");
    }
}

#[test]
fn another_columns_mask_breaks_it_if_it_gives_the_column() {
    let lake = lake();
    lake.admin(
        "CREATE TABLE u (x STRING); GRANT SELECT ON u TO carl; CREATE FUNCTION look(v STRING) RETURN (SELECT max(q) FROM t AS x (p, q));
         ALTER TABLE u ALTER COLUMN x SET MASK look",
    );
    assert_eq!(breaches(&lake, ""), ["carl can read main.default.t.ssn, which the mask main.default.look looks up."]);
    lake.admin(
        "DROP TABLE u; ALTER TABLE t ADD COLUMN note STRING; GRANT SELECT ON t TO carl; CREATE FUNCTION second(v STRING, w STRING) RETURN w;
         ALTER TABLE t ALTER COLUMN ssn SET MASK system.masks.redact; GRANT CREATE TABLE ON SCHEMA main.default TO carl",
    );
    lake.run("carl", "CREATE TABLE mine AS SELECT * FROM t").unwrap();
    assert_eq!(breaches(&lake, ""), [""; 0]);
    lake.admin("ALTER TABLE t ALTER COLUMN note SET MASK second USING COLUMNS (ssn)");
    assert_eq!(
        breaches(&lake, ""),
        ["carl can read main.default.t.ssn, unless the mask main.default.second hides it."]
    );
    assert_eq!(breaches(&lake, "allow_through = 'main.default.second'"), [""; 0]);
}

#[test]
fn a_view_or_a_function_breaks_it_if_it_passes_the_column_on() {
    let lake = lake();
    lake.admin(
        "CREATE VIEW ids AS SELECT id FROM t; CREATE VIEW every AS SELECT * FROM t; CREATE VIEW top AS SELECT upper(ssn) AS u FROM every;
         CREATE VIEW dynamic AS SELECT CASE WHEN is_member('cleared') THEN ssn END AS s FROM t;
         CREATE FUNCTION peek() RETURN (SELECT max(ssn) FROM t);
         GRANT SELECT ON ids TO carl; GRANT SELECT ON top TO carl; GRANT SELECT ON dynamic TO carl; GRANT EXECUTE ON FUNCTION peek TO carl",
    );
    let ways = ["function main.default.peek", "view main.default.top"];
    assert_eq!(breaches(&lake, ""), ways.map(|way| format!("carl can read main.default.t.ssn, through the {way}.")));
    assert_eq!(breaches(&lake, "allow_through = ['main.default.top', 'main.default.peek']"), [""; 0]);
    lake.admin("ALTER TABLE t ALTER COLUMN ssn SET MASK system.masks.redact");
    assert_eq!(breaches(&lake, ""), [""; 0]);
}

#[test]
fn a_copy_breaks_it_even_by_way_of_a_view_and_a_dropped_table() {
    let lake = lake();
    lake.admin(
        "CREATE VIEW v AS SELECT id, ssn AS a FROM t; CREATE TABLE step AS SELECT id, a AS b FROM v;
         CREATE TABLE copy AS SELECT id, b AS c FROM step; DROP TABLE step; GRANT SELECT ON copy TO carl",
    );
    assert_eq!(breaches(&lake, ""), ["carl can read main.default.copy.c, a copy of main.default.t.ssn."]);
    lake.admin("ALTER TABLE copy SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name'); ALTER TABLE copy RENAME COLUMN c TO d");
    assert_eq!(breaches(&lake, ""), ["carl can read main.default.copy.d, a copy of main.default.t.ssn."]);
}

#[test]
fn a_share_breaks_it_for_recipients_and_for_those_who_manage_one() {
    let lake = lake();
    lake.admin("CREATE SHARE s; ALTER SHARE s ADD TABLE main.default.t; CREATE RECIPIENT firm; GRANT SELECT ON SHARE s TO RECIPIENT firm");
    assert_eq!(breaches(&lake, ""), [""; 0]);
    assert_eq!(
        breaches(&lake, "recipients = true"),
        ["The recipient firm, by the share s, can read main.default.t.ssn."]
    );
    lake.admin("ALTER RECIPIENT firm OWNER TO carl");
    assert_eq!(breaches(&lake, ""), ["carl, as the recipient firm of the share s, can read main.default.t.ssn."]);
}

#[test]
fn one_that_could_check_nothing_is_reported() {
    let lake = lake();
    let apply = |text: &str| lake.apply(&[("a.toml", &format!("users.kept = {{}}\n[[invariant]]\n{text}"))]);
    assert!(apply("who = 'contractors'\nnever_reads = 'pij'").unwrap().contains("No column has"));
    assert!(apply("who = 'contractor'\nnever_reads = 'pii'").unwrap().contains("contractors"));
    assert!(apply("never_reads = 'pii'").unwrap_err().contains("needs who"));
}
