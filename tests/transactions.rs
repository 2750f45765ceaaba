//! Changes of rows and of the metastore land together or not at all, and nobody else sees them before.

use futures::executor::block_on;
use lakewarden_engine::{Engine, ErrorClass, Outcome, Result, Session};
use lakewarden_metastore::Metastore;

use crate::lake::{Lake, lines};

const SUM: &str = "SELECT (SELECT sum(n) FROM a), (SELECT sum(n) FROM b)";

fn lake() -> Lake {
    let lake = Lake::served();
    lake.admin(
        "CREATE USER ann; GRANT USE CATALOG, USE SCHEMA, SELECT, MODIFY, CREATE TABLE ON CATALOG main TO ann;
         CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE a LOCATION '$DATA/a' AS SELECT 100 AS n; CREATE TABLE b LOCATION '$DATA/b' AS SELECT 100 AS n",
    );
    lake
}

/// Unlike [`Session::script`], it may leave a transaction open.
fn run(session: &mut Session, script: &str) -> Result<Vec<String>> {
    block_on(async {
        let mut last = Vec::new();
        for statement in script.split(';') {
            if let Outcome::Rows(rows) = session.sql(statement).await? {
                last = futures::TryStreamExt::try_collect::<Vec<_>>(rows).await?.iter().flat_map(lines).collect();
            }
        }
        Ok(last)
    })
}

#[track_caller]
fn begun(lake: &Lake, who: &str, script: &str) -> Session {
    let mut session = lake.engine.session(who, "default").unwrap();
    run(&mut session, script).unwrap();
    session
}

fn files(lake: &Lake, table: &str, ending: &str) -> usize {
    let all = walkdir::WalkDir::new(lake.path("data").join(table)).into_iter().flatten();
    all.filter(|file| file.path().extension().is_some_and(|own| own == ending)).count()
}

const TRANSFER: &str = "BEGIN; UPDATE a SET n = n - 10; UPDATE b SET n = n + 10";

#[test]
fn only_the_transaction_sees_its_changes_until_it_commits() {
    let lake = lake();
    let mut session =
        begun(&lake, "ann", &format!("{TRANSFER}; CREATE TABLE c AS SELECT n FROM a; INSERT INTO c VALUES (1)"));
    assert_eq!(run(&mut session, SUM).unwrap(), ["90 110"]);
    assert_eq!(run(&mut session, "SELECT sum(n) FROM c").unwrap(), ["91"]);
    assert_eq!((lake.admin(SUM), lake.admin("SHOW TABLES").len()), (vec!["100 100".to_owned()], 2));
    run(&mut session, "COMMIT").unwrap();
    assert_eq!([lake.admin(SUM), lake.run("ann", "SELECT sum(n) FROM c").unwrap()], [["90 110"], ["91"]]);
}

#[test]
fn a_rollback_a_failure_and_a_lost_session_each_leave_nothing() {
    let lake = lake();
    let version = lake.engine.version().unwrap();
    for end in ["ROLLBACK", "UPDATE b SET n = n / 0", "SELECT n / 0 FROM a", "SELEC", "VACUUM a", "SELECT 1"] {
        let mut session =
            begun(&lake, "admin", &format!("{TRANSFER}; CREATE USER bob; CREATE TABLE c AS SELECT 1 AS n"));
        if run(&mut session, end).is_err() {
            assert!(run(&mut session, "SELECT 1").unwrap_err().message.contains("until ROLLBACK"));
            assert!(run(&mut session, "COMMIT").unwrap_err().message.contains("nothing of it was kept"));
        }
        drop(session);
        assert_eq!(lake.admin(SUM), ["100 100"], "{end}");
        assert_eq!((lake.engine.version().unwrap(), files(&lake, "", "parquet")), (version, 2), "{end}");
    }
    assert!(lake.run("admin", TRANSFER).unwrap_err().message.contains("End it with COMMIT"));
}

