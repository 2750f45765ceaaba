//! The binary, as a process.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::lake::Lake;

pub(crate) fn command(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lakewarden"));
    command
        .env("LAKEWARDEN_HOME", home)
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// The exit code, standard output and standard error.
pub(crate) fn call(lake: &Lake, arguments: &[&str]) -> (i32, String, String) {
    let output = command(&lake.path("home"), arguments).current_dir(lake.path("")).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn the_demo_shows_three_different_answers() {
    let (code, out, _) = call(&Lake::new(), &["demo"]);
    let (_, answers) = out.split_once("As hana").unwrap();
    let (hana, others) = answers.split_once("As emil").unwrap();
    assert!(
        code == 0
            && hana.contains("120000")
            && others.contains("***@acme.example")
            && others.contains("PERMISSION_DENIED")
    );
    assert!(!others.contains("Chen") && !others.contains("98000"));
}

#[test]
fn formats_keep_order_case_nulls_and_text() {
    let lake = Lake::new();
    let sql = "SELECT '=1+1' AS Z, NULL AS a, -2 AS n, map(1, 'x') AS m, double('NaN') AS f; SELECT 1 AS e WHERE false";
    let print = |format| call(&lake, &["sql", "--format", format, sql]).1;
    assert_eq!(print("json"), "[{\"Z\":\"=1+1\",\"a\":null,\"n\":-2,\"m\":{\"1\":\"x\"},\"f\":\"NaN\"}]\n[]\n");
    assert_eq!(print("csv"), "Z,a,n,m,f\n'\\=1+1,,-2,{1: x},NaN\ne\n");
    assert!(call(&lake, &["sql", "SELECT '\\u001b[2J' AS t"]).1.contains("| \\u{1b}[2J |"));
}

#[test]
fn rows_of_nulls_come_back_from_printed_and_saved_csv() {
    let lake = Lake::new();
    let sql = "SELECT * FROM VALUES (NULL), (1), (NULL) v(n)";
    let printed = call(&lake, &["sql", "--format", "csv", sql]).1;
    assert_eq!(printed, "n\n\r\n1\n\r\n");
    assert_eq!(call(&lake, &["sql", "--output", "out.csv", sql]).0, 0);
    assert_eq!(std::fs::read_to_string(lake.path("out.csv")).unwrap(), printed);
    assert_eq!(call(&lake, &["import", "out.csv", "t"]).0, 0);
    assert_eq!(call(&lake, &["sql", "--format", "csv", "SELECT count(*) AS c FROM t"]).1, "c\n3\n");
}

#[test]
fn output_holds_the_last_result_and_survives_a_failure() {
    let lake = Lake::new();
    assert_eq!(call(&lake, &["sql", "--output", "out.csv", "SELECT 1 AS a; SELECT 2 AS b"]).0, 0);
    assert_eq!(call(&lake, &["sql", "--output", "out.csv", "SELECT 3 AS c; SELECT 1 / 0"]).0, 1);
    assert_eq!(std::fs::read_to_string(lake.path("out.csv")).unwrap(), "b\n2\n");
    assert_eq!(call(&lake, &["sql", "--output", "out.parquet", "SELECT * FROM range(3)"]).0, 0);
    assert!(std::fs::read(lake.path("out.parquet")).unwrap().ends_with(b"PAR1"));
    assert_eq!(call(&lake, &["sql", "--output", "out.xlsx", "SELECT 1"]).0, 2);
}

#[test]
fn a_script_saved_on_windows_runs_like_a_clean_one() {
    let lake = Lake::new();
    std::fs::write(
        lake.path("s.sql"),
        "\u{feff}-- first; comment\r\nSELECT 'a;\r\nb' AS t; /* ; */\r\n\r\nSELECT nope;\r\n",
    )
    .unwrap();
    let (code, out, err) = call(&lake, &["sql", "--format", "json", "-f", "s.sql"]);
    assert_eq!((code, out.as_str()), (1, "[{\"t\":\"a;\\nb\"}]\n"));
    assert!(err.starts_with("[COLUMN_NOT_FOUND]") && err.contains("statement 2, which starts on line 5"), "{err}");
}

#[test]
fn an_atomic_script_lands_whole_or_not_at_all() {
    let lake = Lake::new();
    let script = "CREATE USER ann; CREATE TABLE t (n INT); INSERT INTO t VALUES (1); GRANT SELECT ON t TO ann";
    assert_eq!(
        call(&lake, &["sql", "--atomic", &format!("{script}; ALTER TABLE t ALTER COLUMN n SET MASK missing")]).0,
        1
    );
    assert_eq!((lake.admin("SHOW USERS"), lake.admin("SHOW TABLES")), (vec!["admin".to_owned()], vec![]));
    assert_eq!(lake.path("home/__lakewarden").read_dir().unwrap().count(), 0);
    assert_eq!(call(&lake, &["sql", "--atomic", script]).0, 0);
    for (rest, status) in [("SELECT * FROM missing", 1), ("COMMIT", 1), ("VACUUM t", 1), ("SELECT 1", 0)] {
        assert_eq!(call(&lake, &["sql", "--atomic", &format!("INSERT INTO t VALUES (2); {rest}")]).0, status, "{rest}");
    }
    assert_eq!(lake.admin("SELECT sum(n) FROM t"), ["3"]);
}

#[test]
fn an_endless_result_streams_and_a_closed_pipe_ends_it_quietly() {
    let lake = Lake::new();
    for format in ["table", "csv", "json"] {
        let mut child = command(&lake.path("home"), &["sql", "--format", format, "SELECT * FROM range(1000000000000)"])
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
}

#[test]
fn processes_share_one_new_home() {
    let lake = Lake::new();
    let home = lake.path("fresh");
    let all = |script: &dyn Fn(usize) -> String| {
        let children: Vec<_> = (0..6).map(|n| command(&home, &["sql", &script(n)]).spawn().unwrap()).collect();
        for output in children.into_iter().map(|child| child.wait_with_output().unwrap()) {
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    };
    all(&|n| {
        format!(
            "CREATE USER u{n}; CREATE TABLE IF NOT EXISTS t (n INT); INSERT INTO t VALUES ({n}); GRANT SELECT ON t TO u{n}"
        )
    });
    let output =
        command(&home, &["sql", "--format", "csv", "SELECT count(*) AS c, sum(n) AS s FROM t"]).output().unwrap();
    assert_eq!(output.stdout, b"c,s\n6,15\n");
    assert_eq!(home.join("__lakewarden").read_dir().unwrap().count(), 1);
    assert_eq!(home.metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_home_that_cannot_be_used_is_a_clear_error() {
    let lake = Lake::new();
    std::fs::write(lake.path("file"), "").unwrap();
    std::fs::write(lake.path("data/metastore.db"), "not a database, and long enough for SQLite to notice").unwrap();
    for (home, expected) in [("file", "[IO_ERROR] The home"), ("data", "[METASTORE_ERROR] The metastore is damaged")] {
        let (code, _, err) = call(&lake, &["--home", home, "sql", "SELECT 1"]);
        assert!(code == 1 && err.starts_with(expected), "{err}");
    }
}

#[test]
fn a_mistyped_home_is_announced_or_refused() {
    let lake = Lake::new();
    for arguments in [&["backup", "copy"][..], &["audit", "head"], &["policy", "export", "files"]] {
        let (code, _, err) = call(&lake, &[&["--home", "typo"][..], arguments].concat());
        assert!(code == 1 && err.contains("There is no home"), "{arguments:?}: {err}");
    }
    assert!(!lake.path("typo").exists());
    let notice = || call(&lake, &["--home", "typo", "sql", "SELECT 1"]).2;
    assert_eq!([notice(), notice()], ["Created a new, empty home at typo.\n", ""]);
}

#[test]
fn a_backup_or_a_home_without_its_metastore_does_not_become_a_new_home() {
    let lake = Lake::new();
    assert_eq!(call(&lake, &["--home", "old", "sql", "CREATE TABLE t AS SELECT 1 AS n"]).0, 0);
    assert_eq!(call(&lake, &["--home", "old", "backup", "copy"]).0, 0);
    let is_refused = |home: &str, cause: &str| {
        let (code, _, err) = call(&lake, &["--home", home, "sql", "SHOW TABLES"]);
        assert!(code == 1 && err.contains(cause), "{home}: {err}");
    };
    is_refused("copy", "is a backup");
    std::fs::write(lake.path("old/metastore.db"), "").unwrap();
    is_refused("old", "no metastore");
    for lost in ["old/metastore.db", "old/audit.db"] {
        std::fs::remove_file(lake.path(lost)).unwrap();
        is_refused("old", "no metastore");
    }
}

#[test]
fn a_locked_home_can_be_read_and_refuses_a_change() {
    let lake = Lake::new();
    let _holder = lake.engine.draft_to_apply("admin").unwrap();
    assert_eq!(call(&lake, &["sql", "SHOW CATALOGS"]).0, 0);
    assert!(call(&lake, &["sql", "CREATE USER ann"]).2.starts_with("[METASTORE_ERROR] The metastore is locked"));
}
