//! Finds the match that PostgreSQL does. Where `fancy-regex` takes the first choice that works, PostgreSQL takes the
//! longest match, or for a lazy pattern the shortest, and then divides it among the groups from left to right.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use fancy_regex::{Regex, RegexInput};

use super::regexp_syntax::{Node, Repeat, is_lazy};
use crate::scalar::java_regex::failed;

/// Positions in the text.
type Places = BTreeSet<usize>;
/// The whole match, and then each group.
pub(super) type Groups = Vec<Option<Range<usize>>>;

/// For one text. Some patterns take the square of its length.
const MAX_STEPS: usize = 20_000_000;

pub(super) struct Search<'a> {
    text: &'a str,
    flags: &'a str,
    steps: Cell<usize>,
}

impl<'a> Search<'a> {
    pub(super) fn new(text: &'a str, flags: &'a str) -> Self {
        Self { text, flags, steps: Cell::new(0) }
    }

    /// `pattern` is the group 0, and is known to match at `start`.
    pub(super) fn groups(&self, pattern: &Node, start: usize, count: usize) -> Result<Groups> {
        let ends = self.after(pattern, [start].into())?;
        let end = if pattern.is_lazy() == Some(true) { ends.first() } else { ends.last() };
        let mut groups = vec![None; count];
        self.divide(pattern, start..*end.ok_or_else(lost)?, &mut groups).map(|()| groups)
    }

    /// Where a node can end, if it starts at any of these places.
    fn after(&self, node: &Node, places: Places) -> Result<Places> {
        self.steps.set(self.steps.get() + places.len() + 1);
        if self.steps.get() > MAX_STEPS {
            return exec_err!("The regular expression takes too long on a text. Write it with fewer groups.");
        }
        let mut ends = Places::new();
        match node {
            Node::Atom(source, compiled) => {
                let regex = compiled.get_or_init(|| Regex::new(&format!("{}{source}", self.flags)).ok());
                for place in places {
                    let here = RegexInput::new(self.text).from_pos(place).anchored(true);
                    let found = regex.as_ref().ok_or_else(lost)?.find_input(here).map_err(failed)?;
                    ends.extend(found.filter(|found| found.start() == place).map(|found| found.end()));
                }
            }
            Node::Reference(_) => {
                return exec_err!(
                    "With a back reference, only one quantifier is supported, after the groups, as in (.)\\1+. \
                     regexp_extract takes any pattern of Java's."
                );
            }
            Node::Group(_, choices) => {
                for choice in choices {
                    ends.extend(self.after_all(choice, places.clone())?);
                }
            }
            Node::Repeat(Repeat { node, least, most, .. }) => return self.after_repeats(node, *least, *most, places),
        }
        Ok(ends)
    }

    fn after_all(&self, nodes: &[Node], mut places: Places) -> Result<Places> {
        for node in nodes {
            if places.is_empty() {
                break;
            }
            places = self.after(node, places)?;
        }
        Ok(places)
    }

    fn after_repeats(&self, node: &Node, least: usize, most: usize, places: Places) -> Result<Places> {
        let mut newest = (0..least).try_fold(places, |places, _| self.after(node, places))?;
        let mut ends = newest.clone();
        for _ in least..most {
            newest = self.after(node, newest)?;
            newest.retain(|place| ends.insert(*place));
            if newest.is_empty() {
                break;
            }
        }
        Ok(ends)
    }

    /// Notes the groups of a node that matches exactly this part of the text.
    fn divide(&self, node: &Node, part: Range<usize>, groups: &mut Groups) -> Result<()> {
        match node {
            Node::Group(number, choices) => {
                if let Some(group) = number.and_then(|number| groups.get_mut(number)) {
                    *group = Some(part.clone());
                }
                for choice in choices.iter().take_while(|_| choices.iter().flatten().any(Node::captures)) {
                    if self.after_all(choice, [part.start].into())?.contains(&part.end) {
                        return self.divide_all(choice, part, groups);
                    }
                }
                Ok(())
            }
            Node::Repeat(repeat) if repeat.most > 0 && node.captures() => {
                let last = self.last_round(repeat, node.is_lazy(), part.clone())?;
                last.map_or(Ok(()), |start| self.divide(&repeat.node, start..part.end, groups))
            }
            _ => Ok(()),
        }
    }

    fn divide_all(&self, mut nodes: &[Node], mut part: Range<usize>, groups: &mut Groups) -> Result<()> {
        while nodes.iter().any(Node::captures) {
            // Nodes without groups count as one, as long as all are greedy or all lazy.
            let mut habits = [false; 2];
            let is_alike = |node: &&Node| {
                node.note_habits(&mut habits);
                !node.captures() && habits != [true; 2]
            };
            let (first, rest) = nodes.split_at(nodes.iter().take_while(is_alike).count().max(1));
            let ends = self.after_all(first, [part.start].into())?;
            let middle = choose(ends, is_lazy(first), part.end, |place| self.after_all(rest, place))?;
            if let [node] = first {
                self.divide(node, part.start..middle, groups)?;
            }
            (nodes, part) = (rest, middle..part.end);
        }
        Ok(())
    }

    /// Where the last round starts, whose groups are the ones that count. `None` if there is no round.
    fn last_round(&self, repeat: &Repeat, is_lazy: Option<bool>, part: Range<usize>) -> Result<Option<usize>> {
        let (node, mut start) = (&*repeat.node, part.start);
        if repeat.least > 0 {
            let ends = self.after_repeats(node, repeat.least - 1, repeat.most - 1, [start].into())?;
            return choose(ends, is_lazy, part.end, |place| self.after(node, place)).map(Some);
        } else if part.is_empty() {
            let has_round = node.is_lazy() != Some(true) && self.after(node, [start].into())?.contains(&start);
            return Ok(has_round.then_some(start));
        }
        for left in (0..repeat.most).rev() {
            let mut ends = self.after(node, [start].into())?;
            ends.remove(&start);
            match choose(ends, node.is_lazy(), part.end, |place| self.after_repeats(node, 0, left, place))? {
                end if end == part.end => break,
                end => start = end,
            }
        }
        Ok(Some(start))
    }
}

/// The last of the places, or if lazy the first, from which `rest` gets to `end`.
fn choose(places: Places, is_lazy: Option<bool>, end: usize, rest: impl Fn(Places) -> Result<Places>) -> Result<usize> {
    let mut places: Vec<_> = places.range(..=end).copied().collect();
    if is_lazy != Some(true) {
        places.reverse();
    }
    for place in places {
        if rest([place].into())?.contains(&end) {
            return Ok(place);
        }
    }
    Err(lost())
}

fn lost() -> datafusion::error::DataFusionError {
    exec_datafusion_err!("The regular expression has a form that is not supported.")
}