#[test]
fn many_writes_to_one_table_make_one_commit_without_the_files_that_they_replaced() {
    let lake = lake();
    lake.admin(
        "CREATE TABLE p (n INT, k STRING) PARTITIONED BY (k) LOCATION '$DATA/p'; INSERT INTO p VALUES (1, 'a b%20/é')",
    );
    lake.admin(
        "BEGIN; INSERT INTO p VALUES (2, 'a b%20/é'), (3, 'x'); UPDATE p SET n = n * 10; DELETE FROM p WHERE k = 'x';
         ALTER TABLE p ADD COLUMN m INT; INSERT INTO p VALUES (4, NULL, 5); UPDATE p SET n = n + 1; COMMIT",
    );
    assert_eq!(lake.admin("SELECT n, k, m FROM p ORDER BY n"), ["5 NULL 5", "11 a b%20/é NULL", "21 a b%20/é NULL"]);
    assert_eq!((files(&lake, "p", "json"), files(&lake, "p", "parquet")), (3, 3));
    assert_eq!(lake.admin("SELECT n FROM p VERSION AS OF 1"), ["1"]);
}

#[test]
fn the_change_feed_adds_up_to_what_the_transaction_did() {
    let lake = lake();
    lake.admin("ALTER TABLE a SET TBLPROPERTIES (delta.enableChangeDataFeed = true)");
    let net = "SELECT sum(if(_change_type IN ('insert', 'update_postimage'), n, -n)) FROM table_changes('a', 2)";
    for (script, sum) in [
        ("UPDATE a SET n = n + 1; UPDATE a SET n = n + 2", "3"),
        ("INSERT INTO a VALUES (10); UPDATE a SET n = n + 1", "15"),
    ] {
        lake.admin(&format!("BEGIN; {script}; COMMIT"));
        assert_eq!(lake.admin(net), [sum], "{script}");
    }
}

#[test]
fn a_savepoint_undoes_what_came_after_it_even_after_a_failure() {
    let lake = lake();
    let mut session = begun(
        &lake,
        "admin",
        "BEGIN; SAVEPOINT first; INSERT INTO b VALUES (7); ROLLBACK TO first; INSERT INTO a VALUES (1); CREATE USER bob;
         SAVEPOINT second; DELETE FROM a; INSERT INTO b VALUES (2); DROP USER bob; CREATE TABLE c AS SELECT 1 AS n",
    );
    run(&mut session, "SELECT * FROM missing").unwrap_err();
    run(&mut session, "ROLLBACK TO SAVEPOINT second; RELEASE second").unwrap();
    assert_eq!(run(&mut session, "ROLLBACK TO second").unwrap_err().class, ErrorClass::NotFound("SAVEPOINT"));
    run(&mut session, "COMMIT").unwrap();
    assert_eq!((lake.admin(SUM), lake.admin("SHOW TABLES").len()), (vec!["101 100".to_owned()], 2));
    assert_eq!((lake.admin("SHOW USERS LIKE 'bob'").len(), files(&lake, "", "parquet")), (1, 3));
}

#[test]
fn it_is_decided_again_and_holds_no_lock_meanwhile() {
    for (change, next) in [
        ("REVOKE MODIFY ON CATALOG main FROM ann", "COMMIT"),
        ("ALTER USER ann DEACTIVATE", "COMMIT"),
        ("DENY SELECT ON a TO ann", SUM),
    ] {
        let lake = lake();
        let mut session = begun(&lake, "ann", TRANSFER);
        lake.admin(change);
        run(&mut session, next).unwrap_err();
        drop(session);
        assert_eq!(lake.admin(SUM), ["100 100"], "{change}");
    }
}

