//! PostgreSQL's regular expressions, on `fancy-regex`. Each function takes the text, the pattern, and last the flags.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, ListBuilder, StringArray, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::DataType::{Boolean, Utf8};
use datafusion::common::{Result, exec_err};
use fancy_regex::Regex;

use super::regexp_search::{Groups, Search};
use super::regexp_syntax::{Node, parse};
use crate::scalar::java_regex::failed;
use crate::scalar::native::{Native, argument, each_row, text_at};

pub(super) const ALL: &[&Native] = &[
    &Native::strict(
        "pg_regexp_like",
        |_| Ok(vec![Utf8; 3]),
        |_| Ok(Boolean),
        |arguments| {
            let mut patterns = Patterns::default();
            each_row::<BooleanArray, _>(arguments, |row| {
                let pattern = patterns.get(text_at(arguments, 1, row)?, text_at(arguments, 2, row)?)?;
                pattern.regex.is_match(text_at(arguments, 0, row)?).map(Some).map_err(failed)
            })
        },
    ),
    &Native::strict("pg_regexp_replace", |_| Ok(vec![Utf8; 4]), |_| Ok(Utf8), replace),
    &Native::nullable("pg_regexp_match", |_| Ok(vec![Utf8; 3]), |_| Ok(DataType::new_list(Utf8, true)), all_groups),
];

struct Pattern {
    regex: Regex,
    /// As they go before a pattern of `fancy-regex`.
    flags: &'static str,
    /// Set if `regex` may only tell where a match starts.
    tree: Option<Node>,
    groups: usize,
}

impl Pattern {
    fn find(&self, text: &str, is_global: bool) -> Result<Vec<Groups>> {
        let (search, mut found, mut from) = (Search::new(text, self.flags), Vec::new(), 0);
        while from <= text.len() && (is_global || found.is_empty()) {
            let Some(first) = self.regex.captures_from_pos(text, from).map_err(failed)? else { break };
            let groups: Groups = match (&self.tree, first.get(0)) {
                (Some(tree), Some(whole)) => search.groups(tree, whole.start(), self.groups)?,
                _ => (0..self.groups).map(|number| first.get(number).map(|group| group.range())).collect(),
            };
            let Some(whole) = groups.first().cloned().flatten() else { break };
            let next_char = text.get(whole.end..).and_then(|rest| rest.chars().next()).map_or(1, char::len_utf8);
            from = whole.end + if whole.is_empty() { next_char } else { 0 };
            found.push(groups);
        }
        Ok(found)
    }
}

/// Remembers the last pattern, since it is nearly always a constant.
#[derive(Default)]
struct Patterns(Option<(String, String, Pattern)>);

impl Patterns {
    fn get(&mut self, pattern: &str, flags: &str) -> Result<&Pattern> {
        let entry = match self.0.take() {
            Some(entry) if entry.0 == pattern && entry.1 == flags => entry,
            _ => (pattern.to_owned(), flags.to_owned(), compile(pattern, flags)?),
        };
        Ok(&self.0.insert(entry).2)
    }
}

fn compile(pattern: &str, flags: &str) -> Result<Pattern> {
    if let Some(flag) = flags.chars().find(|flag| !"cgi".contains(*flag)) {
        return exec_err!("The flag {flag} is not supported. The flags are c, g and i.");
    }
    let (pattern, ignores_case) = match pattern.strip_prefix("(?i)") {
        Some(rest) => (rest, true),
        None => (pattern, flags.rfind('i') > flags.rfind('c')),
    };
    let Some((tree, groups)) = parse(pattern) else {
        return exec_err!("The regular expression '{pattern}' is wrong, or has a form that is not supported.");
    };
    let flags = if ignores_case { "(?si)" } else { "(?s)" };
    let regex = Regex::new(&format!("{flags}{tree}")).map_err(failed)?;
    Ok(Pattern { regex, flags, tree: Some(tree).filter(|tree| !tree.is_plain()), groups })
}

fn group<'t>(text: &'t str, groups: &Groups, number: usize) -> Option<&'t str> {
    text.get(groups.get(number)?.clone()?)
}

fn replace(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut patterns = Patterns::default();
    each_row::<StringArray, _>(arguments, |row| {
        let (text, flags) = (text_at(arguments, 0, row)?, text_at(arguments, 3, row)?);
        let (mut out, mut copied) = (String::new(), 0);
        for groups in patterns.get(text_at(arguments, 1, row)?, flags)?.find(text, flags.contains('g'))? {
            let whole = groups.first().cloned().flatten().unwrap_or(copied..copied);
            out.extend(text.get(copied..whole.start));
            expand(text_at(arguments, 2, row)?, text, &groups, &mut out);
            copied = whole.end;
        }
        out.extend(text.get(copied..));
        Ok(Some(out))
    })
}

/// In a replacement, `\1` is a group and `\&` the whole match.
fn expand(replacement: &str, text: &str, groups: &Groups, out: &mut String) {
    let mut chars = replacement.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
            None | Some('\\') => out.push(c),
            Some(number) => out.extend(group(text, groups, number.to_digit(10).unwrap_or_default() as usize)),
        }
    }
}

/// The groups of the first match, or the match if the pattern has none.
fn groups(pattern: &Pattern, text: &str) -> Result<Option<Vec<Option<String>>>> {
    Ok(pattern.find(text, false)?.first().map(|groups| {
        let numbers = usize::from(groups.len() > 1)..groups.len();
        numbers.map(|number| group(text, groups, number).map(str::to_owned)).collect()
    }))
}

pub(super) fn first_group(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut patterns = Patterns::default();
    each_row::<StringArray, _>(arguments, |row| {
        let found = groups(patterns.get(text_at(arguments, 1, row)?, "")?, text_at(arguments, 0, row)?)?;
        Ok(found.and_then(|groups| groups.into_iter().next()).flatten())
    })
}

fn all_groups(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (mut patterns, mut lists) = (Patterns::default(), ListBuilder::new(StringBuilder::new()));
    for row in 0..argument(arguments, 0)?.len() {
        if arguments.iter().any(|array| array.is_null(row)) {
            lists.append_null();
        } else {
            let pattern = patterns.get(text_at(arguments, 1, row)?, text_at(arguments, 2, row)?)?;
            lists.append_option(groups(pattern, text_at(arguments, 0, row)?)?);
        }
    }
    Ok(Arc::new(lists.finish()))
}
