#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../../postgres/tests/support/mod.rs"]
mod support;

use chrono::{DateTime, Utc};
use lakewarden_audit::{Action, Audit, Dataset, Direction, Event, Flow, Lineage, Outcome};
use lakewarden_postgres::Database;
use rusqlite::Connection;
use tempfile::TempDir;

fn day(number: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(number * 86_400, 0).unwrap()
}

fn action(principal: &str) -> Event {
    let mut action = Action::default();
    principal.clone_into(&mut action.principal);
    Event::Action(action.into())
}

/// One action on each of the days 1 to 5.
fn log() -> (Audit, Connection, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let audit = Audit::at(folder.path().join("audit.db"));
    (1..=5).for_each(|number| assert_eq!(audit.append(day(number), action("ann")).unwrap(), number));
    (audit, Connection::open(folder.path().join("audit.db")).unwrap(), folder)
}

#[test]
fn each_way_of_tampering_is_found() {
    for (tampering, finding) in [
        ("UPDATE records SET line = replace(line, 'ann', 'bob') WHERE sequence = 3", "Record 3 "),
        ("UPDATE records SET line = replace(line, 'ann', 'bob') WHERE sequence = 5", "Record 5 "),
        ("UPDATE records SET time = 0 WHERE sequence = 2", "Record 2 "),
        ("UPDATE records SET kind = 'outcome' WHERE sequence = 2", "Record 2 "),
        ("UPDATE records SET line = 'x' WHERE sequence = 1", "Record 1 "),
        ("DELETE FROM records WHERE sequence = 1", "Records 1 to 1 "),
        ("DELETE FROM records WHERE sequence IN (2, 3)", "Records 2 to 3 "),
        ("DELETE FROM records WHERE sequence = 5", "Records 5 to 5 "),
        ("DELETE FROM records", "Records 1 to 5 "),
    ] {
        let (audit, file, _folder) = log();
        assert_eq!(audit.verify(None).unwrap().records, 5);
        file.execute_batch(tampering).unwrap();
        let message = audit.verify(None).unwrap_err().message;
        assert!(message.starts_with(finding), "{tampering}: {message}");
    }
}

#[test]
fn only_a_head_kept_elsewhere_shows_a_log_that_was_cut_short_with_care() {
    let (audit, file, _folder) = log();
    let kept = audit.head().unwrap().hash;
    audit.append(day(6), action("bob")).unwrap();
    audit.verify(Some(&kept)).unwrap();
    let cut = "UPDATE head SET sequence = 4, hash = (SELECT line ->> 'previous' FROM records WHERE sequence = 5);
        DELETE FROM records WHERE sequence > 4";
    file.execute_batch(cut).unwrap();
    audit.verify(None).unwrap();
    assert!(audit.verify(Some(&kept)).unwrap_err().message.contains("cut short"));
}

#[test]
fn a_pruned_log_verifies_and_still_shows_a_removal() {
    let (audit, file, _folder) = log();
    assert_eq!([day(1), day(3), day(3)].map(|before| audit.prune(before).unwrap()), [0, 2, 0]);
    let verified = audit.verify(None).unwrap();
    assert_eq!((verified.records, verified.pruned_before), (4, Some(day(3))));
    file.execute_batch("DELETE FROM records WHERE sequence = 3").unwrap();
    assert!(audit.verify(None).unwrap_err().message.starts_with("Records 3 to 3 "));
}

#[test]
fn writers_in_several_handles_make_one_chain_that_is_read_whole_by_time() {
    let (audit, _, folder) = log();
    write_side_by_side(&audit, &[(); 2].map(|()| Audit::at(folder.path().join("audit.db"))));
}

fn write_side_by_side(audit: &Audit, others: &[Audit; 2]) {
    std::thread::scope(|threads| {
        for other in others.iter().chain(others) {
            threads.spawn(|| {
                (0..600).for_each(|_| other.append_soon(day(3), action("bob")));
                other.append(day(3), action("bob")).unwrap();
            });
        }
    });
    assert_eq!(audit.verify(None).unwrap().records, 5 + 4 * 601);
    let pages = audit.entries(day(3).timestamp_micros()..day(4).timestamp_micros()).unwrap();
    assert_eq!(pages.flat_map(Result::unwrap).count(), 1 + 4 * 601);
}

