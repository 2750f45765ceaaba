//! The compiled module, against the native decision core.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "helpers fail a test by panicking")]

use std::sync::{Arc, LazyLock, Mutex};

use lakewarden_compiler::{Manifest, compile};
use lakewarden_metastore::{Contents, Metastore};
use lakewarden_module::Guest;
use lakewarden_policies::*;
use lakewarden_portable::{Bundle, Options};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

const EXPIRES: i64 = 2_000_000_000;
const RULES: &str = r#"
    @id("regions") forbid (principal in Group::"g1", action == Action::"read_row", resource in Schema::"c.s1")
    unless { principal has regions && context.row has region && principal.regions.contains(context.row.region) };
    @id("tagged") forbid (principal, action == Action::"unmask", resource) when { resource.hasTag("pii") } unless { principal in Group::"g2" };
    @id("open") permit (principal in Group::"g3", action == Action::"select", resource in Schema::"c.s0");"#;

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() })
}

/// Random memberships, owners, grants and denials, over tables with every kind of filter and mask.
fn world() -> Contents {
    let (store, mut runner) = (Metastore::in_memory().unwrap().write().unwrap(), runner(1));
    let mut below = |limit: usize| (0..limit).new_tree(&mut runner).unwrap().current();
    let named = |prefix: &str, n: usize| Name::new(&format!("{prefix}{n}")).unwrap();
    let mut ids: Vec<_> =
        (0..4).map(|n| store.create_principal(named("g", n), PrincipalKind::Group).unwrap().id).collect();
    for n in 0..12 {
        let mut user = store.create_principal(named("u", n), PrincipalKind::User).unwrap();
        user.attributes
            .insert("regions".into(), Attribute::Texts(["EU", "o'k\\", "é"].map(String::from)[..below(4)].to_vec()));
        user.attributes.insert("unread".into(), Attribute::Text("secret attribute".into()));
        store.put_principal(&user).unwrap();
        (0..2).for_each(|_| store.add_member(ids[below(4)], user.id).unwrap());
        ids.push(user.id);
    }
    let object =
        |parent, name, details, owner| Object::new(store.new_object_id().unwrap(), Some(parent), name, owner, details);
    let catalog = object(METASTORE, Name::new("c").unwrap(), Details::catalog(), ADMINS);
    store.put_object(&catalog).unwrap();
    store.add_grant(catalog.id, ACCOUNT_USERS, Grant::allow(Privilege::UseCatalog)).unwrap();
    for n in 0..3 {
        let schema = object(catalog.id, named("s", n), Details::Schema, ADMINS);
        store.put_object(&schema).unwrap();
        (0..5).for_each(|_| store.add_grant(schema.id, ids[below(4)], Grant::allow(Privilege::UseSchema)).unwrap());
        let bodies = [
            ("boolean", "is_member('g0') OR v = 'EU'"),
            ("string", "'***-' || right(v, 4)"),
            ("string", "soundex(v)"),
            ("string", "'secret body'"),
        ];
        let functions = bodies.map(|(returns, text)| {
            let parameters = vec![Parameter::new(Name::new("v").unwrap(), "string")];
            let mut definition = Function { parameters, ..Function::default() };
            (definition.returns, definition.body.text) = (returns.into(), text.into());
            let function = object(schema.id, named("f", text.len()), Details::Function(definition), ADMINS);
            store.put_object(&function).map(|()| function.id).unwrap()
        });
        for n in 0..8 {
            let details = Table { location: "secret location".into(), ..Table::default() };
            let mut table = object(schema.id, named("t", n), Details::Table(details), ids[below(16)]);
            table.columns = ["Region", "ssn", "email"].map(|name| Column::new(name, "string")).into();
            table.row_filter = (n % 2 == 0).then(|| Call {
                function: functions[0],
                arguments: vec![Argument::Column(Name::new("region").unwrap())],
            });
            table.columns[1].mask = (n % 3 == 0).then(|| Call { function: functions[1 + n / 6], arguments: vec![] });
            table.columns[2].tags.extend((below(2) == 0).then(|| (Name::new("pii").unwrap(), String::new())));
            (table.comment, table.properties) =
                (Some("secret comment".into()), [("key".into(), "secret property".into())].into());
            store.put_object(&table).unwrap();
            for privilege in [Privilege::Select, Privilege::Select, Privilege::Modify, Privilege::AllPrivileges] {
                store
                    .add_grant(
                        table.id,
                        ids[below(6)],
                        Grant {
                            effect: if below(6) == 0 { Effect::Deny } else { Effect::Allow },
                            privilege,
                            until: None,
                        },
                    )
                    .unwrap();
            }
        }
    }
    store.set_rules(Rule::read_file(RULES).0.iter().map(|(rule, _)| rule)).unwrap();
    store.contents().unwrap()
}

/// Compiling it to machine code takes a while, so the tests share one.
static GUEST: LazyLock<Mutex<Guest>> = LazyLock::new(|| {
    Mutex::new(
        Guest::new(&compile(&world(), &Options { expires: Some(EXPIRES), ..Options::default() }, None).unwrap().module)
            .unwrap(),
    )
});

fn requests() -> impl Strategy<Value = Value> {
    let dialect = select(&["datafusion", "duckdb", "polars", "postgres", "spark", "trino"][..]);
    (0..13, select(&["select", "select", "modify", "manage"][..]), 0..3, 0..9, dialect).prop_map(|(user, action, schema, table, dialect)| {
        json!({"principal": format!("u{user}"), "action": action, "resource": format!("c.s{schema}.t{table}"), "dialect": dialect, "now": 1})
    })
}

