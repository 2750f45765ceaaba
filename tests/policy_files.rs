//! What applied files mean for SQL, and what a directory may not hold.

use crate::lake::Lake;

pub(crate) const ACCESS: &str = r#"
users.ann.attributes = { regions = ["EU"] }
users.bob = {}
groups.staff.members = ["ann", "bob"]
groups.guests.external = true
workspaces.prod.members = ["staff"]
bindings.vault.read_only = ["prod"]
owners."main.default.t" = "bob"
tags."main.default.t.email".pii = "email"
tags.main.tier = "gold"

[[grants]]
to = ["staff", "outsider"]
on = "main"
privileges = ["use catalog", "use schema", "select"]
"#;

const SCRIPT: &str = "
CREATE FUNCTION hide(v STRING) RETURN '***';
CREATE FUNCTION small(id INT) RETURN id < 10;
ALTER TABLE t SET ROW FILTER small ON (id);
ALTER TABLE t ALTER COLUMN note SET MASK hide;
CREATE POLICY p ON SCHEMA main.default COLUMN MASK hide TO staff FOR TABLES MATCH COLUMNS has_tag('secret') AS c ON COLUMN c;
";

const RULES: &str = r#"
@id("regions")
forbid (principal in Group::"staff", action == Action::"read_row", resource == Table::"main.default.t")
unless { principal has regions && context.row has region && principal.regions.contains(context.row.region) };

@id("emails")
forbid (principal, action == Action::"unmask", resource is Column in Catalog::"main") when { resource.hasTag("pii") };
"#;

pub(crate) const FILES: [(&str, &str); 3] = [("access.toml", ACCESS), ("script.sql", SCRIPT), ("rules.cedar", RULES)];

pub(crate) fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER outsider; CREATE CATALOG vault; CREATE TABLE t (id INT, region STRING, email STRING, note STRING, born DATE);
         INSERT INTO t (id, region, email, note) VALUES (1, 'EU', 'a', 'n'), (2, 'US', 'b', 'n'), (11, 'EU', 'c', 'n')",
    );
    lake
}

#[test]
fn sql_cannot_undo_what_files_manage() {
    let lake = lake();
    lake.apply(&FILES).unwrap();
    let managed = [
        "REVOKE SELECT ON CATALOG main FROM staff",
        "REVOKE ALL PRIVILEGES ON CATALOG main FROM staff",
        "ALTER GROUP staff DROP USER ann",
        "ALTER GROUP staff ADD USER outsider",
        "ALTER USER ann SET ATTRIBUTES (regions = array('US'))",
        "DROP USER ann",
        "DROP WORKSPACE prod",
        "ALTER WORKSPACE prod DROP GROUP staff",
        "ALTER CATALOG vault UNBIND WORKSPACE prod",
        "ALTER CATALOG vault BIND WORKSPACE default",
        "ALTER TABLE t OWNER TO admin",
        "ALTER TABLE t DROP ROW FILTER",
        "ALTER TABLE t SET ROW FILTER small ON (0)",
        "ALTER TABLE t ALTER COLUMN note DROP MASK",
        "ALTER TABLE t ALTER COLUMN email UNSET TAGS ('pii')",
        "ALTER CATALOG main SET TAGS ('tier' = 'tin')",
        "DROP POLICY p ON SCHEMA main.default",
        "CREATE OR REPLACE POLICY p ON SCHEMA main.default ROW FILTER small TO ann FOR TABLES USING COLUMNS (1)",
        "CREATE OR REPLACE FUNCTION hide(v STRING) RETURN v",
        "DROP FUNCTION hide",
        "ALTER FUNCTION hide OWNER TO ann",
        "CREATE OR REPLACE TABLE t (id INT, region STRING, email STRING, note STRING) WITH ROW FILTER small ON (0)",
    ];
    let named = [
        "ALTER TABLE t RENAME TO free",
        "ALTER SCHEMA main.default RENAME TO other",
        "ALTER CATALOG main RENAME TO other",
        "ALTER FUNCTION small RENAME TO other",
        "ALTER WORKSPACE prod RENAME TO other",
        "DROP TABLE t",
        "DROP USER outsider",
        "CREATE OR REPLACE TABLE t (id INT, email STRING, note STRING)",
        "CREATE OR REPLACE TABLE t (id INT, region STRING, note STRING)",
    ];
    for (class, statements) in [("MANAGED_BY_FILES", &managed[..]), ("DEPENDENT_OBJECTS", &named)] {
        for statement in statements {
            assert_eq!(
                lake.run("admin", statement).map_err(|error| error.class.to_string()),
                Err(class.to_owned()),
                "{statement}"
            );
        }
    }
    assert_eq!(lake.run("ann", "SELECT id, email, note FROM t").unwrap(), ["1 NULL ***"]);
}

