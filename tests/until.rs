//! Access that ends by the clock, with no change to the metastore.

use std::time::Duration;

use futures::executor::block_on;
use lakewarden_metastore::now;
use lakewarden_policies::Until;

use crate::lake::Lake;

#[test]
fn an_end_binds_a_server_and_an_open_transaction() {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER ann; CREATE USER bob; CREATE GROUP temps; CREATE TABLE t AS SELECT 1 AS n;
         GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO `account users`; GRANT SELECT ON t TO temps",
    );
    let server = lake.engine.clone().with_metastore_in_memory().unwrap();
    // A slow machine can miss a near end, and then tries a later one.
    let attempt = |seconds: i64| {
        let (end, mut sessions) = (now() + seconds, ["ann", "bob"].map(|who| server.session(who, "default").unwrap()));
        lake.admin(&format!(
            "GRANT SELECT, MODIFY ON t TO ann UNTIL '{0}'; ALTER GROUP temps ADD USER bob UNTIL '{0}'",
            Until::from(end)
        ));
        let [ann, bob] = &mut sessions;
        ann.begin().unwrap();
        block_on(ann.script("INSERT INTO t VALUES (2)")).and(block_on(bob.script("SELECT * FROM t"))).ok()?;
        Some((end, sessions))
    };
    let (end, mut sessions) = [3, 10, 60].into_iter().find_map(attempt).unwrap();
    while now() < end {
        std::thread::sleep(Duration::from_millis(100));
    }
    for session in &mut sessions {
        assert!(block_on(session.script("SELECT * FROM t")).is_err(), "{}", session.principal());
    }
    assert!(block_on(sessions[0].commit()).is_err());
    assert_eq!(lake.run("admin", "SELECT * FROM t").unwrap(), ["1"]);
}

#[test]
fn files_give_ends_and_an_old_directory_still_applies() {
    let lake = Lake::new();
    lake.admin("CREATE USER ann; CREATE TABLE t AS SELECT 1 AS n; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO `account users`; GRANT SELECT ON t TO ann");
    for (until, holds) in [("2999-01-01", true), ("'2001-01-01 17:00'", false), ("2999-01-01T00:00:00Z", true)] {
        let file = format!(
            "users.bob = {{}}\ngroups.temps.members = [{{ name = 'bob', until = {until} }}]
             [[grants]]\nto = 'temps'\non = 'table main.default.t'\nprivileges = 'select'
             [[grants]]\nto = 'ann'\non = 'table main.default.t'\nprivileges = 'select'\nuntil = {until}"
        );
        lake.apply(&[("a.toml", &file)]).unwrap();
        assert_eq!(["ann", "bob"].map(|who| lake.run(who, "SELECT * FROM t").is_ok()), [holds; 2], "{until}");
    }
}