#[test]
fn a_conflict_in_one_table_keeps_it_out_of_all_and_other_changes_do_not() {
    let lake = lake();
    let mut session = begun(&lake, "ann", &format!("{TRANSFER}; SHOW TABLES"));
    lake.admin("UPDATE b SET n = n + 1");
    assert_eq!(run(&mut session, "COMMIT").unwrap_err().class, ErrorClass::ConcurrentWrite);
    assert_eq!(lake.admin(SUM), ["100 101"]);

    run(&mut session, &format!("{TRANSFER}; SHOW TABLES")).unwrap();
    lake.admin("INSERT INTO b VALUES (1000); CREATE USER bob; GRANT SELECT ON a TO bob; CREATE TABLE c (n INT)");
    run(&mut session, "COMMIT").unwrap();
    assert_eq!(lake.admin(SUM), ["90 1111"]);
}

#[test]
fn a_repeatable_read_keeps_its_rows_but_not_its_rights() {
    let lake = lake();
    let [mut repeating, mut usual] = ["ISOLATION LEVEL REPEATABLE READ, READ ONLY", ""]
        .map(|mode| begun(&lake, "ann", &format!("BEGIN {mode}; SELECT * FROM a")));
    lake.admin("UPDATE a SET n = 1");
    assert_eq!([&mut repeating, &mut usual].map(|session| run(session, "SELECT n FROM a").unwrap()), [["100"], ["1"]]);
    run(&mut repeating, "SAVEPOINT s").unwrap();
    assert!(run(&mut repeating, "DELETE FROM a").unwrap_err().message.contains("read-only"));
    assert_eq!(run(&mut repeating, "ROLLBACK TO s; SELECT n FROM a").unwrap(), ["100"]);
    let mut saving = begun(&lake, "ann", "BEGIN ISOLATION LEVEL REPEATABLE READ; SAVEPOINT s; SELECT * FROM a");
    lake.admin("UPDATE a SET n = 2");
    assert_eq!(run(&mut saving, "ROLLBACK TO s; SELECT n FROM a").unwrap(), ["1"]);
    // It would see this in `b`, and not in `a`.
    lake.admin(&format!("{TRANSFER}; COMMIT"));
    assert_eq!(run(&mut repeating, &format!("ROLLBACK TO s;{SUM}")).unwrap_err().class, ErrorClass::ConcurrentWrite);
    lake.admin("DENY SELECT ON a TO ann");
    run(&mut repeating, "ROLLBACK TO s; SELECT n FROM a").unwrap_err();
}

#[test]
fn rows_land_with_the_mask_that_they_inherit() {
    let lake = lake();
    lake.admin(
        "CREATE FUNCTION m(n INT) RETURN if(is_member('admins'), n, 0); ALTER TABLE a ALTER COLUMN n SET MASK m",
    );
    let mut session = begun(&lake, "admin", "BEGIN; INSERT INTO b SELECT n FROM a");
    assert_eq!(lake.run("ann", "SELECT n FROM b").unwrap(), ["100"]);
    run(&mut session, "COMMIT").unwrap();
    assert_eq!(lake.run("ann", "SELECT n FROM b").unwrap(), ["0", "0"]);
}

/// Commits a transfer, and then leaves things as a process would that died before the log of `b` had it.
fn crashed(lake: &Lake) {
    lake.admin(&format!("{TRANSFER}; COMMIT"));
    let file = lake.path("data/b/_delta_log/00000000000000000001.json");
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::remove_file(file).unwrap();
    let id = block_on(
        lake.engine
            .session("admin", "default")
            .unwrap()
            .entry(lakewarden_engine::Kind::Table, &["main", "default", "b"]),
    )
    .unwrap()
    .id;
    let pending = serde_json::json!({"after": 0, "reads": "nothing", "checkpoints": {"interval": 10, "keeps_log": false}, "text": text});
    let store = Metastore::open(&lake.path("home/metastore.db")).unwrap().write().unwrap();
    store.promise_commit(lakewarden_policies::ObjectId(id), pending.to_string()).unwrap();
    store.commit().unwrap();
}

