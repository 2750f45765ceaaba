//! What is too large is refused before it takes the machine, and whatever runs can be seen and cancelled.

use futures::executor::block_on;
use lakewarden_engine::{ErrorClass, Outcome};

use crate::lake::Lake;

fn chain(steps: usize, step: impl Fn(usize) -> String) -> String {
    let steps: String = (1..=steps).map(|number| format!(", c{number} AS ({})", step(number - 1))).collect();
    format!("WITH c0 AS (SELECT 1 AS x){steps}")
}

#[test]
fn ctes_that_double_are_refused_and_a_short_or_plain_chain_is_not() {
    let lake = Lake::new();
    let union = |last| format!("SELECT x FROM c{last} UNION ALL SELECT x FROM c{last}");
    let subqueries = |last| format!("SELECT (SELECT max(x) FROM c{last}) + (SELECT min(x) FROM c{last}) AS x");
    for with in [chain(30, union), chain(30, subqueries)] {
        for start in ["", "CREATE VIEW v AS ", "EXPLAIN "] {
            let refusal = lake.run("admin", &format!("{start}{with} SELECT count(*) AS n FROM c30")).unwrap_err();
            assert_eq!(refusal.class, ErrorClass::LimitExceeded);
        }
    }
    assert_eq!(lake.admin(&format!("{} SELECT count(*) FROM c4", chain(4, union))), ["16"]);
    assert_eq!(lake.admin(&format!("{} SELECT x FROM c30", chain(30, |last| format!("SELECT x FROM c{last}")))), ["1"]);
}

#[test]
fn large_values_and_windows_meet_the_memory_limit() {
    let mut lake = Lake::new();
    lake.engine = lake.engine.clone().with_memory_limit(4 << 20).unwrap();
    for value in [
        "repeat(CAST(id AS STRING), #)",
        "lpad('x', # + id)",
        "rpad(CAST(id AS STRING), #, 'ab')",
        "space(# + id)",
        "sequence(0, # + id)",
        "array_repeat(id, #)",
    ] {
        let query =
            |size| format!("SELECT count(DISTINCT CAST({} AS STRING)) FROM range(50)", value.replace('#', size));
        assert_eq!(lake.run("admin", &query("100000")).unwrap_err().class, ErrorClass::LimitExceeded, "{value}");
        lake.admin(&query("10"));
    }
    let window = |rows| {
        lake.run("admin", &format!("SELECT max(total) FROM (SELECT sum(id) OVER () AS total FROM range({rows}))"))
    };
    assert_eq!(
        (window(1_000_000).unwrap_err().class, window(5).unwrap()),
        (ErrorClass::LimitExceeded, vec!["10".to_owned()])
    );
}

#[test]
fn a_statement_is_shown_to_its_principal_and_to_admins_who_can_both_cancel_it() {
    let lake = Lake::new();
    lake.admin("CREATE USER ann; CREATE USER bob");
    for canceller in ["ann", "admin"] {
        let mut session = lake.engine.session("ann", "default").unwrap();
        let Outcome::Rows(rows) = block_on(session.sql("SELECT id FROM range(1000000000000)")).unwrap() else {
            panic!()
        };
        let seen_by = |who| lake.run(who, "SHOW STATEMENTS").unwrap().into_iter().find(|row| row.contains("range("));
        assert_eq!(seen_by("bob"), None);
        let cancel = format!("CANCEL STATEMENT '{}'", seen_by(canceller).unwrap().split(' ').next().unwrap());
        assert_eq!(lake.run("bob", &cancel).unwrap_err().class, ErrorClass::NotFound("STATEMENT"));
        lake.run(canceller, &cancel).unwrap();
        let ended = block_on(futures::TryStreamExt::try_for_each(rows, |_| async { Ok(()) })).unwrap_err();
        assert_eq!(ended.to_string(), format!("[CANCELLED] The statement was cancelled by {canceller}."));
        assert_eq!(seen_by("admin"), None);
    }
}

#[test]
fn a_principal_has_a_share_of_the_audit_and_admins_are_spared() {
    let mut lake = Lake::new();
    lake.admin("CREATE USER ann; CREATE USER bob");
    lake.engine = lake.engine.clone().with_audit_share(10_000);
    let long = format!("SELECT '{}'", "x".repeat(20_000));
    for who in ["ann", "admin"] {
        lake.run(who, &long).unwrap();
    }
    assert_eq!(lake.run("ann", "SELECT 1").unwrap_err().class, ErrorClass::LimitExceeded);
    assert_eq!([lake.run("bob", "SELECT 1").unwrap(), lake.admin("SELECT 1")], [["1"], ["1"]]);
}
