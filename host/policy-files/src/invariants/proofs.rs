//! Proves each invariant, one schema at a time, and reports on them.

use std::collections::BTreeSet;
use std::fmt;

use lakewarden_metastore::{Contents, is_system};
use lakewarden_policies::*;

use super::counterexample::{self, Counterexample};
use super::exposure::Exposure;
use super::formula::{self, Formula, Question, Site};
use super::solver::Solver;
use super::{Terms, require_no_breach};
use crate::access::AccessIndex;
use crate::problems::Problem;
use crate::read::Invariant;
use crate::{Directory, Host, count};

/// What came of each invariant. It prints as a report for a terminal.
pub struct Proofs(Vec<Proof>);

struct Proof {
    name: String,
    verdict: Verdict,
    /// Whether it also speaks of recipients.
    has_recipients: bool,
}

enum Verdict {
    /// With the places where only denials keep the values from a reader.
    Holds(Vec<String>),
    BrokenToday(Problem),
    CouldBreak(Box<Counterexample>),
    Undecided(String),
}

impl Directory {
    /// For a host where this directory is staged. It runs the solver, and blocks.
    pub fn prove(&self, host: &dyn Host, staged: &Contents) -> Result<Proofs> {
        if self.declared.invariants.is_empty() {
            bail!(InvalidArgument, "There is no [[invariant]] to prove.");
        }
        let (index, mut solver) = (AccessIndex::new(staged)?, Solver::new()?);
        let mut verdict = |invariant: &Invariant| {
            let checked = Terms::new(invariant, host.store())
                .and_then(|terms| require_no_breach(&terms, host, &index, staged).map(|()| terms));
            match checked.map(|terms| prove(&terms, &index, staged, &mut solver)) {
                Ok(proved) => proved.unwrap_or_else(|error| Verdict::Undecided(error.message)),
                Err(problem) => Verdict::BrokenToday(problem),
            }
        };
        let proof = |invariant: &Invariant| Proof {
            name: invariant.name.clone(),
            verdict: verdict(invariant),
            has_recipients: invariant.recipients,
        };
        Ok(Proofs(self.declared.invariants.iter().map(proof).collect()))
    }
}

/// A catalog or schema that no rule names can only have more forbids than a new one, which therefore stands for it.
fn sites(terms: &Terms, index: &AccessIndex, staged: &Contents) -> Vec<Site> {
    let named = staged.rules.iter().flat_map(Rule::named).filter_map(|(_, named)| match named {
        Named::Object(_, name) | Named::Column(name, _) => Some(name),
        Named::Principal { .. } => None,
    });
    let named = named.chain(terms.within.iter().map(|scope| scope.full_name().clone()));
    let named: BTreeSet<_> =
        named.flat_map(|name| [1, 2].map(|depth| Vec::from_iter(name.0.iter().take(depth).cloned()))).collect();
    let is_wanted = |scope: &&Securable| {
        let name = &scope.full_name().0;
        let is_within =
            terms.within.is_empty() || terms.within.iter().any(|outer| name.starts_with(&outer.full_name().0));
        matches!(scope.kind(), Kind::Catalog | Kind::Schema) && named.contains(name) && is_within && !is_system(scope)
    };
    let site = |scope: &Securable| Site {
        catalog: scope.catalog().cloned(),
        schema: Some(scope.clone()).filter(|it| it.kind() == Kind::Schema),
    };
    let anywhere = terms.within.is_empty().then_some(Site { catalog: None, schema: None });
    index.objects().iter().filter(is_wanted).map(site).chain(anywhere).collect()
}

