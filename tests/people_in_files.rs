//! Principals who leave the policy files or change their names there, and tags that files set by pattern.

use lakewarden_engine::ErrorClass;
use lakewarden_engine::policy_files::Detail;

use crate::lake::Lake;

const KEPT: &str = "users.kept = {}\n";

fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin("GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO `account users`; CREATE TABLE t AS SELECT 1 AS n");
    lake
}

fn apply(lake: &Lake, text: &str) -> Result<String, String> {
    lake.apply(&[("a.toml", &format!("{KEPT}{text}"))])
}

#[test]
fn one_who_leaves_the_files_comes_back_whole() {
    let (lake, both) = (lake(), "users.ann = {}\nusers.bob = {}\ngroups.team.members = ['ann']");
    apply(&lake, both).unwrap();
    lake.admin("GRANT SELECT ON t TO team; CREATE TABLE hers (n INT); ALTER TABLE hers OWNER TO ann; ALTER USER bob DEACTIVATE");
    let token = lake.admin("CREATE TOKEN FOR ann")[0].split(' ').next().unwrap().to_owned();

    apply(&lake, "").unwrap();
    assert!(lake.engine.sign_in(&token, "default").is_err());
    assert!(lake.run("ann", "SELECT 1").unwrap_err().message.contains("deactivated"));

    assert!(apply(&lake, both).unwrap().contains("ann comes back"));
    lake.engine.sign_in(&token, "default").unwrap();
    assert_eq!(lake.run("ann", "SELECT n, (SELECT count(*) FROM hers) FROM t").unwrap(), ["1 0"]);
    assert!(lake.run("bob", "SELECT 1").is_err(), "The files did not deactivate him.");
}

#[test]
fn a_group_that_leaves_the_files_gives_its_members_nothing() {
    let lake = lake();
    apply(&lake, "groups.team.members = ['kept']\ngroups.idle.members = ['kept']").unwrap();
    lake.admin("GRANT SELECT ON t TO team");
    apply(&lake, "").unwrap();
    assert!(lake.run("kept", "SELECT * FROM t").is_err());
    assert_eq!(lake.admin("SHOW GROUPS LIKE 'team|idle'"), ["team"]);
}

#[test]
fn sql_cannot_activate_whom_the_files_declare_deactivated() {
    let lake = lake();
    apply(&lake, "users.ann.deactivated = true").unwrap();
    assert!(lake.run("ann", "SELECT 1").is_err());
    assert_eq!(lake.run("admin", "ALTER USER ann ACTIVATE").unwrap_err().class, ErrorClass::ManagedByFiles);
}

#[test]
fn files_rename_a_principal_with_the_functions_that_hold_the_name() {
    let lake = lake();
    let files = |people: &str, name: &str| {
        let mask = format!(
            "CREATE FUNCTION m(n INT) RETURN if(is_member('{name}'), -1, n); ALTER TABLE t ALTER COLUMN n SET MASK m;"
        );
        lake.apply(&[("a.toml", people), ("b.sql", &mask)])
    };
    files("users.carl = {}\ngroups.temps.members = ['carl']", "temps").unwrap();
    lake.admin("GRANT SELECT ON t TO carl");
    let renamed = "users.karl.renamed_from = 'carl'\ngroups.guests = { members = ['karl'], renamed_from = 'temps' }";
    assert!(files(renamed, "temps").unwrap_err().contains("holds the name temps as text"));
    for _ in 0..2 {
        files(renamed, "guests").unwrap();
        assert_eq!(lake.run("karl", "SELECT n FROM t").unwrap(), ["-1"]);
    }
    lake.admin("CREATE USER carl; CREATE VIEW mine AS SELECT * FROM t WHERE string(n) = current_user()");
    assert!(files(renamed, "guests").unwrap_err().contains("Both carl and karl exist"));
    let again =
        |former: &str| files(&format!("users.kai.renamed_from = {former}\ngroups.guests.members = ['kai']"), "guests");
    assert!(again("'karl'").unwrap_err().contains("force = true"));
    again("{ name = 'karl', force = true }").unwrap();
}

