//! The SQL that a `read_row` rule becomes keeps exactly the rows that Cedar allows one by one.

use cedar_policy::{Authorizer, Context, Decision, Entities, PolicySet, Request};
use lakewarden_policies::sql::quote_string;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::lake::{Lake, seeded};

const TEXTS: &[&str] = &["", "a", "A", "ab", "a%", "a_", "a\\", "o'k", "\"", "*", "é", "a\nb", "a "];
const NUMBERS: &[i64] = &[i64::MIN + 1, -1, 0, 1, 2, 200, 1 << 40, i64::MAX];
const DECIMALS: &[&str] = &["-1.50", "0.00", "0.01", "1.50", "99.99"];
const PATTERNS: &[&str] = &["*", "a*", "*b", "a%", "a_", "a\\\\", "\\*", "a*b", "*'*", "A*", ""];

/// Row `id` of the table, as Cedar sees it. Each column is NULL in some rows.
fn row(id: usize) -> serde_json::Map<String, Value> {
    let pick = |choices: usize, step: usize| Some(id / step % (choices + 1)).filter(|choice| *choice < choices);
    let cells = [
        ("s", pick(TEXTS.len(), 1).map(|n| json!(TEXTS[n]))),
        ("t", pick(4, 3).map(|n| json!(TEXTS[n]))),
        ("big", pick(NUMBERS.len(), 1).map(|n| json!(NUMBERS[n]))),
        ("tiny", pick(4, 1).map(|n| json!(NUMBERS[n + 1]))),
        ("flag", pick(2, 2).map(|n| json!(n == 1))),
        ("price", pick(DECIMALS.len(), 5).map(|n| json!({"__extn": {"fn": "decimal", "arg": DECIMALS[n]}}))),
    ];
    cells.into_iter().filter_map(|(name, cell)| Some((name.to_owned(), cell?))).collect()
}

fn as_sql(id: usize) -> String {
    let cell = |name: &str| match row(id).get(name) {
        None => "NULL".to_owned(),
        Some(Value::String(text)) => quote_string(text),
        Some(Value::Object(decimal)) => decimal["__extn"]["arg"].as_str().unwrap().to_owned(),
        Some(other) => other.to_string(),
    };
    format!("({id}, {})", ["s", "t", "big", "tiny", "flag", "price"].map(cell).join(", "))
}

/// A test of one or two columns or attributes, behind the `has` that Cedar's validator demands.
fn comparison() -> impl Strategy<Value = String> {
    let text = || select(TEXTS).prop_map(|text| format!("{text:?}"));
    let (number, order) = (|| select(NUMBERS), || select(&["<", "<=", ">", ">=", "==", "!="][..]));
    let decimal_order = select(&["lessThan", "lessThanOrEqual", "greaterThan", "greaterThanOrEqual"][..]);
    let test = prop_oneof![
        (select(&["==", "!="][..]), text()).prop_map(|(is, text)| format!("context.row.s {is} {text}")),
        select(PATTERNS).prop_map(|pattern| format!("context.row.s like \"{pattern}\"")),
        (text(), text()).prop_map(|(one, other)| format!("[{one}, {other}].contains(context.row.s)")),
        (select(&["big", "tiny"][..]), order(), number())
            .prop_map(|(column, is, n)| format!("context.row.{column} {is} {n}")),
        order().prop_map(|is| format!("context.row.tiny {is} context.row.big")),
        order().prop_map(|is| format!("context.row.big {is} principal.level")),
        (decimal_order, select(&["0.005", "1.5", "-1.5", "1000.0"][..]))
            .prop_map(|(is, n)| format!("context.row.price.{is}(decimal(\"{n}\"))")),
        select(
            &[
                "context.row.price == decimal(\"1.5\")",
                "context.row.s == context.row.t",
                "context.row.s == principal.team",
                "[context.row.s, \"ab\"].contains(context.row.t)",
                "principal.texts.contains(context.row.s)",
                "principal.levels.contains(context.row.tiny)",
                "context.row.flag",
                "context.row.flag == (context.row.tiny > 0)",
                "(if context.row.flag then context.row.s else \"a\") == context.row.t",
                "principal.level > 1",
            ][..]
        )
        .prop_map(str::to_owned),
    ];
    test.prop_map(|test| {
        let words = test.split(|c: char| !c.is_ascii_alphabetic() && c != '.');
        let guards = words.filter_map(|word| {
            let root = ["context.row", "principal"].into_iter().find(|root| word.starts_with(root))?;
            Some(format!("{root} has {} && ", word.strip_prefix(root)?.split('.').nth(1)?))
        });
        format!("({}{test})", guards.collect::<String>())
    })
}

