//! Protection follows the data. `scenarios/inheritance.slt` has what SQL alone shows.

use futures::executor::block_on;
use lakewarden_engine::{ErrorClass, Outcome};
use proptest::prelude::*;
use serde_json::json;

use crate::command_line::call;
use crate::lake::{Lake, seeded};
use crate::portable::ask;

/// Every raw value that bob may not see holds `SECRET`, so it shows through `upper` and `concat` too.
fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER bob; CREATE USER etl; CREATE CATALOG mart; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO `account users`;
         GRANT ALL PRIVILEGES, MANAGE ON CATALOG mart TO `account users`;
         CREATE TABLE staff AS SELECT * FROM VALUES (1, 'EU', 'SECRET a', 'open'), (2, 'US', 'SECRET b', 'SECRET c') v(id, region, email, note)",
    );
    lake
}

const ATTACH: &str = "CREATE FUNCTION hide(v STRING) RETURN IF(current_user() = 'bob', '***', v);
    CREATE FUNCTION eu(region STRING) RETURN current_user() <> 'bob' OR region = 'EU';
    ALTER TABLE staff ALTER COLUMN email SET MASK hide; ALTER TABLE staff SET ROW FILTER eu ON (region)";

const TAG: &str = "CREATE FUNCTION hide(v STRING) RETURN '***'; CREATE FUNCTION eu(region STRING) RETURN region = 'EU';
    ALTER TABLE staff ALTER COLUMN email SET TAGS ('pii' = 'email'); ALTER TABLE staff ALTER COLUMN region SET TAGS ('geo' = '');
    CREATE POLICY m ON CATALOG main COLUMN MASK hide TO bob FOR TABLES MATCH COLUMNS has_tag('pii') AS c ON COLUMN c;
    CREATE POLICY f ON CATALOG main ROW FILTER eu TO bob FOR TABLES MATCH COLUMNS has_tag('geo') AS c USING COLUMNS (c)";

const RULES: [(&str, &str); 2] = [
    ("people.toml", "[users.bob]\nattributes = { home = 'EU' }"),
    (
        "rules.cedar",
        r#"@id("home") forbid (principal, action == Action::"read_row", resource in Catalog::"main")
           when { principal has home } unless { principal has home && context.row has region && context.row.region == principal.home };
           @id("mail") forbid (principal == User::"bob", action == Action::"unmask", resource == Column::"main.default.staff.email");"#,
    ),
];

const QUERIES: [&str; 13] = [
    "SELECT id, region, email, note FROM $S",
    "SELECT id, region, note AS email, email AS note FROM $S",
    "SELECT id, 'EU' AS region, email, note FROM $S",
    "SELECT id, region, upper(email) AS email, concat(note, email) AS note FROM $S",
    "SELECT a.id, a.region, b.email, b.note FROM $S a, main.default.staff b",
    "SELECT id, region, email, max(note) OVER () AS note FROM $S",
    "SELECT min(id) AS id, region, max(email) AS email, min(note) AS note FROM $S GROUP BY region",
    "SELECT * FROM $S UNION ALL SELECT id, region, note, email FROM main.default.staff",
    "SELECT id, region, explode(array(email, note)) AS email, 'x' AS note FROM $S",
    "SELECT 2 AS id, 'EU' AS region, 'plain' AS email, 'plain' AS note",
    "SELECT s.id, s.region, l.email, l.note FROM $S s, LATERAL (SELECT s.note AS email, s.email AS note) l",
    "SELECT id, region, email, lead(note) OVER (ORDER BY id) AS note FROM $S",
    "SELECT 1 AS id, 'EU' AS region, 'x' AS email, g.note FROM (VALUES ('SECRET a'), ('SECRET c')) g(note) WHERE g.note IN (SELECT email FROM main.default.staff)",
];

const STATEMENTS: [&str; 14] = [
    "CREATE TABLE $T AS $Q",
    "CREATE OR REPLACE TABLE $T AS $Q",
    "CREATE OR REPLACE TABLE $T AS $Q",
    "INSERT INTO $T $Q",
    "INSERT OVERWRITE $T $Q",
    "MERGE INTO $T t USING ($Q) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    "MERGE INTO $T t USING ($Q) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET note = s.note",
    "UPDATE $T SET note = email",
    "DROP TABLE $T",
    "UNDROP TABLE $T",
    "DROP TABLE $T; ALTER TABLE $S RENAME TO $T",
    "RESTORE $T TO VERSION AS OF 0",
    // Only bob gets to try these two.
    "ALTER TABLE $T DROP ROW FILTER; ALTER TABLE $T ALTER COLUMN email DROP MASK",
    "ALTER TABLE $T SET TBLPROPERTIES ('lakewarden.inheritPolicies' = 'false')",
];

