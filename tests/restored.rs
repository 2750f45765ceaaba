//! A home that was restored from a backup, beside the live one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures::executor::block_on;
use lakewarden_engine::audit::Origin;
use lakewarden_engine::{Engine, ErrorClass, Kind, Result};
use walkdir::WalkDir;

use crate::command_line::call;
use crate::lake::{Lake, lines};

const WORLD: &str = "CREATE USER ann; CREATE EXTERNAL LOCATION l URL '$DATA'; CREATE SCHEMA s MANAGED LOCATION '$DATA/m';
    CREATE TABLE s.managed AS SELECT 1 AS n; CREATE TABLE inside AS SELECT 1 AS n;
    CREATE TABLE outside LOCATION '$DATA/outside' AS SELECT 1 AS n; INSERT INTO outside VALUES (2); INSERT INTO outside VALUES (3);
    DELETE FROM outside WHERE n = 3; CREATE MATERIALIZED VIEW s.total AS SELECT sum(n) AS n FROM inside;
    COPY (SELECT 4 AS n) TO '$DATA/rows.csv'";

fn restored(lake: &Lake) -> Engine {
    block_on(lake.engine.backup(&lake.path("backup"))).unwrap();
    Engine::restore(&lake.path("backup"), &lake.path("drill")).unwrap();
    Engine::open(lake.path("drill")).unwrap()
}

fn run(lake: &Lake, engine: &Engine, who: &str, script: &str) -> Result<Vec<String>> {
    let script = script.replace("$DATA", lake.path("data").to_str().unwrap());
    Ok(block_on(engine.session(who, "default")?.script(&script))?.iter().flat_map(lines).collect())
}

/// Folders too, with no bytes.
fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap_or_default())).collect()
}

fn first_word(rows: Vec<String>) -> String {
    rows[0].split(' ').next().unwrap().to_owned()
}

#[test]
fn it_changes_nothing_outside_its_folder_until_it_takes_over() {
    let lake = Lake::new();
    lake.admin(WORLD);
    let drill = restored(&lake);
    let admin = |script: &str| run(&lake, &drill, "admin", script);
    let outside = || ["data", "home/__lakewarden"].map(|folder| files_in(&lake.path(folder)));
    let before = outside();
    admin("INSERT INTO inside VALUES (2); CREATE TABLE fresh AS SELECT n FROM outside").unwrap();
    assert_eq!(admin("SELECT count(*) FROM inside").unwrap(), ["2"]);

    let changes = [
        "INSERT INTO s.managed VALUES (2)",
        "UPDATE outside SET n = n + 1",
        "DELETE FROM outside WHERE n = 2",
        "COPY INTO s.managed FROM '$DATA/rows.csv'",
        "OPTIMIZE outside",
        "RESTORE TABLE outside TO VERSION AS OF 1",
        "SET spark.databricks.delta.retentionDurationCheck.enabled = false; VACUUM outside RETAIN 0 HOURS",
        "ALTER TABLE outside ADD COLUMN more INT",
        "ALTER TABLE outside SET TBLPROPERTIES ('delta.checkpointInterval' = '1')",
        "TRUNCATE TABLE outside",
        "REFRESH MATERIALIZED VIEW s.total",
        "CREATE OR REPLACE TABLE s.managed AS SELECT 9 AS n",
        "CREATE TABLE s.new (n INT)",
        "CREATE TABLE new LOCATION '$DATA/new' AS SELECT 1 AS n",
        "COPY (SELECT 5 AS n) TO '$DATA/more.csv'",
    ];
    for change in changes {
        let error = admin(change).unwrap_err();
        assert!(error.message.contains("ALTER METASTORE TAKE OVER"), "{change}: {error}");
    }
    let report = admin("VALIDATE EXTERNAL LOCATION l").unwrap();
    assert!(report.iter().any(|row| row.starts_with("WRITE FAIL") && row.contains("TAKE OVER")), "{report:?}");
    admin("GRANT EXTERNAL USE SCHEMA ON SCHEMA main.default TO admin").unwrap();
    let session = drill.session("admin", "default").unwrap();
    let id = block_on(session.entry(Kind::Table, &["main", "default", "outside"])).unwrap().id;
    assert!(block_on(session.table_access(id, false)).is_ok());
    assert!(block_on(session.table_access(id, true)).is_err_and(|error| error.message.contains("TAKE OVER")));
    assert!(outside() == before);

    assert_eq!(run(&lake, &drill, "ann", "ALTER METASTORE TAKE OVER").unwrap_err().class, ErrorClass::PermissionDenied);
    admin("ALTER METASTORE TAKE OVER").unwrap();
    for change in changes {
        assert_eq!(admin(change).err(), None, "{change}");
    }
    assert_eq!(admin("ALTER METASTORE TAKE OVER").unwrap_err().class, ErrorClass::InvalidArgument);
}