fn condition() -> impl Strategy<Value = String> {
    let bare =
        select(&["context.row has s", "context.row has flag", "principal has team", "principal in Group::\"g\""][..]);
    prop_oneof![5 => comparison(), 1 => bare.prop_map(|test| format!("({test})"))].prop_recursive(3, 8, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(|test| format!("(!{test})")),
            (inner.clone(), select(&["&&", "||", "==", "!="][..]), inner.clone())
                .prop_map(|(left, op, right)| format!("({left} {op} {right})")),
            (inner.clone(), inner.clone(), inner)
                .prop_map(|(test, then, otherwise)| format!("(if {test} then {then} else {otherwise})")),
        ]
    })
}

fn rules() -> impl Strategy<Value = String> {
    let clauses = prop::collection::vec((select(&["when", "unless"][..]), condition()), 1..3);
    prop::collection::vec(clauses, 1..3).prop_map(|rules| {
        let rule = |(n, clauses): (usize, &Vec<(&str, String)>)| {
            let clauses: String = clauses.iter().map(|(word, test)| format!("\n{word} {{ {test} }}")).collect();
            format!("@id(\"r{n}\") forbid (principal, action == Action::\"read_row\", resource == Table::\"main.default.t\"){clauses};\n")
        };
        rules.iter().enumerate().map(rule).collect()
    })
}

const ROWS: usize = 90;
const PEOPLE: &str = r#"
    users.ann.attributes = { team = "o'k", level = 2, texts = ["a", "a\\", "\""], levels = [0, 2, 1000] }
    users.bob.attributes = { level = -1, texts = [], levels = [] }
    groups.g.members = ["ann"]
    grants = [{ to = "account users", on = "main", privileges = ["use catalog", "use schema", "select"] }]"#;

fn allowed_by_cedar(rules: &str, who: &str) -> Vec<String> {
    let entities = json!([
        {"uid": {"type": "User", "id": "ann"}, "parents": [{"type": "Group", "id": "g"}],
         "attrs": {"team": "o'k", "level": 2, "texts": ["a", "a\\", "\""], "levels": [0, 2, 1000]}},
        {"uid": {"type": "User", "id": "bob"}, "parents": [], "attrs": {"level": -1, "texts": [], "levels": []}},
    ]);
    let entities = Entities::from_json_value(entities, None).unwrap();
    let policies: PolicySet = format!("permit (principal, action, resource);{rules}").parse().unwrap();
    let is_allowed = |id: &usize| {
        let [principal, action, table] =
            [&format!("User::{who:?}"), "Action::\"read_row\"", "Table::\"main.default.t\""]
                .map(|uid| uid.parse().unwrap());
        let context = Context::from_json_value(json!({"row": row(*id)}), None).unwrap();
        let response = Authorizer::new().is_authorized(
            &Request::new(principal, action, table, context, None).unwrap(),
            &policies,
            &entities,
        );
        assert_eq!(response.diagnostics().errors().count(), 0);
        response.decision() == Decision::Allow
    };
    (0..ROWS).filter(is_allowed).map(|id| id.to_string()).collect()
}

#[test]
fn the_sql_filter_keeps_the_rows_that_cedar_allows() {
    let lake = Lake::new();
    lake.admin(&format!(
        "CREATE TABLE t (id INT, s STRING, t STRING, big BIGINT, tiny TINYINT, flag BOOLEAN, price DECIMAL(4, 2)); INSERT INTO t VALUES {}",
        (0..ROWS).map(as_sql).collect::<Vec<_>>().join(", ")
    ));
    let checked = TestRunner::new(seeded(100)).run(&rules(), |rules| {
        lake.apply(&[("people.toml", PEOPLE), ("rules.cedar", &rules)]).map_err(TestCaseError::fail)?;
        for who in ["ann", "bob"] {
            prop_assert_eq!(
                lake.run(who, "SELECT id FROM t ORDER BY id")?,
                allowed_by_cedar(&rules, who),
                "as {}",
                who
            );
        }
        Ok(())
    });
    checked.unwrap();
}
