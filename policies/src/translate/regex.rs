//! The part of Java's regular expressions that every engine can match alike, written out in each one's syntax.

use regex_syntax::ast::parse::ParserBuilder;
use regex_syntax::ast::*;

use super::Dialect;
use super::translator::refuse;
use crate::Result;

/// PostgreSQL's limit.
const MAX_COUNT: u32 = 255;
/// What Java's `.` does not match, and what may follow its `$`.
const LINE_BREAKS: &str = "\n\r\u{85}\u{2028}\u{2029}";

pub(super) struct Pattern {
    dialect: Dialect,
    /// Whether it matters which text a match covers, and not only that there is one.
    is_for_replacing: bool,
    /// Groups that take part in every match exactly once, in order from 1.
    sure_groups: Vec<bool>,
    text: String,
}

fn unsupported<T>(what: &str) -> Result<T> {
    refuse(format_args!("{what} in a regular expression"))
}

impl Pattern {
    fn new(dialect: Dialect, is_for_replacing: bool) -> Self {
        Self { dialect, is_for_replacing, sure_groups: Vec::new(), text: String::new() }
    }

    fn parse(java: &str) -> Result<Ast> {
        if java
            .split('{')
            .skip(1)
            .any(|rest| rest.split('}').next().is_some_and(|count| count.contains(char::is_whitespace)))
        {
            return unsupported("a space in braces");
        }
        ParserBuilder::new().nest_limit(20).build().parse(java).or_else(|_| unsupported("this syntax"))
    }

    pub(super) fn search(java: &str, dialect: Dialect) -> Result<String> {
        let mut pattern = Self::new(dialect, false);
        pattern.write(&Self::parse(java)?, true, true).map(|_| pattern.text)
    }

    pub(super) fn from_like(like: &str, dialect: Dialect) -> Result<String> {
        let (mut pattern, mut chars) = (Self { text: "\\A".to_owned(), ..Self::new(dialect, false) }, like.chars());
        while let Some(c) = chars.next() {
            match c {
                '%' => pattern.text += "[\\s\\S]*",
                '_' => pattern.text += "[\\s\\S]",
                '\\' => pattern.literal(
                    chars
                        .next()
                        .filter(|c| "%_\\".contains(*c))
                        .map_or_else(|| refuse("a stray backslash in LIKE"), Ok)?,
                ),
                _ => pattern.literal(c),
            }
        }
        Ok(format!("{}{}", pattern.text, pattern.end()))
    }

    /// The pattern and the replacement.
    pub(super) fn replace(java: &str, replacement: &str, dialect: Dialect) -> Result<(String, String)> {
        let mut pattern = Self::new(dialect, true);
        if pattern.write(&Self::parse(java)?, true, true)? {
            return refuse("regexp_replace with a pattern that can match empty text");
        }
        let (mut new, mut chars) = (String::new(), replacement.chars().peekable());
        while let Some(mut c) = chars.next() {
            if c == '$' {
                let group = chars
                    .next()
                    .and_then(|digit| digit.to_digit(10))
                    .filter(|_| !chars.peek().is_some_and(char::is_ascii_digit));
                let Some(group) =
                    group.filter(|group| *group == 0 || pattern.sure_groups.get(*group as usize - 1) == Some(&true))
                else {
                    return refuse(
                        "regexp_replace with a group that is named, repeated or optional, or that a digit follows,",
                    );
                };
                new += &match dialect {
                    Dialect::DataFusion => format!("${{{group}}}"),
                    Dialect::Spark | Dialect::Trino => format!("${group}"),
                    Dialect::Postgres if group == 0 => "\\&".to_owned(),
                    _ => format!("\\{group}"),
                };
                continue;
            } else if c == '\\' {
                c = chars
                    .next()
                    .filter(|c| *c != '\\')
                    .map_or_else(|| refuse("regexp_replace with a backslash in the new text"), Ok)?;
            }
            new += match (c, dialect) {
                ('$', Dialect::DataFusion) => "$",
                ('$', Dialect::Spark | Dialect::Trino) => "\\",
                _ => "",
            };
            new.push(c);
        }
        Ok((pattern.text, new))
    }

