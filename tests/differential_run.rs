//! A quick run of the differential tester. `docs/testing.md` has the long one, and the one against Spark.

use lakewarden_differential::{Judge, Report};

fn passes(mut judge: Judge, size: usize, kinds: &[&str]) {
    let mut report = Report::default();
    (1..=3).for_each(|seed| judge.round(seed, size, &mut report));
    println!("{report}");
    assert!(report.findings.is_empty(), "{}", report.findings.join("\n"));
    assert_eq!(report.kinds(), kinds);
    assert_eq!(report.idle_kinds(), [""; 0]);
}

#[test]
fn the_optimizer_changes_no_answer() {
    passes(Judge::Unoptimized, 20, &["unoptimized: condition", "unoptimized: query", "unoptimized: value"]);
}

#[test]
fn a_policy_or_a_delete_takes_the_rows_for_which_its_expression_holds() {
    passes(Judge::Policies, 8, &["policy: delete", "policy: mask", "policy: row filter", "policy: twin"]);
}
