//! PostgreSQL must answer every lookup as SQLite does, and refuse the changes that SQLite refuses.

#[path = "../../../postgres/tests/support/mod.rs"]
mod support;

use std::collections::HashSet;
use std::mem::discriminant;
use std::sync::Arc;

use fastrand::Rng;
use lakewarden_policies::*;
use lakewarden_postgres::{Database, values};

use crate::lookup::{Lookup, Within};
use crate::record::{
    self, Change, FormerName, Granted, Managed, Membership, Module, Profile, Record, Restored, Secret, Stored,
};
use crate::{Dropped, Item, Metastore, RecipientToken, TableCommit, Token, Transaction};

const IDS: std::ops::Range<i64> = 100..105;
const NAMES: [&str; 4] = ["first_name", "first", "name_first", "café's"];
const SEARCHES: [&str; 7] = ["first", "fir", "first_name", "first_na", "name first", "cafe", "CAFÉ'S"];

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

/// The last two differ only past what an index can hold.
fn urls() -> [String; 5] {
    let long = format!("s3://b/{}/", "ü".repeat(2_000));
    ["s3://b/".into(), "s3://b/a/".into(), "s3://b/ab/".into(), format!("{long}a/"), format!("{long}b/")]
}

fn full_name(last: &str) -> FullName {
    FullName(["main", "default", last].map(name).into())
}

