//! What the explorer is told about readers, lineage, usage and changes.

use futures::executor::block_on;
use lakewarden_engine::{ErrorClass, Kind, Session};
use serde_json::{Value, json};

use crate::lake::Lake;

fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER ann; CREATE USER bob; CREATE USER own; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO `account users`;
         CREATE TABLE t AS SELECT 1 AS id, 'x' AS ssn; CREATE FUNCTION only_admins(id INT) RETURN is_member('admins') OR id < 0;
         ALTER TABLE t SET ROW FILTER only_admins ON (id); CREATE VIEW v AS SELECT count(*) AS n FROM t; GRANT SELECT ON v TO ann",
    );
    lake
}

fn session(lake: &Lake, who: &str) -> Session {
    lake.engine.session(who, "default").unwrap()
}

fn pick(items: &Value, fields: &[&str]) -> Value {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| fields.iter().map(|field| item.pointer(field).cloned()).collect::<Value>())
        .collect()
}

#[test]
fn readers_include_those_behind_views_and_shares_and_in_other_workspaces() {
    let lake = lake();
    lake.admin(
        "CREATE WORKSPACE prod; ALTER WORKSPACE prod ADD USER bob; GRANT SELECT ON t TO bob;
         CREATE SHARE s; ALTER SHARE s ADD VIEW main.default.v; CREATE RECIPIENT firm; GRANT SELECT ON SHARE s TO RECIPIENT firm",
    );
    let readers = |table| json!(block_on(session(&lake, "admin").readers(table, "")).unwrap().items);
    let filter = "main.default.only_admins";
    assert_eq!(
        pick(&readers("t"), &["/principal", "/workspaces", "/through/name", "/filters/0/name"]),
        json!([
            ["admin", ["default", "prod"], null, null],
            ["ann", ["default"], "main.default.v", filter],
            ["bob", ["default", "prod"], null, filter],
            ["recipient:firm", [], "s", filter]
        ])
    );
    assert_eq!(pick(&readers("v"), &["/principal", "/filters/0/table"])[1], json!(["ann", "main.default.t"]));
    let own = json!(block_on(session(&lake, "ann").profile(Kind::View, "v")).unwrap().access).to_string();
    assert!(own.contains("a row filter") && !own.contains("only_admins") && !own.contains("default.t"), "{own}");
}

#[test]
fn a_preview_changes_nothing_and_shows_only_what_the_caller_manages() {
    let lake = lake();
    lake.admin("ALTER TABLE t OWNER TO own");
    let (before, preview) = (lake.engine.contents().unwrap(), |who, sql| block_on(session(&lake, who).preview(sql)));
    let plan = json!(preview("own", "GRANT SELECT ON t TO bob").unwrap());
    assert_eq!(
        pick(&plan["gains"], &["/principals", "/privileges", "/objects"]),
        json!([[["bob"], ["select"], ["table main.default.t"]]])
    );
    assert_eq!(pick(&plan["restrictions"], &["/principals", "/after"]), json!([[["bob"], "restricted"]]));
    assert!(!preview("admin", "ALTER GROUP admins ADD USER bob").unwrap().gains.is_empty());
    assert!(!preview("admin", "CREATE CATALOG new").unwrap().gains.is_empty());
    assert!(!preview("own", "CREATE TOKEN").unwrap().changes_access());
    assert_eq!(preview("bob", "GRANT SELECT ON t TO bob").unwrap_err().class, ErrorClass::PermissionDenied);
    assert_eq!(preview("admin", "DROP TABLE t").unwrap_err().class, ErrorClass::UnsupportedStatement);
    assert_eq!(lake.engine.contents().unwrap(), before);
    assert_eq!(lake.admin("SHOW TOKENS"), [""; 0]);
}

#[test]
fn usage_follows_a_table_over_a_rename() {
    let lake = lake();
    lake.admin("CREATE TABLE old (n INT); CREATE TABLE idle (n INT); GRANT SELECT ON old TO ann, bob; ALTER TABLE idle OWNER TO own");
    lake.run("ann", "SELECT * FROM old; SELECT * FROM v").unwrap();
    lake.admin("ALTER TABLE old RENAME TO new");
    let usage = |who, kind, name| block_on(session(&lake, who).usage(kind, name, 30));
    assert_eq!(
        pick(&json!(usage("admin", Kind::Table, "new").unwrap().readers), &["/principal", "/statements"]),
        json!([["ann", 1]])
    );
    let all = json!(usage("admin", Kind::Schema, "main.default").unwrap());
    assert_eq!(pick(&all["unread"], &["/name"]), json!([["main.default.idle"]]));
    assert_eq!(pick(&all["unused_grants"], &["/principal", "/name"]), json!([["bob", "main.default.new"]]));
    assert_eq!(usage("own", Kind::Table, "idle").unwrap_err().class, ErrorClass::PermissionDenied);
}

#[test]
fn lineage_marks_its_end_and_survives_a_drop_and_a_swap() {
    let lake = Lake::new();
    lake.admin(
        "CREATE TABLE a AS SELECT 1 AS x, 2 AS y; CREATE TABLE b AS SELECT x FROM a; CREATE TABLE c AS SELECT x FROM b;
         CREATE TABLE d AS SELECT x FROM c; CREATE TABLE e AS SELECT x FROM d; DROP TABLE c; UPDATE a SET y = x",
    );
    let graph = || json!(block_on(session(&lake, "admin").lineage("a")).unwrap());
    assert_eq!(
        pick(&graph()["nodes"], &["/kind", "/more", "/updates/0/to"]),
        json!([["table", false, "y"], ["table", false, null], ["dropped", false, null], ["table", true, null]])
    );
    lake.admin("CREATE TABLE fresh AS SELECT 3 AS x; ALTER TABLE a RENAME TO stale; ALTER TABLE fresh RENAME TO a");
    assert_eq!(pick(&graph()["edges"], &["/from", "/to", "/by_name"])[0], json!([0, 1, true]));
}

#[test]
fn the_audit_tells_a_mask_that_hid_values_from_one_that_did_not() {
    let lake = lake();
    lake.admin("CREATE FUNCTION m(v STRING) RETURN if(current_user() = 'bob', v, '*'); ALTER TABLE t ALTER COLUMN ssn SET MASK m; GRANT SELECT ON t TO ann, bob");
    ["ann", "bob"].into_iter().for_each(|who| drop(lake.run(who, "SELECT ssn FROM t").unwrap()));
    let sql = "SELECT user_identity.email, column_masks[0] LIKE '%(not applied)' FROM system.access.audit
        WHERE request_params['statement'] = 'SELECT ssn FROM t' ORDER BY 1";
    assert_eq!(lake.admin(sql), ["ann false", "bob true"]);
}

#[test]
fn a_search_finds_the_few_visible_matches_among_many() {
    let lake = lake();
    let views =
        (0..260).map(|number| format!("CREATE VIEW orders_{number} COMMENT 'daily rows' AS SELECT 1 AS first_name;"));
    lake.admin(&format!(
        "BEGIN; {} COMMIT; GRANT SELECT ON orders_3 TO ann; GRANT SELECT ON orders_259 TO ann",
        views.collect::<String>()
    ));
    let search = |words| pick(&json!(block_on(session(&lake, "ann").search(words)).unwrap()), &["/label"]);
    for words in ["orders", "ord", "Daily first_na", "ord row"] {
        assert_eq!(search(words), json!([["orders_3"], ["orders_259"]]), "{words}");
    }
    assert_eq!(search("default.orders_25"), json!([["orders_259"]]));
    assert_eq!(search("default.orders_258"), json!([]));
}
