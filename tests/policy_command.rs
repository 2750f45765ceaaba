//! `lakewarden policy`, as a process.

use serde_json::{Value, json};

use crate::command_line::call;
use crate::lake::{Lake, repository};
use crate::policy_files::{ACCESS, FILES, lake};

fn policy(lake: &Lake, arguments: &str) -> (i32, String, String) {
    call(lake, &["policy"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

#[track_caller]
fn succeeds(lake: &Lake, arguments: &str) -> String {
    let (code, out, err) = policy(lake, arguments);
    assert_eq!(code, 0, "{arguments}\n{out}{err}");
    out
}

#[track_caller]
fn fails(lake: &Lake, arguments: &str, expected: &str) {
    let (code, out, err) = policy(lake, arguments);
    assert!(code == 1 && format!("{out}{err}").contains(expected), "{arguments}\n{out}{err}");
}

#[test]
fn a_new_directory_passes_without_a_home_and_applies() {
    let lake = Lake::new();
    succeeds(&lake, "init new");
    fails(&lake, "init new", "Choose a new or empty directory");
    succeeds(&lake, "check new --home nowhere");
    assert!(succeeds(&lake, "test new --home nowhere").ends_with("3 tests passed, 0 failed.\n"));
    assert!(!lake.path("nowhere").exists());
    succeeds(&lake, "apply new");
    assert_eq!(succeeds(&lake, "plan new --exit-code"), "No changes.\n");
    fails(&lake, "apply new --as ann", "PERMISSION_DENIED");
}

/// The expected values are model-written from Lakewarden's specification.
#[test]
fn a_directory_is_tested_planned_applied_and_edited() {
    let lake = Lake::new();
    lake.admin(
        "CREATE CATALOG shop; CREATE SCHEMA shop.sales; CREATE TABLE shop.sales.refunds AS SELECT 1 AS id;
         CREATE TABLE shop.sales.orders (id INT, region STRING, amount BIGINT, email STRING);
         INSERT INTO shop.sales.orders VALUES (1, 'EU', 10, 'a@example.org'), (2, 'EU', 5000, 'b@example.org'),
           (3, 'US', 10, 'c@example.org'), (4, NULL, 10, 'd@example.org'), (5, 'EU', NULL, 'e@example.com')",
    );
    let example = repository().join("tests/scenarios/contract/policy-example");
    let read = |name: &str| std::fs::read_to_string(example.join(name)).unwrap();
    let write = |name: &str, text: &str| std::fs::write(lake.path("policies").join(name), text).unwrap();
    let refusal = |who: &str, sql: &str| lake.run(who, sql).unwrap_err().class.to_string();
    let (orders, refunds) =
        ("SELECT id, email FROM shop.sales.orders ORDER BY id", "SELECT id FROM shop.sales.refunds");
    let for_ann = ["1 ***@example.org", "5 ***@example.com"];
    lake.write_policies(&[]);
    for name in ["masks.sql", "orders.cedar", "people.toml", "shop.toml", "tests/orders.toml"] {
        write(name, &read(name));
    }

    succeeds(&lake, "check policies");
    assert!(succeeds(&lake, "test policies").ends_with("2 tests passed, 0 failed.\n"));
    fails(&lake, "plan policies --exit-code", "Gains");
    assert_eq!(lake.admin("SHOW USERS"), ["admin"]);
    succeeds(&lake, "apply policies");
    succeeds(&lake, "plan policies --exit-code");

    assert_eq!(lake.run("ann", orders).unwrap(), for_ann);
    let for_bob = ["1 a@example.org", "2 b@example.org", "3 c@example.org", "5 e@example.com"];
    assert_eq!(lake.run("bob", orders).unwrap(), for_bob);
    assert!(lake.run("eve", orders).unwrap().is_empty());
    assert_eq!(lake.run("bob", refunds).unwrap(), ["1"]);
    assert_eq!(refusal("ann", refunds), "PERMISSION_DENIED");
    assert_eq!(refusal("admin", "REVOKE SELECT ON shop.sales.orders FROM staff"), "MANAGED_BY_FILES");
    assert_eq!(refusal("admin", "ALTER TABLE shop.sales.orders RENAME TO shop.sales.free"), "DEPENDENT_OBJECTS");

    let (tests, rules) = (read("tests/orders.toml"), read("orders.cedar"));
    write("tests/orders.toml", &tests.replace("\"deny\"", "\"allow\""));
    fails(&lake, "test policies", "1 test passed, 1 failed.");
    write("tests/orders.toml", &tests);
    for (right, wrong) in [("sales.orders", "sales.ordres"), ("row.amount", "row.amuont"), ("\"staff\"", "\"staf\"")] {
        write("orders.cedar", &rules.replace(right, wrong));
        let (code, _, err) = policy(&lake, "apply policies");
        assert!(code == 1 && err.contains("orders.cedar"), "{wrong}\n{err}");
    }
    assert_eq!(lake.run("ann", orders).unwrap(), for_ann);

    let (_permit, others) = rules.split_once("\n\n").unwrap();
    write("orders.cedar", others);
    succeeds(&lake, "apply policies");
    assert_eq!(refusal("bob", refunds), "PERMISSION_DENIED");
}

#[test]
fn each_example_passes_offline_and_in_a_home() {
    for name in ["personal-data", "multi-tenant", "dev-and-prod"] {
        let (lake, example) = (Lake::new(), repository().join("policies/examples").join(name));
        std::os::unix::fs::symlink(&example, lake.path("example")).unwrap();
        let (code, out, err) = policy(&lake, "test example --snapshot example/snapshot.json");
        assert_eq!((code, err.as_str()), (0, ""), "{out}");

        lake.admin(&std::fs::read_to_string(example.with_extension("sql")).unwrap());
        succeeds(&lake, "export --snapshot now.json");
        let [now, kept] =
            ["now.json", "example/snapshot.json"].map(|file| std::fs::read_to_string(lake.path(file)).unwrap());
        assert_eq!(now, kept, "the snapshot of {name} is stale");
        assert_eq!(succeeds(&lake, "plan example --home nowhere"), succeeds(&lake, "apply example"));
        succeeds(&lake, "test example");
        succeeds(&lake, "export again");
        assert!(succeeds(&lake, "plan again").contains("No change"));
    }
}

#[test]
fn an_export_changes_no_access_and_rebuilds_it_in_another_home() {
    let (lake, other) = (lake(), lake());
    lake.admin(
        "CREATE USER `o'k.\"x`; CREATE GROUP g WITH USER outsider, USER `o'k.\"x`; ALTER USER outsider SET ATTRIBUTES (n = 1, s = array('${a}'));
         CREATE WORKSPACE w; ALTER WORKSPACE w ADD GROUP g; ALTER CATALOG vault BIND WORKSPACE w READ ONLY;
         GRANT ALL PRIVILEGES ON CATALOG main TO g; DENY MODIFY ON t TO outsider; GRANT CREATE CATALOG ON METASTORE TO g;
         CREATE FUNCTION stars(v STRING) COMMENT 'it\\'s ${x}' RETURN '*\\\\;'; CREATE FUNCTION hide(v STRING, n INT) RETURN stars(v);
         ALTER TABLE t ALTER COLUMN note SET MASK hide USING COLUMNS (id); ALTER TABLE t ALTER COLUMN email SET TAGS ('p i' = '\"');
         CREATE POLICY p ON CATALOG main COLUMN MASK stars TO g EXCEPT outsider FOR TABLES MATCH COLUMNS has_tag('p i') AS c ON COLUMN c",
    );
    succeeds(&lake, "export out");
    let plan: Value = serde_json::from_str(&succeeds(&lake, "plan out --format json")).unwrap();
    assert_eq!([&plan["gains"], &plan["losses"], &plan["restrictions"]], [&json!([]); 3]);
    assert!(
        plan["declarations"]
            .as_array()
            .unwrap()
            .iter()
            .all(|edit| edit["edit"] == "take_over" && edit["before"] == edit["after"]),
        "{plan:#}"
    );
    succeeds(&lake, "apply out");
    succeeds(&lake, "plan out --exit-code");

    succeeds(&other, &format!("apply {}", lake.path("out").display()));
    assert_eq!(other.run("o'k.\"x", "SELECT email, note FROM t LIMIT 1").unwrap(), ["*\\; *\\;"]);
    let cedar: cedar_policy::PolicySet = succeeds(&lake, "export --cedar").parse().unwrap();
    assert_eq!(cedar.policies().filter(|policy| policy.annotation("mask").is_some()).count(), 2);
}

#[test]
fn a_plan_puts_gains_first_and_sums_up_groups() {
    let lake = lake();
    lake.write_policies(&FILES);
    std::fs::rename(lake.path("policies"), lake.path("old")).unwrap();
    let crowd: Vec<_> = (0..30).map(|n| format!("u{n}")).collect();
    let users: String = crowd.iter().map(|name| format!("users.{name} = {{}}\n")).collect();
    let access = format!(
        "{users}groups.crowd.members = {crowd:?}\n{}",
        ACCESS.replace("\"outsider\"", "\"crowd\"").replace("[\"EU\"]", "[\"EU\", \"US\"]")
    );
    lake.write_policies(&[("access.toml", &access), FILES[1], FILES[2]]);
    succeeds(&lake, "export --snapshot s.json");

    let text = succeeds(&lake, "plan policies --against old --snapshot s.json --home nowhere");
    let order = [
        "Gains",
        "all 30 in crowd: SELECT on table main.default.t",
        "ann: row filter",
        "IN ('EU', 'US')",
        "Losses",
        "outsider: SELECT",
    ];
    assert!(order.map(|part| text.find(part).unwrap_or_else(|| panic!("{part}\n{text}"))).is_sorted(), "{text}");
    assert!(
        succeeds(&lake, "plan policies --against old --format markdown")
            .contains("- all 30 in `crowd`: SELECT on `table main.default.t`")
    );
    assert_eq!(succeeds(&lake, "plan old --against old --exit-code"), "No changes.\n");
    assert_eq!(lake.admin("SHOW USERS"), ["admin", "outsider"]);
}

#[test]
fn explain_gives_the_chain_and_who_can_the_reverse() {
    let lake = lake();
    lake.apply(&FILES).unwrap();
    let text = succeeds(&lake, "explain Ann SELECT main.default.t");
    let parts = [
        "allow: ann select table main.default.t",
        "GRANT SELECT ON CATALOG main TO staff (access.toml:14), through ann > staff",
        "region IN ('EU')",
        "the rule regions (rules.cedar:2)",
        "(script.sql:4)",
        "email: NULL, from the rule emails (rules.cedar:6)",
    ];
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    assert!(succeeds(&lake, "explain ann modify main.default.t").contains("lacks MODIFY"));
    let who: Vec<Value> =
        serde_json::from_str(&succeeds(&lake, "who-can select main.default.t --format json")).unwrap();
    assert_eq!(who.iter().map(|answer| &answer["principal"]).collect::<Vec<_>>(), ["ann", "bob", "outsider"]);
    assert_eq!(succeeds(&lake, "who-can unmask main.default.t.email"), "Nobody can.\n");
    fails(&lake, "who-can select main.default.t --home nowhere", "There is no home");
}

#[test]
fn a_test_reads_no_data_and_its_failure_suits_ci() {
    let lake = lake();
    let tests = r#"
        [[test]]
        name = "empty"
        as = "outsider"
        query = "SELECT count(*) FROM t"
        expect_rows = [[0]]
        [[test]]
        name = "<wrong> & sad"
        as = "ann"
        query = "SELECT id, note FROM t"
        given."main.default.t" = [{ id = 1, region = "EU", note = "n" }]
        expect_rows = [[1, "n"]]
        [[test]]
        as = "admin"
        query = "DROP TABLE t"
        expect = "allow""#;
    lake.write_policies(&[FILES[0], FILES[1], FILES[2], ("tests/t.toml", tests)]);
    fails(&lake, "test policies --junit out.xml", "1 test passed, 2 failed.");
    let xml = std::fs::read_to_string(lake.path("out.xml")).unwrap();
    assert!(
        xml.contains("tests=\"3\" failures=\"2\"") && xml.contains("&lt;wrong&gt; &amp; sad") && xml.contains("***"),
        "{xml}"
    );
    assert_eq!(lake.admin("SHOW TABLES").len(), 1);
}

#[test]
fn a_wrong_directory_revokes_nothing() {
    let lake = lake();
    lake.apply(&[("a.toml", &ACCESS.replace("= \"bob\"", "= \"admin\"")), FILES[1], FILES[2]]).unwrap();
    let before = lake.engine.contents().unwrap();
    fails(&lake, "apply polices", "IO_ERROR");
    let wrong: [(&[_], _); 5] = [
        (&[], "holds no .toml"),
        (&[("a.toml", "# nothing\n")], "keeps nothing"),
        (&[("a.toml", "[users.stranger]")], "keeps nothing"),
        (&[FILES[0], FILES[1], ("rules.ceder", FILES[2].1)], "would be skipped"),
        (&[FILES[0], ("big.sql", &" ".repeat(17 << 20))], "at most 16 MiB"),
    ];
    for (files, expected) in wrong {
        lake.write_policies(files);
        fails(&lake, "apply policies", expected);
    }
    let deep = format!(
        "@id(\"x\") permit (principal, action, resource) when {{ {}true{} }};",
        "(".repeat(50_000),
        ")".repeat(50_000)
    );
    let long = format!("@id(\"x\") permit (principal, action, resource) when {{ {}true }};", "true && ".repeat(50_000));
    for file in [("a.cedar", deep.as_str()), ("a.cedar", &long), ("a.toml", &format!("a = {}", "[".repeat(50_000)))] {
        lake.write_policies(&[file]);
        fails(&lake, "apply policies", &format!("{}:1:", file.0));
    }
    assert_eq!(lake.engine.contents().unwrap(), before);
}

#[test]
fn files_saved_on_windows_or_in_capitals_mean_the_same() {
    let lake = lake();
    lake.apply(&FILES).unwrap();
    let shout = |text: &str| {
        ["ann", "staff", "main.default.t", "main", "regions", "region", "pii", "grants", "select", "read_row"]
            .iter()
            .fold(text.to_owned(), |text, word| text.replace(word, &word.to_uppercase()))
    };
    let saved = FILES.map(|(name, text)| {
        (
            name.to_uppercase(),
            format!("\u{feff}{}", shout(text).replace("@id(\"REGIONS", "@id(\"regions").replace('\n', "\r\n")),
        )
    });
    lake.write_policies(&saved.each_ref().map(|(name, text)| (name.as_str(), text.as_str())));
    assert_eq!(succeeds(&lake, "plan policies --exit-code"), "No changes.\n");
}

#[test]
fn variables_let_one_directory_serve_two_homes() {
    let lake = lake();
    let grant = "variables.env = 'main'\nusers.ann = {}\ngrants = [{ to = 'ann', on = '${env}', privileges = ['use catalog'] }]";
    lake.write_policies(&[("a.toml", grant)]);
    succeeds(&lake, "apply policies --var env=vault");
    assert_eq!(lake.run("ann", "SHOW CATALOGS").unwrap(), ["vault"]);
    fails(&lake, "apply policies", "The last apply had --var env=vault");
    fails(&lake, "apply policies --var evn=vault", "No file uses the variable evn");
    fails(&lake, "apply policies --var env=x'}]", "must be 1 to 255 letters");
}

#[test]
fn a_plan_sees_each_change_in_what_a_mask_means() {
    let lake = lake();
    lake.admin("CREATE TABLE vault.default.t (id INT)");
    let script = "CREATE FUNCTION most() RETURNS INT RETURN 10.9; USE main.default;
        CREATE FUNCTION main.default.m(a STRING, b STRING) RETURN IF((SELECT max(id) FROM t) < main.default.most(), b, NULL);
        ALTER TABLE main.default.u ALTER COLUMN x SET MASK main.default.m USING COLUMNS (y)";
    lake.admin("CREATE TABLE u (x STRING, y STRING)");
    lake.apply(&[("a.sql", script)]).unwrap();
    for (old, new) in
        [("a STRING, b STRING", "b STRING, a STRING"), ("RETURNS INT", "RETURNS DOUBLE"), ("USE main", "USE vault")]
    {
        lake.write_policies(&[("a.sql", &script.replace(old, new))]);
        assert!(succeeds(&lake, "plan policies").contains("Filters and masks changed"), "{new}");
    }
}

#[test]
fn an_exported_snapshot_notices_a_mask_that_leaves_the_files() {
    let lake = lake();
    lake.admin(
        "GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO outsider;
         CREATE FUNCTION hide(v STRING) RETURN IF(current_user() = 'admin', v, '*'); ALTER TABLE t ALTER COLUMN note SET MASK hide",
    );
    let unmasked = succeeds(&lake, "who-can unmask main.default.t.note");
    assert!(unmasked.contains("allow: admin") && !unmasked.contains("outsider"), "{unmasked}");
    succeeds(&lake, "export out");
    std::fs::remove_file(lake.path("out/policies.sql")).unwrap();
    assert!(succeeds(&lake, "plan out --home nowhere").starts_with("Filters and masks lifted"));
}
