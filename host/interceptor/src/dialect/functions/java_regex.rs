//! Java's regular expressions, which Spark uses, on `fancy-regex`.

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use fancy_regex::{Captures, Regex};

/// Remembers the last pattern, since it is nearly always a constant.
#[derive(Default)]
pub(super) struct Patterns(Option<(String, Regex)>);

impl Patterns {
    pub(super) fn get(&mut self, pattern: &str) -> Result<&Regex> {
        let entry = match self.0.take() {
            Some(entry) if entry.0 == pattern => entry,
            _ => (pattern.to_owned(), Regex::new(&translate(pattern)?).map_err(failed)?),
        };
        Ok(&self.0.insert(entry).1)
    }
}

pub(super) fn failed(error: fancy_regex::Error) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("The regular expression failed: {error}")
}

/// Every match. Unlike Rust, Java also finds an empty match right after a longer one.
pub(super) fn matches<'t>(regex: &Regex, text: &'t str) -> Result<Vec<Captures<'t, str>>> {
    let (mut found, mut from) = (Vec::new(), 0);
    while from <= text.len() {
        let Some(groups) = regex.captures_from_pos(text, from).map_err(failed)? else { break };
        let Some(whole) = groups.get(0) else { break };
        let next_char = text.get(whole.end()..).and_then(|rest| rest.chars().next()).map_or(1, char::len_utf8);
        from = whole.end() + if whole.range().is_empty() { next_char } else { 0 };
        found.push(groups);
    }
    Ok(found)
}

fn has_flag(pattern: &str, flag: char) -> bool {
    pattern.split("(?").skip(1).any(|group| group.chars().take_while(char::is_ascii_alphabetic).any(|c| c == flag))
}

fn translate(pattern: &str) -> Result<String> {
    let (dot_matches_all, multi_line) = (has_flag(pattern, 's'), has_flag(pattern, 'm'));
    if has_flag(pattern, 'U') {
        return exec_err!("The flag (?U) is not supported. Use a class such as \\p{{L}}.");
    }
    let (mut out, mut classes, mut chars) = (String::new(), 0_usize, pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => escape(&mut chars, &mut out)?,
            '[' => {
                classes += 1;
                out.push(c);
                let opening =
                    ["^]", "]"].into_iter().find_map(|opening| Some((opening, chars.as_str().strip_prefix(opening)?)));
                if let Some((opening, rest)) = opening {
                    out.push_str(&opening.replace(']', "\\]"));
                    chars = rest.chars();
                }
            }
            ']' if classes > 0 => {
                classes -= 1;
                out.push(c);
            }
            // In a Rust class these would start `[:alpha:]` or a set operation.
            ':' | '~' if classes > 0 => out.push_str(&literal(c)),
            '-' if classes > 0 && out.ends_with('-') => out.push_str(&literal(c)),
            '.' if classes == 0 && !dot_matches_all => out.push_str(r"[^\n\r\x{85}\x{2028}\x{2029}]"),
            '$' if classes == 0 && !multi_line => out.push_str(END_BEFORE_LAST_BREAK),
            _ => out.push(c),
        }
    }
    Ok(out)
}

const END_BEFORE_LAST_BREAK: &str = r"(?=(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])?\z)";

fn literal(c: char) -> String {
    format!("\\x{{{:x}}}", u32::from(c))
}

/// Java's `\d`, `\w`, `\s` and POSIX classes are ASCII only.
fn escape(chars: &mut std::str::Chars, out: &mut String) -> Result<()> {
    let Some(c) = chars.next() else { return exec_err!("The regular expression ends in a backslash.") };
    let not = if c.is_ascii_uppercase() { "^" } else { "" };
    match c {
        'd' | 'D' => *out += &format!("[{not}0-9]"),
        'w' | 'W' => *out += &format!("[{not}0-9A-Za-z_]"),
        's' | 'S' => *out += &format!(r"[{not} \t\n\x0B\x0C\r]"),
        'Z' => out.push_str(END_BEFORE_LAST_BREAK),
        'Q' => {
            let (quoted, rest) = chars.as_str().split_once("\\E").unwrap_or((chars.as_str(), ""));
            out.extend(quoted.chars().map(literal));
            *chars = rest.chars();
        }
        'p' | 'P' => {
            let braced = chars.as_str().strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let posix = "Alnum Alpha Blank Cntrl Digit Graph Lower Print Punct Space Upper XDigit";
            match braced.filter(|(name, _)| posix.split(' ').any(|class| class == *name)) {
                Some((name, rest)) => {
                    *out += &format!("[{not}[:{}:]]", name.to_lowercase());
                    *chars = rest.chars();
                }
                None => out.extend(['\\', c]),
            }
        }
        'h' | 'H' | 'v' | 'V' | 'K' | '0' => return exec_err!("\\{c} is not supported in regular expressions."),
        _ if c.is_ascii_alphanumeric() => out.extend(['\\', c]),
        _ => out.push_str(&literal(c)),
    }
    Ok(())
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
