//! Locks, notes and connections, as two processes see them.
#![allow(clippy::unwrap_used, reason = "helpers fail a test by panicking")]

mod support;

use std::time::Duration;

use lakewarden_postgres::Sharing::{Exclusive, Shared};
use lakewarden_postgres::{Database, cell, values};

fn two_processes() -> [Database; 2] {
    let url = support::new_database();
    [(); 2].map(|()| Database::at(&url).inspect(|database| database.prepare().unwrap()).unwrap())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lock_binds_its_own_process_and_others_until_its_last_holder_ends() {
    let [one, other] = two_processes();
    let is_free = |sharing| [&one, &other].map(|process| process.try_lock("t", sharing).unwrap().is_some());
    let held = one.try_lock("t", Exclusive).unwrap().unwrap();
    assert_eq!([is_free(Shared), is_free(Exclusive)], [[false; 2]; 2]);
    drop(held);
    let [first, second] = [(); 2].map(|()| one.try_lock("t", Shared).unwrap().unwrap());
    drop(first);
    assert_eq!([is_free(Shared), is_free(Exclusive)], [[true; 2], [false; 2]]);
    drop(second);
    assert_eq!(is_free(Exclusive), [true; 2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_holder_of_a_lost_lock_is_told_and_can_lock_again() {
    let [one, other] = two_processes();
    let held = one.try_lock("t", Exclusive).unwrap().unwrap();
    held.require_held().unwrap();
    let cut = "SELECT pg_terminate_backend(pid, 10000) FROM pg_locks
        WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    other.connect().unwrap().rows(cut, values![]).unwrap();
    assert!(held.require_held().is_err());
    let again = one.try_lock("t", Exclusive).unwrap().unwrap();
    drop(held);
    assert!(again.require_held().is_ok() && other.try_lock("t", Shared).unwrap().is_none());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_note_is_new_once_and_again_when_it_has_ended() {
    let [one, other] = two_processes();
    let hour = Duration::from_secs(3_600);
    assert_eq!([&one, &other].map(|process| process.notes().put_if_new("a/é", "x", hour).unwrap()), [true, false]);
    one.notes().put("b", "y", None).unwrap();
    assert_eq!(other.notes().list("a/").unwrap(), [("é".to_owned(), "x".to_owned())]);
    one.notes().prolong("a/é", Duration::ZERO).unwrap();
    assert_eq!(other.notes().get("a/é").unwrap(), None);
    assert!(other.notes().put_if_new("a/é", "z", Duration::ZERO).unwrap());
    one.notes().sweep().unwrap();
    let left = one.connect().unwrap().row("SELECT string_agg(value, '') FROM notes", values![]).unwrap();
    assert_eq!(cell::<String>(&left, 0).unwrap(), "y");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_queued_statement_that_fails_fails_the_commit() {
    let [one, other] = two_processes();
    let mut connection = one.connect().unwrap();
    connection.begin("BEGIN").unwrap();
    for key in [1, 2, 1, 3] {
        connection.queue("INSERT INTO notes VALUES ($1, '')", values![vec![key as u8]]).unwrap();
    }
    assert!(connection.commit().unwrap_err().message.contains("duplicate key"));
    assert!(connection.commit().is_err());
    assert_eq!(other.notes().list("").unwrap(), []);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_newer_format_is_refused() {
    let [newer, older] = two_processes();
    newer.migrate("part", &["CREATE TABLE a ()", "CREATE TABLE b ()"]).unwrap();
    assert!(older.migrate("part", &["CREATE TABLE a ()"]).unwrap_err().message.contains("format 2"));
}