    fn end(&self) -> &'static str {
        if self.dialect == Dialect::Postgres { "\\Z" } else { "\\z" }
    }

    fn literal(&mut self, c: char) {
        match self.dialect {
            _ if c.is_ascii_alphanumeric() || "@_ ,".contains(c) => self.text.push(c),
            Dialect::Postgres => self.text += &format!("\\U{:08X}", u32::from(c)),
            _ => self.text += &format!("\\x{{{:X}}}", u32::from(c)),
        }
    }

    fn class(&mut self, negated: bool, ranges: impl IntoIterator<Item = (char, char)>) {
        self.text += if negated { "[^" } else { "[" };
        for (first, last) in ranges {
            self.literal(first);
            if last != first {
                self.text.push('-');
                self.literal(last);
            }
        }
        self.text.push(']');
    }

    /// Says whether it can match empty text. `is_last`: nothing follows it. `is_sure`: it is matched exactly once.
    fn write(&mut self, ast: &Ast, is_last: bool, is_sure: bool) -> Result<bool> {
        // PostgreSQL takes the longest match. That is also the first, as long as only single characters repeat.
        let wants_longest = self.is_for_replacing && self.dialect == Dialect::Postgres;
        let breaks = || LINE_BREAKS.chars().map(|c| (c, c));
        match ast {
            Ast::Empty(_) => return Ok(true),
            Ast::Literal(literal) => self.literal(plain(literal)?),
            Ast::Dot(_) => self.class(true, breaks()),
            Ast::ClassPerl(class) => self.class(class.negated, ascii_ranges(class)),
            Ast::ClassBracketed(class) => {
                let ClassSet::Item(item) = &class.kind else { return unsupported("an operation on classes") };
                self.class(class.negated, ranges_of(item)?);
            }
            Ast::Assertion(assertion) => {
                match assertion.kind {
                    AssertionKind::StartLine | AssertionKind::StartText => self.text += "\\A",
                    AssertionKind::EndText => self.text += self.end(),
                    AssertionKind::EndLine if is_last && !self.is_for_replacing => {
                        self.text += "(?:\\r\\n|";
                        self.class(false, breaks());
                        self.text += &format!(")?{}", self.end());
                    }
                    AssertionKind::EndLine => return unsupported("$ at this place (\\z is the very end)"),
                    _ => return unsupported("a word boundary"),
                }
                return Ok(true);
            }
            Ast::Group(group) => {
                let is_capturing = match &group.kind {
                    GroupKind::CaptureIndex(_) => self.is_for_replacing,
                    GroupKind::NonCapturing(flags) if flags.items.is_empty() => false,
                    _ => return unsupported("a flag or a named group"),
                };
                self.sure_groups.extend(is_capturing.then_some(is_sure));
                self.text += if is_capturing { "(" } else { "(?:" };
                return self.write(&group.ast, is_last, is_sure).inspect(|_| self.text.push(')'));
            }
            Ast::Concat(parts) => {
                let last = parts.asts.len().saturating_sub(1);
                return parts.asts.iter().enumerate().try_fold(true, |all, (position, part)| {
                    Ok(self.write(part, is_last && position == last, is_sure)? && all)
                });
            }
            Ast::Alternation(_) if wants_longest => return unsupported("a choice with |"),
            Ast::Alternation(choices) => {
                return choices.asts.iter().enumerate().try_fold(false, |any, (position, choice)| {
                    self.text += if position > 0 { "|" } else { "" };
                    Ok(self.write(choice, is_last, false)? || any)
                });
            }
            Ast::Repetition(repetition) => {
                let (least, most) = match repetition.op.kind {
                    RepetitionKind::ZeroOrOne => (0, Some(1)),
                    RepetitionKind::ZeroOrMore => (0, None),
                    RepetitionKind::OneOrMore => (1, None),
                    RepetitionKind::Range(RepetitionRange::Exactly(count)) => (count, Some(count)),
                    RepetitionKind::Range(RepetitionRange::AtLeast(least)) => (least, None),
                    RepetitionKind::Range(RepetitionRange::Bounded(least, most)) => (least, Some(most)),
                };
                let is_single = !matches!(*repetition.ast, Ast::Group(_));
                // Java reads `a++` as possessive, and engines differ on repeating what can be empty.
                if matches!(*repetition.ast, Ast::Repetition(_)) || self.write(&repetition.ast, false, false)? {
                    return unsupported("a repetition that is possessive, or of something optional,");
                } else if most.unwrap_or(least) > MAX_COUNT || (wants_longest && !(is_single && repetition.greedy)) {
                    return unsupported("a lazy, grouped or very long repetition");
                }
                self.text += &format!("{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default());
                self.text += if !repetition.greedy && self.is_for_replacing { "?" } else { "" };
                return Ok(least == 0);
            }
            _ => return unsupported("a flag or a Unicode class"),
        }
        Ok(false)
    }
}

fn plain(literal: &Literal) -> Result<char> {
    match literal.kind {
        // In Java, `\v` is a class.
        LiteralKind::Special(SpecialLiteralKind::VerticalTab) => unsupported("\\v"),
        _ if literal.c == '\0' => unsupported("NUL"),
        _ => Ok(literal.c),
    }
}

/// Java's `\d`, `\w` and `\s` are ASCII only.
fn ascii_ranges(class: &ClassPerl) -> Vec<(char, char)> {
    match class.kind {
        ClassPerlKind::Digit => vec![('0', '9')],
        ClassPerlKind::Space => vec![('\t', '\r'), (' ', ' ')],
        ClassPerlKind::Word => vec![('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')],
    }
}

fn ranges_of(item: &ClassSetItem) -> Result<Vec<(char, char)>> {
    Ok(match item {
        ClassSetItem::Literal(literal) => vec![(plain(literal)?, literal.c)],
        ClassSetItem::Range(range) => vec![(plain(&range.start)?, plain(&range.end)?)],
        ClassSetItem::Perl(class) if !class.negated => ascii_ranges(class),
        ClassSetItem::Union(union) => union.items.iter().map(ranges_of).collect::<Result<Vec<_>>>()?.concat(),
        _ => return unsupported("a class inside a class"),
    })
}
