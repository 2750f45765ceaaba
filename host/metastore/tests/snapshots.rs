//! What a server holds in memory decides as the file does, and staged changes block nobody.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "helpers fail a test by panicking")]

#[path = "../../postgres/tests/support/mod.rs"]
mod support;

use std::sync::Arc;

use fastrand::Rng;
use lakewarden_metastore::{Metastore, Transaction};
use lakewarden_policies::*;
use lakewarden_postgres::Database;

const USERS: [&str; 3] = ["u0", "u1", "u2"];
const GROUPS: [&str; 3] = ["g0", "g1", "g2"];
const TABLES: [&str; 3] = ["t0", "t1", "t2"];

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

fn find(store: &Transaction, kind: Kind, text: &str) -> Option<Securable> {
    Securable::find(store, kind, &FullName::parse(text).unwrap()).unwrap()
}

/// One random change to what decisions read. A missing principal or table is created first.
fn change(store: &Transaction, dice: &mut Rng) {
    let principal = |text: &str, kind| match store.principal_named(&name(text)).unwrap() {
        Some(found) => found.id,
        None => store.create_principal(name(text), kind).unwrap().id,
    };
    let user = principal(USERS[dice.usize(..3)], PrincipalKind::User);
    let number = dice.usize(..2);
    let [group, outer] = [number, number + 1].map(|number| principal(GROUPS[number], PrincipalKind::Group));
    let (schema, text) = (find(store, Kind::Schema, "main.default").unwrap(), TABLES[dice.usize(..3)]);
    let mut table = match find(store, Kind::Table, &format!("main.default.{text}")) {
        Some(found) => found.object().clone(),
        None => Object::new(
            store.new_object_id().unwrap(),
            Some(schema.id),
            name(text),
            ADMINS,
            Details::Table(Table::default()),
        ),
    };
    table.columns = vec![Column::new("region", "string")];
    store.put_object(&table).unwrap();
    let (to, on) = ([user, group, outer][dice.usize(..3)], [table.id, table.id, schema.id][dice.usize(..3)]);
    match dice.u8(..13) {
        0..3 => store.add_grant(on, to, Grant::allow(Privilege::Select)).unwrap(),
        3 => store.add_grant(on, to, Grant::deny(Privilege::Select)).unwrap(),
        4 => [Grant::allow, Grant::deny]
            .into_iter()
            .for_each(|grant| store.remove_grant(on, to, grant(Privilege::Select)).unwrap()),
        5 => store.add_member(group, user).unwrap(),
        6 => store.add_member(outer, group).unwrap(),
        7 => [(group, user), (outer, group)]
            .into_iter()
            .for_each(|(of, member)| _ = store.remove_member(of, member).unwrap()),
        8 => store.delete_object(table.id).unwrap(),
        9 => store.delete_principal(to).unwrap(),
        10 => {
            let mut record = Principal::clone(&store.principal(user).unwrap());
            record.attributes.insert("region".into(), Attribute::Text(dice.alphabetic().into()));
            store.put_principal(&record).unwrap();
        }
        11 => {
            let free =
                TABLES.into_iter().find(|other| find(store, Kind::Table, &format!("main.default.{other}")).is_none());
            table.name = free.map_or(table.name, name);
            table.tags = dice.bool().then(|| (name("closed"), String::new())).into_iter().collect();
            store.put_object(&table).unwrap();
        }
        _ => {
            let rule = format!(
                r#"@id("r") forbid (principal, action == Action::"read_row", resource) when {{ resource.hasTag("closed") }}
                   unless {{ principal in Group::"{}" || (principal has region && context.row has region && context.row.region == principal.region) }};"#,
                GROUPS[dice.usize(..3)]
            );
            store.set_rules(&[Rule::read_file(&rule).0.remove(0).0]).unwrap();
        }
    }
}

fn decisions(store: Transaction) -> Vec<String> {
    let (store, mut all) = (Arc::new(store), Vec::new());
    for (user, table) in USERS.iter().flat_map(|user| TABLES.map(|table| (user, table))) {
        let decider = Decider::new(store.clone(), &name(user), &name("default"));
        all.push(match (decider, find(&store, Kind::Table, &format!("main.default.{table}"))) {
            (Ok(decider), Some(table)) => {
                let decision = decider.decide(Privilege::Select, &table).unwrap();
                let filters = decision.restrictions().iter().map(|each| format!(" WHERE {}", each.expression));
                format!("{} {:?}{}", decision.is_allowed(), decision.verdict().reasons(), filters.collect::<String>())
            }
            (decider, table) => format!("missing: {} {}", decider.is_err(), table.is_none()),
        });
    }
    all
}

/// Each call opens the same new metastore, as another process would.
type Opener = Box<dyn Fn() -> Metastore>;

fn in_file() -> Opener {
    let folder = tempfile::tempdir().unwrap();
    Box::new(move || Metastore::open(&folder.path().join("m.db")).unwrap())
}

fn in_postgres() -> Opener {
    let url = support::new_database();
    Metastore::in_memory().unwrap().copy_into(&Database::at(&url).unwrap()).unwrap();
    Box::new(move || Metastore::in_database(&Database::at(&url).unwrap()).unwrap())
}

