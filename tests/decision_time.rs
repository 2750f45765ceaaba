//! A statement reads nothing newer than its decision, and a write is decided again when it commits.

use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use lakewarden_engine::*;

use crate::lake::Lake;

fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER ann; CREATE GROUP staff WITH USER ann; CREATE EXTERNAL LOCATION l URL '$DATA'; GRANT WRITE FILES ON EXTERNAL LOCATION l TO ann;
         GRANT USE CATALOG, USE SCHEMA, CREATE TABLE ON CATALOG main TO ann; CREATE FUNCTION hide(v STRING) RETURN '*';
         CREATE TABLE source AS SELECT 'new' AS v; CREATE TABLE t AS SELECT 'old' AS v; INSERT INTO t VALUES ('old');
         GRANT SELECT, MODIFY ON t TO staff; GRANT SELECT ON source TO staff",
    );
    lake
}

/// Runs an admin's script once, between a statement's decision and its work. It notes each attempt's number of masks.
struct Meddler {
    engine: Engine,
    script: Mutex<Option<String>>,
    masks: Mutex<Vec<usize>>,
}

impl Observer for Meddler {
    fn decided(&self, event: &Decided) -> Result<()> {
        let restrictions = event.checks.iter().flat_map(|check| &check.restrictions);
        self.masks.lock().unwrap().push(restrictions.map(|found| found.masks.len()).sum());
        let Some(script) = self.script.lock().unwrap().take() else { return Ok(()) };
        tokio::task::block_in_place(|| block_on(self.engine.session("admin", "default")?.script(&script)).map(drop))
    }

    fn finished(&self, _: &Finished) {}
}

fn meddled(lake: &Lake, statement: &str, script: &str) -> (Result<()>, Vec<usize>) {
    let meddler = Arc::new(Meddler {
        engine: lake.engine.clone(),
        script: Some(script.to_owned()).into(),
        masks: Mutex::default(),
    });
    let mut session = lake.engine.clone().with_observer(meddler.clone()).session("ann", "default").unwrap();
    let outcome = block_on(session.script(&statement.replace("$DATA", lake.path("data").to_str().unwrap())));
    (outcome.map(drop), meddler.masks.lock().unwrap().clone())
}

#[test]
fn no_write_lands_after_its_right_has_gone() {
    let (lake, revoke) = (lake(), ("REVOKE MODIFY ON t FROM staff", "GRANT MODIFY ON t TO staff"));
    let leave = ("ALTER GROUP staff DROP USER ann", "ALTER GROUP staff ADD USER ann");
    for (statement, (change, undo)) in [
        ("INSERT OVERWRITE t SELECT * FROM source", revoke),
        ("DELETE FROM t", leave),
        ("TRUNCATE TABLE t", ("ALTER USER ann DEACTIVATE", "ALTER USER ann ACTIVATE")),
        (
            "UPDATE t SET v = 'new'",
            ("ALTER TABLE t ALTER COLUMN v SET MASK hide", "ALTER TABLE t ALTER COLUMN v DROP MASK"),
        ),
        ("RESTORE t TO VERSION AS OF 0", revoke),
        ("OPTIMIZE t", revoke),
        ("ALTER TABLE t ADD COLUMN w INT", revoke),
        ("CREATE TABLE copy AS SELECT * FROM source", leave),
        ("COPY (SELECT * FROM source) TO '$DATA/out.csv'", leave),
    ] {
        let class = meddled(&lake, statement, change).0.unwrap_err().class;
        assert!(
            matches!(class, ErrorClass::PermissionDenied | ErrorClass::PolicyRestrictsOperation),
            "{statement}: {class}"
        );
        assert_eq!(lake.admin(&format!("{undo}; DESCRIBE HISTORY t")).len(), 2, "{statement}");
    }
    assert_eq!((lake.admin("SHOW TABLES").len(), lake.path("data/out.csv").exists()), (2, false));
}

#[test]
fn a_write_that_runs_again_is_audited_with_each_attempts_masks() {
    let lake = lake();
    let (outcome, masks) =
        meddled(&lake, "INSERT INTO t SELECT * FROM source", "ALTER TABLE source ALTER COLUMN v SET MASK hide");
    assert_eq!((outcome, masks), (Ok(()), vec![0, 1]));
    assert_eq!(lake.admin("SELECT v FROM t ORDER BY v"), ["*", "old", "old"]);
    let attempts = "SELECT response['status_code'] FROM system.access.audit WHERE user_identity['email'] = 'ann' ORDER BY event_time";
    assert_eq!(lake.admin(attempts), ["409", "200"]);
}

#[test]
fn a_change_that_is_not_about_the_statement_lets_it_finish() {
    let changes = "CREATE USER bob; GRANT SELECT ON t TO bob; CREATE TABLE other (n INT); COMMENT ON TABLE t IS 'x'";
    assert_eq!(meddled(&lake(), "INSERT INTO t SELECT * FROM source", changes), (Ok(()), vec![0]));
}