fn prove(terms: &Terms, index: &AccessIndex, staged: &Contents, solver: &mut Solver) -> Result<Verdict> {
    if terms.who.is_empty() {
        return Ok(Verdict::Undecided("It speaks only of recipients.".to_owned()));
    }
    let attributes = formula::attribute_types(index, &staged.rules);
    let (schema, mut only_denied, mut doubt) = (formula::schema(&attributes)?, Vec::new(), None);
    for site in sites(terms, index, staged) {
        let formula = Formula::new(terms, &site, index, staged)?;
        let mut find = |question| solver.find(&formula.policy(question)?, &schema);
        if find(Question::Unmasked)?.is_none() {
            continue;
        }
        let place = site
            .schema
            .as_ref()
            .or(site.catalog.as_ref())
            .map_or("other catalogs".to_owned(), |scope| format!("the {scope}"));
        let Some(any) = find(Question::Readable)? else {
            only_denied.push(place);
            continue;
        };
        for found in find(Question::ReadableByGrant)?.into_iter().chain([any]) {
            let example = counterexample::build(&found, &formula, &site, &attributes, staged)?;
            if example.explanation.allow {
                return Ok(Verdict::CouldBreak(example.into()));
            }
            let masks = Vec::from_iter(formula.doubtful.iter().map(ToString::to_string)).join(" or ");
            let cause = match masks.is_empty() {
                true => "The solver's example does not show that".to_owned(),
                false => {
                    format!("Whether {masks} shows a value is unclear. If it hides enough, name it in allow_through")
                }
            };
            doubt = Some(format!("Nothing rules out a breach in {place}. {cause}:\n{}", example.explanation));
        }
    }
    Ok(doubt.or(mask_of_other_values(terms, index)?).map_or(Verdict::Holds(only_denied), Verdict::Undecided))
}

/// The formula takes each mask for one that can give no other column's value than its own.
fn mask_of_other_values(terms: &Terms, index: &AccessIndex) -> Result<Option<String>> {
    let exposure = Exposure { facts: index.facts(), trusted: &terms.allowed, reader: None, knows_name: false };
    let overlaps = |object: &&Securable| {
        let name = &object.full_name().0;
        terms.within.is_empty()
            || terms.within.iter().any(|scope| scope.full_name().0.iter().zip(name).all(|(left, right)| left == right))
    };
    for object in index.objects().iter().filter(overlaps) {
        let by_tag = object.policies.iter().filter(|policy| policy.on_column.is_some()).map(|policy| &policy.call);
        for call in object.columns.iter().filter_map(|column| column.mask.as_ref()).chain(by_tag) {
            let function = index.object(call.function)?;
            for (argument, position) in call.arguments.iter().zip(1..) {
                if matches!(argument, Argument::Column(_)) && exposure.passes(&function, position, 0)? {
                    return Ok(Some(format!(
                        "As a mask on the {object}, the {function} can give the value of its argument {argument}."
                    )));
                }
            }
        }
    }
    Ok(None)
}

impl Proofs {
    fn holding(&self) -> usize {
        self.0.iter().filter(|proof| matches!(proof.verdict, Verdict::Holds(_))).count()
    }

    pub fn all_hold(&self) -> bool {
        self.holding() == self.0.len()
    }

    /// The metastore with the first counterexample in it.
    pub fn counterexample(&self) -> Option<&Contents> {
        self.0.iter().find_map(|proof| {
            if let Verdict::CouldBreak(example) = &proof.verdict { Some(&example.contents) } else { None }
        })
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, mut lines) = match &self.verdict {
            Verdict::Holds(places) => {
                let caveat = |place| {
                    format!(
                        "In {place}, denials protect the values and no mask does, so a new view, copy or share could pass them on."
                    )
                };
                ("holds    ", places.iter().map(caveat).collect())
            }
            Verdict::BrokenToday(problem) => ("BROKEN   ", vec![problem.to_string()]),
            Verdict::CouldBreak(example) => {
                let steps = example.steps.iter().map(|step| format!("  {}", step.replace(char::is_control, " ")));
                let start = ["It holds today, but not with:".to_owned()];
                ("CAN BREAK", start.into_iter().chain(steps).chain([example.explanation.to_string()]).collect())
            }
            Verdict::Undecided(cause) => ("UNDECIDED", vec![cause.clone()]),
        };
        lines.extend(self.has_recipients.then(|| "Recipients were checked only against today's shares.".to_owned()));
        writeln!(f, "{word} {}", self.name.replace(char::is_control, " "))?;
        lines.iter().flat_map(|text| text.lines()).try_for_each(|line| writeln!(f, "  {line}"))
    }
}

impl fmt::Display for Proofs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|proof| writeln!(f, "{proof}"))?;
        writeln!(f, "{} of {} proved, whatever is granted.", self.holding(), count(self.0.len(), "invariant"))?;
        writeln!(f, "Not reasoned about: row filters, what a mask looks up in tables, columns that lack the tag,")?;
        writeln!(f, "and changes to rules, masks, denials, or the owners, tags and nesting of what exists.")
    }
}