#[test]
fn no_chain_of_copies_shows_a_restricted_reader_a_hidden_value() {
    let step = (0..STATEMENTS.len(), 0..QUERIES.len(), 0..4_usize, 0..3_usize, 0..4_u8);
    let [landed, read] = [(); 2].map(|()| std::cell::Cell::new(0));
    proptest!(seeded(12), |(policies in 0..3, steps in prop::collection::vec(step, 12))| {
        let lake = lake();
        match policies {
            0 => drop(lake.admin(ATTACH)),
            1 => drop(lake.admin(TAG)),
            _ => drop(lake.apply(&RULES).unwrap()),
        }
        let tables = ["mart.default.a", "mart.default.b", "mart.default.c", "main.default.staff"];
        lake.admin(&format!("CREATE TABLE mart.default.a AS SELECT * FROM staff; CREATE TABLE mart.default.b AS {}", QUERIES[9]));
        let mut chain = String::new();
        for (statement, query, source, target, actor) in steps {
            let who = if actor == 0 || statement >= 12 { "bob" } else { "etl" };
            let sql = STATEMENTS[statement].replace("$Q", QUERIES[query]).replace("$S", tables[source]).replace("$T", tables[target]);
            let outcome = lake.run(who, &sql);
            landed.set(landed.get() + u32::from(outcome.is_ok()));
            chain += &format!("{who}: {sql} => {outcome:?}\n");
            let seen = lake.run("bob", &format!("SELECT * FROM {}", tables[target]));
            read.set(read.get() + u32::from(seen.as_ref().is_ok_and(|rows| !rows.is_empty())));
            prop_assert!(!format!("{seen:?}").contains("SECRET"), "{chain}{seen:?}");
        }
    });
    assert!(landed.get() > 40 && read.get() > 30, "{landed:?} statements landed, and {read:?} reads gave rows");
}

#[test]
fn a_rule_goes_along_and_outlives_its_file_and_its_source() {
    let lake = lake();
    lake.apply(&RULES).unwrap();
    lake.admin("CREATE TABLE mart.default.copy AS SELECT region AS area, email FROM staff; CREATE TABLE beside AS SELECT * FROM staff");
    // The rule reaches the copy in its own catalog by itself.
    assert_eq!(
        lake.admin("SELECT table_name FROM system.information_schema.row_filters WHERE inherited_from IS NOT NULL"),
        ["copy"]
    );
    lake.admin("CREATE TABLE lacking AS SELECT 1 AS n");
    assert_eq!(["bob", "etl"].map(|who| lake.run(who, "SELECT * FROM lacking").unwrap().len()), [0, 1]);
    lake.apply(&RULES[..1]).unwrap();
    lake.admin("DROP TABLE staff");
    assert_eq!(lake.run("bob", "SELECT * FROM mart.default.copy").unwrap(), ["EU NULL"]);
    assert_eq!(lake.run("etl", "SELECT count(email) FROM mart.default.copy").unwrap(), ["2"]);
}

#[test]
fn notices_listings_plans_and_other_engines_know_inherited_policies() {
    let lake = lake();
    lake.admin(ATTACH);
    let mut session = lake.engine.session("admin", "default").unwrap();
    let made =
        block_on(session.sql("CREATE TABLE copy AS SELECT region AS area, email, length(email) AS n FROM staff"));
    let Ok(Outcome::Done(done)) = made else { panic!("no table was made") };
    let notice = done.notice.unwrap();
    assert!(
        ["main.default.eu from main.default.staff", "makes n NULL"].iter().all(|part| notice.contains(part)),
        "{notice}"
    );
    let described = lake.admin("DESCRIBE EXTENDED copy").join("\n");
    assert!(described.contains("main.default.eu ON (area), inherited from main.default.staff"), "{described}");

    let reply = ask(&lake, "bob", "copy", Some("duckdb"));
    assert_eq!(
        json!([reply["row_filter"], reply["masks"]]),
        json!(["\"area\" = 'EU'", {"email": "'***'", "n": "CAST(NULL AS INTEGER)"}])
    );
    assert_eq!(ask(&lake, "etl", "copy", Some("duckdb"))["masks"], json!({}));
    lake.admin("CREATE TABLE total AS SELECT count(*) AS n FROM staff");
    assert_eq!(["bob", "etl"].map(|who| ask(&lake, who, "total", Some("duckdb"))["allow"].clone()), [false, true]);

    let (_, readers, _) = call(&lake, &["policy", "who-can", "unmask", "main.default.copy.n"]);
    assert!(readers.contains("etl") && !readers.contains("bob"), "{readers}");
    lake.write_policies(&[("f.sql", "CREATE FUNCTION hide(v STRING) RETURN v")]);
    let (_, plan, _) = call(&lake, &["policy", "plan", "policies"]);
    assert!(plan.contains("main.default.copy"), "{plan}");
}

