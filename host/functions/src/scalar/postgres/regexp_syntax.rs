//! Reads one of PostgreSQL's regular expressions, and writes it in the syntax of `fancy-regex`.

use std::cell::OnceCell;
use std::fmt::{self, Display};
use std::str::Chars;

use fancy_regex::Regex;

const MAX_NESTING: usize = 64;
/// PostgreSQL's own limit.
const MAX_BOUND: usize = 255;

pub(super) enum Node {
    /// One character, or a test of the position. It is compiled by itself when a search needs that.
    Atom(String, OnceCell<Option<Regex>>),
    Reference(char),
    /// Its number if it captures, and the choices between its `|`.
    Group(Option<usize>, Vec<Vec<Node>>),
    Repeat(Repeat),
}

pub(super) struct Repeat {
    pub(super) node: Box<Node>,
    pub(super) least: usize,
    /// `usize::MAX` is no limit.
    pub(super) most: usize,
    /// `None` for a fixed count.
    is_lazy: Option<bool>,
}

/// The first quantifier or `|` decides for all. `None` if there is none, so that the length is fixed.
pub(super) fn is_lazy(nodes: &[Node]) -> Option<bool> {
    nodes.iter().find_map(Node::is_lazy)
}

impl Node {
    pub(super) fn is_lazy(&self) -> Option<bool> {
        match self {
            Self::Group(_, choices) if choices.len() > 1 => Some(false),
            Self::Group(_, choices) => choices.first().and_then(|nodes| is_lazy(nodes)),
            Self::Repeat(repeat) if repeat.most > 0 => repeat.is_lazy.or_else(|| repeat.node.is_lazy()),
            _ => None,
        }
    }

    /// Whether it, or a node inside it, is wanted.
    fn holds(&self, wanted: &impl Fn(&Self) -> bool) -> bool {
        wanted(self)
            || match self {
                Self::Group(_, choices) => choices.iter().flatten().any(|node| node.holds(wanted)),
                Self::Repeat(repeat) => repeat.node.holds(wanted),
                _ => false,
            }
    }

    pub(super) fn captures(&self) -> bool {
        self.holds(&|node| matches!(node, Self::Group(Some(_), _)))
    }

    /// Notes whether it has a greedy part, and whether it has a lazy one.
    pub(super) fn note_habits(&self, habits: &mut [bool; 2]) {
        for (habit, is_lazy) in habits.iter_mut().zip([false, true]) {
            *habit |= self.holds(&|node| node.is_lazy() == Some(is_lazy));
        }
    }

    /// Whether the first match that backtracking finds is sure to be PostgreSQL's.
    pub(super) fn is_plain(&self) -> bool {
        let Self::Group(_, choices) = self else { return false };
        let [nodes] = choices.as_slice() else { return false };
        if self.holds(&|node| matches!(node, Self::Reference(_))) {
            let is_fixed = |node: &&Self| !node.holds(&|node| node.is_lazy().is_some());
            let mut rest = nodes.iter().skip_while(is_fixed);
            let has_one_choice =
                |node: &Self| matches!(node, Self::Repeat(repeat) if !matches!(*repeat.node, Self::Group(..)));
            return rest.next().is_none_or(has_one_choice) && rest.all(|node| is_fixed(&node));
        }
        // If only single characters repeat, taking the most of each in turn takes the most in all.
        let mut habits = [false; 2];
        self.note_habits(&mut habits);
        habits != [true; 2]
            && !self.holds(&|node| match node {
                Self::Group(_, choices) => choices.len() > 1,
                Self::Repeat(repeat) => !matches!(*repeat.node, Self::Atom(..)),
                _ => false,
            })
    }
}

impl Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Atom(source, _) => out.write_str(source),
            Self::Reference(number) => write!(out, r"(?:\{number})"),
            Self::Group(number, choices) => {
                let choices: Vec<String> =
                    choices.iter().map(|nodes| nodes.iter().map(Self::to_string).collect()).collect();
                write!(out, "({}{})", if matches!(number, None | Some(0)) { "?:" } else { "" }, choices.join("|"))
            }
            Self::Repeat(Repeat { node, least, most, is_lazy }) => {
                let most = if *most == usize::MAX { String::new() } else { most.to_string() };
                write!(out, "{node}{{{least},{most}}}{}", if *is_lazy == Some(true) { "?" } else { "" })
            }
        }
    }
}

/// The pattern as the group 0, and the number of groups with that one.
pub(super) fn parse(pattern: &str) -> Option<(Node, usize)> {
    let mut parser = Parser { chars: pattern.chars(), groups: 1 };
    let choices = parser.choices(0, true)?;
    Some((Node::Group(Some(0), choices), parser.groups))
}

struct Parser<'a> {
    chars: Chars<'a>,
    groups: usize,
}

fn atom(source: impl Into<String>) -> Node {
    Node::Atom(source.into(), OnceCell::new())
}

