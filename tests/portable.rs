//! What other engines are told. `plugins/conformance` runs the SQL on them.

use lakewarden_portable::{Bundle, Options};
use serde_json::{Value, json};

use crate::lake::Lake;

fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER ann; CREATE GROUP hr WITH USER admin; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO ann;
         CREATE TABLE staff (region STRING, ssn STRING); CREATE TABLE open (n INT);
         CREATE FUNCTION in_eu(region STRING) RETURN is_account_group_member('hr') OR region = 'EU';
         CREATE FUNCTION last_four(ssn STRING) RETURN CASE WHEN is_member('hr') THEN ssn ELSE concat('***-', right(ssn, 4)) END;
         ALTER TABLE staff SET ROW FILTER in_eu ON (region); ALTER TABLE staff ALTER COLUMN ssn SET MASK last_four",
    );
    lake
}

fn bundle(lake: &Lake) -> Bundle {
    let all = lake.engine.contents().unwrap();
    Bundle::new(&all.principals, &all.members, &all.objects, &all.grants, &all.rules, Options::default()).unwrap()
}

pub(crate) fn ask(lake: &Lake, principal: &str, table: &str, dialect: Option<&str>) -> Value {
    let request = json!({"principal": principal, "action": "select", "resource": format!("main.default.{table}"), "dialect": dialect});
    serde_json::from_slice(&bundle(lake).load().unwrap().decide(request.to_string().as_bytes())).unwrap()
}

#[track_caller]
fn is_denied(reply: Value, reason: &str) {
    assert!(reply["allow"] == false && reply["reasons"].to_string().contains(reason), "{reply}");
}

#[test]
fn a_reply_holds_what_is_left_once_the_principal_is_folded_in() {
    let (lake, sql) = (lake(), |reply: Value| json!([reply["allow"], reply["row_filter"], reply["masks"]]));
    assert_eq!(
        sql(ask(&lake, "ann", "staff", Some("duckdb"))),
        json!([true, "\"region\" = 'EU'", {"ssn": "'***-' || right(\"ssn\", 4)"}])
    );
    assert_eq!(
        sql(ask(&lake, "ann", "staff", Some("trino")))[2],
        json!({"ssn": "'***-' || reverse(substr(reverse(\"ssn\"), 1, 4))"})
    );
    assert_eq!(sql(ask(&lake, "admin", "staff", None)), json!([true, null, {}]));
    is_denied(ask(&lake, "ann", "staff", None), "must name a `dialect`");
}

#[test]
fn what_is_off_the_list_is_warned_of_and_denied_to_those_it_restricts() {
    let lake = lake();
    lake.admin("CREATE FUNCTION mask(s STRING) RETURN s");
    let cases = [
        ("soundex(ssn)", "the function soundex"),
        ("(SELECT CAST(n AS STRING) FROM open LIMIT 1)", "LIMIT"),
        ("regexp_replace(ssn, '\\\\d*', '#')", "can match empty text"),
        ("regexp_replace(ssn, '\\\\d(?=\\\\d{4})', '#')", "this syntax in a regular expression"),
        ("CAST(IF(is_member('hr'), sqrt(length(ssn)), length(ssn)) AS STRING)", "the function sqrt"),
        ("IF(ssn RLIKE 'a{1, 2}', ssn, '')", "a space in braces"),
        ("main.default.`mask`(ssn) || mask(ssn)", "the function mask"),
        ("CAST(CAST(ssn AS INT) AS STRING)", "a cast from string to int"),
    ];
    for (expression, expected) in cases {
        lake.admin(&format!(
            "CREATE OR REPLACE FUNCTION last_four(ssn STRING) RETURN IF(is_member('hr'), ssn, {expression})"
        ));
        is_denied(
            ask(&lake, "ann", "staff", Some("spark")),
            &expected.replace("the function sqrt", "type is unclear").replace("LIMIT", "a subquery"),
        );
        assert_eq!(ask(&lake, "admin", "staff", Some("spark"))["allow"], true);
        assert!(bundle(&lake).warnings().unwrap().concat().contains(expected), "{expression}");
    }
}

#[test]
fn a_view_is_allowed_only_if_nothing_in_it_depends_on_the_caller() {
    let lake = lake();
    lake.admin(
        "CREATE VIEW plain AS SELECT * FROM open; CREATE VIEW over_staff AS SELECT * FROM staff;
         CREATE VIEW nested AS SELECT * FROM over_staff; CREATE VIEW personal AS SELECT * FROM open WHERE in_eu('US')",
    );
    assert_eq!(ask(&lake, "ann", "plain", None)["allow"], true);
    is_denied(ask(&lake, "ann", "nested", Some("duckdb")), "which is filtered or masked");
    is_denied(ask(&lake, "ann", "personal", Some("duckdb")), "depends on who calls it");
}

#[test]
fn it_denies_where_the_engine_binds_an_owner_or_closes_a_table() {
    let lake = lake();
    lake.admin(
        "CREATE USER bob; GRANT ALL PRIVILEGES ON CATALOG main TO bob; ALTER GROUP hr ADD USER ann;
         CREATE VIEW inner_view AS SELECT * FROM staff; CREATE FUNCTION helper(n INT) RETURN n > 0",
    );
    let script = "CREATE VIEW outer_view AS SELECT * FROM inner_view; CREATE TABLE own (n INT);
        CREATE FUNCTION f(n INT) RETURN is_member('hr') OR helper(n); ALTER TABLE own SET ROW FILTER f ON (n)";
    lake.run("bob", script).unwrap();
    is_denied(ask(&lake, "ann", "outer_view", None), "which is filtered or masked");
    assert_eq!(ask(&lake, "ann", "own", None)["allow"], true);
    lake.admin("DENY EXECUTE ON FUNCTION helper TO bob");
    assert!(lake.run("ann", "SELECT * FROM own").is_err());
    is_denied(ask(&lake, "ann", "own", None), "does not have EXECUTE");
}

#[test]
fn an_attribute_that_a_rule_reads_in_a_roundabout_way_is_kept() {
    let lake = lake();
    let rule =
        "@id(\"x\") forbid (principal, action == Action::\"select\", resource) when { {p: principal}.p has blocked };";
    lake.apply(&[("a.cedar", rule), ("a.toml", "users.ann.attributes.blocked = true")]).unwrap();
    is_denied(ask(&lake, "ann", "open", None), "The rule x forbids it");
}