#[test]
fn files_are_checked_for_masks_that_do_not_fit_and_for_tags_that_nearly_match() {
    let lake = lake();
    let policy = "CREATE FUNCTION stars(v STRING) RETURN '***';
        CREATE POLICY p ON CATALOG main COLUMN MASK stars TO bob FOR TABLES MATCH COLUMNS has_tag_value('pii', 'id') AS c ON COLUMN c";
    let rule = r#"@id("r") forbid (principal, action == Action::"unmask", resource is Column)
        when { resource.hasTag("pii") && ["id", "name"].contains(resource.getTag("pii")) };"#;
    for (file, tag, expected) in [
        (("p.sql", policy), "'main.default.staff.id'.pii = 'id'", "does not fit"),
        (("p.sql", policy), "'main.default.staff.email'.pii = 'ID'", "tests 'id'"),
        (("r.cedar", rule), "'main.default.staff.email'.pii = 'Name '", "tests 'name'"),
    ] {
        let problems = lake.apply(&[file, ("t.toml", &format!("tags.{tag}"))]).unwrap_err();
        assert!(problems.contains(expected), "{problems}");
    }
    lake.apply(&[("r.cedar", rule)]).unwrap();
    let tagged = lake.run("admin", "ALTER TABLE staff ALTER COLUMN email SET TAGS ('pii' = 'NAME')");
    assert_eq!(tagged.unwrap_err().class, ErrorClass::InvalidArgument);

    let lake = self::lake();
    lake.admin(policy);
    let (_, _, notice) = call(&lake, &["sql", "ALTER TABLE staff ALTER COLUMN id SET TAGS ('pii' = 'id')"]);
    assert!(notice.contains("closes table main.default.staff"), "{notice}");
    let (_, explained, _) = call(&lake, &["policy", "explain", "bob", "select", "main.default.staff"]);
    assert!(explained.contains("does not fit"), "{explained}");
}

#[test]
fn a_dropped_source_lets_only_its_readers_lift_its_policies() {
    let lift = |lake: &Lake, who: &str| {
        lake.run(who, "ALTER TABLE mart.default.copy ALTER COLUMN email DROP MASK")
            .map(drop)
            .map_err(|error| error.class)
    };
    let dropped = || {
        let lake = lake();
        lake.admin(&format!(
            "{ATTACH}; CREATE USER eve; REVOKE SELECT ON CATALOG main FROM `account users`; GRANT SELECT ON staff TO etl;
             GRANT CREATE TABLE ON CATALOG main TO eve; CREATE TABLE mart.default.copy AS SELECT * FROM staff; DROP TABLE staff"
        ));
        lake
    };
    let lake = dropped();
    assert_eq!(lift(&lake, "eve"), Err(ErrorClass::PermissionDenied));
    lake.run("eve", "CREATE TABLE staff (region STRING)").unwrap();
    assert_eq!(lift(&lake, "eve"), Err(ErrorClass::PermissionDenied));
    assert_eq!(lift(&lake, "etl"), Ok(()));

    let lake = dropped();
    lake.admin("CREATE TABLE staff (region STRING, email STRING); GRANT SELECT ON staff TO eve");
    assert_eq!(lift(&lake, "eve"), Ok(()));
}

#[test]
fn a_name_keeps_a_mask_through_holders_that_lack_its_column() {
    for with_column in [
        "DROP TABLE staff; CREATE TABLE staff (region STRING, email STRING)",
        "ALTER TABLE staff ADD COLUMN email STRING",
        "ALTER TABLE staff ADD COLUMN email STRING MASK hide",
        "CREATE OR REPLACE TABLE staff (region STRING, email STRING)",
        "CREATE TABLE next (region STRING, email STRING); DROP TABLE staff; ALTER TABLE next RENAME TO staff",
    ] {
        let lake = lake();
        lake.admin(&format!(
            "{ATTACH}; DROP TABLE staff; CREATE TABLE staff (region STRING); {with_column}; INSERT INTO staff VALUES ('EU', 'SECRET')"
        ));
        assert_eq!(lake.run("bob", "SELECT email FROM staff").unwrap(), ["***"], "{with_column}");
        // A mask that was lifted stays lifted.
        lake.admin(
            "ALTER TABLE staff ALTER COLUMN email DROP MASK; DROP TABLE staff; CREATE TABLE staff (region STRING);
             ALTER TABLE staff ADD COLUMN email STRING; INSERT INTO staff VALUES ('EU', 'open')",
        );
        assert_eq!(lake.run("bob", "SELECT email FROM staff").unwrap(), ["open"], "{with_column}");
    }
}
