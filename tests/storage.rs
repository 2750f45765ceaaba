//! What scenarios cannot show of storage: files on disk, secrets, the passing of days, and older homes.

use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use lakewarden_engine::{Decided, ErrorClass, Finished, Observer, Result};

use crate::lake::{Lake, lines};
use crate::other_writer::files_in;

fn let_days_pass(lake: &Lake, days: i64) {
    let metastore = rusqlite::Connection::open(lake.path("home/metastore.db")).unwrap();
    metastore
        .execute("UPDATE dropped SET dropped_at = dropped_at - ?1, purge_at = purge_at - ?1", [days * 86_400])
        .unwrap();
}

#[test]
fn after_seven_days_a_managed_tables_files_go_and_an_external_ones_stay() {
    let lake = Lake::new();
    lake.admin(
        "CREATE EXTERNAL LOCATION l URL '$DATA'; CREATE SCHEMA s MANAGED LOCATION '$DATA/managed';
         CREATE TABLE s.m AS SELECT 1 AS n; CREATE TABLE h AS SELECT 1 AS n; CREATE TABLE e LOCATION '$DATA/all/Deep/e' AS SELECT 7 AS n;
         DROP TABLE s.m; DROP TABLE h; DROP TABLE e",
    );
    let counts = || ["data/managed", "home/__lakewarden", "data/all"].map(|folder| files_in(&lake.path(folder)).len());
    let_days_pass(&lake, 6);
    assert_eq!((lake.admin("CREATE USER a; SHOW TABLES DROPPED").len(), counts()), (2, [2, 2, 2]));
    let_days_pass(&lake, 1);
    assert!(matches!(lake.run("admin", "UNDROP TABLE h").unwrap_err().class, ErrorClass::NotFound(_)));
    assert_eq!((lake.admin("VACUUM DROPPED TABLES DRY RUN").len(), counts()), (2, [2, 2, 2]));
    lake.admin("CREATE USER b");
    assert_eq!(counts(), [0, 0, 2]);

    let statuses =
        |sql| lake.admin(sql).iter().map(|row| row.split(' ').nth(2).unwrap().to_owned()).collect::<Vec<_>>();
    assert_eq!(statuses("SYNC SCHEMA s FROM '$DATA/all' DRY RUN"), ["DRY_RUN_SUCCESS"]);
    assert_eq!(statuses("SYNC SCHEMA s FROM '$DATA/all'"), ["SUCCESS"]);
    assert_eq!(statuses("SYNC SCHEMA s FROM '$DATA/all'"), ["ALREADY_SYNCED"]);
    assert_eq!(lake.admin("SELECT n FROM s.deep_e"), ["7"]);
}

#[derive(Default)]
struct Texts(Mutex<String>);

impl Observer for Texts {
    fn decided(&self, event: &Decided) -> Result<()> {
        *self.0.lock().unwrap() += &format!("{event:?}");
        Ok(())
    }

    fn finished(&self, event: &Finished) {
        *self.0.lock().unwrap() += &format!("{event:?}");
    }
}

#[test]
fn a_secret_reaches_no_event_error_listing_export_or_file() {
    let (lake, texts) = (Lake::new(), Arc::new(Texts::default()));
    let mut session = lake.engine.clone().with_observer(texts.clone()).session("admin", "default").unwrap();
    let create =
        "CREATE STORAGE CREDENTIAL k WITH (type = 'aws', access_key_id = 'HUSH1', secret_access_key = 'HUSH2')";
    let mistyped = [
        create.replace("', s", "' 'x' s"),
        create.replace("STORAGE", "STORGE"),
        create.replace("2')", "2)"),
        create.replace("= 'HUSH2'", "= = 'HUSH2'"),
    ];
    for sql in
        mistyped.iter().chain([&create.replace("type = 'aws'", "'HUSH3' = 'aws'"), &format!("PREPARE p AS {create}")])
    {
        assert!(block_on(session.sql(sql)).is_err(), "{sql}");
    }
    let shown = block_on(
        session.script(&format!("{create}; SELECT 'secret_access_key = plain'; DESCRIBE STORAGE CREDENTIAL k")),
    )
    .unwrap();
    lake.engine.export(&lake.path("export")).unwrap();
    let files = files_in(&lake.path(""))
        .into_iter()
        .map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned());
    let everything = files.chain(shown.iter().flat_map(lines)).collect::<String>() + &texts.0.lock().unwrap();
    assert!(everything.contains("secret_access_key = plain") && everything.contains("type = aws"));
    assert!(!everything.to_uppercase().contains("HUSH"));
}

