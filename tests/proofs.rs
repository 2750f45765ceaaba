//! `policy prove`, against trying every small catalog. It needs cvc5, so `.ci/run` runs it, and `cargo test` alone does not.

use std::sync::Arc;

use lakewarden_engine::Draft;
use lakewarden_engine::policy_files::{Contents, Proofs, explain};
use lakewarden_policies::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::lake::{Lake, seeded};

const DIRECTORIES: usize = 80;
const PEOPLE: &str = "groups.a.members = []\ngroups.c.members = []\n";
const FUNCTIONS: &str = "CREATE FUNCTION shop.s.stars(v STRING) RETURN '***';
    CREATE FUNCTION shop.s.for_b(v STRING) RETURN if(is_member('b'), v, '***');
    CREATE FUNCTION shop.s.for_boss(v STRING) RETURN if(current_user() = 'boss', v, '***');";

fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin("CREATE CATALOG shop; CREATE SCHEMA shop.s; CREATE TABLE shop.s.t (x STRING); ALTER SCHEMA shop.s SET TAGS ('tier' = 'gold')");
    lake
}

/// With the metastore on which the files are staged.
fn prove(lake: &Lake, [toml, sql, cedar]: [&str; 3]) -> Option<(Proofs, Contents)> {
    let directory = lake.directory(&[("a.toml", toml), ("b.sql", &format!("{FUNCTIONS}{sql}")), ("c.cedar", cedar)]);
    let mut draft = Draft::offline(Some(lake.engine.snapshot().unwrap())).unwrap();
    (draft.stage(&directory).unwrap().errors() == 0)
        .then(|| (draft.prove(&directory).unwrap(), draft.contents().unwrap()))
}

fn rule() -> impl Strategy<Value = String> {
    let principal = select(&["", "", " in Group::\"a\"", " in Group::\"b\""][..]);
    let action = select(
        &[
            " == Action::\"unmask\"",
            " == Action::\"unmask\"",
            " == Action::\"select\"",
            " in Action::\"all_privileges\"",
            " == Action::\"use_schema\"",
        ][..],
    );
    let resource = select(&["", "", " in Catalog::\"shop\"", " in Catalog::\"shop\"", " in Schema::\"shop.s\""][..]);
    let clause = select(
        &[
            "",
            "",
            "when { resource.hasTag(\"pii\") }",
            "when { resource.hasTag(\"pii\") && resource.getTag(\"pii\") == \"email\" }",
            "when { resource.hasTag(\"tier\") }",
            "when { resource is Column && resource.table.hasTag(\"tier\") }",
            "unless { principal in Group::\"c\" }",
            "unless { principal has level && principal.level > 1 }",
            "unless { resource in Table::\"shop.s.t\" }",
            "unless { resource is Table && principal in resource.owner }",
            "unless { resource is Column && principal in resource.table.owners_above }",
        ][..],
    );
    (principal, action, resource, clause)
        .prop_map(|(p, a, r, clause)| format!("forbid (principal{p}, action{a}, resource{r}) {clause};"))
}

fn policy() -> impl Strategy<Value = String> {
    let scope = select(&["CATALOG shop", "SCHEMA shop.s"][..]);
    let function = select(&["shop.s.stars", "shop.s.for_b", "shop.s.for_boss", "system.masks.nullify"][..]);
    let to = select(&["a", "b", "`account users`", "`account users` EXCEPT c"][..]);
    let test = select(&["has_tag('pii')", "has_tag_value('pii', 'email')"][..]);
    (scope, function, to, test).prop_map(|(scope, function, to, test)| {
        format!("CREATE POLICY p ON {scope} COLUMN MASK {function} TO {to} FOR TABLES MATCH COLUMNS {test} AS v ON COLUMN v;")
    })
}

/// Whether some member of `a` could read a tagged column directly, and whether one is left unmasked at all.
fn try_small_catalogs(staged: &Contents, schemas: &[[&str; 2]], except: &str) -> [bool; 2] {
    let (name, mut found) = (|text: &str| Name::new(text).unwrap(), [false; 2]);
    for (bits, [catalog, schema]) in (0..1 << 8).flat_map(|bits| schemas.iter().map(move |site| (bits, *site))) {
        let (is, mut facts) = (|bit: u8| bits >> bit & 1 == 1, staged.facts());
        let mut user =
            Principal::new(PrincipalId(9_000), name(if is(7) { "boss" } else { "someone" }), PrincipalKind::User);
        user.attributes.extend(is(0).then(|| ("level".to_owned(), Attribute::Number(2))));
        facts.put_principal(user.clone());
        for (group, _) in
            [("a", true), ("b", is(1)), ("c", is(2)), ("admins", is(3))].into_iter().filter(|(_, joins)| *joins)
        {
            facts.add_member(facts.require_principal(&name(group)).unwrap().id, user.id);
        }
        let (mut parent, owner) = (METASTORE, if is(4) { user.id } else { ADMINS });
        let levels = [
            (catalog, Details::catalog()),
            (schema, Details::Schema),
            (if is(5) { "t" } else { "new" }, Details::Table(Table::default())),
        ];
        for (id, (part, details)) in (9_001..).zip(levels) {
            let new = Object::new(ObjectId(id), Some(parent), name(part), owner, details);
            let mut object = facts.child(parent, new.kind(), &new.name).unwrap().map_or(new, Arc::unwrap_or_clone);
            if object.kind() == Kind::Table {
                object.columns = vec![Column {
                    tags: [(name("pii"), if is(6) { "email" } else { "" }.to_owned())].into(),
                    ..Column::new("x", "string")
                }];
            }
            parent = object.id;
            facts.put_object(object);
            facts.add_grant(parent, user.id, Grant::allow(Privilege::AllPrivileges));
        }
        let table = Securable::load(&facts, parent).unwrap();
        let excepted = facts.principal_named(&name(except)).unwrap().map(|group| group.id);
        let reader = Decider::new(Arc::new(facts), &user.name, &name("default")).unwrap();
        let is_raw =
            |all: Restrictions| all.masks.iter().all(|mask| reader.is_spared(&table, &mask.with, Some(&mask.column)));
        if !excepted.is_some_and(|group| reader.acts_as(group)) && reader.restrictions(&table).is_ok_and(is_raw) {
            found[0] |=
                reader.enter().unwrap().is_allowed() && reader.check(Privilege::Select, &table).unwrap().is_allowed();
            found[1] = true;
        }
    }
    found
}

