//! Generated SQL as a tree, so that a case that fails can be made smaller.

use std::fmt;

use crate::grammar::Family;

/// What a node stands for. One can take the place of another of its sort.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Sort {
    Value(Family),
    Query(Vec<Family>),
    /// Text that belongs where it is.
    Words,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) sort: Sort,
    text: String,
    parts: Vec<Node>,
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self::leaf(Sort::Words, text)
    }
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        Self::leaf(Sort::Words, text)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.parts.iter().try_for_each(|part| part.fmt(f))
    }
}

/// Joins texts and nodes into one node.
macro_rules! words {
    ($($part:expr),* $(,)?) => {
        $crate::tree::Node::new($crate::tree::Sort::Words, vec![$($part.into()),*])
    };
}
pub(crate) use words;

impl Node {
    pub(crate) fn leaf(sort: Sort, text: impl Into<String>) -> Self {
        Self { sort, text: text.into(), parts: Vec::new() }
    }

    pub(crate) fn new(sort: Sort, parts: Vec<Self>) -> Self {
        Self { sort, text: String::new(), parts }
    }

    pub(crate) fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Sort::Words, items.into_iter().flat_map(|item| [", ".into(), item]).skip(1).collect())
    }

    /// The values inside it, outside its subqueries.
    pub(crate) fn operands(&self) -> Vec<&Self> {
        let inside = self.parts.iter().filter(|part| !matches!(part.sort, Sort::Query(_)));
        inside
            .flat_map(|part| part.operands().into_iter().chain([part]))
            .filter(|node| node.sort != Sort::Words)
            .collect()
    }

    fn descendants(&self) -> Vec<&Self> {
        self.parts.iter().flat_map(|part| [part].into_iter().chain(part.descendants())).collect()
    }

    /// The trees in which one node is replaced by one inside it, or by a constant.
    fn simpler(&self) -> Vec<Self> {
        let inner = self.descendants().into_iter().filter(|node| node.sort == self.sort && self.sort != Sort::Words);
        let mut found: Vec<_> = inner.cloned().collect();
        if let Sort::Value(family) = self.sort
            && !self.parts.is_empty()
        {
            found.extend(family.constants().iter().take(2).map(|constant| Self::leaf(self.sort.clone(), *constant)));
        }
        for (position, part) in self.parts.iter().enumerate() {
            found.extend(part.simpler().into_iter().map(|simpler| {
                let mut changed = self.clone();
                changed.parts[position] = simpler;
                changed
            }));
        }
        found
    }

    /// The smallest tree that still fails, of those that a few hundred tries reach.
    pub(crate) fn shrunk(mut self, mut fails: impl FnMut(&Self) -> bool) -> Self {
        let mut tries = 0..200;
        loop {
            let mut candidates = self.simpler();
            if matches!(self.sort, Sort::Value(_)) {
                candidates.extend(self.operands().into_iter().cloned());
            }
            let length = self.to_string().len();
            candidates.retain(|candidate| candidate.to_string().len() < length);
            candidates.sort_by_cached_key(|candidate| candidate.to_string().len());
            match candidates.into_iter().zip(&mut tries).find(|(candidate, _)| fails(candidate)) {
                Some((smaller, _)) => self = smaller,
                None => return self,
            }
        }
    }
}