macro_rules! on_both_backends {
    ($($test:ident),+) => {$(
        mod $test {
            #[test]
            fn in_file() {
                super::$test(super::in_file);
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn in_postgres() {
                super::$test(super::in_postgres);
            }
        }
    )+};
}

on_both_backends!(
    decisions_from_memory_are_those_from_the_backend_after_any_changes,
    staged_changes_hold_no_lock_and_fail_only_if_what_they_read_has_changed,
    a_snapshot_keeps_its_version_while_another_process_writes,
    a_dropped_transaction_and_a_reader_change_nothing,
    a_new_table_outdates_a_decision_about_its_folder_and_no_other
);

fn decisions_from_memory_are_those_from_the_backend_after_any_changes(new: fn() -> Opener) {
    let mut seen = Vec::new();
    for seed in 0..3 {
        let (open, mut dice) = (new(), Rng::with_seed(seed));
        let (server, other_process) = (open().with_index().unwrap(), open());
        let first = other_process.write().unwrap();
        for privilege in [Privilege::UseCatalog, Privilege::UseSchema] {
            first
                .add_grant(find(&first, Kind::Catalog, "main").unwrap().id, ACCOUNT_USERS, Grant::allow(privilege))
                .unwrap();
        }
        first.commit().unwrap();
        for step in 0..60 {
            let (earlier, as_it_was) = (server.read().unwrap(), decisions(other_process.read().unwrap()));
            for _ in 0..dice.usize(1..4) {
                let writing = if dice.bool() { server.stage() } else { other_process.write() }.unwrap();
                (0..dice.usize(1..3)).for_each(|_| change(&writing, &mut dice));
                if dice.u8(..8) > 0 {
                    writing.commit().unwrap();
                }
            }
            let fresh = decisions(other_process.read().unwrap());
            assert_eq!(decisions(server.read().unwrap()), fresh, "seed {seed}, step {step}");
            assert_eq!(decisions(earlier), as_it_was, "seed {seed}, step {step}");
            seen.extend(fresh);
        }
    }
    for outcome in ["true", "false", "missing", "WHERE"] {
        assert!(seen.iter().filter(|decision| decision.contains(outcome)).count() > 20, "{outcome}");
    }
}

fn staged_changes_hold_no_lock_and_fail_only_if_what_they_read_has_changed(new: fn() -> Opener) {
    let open = new();
    let store = open().with_index().unwrap();
    let [first, same_name, other_name] = ["ann", "ann", "bob"].map(|user| {
        let staged = store.stage().unwrap();
        staged.create_principal(name(user), PrincipalKind::User).unwrap();
        staged
    });
    assert!(store.read().unwrap().principal_named(&name("ann")).unwrap().is_none());
    first.commit().unwrap();
    assert_eq!(same_name.commit().unwrap_err().class, ErrorClass::ConcurrentWrite);
    other_name.commit().unwrap();
    let newest = store.read().unwrap();
    assert!(["ann", "bob"].iter().all(|user| newest.principal_named(&name(user)).unwrap().is_some()));
}

fn a_snapshot_keeps_its_version_while_another_process_writes(new: fn() -> Opener) {
    let open = new();
    let [reader, writer] = [open(), open()];
    let before = reader.read().unwrap();
    let change = writer.write().unwrap();
    change.create_principal(name("ann"), PrincipalKind::User).unwrap();
    change.commit().unwrap();

    assert!(before.principal_named(&name("ann")).unwrap().is_none());
    let after = reader.read().unwrap();
    assert!(after.principal_named(&name("ann")).unwrap().is_some());
    assert_eq!(after.version(), before.version() + 1);
}

fn a_dropped_transaction_and_a_reader_change_nothing(new: fn() -> Opener) {
    let open = new();
    let store = open();
    for user in ["ann", "bob"] {
        assert!(store.read().unwrap().create_principal(name(user), PrincipalKind::User).is_err());
        store.write().unwrap().create_principal(name(user), PrincipalKind::User).unwrap();
        assert!(store.read().unwrap().principal_named(&name(user)).unwrap().is_none());
    }
}

fn a_new_table_outdates_a_decision_about_its_folder_and_no_other(new: fn() -> Opener) {
    let open = new();
    let store = open();
    let readers = ["s3://b/", "s3://b/t/", "s3://b/t/part/", "s3://b/other/"].map(|folder| {
        let reader = store.read().unwrap();
        assert_eq!(reader.overlapping(folder).unwrap(), []);
        reader
    });
    let writing = store.write().unwrap();
    let (schema, id) = (find(&writing, Kind::Schema, "main.default").unwrap().id, writing.new_object_id().unwrap());
    let details = Details::Table(Table { location: "s3://b/t/".into(), ..Table::default() });
    writing.put_object(&Object::new(id, Some(schema), name("t"), ADMINS, details)).unwrap();
    writing.commit().unwrap();
    assert_eq!(readers.map(|reader| reader.decides_as(&store.read().unwrap()).unwrap()), [false, false, false, true]);
}
