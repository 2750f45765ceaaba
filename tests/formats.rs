//! Homes in each earlier format of the metastore open, whole, and gain what the later formats added.

use futures::executor::block_on;
use lakewarden_engine::Engine;
use tempfile::TempDir;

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
            let copies = ["principals", "members", "objects", "grants"]
                .map(|table| format!("INSERT INTO {table} SELECT * FROM new.{table};"));
            let rest = "INSERT INTO dropped SELECT id, url, dropped_at, record, grants FROM new.dropped;
                DELETE FROM main.objects WHERE name IN ('system', 'access', 'audit', 'table_lineage', 'column_lineage');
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

#[test]
fn a_view_that_names_its_column_by_the_call_of_explode_still_reads() {
    let lake = Lake::new();
    lake.admin("CREATE VIEW v AS SELECT explode(array(7))");
    let metastore = rusqlite::Connection::open(lake.path("home/metastore.db")).unwrap();
    let as_released = r#"UPDATE objects SET record = replace(record, '"col"', '"explode(array(7))"') WHERE name = 'v'"#;
    assert_eq!(metastore.execute(as_released, []).unwrap(), 1);
    assert_eq!(lake.admin("SELECT `explode(array(7))` FROM v"), ["7"]);
}