#[test]
fn after_a_crash_a_reader_a_writer_or_a_backup_rolls_the_transaction_forward_once() {
    for (script, sums) in [
        ("SELECT * FROM b", "90 110"),
        ("UPDATE b SET n = n + 1", "90 111"),
        (&format!("{TRANSFER}; COMMIT"), "80 120"),
    ] {
        let lake = lake();
        crashed(&lake);
        lake.admin(script);
        assert_eq!([lake.admin(SUM), lake.admin(SUM)], [[sums], [sums]], "{script}");
    }
    let dropped = lake();
    crashed(&dropped);
    assert_eq!(dropped.admin("DROP TABLE b; CREATE TABLE b LOCATION '$DATA/b'; SELECT n FROM b"), ["110"]);
    let lake = lake();
    crashed(&lake);
    block_on(Engine::open(lake.path("home")).unwrap().backup(&lake.path("backup"))).unwrap();
    assert_eq!(files(&lake, "b", "json"), 2);
}

#[test]
fn a_statement_that_is_refused_before_it_starts_fails_its_transaction() {
    let mut lake = lake();
    lake.engine = lake.engine.clone().with_audit_share(5_000);
    let mut session = begun(&lake, "ann", &format!("BEGIN; UPDATE a SET n = 0 WHERE '{}' <> ''", "x".repeat(5_000)));
    assert_eq!(run(&mut session, "UPDATE b SET n = 200").unwrap_err().class, ErrorClass::LimitExceeded);
    block_on(session.commit()).unwrap_err();
    assert_eq!(lake.admin(SUM), ["100 100"]);
}

#[test]
fn a_load_in_a_transaction_is_remembered() {
    let lake = lake();
    std::fs::create_dir(lake.path("data/in")).unwrap();
    std::fs::write(lake.path("data/in/rows.csv"), "n\n1\n").unwrap();
    let load = "COPY INTO a FROM '$DATA/in' FILEFORMAT = CSV FORMAT_OPTIONS ('header' = 'true')";
    lake.admin(&format!("BEGIN; {load}; {load}; UPDATE a SET n = n + 1; COMMIT; {load}"));
    assert_eq!(lake.admin(SUM), ["103 100"]);
}

#[test]
fn masked_rows_cannot_replace_their_source_by_way_of_a_copy_in_the_same_transaction() {
    let lake = lake();
    lake.admin(
        "CREATE FUNCTION m(n INT) RETURN if(is_member('admins'), n, 0); ALTER TABLE a ALTER COLUMN n SET MASK m; GRANT MANAGE ON a TO ann",
    );
    let refusal = lake
        .run("ann", "BEGIN; CREATE TABLE c AS SELECT * FROM a; CREATE OR REPLACE TABLE a AS SELECT * FROM c; COMMIT");
    assert_eq!(
        (refusal.unwrap_err().class, lake.admin(SUM)),
        (ErrorClass::PolicyRestrictsOperation, vec!["100 100".to_owned()])
    );
}

#[test]
fn a_folder_with_staged_writes_cannot_be_registered_again() {
    let lake = lake();
    for again in ["CREATE TABLE c LOCATION '$DATA/a'", "SYNC SCHEMA main.default FROM '$DATA'"] {
        let refusal = lake.run("admin", &format!("BEGIN; DELETE FROM a; DROP TABLE a; {again}; COMMIT")).unwrap_err();
        assert_eq!(
            (refusal.class, lake.admin(SUM)),
            (ErrorClass::LocationOverlap, vec!["100 100".to_owned()]),
            "{again}"
        );
    }
}

#[test]
fn a_comment_does_not_end_a_repeatable_read() {
    let lake = lake();
    let mut session = begun(&lake, "ann", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM a");
    lake.admin("COMMENT ON TABLE a IS 'x'; DELETE FROM a");
    assert_eq!(run(&mut session, "SELECT * FROM a; COMMIT").unwrap(), ["100"]);
}
