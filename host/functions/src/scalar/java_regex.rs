//! Java's regular expressions, which Spark uses, on `fancy-regex`.

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use fancy_regex::{Captures, Regex};

use super::java_syntax::translate;

pub(super) fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(&translate(pattern)?).map_err(failed)
}

pub(super) fn failed(error: fancy_regex::Error) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("The regular expression failed: {error}")
}

/// Every match. Unlike Rust, Java also finds an empty match right after a longer one.
pub(super) fn matches<'t>(regex: &Regex, text: &'t str) -> Result<Vec<Captures<'t, str>>> {
    let (mut found, mut from, mut last_empty) = (Vec::new(), 0, None::<usize>);
    while from <= text.len() {
        let Some(groups) = regex.captures_from_pos(text, from).map_err(failed)? else { break };
        let Some(whole) = groups.get(0) else { break };
        if whole.range().is_empty() && last_empty.is_some_and(|last| is_surrogate_pair(text.get(last..whole.start()))) {
            return exec_err!("The pattern matches the empty string, with which Spark would cut a character in half.");
        }
        last_empty = whole.range().is_empty().then_some(whole.start());
        let next_char = text.get(whole.end()..).and_then(|rest| rest.chars().next()).map_or(1, char::len_utf8);
        from = whole.end() + if whole.range().is_empty() { next_char } else { 0 };
        found.push(groups);
    }
    Ok(found)
}

fn is_surrogate_pair(text: Option<&str>) -> bool {
    text.and_then(|text| text.parse::<char>().ok()).is_some_and(|c| c.len_utf16() == 2)
}

/// Appends a replacement, in which `$1` and `${name}` are groups and a backslash quotes.
pub(super) fn expand(replacement: &str, groups: &Captures<str>, out: &mut String) -> Result<()> {
    let mut chars = replacement.chars();
    while let Some(c) = chars.next() {
        match (c, chars.clone().next()) {
            ('\\', Some(_)) => out.extend(chars.next()),
            ('$', Some('{')) => {
                let name: String = chars.by_ref().skip(1).take_while(|c| *c != '}').collect();
                out.extend(groups.name(&name).map(|group| group.as_str()));
            }
            ('$', Some('0'..='9')) => {
                let mut number = None;
                // The group's number is as long as it can be while the group exists.
                while let Some(longer) = (chars.clone().next().and_then(|c| c.to_digit(10)))
                    .map(|digit| number.unwrap_or(0) * 10 + digit as usize)
                    .filter(|longer| *longer < groups.len())
                {
                    number = Some(longer);
                    chars.next();
                }
                let Some(number) = number else {
                    return exec_err!("The replacement names a group that the pattern lacks.");
                };
                out.extend(groups.get(number).map(|group| group.as_str()));
            }
            ('\\' | '$', _) => return exec_err!("In a replacement, write a plain {c} with a backslash before it."),
            _ => out.push(c),
        }
    }
    Ok(())
}
