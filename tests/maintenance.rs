//! Nothing is lost to `VACUUM`, `RESTORE` or the log's clean-up, and nothing is left by a killed statement.

use std::path::Path;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::executor::block_on;
use lakewarden_engine::{Decided, ErrorClass, Finished, Observer, Result, Session};
use serde_json::json;

use crate::command_line::{call, command};
use crate::lake::Lake;
use crate::other_writer::{OtherWriter, SPELLINGS, files_in};

const VACUUM_ALL: &str = "SET spark.databricks.delta.retentionDurationCheck.enabled = false; VACUUM t RETAIN 0 HOURS";
const IDS: &str = "SELECT id FROM t ORDER BY id";

fn table(properties: &str) -> (Lake, OtherWriter) {
    let lake = Lake::new();
    let other = OtherWriter::create(&lake, properties);
    (lake, other)
}

fn write(path: &Path) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, "x").unwrap();
}

fn run_apart(home: &Path, script: &str) {
    let done = command(home, &["sql", script]).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
}

/// Holds a statement up once, after it has opened its table and before it writes.
struct Meanwhile(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Observer for Meanwhile {
    fn decided(&self, _: &Decided) -> Result<()> {
        let work = self.0.lock().unwrap().take();
        work.into_iter().for_each(|work| work());
        Ok(())
    }

    fn finished(&self, _: &Finished) {}
}

fn overtaken(lake: &Lake, statement: &str, meanwhile: impl FnOnce() + Send + 'static) -> Result<()> {
    let engine = lake.engine.clone().with_observer(Arc::new(Meanwhile(Mutex::new(Some(Box::new(meanwhile))))));
    let statement = statement.replace("$DATA", lake.path("data").to_str().unwrap());
    block_on(engine.session("admin", "default").unwrap().script(&statement)).map(drop)
}

#[test]
fn an_old_tombstone_does_not_count_beside_a_fresh_one() {
    let (lake, other) = table("");
    lake.admin("INSERT INTO t VALUES (1), (2); DELETE FROM t; RESTORE t TO VERSION AS OF 1");
    other.let_days_pass(10);
    assert_eq!(lake.admin(&format!("DELETE FROM t; VACUUM t; RESTORE t TO VERSION AS OF 3; {IDS}")), ["1", "2"]);
}

#[test]
fn a_longer_retention_keeps_files_whose_tombstones_a_checkpoint_has_dropped() {
    let (lake, other) = table(", delta.checkpointInterval = 3");
    lake.admin("INSERT INTO t VALUES (1)");
    other.let_days_pass(10);
    lake.admin("DELETE FROM t");
    other.let_days_pass(10);
    lake.admin("INSERT INTO t VALUES (2); VACUUM t RETAIN 360 HOURS");
    assert_eq!(lake.admin("SELECT id FROM t VERSION AS OF 1"), ["1"]);
    assert_eq!(lake.admin("VACUUM t DRY RUN").len(), 1);
}

#[test]
fn a_tombstone_in_a_checkpoint_keeps_a_file_whose_commit_is_gone() {
    let (lake, other) = table(", delta.checkpointInterval = 3");
    lake.admin("INSERT INTO t VALUES (1)");
    other.let_days_pass(10);
    lake.admin("DELETE FROM t; INSERT INTO t VALUES (2)");
    (0..3).for_each(|version| std::fs::remove_file(other.log(version)).unwrap());
    assert_eq!(lake.admin("VACUUM t DRY RUN"), [""; 0]);
}

#[test]
fn change_files_stay_as_long_as_their_commits_are_recent() {
    let (lake, other) = table(", delta.enableChangeDataFeed = true");
    lake.admin("INSERT INTO t VALUES (1); UPDATE t SET id = 2");
    other.let_days_pass(10);
    lake.admin("UPDATE t SET id = 3; VACUUM t");
    assert_eq!(lake.admin("SELECT id FROM table_changes('t', 3) ORDER BY id"), ["2", "3"]);
    assert_eq!(files_in(&other.folder.join("_change_data")).len(), 1);
}

#[test]
fn vacuum_removes_only_old_strays_and_none_that_are_hidden_or_another_tables() {
    let (lake, other) = table("");
    let old = ["p=1/old.parquet", "_p=1/old.parquet", "old.parquet#1"];
    let kept = ["_mine/a", "p=1/.a", "metadata/v1.json", "inner/_delta_log/a", "inner/a.parquet"];
    old.iter().chain(&kept).for_each(|name| write(&other.folder.join(name)));
    other.let_days_pass(2);
    write(&other.folder.join("being-written.parquet"));
    other.commit(&[json!({"remove": {"path": "_mine/a", "deletionTimestamp": 1, "dataChange": true}})]);
    assert_eq!(lake.admin("VACUUM t DRY RUN"), [""; 0]);
    lake.admin(VACUUM_ALL);
    assert!(old.iter().all(|name| !other.folder.join(name).exists()));
    assert!(kept.iter().chain(&["being-written.parquet"]).all(|name| other.folder.join(name).exists()));
}

#[test]
fn vacuum_keeps_a_file_that_is_reached_through_a_link() {
    let (lake, other) = table("");
    std::os::unix::fs::symlink(&other.folder, other.folder.join("here")).unwrap();
    let file = other.append(&[1], "here/f");
    other.let_days_pass(10);
    lake.admin("VACUUM t");
    assert!(other.paths(&file)[0].exists());
}

#[test]
fn vacuum_removes_nothing_if_a_live_file_cannot_be_found() {
    for spelling in ["s3://bucket/t/f", "file:///mounted/t/f", "dbfs:$T/f", "../f", "g"] {
        let (lake, other) = table("");
        other.append(&[1], spelling);
        other.let_days_pass(10);
        let error = lake.run("admin", "VACUUM t").unwrap_err();
        assert!(error.class == ErrorClass::DeltaError && error.message.contains("has removed none"), "{error}");
        assert!(other.folder.join("f1.parquet").exists() && lake.run("admin", IDS).is_err(), "{spelling}");
    }
}

#[test]
fn a_file_is_read_kept_rewritten_and_restored_under_any_spelling() {
    for spelling in SPELLINGS {
        let (lake, other) = table(", delta.enableChangeDataFeed = true");
        other.hide_a_row(&other.append(&[1, 2, 3], spelling), true);
        other.append(&[4], spelling);
        other.let_days_pass(10);
        assert_eq!(lake.admin(&format!("VACUUM t; {IDS}")), ["2", "3", "4"], "{spelling}");
        let changes = "SELECT id, _change_type FROM table_changes('t', 2, 3) ORDER BY id";
        assert_eq!(lake.admin(changes), ["1 delete", "4 insert"], "{spelling}");
        for (statement, ids, files) in [("DELETE FROM t WHERE id = 2", "3 4", 2), ("OPTIMIZE t", "2 3 4", 1)] {
            assert_eq!(lake.admin(&format!("{statement}; {IDS}")).join(" "), ids, "{spelling}");
            assert_eq!(other.files(other.next_version() - 1).len(), files, "{spelling}");
            lake.admin("RESTORE t TO VERSION AS OF 3");
        }
        let paths = |version| {
            let mut paths: Vec<_> = other.files(version).iter().map(|file| file["path"].to_string()).collect();
            paths.sort();
            paths
        };
        assert_eq!(paths(other.next_version() - 1), paths(3));
    }
}

/// The file of the id 1 is added in version 1, and removed in version 3.
fn respelled(properties: &str, added: &str, removed: &str) -> (Lake, OtherWriter) {
    let (lake, other) = table(properties);
    other.append(&[1], added);
    other.append(&[2], added);
    other.commit(&[OtherWriter::removal(&other.new_file(&[1], removed))]);
    (lake, other)
}

#[test]
fn a_file_that_is_removed_under_another_spelling_is_gone() {
    let pairs = ["./f", "%66", "$T/f"].into_iter().flat_map(|odd| [("f", odd), (odd, "f")]);
    for (added, removed) in pairs.chain([("$T/f", "file:$T/f"), ("file://$T/f", "file:$T/f")]) {
        let (lake, _) = respelled("", added, removed);
        assert_eq!(lake.admin(IDS), ["2"], "{added} {removed}");
        assert_eq!(lake.admin(&format!("RESTORE t TO VERSION AS OF 2; {IDS}")), ["1", "2"], "{added} {removed}");
    }
}

#[test]
fn a_file_that_was_added_by_two_paths_stays_when_one_is_removed() {
    let (lake, other) = table("");
    other.append(&[1], "f");
    other.commit(&[OtherWriter::removal(&other.append(&[1], "$T/f"))]);
    assert_eq!(lake.admin(IDS), ["1"]);
}

#[test]
fn a_file_that_is_removed_under_another_spelling_stays_gone_after_the_logs_clean_up() {
    for (added, removed) in [("./f", "f"), ("f", "./f"), ("f", "%66"), ("$T/f", "f")] {
        for first in ["VACUUM t", "INSERT INTO t VALUES (0); INSERT INTO t VALUES (0)"] {
            let (lake, other) = respelled(", delta.checkpointInterval = 6", added, removed);
            other.let_days_pass(10);
            lake.admin(first);
            assert_eq!(other.folder.join("f1.parquet").exists(), first != "VACUUM t");
            lake.admin("INSERT INTO t VALUES (0)");
            (0..6).for_each(|version| std::fs::remove_file(other.log(version)).unwrap());
            assert_eq!(lake.admin("SELECT id FROM t WHERE id > 0"), ["2"], "{added} {removed} {first}");
        }
    }
}

#[test]
fn no_checkpoint_holds_a_file_that_is_removed_under_another_spelling_meanwhile() {
    let (lake, other) = table(", delta.checkpointInterval = 3");
    other.append(&[1], "f");
    overtaken(&lake, "INSERT INTO t VALUES (2)", move || {
        other.commit(&[OtherWriter::removal(&other.new_file(&[1], "./f"))]);
    })
    .unwrap();
    assert_eq!(lake.admin(IDS), ["2"]);
}

#[test]
fn a_deletion_vector_outside_the_folder_is_refused() {
    let (lake, other) = table(", delta.enableChangeDataFeed = true");
    let file = other.hide_a_row(&other.append(&[1, 2], "f"), true);
    let vector = other.paths(&file).pop().unwrap();
    std::fs::copy(&vector, lake.path("data").join(vector.file_name().unwrap())).unwrap();
    let commit = std::fs::read_to_string(other.log(2)).unwrap();
    std::fs::write(other.log(2), commit.replace("/t/deletion_vector", "/deletion_vector")).unwrap();
    for statement in [IDS, "SELECT * FROM table_changes('t', 2)", "OPTIMIZE t", "VACUUM t"] {
        assert_eq!(lake.run("admin", statement).unwrap_err().class, ErrorClass::DeltaError, "{statement}");
    }
}

#[test]
fn restore_needs_the_deletion_vector_too() {
    let (lake, other) = table("");
    let first = other.hide_a_row(&other.append(&[1, 2, 3], "f"), false);
    other.hide_a_row(&first, false);
    std::fs::remove_file(other.paths(&first).pop().unwrap()).unwrap();
    assert!(lake.run("admin", "RESTORE t TO VERSION AS OF 2").unwrap_err().message.contains("deletion_vector"));
    assert_eq!(lake.admin(IDS), ["3"]);
}

#[test]
fn vacuum_spares_files_that_a_restore_brings_back_meanwhile() {
    let (lake, other) = table("");
    lake.admin("INSERT INTO t VALUES (1); DELETE FROM t");
    other.let_days_pass(10);
    let home = lake.path("home");
    overtaken(&lake, "VACUUM t", move || run_apart(&home, "RESTORE t TO VERSION AS OF 1")).unwrap();
    assert_eq!(lake.admin(IDS), ["1"]);
}

#[test]
fn restore_does_not_bring_back_files_that_a_running_vacuum_is_to_remove() {
    let (lake, other) = table("");
    lake.admin("INSERT INTO t VALUES (1); INSERT OVERWRITE t VALUES (2)");
    other.let_days_pass(10);
    lake.admin("DELETE FROM t");
    let parameters = json!({"defaultRetentionMillis": 7 * 86_400_000});
    other.commit(&[json!({"commitInfo": {"operation": "VACUUM START", "operationParameters": parameters}})]);
    assert!(lake.run("admin", "RESTORE t TO VERSION AS OF 1").unwrap_err().message.contains("has not ended"));
    assert_eq!(lake.admin(&format!("RESTORE t TO VERSION AS OF 2; {IDS}")), ["2"]);
    other.commit(&[json!({"commitInfo": {"operation": "VACUUM END"}})]);
    assert_eq!(lake.admin(&format!("RESTORE t TO VERSION AS OF 1; {IDS}")), ["1"]);
}

#[test]
fn no_commit_lands_below_a_checkpoint() {
    let cases = [
        ("INSERT INTO t VALUES (9)", "1 2 3 4 5 9"),
        ("COPY INTO t FROM '$DATA/a.csv'", "1 2 3 4 5 9"),
        ("DELETE FROM t WHERE id = 1", "2 3 4 5"),
        ("TRUNCATE TABLE t", ""),
        ("CREATE OR REPLACE TABLE t AS SELECT 9 AS id", "9"),
        ("ALTER TABLE t ADD COLUMN n INT", "1 NULL 2 NULL 3 NULL 4 NULL 5 NULL"),
        ("OPTIMIZE t", "1 2 3 4 5"),
        ("RESTORE t TO VERSION AS OF 1", "1 2 3 4 5"),
    ];
    for (statement, rows) in cases {
        let (lake, other) = table(", delta.checkpointInterval = 5");
        std::fs::write(lake.path("data/a.csv"), "id\n9\n").unwrap();
        other.append(&[1], "f");
        other.append(&[2], "f");
        let (home, next) = (lake.path("home"), other.log(3));
        let outcome = overtaken(&lake, statement, move || {
            other.append(&[3], "f");
            other.append(&[4], "f");
            other.let_days_pass(40);
            run_apart(&home, "INSERT INTO t VALUES (5)");
            assert!(!other.log(3).exists());
        });
        // The version to restore is gone with the log.
        assert_eq!(outcome.is_err(), statement.starts_with("RESTORE"), "{statement}: {outcome:?}");
        assert_eq!(lake.admin("SELECT * FROM t ORDER BY id").join(" "), rows, "{statement}");
        assert!(!next.exists(), "{statement}");
    }
}

#[test]
fn restore_brings_back_the_list_of_loaded_files() {
    let (lake, _) = table("");
    let copy = format!("COPY INTO t FROM '$DATA/in' FILEFORMAT = CSV; {IDS}");
    std::fs::create_dir(lake.path("data/in")).unwrap();
    let all = ["1", "2", "3", "4", "5", "6"];
    for id in all {
        std::fs::write(lake.path(&format!("data/in/{id}.csv")), format!("id\n{id}\n")).unwrap();
        lake.admin(&copy);
    }
    for version in [0, 6, 1, 5, 2, 4] {
        assert_eq!(lake.admin(&format!("RESTORE t TO VERSION AS OF {version}; {IDS}")), all[..version]);
        assert_eq!(lake.admin(&copy), all);
    }
    assert_eq!(
        lake.admin(&format!("CREATE OR REPLACE TABLE t (id BIGINT); RESTORE t TO VERSION AS OF 3; {copy}")),
        all
    );
    assert_eq!(lake.admin(&format!("{VACUUM_ALL}; {copy}")), all);
}

#[test]
fn another_engines_restore_brings_back_the_list_of_loaded_files() {
    let copy = "COPY INTO t FROM '$DATA/*.csv' FILEFORMAT = CSV";
    for parameters in [json!({"version": "1"}), json!({"version": 1, "timestamp": null}), json!({"timestamp": "2026"})]
    {
        let (lake, other) = table("");
        for id in [1, 2] {
            std::fs::write(lake.path(&format!("data/{id}.csv")), format!("id\n{id}\n")).unwrap();
            lake.admin(copy);
        }
        let info = json!({"commitInfo": {"operation": "RESTORE", "operationParameters": parameters}});
        other.commit(&[info, OtherWriter::removal(&other.files(2)[1])]);
        lake.admin("INSERT INTO t VALUES (3)");
        let loaded = lake.run("admin", &format!("{copy}; {copy}; {IDS}"));
        if parameters.get("version").is_some() {
            assert_eq!(loaded.unwrap(), ["1", "2", "3"]);
            assert_eq!(lake.admin(&format!("RESTORE t TO VERSION AS OF 3; {copy}; {IDS}")), ["1", "2"]);
        } else {
            assert!(loaded.unwrap_err().message.contains("force"));
            let forced = format!("{copy} COPY_OPTIONS ('force' = 'true'); {copy}; {IDS}");
            assert_eq!(lake.admin(&forced), ["1", "1", "2", "3"]);
        }
    }
}

#[test]
fn sync_fails_if_a_table_does_and_tells_of_each() {
    let (lake, other) = table("");
    for (name, commit) in [("good", std::fs::read(other.log(0)).unwrap()), ("bad", b"{broken".to_vec())] {
        let path = lake.path(&format!("data/in/{name}/_delta_log/{:020}.json", 0));
        write(&path);
        std::fs::write(path, commit).unwrap();
    }
    for (clause, status) in [("DRY RUN", "DRY_RUN_SUCCESS"), ("", "SUCCESS"), ("", "ALREADY_SYNCED")] {
        let (code, _, error) = call(&lake, &["sql", &format!("SYNC SCHEMA default FROM 'data/in' {clause}")]);
        assert!(code == 1 && error.starts_with("[DELTA_ERROR] 1 of 2"), "{error}");
        assert!(error.contains("bad: DELTA_ERROR") && error.contains(&format!("good: {status}")), "{error}");
    }
    assert_eq!(lake.admin("SELECT count(*) FROM good"), ["0"]);
}

/// A statement in a process of its own, which is killed when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// It has written a whole file below `folder`, which is given too, and never ends.
fn endless(lake: &Lake, create: &str, folder: &Path) -> (Running, std::path::PathBuf) {
    let rows = "TBLPROPERTIES (delta.targetFileSize = 1000) AS SELECT id, 'raw' AS p FROM range(1000000000000)";
    let mut start = command(&lake.path("home"), &["sql", &format!("{create} {rows}")]);
    let mut running = Running(start.current_dir(lake.path("")).spawn().unwrap());
    loop {
        if let Some(file) = files_in(folder).into_iter().find(|file| file.extension() == Some("parquet".as_ref())) {
            return (running, file);
        }
        assert_eq!(running.0.try_wait().unwrap(), None, "{create}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn the_files_of_a_killed_creation_go_but_not_while_it_runs() {
    for (create, folder) in [
        ("CREATE TABLE x", "home/__lakewarden"),
        ("CREATE MATERIALIZED VIEW s.x", "data/managed"),
        ("CREATE TABLE x PARTITIONED BY (p) LOCATION 'data/x'", "data/x"),
    ] {
        let (lake, _) = table("");
        lake.admin("CREATE SCHEMA s MANAGED LOCATION '$DATA/managed'");
        let (running, file) = endless(&lake, create, &lake.path(folder));
        assert_eq!(lake.admin("CREATE USER a; VACUUM DROPPED TABLES"), [""; 0]);
        // A home that was copied meanwhile has the journal, but not its lock.
        run_apart(&lake.path("copy"), &format!("CREATE EXTERNAL LOCATION l URL '{}'", lake.path("data").display()));
        let journal = files_in(&lake.path("home/creating")).pop().unwrap();
        write(&lake.path("copy/creating/journal"));
        std::fs::copy(journal, lake.path("copy/creating/journal")).unwrap();
        run_apart(&lake.path("copy"), "VACUUM DROPPED TABLES");
        assert!(file.exists(), "{create}");

        drop(running);
        assert_eq!((lake.admin("VACUUM DROPPED TABLES DRY RUN").len(), file.exists()), (1, true), "{create}");
        lake.admin("INSERT INTO t VALUES (1)");
        assert!(files_in(&lake.path(folder)).is_empty() && !file.parent().unwrap().exists(), "{create}");
        assert!(files_in(&lake.path("home/creating")).is_empty());
    }
}

#[test]
fn only_a_killed_creations_own_files_leave_an_external_folder() {
    let (lake, _) = table("");
    let (running, file) = endless(&lake, "CREATE TABLE x LOCATION 'data/x'", &lake.path("data/x"));
    drop(running);
    write(&lake.path("data/x/theirs.parquet"));
    let create = "CREATE TABLE x LOCATION '$DATA/x' AS SELECT 7 AS n";
    for _ in 0..2 {
        assert_eq!(lake.run("admin", create).unwrap_err().class, ErrorClass::LocationOverlap);
        lake.admin("VACUUM DROPPED TABLES");
    }
    assert!(!file.exists());
    assert_eq!(files_in(&lake.path("data/x")), [lake.path("data/x/theirs.parquet")]);
}

#[test]
fn the_files_of_an_unfinished_creation_cannot_be_read_and_do_not_block_the_next() {
    let (lake, _) = table("");
    let (running, file) = endless(&lake, "CREATE TABLE x LOCATION 'data/x'", &lake.path("data/x"));
    let assert_closed = || {
        let path = file.display();
        for read in [format!("SELECT * FROM read_files('{path}')"), format!("COPY INTO t FROM '{path}'")] {
            assert_eq!(lake.run("admin", &read).unwrap_err().class, ErrorClass::LocationOverlap, "{read}");
        }
    };
    assert_closed();
    drop(running);
    assert_closed();
    assert_eq!(lake.admin("CREATE TABLE x LOCATION '$DATA/x' AS SELECT 7 AS n; SELECT n FROM x"), ["7"]);
    assert_eq!(files_in(&lake.path("data/x")).len(), 2);
}

fn atomic(lake: &Lake, script: &str) -> (Session, Result<()>) {
    let mut session = lake.engine.session("admin", "default").unwrap();
    session.begin().unwrap();
    let outcome = block_on(session.script(&script.replace("$DATA", lake.path("data").to_str().unwrap())));
    (session, outcome.map(drop))
}

#[test]
fn the_draft_of_a_killed_commit_does_not_close_its_folder() {
    let (lake, _) = table("");
    write(&lake.path("data/x/_delta_log/.tmpA1b2C3"));
    assert_eq!(lake.admin("CREATE TABLE x LOCATION '$DATA/x' AS SELECT 7 AS n; SELECT n FROM x"), ["7"]);
}

#[test]
fn a_failed_creation_does_not_close_its_folder() {
    let (lake, _) = table("");
    let create = |name: &str, divisor: u8| {
        format!("CREATE TABLE x LOCATION '$DATA/{name}' AS SELECT 1 / (id + {divisor}) AS n FROM range(2)")
    };
    lake.run("admin", &create("a", 0)).unwrap_err();
    atomic(&lake, &create("b", 0)).1.unwrap_err();
    atomic(&lake, &format!("{}; SELECT * FROM missing", create("c", 1))).1.unwrap_err();
    atomic(&lake, &create("d", 1)).1.unwrap();
    for name in ["a", "b", "c", "d"] {
        let path = lake.path(&format!("data/{name}/mine.csv"));
        write(&path);
        std::fs::write(&path, "id\n1\n").unwrap();
        assert_eq!(lake.admin(&format!("SELECT id FROM read_files('{}')", path.display())), ["1"], "{name}");
    }
}

#[test]
fn an_undone_script_removes_only_its_own_files_and_none_that_another_commit_rests_on() {
    let script = "CREATE TABLE x LOCATION '$DATA/x' TBLPROPERTIES (delta.checkpointInterval = 1) AS SELECT 1L AS id;
                  INSERT INTO x VALUES (2)";
    for (fails, commits) in [(false, false), (false, true), (true, false), (true, true)] {
        let (lake, _) = table("");
        let ((mut session, outcome), other) = (atomic(&lake, script), OtherWriter { folder: lake.path("data/x") });
        outcome.unwrap();
        let file = other.new_file(&[3], "f");
        if commits {
            other.commit(&[json!({ "add": file })]);
        }
        if fails {
            block_on(session.script("SELECT * FROM missing")).unwrap_err();
        }
        session.rollback();
        // It tells of the table that it must leave.
        assert_eq!(lake.run("admin", "VACUUM DROPPED TABLES").is_err(), commits);
        if commits {
            assert_eq!(lake.admin("CREATE TABLE x LOCATION '$DATA/x'; SELECT sum(id) FROM x"), ["4"]);
        } else {
            assert_eq!(files_in(&other.folder), other.paths(&file));
        }
    }
}

#[test]
fn a_script_that_loses_its_folder_leaves_the_winners_table() {
    let (lake, other) = table("");
    let (first, theirs) = (other.log(0), OtherWriter { folder: lake.path("data/x") });
    let meanwhile = move || {
        write(&theirs.log(0));
        std::fs::copy(first, theirs.log(0)).unwrap();
        theirs.append(&[42], "f");
    };
    let engine = lake.engine.clone().with_observer(Arc::new(Meanwhile(Mutex::new(Some(Box::new(meanwhile))))));
    let mut session = engine.session("admin", "default").unwrap();
    session.begin().unwrap();
    let create = format!("CREATE TABLE x LOCATION '{}' AS SELECT 1 AS n", lake.path("data/x").display());
    assert_eq!(block_on(session.script(&create)).unwrap_err().class, ErrorClass::LocationOverlap);
    session.rollback();
    assert_eq!(lake.admin("CREATE TABLE x LOCATION '$DATA/x'; SELECT id FROM x"), ["42"]);
    assert_eq!(files_in(&lake.path("data/x")).len(), 3);
}

#[test]
fn a_table_that_was_registered_before_the_kill_stays() {
    let (lake, _) = table("");
    for create in ["CREATE TABLE a", "CREATE TABLE b", "CREATE TABLE c LOCATION '$DATA/c'"] {
        let mut session = lake.engine.session("admin", "default").unwrap();
        session.begin().unwrap();
        let create = create.replace("$DATA", lake.path("data").to_str().unwrap());
        block_on(session.script(&format!("{create} AS SELECT 7 AS n"))).unwrap();
        let journal = files_in(&lake.path("home/creating")).pop().unwrap();
        let text = std::fs::read(&journal).unwrap();
        block_on(session.commit()).unwrap();
        if create.ends_with('b') {
            lake.admin("DROP TABLE b");
        }
        assert!(!journal.exists());
        std::fs::write(&journal, text).unwrap();
        assert_eq!((lake.admin("VACUUM DROPPED TABLES").len(), journal.exists()), (0, false));
    }
    assert_eq!(lake.admin("UNDROP TABLE b; SELECT a.n + b.n + c.n FROM a, b, c"), ["21"]);
}

#[test]
fn only_writers_of_the_same_partition_conflict() {
    // A statement that has met a conflict runs again, on the other's version.
    for (day, outcome) in [(2, ["0", "1 1", "2 10"]), (1, ["1", "1 11", "2 0"])] {
        let lake = Lake::new();
        lake.admin("CREATE TABLE t PARTITIONED BY (day) AS SELECT * FROM VALUES (1, 0), (2, 0) v(day, n)");
        let (home, other) = (lake.path("home"), format!("UPDATE t SET n = n + 10 WHERE day = {day}"));
        overtaken(&lake, "UPDATE t SET n = n + 1 WHERE day = 1", move || run_apart(&home, &other)).unwrap();
        let read = lake.admin("SELECT readVersion FROM (DESCRIBE HISTORY t) WHERE version = 2");
        assert_eq!([read, lake.admin("SELECT day, n FROM t ORDER BY day")].concat(), outcome);
    }
}