fn any_record(dice: &mut Rng, schema: ObjectId) -> Record {
    let [id, other] = [(); 2].map(|()| dice.i64(IDS));
    let (word, time) = (*dice.choice(&NAMES).unwrap(), dice.i64(0..20));
    // No change moves an object to another namespace.
    let (parent, details) = match id - IDS.start {
        0 => (METASTORE, Details::Recipient(Recipient { sharing_id: Some(word.into()), ..Recipient::default() })),
        1 => {
            let wasm = Some(WasmCode { module: (time % 2).to_string(), handler: "h".into() });
            let function = Function { parameters: Vec::new(), returns: "int".into(), body: Body::default(), wasm };
            (schema, Details::Function(function))
        }
        _ => (
            if time == 0 { METASTORE } else { schema },
            Details::Table(Table { location: dice.choice(urls()).unwrap(), ..Table::default() }),
        ),
    };

    let mut object = Object::new(ObjectId(id), Some(parent), name(word), PrincipalId(other), details);
    object.comment = dice.choice(NAMES).map(|word| format!("A {word}\0!"));
    let (principal, hash) = (PrincipalId(id), dice.u8(..5).to_string());
    match dice.u8(..22) {
        0..3 => Record::Principal(Principal::new(principal, name(word), PrincipalKind::Group).into()),
        3..7 => Record::Object(object.into()),
        7 => Record::Profile(Profile { principal, fields: [("a".to_owned(), "\0".into())].into_iter().collect() }),
        8 => Record::Membership(Membership {
            group: principal,
            member: PrincipalId(other),
            until: (other % 2 == 0).then(|| other.into()),
        }),
        9 => Record::Secret(Secret { object: ObjectId(IDS.start), sealed: vec![0, dice.u8(..)] }),
        10 | 11 => {
            let grant = if dice.bool() { Grant::allow } else { Grant::deny }(Privilege::Select);
            Record::Grant(Granted { on: object.id, to: PrincipalId(other), grant })
        }
        12 => {
            let mut rule = Rule::read_file(r#"@id("r") permit (principal, action, resource);"#).0.remove(0).0;
            (rule.id, rule.forbids, rule.anchor) =
                (word.repeat(1 + 300 * dice.usize(..2)), dice.bool(), full_name(word));
            Record::Rule(rule.into())
        }
        13 => Record::Managed(Managed { item: Item::Variable("v".into(), dice.choice(urls()).unwrap()), place: hash }),
        14 => Record::Module(Module { hash: (time % 2).to_string(), bytes: vec![0, 255] }),
        15 => {
            let parent = (other < id).then_some(other);
            Record::Token(Token { id, principal, created_at: 0, expires_at: time, comment: None, hash, parent })
        }
        16 => {
            let (recipient, hash) = (ObjectId(IDS.start), id.to_string());
            Record::RecipientToken(RecipientToken { id, recipient, is_active: dice.bool(), expires_at: time, hash })
        }
        17 => Record::PropagatingTag(name(word)),
        18 => Record::FormerName(FormerName { name: full_name(word), left_at: time, turn: 1, table: object.into() }),
        19 => Record::Dropped(Dropped { table: object, dropped_at: 0, grants: Vec::new(), purge_at: time }.into()),
        20 => {
            Record::TableCommit(TableCommit { table: object.id, version: time, pending: dice.bool().then_some(hash) })
        }
        _ => Record::Restored(Restored { last_id: id }),
    }
}

fn every_lookup(schema: ObjectId) -> Vec<Lookup> {
    use Lookup::*;
    let mut all =
        vec![Principals, Memberships, Objects, Grants, Rules, AllManaged, Tokens(None), RecipientTokens(None)];
    all.extend([PropagatingTags, TableCommits, PendingCommits, Restored, Children(schema), DroppedIn(schema)]);
    all.extend([FormerNamesLeftBy(9), DroppedToPurgeBy(9), DroppedToPurgeBy(i64::MAX), UsersOf("module 1".into())]);
    for (number, id) in IDS.enumerate() {
        let (who, what, hash) = (PrincipalId(id), ObjectId(id), number.to_string());
        all.extend([Principal(who), Profile(who), GroupsOf(who), MembersOf(who), OwnedBy(who), GrantedTo(who)]);
        all.extend([GrantsTo(who), Tokens(Some(who)), Token(id), TokenWithHash(hash.clone()), Module(hash)]);
        all.extend([Object(what), Secret(what), GrantsOn(what), FormerNamesOf(what), Dropped(what), TableCommit(what)]);
        all.extend([RecipientTokens(Some(what)), RecipientTokenWithHash(id.to_string())]);
        all.push(GrantsAmong(what, Arc::new([IDS.start, IDS.start + 2].map(PrincipalId))));
    }
    for word in NAMES {
        all.extend([PrincipalNamed(name(word)), RulesAt(full_name(word)), FormerHolders(full_name(word))]);
        all.push(Child { parent: schema, namespace: Kind::Table.namespace(), name: name(word) });
        all.extend([
            RecipientWithId(word.into()),
            ChildrenAfter { parent: schema, name: word.into(), id: ObjectId(102) },
        ]);
    }
    for url in urls() {
        all.extend(
            [ObjectsAt, ObjectsBelow, DroppedAt, DroppedBelow, TableWithLocation].map(|lookup| lookup(url.clone())),
        );
        all.push(Managed(Item::Variable("v".into(), url)));
    }
    for (text, as_prefixes) in SEARCHES.into_iter().flat_map(|text| [(text, false), (text, true)]) {
        let words: Vec<_> = text.to_lowercase().split(' ').map(str::to_owned).collect();
        all.extend([Within::Name, Within::Anywhere].map(|within| Search {
            words: words.clone(),
            within,
            as_prefixes,
            after: ObjectId(101),
        }));
    }
    all
}

impl Stored for Record {
    fn from_record(record: Record) -> Option<Self> {
        Some(record)
    }
}

fn answers(store: &Transaction, lookups: &[Lookup]) -> Vec<Vec<Record>> {
    let answer = |lookup: &Lookup| {
        let mut found = store.find::<Record>(lookup.clone()).unwrap();
        if !matches!(lookup, Lookup::ChildrenAfter { .. } | Lookup::Search { .. }) {
            found.sort_by_cached_key(Record::key);
        }
        found
    };
    lookups.iter().map(answer).collect()
}

fn assert_same(left: &Transaction, right: &Transaction, lookups: &[Lookup]) -> Vec<Vec<Record>> {
    let all = answers(left, lookups);
    for ((lookup, left), right) in lookups.iter().zip(&all).zip(answers(right, lookups)) {
        assert_eq!(*left, right, "{lookup:?}");
    }
    let schema = FullName::parse("main.default").unwrap();
    let has_permit = |store: &Transaction| store.find::<Record>(Lookup::PermitBelow(schema.clone())).unwrap().len();
    assert_eq!(has_permit(left), has_permit(right));
    all
}

fn copied(store: &Metastore) -> (Metastore, Database) {
    let database = Database::at(&support::new_database()).unwrap();
    store.copy_into(&database).unwrap();
    (Metastore::in_database(&database).unwrap(), database)
}

fn default_schema(store: &Metastore) -> ObjectId {
    Securable::find(&store.read().unwrap(), Kind::Schema, &FullName::parse("main.default").unwrap())
        .unwrap()
        .unwrap()
        .id
}

#[test]
#[ignore = "needs PostgreSQL"]
fn both_backends_agree_after_any_changes_in_old_versions_and_in_copies() {
    let (folder, mut dice) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let sqlite = Metastore::open(&folder.path().join("m.db")).unwrap();
    let ((postgres, _), schema) = (copied(&sqlite), default_schema(&sqlite));
    let (lookups, mut answered, mut refused, mut earlier) = (every_lookup(schema), HashSet::new(), 0, Vec::new());
    for round in 0..20 {
        for _ in 0..40 {
            let records: Vec<_> = (0..dice.usize(1..4)).map(|_| any_record(&mut dice, schema)).collect();
            let mut changes = Vec::new();
            for record in records {
                // A token is never changed.
                let is_token = matches!(record, Record::Token(_));
                changes.extend((is_token || dice.u8(..5) == 0).then(|| Change::Delete(record.key())));
                changes.extend((is_token || dice.u8(..5) > 0).then_some(Change::Put(record)));
            }
            let [first, second] = [&sqlite, &postgres].map(|store| {
                let writing = store.write().unwrap();
                let apply = |change: &Change| match change.clone() {
                    Change::Put(record) => writing.put(record),
                    Change::Delete(key) => writing.delete(key),
                };
                changes.iter().try_for_each(apply).and_then(|()| writing.commit()).is_ok()
            });
            assert_eq!(first, second, "{changes:?}");
            refused += usize::from(!first);
        }
        let found = assert_same(&sqlite.read().unwrap(), &postgres.read().unwrap(), &lookups);
        answered.extend(lookups.iter().zip(&found).filter(|(_, it)| !it.is_empty()).map(|(it, _)| discriminant(it)));
        if round % 7 == 5 {
            earlier.push((postgres.read().unwrap(), found));
            assert_same(&sqlite.read().unwrap(), &copied(&sqlite).0.read().unwrap(), &lookups);
            let file = folder.path().join(round.to_string());
            postgres.read().unwrap().copy_to(&file).unwrap();
            assert_same(&sqlite.read().unwrap(), &Metastore::open(&file).unwrap().read().unwrap(), &lookups);
        }
    }
    assert!(earlier.iter().all(|(store, found)| answers(store, &lookups) == *found));
    assert_eq!(lookups.iter().find(|lookup| !answered.contains(&discriminant(*lookup))), None);
    assert!((50..600).contains(&refused), "{refused}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn children_come_a_page_at_a_time_and_a_copy_counts_on() {
    let sqlite = Metastore::in_memory().unwrap();
    let ((postgres, _), schema) = (copied(&sqlite), default_schema(&sqlite));
    assert!(postgres.read().unwrap().version() > sqlite.read().unwrap().version());
    let writing = postgres.write().unwrap();
    assert_eq!(writing.new_id().unwrap(), sqlite.write().unwrap().new_id().unwrap());
    for number in (0..=200).rev() {
        assert!(!writing.is_long(schema).unwrap());
        let (id, details) = (writing.new_object_id().unwrap(), Details::Table(Table::default()));
        writing.put_object(&Object::new(id, Some(schema), name(&format!("t{number:03}")), ADMINS, details)).unwrap();
    }
    assert!(writing.is_long(schema).unwrap());
    let page = writing.children_after(&Securable::load(&writing, schema).unwrap(), ("", ObjectId(0))).unwrap();
    assert_eq!((page.len(), page.last().unwrap().name.as_str()), (200, "t199"));
}

fn add_user(store: &Metastore, user: &str) -> PrincipalId {
    let writing = store.write().unwrap();
    let id = writing.create_principal(name(user), PrincipalKind::User).unwrap().id;
    writing.commit().map(|()| id).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_version_that_was_tidied_away_fails_and_does_not_answer_wrongly() {
    let (store, database) = copied(&Metastore::in_memory().unwrap());
    let ann = add_user(&store, "ann");
    let old = store.read().unwrap();
    let writing = store.write().unwrap();
    writing.delete(record::Key::Principal(ann)).and_then(|()| writing.commit()).unwrap();
    let run = |sql| database.connect().unwrap().rows(sql, values![]).unwrap().len();
    assert_eq!(run("SELECT FROM metastore_records WHERE record LIKE '%\"ann\"%'"), 1);
    run("UPDATE metastore_versions SET made_at = made_at - interval '25 hours'");
    add_user(&store, "bob");
    assert_eq!(run("SELECT FROM metastore_records WHERE record LIKE '%\"ann\"%'"), 0);
    assert_eq!(old.principal_named(&name("ann")).unwrap_err().class, ErrorClass::ConcurrentWrite);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_forgets_changes_that_the_database_has_lost() {
    let backup = Metastore::in_memory().unwrap();
    let (store, database) = copied(&backup);
    let server = store.with_index().unwrap();
    let (lost_id, lost_version) = (add_user(&server, "lost"), server.read().unwrap().version());
    backup.copy_into(&database).unwrap();
    // The same version and the same id now stand for someone else.
    let other = Metastore::in_database(&database).unwrap();
    assert_eq!((add_user(&other, "new"), other.read().unwrap().version()), (lost_id, lost_version));
    let now = server.read().unwrap();
    assert_eq!(["lost", "new"].map(|user| now.principal_named(&name(user)).unwrap().is_some()), [false, true]);
    assert!(now.version() > lost_version);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_promised_commit_shows_as_landing_until_its_transaction_has_ended() {
    let (store, database) = copied(&Metastore::in_memory().unwrap());
    let is_landing =
        |table| lakewarden_postgres::is_landing(&mut database.connect().unwrap(), ObjectId(table)).unwrap();
    let writing = store.write().unwrap();
    writing.promise_commit(ObjectId(7), String::new()).unwrap();
    assert_eq!([7, 8].map(is_landing), [true, false]);
    writing.commit().unwrap();
    assert!(!is_landing(7));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lookup_that_failed_fails_its_transaction_even_if_the_caller_goes_on() {
    let (store, database) = copied(&Metastore::in_memory().unwrap());
    let run = |sql| drop(database.connect().unwrap().rows(sql, values![]).unwrap());
    let (staged, reading) = (store.stage().unwrap(), store.read().unwrap());
    run("ALTER TABLE metastore_terms RENAME TO away");
    assert!([&staged, &reading].iter().all(|store| store.principal_named(&name("ann")).is_err()));
    run("ALTER TABLE away RENAME TO metastore_terms");
    assert!(staged.commit().is_err() && reading.require_no_failed_lookup().is_err());
}