#[test]
fn it_purges_no_table_that_the_live_home_has_brought_back() {
    let lake = Lake::new();
    lake.admin(&format!("{WORLD}; DROP TABLE s.managed"));
    let drill = restored(&lake);
    lake.admin("UNDROP TABLE s.managed");
    let eight_days_pass = "UPDATE dropped SET dropped_at = dropped_at - 8 * 86400, purge_at = purge_at - 8 * 86400";
    assert_eq!(
        rusqlite::Connection::open(lake.path("drill/metastore.db")).unwrap().execute(eight_days_pass, []),
        Ok(1)
    );

    let report = run(&lake, &drill, "admin", "CREATE USER visitor; VACUUM DROPPED TABLES").unwrap_err();
    assert!(report.message.contains("TAKE OVER"), "{report:?}");
    assert_eq!(lake.admin("SELECT n FROM s.managed"), ["1"]);
    let script = "ALTER METASTORE TAKE OVER; VACUUM DROPPED TABLES; UNDROP TABLE s.managed; SELECT n FROM s.managed";
    assert_eq!(run(&lake, &drill, "admin", script).unwrap(), ["1"]);
}

#[test]
fn the_backups_tokens_hold_only_after_a_take_over_with_tokens() {
    for (take_over, is_kept) in [("ALTER METASTORE TAKE OVER", false), ("ALTER METASTORE TAKE OVER WITH TOKENS", true)]
    {
        let (lake, origin) = (Lake::new(), || Origin::new("test"));
        let token = first_word(lake.admin("CREATE USER ann; CREATE TOKEN FOR ann"));
        let [used, unused] = ["used", "unused"].map(|name| {
            first_word(lake.admin(&format!("CREATE RECIPIENT {name}"))).rsplit('/').next().unwrap().to_owned()
        });
        let profile = block_on(lake.engine.activate_recipient(&used, origin())).unwrap();
        let drill = restored(&lake);
        let accepted = || {
            [
                drill.sign_in(&token, "default").is_ok(),
                drill.admit_recipient(profile["bearerToken"].as_str().unwrap(), origin()).is_ok(),
                block_on(drill.activate_recipient(&unused, origin())).is_ok(),
            ]
        };
        assert_eq!(accepted(), [false; 3]);
        let newer = first_word(run(&lake, &drill, "admin", "CREATE TOKEN FOR ann").unwrap());
        assert!(drill.sign_in(&newer, "default").is_ok());

        run(&lake, &drill, "admin", take_over).unwrap();
        assert_eq!(accepted(), [is_kept; 3], "{take_over}");
        assert!(drill.sign_in(&newer, "default").is_ok());
    }
}

/// A pipe in the place of one of the backup's files holds the restore up when it comes to that file.
#[test]
fn a_killed_restore_does_not_open() {
    for file in ["metastore.copy", "audit.db"] {
        let lake = Lake::new();
        lake.admin("CREATE TABLE t AS SELECT 1 AS n");
        block_on(lake.engine.backup(&lake.path("backup"))).unwrap();
        let pipe = lake.path("backup").join(file);
        std::fs::remove_file(&pipe).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let mut restore = crate::command_line::command(&lake.path("drill"), &["restore", "backup"]);
        let mut restore = restore.current_dir(lake.path("")).spawn().unwrap();
        // This waits until the restore has opened the pipe.
        let _writer = std::fs::File::create(&pipe).unwrap();
        restore.kill().unwrap();
        restore.wait().unwrap();

        let (code, _, err) = call(&lake, &["--home", "drill", "sql", "SHOW TABLES"]);
        assert!(code == 1 && err.contains("a restore that has not finished"), "{file}: {err}");
        assert!(!Engine::exists(lake.path("drill")));
    }
}

#[test]
fn it_goes_outside_the_backups_locations() {
    let lake = Lake::new();
    lake.admin(WORLD);
    block_on(lake.engine.backup(&lake.path("backup"))).unwrap();
    let before = files_in(&lake.path("data"));
    for home in ["data/drill", "data/outside/drill", "home/../data/m/drill"] {
        let error = Engine::restore(&lake.path("backup"), &lake.path(home)).unwrap_err();
        assert_eq!(error.class, ErrorClass::LocationOverlap, "{home}");
    }
    assert_eq!(files_in(&lake.path("data")), before);
}

#[test]
fn a_backup_has_a_format_that_a_release_without_the_mark_refuses() {
    let lake = Lake::new();
    block_on(lake.engine.backup(&lake.path("backup"))).unwrap();
    assert!(std::fs::read_to_string(lake.path("backup/backup.json")).unwrap().contains("\"format\": 2"));
}
