//! What other engines are told. `plugins/conformance` runs the SQL on them.

use lakewarden_policies::Name;
use lakewarden_portable::{Bundle, Options, Slice};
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
    sliced(lake, Slice::default())
}

fn sliced(lake: &Lake, slice: Slice) -> Bundle {
    let (all, options) = (lake.engine.contents().unwrap(), Options { slice, ..Options::default() });
    Bundle::new(&all.principals, &all.members, &all.objects, &all.grants, &all.rules, options).unwrap()
}

fn ask_with_features(bundle: Bundle, principal: &str, action: &str, resource: &str) -> Value {
    let request = json!({"principal": principal, "action": action, "resource": resource, "dialect": "duckdb", "features": ["lookups", "views"]});
    serde_json::from_slice(&bundle.load().unwrap().decide(request.to_string().as_bytes())).unwrap()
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

#[test]
fn lookups_and_views_go_only_to_a_caller_who_asks_for_them() {
    let lake = lake();
    lake.admin(
        "CREATE TABLE regions (who STRING, region STRING); CREATE VIEW over_staff AS SELECT ssn FROM staff;
         CREATE OR REPLACE FUNCTION in_eu(r STRING) RETURN is_member('hr') OR EXISTS (SELECT 1 FROM regions WHERE who = current_user() AND region = r)",
    );
    for table in ["staff", "over_staff"] {
        assert_eq!(ask(&lake, "ann", table, Some("duckdb"))["allow"], false);
        let reply = ask_with_features(bundle(&lake), "ann", "select", &format!("main.default.{table}"));
        assert!(reply["lookups"].as_array().is_some_and(|all| all.contains(&json!("main.default.regions"))), "{reply}");
    }
}

#[test]
fn a_slice_answers_as_the_whole_does_and_names_nothing_else() {
    let lake = lake();
    lake.admin("CREATE USER stranger; CREATE CATALOG merger; CREATE SCHEMA merger.plans; GRANT ALL PRIVILEGES ON CATALOG merger TO stranger");
    let slice = || sliced(&lake, Slice { catalogs: Vec::new(), principals: vec![Name::new("ann").unwrap()] });
    for (action, resource) in [("select", "main.default.staff"), ("list_tables", "")] {
        let reply = ask_with_features(slice(), "ann", action, resource);
        assert_eq!(
            (&reply["allow"], &reply),
            (&json!(true), &ask_with_features(bundle(&lake), "ann", action, resource))
        );
    }
    is_denied(ask_with_features(slice(), "admin", "select", "main.default.staff"), "other principals");
    let packed = serde_json::to_string(&slice().pack().unwrap()).unwrap();
    assert!(packed.contains("\"ann\"") && !packed.contains("stranger") && !packed.contains("merger"));
}

#[test]
fn a_sealed_view_can_join_on_two_keys_that_are_computed_from_one_column() {
    let lake = lake();
    lake.admin(
        "CREATE USER bob; CREATE TABLE t AS SELECT 'a' AS x; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO bob;
         CREATE VIEW v AS SELECT a.x FROM t a JOIN t b ON lower(a.x) = lower(b.x) AND length(a.x) = length(b.x); GRANT SELECT ON v TO bob",
    );
    assert_eq!(lake.run("bob", "SELECT * FROM v").unwrap(), ["a"]);
}

#[test]
fn a_module_ends_grants_and_memberships_by_the_time_of_the_request() {
    let lake = lake();
    lake.admin(
        "CREATE USER bob; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO bob; GRANT SELECT ON open TO bob UNTIL '2100-01-01';
         ALTER GROUP hr ADD USER ann UNTIL '2100-01-01'",
    );
    let (policies, end) = (bundle(&lake).load().unwrap(), 4_102_444_800_i64);
    let at = |principal: &str, table: &str, now: Option<i64>| {
        let request = json!({"principal": principal, "action": "select", "resource": format!("main.default.{table}"), "dialect": "duckdb", "now": now});
        serde_json::from_slice::<Value>(&policies.decide(request.to_string().as_bytes())).unwrap()
    };
    assert_eq!([end - 1, end].map(|now| at("bob", "open", Some(now))["allow"].clone()), [true, false]);
    assert_eq!([end - 1, end].map(|now| at("ann", "staff", Some(now))["row_filter"].is_string()), [false, true]);
    is_denied(at("ann", "staff", None), "must give the time");
    assert_eq!(at("admin", "staff", None)["allow"], true);
}

#[test]
fn a_slice_holds_what_its_principal_gains_when_a_denial_ends() {
    let lake = lake();
    lake.admin("CREATE USER bob; GRANT ALL PRIVILEGES ON CATALOG main TO bob; DENY ALL PRIVILEGES ON open TO bob UNTIL '2100-01-01'");
    let all = lake.engine.contents().unwrap();
    let mut options = lakewarden_portable::Options::default();
    options.slice.principals.push(lakewarden_policies::Name::new("bob").unwrap());
    let slice = Bundle::new(&all.principals, &all.members, &all.objects, &all.grants, &all.rules, options)
        .unwrap()
        .load()
        .unwrap();
    let allows = |now: i64| {
        let request = json!({"principal": "bob", "action": "select", "resource": "main.default.open", "dialect": "duckdb", "now": now});
        serde_json::from_slice::<Value>(&slice.decide(request.to_string().as_bytes())).unwrap()["allow"].clone()
    };
    assert_eq!([4_102_444_799, 4_102_444_800].map(allows), [false, true]);
}
