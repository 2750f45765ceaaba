//! Compares the dialect with answers recorded from real Spark. See `spark/record.py`.

use std::collections::BTreeSet;

use crate::lake::Lake;

fn lines(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Each with the statement that sets its time zone.
fn cases() -> Vec<(&'static str, &'static str, &'static str)> {
    let (mut cases, mut zone) = (Vec::new(), "");
    for line in include_str!("spark/answers.tsv").lines() {
        if line.starts_with("# SET TIME ZONE ") {
            zone = &line[2..];
        } else if lines(line).next().is_some() {
            let (expression, answer) = line.split_once('\t').unwrap_or_else(|| panic!("Run record.py for {line}"));
            cases.push((zone, expression, answer));
        }
    }
    cases
}

/// Each case gives Spark's answer, unless `exceptions.tsv` says that it is refused.
#[test]
fn expressions_mean_what_they_mean_in_spark() {
    let lake = Lake::new();
    let (mut wrong, mut refused) = (Vec::new(), BTreeSet::new());
    for (zone, expression, answer) in cases() {
        let ours = match lake.run("admin", &format!("{zone}; SELECT '=' || CAST(({expression}) AS STRING)")) {
            Ok(rows) => rows[0].strip_prefix('=').map_or("null".to_owned(), |text| serde_json::json!(text).to_string()),
            Err(_) => "error".to_owned(),
        };
        let normalized =
            serde_json::from_str::<serde_json::Value>(answer).map_or(answer.to_owned(), |value| value.to_string());
        if ours == "error" && normalized != "error" {
            refused.insert(expression);
        } else if ours != normalized {
            wrong.push(format!("{expression} is {answer} in Spark, and {ours} here"));
        }
    }
    assert!(wrong.is_empty(), "Give Spark's answer, or refuse:\n{}", wrong.join("\n"));
    let listed: BTreeSet<_> = lines(include_str!("spark/exceptions.tsv")).collect();
    let show = |cases: Vec<&&str>| cases.into_iter().copied().collect::<Vec<_>>().join("\n");
    let (new, gone) = (show(refused.difference(&listed).collect()), show(listed.difference(&refused).collect()));
    assert!(new.is_empty() && gone.is_empty(), "Refused, but not listed:\n{new}\n\nListed, but not refused:\n{gone}");
}

/// An upgrade of DataFusion may bring in one of Spark's names, with another meaning.
#[test]
fn each_of_sparks_functions_that_is_built_in_has_a_case() {
    let lake = Lake::new();
    let in_name = |c: char| c.is_alphanumeric() || c == '_';
    let calls = cases()
        .into_iter()
        .flat_map(|(_, expression, _)| expression.split_inclusive('(').filter_map(|s| s.strip_suffix('(')));
    let called: BTreeSet<_> = calls.filter_map(|before| before.rsplit(|c| !in_name(c)).next()).collect();
    let is_built_in = |name: &str| {
        let outcome = lake.run("admin", &format!("SELECT `{name}`()"));
        !outcome.is_err_and(|error| {
            ["There is no function", "The built-in function"].iter().any(|start| error.message.starts_with(start))
        })
    };
    assert!(is_built_in("upper") && !is_built_in("java_method"));
    let names = lines(include_str!("spark/functions.txt")).filter(|name| name.chars().all(in_name));
    let is_typo = |name: &&str| {
        lake.run("admin", &format!("SELECT `{name}`()"))
            .is_err_and(|error| error.message.starts_with("There is no function"))
    };
    assert_eq!(
        names.clone().filter(is_typo).collect::<Vec<_>>(),
        ["between", "case", "cast", "extract", "in", "not", "when"]
    );
    let untested: Vec<_> = names.filter(|name| !called.contains(name) && is_built_in(name)).collect();
    assert!(untested.is_empty(), "Compare these with Spark, and add cases to answers.tsv: {untested:?}");
}

/// Spark lacks these names, so it cannot judge them.
#[test]
fn datafusions_own_functions_lose_no_time_and_ignore_no_argument() {
    let lake = Lake::new();
    for (expression, answer) in [
        ("date_bin(INTERVAL 15 MINUTES, TIMESTAMP '9999-01-01 00:20:00')", "9999-01-01 00:15:00"),
        ("date_bin('3 months', TIMESTAMP '0001-05-01 00:20:00')", "0001-04-01 00:00:00"),
        ("date_bin(INTERVAL 1 DAY, TIMESTAMP '2024-01-02 00:00:00', '2001-01-01 06:00:00')", "2024-01-01 06:00:00"),
        ("to_unixtime('9999-01-01')", "253370764800"),
    ] {
        assert_eq!(lake.admin(&format!("SELECT CAST({expression} AS STRING)")), [answer], "{expression}");
    }
    for refused in [
        "generate_series(TIMESTAMP '9999-01-01 00:00:00', TIMESTAMP '9999-01-02 00:00:00', INTERVAL 1 DAY)",
        "to_timestamp_seconds(1, '%s')",
        "list_sort(array(1, 2), o) FROM VALUES ('ASC'), ('DESC') AS t(o)",
    ] {
        assert!(lake.run("admin", &format!("SELECT {refused}")).is_err(), "{refused}");
    }
}
