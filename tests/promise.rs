//! The promise: what a principal gets does not depend on hidden rows or masked-away values.

use proptest::test_runner::TestRunner;
use proptest::{prop_assert, prop_assert_eq};

use crate::lake::{Lake, seeded};
use crate::queries::query;

const COLUMNS: &str = "(id INT, region STRING, code STRING, pay BIGINT, s STRUCT<x INT, y STRING>)";

const POLICIES: &str = "
    CREATE USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann;
    CREATE FUNCTION european(region STRING) RETURN is_member('admins') OR lower(region) LIKE 'e%';
    CREATE FUNCTION last_char(code STRING) RETURN IF(is_member('admins'), code, right(code, 1));
    CREATE FUNCTION odd_pay(pay BIGINT, id INT) RETURN CASE WHEN is_member('admins') OR id % 2 = 1 THEN pay END;
    CREATE FUNCTION early(s STRUCT<x INT, y STRING>, id INT) RETURN CASE WHEN is_member('admins') OR id < 3 THEN s END";

/// The same rules, written out.
const BY_HAND: &str = "SELECT id, region, right(code, 1) AS code, CASE WHEN id % 2 = 1 THEN pay END AS pay,
    CASE WHEN id < 3 THEN s END AS s FROM main.default.raw WHERE lower(region) LIKE 'e%'";

/// Rows 1 to 5 look the same to Ann for any `secret`, and she sees no others.
fn rows(secret: &str, secret_pay: i64, hidden: &str) -> String {
    format!(
        "(1, 'EU', '{secret}7', 100, struct(1 AS x, '1' AS y)), (2, 'EU', '{secret}8', {secret_pay}, struct(3 AS x, NULL AS y)),
         (3, 'EU', NULL, 300, struct({secret_pay} AS x, '{secret}' AS y)), (4, 'EU', '{secret}7', {secret_pay}, NULL),
         (5, 'EU', '9', NULL, struct(5 AS x, '{secret}' AS y)) {hidden}"
    )
}

/// Gives Ann `filtered.t`, under a filter and masks, and `viewed.t`, a view whose source she cannot read.
fn lake(rows: &str) -> Lake {
    let lake = Lake::new();
    lake.admin(&format!(
        "{POLICIES}; CREATE TABLE raw {COLUMNS}; INSERT INTO raw VALUES {rows};
         CREATE SCHEMA filtered; CREATE TABLE filtered.t PARTITIONED BY (region) AS SELECT * FROM raw;
         ALTER TABLE filtered.t SET ROW FILTER european ON (region);
         ALTER TABLE filtered.t ALTER COLUMN code SET MASK last_char;
         ALTER TABLE filtered.t ALTER COLUMN pay SET MASK odd_pay USING COLUMNS (id);
         ALTER TABLE filtered.t ALTER COLUMN s SET MASK early USING COLUMNS (id);
         CREATE SCHEMA viewed; CREATE VIEW viewed.t AS {BY_HAND};
         CREATE SCHEMA copied; CREATE TABLE copied.t AS {BY_HAND};
         GRANT SELECT ON filtered.t TO ann; GRANT SELECT ON viewed.t TO ann; GRANT SELECT ON copied.t TO ann"
    ));
    lake
}

fn with_hidden_rows() -> Lake {
    lake(&rows("#a", 900, ", (7, 'US', 'hidden', 900, struct(3 AS x, 'z' AS y)), (8, NULL, '7', 5000, NULL)"))
}

fn answer(lake: &Lake, schema: &str, sql: &str) -> lakewarden_engine::Result<Vec<String>> {
    let mut rows = lake.run("ann", &format!("USE {schema}; {sql}"))?;
    rows.sort();
    Ok(rows)
}

#[test]
fn a_governed_answer_equals_the_answer_on_a_copy_filtered_and_masked_by_hand() {
    let lake = with_hidden_rows();
    let outcome = TestRunner::new(seeded(80)).run(&query(false), |sql| {
        let expected = answer(&lake, "copied", &sql);
        prop_assert!(expected.is_ok(), "{expected:?}");
        prop_assert_eq!(answer(&lake, "filtered", &sql), expected.clone());
        prop_assert_eq!(answer(&lake, "viewed", &sql), expected);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn tables_that_differ_only_in_what_is_hidden_give_the_same_results_errors_and_plans() {
    let (one, other) = (with_hidden_rows(), lake(&rows("1", 1, "")));
    let outcome = TestRunner::new(seeded(80)).run(&(query(true), proptest::bool::ANY), |(sql, viewed)| {
        let schema = if viewed { "viewed" } else { "filtered" };
        for sql in [format!("EXPLAIN {sql}"), sql] {
            prop_assert_eq!(answer(&one, schema, &sql), answer(&other, schema, &sql));
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn the_bytes_of_a_result_hold_nothing_hidden() {
    let secret = "a secret that is too long to be inlined in a view";
    let lake = lake(&rows(secret, 1, &format!(", (7, 'US', '{secret}', 1, struct(1 AS x, '{secret}' AS y))")));
    for (who, leaks) in [("admin", true), ("ann", false)] {
        let batches = futures::executor::block_on(
            lake.engine.session(who, "default").unwrap().script("SELECT * FROM filtered.t"),
        )
        .unwrap();
        let mut writer =
            datafusion::arrow::ipc::writer::StreamWriter::try_new(Vec::new(), &batches[0].schema()).unwrap();
        batches.iter().for_each(|batch| writer.write(batch).unwrap());
        assert_eq!(String::from_utf8_lossy(&writer.into_inner().unwrap()).contains("a secret"), leaks);
    }
}
