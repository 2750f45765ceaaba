//! For the tests of any crate that need PostgreSQL. `tests/server/with_postgres.py` starts one for them.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]

use lakewarden_postgres::Database;

/// The URL of a new, empty database on the server that `LAKEWARDEN_TEST_POSTGRES` names.
pub(crate) fn new_database() -> String {
    let server =
        std::env::var("LAKEWARDEN_TEST_POSTGRES").expect("a URL without a database in LAKEWARDEN_TEST_POSTGRES");
    let mut connection = Database::at(&format!("{server}/postgres")).unwrap().connect().unwrap();
    let row = connection.row("SELECT 'test_' || md5(random()::text)", Vec::new()).unwrap();
    let name: String = lakewarden_postgres::cell(&row, 0).unwrap();
    connection.rows(&format!("CREATE DATABASE {name}"), Vec::new()).unwrap();
    format!("{server}/{name}")
}
