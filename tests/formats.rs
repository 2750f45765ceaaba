//! Homes in each earlier format of the metastore open, whole, and gain what the later formats added.

use std::path::Path;

use futures::executor::block_on;
use lakewarden_engine::audit::Origin;
use lakewarden_engine::{Engine, Session};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::lake::{Lake, lines, repository};

/// The lake's home as a build of that format would have left it.
fn home_in_format(lake: &Lake, format: usize) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    let metastore = rusqlite::Connection::open(home.path().join("metastore.db")).unwrap();
    metastore.execute("ATTACH ? AS new", [lake.path("home/metastore.db").to_str()]).unwrap();
    for step in 1..=format {
        let migration = repository().join(format!("host/metastore/migrations/{step}.sql"));
        metastore.execute_batch(&std::fs::read_to_string(migration).unwrap()).unwrap();
        if step == 1 {
            let copies = [
                ("principals", "*"),
                ("members", "member, group_id"),
                ("objects", "*"),
                ("grants", "object, principal, privilege, denied"),
            ]
            .map(|(table, columns)| format!("INSERT INTO {table} SELECT {columns} FROM new.{table};"));
            let rest = "INSERT INTO dropped SELECT id, url, dropped_at, record, grants FROM new.dropped;
                DELETE FROM main.objects WHERE parent IN (SELECT id FROM main.objects WHERE name = 'masks');
                DELETE FROM main.objects WHERE name IN ('system', 'masks', 'access', 'audit', 'table_lineage', 'column_lineage');
                UPDATE main.counters SET last_id = 99";
            metastore.execute_batch(&(copies.concat() + rest)).unwrap();
        }
    }
    metastore.execute_batch(&format!("PRAGMA main.user_version = {format}")).unwrap();
    std::fs::rename(lake.path("home/__lakewarden"), home.path().join("__lakewarden")).unwrap();
    home
}

#[test]
fn a_home_of_each_earlier_format_opens() {
    for format in 1..=3 {
        let lake = Lake::new();
        lake.admin("CREATE USER ann; CREATE TABLE kept AS SELECT 1 AS revenue; CREATE TABLE gone AS SELECT 5 AS n; DROP TABLE gone");
        let home = home_in_format(&lake, format);
        let mut session = Engine::open(home.path()).unwrap().session("admin", "default").unwrap();
        for (script, row) in [
            ("SELECT * FROM kept", "1"),
            ("UNDROP TABLE gone; SELECT n FROM gone", "5"),
            ("CREATE TOKEN FOR ann; SEARCH 'revenue'", "main.default.kept table NULL column: revenue"),
            ("SELECT count(*) FROM system.access.audit WHERE action_name = 'createToken'", "1"),
        ] {
            assert_eq!(lines(&block_on(session.script(script)).unwrap()[0]), [row], "format {format}: {script}");
        }
    }
}

/// The last release wrote this backup, with metastore 4 and audit 1. Its tokens were given known secrets, and nothing in it expires before 2100.
const RELEASED_BACKUP: &str = "tests/formats/backup-1";

fn assert_is_the_released_home(home: &Path) {
    let engine = Engine::open(home).unwrap();
    assert!(engine.audit().verify(None).unwrap().records > 20);
    let rows = |mut session: Session, script: &str| {
        block_on(session.script(script)).unwrap().iter().flat_map(lines).collect::<Vec<_>>().join(", ")
    };
    let ann = || engine.sign_in("lwt_of_ann", "default").unwrap();
    assert_eq!(rows(ann(), "SELECT * FROM staff"), "Ida *** EU");
    assert!(rows(ann(), "SHOW TOKENS").ends_with("laptop"));
    assert!(block_on(engine.activate_recipient("lwt_link_of_r", Origin::new("test"))).is_ok());
    for (who, script, expected) in [
        ("İpek", "SELECT * FROM names ORDER BY name", "Ida, Kai"),
        ("admin", "SELECT column_name, tag_value FROM information_schema.column_tags", "ssn ssn"),
        ("admin", "UNDROP TABLE gone; INSERT INTO gone VALUES (6); SELECT sum(n) FROM gone", "11"),
        // It has to open the credential's secrets.
        ("admin", "CREATE EXTERNAL LOCATION l URL 's3://bucket/a' WITH (STORAGE CREDENTIAL key)", ""),
    ] {
        assert_eq!(rows(engine.session(who, "default").unwrap(), script), expected, "{script}");
    }
}

#[test]
fn a_home_of_the_last_release_opens_whole() {
    let (home, backup) = (tempfile::tempdir().unwrap(), repository().join(RELEASED_BACKUP));
    for entry in WalkDir::new(&backup).min_depth(1).into_iter().map(Result::unwrap) {
        let copy = home.path().join(entry.path().strip_prefix(&backup).unwrap());
        if entry.file_type().is_dir() {
            std::fs::create_dir(copy).unwrap();
        } else {
            std::fs::copy(entry.path(), copy).unwrap();
        }
    }
    std::fs::rename(home.path().join("metastore.copy"), home.path().join("metastore.db")).unwrap();
    assert_is_the_released_home(home.path());
}

#[test]
fn a_backup_of_the_last_release_is_restored_whole() {
    let home = tempfile::tempdir().unwrap();
    Engine::restore(&repository().join(RELEASED_BACKUP), home.path()).unwrap();
    let engine = Engine::open(home.path()).unwrap();
    assert!(engine.sign_in("lwt_of_ann", "default").is_err());
    block_on(engine.session("admin", "default").unwrap().script("ALTER METASTORE TAKE OVER WITH TOKENS")).unwrap();
    assert_is_the_released_home(home.path());
}

#[test]
fn a_view_that_names_its_column_by_the_call_of_explode_still_reads() {
    let lake = Lake::new();
    lake.admin("CREATE VIEW v AS SELECT explode(array(7))");
    let metastore = rusqlite::Connection::open(lake.path("home/metastore.db")).unwrap();
    let as_released = r#"UPDATE objects SET record = replace(record, '"col"', '"explode(array(7))"') WHERE name = 'v'"#;
    assert_eq!(metastore.execute(as_released, []).unwrap(), 1);
    assert_eq!(lake.admin("SELECT `explode(array(7))` FROM v"), ["7"]);
}
