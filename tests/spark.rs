//! Compares the dialect with answers recorded from real Spark. See `spark/record.py`.

use std::collections::BTreeSet;

use crate::lake::Lake;

fn cases(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('\t'))
}

/// Each case gives Spark's answer, unless `exceptions.tsv` says that it is refused or how it differs.
#[test]
fn expressions_mean_what_they_mean_in_spark() {
    let lake = Lake::new();
    let mut found = BTreeSet::new();
    for (expression, answer) in cases(include_str!("spark/answers.tsv")) {
        let ours = match lake.run("admin", &format!("SELECT '=' || CAST(({expression}) AS STRING)")) {
            Ok(rows) => rows[0].strip_prefix('=').map_or("null".to_owned(), |text| serde_json::json!(text).to_string()),
            Err(_) => "error".to_owned(),
        };
        let normalized =
            serde_json::from_str::<serde_json::Value>(answer).map_or(answer.to_owned(), |value| value.to_string());
        if ours != normalized {
            found.insert(format!("{expression}\t{ours}"));
        }
    }
    let listed: BTreeSet<_> =
        cases(include_str!("spark/exceptions.tsv")).map(|(case, ours)| format!("{case}\t{ours}")).collect();
    let show = |lines: Vec<&String>| lines.into_iter().cloned().collect::<Vec<_>>().join("\n");
    let (new, gone) = (show(found.difference(&listed).collect()), show(listed.difference(&found).collect()));
    assert!(new.is_empty() && gone.is_empty(), "Differs from Spark:\n{new}\n\nNo longer as listed:\n{gone}");
}
