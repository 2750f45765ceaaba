//! The first judge: the same statement, with no optimization.

use crate::answers::{Answer, Answers};
use crate::grammar::Family;
use crate::report::{Comparison, Outcome, Report};
use crate::round::Round;
use crate::tree::Node;

/// Both plans have the same types, so an error of that kind is the generator's or ours.
fn compare(case: &Node, got: Answer, expected: Answer) -> Comparison {
    let is_invalid = [&got, &expected].iter().any(|answer| matches!(answer, Answer::Invalid(_)));
    let found = Comparison::new(case, got, expected);
    if is_invalid { Comparison { outcome: Outcome::Differed, ..found } } else { found }
}

/// Judges `50 * size` values, and `size` each of conditions and queries.
pub(crate) fn judge(round: &mut Round, size: usize, report: &mut Report) {
    let Round { generator, optimized, unoptimized, .. } = round;
    for _ in 0..size {
        let table = generator.pick(&["t", "u"]);
        let mut values = |cases: &[&Node]| {
            let answers =
                optimized.values(cases, table, false).into_iter().zip(unoptimized.values(cases, table, false));
            cases.iter().zip(answers).map(|(case, (got, expected))| compare(case, got, expected)).collect::<Vec<_>>()
        };
        let cases: Vec<_> = (0..50).map(|_| generator.case(None, false, 0)).collect();
        for (case, found) in cases.iter().zip(values(&cases.iter().collect::<Vec<_>>())) {
            report.record("unoptimized: value", case, found, |smaller| values(&[smaller]).remove(0));
        }

        let (may_fail, subqueries) = (generator.one_in(4), u8::from(generator.one_in(4)));
        let condition = generator.case(Some(Family::Bool), may_fail, subqueries);
        let mut kept = |case: &Node| compare(case, optimized.kept(case, table), unoptimized.kept(case, table));
        report.record("unoptimized: condition", &condition, kept(&condition), kept);

        let query = generator.query_case();
        let mut rows = |case: &Node| compare(case, optimized.query(case), unoptimized.query(case));
        report.record("unoptimized: query", &query, rows(&query), rows);
    }
}