#[test]
#[cfg_attr(not(has_guest), ignore = "needs the Wasm target")]
fn the_modules_decisions_equal_the_native_ones() {
    let world = world();
    let (facts, allowed) = (Arc::new(world.scratch().unwrap()), std::cell::Cell::new(0));
    let native =
        Bundle::new(&world.principals, &world.members, &world.objects, &world.grants, &world.rules, Options::default())
            .unwrap()
            .load()
            .unwrap();
    let checked = runner(1_000).run(&requests(), |request| {
        let (bytes, text) = (request.to_string().into_bytes(), |key: &str| request[key].as_str().unwrap());
        let reply = String::from_utf8(GUEST.lock().unwrap().decide(&bytes).unwrap())?;
        prop_assert_eq!(&reply, &String::from_utf8(native.decide(&bytes))?);

        // And what the engine decides, on the metastore itself.
        let decider = Decider::new(facts.clone(), &Name::new(text("principal"))?, &Name::new("default")?).ok();
        let table = Securable::find(&*facts, Kind::Table, &FullName::parse(text("resource"))?)?;
        let decision = decider
            .zip(table)
            .map(|(decider, table)| decider.decide(Privilege::on(text("action"), Kind::Table)?, &table))
            .transpose()?;
        let masks = decision.iter().flat_map(|decision| &decision.restrictions().masks);
        let is_off_the_list = masks.clone().any(|mask| mask.with.expression.to_string().contains("soundex"));
        let reply: Value = serde_json::from_str(&reply)?;
        prop_assert_eq!(
            &reply["allow"],
            decision.as_ref().is_some_and(Decision::is_allowed) && !is_off_the_list,
            "{}",
            reply
        );
        prop_assert_eq!(reply["reasons"].to_string().contains("soundex"), is_off_the_list);
        prop_assert_eq!(reply["masks"].as_object().unwrap().len(), if is_off_the_list { 0 } else { masks.count() });
        allowed.set(allowed.get() + usize::from(reply["row_filter"].is_string()));
        Ok(())
    });
    checked.unwrap();
    assert!(allowed.get() > 30, "too few cases have a filter: {}", allowed.get());
}

#[test]
#[cfg_attr(not(has_guest), ignore = "needs the Wasm target")]
fn memory_stays_level_over_100_000_decisions() {
    let (mut guest, mut runner) = (GUEST.lock().unwrap(), runner(1));
    let sample: Vec<_> = (0..2_000).map(|_| requests().new_tree(&mut runner).unwrap().current().to_string()).collect();
    // Unknown names must not pile up either.
    let mut run = |rounds: std::ops::Range<usize>| {
        for n in rounds {
            let request = &sample[n % sample.len()];
            guest.decide(request.replace("u12", &format!("stranger{n}")).as_bytes()).unwrap();
        }
        guest.memory_size()
    };
    let warm = run(0..4_000);
    assert_eq!(run(4_000..104_000), warm);
}

#[test]
#[cfg_attr(not(has_guest), ignore = "needs the Wasm target")]
fn a_bad_or_late_request_is_a_denial_and_the_next_one_works() {
    let good = json!({"principal": "Admin", "action": "USE CATALOG", "resource": "`C`", "now": EXPIRES - 1, "added_later": []});
    let with = |key: &str, value: Value| {
        let mut request = good.clone();
        request[key] = value;
        request.to_string().into_bytes()
    };
    let bad = [
        (Vec::new(), "cannot be read"),
        (b"\xff\x00".to_vec(), "cannot be read"),
        (format!("{{\"a\": {}", "[".repeat(500_000)).into_bytes(), "cannot be read"),
        (with("principal", json!(7)), "cannot be read"),
        (with("principal", json!("nobody")), "no user"),
        (with("principal", json!("admins")), "is a group"),
        (with("action", json!("select")), "only granted on"),
        (with("action", json!("fly")), "not a privilege"),
        (with("resource", json!("c.`")), "not closed"),
        (with("workspace", json!("mars")), "no workspace"),
        (with("dialect", json!("oracle")), "is unknown"),
        (with("now", json!(EXPIRES)), "expired"),
        (with("now", Value::Null), "must give the time"),
    ];
    let decide =
        |request: &[u8]| serde_json::from_slice::<Value>(&GUEST.lock().unwrap().decide(request).unwrap()).unwrap();
    for (request, expected) in bad {
        let reply = decide(&request);
        assert!(reply["allow"] == false && reply["reasons"].to_string().contains(expected), "{expected}: {reply}");
        assert_eq!(decide(good.to_string().as_bytes())["allow"], true);
    }
}

#[test]
#[cfg_attr(not(has_guest), ignore = "needs the Wasm target")]
fn the_same_input_gives_the_same_bytes_with_no_secret_in_them() {
    let [first, second] = [(); 2].map(|()| compile(&world(), &Options::default(), None).unwrap());
    assert!(first.module == second.module);
    let text = String::from_utf8_lossy(&first.module);
    assert!(
        text.contains("right(v, 4)")
            && !text.contains("secret ")
            && !text.contains(env!("CARGO_MANIFEST_DIR").trim_end_matches("host/compiler"))
    );
    assert!(
        first.warnings.len() == 3 && first.warnings.iter().all(|warning| warning.contains("soundex")),
        "{:?}",
        first.warnings
    );
    let manifest = Manifest::read(&first.module).unwrap();
    assert_eq!((manifest.abi_version, manifest.tables, manifest.rules, manifest.expires), (1, 27, 3, None));
    assert!(Manifest::read(&first.module[..1000]).is_err());
}

#[test]
#[cfg(not(has_guest))]
fn without_the_wasm_target_it_names_the_missing_command() {
    assert!(
        compile(&world(), &Options::default(), None)
            .err()
            .unwrap()
            .message
            .contains("rustup target add wasm32-unknown-unknown")
    );
}
