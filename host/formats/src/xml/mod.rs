//! XML in strings.

pub(crate) mod typed;
pub(crate) mod xpath;

use roxmltree::{Document, Node};

/// The parser calls itself for each level.
const MAX_DEPTH: usize = 1000;

/// `None` if it is malformed, or has a DTD, whose entities could blow it up.
fn document(text: &str) -> Option<Document<'_>> {
    let mut depth = 0_usize;
    for tag in text.split('<').skip(1) {
        let is_empty = tag
            .split('>')
            .next()
            .is_some_and(|inside| inside.ends_with('/') && inside.matches(['"', '\'']).count() % 2 == 0);
        depth = match tag.chars().next() {
            Some('/') => depth.saturating_sub(1),
            Some('!' | '?') => depth,
            _ => Some(depth + usize::from(!is_empty)).filter(|depth| *depth <= MAX_DEPTH)?,
        };
    }
    Document::parse(text).ok()
}

/// All the text inside.
fn text_of(node: Node) -> String {
    node.descendants().filter(Node::is_text).filter_map(|text| text.text()).collect()
}