#[test]
#[ignore = "needs cvc5"]
fn it_never_says_holds_where_a_small_catalog_has_a_breach() {
    let (lake, mut runner, mut counts) = (lake(), TestRunner::new(seeded(1)), [0; 4]);
    let everywhere = [["shop", "s"], ["shop", "new"], ["main", "default"], ["new", "new"]];
    let directories = (
        prop::collection::vec(rule(), 0..3),
        prop::option::of(policy()),
        select(&["", "", "use catalog", "select"][..]),
        select(&["[]", "['a']"][..]),
        select(&["nobody", "b", "c"][..]),
        select(&[("", 4), ("in = 'shop'", 2), ("in = 'shop.s'", 1)][..]),
    );
    for _ in 0..DIRECTORIES {
        let (rules, policy, denied, in_b, except, (scope, sites)) =
            directories.new_tree(&mut runner).unwrap().current();
        let denial = if denied.is_empty() {
            String::new()
        } else {
            format!("[[denials]]\nto = 'a'\non = 'shop'\nprivileges = '{denied}'\n")
        };
        let toml = format!(
            "{PEOPLE}groups.nobody.members = []\ngroups.b.members = {in_b}\n{denial}[[invariant]]\nwho = 'a'\nexcept = '{except}'\nnever_reads = 'pii'\n{scope}"
        );
        let cedar =
            Vec::from_iter(rules.iter().enumerate().map(|(id, rule)| format!("@id(\"r{id}\") {rule}\n"))).concat();
        let files = [&*toml, policy.as_deref().unwrap_or_default(), &cedar];
        let Some((proofs, staged)) = prove(&lake, files) else { continue };
        let (said, [is_readable, is_unmasked]) =
            (proofs.to_string(), try_small_catalogs(&staged, &everywhere[..sites], except));
        assert!(!said.contains("solver gave") && !said.contains("cannot be put"), "{said}{files:#?}");
        if proofs.all_hold() {
            let needs_denials = said.contains("denials protect");
            assert!(!is_readable && (needs_denials || !is_unmasked), "{said}{files:#?}");
            counts[usize::from(needs_denials)] += 1;
        } else {
            counts[if proofs.counterexample().is_some() && is_readable { 2 } else { 3 }] += 1;
        }
    }
    println!("{counts:?}");
    let [by_masks, by_denials, found_by_both, other] = counts;
    assert!(by_masks >= 5 && by_denials >= 2 && found_by_both >= 15 && other <= 8, "{counts:?}");
}

#[test]
#[ignore = "needs cvc5"]
fn explain_confirms_a_counterexample_and_a_doubt_is_no_proof() {
    let (lake, toml) =
        (lake(), format!("{PEOPLE}groups.b.members = []\n[[invariant]]\nwho = 'a'\nnever_reads = 'pii'\nin = 'shop'"));
    let rule = r#"@id("r") forbid (principal, action == Action::"unmask", resource) unless { principal has teams && principal.teams.contains("x") };"#;
    let (proofs, _) = prove(&lake, [&toml, "", rule]).unwrap();
    assert!(proofs.to_string().contains("the user new_user, in a, with teams = array('x')"), "{proofs}");
    let column = "shop.new_schema.new_table.new_column";
    assert!(explain(proofs.counterexample().unwrap(), "new_user", "unmask", column, "default").unwrap().allow);

    let policy = "CREATE POLICY p ON CATALOG shop COLUMN MASK shop.s.for_boss TO a FOR TABLES MATCH COLUMNS has_tag('pii') AS v ON COLUMN v";
    let second = "CREATE FUNCTION shop.s.second(v STRING, w STRING) RETURN w;
        CREATE POLICY p ON CATALOG shop COLUMN MASK shop.s.second TO a FOR TABLES MATCH COLUMNS has_tag('pii') AS v ON COLUMN v USING COLUMNS (v)";
    assert!(!prove(&lake, [&toml, second, ""]).unwrap().0.all_hold());
    let said = prove(&lake, [&toml, policy, ""]).unwrap().0.to_string();
    assert!(said.starts_with("UNDECIDED") && said.contains("Whether shop.s.for_boss shows a value"), "{said}");
}