impl Parser<'_> {
    /// Reads up to the `)` that closes them, or at depth 0 to the end.
    fn choices(&mut self, depth: usize, captures: bool) -> Option<Vec<Vec<Node>>> {
        let (mut choices, mut nodes) = (Vec::new(), Vec::new());
        loop {
            let node = match self.chars.next() {
                None if depth == 0 => break,
                Some(')') if depth > 0 => break,
                None | Some(')') => return None,
                Some('|') => {
                    choices.push(std::mem::take(&mut nodes));
                    continue;
                }
                Some('(') => self.group(depth + 1, captures)?,
                Some('{') if !self.chars.as_str().starts_with(|c: char| c.is_ascii_digit()) => atom(literal('{')),
                Some(c @ ('*' | '+' | '?' | '{')) => {
                    self.repeat(c, nodes.pop().filter(|last| !matches!(last, Node::Repeat(_)))?)?
                }
                Some(c @ ('.' | '^' | '$')) => atom(c),
                Some('[') => atom(bracket(&mut self.chars)?),
                Some('\\') => match self.chars.next()? {
                    'y' => atom(r"\b"),
                    'Y' => atom(r"\B"),
                    'm' => atom(r"\b(?=\w)"),
                    'M' => atom(r"\b(?<=\w)"),
                    'A' => atom(r"\A"),
                    'Z' => atom(r"\z"),
                    number @ '1'..='9' if captures => Node::Reference(number),
                    other => atom(escape(other, &mut self.chars)?),
                },
                Some(c) => atom(literal(c)),
            };
            nodes.push(node);
        }
        choices.push(nodes);
        Some(choices)
    }

    fn group(&mut self, depth: usize, captures: bool) -> Option<Node> {
        if depth > MAX_NESTING {
            return None;
        } else if let Some(kind) = ["?=", "?!", "?<=", "?<!"].into_iter().find(|kind| eat(&mut self.chars, kind)) {
            // Nothing inside it captures.
            return Some(atom(format!("({kind}{})", Node::Group(None, self.choices(depth, false)?))));
        }
        let number = (!eat(&mut self.chars, "?:") && captures).then_some(self.groups);
        self.groups += usize::from(number.is_some());
        Some(Node::Group(number, self.choices(depth, captures)?))
    }

    fn repeat(&mut self, quantifier: char, node: Node) -> Option<Node> {
        let count = |digits: &str| digits.parse::<usize>().ok().filter(|count| *count <= MAX_BOUND);
        let (least, most, is_fixed) = match quantifier {
            '*' => (0, usize::MAX, false),
            '+' => (1, usize::MAX, false),
            '?' => (0, 1, false),
            _ => {
                let (bounds, rest) = self.chars.as_str().split_once('}')?;
                self.chars = rest.chars();
                let (least, most) = bounds.split_once(',').unwrap_or((bounds, bounds));
                (count(least)?, if most.is_empty() { usize::MAX } else { count(most)? }, !bounds.contains(','))
            }
        };
        let is_lazy = Some(eat(&mut self.chars, "?")).filter(|_| !is_fixed);
        (least <= most).then(|| Node::Repeat(Repeat { node: Box::new(node), least, most, is_lazy }))
    }
}

fn eat(chars: &mut Chars, prefix: &str) -> bool {
    chars.as_str().strip_prefix(prefix).map(|rest| *chars = rest.chars()).is_some()
}

fn literal(c: char) -> String {
    if c.is_alphanumeric() { c.to_string() } else { format!("\\x{{{:x}}}", u32::from(c)) }
}

fn class(name: &str) -> Option<&'static str> {
    Some(match name {
        "alpha" => r"\p{Alphabetic}",
        "alnum" => r"\p{Alphabetic}0-9",
        "word" => r"\p{Alphabetic}0-9_",
        "digit" => "0-9",
        "xdigit" => "0-9A-Fa-f",
        "lower" => r"\p{Lowercase}",
        "upper" => r"\p{Uppercase}",
        "space" => r"\p{White_Space}&&[^\x{a0}\x{2007}\x{202f}]",
        "blank" => r"\x{20}\t",
        "punct" => r"!-/:-@\x{5b}-\x{60}\x{7b}-\x{7e}",
        _ => return None,
    })
}

/// One that means the same inside and outside of brackets.
fn escape(c: char, chars: &mut Chars) -> Option<String> {
    let set = |name| Some(format!("[{}{}]", if c.is_ascii_uppercase() { "^" } else { "" }, class(name)?));
    match c {
        'd' | 'D' => set("digit"),
        's' | 'S' => set("space"),
        'w' | 'W' => set("word"),
        'n' | 'r' | 't' | 'f' => Some(format!(r"\{c}")),
        'u' => char::from_u32(u32::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16).ok()?).map(literal),
        _ => (!c.is_alphanumeric()).then(|| literal(c)),
    }
}

fn bracket(chars: &mut Chars) -> Option<String> {
    let (negation, mut out) = (if eat(chars, "^") { "^" } else { "" }, String::new());
    loop {
        match chars.next()? {
            ']' if !out.is_empty() => return Some(format!("[{negation}{out}]")),
            '[' if eat(chars, ":") => {
                let (name, rest) = chars.as_str().split_once(":]")?;
                out += &format!("[{}]", class(name)?);
                *chars = rest.chars();
            }
            '[' if chars.as_str().starts_with(['.', '=']) => return None,
            '\\' => out += &escape(chars.next()?, chars)?,
            '-' if !out.is_empty() && !out.ends_with('-') && !chars.as_str().starts_with(']') => out.push('-'),
            c => out += &literal(c),
        }
    }
}
