//! The engine as a library: events, cancelling and limits.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use futures::executor::block_on;
use lakewarden_engine::*;

use crate::lake::Lake;

#[derive(Default)]
struct Log {
    lines: Mutex<Vec<String>>,
    refuses: bool,
}

impl Observer for Log {
    fn decided(&self, event: &Decided) -> Result<()> {
        let checks = event.checks.iter().map(|check| {
            let masks = check.restrictions.iter().map(|each| each.masks.len()).sum::<usize>();
            format!("{} {} {} {masks}", check.verdict.privilege(), check.verdict.object(), check.verdict.is_allowed())
        });
        self.lines.lock().unwrap().push(format!(
            "decided {}: {}",
            event.principal,
            checks.collect::<Vec<_>>().join(", ")
        ));
        if self.refuses { Err(ErrorClass::IoError.error("The audit is full.")) } else { Ok(()) }
    }

    fn finished(&self, event: &Finished) {
        self.lines.lock().unwrap().push(format!(
            "finished {} {:?}",
            event.rows,
            event.error.as_ref().map(|error| error.class)
        ));
    }
}

#[test]
fn every_statement_emits_decided_and_then_finished() {
    let lake = Lake::new();
    lake.admin("CREATE USER ann; CREATE FUNCTION m(n INT) RETURN 0; CREATE TABLE t (n INT MASK m); INSERT INTO t VALUES (1), (2)");
    let log = Arc::new(Log::default());
    let engine = lake.engine.clone().with_observer(log.clone());
    for (who, sql) in [("admin", "SELECT * FROM t"), ("ann", "SELECT * FROM t"), ("ann", "SELEC")] {
        let _ = block_on(engine.session(who, "default").unwrap().script(sql));
    }
    let Ok(Outcome::Rows(mut endless)) =
        block_on(engine.session("ann", "default").unwrap().sql("SELECT * FROM range(1000000000000)"))
    else {
        panic!("a query gives rows")
    };
    let first = block_on(endless.next()).unwrap().unwrap().num_rows();
    drop(endless);
    let expected = [
        "decided admin: SELECT table main.default.t true 1",
        "finished 2 None",
        "decided ann: SELECT table main.default.t false 0",
        "finished 0 Some(PermissionDenied)",
        "decided ann: ",
        "finished 0 Some(ParseSyntaxError)",
        "decided ann: ",
        &format!("finished {first} Some(Cancelled)"),
    ];
    assert_eq!(*log.lines.lock().unwrap(), expected);
}

#[test]
fn an_observer_that_fails_stops_the_statement() {
    let lake = Lake::new();
    lake.admin("CREATE TABLE t (n INT)");
    let engine = lake.engine.clone().with_observer(Arc::new(Log { refuses: true, ..Log::default() }));
    for sql in ["DROP TABLE t", "INSERT INTO t VALUES (1)", "CREATE TABLE u AS SELECT 1 AS n", "SELECT 1"] {
        assert_eq!(
            block_on(engine.session("admin", "default").unwrap().script(sql)).unwrap_err().class,
            ErrorClass::IoError
        );
    }
    assert_eq!(lake.admin("SHOW TABLES"), ["default t false"]);
    assert_eq!(lake.admin("SELECT count(*) FROM t"), ["0"]);
}

#[test]
fn statements_at_the_limits_run_and_those_past_them_are_refused() {
    let lake = Lake::new();
    let nested = |depth: usize| format!("SELECT {}1{}", "abs(".repeat(depth), ")".repeat(depth));
    let chained = |terms: usize| format!("SELECT count(*) FROM range(3) WHERE {}id = 1", "id = -1 OR ".repeat(terms));
    assert_eq!(lake.admin(&nested(100)), ["1"]);
    assert_eq!(lake.admin(&chained(300)), ["1"]);
    let doubling = format!("SELECT {}1{}", "nullif(".repeat(40), ", 2)".repeat(40));
    let negated = format!("SELECT {} 1", "- ".repeat(2_000));
    for sql in [nested(101), chained(5_000), doubling, negated, format!("SELECT '{}'", "x".repeat(17 << 20))] {
        assert_eq!(lake.run("admin", &sql).unwrap_err().class, ErrorClass::LimitExceeded, "{}", &sql[..40]);
    }

    lake.admin("CREATE VIEW v0 AS SELECT 1 AS n");
    let deeper = |level: usize| lake.run("admin", &format!("CREATE VIEW v{level} AS SELECT * FROM v{}", level - 1));
    (1..32).for_each(|level| drop(deeper(level).unwrap()));
    assert_eq!(lake.admin("SELECT * FROM v31"), ["1"]);
    assert_eq!(deeper(32).unwrap_err().class, ErrorClass::LimitExceeded);
}

#[test]
fn completion_offers_only_visible_names() {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER ann; CREATE TABLE shown (n INT); CREATE TABLE hidden (m INT); CREATE CATALOG closed;
         GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann; GRANT SELECT ON shown TO ann",
    );
    let session = lake.engine.session("ann", "default").unwrap();
    assert_eq!(session.visible_names("").unwrap(), ["default", "main", "shown"]);
    assert_eq!(session.visible_names("shown").unwrap(), ["n"]);
    assert!(session.visible_names("hidden").unwrap().is_empty());
}