#[test]
fn a_table_owner_cannot_change_a_tag_that_files_read() {
    let lake = lake();
    lake.apply(&FILES).unwrap();
    lake.admin("CREATE TABLE u AS SELECT 'x' AS a; ALTER TABLE u ALTER COLUMN a SET TAGS ('pii', 'secret'); ALTER CATALOG main OWNER TO ann");
    for key in ["pii", "secret"] {
        let error = lake.run("ann", &format!("ALTER TABLE u ALTER COLUMN a UNSET TAGS ('{key}')")).unwrap_err();
        assert!(error.to_string().starts_with("[PERMISSION_DENIED] A policy file"), "{error}");
    }
    lake.run("ann", "ALTER TABLE u SET TAGS ('other')").unwrap();
    lake.admin("ALTER TABLE u ALTER COLUMN a UNSET TAGS ('secret')");
    assert_eq!(lake.run("ann", "SELECT a FROM u").unwrap(), ["NULL"]);
    assert_eq!(
        lake.admin("SHOW EFFECTIVE POLICIES ON TABLE u").iter().map(|row| &row[..24]).collect::<Vec<_>>(),
        ["emails COLUMN_MASK FILE "]
    );
}

#[test]
fn apply_removes_what_files_dropped_and_leaves_what_sql_made() {
    let lake = lake();
    lake.apply(&FILES).unwrap();
    lake.admin("ALTER GROUP guests ADD USER outsider; GRANT MODIFY ON t TO staff; ALTER TABLE t SET TAGS ('mine')");
    lake.apply(&[("access.toml", &ACCESS.replace(r#"["staff", "outsider"]"#, r#""staff""#))]).unwrap();
    assert_eq!(lake.run("ann", "SELECT id, email, note FROM t ORDER BY id").unwrap(), ["1 a n", "2 b n", "11 c n"]);
    assert_eq!(lake.admin("SHOW GRANTS ON t"), ["staff MODIFY TABLE main.default.t", "staff SELECT CATALOG main"]);
    assert_eq!(
        (lake.admin("SHOW USER FUNCTIONS"), lake.admin("SHOW GROUPS WITH USER outsider")),
        (vec![], vec!["account users".into(), "guests".into()])
    );
    assert!(lake.admin("SHOW TAGS ON t").contains(&"mine NULL TABLE main.default.t".to_owned()));
}

#[test]
fn each_fault_is_reported_at_its_place_and_nothing_is_applied() {
    let lake = lake();
    lake.apply(&FILES).unwrap();
    let before = lake.engine.contents().unwrap();
    let rows = |test: &str| {
        format!(
            "\n@id(\"x\") forbid (principal, action == Action::\"read_row\", resource == Table::\"main.default.t\") when {{ {test} }};"
        )
    };
    let faults = [
        ("x.toml", "\n[usres.cy]".to_owned(), "Did you mean users?"),
        ("x.toml", "[users.cy]\natributes = {}".into(), "Did you mean attributes?"),
        ("x.toml", "\n[users.ANN]".into(), "declared twice"),
        ("x.toml", "\nformat = 2".into(), "Upgrade"),
        ("x.toml", "\nusers = [".into(), "not TOML"),
        ("x.toml", "groups.a.members = ['b']\ngroups.b.members = ['a']".into(), "cycle"),
        ("x.toml", "\ngroups.a.members = ['anne']".into(), "Did you mean ann?"),
        (
            "x.toml",
            "\ngrants = [{ to = 'ann', on = 'main', privileges = ['selct'] }]".into(),
            "SELCT is not a privilege",
        ),
        (
            "x.toml",
            "\ngrants = [{ to = 'ann', on = 'main.defualt', privileges = ['select'] }]".into(),
            "Did you mean default?",
        ),
        ("x.toml", "\ntags.'main.default.t.emial'.k = 'v'".into(), "Did you mean email?"),
        ("x.toml", "\ntags.'${nope}'.k = 'v'".into(), "has no value"),
        ("x.toml", "\ngroups.admins.members = []".into(), "nobody in admins"),
        ("x.sql", "\nGRANT SELECT ON t TO ann".into(), "go in .toml files"),
        ("x.sql", "CREATE FUNCTION f(a INT)\nRETURN 'a".into(), "not closed"),
        ("x.sql", "\nCREATE FUNCTION f(a INT) RETURN b".into(), "COLUMN_NOT_FOUND"),
        ("x.sql", "\nALTER TABLE t ALTER COLUMN id SET MASK small".into(), "does not fit"),
        ("x.cedar", "\npermit (principal, action, resource);".into(), "needs a name"),
        ("x.cedar", "\n@id(\"EMAILS\") permit (principal, action, resource);".into(), "taken already"),
        ("x.cedar", "\n@id(\"x\") permit (principal, action == Action::\"selct\", resource);".into(), "selct"),
        ("x.cedar", "\n@id(\"x\") permit (principal, action, resource) when { 1 + };".into(), "unexpected token"),
        ("x.cedar", rows("context.row.id > 1"), "write `context.row has id && …`"),
        ("x.cedar", rows("context.row has regoin"), "Did you mean region?"),
        ("x.cedar", rows("context.row has id && context.row.id == \"1\""), "not valid on table main.default.t"),
        ("x.cedar", rows("context.row has id && context.row.id + 1 > 2"), "SQL cannot express arithmetic"),
        ("x.cedar", rows("context.row has born && context.row.born == 1"), "born is date"),
        ("x.cedar", rows("context.row == {id: 1}"), "SQL cannot express"),
        ("x.cedar", rows("principal == Group::\"staff\""), "can never apply"),
        ("x.cedar", rows("resource has region"), "can never apply"),
        ("x.cedar", rows("resource.owner == User::\"bob\""), "can never apply"),
        ("x.cedar", rows("context.row has id").replace("read_row", "unmask"), "Only the action read_row"),
        ("x.sql", "CREATE FUNCTION f(a INT)\nRETURN a = = 1".into(), "PARSE_SYNTAX_ERROR"),
        ("x.sql", "CREATE POLICY q ON CATALOG main ROW FILTER small TO zed,\nzod FOR TABLES".into(), "named zod"),
    ];
    for (name, text, expected) in faults {
        let told = lake.apply(&[&FILES[..], &[(name, &text)]].concat()).expect_err(&text);
        assert!(
            told.contains(expected) && (told.contains(&format!("{name}:2:")) || expected.contains("admins")),
            "{text}\n{told}"
        );
    }
    assert_eq!(lake.engine.contents().unwrap(), before);
}

#[test]
fn check_warns_of_idle_rules_and_useless_grants() {
    let grant = "grants = [{ to = 'outsider', on = 'main.default.t', privileges = ['select'] }]";
    let rule =
        "@id(\"x\") forbid (principal, action == Action::\"unmask\", resource) when { resource.hasTag(\"pii\") };";
    let warnings = lake().apply(&[("a.toml", grant), ("a.cedar", rule)]).unwrap();
    assert!(
        warnings.contains("reaches nothing yet") && warnings.contains("nothing without USE CATALOG on catalog main"),
        "{warnings}"
    );
}

#[test]
fn names_and_attributes_stay_text() {
    let (lake, hostile) = (lake(), r#"x") || true || ("' OR '1'='1 \"#);
    lake.admin(&format!("INSERT INTO t (id, region) VALUES (3, {})", lakewarden_policies::sql::quote_string(hostile)));
    let people = format!(
        "users.{hostile:?}.attributes.regions = [{hostile:?}]\n{}",
        ACCESS.replace(r#""ann", "bob""#, &format!("{hostile:?}"))
    );
    lake.apply(&[("a.toml", &people), ("a.cedar", RULES)]).unwrap();
    assert_eq!(lake.run(hostile, "SELECT id FROM t").unwrap(), ["3"]);
}

#[test]
fn a_rule_binds_the_readers_of_a_view_and_the_writers_of_a_table() {
    let lake = lake();
    lake.admin("CREATE VIEW v AS SELECT id, email AS plain FROM t");
    lake.apply(&FILES).unwrap();
    lake.admin("GRANT MODIFY ON t TO ann; GRANT SELECT ON t TO admin");
    lake.run("ann", "INSERT INTO t (id, region) VALUES (3, 'EU')").unwrap();
    assert!(lake.run("ann", "INSERT INTO t (id, region) VALUES (4, 'US')").is_err());
    assert_eq!(lake.run("ann", "SELECT * FROM v ORDER BY id").unwrap(), ["1 NULL", "3 NULL"]);
}

#[test]
fn a_rule_skips_the_files_that_it_hides() {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER outsider; CREATE CATALOG vault; CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE TABLE t (id INT, region STRING, email STRING) PARTITIONED BY (region) LOCATION '$DATA/t';
         INSERT INTO t VALUES (1, 'EU', 'a'), (2, 'US', 'b')",
    );
    lake.apply(&[("a.toml", ACCESS), ("a.cedar", RULES)]).unwrap();
    std::fs::remove_dir_all(lake.path("data/t/region=US")).unwrap();
    assert!(lake.run("outsider", "SELECT id FROM t").is_err());
    assert_eq!(lake.run("ann", "SELECT id FROM t").unwrap(), ["1"]);
}

#[test]
fn what_a_function_rests_on_is_pinned_or_warned_of() {
    let lake = lake();
    lake.admin("CREATE GROUP guests; CREATE FUNCTION helper(id INT) RETURN id < 5");
    let script = "CREATE FUNCTION f(id INT) RETURN NOT is_member('guests') OR is_member('gests') OR helper(id)";
    let warnings = lake.apply(&[("a.sql", script)]).unwrap();
    assert!(
        warnings.contains("helper is not in these files") && warnings.contains("Did you mean guests?"),
        "{warnings}"
    );
    assert!(lake.run("admin", "DROP GROUP guests").unwrap_err().message.contains("a.sql:1"));
}

#[test]
fn a_table_that_stops_fitting_a_wide_rule_closes_and_holds_up_no_apply() {
    let lake = lake();
    let rule = "@id(\"x\") @mask(\"main.default.hide\") forbid (principal, action == Action::\"unmask\", resource) when { resource.hasTag(\"k\") };";
    let files = [("a.sql", "CREATE FUNCTION hide(v STRING) RETURN '*'"), ("a.cedar", rule)];
    lake.apply(&files).unwrap();
    lake.admin("CREATE TABLE u (a INT); ALTER TABLE u ALTER COLUMN a SET TAGS ('k')");
    assert!(lake.apply(&[files[0], files[1], ("a.toml", "tags.'main.default.u.a'.k = ''")]).is_err());
    assert!(lake.apply(&files).unwrap().contains("does not fit") && lake.run("admin", "SELECT * FROM u").is_err());
    assert!(lake.apply(&[files[0], ("a.cedar", &rule.replace("\"x\"", "\"new\""))]).is_err());
}