#[test]
fn a_pattern_tags_what_matches_at_each_apply() {
    let lake = lake();
    lake.admin(
        "CREATE TABLE crm_a (work_email STRING, Home_Email STRING, n INT); CREATE TABLE other (work_email STRING)",
    );
    let text = "tags.'main.*.crm_*.*_email'.pii = 'email'\ntags.'main.default.crm_a.home_email'.pii = 'home'\n";
    let tags = || {
        lake.admin("SELECT table_name, column_name, tag_value FROM main.information_schema.column_tags ORDER BY 1, 2")
    };
    apply(&lake, text).unwrap();
    assert_eq!(tags(), ["crm_a Home_Email home", "crm_a work_email email"]);

    lake.admin("CREATE TABLE crm_b (x_email STRING); CREATE TABLE crm_c (x_email STRING)");
    apply(&lake, text).unwrap();
    let untag = lake.run("admin", "ALTER TABLE crm_b ALTER COLUMN x_email UNSET TAGS ('pii')");
    assert_eq!(untag.unwrap_err().class, ErrorClass::ManagedByFiles);
    lake.admin("ALTER TABLE crm_b RENAME TO escaped; DROP TABLE crm_c");
    apply(&lake, text).unwrap();
    assert_eq!(tags()[2..], ["escaped x_email email"]);

    assert!(apply(&lake, &format!("{text}tags.'*.*.*.work_email'.pii = 'x'")).unwrap_err().contains("two values"));
    assert!(apply(&lake, "tags.'main.*'.pii = 'x'").unwrap_err().contains("A pattern names tables"));
    assert!(apply(&lake, "tags.'none.*.*'.pii = 'x'").unwrap().contains("matches nothing"));
    assert_eq!(tags(), [""; 0]);
}

#[test]
fn a_plan_lists_what_sql_has_given_and_apply_stamps_only_what_it_changes() {
    let lake = lake();
    lake.admin("CREATE USER boss; ALTER GROUP admins ADD USER boss; CREATE TABLE u (n INT); GRANT SELECT ON t TO boss");
    let files = [(
        "a.toml",
        "tags.'main.default.t'.a = 'b'\n[[grants]]\nto = 'boss'\non = 'main.default.u'\nprivileges = 'select'",
    )];
    lake.apply(&files).unwrap();
    let mut draft = lake.engine.draft().unwrap();
    draft.stage(&lake.directory(&files)).unwrap().require_no_errors().unwrap();
    let plan = draft.plan().unwrap();
    assert!(plan.is_empty());
    assert_eq!(
        plan.beside_files[..2],
        ["ALTER GROUP admins ADD USER boss", "GRANT SELECT ON TABLE main.default.t TO boss"]
    );
    assert!(!plan.to_text(Detail::Summary).contains("default.u"));

    let mut draft = lake.engine.draft_to_apply("boss").unwrap();
    draft
        .stage(&lake.directory(&[files[0], ("b.toml", "tags.'main.default.u'.a = 'b'")]))
        .unwrap()
        .require_no_errors()
        .unwrap();
    draft.apply().unwrap();
    let stamps =
        lake.admin("SELECT table_name, created_by, last_altered_by FROM main.information_schema.tables ORDER BY 1");
    assert_eq!(stamps, ["t admin admin", "u admin boss"]);
}

#[test]
fn files_appoint_admins_and_a_default_catalog() {
    let lake = lake();
    lake.admin("CREATE CATALOG shop");
    apply(
        &lake,
        "workspaces.prod.default_catalog = 'shop'\nowners.'workspace prod' = 'kept'\nowners.metastore = 'kept'",
    )
    .unwrap();
    assert_eq!(
        lake.run_in("prod", "kept", "COMMENT ON TABLE main.default.t IS 'x'; SELECT current_catalog()").unwrap(),
        ["shop"]
    );
    assert_eq!(
        lake.run("kept", "ALTER WORKSPACE prod UNSET DEFAULT CATALOG").unwrap_err().class,
        ErrorClass::ManagedByFiles
    );
}

#[test]
fn a_plan_shows_access_that_no_longer_ends() {
    let (lake, grant) = (lake(), "[[grants]]\nto = 'kept'\non = 'main.default.t'\nprivileges = 'select'\n");
    apply(&lake, &format!("{grant}until = 2100-01-01")).unwrap();
    for later in ["", "until = 2200-01-01"] {
        let mut draft = lake.engine.draft().unwrap();
        draft
            .stage(&lake.directory(&[("a.toml", &format!("{KEPT}{grant}{later}"))]))
            .unwrap()
            .require_no_errors()
            .unwrap();
        let text = draft.plan().unwrap().to_text(Detail::Summary);
        assert!(
            text.starts_with("Gains\n  + kept: SELECT on table main.default.t, from 2100-01-01T00:00:00Z\n\n"),
            "{text}"
        );
    }
}
