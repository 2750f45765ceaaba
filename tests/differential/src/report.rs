//! Counts what became of the cases, so that a run cannot pass by comparing nothing.

use std::collections::BTreeMap;
use std::fmt;

use crate::answers::{Answer, same_rows};
use crate::tree::{Node, Sort};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    /// Both gave the same rows.
    Agreed,
    /// Both gave an error.
    FailedAlike,
    /// One says that it lacks a feature.
    Refused,
    /// One failed on a value that the other never computed. SQL fixes no order of evaluation.
    Skipped,
    Differed,
}

const OUTCOMES: [(Outcome, &str); 5] = [
    (Outcome::Agreed, "agreed"),
    (Outcome::FailedAlike, "failed alike"),
    (Outcome::Refused, "refused"),
    (Outcome::Skipped, "one skipped"),
    (Outcome::Differed, "differed"),
];

/// Two answers to one case.
pub(crate) struct Comparison {
    pub(crate) outcome: Outcome,
    pub(crate) got: Answer,
    pub(crate) expected: Answer,
}

impl Comparison {
    pub(crate) fn new(case: &Node, got: Answer, expected: Answer) -> Self {
        use Answer::*;
        let outcome = match (&got, &expected) {
            (Rows(got), Rows(expected)) if same_rows(got, expected, has_query(case)) => Outcome::Agreed,
            (Refused(_), _) | (_, Refused(_)) => Outcome::Refused,
            (Failed(_), Failed(_)) | (Invalid(_), Invalid(_)) | (Invalid(_), Failed(_)) | (Failed(_), Invalid(_)) => {
                Outcome::FailedAlike
            }
            (Failed(_), Rows(_)) | (Rows(_), Failed(_)) => Outcome::Skipped,
            _ => Outcome::Differed,
        };
        Self { outcome, got, expected }
    }

    /// A smaller case must differ in the same way.
    fn is_like(&self, other: &Self) -> bool {
        let kinds = |of: &Self| (of.outcome, std::mem::discriminant(&of.got), std::mem::discriminant(&of.expected));
        let class = |of: &Self| match &of.got {
            Answer::Invalid(message) => message.split(' ').next().map(str::to_owned),
            _ => None,
        };
        kinds(self) == kinds(other) && class(self) == class(other)
    }
}

fn has_query(case: &Node) -> bool {
    matches!(case.sort, Sort::Query(_)) || case.to_string().contains("SELECT")
}

#[derive(Default)]
pub struct Report {
    counts: BTreeMap<&'static str, BTreeMap<Outcome, usize>>,
    /// Each case that differed, made small.
    pub findings: Vec<String>,
    pub(crate) seed: u64,
}

impl Report {
    /// `again` judges a smaller case.
    pub(crate) fn record(
        &mut self,
        kind: &'static str,
        case: &Node,
        found: Comparison,
        mut again: impl FnMut(&Node) -> Comparison,
    ) {
        *self.counts.entry(kind).or_default().entry(found.outcome).or_default() += 1;
        if found.outcome == Outcome::Differed {
            let small = case.clone().shrunk(|smaller| again(smaller).is_like(&found));
            let Comparison { got, expected, .. } =
                Some(again(&small)).filter(|last| last.is_like(&found)).unwrap_or(found);
            self.findings
                .push(format!("{kind}, seed {}: {small}\n  got:      {got}\n  expected: {expected}", self.seed));
        }
    }

    pub fn cases(&self) -> usize {
        self.counts.values().flat_map(BTreeMap::values).sum()
    }

    /// The kinds of case of which fewer than half gave rows to compare.
    pub fn idle_kinds(&self) -> Vec<&'static str> {
        let is_idle =
            |counts: &BTreeMap<_, usize>| 2 * counts.get(&Outcome::Agreed).unwrap_or(&0) < counts.values().sum();
        self.counts.iter().filter(|(_, counts)| is_idle(counts)).map(|(kind, _)| *kind).collect()
    }

    pub fn kinds(&self) -> Vec<&'static str> {
        self.counts.keys().copied().collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:24}{:>8}{}", "", "ran", OUTCOMES.map(|(_, name)| format!("{name:>14}")).concat())?;
        for (kind, counts) in &self.counts {
            let cells = OUTCOMES.map(|(outcome, _)| format!("{:>14}", counts.get(&outcome).unwrap_or(&0)));
            writeln!(f, "{kind:24}{:>8}{}", counts.values().sum::<usize>(), cells.concat())?;
        }
        writeln!(f, "{:24}{:>8}", "all", self.cases())
    }
}
