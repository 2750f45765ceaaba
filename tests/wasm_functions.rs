//! `LANGUAGE WASM` in SQL. `host/sandbox/tests` has the modules that misbehave in other ways.

use lakewarden_engine::ErrorClass;

use crate::command_line::call;
use crate::lake::Lake;

/// Each takes one column, whose header is at 1032 and whose values' address is at 1048.
/// `remember` gives the first value that its instance saw, and `fail` traps on any rows.
const MODULE: &str = r#"(module (memory (export "memory") 4) (global $kept (mut i32) (i32.const 0))
    (func (export "lw_function_abi_version") (result i32) i32.const 1)
    (func (export "lw_buffer") (param i32) (result i32) i32.const 1024)
    (func (export "lw_call_echo") (param i32) (result i32) i32.const 1032)
    (func (export "lw_call_fail") (param i32) (result i32) (if (i32.load (i32.const 1024)) (then unreachable)) i32.const 1032)
    (func $remember (export "lw_call_remember") (param i32) (result i32)
      (if (i32.eqz (global.get $kept)) (then (global.set $kept (i32.load (i32.load (i32.const 1048))))))
      (i32.store (i32.load (i32.const 1048)) (global.get $kept))
      i32.const 1032)
    (func (export "lw_call_zero_after_remembering") (param i32) (result i32)
      (drop (call $remember (i32.const 0))) (i32.store (i32.load (i32.const 1048)) (i32.const 0)) i32.const 1032))"#;

fn lake() -> Lake {
    let lake = Lake::new();
    std::fs::write(lake.path("data/m.wasm"), wat::parse_str(MODULE).unwrap()).unwrap();
    lake.admin(
        "CREATE USER ann; GRANT ALL PRIVILEGES ON CATALOG main TO ann; CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE t (n INT, text STRING, flag BOOLEAN); INSERT INTO t VALUES (42, 'secret', true);
         CREATE FUNCTION remember(n INT) RETURNS INT LANGUAGE WASM AS '$DATA/m.wasm'",
    );
    lake
}

fn create(name: &str, sql_type: &str, handler: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION {name}(v {sql_type}) RETURNS {sql_type} LANGUAGE WASM AS '$DATA/m.wasm' HANDLER {handler}"
    )
}

#[test]
fn no_state_passes_between_statements_or_from_a_mask_to_its_reader() {
    let lake = lake();
    assert_eq!([lake.admin("SELECT remember(7)"), lake.run("ann", "SELECT remember(8)").unwrap()], [["7"], ["8"]]);
    lake.admin(&format!(
        "{}; ALTER TABLE t ALTER COLUMN n SET MASK zero",
        create("zero", "INT", "zero_after_remembering")
    ));
    assert_eq!(lake.run("ann", "SELECT n, remember(n + 1) FROM t").unwrap(), ["0 1"]);
}

#[test]
fn it_serves_as_a_filter_and_inside_sql_functions_after_its_file_is_gone() {
    let lake = lake();
    lake.admin(&format!("{}; {}", create("is_set", "BOOLEAN", "echo"), create("same", "STRING", "echo")));
    std::fs::remove_file(lake.path("data/m.wasm")).unwrap();
    lake.admin(
        "INSERT INTO t VALUES (1, 'hidden', false), (2, 'unknown', NULL); ALTER TABLE t SET ROW FILTER is_set ON (flag);
         CREATE FUNCTION short(v STRING) RETURN left(same(v), 3); ALTER TABLE t ALTER COLUMN text SET MASK short",
    );
    assert_eq!(
        call(&lake, &["sql", "--as", "ann", "--format", "csv", "SELECT text, same(NULL) AS s FROM t"]).1,
        "text,s\nsec,\n"
    );
}

#[test]
fn a_failure_stops_one_statement_and_shows_no_value() {
    let lake = lake();
    lake.admin(&format!("{}; ALTER TABLE t ALTER COLUMN text SET MASK fail", create("fail", "STRING", "fail")));
    let [masked, direct] =
        ["SELECT text FROM t", "SELECT fail('mine')"].map(|query| lake.run("ann", query).unwrap_err());
    assert_eq!((masked.class, direct.class), (ErrorClass::PolicyFailed, ErrorClass::WasmError));
    assert!(masked.message.contains("main.default.fail") && !masked.message.contains("secret"), "{masked}");
    assert_eq!(lake.run("ann", "SELECT n FROM t").unwrap(), ["42"]);
}

#[test]
fn a_module_is_read_only_where_its_author_may_read_files() {
    let lake = lake();
    lake.admin("CREATE TABLE e LOCATION '$DATA/e' AS SELECT 1 AS n");
    let (fine, hex) = (
        create("f", "INT", "echo"),
        wat::parse_str(MODULE).unwrap().iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
    );
    let hash = lake.engine.contents().unwrap().modules.into_keys().next().unwrap();
    let refusals = [
        ("ann", fine.clone(), "[PERMISSION_DENIED] ann does not have READ FILES"),
        ("admin", fine.replace("$DATA", "$DATA/../home"), "[PERMISSION_DENIED]"),
        ("admin", fine.replace("$DATA", "$DATA/e"), "[LOCATION_OVERLAP]"),
        ("admin", fine.replace("m.wasm", "none.wasm"), "[IO_ERROR]"),
        ("admin", fine.replace("RETURNS INT", "RETURNS STRING"), "[WASM_ERROR] The function returned another type"),
        ("admin", create("f", "ARRAY<INT>", "echo"), "[UNSUPPORTED_STATEMENT]"),
        ("ann", format!("SELECT `wasm {hash} remember`(1)"), "[FUNCTION_NOT_FOUND]"),
    ];
    for (who, statement, expected) in refusals {
        let error = lake.run(who, &statement).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{statement}: {error}");
    }
    assert_eq!(
        lake.run("ann", &format!("{}; SELECT f(5)", fine.replace("'$DATA/m.wasm'", &format!("X'{hex}'")))).unwrap(),
        ["5"]
    );
    assert_eq!(lake.engine.contents().unwrap().modules.len(), 1);
}

#[test]
fn policy_files_carry_their_modules() {
    let lake = lake();
    lake.admin(&format!(
        "{}; ALTER TABLE t ALTER COLUMN n SET MASK zero",
        create("zero", "INT", "zero_after_remembering")
    ));
    lake.engine.export(&lake.path("out")).unwrap();
    let test =
        "[[test]]\nas = 'ann'\nquery = 'SELECT n FROM t'\ngiven.'main.default.t' = [{ n = 5 }]\nexpect_rows = [[0]]";
    std::fs::create_dir(lake.path("out/tests"))
        .and_then(|()| std::fs::write(lake.path("out/tests/t.toml"), test))
        .unwrap();
    assert_eq!(call(&lake, &["policy", "test", "out", "--home", "nowhere"]).0, 0);

    let (path, script) =
        (lake.path("out/functions.sql"), std::fs::read_to_string(lake.path("out/functions.sql")).unwrap());
    std::fs::write(&path, script.replace("zero_after_remembering", "echo")).unwrap();
    assert!(call(&lake, &["policy", "plan", "out"]).1.contains("Filters and masks changed"));
    let (before, after) = script.split_once("modules/").unwrap();
    std::fs::write(&path, format!("{before}../data/m.wasm'{}", after.split_once('\'').unwrap().1)).unwrap();
    assert!(call(&lake, &["policy", "check", "out"]).2.contains("inside the policy directory"));
}