#[test]
fn only_a_serializable_delete_runs_again_after_an_append() {
    for (level, left) in [("WriteSerializable", "1"), ("Serializable", "0")] {
        let lake = lake();
        lake.admin(&format!("ALTER TABLE t SET TBLPROPERTIES (delta.isolationLevel = '{level}')"));
        meddled(&lake, "DELETE FROM t WHERE v = 'old'", "INSERT INTO t VALUES ('old')").0.unwrap();
        assert_eq!(lake.admin("SELECT count(*) FROM t"), [left]);
    }
}

#[test]
fn an_external_table_that_lands_and_is_never_registered_stays_closed() {
    /// Makes the registration fail, as a kill would stop it.
    const REFUSE: &str =
        "CREATE TRIGGER refuse BEFORE INSERT ON objects WHEN new.name = 'lost' BEGIN SELECT raise(ABORT, 'full'); END";
    let lake = lake();
    lake.admin("GRANT READ FILES, CREATE EXTERNAL TABLE ON EXTERNAL LOCATION l TO ann");
    rusqlite::Connection::open(lake.path("home/metastore.db")).unwrap().execute_batch(REFUSE).unwrap();
    lake.run("admin", "CREATE TABLE lost LOCATION '$DATA/lost' AS SELECT * FROM source").unwrap_err();
    assert!(lake.run("admin", "VACUUM DROPPED TABLES").unwrap_err().message.contains("never registered"));
    let file = lake
        .path("data/lost")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.is_file())
        .unwrap();
    for attempt in [
        format!("SELECT * FROM read_files('{}')", file.display()),
        "CREATE TABLE mine LOCATION '$DATA/lost'".to_owned(),
    ] {
        assert_eq!(lake.run("ann", &attempt).unwrap_err().class, ErrorClass::LocationOverlap, "{attempt}");
    }
    assert_eq!(
        lake.admin("CREATE TABLE found LOCATION '$DATA/lost'; VACUUM DROPPED TABLES; SELECT * FROM found"),
        ["new"]
    );
}

#[test]
fn a_secret_that_is_inserted_after_a_mask_or_a_revoke_reaches_no_running_query() {
    let lake = lake();
    // Its log holds each query up between the decision on `t` and the opening of it.
    lake.admin("CREATE TABLE slow (v STRING) LOCATION '$DATA/slow'; GRANT SELECT ON slow TO ann");
    for version in 1..500 {
        std::fs::write(
            lake.path(&format!("data/slow/_delta_log/{version:020}.json")),
            r#"{"commitInfo":{"timestamp":1}}"#,
        )
        .unwrap();
    }
    lake.admin("CREATE OR REPLACE FUNCTION hide(v STRING) RETURN IF(is_member('admins'), v, '*')");
    let read = || lake.run("ann", "SELECT v FROM slow UNION ALL SELECT v FROM t");
    for (close, open) in [
        ("ALTER TABLE t ALTER COLUMN v SET MASK hide", "ALTER TABLE t ALTER COLUMN v DROP MASK"),
        ("REVOKE SELECT ON t FROM staff", "GRANT SELECT ON t TO staff"),
        ("ALTER GROUP staff DROP USER ann", "ALTER GROUP staff ADD USER ann"),
    ] {
        std::thread::scope(|scope| {
            let readers = [scope.spawn(read), scope.spawn(read)];
            // Any order is right. The pause only makes the dangerous one likely.
            std::thread::sleep(std::time::Duration::from_millis(50));
            lake.admin(&format!("{close}; INSERT INTO t VALUES ('SECRET')"));
            for reader in readers {
                match reader.join().unwrap() {
                    Ok(rows) => {
                        assert!(rows.len() >= 2 && !rows.iter().any(|row| row == "SECRET"), "{close}: {rows:?}")
                    }
                    Err(error) => assert_eq!(error.class, ErrorClass::PermissionDenied, "{close}: {error}"),
                }
            }
        });
        lake.admin(&format!("DELETE FROM t WHERE v = 'SECRET'; {open}"));
    }
}

#[test]
fn a_comment_that_is_set_during_an_inheriting_write_stays() {
    let lake = lake();
    lake.admin("ALTER TABLE source ALTER COLUMN v SET MASK hide; ALTER TABLE t OWNER TO ann");
    lake.admin("CREATE OR REPLACE FUNCTION hide(v STRING) RETURN if(is_member('staff'), v, '*')");
    meddled(&lake, "INSERT INTO t SELECT * FROM source", "ALTER TABLE t ALTER COLUMN v COMMENT 'keep me'").0.unwrap();
    assert!(lake.admin("DESCRIBE t").concat().contains("keep me"));
    assert!(lake.admin("SHOW EFFECTIVE POLICIES ON TABLE t").concat().contains("hide"));
}