#[test]
fn history_details_and_keys_are_shown() {
    let lake = Lake::new();
    lake.admin(
        "CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE t (id INT CONSTRAINT to_p REFERENCES p, CONSTRAINT small CHECK (id < 9));
         INSERT INTO t VALUES (1), (2); UPDATE t SET id = 3 WHERE id = 1",
    );
    let history = lake.admin("DESCRIBE HISTORY t LIMIT 2");
    assert!(
        history.len() == 2
            && history[0].starts_with("2 ")
            && history[0].contains("admin UPDATE")
            && history[0].contains("numUpdatedRows: 1"),
        "{history:?}"
    );
    let time = history[1].split(' ').nth(1).unwrap();
    assert_eq!(lake.admin(&format!("SELECT sum(id) FROM t TIMESTAMP AS OF '{time}'")), ["3"]);
    assert!(lake.admin("DESCRIBE DETAIL t")[0].contains(" [] 1 "));
    let described = lake.admin("DESCRIBE EXTENDED t").join("\n");
    assert!(
        described.contains("to_p FOREIGN KEY (id) REFERENCES main.default.p (id)")
            && described.contains("small CHECK (id < 9)"),
        "{described}"
    );
}

#[test]
fn sync_says_nothing_of_a_table_that_the_caller_cannot_see() {
    let lake = Lake::new();
    lake.admin(
        "CREATE EXTERNAL LOCATION l URL '$DATA'; CREATE TABLE layoffs LOCATION '$DATA/layoffs' AS SELECT 1 AS n;
         CREATE USER ann; CREATE SCHEMA hers; GRANT USE SCHEMA, CREATE TABLE ON SCHEMA hers TO ann; GRANT USE CATALOG ON CATALOG main TO ann;
         GRANT CREATE EXTERNAL TABLE ON EXTERNAL LOCATION l TO ann",
    );
    let sync = "SYNC SCHEMA hers FROM '$DATA' DRY RUN";
    assert!(lake.run("ann", sync).unwrap().is_empty());
    assert!(lake.run("admin", sync).unwrap_err().message.contains("main.default.layoffs"));
}

#[test]
fn no_path_reaches_another_home_below_a_location() {
    let lake = Lake::new();
    lake.run("admin", "CREATE EXTERNAL LOCATION data URL '$DATA'; COPY (SELECT 1 AS n) TO '$DATA/own.csv'").unwrap();
    for (folder, marks) in [("other", "metastore.db"), ("replica", "server.home"), ("backup", "metastore.copy")] {
        let home = lake.path("data").join(folder);
        std::fs::create_dir_all(home.join("__lakewarden")).unwrap();
        std::fs::create_dir(home.join("shared")).unwrap();
        std::fs::write(home.join(marks), "").unwrap();
        std::fs::write(home.join("shared/rows.csv"), "n\n2\n").unwrap();
        for statement in [
            format!("SELECT * FROM read_files('$DATA/{folder}/shared/rows.csv')"),
            format!("SELECT * FROM read_files('$DATA/{}*/shared/*.csv')", folder.split_at(2).0),
            format!("COPY (SELECT 1 AS n) TO '$DATA/{folder}/shared/new.csv'"),
            format!("CREATE TABLE t (n INT) LOCATION '$DATA/{folder}/shared/t'"),
            format!("SELECT * FROM read_files('$DATA/{}*/shared/missing*')", folder.split_at(2).0),
        ] {
            let error = lake.run("admin", &statement).unwrap_err();
            assert!(error.message.contains("home of another Lakewarden"), "{statement}: {error}");
        }
    }
    assert_eq!(lake.run("admin", "SELECT * FROM read_files('$DATA/*.csv')").unwrap(), ["1"]);
}

#[test]
fn a_table_neither_takes_in_another_home_nor_vacuums_it() {
    let lake = Lake::new();
    lake.admin("CREATE EXTERNAL LOCATION data URL '$DATA'; CREATE TABLE t LOCATION '$DATA/t' AS SELECT 1 AS n");
    for home in ["data/t/home", "data/above/home"].map(|home| lake.path(home)) {
        std::fs::create_dir_all(home.join("__lakewarden")).unwrap();
        for name in ["metastore.db", "audit.db"] {
            std::fs::File::create(home.join(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
    }
    lake.admin("VACUUM t");
    assert_eq!(files_in(&lake.path("data/t/home")).len(), 2);
    for (statement, cause) in [
        ("CREATE TABLE above LOCATION '$DATA/above'", "holds the home"),
        ("COPY (SELECT 1) TO '$DATA/new/_delta_log/0.json'", "would pass for"),
        ("COPY (SELECT 1) TO '$DATA/metastore.copy' (FORMAT CSV)", "would pass for"),
    ] {
        assert!(lake.run("admin", statement).unwrap_err().message.contains(cause), "{statement}");
    }
}

#[test]
fn a_jsonl_file_has_one_object_on_each_line() {
    let lake = Lake::new();
    lake.admin(
        "CREATE EXTERNAL LOCATION data URL '$DATA'; COPY (SELECT id FROM range(2) ORDER BY id) TO '$DATA/ids.jsonl'",
    );
    assert_eq!(std::fs::read_to_string(lake.path("data/ids.jsonl")).unwrap(), "{\"id\":0}\n{\"id\":1}\n");
}