#[test]
fn a_newer_format_and_a_removed_file_are_refused() {
    let (audit, file, folder) = log();
    file.pragma_update(None, "user_version", 99).unwrap();
    assert!(audit.verify(None).unwrap_err().message.contains("format 99"));
    std::fs::remove_file(folder.path().join("audit.db")).unwrap();
    assert!(audit.append(day(6), action("ann")).unwrap_err().message.contains("removed"));
}

/// The same log, and two other processes' handles on it.
fn in_postgres(log: &Audit) -> (Audit, [Audit; 2], Database) {
    let url = support::new_database();
    let (database, open) = (Database::at(&url).unwrap(), || Audit::in_database(&Database::at(&url).unwrap()).unwrap());
    log.copy_into(&database).unwrap();
    (open(), [open(), open()], database)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn in_postgres_several_writers_make_one_chain_that_can_be_pruned_and_shows_tampering() {
    let (in_file, _, _folder) = log();
    let (audit, others, database) = in_postgres(&in_file);
    write_side_by_side(&audit, &others);
    assert_eq!([day(1), day(3), day(3)].map(|before| audit.prune(before).unwrap()), [0, 2, 0]);
    assert_eq!(audit.verify(Some(&in_file.head().unwrap().hash)).unwrap().pruned_before, Some(day(3)));
    let tampering = "UPDATE records SET line = replace(line, 'bob', 'eve') WHERE sequence = 1500";
    database.connect().unwrap().rows(tampering, Vec::new()).unwrap();
    assert!(audit.verify(None).unwrap_err().message.starts_with("Record 1500 "));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn lineage_and_cursors_go_to_postgres_and_back() {
    let (in_file, _, folder) = log();
    // It is too long for an index, even when compressed.
    let long = Dataset::Path((0..5_000_u64).map(|number| (number.pow(3) % 9_973).to_string()).collect());
    let target = Dataset::Object { id: 7, kind: "TABLE".into(), name: vec!["t".into()] };
    let write = |audit: &Audit, source: &Dataset, replaces| {
        let flows = [None, Some(("a\0".into(), "b".into()))].map(|columns| Flow {
            masked: false,
            source: source.clone(),
            columns,
            direct: true,
        });
        let (statement_id, action, principal, workspace) = Default::default();
        let lineage = Lineage {
            statement_id,
            action,
            principal,
            workspace,
            target: target.clone(),
            replaces,
            flows: flows.into(),
        };
        audit.append(day(6), Event::Lineage(lineage.into())).unwrap();
    };
    write(&in_file, &Dataset::Path("old".into()), false);
    write(&in_file, &long, true);
    in_file.set_cursor("receiver", 3).unwrap();
    let (audit, ..) = in_postgres(&in_file);
    write(&audit, &long, false);
    audit.set_cursor("receiver", 6).unwrap();
    audit.copy_to(&folder.path().join("back.db")).unwrap();
    for log in [audit, Audit::at(folder.path().join("back.db"))] {
        assert_eq!((log.verify(None).unwrap().records, log.cursor("receiver").unwrap()), (8, 6));
        let upstream = log.flows_at(std::slice::from_ref(&target), Direction::Upstream).unwrap();
        assert_eq!(upstream.iter().map(|it| &it.flow.source).collect::<Vec<_>>(), [&long; 2]);
        assert_eq!(log.flows_at(std::slice::from_ref(&long), Direction::Downstream).unwrap().len(), 2);
        assert_eq!([true, false].map(|of_columns| log.flows(of_columns, 0).unwrap().len()), [2, 2]);
    }
}

#[test]
fn the_outcome_of_a_lost_action_is_not_given_to_the_one_that_got_its_sequence() {
    let (audit, _, _folder) = log();
    for (action, id, rows) in [(1, Some("lost"), 9), (2, Some(""), 2), (2, Some("lost"), 9), (3, None, 3)] {
        let outcome = Outcome { action, id: id.map(str::to_owned), rows, ..Outcome::default() };
        audit.append(day(6), Event::Outcome(outcome)).unwrap();
    }
    let entries = audit.entries(0..i64::MAX).unwrap().flat_map(Result::unwrap);
    assert_eq!(
        entries.map(|entry| entry.outcome.map(|it| it.rows)).collect::<Vec<_>>(),
        [None, Some(2), Some(3), None, None]
    );
}
